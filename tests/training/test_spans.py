"""However the CPU reads a column, from a lane, a bundle or a list, the model is the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gpugbdt.training.cpu import feature_groups

from ..helpers import classifier, regressor, saved
from .test_same_bytes import PARAMETERS, assert_same_everywhere
from .test_workers import assert_same_shared, stretches


def lopsided(n_rows, n_columns, seed=0):
    """Columns that are mostly zero, mostly their greatest value or mostly missing, and some full ones."""
    random = np.random.default_rng(seed)
    X = np.round(random.normal(size=(n_rows, n_columns)) * random.choice([1, 5, 500], n_columns))
    X[:, 0] = np.abs(X[:, 0]) % 30
    y = np.tanh(X) @ random.normal(size=n_columns) + random.normal(size=n_rows)
    common = random.random(X.shape) > random.choice([0.01, 0.1, 0.3, 1], n_columns)
    common[:, 0], common[::97] = np.arange(n_rows) % 9 > 0, False
    return np.where(common, random.choice([0, 1e6, np.nan], n_columns), X), y


@pytest.fixture
def chosen(monkeypatch):
    """The spans of lists of each fit."""
    choices, choose = [], feature_groups._choose_lists
    monkeypatch.setattr(
        feature_groups, "_choose_lists", lambda *given: choices.append(choose(*given)) or choices[-1]
    )
    return choices


@settings(max_examples=25)
@given(st.sampled_from([2, 129, 3000]), st.sampled_from([1, 9, 70]), PARAMETERS, st.sampled_from([1, 3]))
def test_lists_of_no_columns_or_of_all(n_rows, n_columns, parameters, n_jobs):
    (X, y), files = lopsided(n_rows, n_columns), set()
    for entry_cost, list_cost in ((1.4, 1e9), (1.4, 0), (-2, 0)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(feature_groups, "ENTRY_COST", entry_cost)
            patch.setattr(feature_groups, "LIST_COST", list_cost)
            files.add(saved(regressor(**parameters, n_jobs=n_jobs).fit(X, y)))
    assert len(files) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(("n_rows", "n_columns", "n_spans"), [(70_000, 40, 1), (1500, 700, 3)])
def test_lists_give_the_gpus_model(chosen, n_rows, n_columns, n_spans):
    X, y = lopsided(n_rows, n_columns)
    X[X[:, 0] == 1e6, 0] = 0
    model = classifier(n_estimators=1, max_depth=3, min_child_samples=5, categorical_features=[0])
    assert_same_everywhere(model, X, y > 0)
    assert len(chosen[0]) >= n_spans


def test_lists_beside_sparse_columns(chosen, monkeypatch):
    random = np.random.default_rng(1)
    X = random.normal(size=(5000, 90)) * (random.random((5000, 90)) < np.tile([0.02, 0.15, 1], 30))
    y, model = X @ random.normal(size=90), regressor(n_estimators=3, max_depth=7)
    listed = saved(model.fit(sparse.csr_array(X), y))
    monkeypatch.setattr(feature_groups, "LIST_COST", 1e9)
    assert listed == saved(model.fit(X, y))
    assert [len(each) for each in chosen] == [1, 0]


def test_workers_agree_on_the_commonest_bins(chosen):
    X, y = lopsided(4000, 60)
    owners = stretches(4000, 2, 3600)
    X[owners == 1] = 3  # which is that worker's commonest value
    assert_same_shared(regressor(n_estimators=2), owners, X, y)
    assert len(chosen) == 4 and all(chosen)
