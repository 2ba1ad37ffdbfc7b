"""One model file from both devices and from any number of threads."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from ..helpers import classifier, ranker, regressor, saved
from ..processes import emulated, run_python

pytestmark = pytest.mark.gpu

EDGES = [1, 2, 31, 32, 33, 255, 257, 511, 513, 1025, 2047, 2049, 4095, 4097, 8193]
PARAMETERS = st.fixed_dictionaries(
    {"n_estimators": st.just(3), "max_depth": st.sampled_from([1, 3, 6])},
    optional={
        "max_leaves": st.sampled_from([2, 7, 20]),
        "min_child_samples": st.sampled_from([2, 40]),
        "min_child_weight": st.sampled_from([0.0, 10.0]),
        "reg_lambda": st.sampled_from([0.0, 1e6]),
        "reg_alpha": st.just(0.7),
        "gamma": st.just(0.5),
        "max_delta_step": st.just(0.3),
        "subsample": st.sampled_from([0.01, 0.6]),
        "colsample_bytree": st.just(0.6),
        "colsample_bynode": st.just(0.5),
        "max_bin": st.sampled_from([2, 17, 256]),
        "random_state": st.integers(0, 9),
    },
)


def awkward(n_rows, n_columns, seed=0):
    """Columns that are smooth, few-valued, partly missing, constant, all missing, repeated and extreme."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns)).astype(np.float32)
    y = X[:, 0] * X[:, -1] + np.sin(X.sum(axis=1)) + random.standard_t(2, n_rows)
    X[:, 1::3] = np.round(X[:, 1::3])
    X[:, 2::4][random.random(X[:, 2::4].shape) < 0.3] = np.nan
    X[:, 3:4], X[:, 5:6], X[:, 7:8] = 7, np.nan, X[:, :1]
    X[:, 8:9] *= np.float32(1e-41)
    X[::11, 9:10], X[1::11, 9:10] = np.inf, -np.inf
    return X, y


def assert_same_everywhere(model, X, y, **options):
    models = [
        clone(model).set_params(device=d, n_jobs=n).fit(X, y, **options)
        for d, n in (("cpu", 1), ("cpu", 5), ("cuda", 1))
    ]
    assert [each.device_ for each in models] == ["cpu", "cpu", "cuda:0"]
    for other in models[1:]:
        assert_array_equal(other.model_.trees.nodes, models[0].model_.trees.nodes)
        assert saved(other) == saved(models[0])
    return models[0]


@settings(max_examples=40)
@given(st.sampled_from(EDGES), st.sampled_from([1, 3, 9, 12, 20, 33, 35, 70]), PARAMETERS, st.booleans())
@example(1, 1, {"n_estimators": 2}, False)
@example(8193, 35, {"n_estimators": 3, "max_depth": 5}, True)
def test_shapes_and_parameters(n_rows, n_columns, parameters, weighted):
    X, y = awkward(n_rows, n_columns)
    weights = np.exp(4 * np.sin(np.arange(n_rows))) if weighted else None
    assert_same_everywhere(regressor(**parameters), X, y, sample_weight=weights, eval_set=[(X[::2], y[::2])])


@pytest.mark.parametrize("objective", ["absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"])
def test_regression_objectives(objective):
    X, y = awkward(1500, 10)
    y = np.abs(np.column_stack([y, y[::-1]]))
    constraints = {"monotone_constraints": {0: 1, 1: -1}, "interaction_constraints": [[0, 1, 2], [2, 4]]}
    model = regressor(
        objective=objective, n_estimators=3, subsample=0.8, eval_metric=["rmse", "huber"], **constraints
    )
    assert_same_everywhere(model, X, y, sample_weight=1 + np.arange(1500) % 3, eval_set=[(X, y)])


@pytest.mark.parametrize(("n_classes", "objective"), [(2, "log_loss"), (2, "exponential"), (5, "log_loss")])
@pytest.mark.parametrize("growth", [{}, {"max_depth": 0, "max_leaves": 12, "min_child_samples": 5}])
def test_classes_and_categories(n_classes, objective, growth):
    X, y = awkward(4500, 4)
    random = np.random.default_rng(1)
    frame = pd.DataFrame(X).add_prefix("x")
    for n_levels in (2, 40, 255, 700):
        codes = random.integers(0, n_levels, len(y))
        frame[f"c{n_levels}"] = pd.Categorical.from_codes(codes - 1, [f"v{i}" for i in range(n_levels)])
        y = y + random.normal(size=n_levels)[codes]
    labels = pd.qcut(y, n_classes, labels=False)
    options = {
        "eval_metric": ["error", "auc", "log_loss"],
        "class_weight": "balanced",
        "validation_fraction": 0.2,
    }
    model = classifier(objective=objective, n_estimators=3, early_stopping_rounds=2, **options, **growth)
    nodes = assert_same_everywhere(
        model, frame, labels, eval_set=[(frame[:500], labels[:500])]
    ).model_.trees.nodes
    assert (nodes["categories"] >= 0).any()


def test_trees_without_a_depth_limit():
    X, y = awkward(700, 5)
    assert len(assert_same_everywhere(regressor(n_estimators=3, max_depth=0), X, y).model_.trees.nodes) > 600


def test_ranking():
    X, y = awkward(2000, 6)
    grades, qid = np.digitize(y, [0, 1, 2]), np.random.default_rng(2).geometric(0.3, 2000)
    options = {"qid": qid, "eval_set": [(X, grades)], "eval_qid": [qid]}
    assert_same_everywhere(ranker(n_estimators=3, eval_metric=["ndcg", "ndcg@3"]), X, grades, **options)


def test_a_users_objective():
    X, y = awkward(600, 4)
    model = regressor(objective=lambda y, margin: (np.tanh(margin - y), np.ones_like(y)), n_estimators=3)
    assert_same_everywhere(model, X, y)


@pytest.mark.parametrize(
    "parameters", [{}, {"min_child_samples": 9, "subsample": 0.7, "colsample_bytree": 0.7}]
)
@pytest.mark.parametrize("share_dense", [0, 0.2])
def test_sparse_tables_give_the_dense_model(parameters, share_dense):
    X, _ = awkward(9000, 150)
    random = np.random.default_rng(3)
    X[random.random(X.shape) > np.where(random.random(150) < share_dense, 0.6, 0.08)] = 0
    y, matrix = np.nan_to_num(X).clip(-3, 3) @ random.normal(size=150), sparse.csr_array(X)
    model = regressor(n_estimators=2, max_bin=40, **parameters)
    fitted = assert_same_everywhere(model, matrix, y, eval_set=[(matrix[:300], y[:300]), (X[:99], y[:99])])
    assert saved(fitted) == saved(model.fit(X, y, eval_set=[(X[:300], y[:300]), (matrix[:99], y[:99])]))
    assert_array_equal(fitted.predict(matrix), model.predict(X))


def test_subnormal_weights():
    X, y = awkward(300, 3)
    weights = np.where(np.arange(300) % 2, 1e-42, 1).astype(np.float32)
    assert_same_everywhere(regressor(n_estimators=2), X, y, sample_weight=weights)


def test_little_free_memory_only_changes_the_order_of_work(monkeypatch):
    monkeypatch.setattr("gpugbdt.devices.cuda.Cuda.free_bytes", lambda self: 2 << 20)
    X, y = awkward(17_000, 5)
    assert_same_everywhere(classifier(n_estimators=3), X, np.digitize(y, [-1, 1]))


def test_groups_of_unequal_size_are_replayed(monkeypatch):
    from gpugbdt.training.cuda.grower import CudaGrower

    allocate = CudaGrower.allocate

    def in_twos(grower, **sizes):
        grower.group_size = 2
        allocate(grower, **sizes)

    monkeypatch.setattr(CudaGrower, "allocate", in_twos)
    X, y = awkward(300, 3)
    assert_same_everywhere(classifier(n_estimators=4, max_depth=2), X, np.digitize(y, [-1, 1]))


@pytest.mark.parametrize("limit", [10 << 20, 16 << 20])
def test_a_table_larger_than_the_gpu_is_read_from_the_host(monkeypatch, limit):
    import cupy

    from gpugbdt.devices import cuda

    pinned, allocate = [], cuda.pinned_zeros
    monkeypatch.setattr(cuda, "pinned_zeros", lambda *request: pinned.append(request) or allocate(*request))
    X, y = awkward(30_000, 290)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + limit)
    try:
        model = regressor(n_estimators=2, max_depth=2, max_bin=16, subsample=0.3)
        assert_same_everywhere(model, X, y, eval_set=[(X[:100], y[:100])])
    finally:
        pool.set_limit(0)
    assert len(pinned) == (2 if limit < 16 << 20 else 1)


@pytest.mark.parametrize("items", [0, 10**6])
@pytest.mark.parametrize("n_columns", [7, 15, 23, 45])
def test_wide_and_narrow_spans(monkeypatch, items, n_columns):
    monkeypatch.setattr("gpugbdt.training.cuda.grower.NARROW_ITEMS", items)
    X, y = awkward(9000, n_columns)
    X[:, 0] = np.round(X[:, 0])
    assert_same_everywhere(regressor(n_estimators=2, max_depth=4, min_child_samples=n_columns % 5 + 1), X, y)


def test_a_gpu_with_little_shared_memory(monkeypatch):
    from gpugbdt.devices.cuda import Cuda

    opened = Cuda.__init__

    def like_a_t4(self, *arguments):
        opened(self, *arguments)
        self.shared_bytes = 64 << 10

    monkeypatch.setattr(Cuda, "__init__", like_a_t4)
    assert_same_everywhere(regressor(n_estimators=2, min_child_samples=30), *awkward(9000, 5))


@pytest.mark.emulator
@pytest.mark.parametrize("options", [{"seed": 1, "sms": 1, "shared": 64 << 10}, {"seed": 2, "sms": 40}])
def test_other_orders_of_blocks_and_atomics(options):
    code = """
        from tests.training.test_same_bytes import *
        model = regressor(n_estimators=3, min_child_samples=3, subsample=0.9, max_leaves=10)
        print(len(assert_same_everywhere(model, *awkward(9000, 12)).model_.trees))
    """
    assert run_python(code, **emulated(**options)) == "3"
