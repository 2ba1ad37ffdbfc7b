"""Copies of rows are grouped, and rows that repeat by chance are not."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from gpugbdt.data.duplicates import find_duplicate_groups
from gpugbdt.data.feature_matrix import MatrixTable, SparseTable
from gpugbdt.data.targets import Targets


def find_groups(X, y):
    table = SparseTable(X) if sparse.issparse(X) else MatrixTable(X)
    classes = np.unique(y) if y.dtype == bool else None
    return find_duplicate_groups(table, Targets(y[None].astype(float), None, None, classes))


def make_entities(random, entity_count, column_count):
    X = random.normal(size=(entity_count, column_count))
    return X, X[:, 0] + 2 * random.logistic(size=entity_count)


def measure_recall(groups, entities):
    """The fraction of the copies that share the group of their entity's first row."""
    first_rows = np.unique(entities, return_index=True)[1][np.unique(entities, return_inverse=True)[1]]
    is_copy = first_rows != np.arange(len(entities))
    return np.mean((groups == groups[first_rows])[is_copy])


@given(
    entity_count=st.sampled_from([200, 1500, 20_000]),
    column_count=st.sampled_from([4, 11, 60]),
    scheme=st.sampled_from(["twice", "bootstrap", "oversampled"]),
    noise=st.sampled_from([0.0, 0.003]),
    has_id=st.booleans(),
    is_binary=st.booleans(),
)
def test_copies_are_grouped(entity_count, column_count, scheme, noise, has_id, is_binary):
    random = np.random.default_rng(entity_count + column_count)
    X, y = make_entities(random, entity_count, column_count)
    originals = np.arange(entity_count)
    entities = {
        "twice": np.repeat(originals, 2),
        "bootstrap": random.choice(originals, entity_count),
        "oversampled": np.repeat(originals, np.where(y > 4, 4, 1)),
    }[scheme]
    X = X[entities] + noise * random.normal(size=(len(entities), column_count))
    if has_id:
        X = np.column_stack([random.permutation(len(entities)), X])
    groups = find_groups(X, (y > 4 if is_binary else y)[entities])
    assert measure_recall(groups, entities) > 0.9
    assert len(np.unique(groups)) > 0.7 * len(np.unique(entities))


@given(st.sampled_from([30, 500, 9000]), st.sampled_from([1, 2, 9, 60]), st.booleans(), st.booleans())
def test_distinct_rows_are_not_grouped(row_count, column_count, is_discrete, has_noise):
    random = np.random.default_rng(row_count * column_count)
    X = random.normal(size=(row_count, column_count))
    X = np.round(X) if is_discrete else X
    assert find_groups(X, X[:, 0] + has_noise * random.normal(size=row_count)) is None


def test_a_sparse_table_has_the_groups_of_its_dense_form():
    random = np.random.default_rng(0)
    entities = random.integers(400, size=900)
    X = sparse.random_array((400, 3000), density=0.01, rng=random, format="csr")[entities]
    y = random.normal(size=400)[entities]
    groups = find_groups(X, y)
    assert measure_recall(groups, entities) == 1
    assert_array_equal(groups, find_groups(X.toarray(), y))
