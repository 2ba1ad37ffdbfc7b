"""Every way down the trees ends where a naive walk does, to the bit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpugbdt.data.category_features import NativeFeature
from gpugbdt.data.columns import CATEGORY
from gpugbdt.data.feature_matrix import MatrixTable
from gpugbdt.data.schema import ColumnSpec, Schema
from gpugbdt.devices import to_host
from gpugbdt.model.ensemble import Model
from gpugbdt.model.trees import Trees
from gpugbdt_kernels.common.tree_format import TreeNode

EDGES = [
    0.0,
    -0.0,
    1e-40,
    -1e-40,
    5e-324,
    1e39,
    -1e39,
    np.inf,
    -np.inf,
    0.1,
    1.8e9 + 1,
    3.4028234663852886e38,
]


def random_model(random, n_features, n_trees, n_splits, n_thresholds, n_outputs=1, levels=(), classic=False):
    """The first features are categories with these numbers of levels."""
    pool = np.append(EDGES, random.normal(size=n_thresholds))
    trees, n_sets = [], 0
    for _ in range(n_trees * n_outputs):
        wanted, share = random.integers(n_splits + 1), random.uniform(0.5, 1.2)
        nodes, size = np.zeros(2 * wanted + 1, TreeNode.dtype), 1
        for index in range(len(nodes)):
            if size < len(nodes) and (index == size - 1 or random.random() < share):
                nodes["left"][index], size = size, size + 2
        splits = nodes["left"] != 0
        nodes["feature"] = random.integers(n_features, size=size) * splits
        nodes["threshold"], nodes["missing_left"] = random.choice(pool, size), random.integers(2, size=size)
        nodes["value"], nodes["categories"] = random.normal(size=size), -1
        is_categorical = splits & (nodes["feature"] < len(levels))
        nodes["categories"][is_categorical] = n_sets + np.arange(is_categorical.sum())
        n_sets += is_categorical.sum()
        trees.append(nodes)
    nodes, roots = np.concatenate(trees), np.cumsum([0, *map(len, trees[:-1])])
    sets = random.integers(-(2**63), 2**63, (n_sets, 4))
    vectors = random.normal(size=(len(nodes), n_outputs)) if classic else None
    inputs = [
        ColumnSpec(CATEGORY, [f"{level:03}" for level in range(count)], [NativeFeature(np.arange(count))])
        for count in levels
    ]
    schema = Schema(inputs + [ColumnSpec() for _ in range(n_features - len(levels))], None)
    base = np.zeros(n_outputs) if classic else random.normal(size=n_outputs)
    return Model(schema, "identity", base, Trees(nodes, roots, sets, vectors)), pool


def random_rows(random, model, pool, n_rows, dtype):
    """Values on and beside the thresholds, and missing ones."""
    counts = model.schema.level_counts
    with np.errstate(over="ignore"):
        X = random.choice(pool, (n_rows, len(counts))).astype(dtype)
        X = np.where(
            random.random(X.shape) < 0.5,
            X,
            np.nextafter(X, random.choice([-np.inf, np.inf], X.shape).astype(dtype)),
        )
    X[:, counts > 0] = random.integers(counts[counts > 0], size=(n_rows, (counts > 0).sum()))
    X[random.random(X.shape) < 0.1] = random.choice([np.nan, -np.nan])
    return X


def naive_leaves(trees, X):
    X, rows = X.astype(np.float64), np.arange(len(X))[:, None]
    leaves = np.zeros((len(X), len(trees)), np.int64)
    bits = np.unpackbits(np.append(trees.category_sets, [0] * 4).view(np.uint8), bitorder="little").reshape(
        -1, 256
    )
    while (nodes := trees.nodes[trees.roots + leaves])["left"].any():
        values, is_categorical = X[rows, nodes["feature"]], nodes["categories"] >= 0
        codes = np.where(is_categorical & (values == values), values, 0).astype(int) + 1
        left = np.where(is_categorical, bits[nodes["categories"], codes], values <= nodes["threshold"])
        left = np.where(values == values, left, nodes["missing_left"])
        leaves = np.where(nodes["left"] == 0, leaves, nodes["left"] + 1 - left)
    return leaves


def naive_margins(model, leaves, starts):
    trees, margins = model.trees, np.broadcast_to(starts, (len(leaves), model.n_outputs)).copy()
    for tree, places in enumerate((trees.roots + leaves).T):
        if trees.vectors is None:
            margins[:, tree % model.n_outputs] += trees.nodes["value"][places]
        else:
            margins += trees.vectors[places]
    return margins if trees.vectors is None else margins / len(trees)


def check(device, model, X):
    table, leaves = MatrixTable(device.upload(X) if X.flags.c_contiguous else X), naive_leaves(model.trees, X)
    assert_array_equal(to_host(model.leaves(device, table)), leaves)
    assert_array_equal(to_host(model.margins(device, table)), naive_margins(model, leaves, model.base))
    offsets = np.linspace(-1, 1, len(X) * model.n_outputs).reshape(model.n_outputs, len(X))
    started = model.margins(device, table, device.upload(offsets))
    assert_array_equal(to_host(started), naive_margins(model, leaves, offsets.T))


@pytest.mark.parametrize("classic", [False, True])
@pytest.mark.parametrize("levels", [(), (1, 9, 255)])
@given(
    seed=st.integers(0, 1000),
    n_rows=st.sampled_from([1, 2, 7, 33, 64, 129, 1100]),
    n_trees=st.sampled_from([1, 3, 8, 19, 37]),
    n_splits=st.sampled_from([0, 1, 12, 70, 400]),
    n_thresholds=st.sampled_from([1, 20, 900]),
    n_outputs=st.sampled_from([1, 1, 3]),
    dtype=st.sampled_from([np.float32, np.float64]),
    order=st.sampled_from("CF"),
)
def test_random_trees(
    device, classic, levels, seed, n_rows, n_trees, n_splits, n_thresholds, n_outputs, dtype, order
):
    random = np.random.default_rng(seed)
    model, pool = random_model(
        random, len(levels) + 3, n_trees, n_splits, n_thresholds, n_outputs, levels, classic
    )
    check(device, model, np.asarray(random_rows(random, model, pool, n_rows, dtype), order=order))


@pytest.mark.parametrize("classic", [False, True])
@pytest.mark.parametrize(
    ("n_features", "n_thresholds", "is_compact"),
    [(200, 5, True), (1500, 5, True), (12_000, 5, True), (1, 50_000, False)],
)
def test_many_features_or_thresholds(device, classic, n_features, n_thresholds, is_compact):
    random = np.random.default_rng(0)
    model, pool = random_model(random, n_features, 15, 500, n_thresholds, 2, classic=classic)
    assert (model.predictor.compact is not None) == is_compact
    check(device, model, random_rows(random, model, pool, 300, np.float32))
