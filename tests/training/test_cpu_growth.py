"""The CPU's ways of sharing a tree among threads, and of adding it to the margins, all give one result."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from gpugbdt.training.cpu import grower as cpu_grower

from ..helpers import classifier, regressor, saved


def table(seed, n_rows):
    """A column of many levels, one of few, and numbers with gaps."""
    random = np.random.default_rng(seed)
    X = np.column_stack([random.integers([250, 5], size=(n_rows, 2)), random.normal(size=(n_rows, 6))])
    y = X[:, 0] % 3 / 4 + X[:, 1] % 2 + np.sin(3 * X[:, 2]) * X[:, 3] + random.normal(size=n_rows)
    X[random.random(X.shape) < 0.1] = np.nan
    return X, y + np.isnan(X[:, 4])


@given(
    st.sampled_from([63, 64, 4097, 20_011]),
    st.sampled_from([(1, 0), (6, 0), (8, 0), (9, 0), (0, 256), (0, 257)]),
    st.sampled_from([None, [1], [0, 1]]),
    st.sampled_from([0.6, 1.0]),
)
def test_margins_in_training_are_the_models(n_rows, limits, categories, subsample):
    def objective(y, margin):
        seen["training"] = margin
        return margin - y, np.ones_like(y)

    def metric(y, prediction):
        seen["held"] = prediction
        return 0.0

    (X, y), held, seen = table(0, n_rows), table(1, 5000), {}
    settings = {"max_depth": limits[0], "max_leaves": limits[1], "categorical_features": categories}
    settings["max_native_levels"] = 255  # a target encoding differs for the training rows
    model = regressor(
        n_estimators=2, objective=objective, eval_metric=metric, subsample=subsample, **settings
    )
    model.set_params(n_jobs=3).fit(X, y, eval_set=[held])
    assert np.array_equal(seen["training"], next(model.staged_predict(X)))
    assert np.array_equal(seen["held"], model.predict(held[0]))


@pytest.mark.parametrize("limits", [{"max_depth": 12}, {"max_depth": 0, "max_leaves": 300}])
def test_threads_that_hand_nodes_on_grow_the_same_trees(limits):
    X, y = table(2, 30_000)
    files = {saved(regressor(n_estimators=6, n_jobs=count, **limits).fit(X, y)) for count in (1, 2, 5, 16)}
    assert len(files) == 1


def test_guessing_ahead_gives_the_tree_of_one_split_at_a_time(monkeypatch):
    X, y = table(3, 8000)
    model = classifier(n_estimators=3, max_depth=0, max_leaves=90, n_jobs=2)
    expected = saved(model.fit(X, np.digitize(y, [0, 2])))
    monkeypatch.setattr(cpu_grower.CpuGrower, "expand_speculatively", lambda grower: None)
    assert saved(model.fit(X, np.digitize(y, [0, 2]))) == expected


def test_the_size_of_a_group_of_trees_changes_nothing(monkeypatch):
    (X, y), files = table(4, 3000), set()
    for group_rows in (1, 4000, 10**6):
        monkeypatch.setattr(cpu_grower, "GROUP_ROWS", group_rows)
        files.add(saved(classifier(n_estimators=3, n_jobs=2).fit(X, np.digitize(y, range(6)))))
    assert len(files) == 1


def test_sparse_columns_of_every_fullness_give_the_dense_model():
    random = np.random.default_rng(5)
    X = random.normal(size=(70_000, 40)) * (random.random((70_000, 40)) < np.geomspace(1e-5, 0.01, 40))
    y = np.abs(X).sum(axis=1)
    model = regressor(n_estimators=5, max_depth=0, max_leaves=200, min_child_samples=1)
    assert saved(model.fit(sparse.csr_array(X), y)) == saved(model.fit(X, y))
