"""Workers that each hold some of the rows train the model of one process. Here they are threads."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from gpugbdt import Dataset, GBDTClassifier
from gpugbdt.collective.communicator import LOCAL_COMMUNICATOR, Communicator
from gpugbdt.collective.quantiles import weighted_quantile
from gpugbdt.collective.row_shard import RowShard
from gpugbdt.devices import get_array_module, to_host

from ..helpers import classifier, ranker, regressor, saved
from .test_same_bytes import PARAMETERS, awkward


class Threads(Communicator):
    def __init__(self, rank, table, barrier):
        self.rank, self.size, self._table, self._barrier = rank, len(table), table, barrier

    def gather(self, value):
        self._table[self.rank] = copy.deepcopy(value)
        self._barrier.wait()
        values = copy.deepcopy(self._table)
        self._barrier.wait()
        return values

    def add(self, array):
        assert array.dtype == np.int64 and array.flags.c_contiguous
        parts = self.gather(to_host(array))
        assert len({part.shape for part in parts}) == 1
        array[...] = get_array_module(array).asarray(sum(parts))


def together(n_workers, work):
    table, barrier = [None] * n_workers, threading.Barrier(n_workers, timeout=300)

    def run(rank):
        try:
            return work(Threads(rank, table, barrier))
        except threading.BrokenBarrierError:
            return None
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(n_workers) as pool:
        return list(pool.map(run, range(n_workers)))


def row_shard_of(group, rows):
    starts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
    return RowShard(group, rows[starts], np.diff(starts, append=len(rows)))


def part_of(group, owners, X, y, **extras):
    rows = np.flatnonzero(owners[: len(y)] == group.rank)
    data = Dataset(
        X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows],
        y[rows],
        **{name: values[rows] for name, values in extras.items()},
    )
    data.row_shard = row_shard_of(group, rows)
    return data


def assert_same_shared(model, owners, X, y, device="cpu", n_evaluated=0, **extras):
    """The last worker has no rows, and only some have rows to evaluate."""
    head = (X[:n_evaluated], y[:n_evaluated]), {name: each[:n_evaluated] for name, each in extras.items()}

    def fit(group):
        own = clone(model).set_params(device=device, n_jobs=1 + group.rank % 2)
        sets = [part_of(group, owners, *head[0], **head[1])] if n_evaluated else None
        return saved(own.fit(part_of(group, owners, X, y, **extras), eval_set=sets))

    sets = [Dataset(*head[0], **head[1])] if n_evaluated else None
    expected = clone(model).fit(Dataset(X, y, **extras), eval_set=sets)
    assert set(together(owners.max() + 2, fit)) == {saved(expected)}
    return expected


def stretches(n_rows, n_workers=2, length=170):
    return np.arange(n_rows) // length % n_workers


@settings(max_examples=20)
@given(st.sampled_from([1, 33, 700, 5000]), st.sampled_from([1, 12, 35]), PARAMETERS, st.integers(1, 400))
def test_shapes_and_parameters(n_rows, n_columns, parameters, length):
    X, y = awkward(n_rows, n_columns)
    weights = np.maximum(np.cos(np.arange(n_rows) / 40), 0)
    owners = stretches(n_rows, 3, length)
    assert_same_shared(regressor(**parameters), owners, X, y, n_evaluated=20, sample_weight=weights)


@pytest.mark.parametrize("objective", ["absolute_error", "huber", "quantile", "tweedie"])
def test_regression_objectives(device_name, objective):
    X, y = awkward(900, 6)
    y = np.abs(np.column_stack([y, y[::-1]]))
    model = regressor(objective=objective, n_estimators=2, max_depth=3, subsample=0.8, eval_metric="huber")
    assert_same_shared(model, stretches(900), X, y, device_name, 400, sample_weight=1 + np.arange(900) % 3)


@pytest.mark.parametrize(
    "growth", [{"max_depth": 4}, {"max_depth": 0, "max_leaves": 7, "min_child_samples": 5}]
)
def test_classes_and_levels_that_one_worker_sees(device_name, growth):
    X, y = awkward(1200, 3)
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.array(["b", "c"])[(y > 0).astype(int)]
    labels[170:190], rows = "a", np.arange(1200)
    frame["few"] = [f"v{row // 170}" if row % 9 else None for row in rows]
    frame["many"] = pd.Categorical([f"w{row // 4}" for row in rows])
    frame["absent"] = pd.Series(["yes", "no"] * 50 + [None] * 1100, dtype=object)
    frame["day"] = pd.Series(pd.date_range("2020-01-01", periods=1200)).where(rows // 170 == 1)
    options = {"eval_metric": ["error", "auc", "log_loss"], "class_weight": "balanced", **growth}
    model = classifier(n_estimators=3, early_stopping_rounds=2, validation_fraction=0.2, **options)
    assert len(assert_same_shared(model, stretches(1200), frame, labels, device_name, 100).classes_) == 3


def test_ranking(device_name):
    X, y = awkward(1000, 6)
    grades, qid = np.digitize(y, [0, 1, 2]), np.random.default_rng(2).integers(0, 60, 1000) * 7
    model = ranker(n_estimators=3, max_depth=3, subsample=0.7, validation_fraction=0.3)
    assert_same_shared(model, qid % 3, X, grades, device_name, 300, qid=qid, sample_weight=1.0 + qid % 5)
    with pytest.raises(ValueError, match="more than one worker"):
        assert_same_shared(model, stretches(1000), X, grades, qid=qid)


def test_values_that_the_sample_of_a_large_table_misses():
    X, y = awkward(150_000, 3)
    X[:, 1], X[[5, 77_001], 1], X[140_003, 1] = 0, (1, 2), np.nan
    y[[5, 77_001, 140_003]] = 1e4, -1e4, 5e3
    model = assert_same_shared(regressor(n_estimators=2), stretches(150_000, 2, 40_000), X, y)
    assert (model.model_.trees.nodes["feature"] == 1).any()


def test_sparse_tables_and_unlimited_depth(device_name):
    X, y = awkward(400, 40)
    X[np.random.default_rng(0).random(X.shape) > np.linspace(0.02, 0.3, 40)] = 0
    model = regressor(n_estimators=1, max_depth=0, min_child_samples=8)
    assert_same_shared(model, stretches(400), sparse.csr_array(X), y, device_name)


def test_tuned_defaults():
    X, y = awkward(300, 4)
    assert_same_shared(GBDTClassifier(device="cpu", learning_rate=0.8), stretches(300, 2, 50), X, y > 0)


def test_a_users_functions():
    def ordered(y, predictions):
        return float(np.cumsum(y - predictions)[::7].sum())

    X, y = awkward(600, 4)
    options = {"objective": lambda y, margin: (margin - y, np.ones_like(y)), "eval_metric": ordered}
    model = regressor(n_estimators=9, callbacks=[lambda state: state.index == 2], **options)
    assert assert_same_shared(model, stretches(600), X, y, n_evaluated=500).n_estimators_ == 3


def test_a_level_without_room_for_its_histograms_is_an_error(monkeypatch):
    monkeypatch.setattr("gpugbdt.training.cpu.grower.free_memory", lambda: 100_000)
    with pytest.raises(MemoryError, match="Lower max_depth"):
        assert_same_shared(regressor(n_estimators=1), stretches(900), *awkward(900, 2))


@given(
    st.lists(st.tuples(st.floats(-1e9, 1e9), st.integers(0, 2)), min_size=1), st.floats(0, 1), st.booleans()
)
def test_quantiles(rows, level, weighted):
    values, owners = np.array(rows).T
    weights = 1.0 + np.arange(len(rows)) % 4 if weighted else None

    def quantile(group, own):
        return weighted_quantile(group, values[own], weights[own] if weighted else None, level)

    assert set(together(3, lambda group: quantile(group, owners == group.rank))) == {
        quantile(LOCAL_COMMUNICATOR, owners < 3)
    }


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1))
def test_rows_keep_their_order_when_some_are_dropped(rows):
    owners, kept = np.array(rows, int).T

    def check(group):
        own = np.flatnonzero(owners == group.rank)
        row_shard, places = row_shard_of(group, own), np.flatnonzero(kept[own])
        assert_array_equal(row_shard.find(np.flatnonzero(kept)), places)
        assert_array_equal(row_shard.whole(own), range(len(rows)))
        assert_array_equal(row_shard.subset(places).numbers(), np.flatnonzero(owners[kept > 0] == group.rank))
        return True

    assert together(3, check) == [True] * 3
