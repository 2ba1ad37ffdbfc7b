"""A fit on a cluster saves the bytes of a fit in memory."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import gpugbdt
from gpugbdt.dask import GBDTClassifier, GBDTRanker, GBDTRegressor, from_local

from ..helpers import classifier, flats, numbers, ranker, regressor, saved
from .clusters import assert_same_model, spread

CUTS = [50, 50, 170, 300, 301, 480]


def test_arrays_with_sampling_weights_margins_and_early_stopping(client):
    (X, y), (other, other_y) = numbers(noise=1), numbers(200, seed=1, noise=1)
    X[::7, 2], weights = np.nan, np.arange(600) % 4 * 0.5
    estimator = regressor(n_estimators=60, subsample=0.7, colsample_bynode=0.7, early_stopping_rounds=3)
    in_memory = {
        "sample_weight": weights,
        "base_margin": X[:, 0],
        "eval_set": [(other, other_y, weights[:200])],
        "base_margin_eval_set": [other[:, 0]],
    }
    # Each collection is cut in its own way, and two workers have none of the evaluation set.
    on_cluster = {
        "sample_weight": da.from_array(weights, 77),
        "base_margin": X[:, 0],
        "eval_set": [(spread(client, other, [90], [1, 1]), da.from_array(other_y), weights[:200])],
        "base_margin_eval_set": [da.from_array(other[:, 0], 13)],
    }
    lazy = spread(client, X, CUTS), spread(client, y, [0, 400]), on_cluster
    model = assert_same_model(estimator, lazy, (X, y, in_memory))
    assert model.n_estimators_ < 60
    assert [each.n_rows for each in model.workers_] == [50 + 130 + 120, 1, 120 + 179]


def test_a_worker_with_only_evaluation_rows(client):
    X, y = flats()
    watched = {"eval_set": [(spread(client, X, [], [2]), y)]}
    lazy = spread(client, X, [200], [0, 1]), y, watched
    model = assert_same_model(regressor(), lazy, (X, y, {"eval_set": [(X, y)]}))
    assert [each.n_rows for each in model.workers_] == [200, 400, 0]


@pytest.mark.parametrize("kind", ["text", "known", "unknown"])
def test_classes_and_levels_that_one_worker_sees(client, kind):
    X, y = flats()
    X["owner"] = [f"owner {row % 290}" for row in range(600)]
    X.loc[300, "city"] = "Rome"
    labels = pd.Series(np.where(np.arange(600) < 20, "rare", np.where(y > 2, "high", "low")))
    table = spread(client, X.astype({"city": "category"}) if kind == "known" else X, CUTS)
    table = table.astype({"city": "category"}) if kind == "unknown" else table
    estimator = classifier(n_estimators=5, class_weight="balanced", validation_fraction=0.2)
    model = assert_same_model(estimator, (table, dd.from_pandas(labels, 4), {}), (X, labels, {}))
    assert model.classes_.tolist() == ["high", "low", "rare"]


def test_columns_of_a_parquet_directory_stay_paired_through_a_shuffle(client, tmp_path):
    frame = pd.DataFrame(numbers(800, 6)[0], columns=list("abcdef")).assign(key=np.arange(800) % 23)
    dd.from_pandas(frame.assign(y=frame["a"] > 0.5), 8).to_parquet(tmp_path)
    read = dd.read_parquet(tmp_path)
    assert_same_model(
        classifier(), (read[list("abcdef")], read["y"], {}), (frame.iloc[:, :6], frame["a"] > 0.5, {})
    )
    shuffled = read.shuffle("key")
    model = from_local(classifier(n_estimators=1, max_depth=1)).fit(shuffled[["a", "b"]], shuffled["y"])
    assert model.score(shuffled[["a", "b"]], shuffled["y"]) > 0.99


@pytest.mark.parametrize("method", ["p2p", "tasks"])
def test_arrays_from_two_runs_of_a_sort_are_refused(client, tmp_path, method):
    frame = pd.DataFrame(numbers(800, 6)[0], columns=list("abcdef")).assign(key=np.arange(800) % 23)
    dd.from_pandas(frame.assign(y=frame["a"] > 0.5), 8).to_parquet(tmp_path)
    ordered = dd.read_parquet(tmp_path).set_index("key", shuffle_method=method)
    model, features = from_local(classifier(n_estimators=1, max_depth=1)), list("abcdef")
    for X in (ordered[features], ordered[features].values):
        for y in (ordered["y"].values, np.arange(800) % 2):
            with pytest.raises(ValueError, match=r"X and y may be in different orders.*Persist"):
                model.fit(X, y)
    both = ordered[[*features, "y"]].astype(float).values
    assert model.fit(both[:, :-1], both[:, -1]).score(both[:, :-1], both[:, -1]) > 0.99
    ordered = ordered.persist()
    X, y = ordered[features].values, ordered["y"].repartition(npartitions=2).values
    assert model.fit(X, y).score(X, y) > 0.99


def test_labels_in_memory_of_numpys_string_type(client):
    X, y = numbers()
    labels = np.where(y > 2, "high", "low").astype(np.dtypes.StringDType())
    assert_same_model(classifier(n_estimators=1), (spread(client, X, CUTS), labels, {}), (X, labels, {}))


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_queries_that_straddle_workers(client, order):
    X, y = numbers()
    grades, qid = np.rint(y), np.arange(600) // 16
    if order == "shuffled":
        qid = np.array([f"query {number}" for number in np.random.default_rng(0).permutation(qid)])
    table, ids, weights = spread(client, X, CUTS), da.from_array(qid, 250), 1.0 + np.arange(600) % 3
    lazy = {"qid": ids, "sample_weight": weights, "eval_set": [(table, grades)], "eval_qid": [ids]}
    in_memory = {"qid": qid, "sample_weight": weights, "eval_set": [(X, grades)], "eval_qid": [qid]}
    model = assert_same_model(
        ranker(n_estimators=5, subsample=0.8), (table, grades, lazy), (X, grades, in_memory)
    )
    if order == "sorted":
        assert [each.n_rows for each in model.workers_] == [48 + 128 + 120, 128 + 176]
    expected = model.score(X, grades, weights, qid=qid)
    assert model.score(table, grades, weights, qid=ids) == pytest.approx(expected, abs=1e-12)


def test_defaults_and_blocks_that_split_the_columns(client):
    X, y = numbers(300, noise=0.5)
    estimator = gpugbdt.GBDTRegressor(device="cpu", learning_rate=0.5)
    assert_same_model(estimator, (da.from_array(X, (100, 3)), da.from_array(y), {}), (X, y, {}))


def test_sparse_blocks_and_several_targets(client):
    X, y = numbers()
    X, y = np.where(X > 0.92, X, 0), np.column_stack([y, X[:, 2]])
    lazy = spread(client, X, CUTS).map_blocks(sparse.csr_matrix, meta=sparse.csr_matrix((0, 0)))
    assert_same_model(regressor(), (lazy, da.from_array(y, (200, 1)), {}), (sparse.csr_matrix(X), y, {}))


@pytest.mark.gpu
def test_workers_with_gpus(client):
    X, y = numbers(300)
    lazy = spread(client, X, [100]), y, {}
    model = assert_same_model(regressor(n_estimators=3, device="auto"), lazy, (X, y, {}))
    assert all(each.device == "cpu" for each in model.workers_)  # which is faster for so few rows
    model = assert_same_model(regressor(n_estimators=3, device="cuda"), lazy, (X, y, {}))
    assert all(each.device.startswith("cuda:") for each in model.workers_)


def test_callbacks_run_once_a_round_and_stop_every_worker(client, tmp_path):
    def note(state):
        with open(tmp_path / "rounds", "a") as file:
            print(state.index, file=file)
        return state.index == 2

    X, y = numbers()
    assert from_local(regressor(callbacks=[note])).fit(spread(client, X, CUTS), y).n_estimators_ == 3
    assert (tmp_path / "rounds").read_text().split() == ["0", "1", "2"]


def test_warm_start_saving_and_cloning(client, tmp_path):
    X, y = numbers()
    table, local = spread(client, X, CUTS), regressor(n_estimators=4, warm_start=True).fit(X, y)
    model = from_local(local).set_params(n_estimators=8).fit(table, y)
    model.save_model(tmp_path / "cluster.gbdt")
    local.set_params(n_estimators=8).fit(X, y).save_model(tmp_path / "memory.gbdt")
    assert (tmp_path / "cluster.gbdt").read_bytes() == (tmp_path / "memory.gbdt").read_bytes()
    assert type(model.to_local()) is gpugbdt.GBDTRegressor
    assert saved(pickle.loads(pickle.dumps(model))) == saved(local)
    assert type(clone(model)) is GBDTRegressor and clone(model).get_params() == local.get_params()


def test_bad_input(client):
    X, y = numbers()
    table = da.from_array(X, 200)
    for kind, message, call in [
        (TypeError, "must be a Dask array or dataframe", lambda: GBDTRegressor().fit(X, y)),
        (ValueError, "y has 599 rows, but X has 600", lambda: GBDTRegressor().fit(table, y[1:])),
        (ValueError, "X has 0 rows", lambda: GBDTRegressor().fit(table[:0], y[:0])),
        (ValueError, "1 dimension", lambda: GBDTRegressor().fit(table[:, 0], y)),
        (ValueError, "y is None", lambda: GBDTClassifier().fit(table)),
        (ValueError, "needs qid", lambda: GBDTRanker().fit(table, y)),
        (ValueError, "max_depth must be", lambda: GBDTRegressor(max_depth=-1).fit(table, y)),
        (ValueError, "eval_set must be a list", lambda: GBDTRegressor().fit(table, y, eval_set=(table, y))),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_no_cluster():
    with pytest.raises(ValueError, match="needs a cluster"):
        GBDTRegressor().fit(da.zeros((4, 2)), da.zeros(4))
