"""Large tables are served in parts, which changes no bit and bounds the memory."""

import multiprocessing
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpugbdt.devices import to_host
from gpugbdt.estimators import base
from gpugbdt.prediction.fast_path import FastPathPredictor

from ..helpers import classifier, flats, numbers, regressor


def answers(model, X, offsets):
    stages = list(model.staged_predict_proba(X, base_margin=offsets))
    results = model.predict_proba(X, base_margin=offsets), model.predict(X), model.apply(X), *stages
    return [to_host(each) for each in results]


@pytest.mark.parametrize("form", ["array", "resident", "frame", "sparse", "categories", "polars"])
def test_slabs_change_nothing(device, monkeypatch, form, prefer_gpu):
    X, y = flats(700) if form in ("categories", "polars") else numbers(700)
    model = classifier(n_estimators=3).fit(X, np.array(["low", "mid", "top"])[np.digitize(y, [2, 3])])
    offsets = np.random.default_rng(0).normal(size=(len(X), 3))
    expected = answers(model, X, offsets)
    assert_array_equal(expected[0], expected[-1])
    monkeypatch.setattr(base, "SLAB_CELLS", 1000)
    convert = {
        "resident": device.upload,
        "frame": pd.DataFrame,
        "sparse": sparse.coo_matrix,
        "polars": lambda X: pytest.importorskip("polars").from_pandas(X),
    }
    monkeypatch.setattr(FastPathPredictor, "predict", lambda *_: None)
    model.set_params(device=device.name)
    for found, wanted in zip(
        answers(model, convert.get(form, base.identity)(X), offsets), expected, strict=True
    ):
        assert_array_equal(found, wanted)


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
def test_threads_change_nothing(n_jobs):
    X, y = numbers(3000, noise=1.0)
    model = regressor(n_estimators=60, max_depth=12).fit(X, y)
    X = numbers(30_011, seed=1)[0]
    expected = np.concatenate([model.predict(X[start : start + 10]) for start in range(0, len(X), 10)])
    assert_array_equal(model.set_params(n_jobs=n_jobs).predict(X), expected)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(base, "SLAB_CELLS", 1 << 15)
    X, y = flats()
    X["city"] = X["city"].astype("category")
    model, extra = classifier(n_estimators=3).fit(X, np.digitize(y, [-2, 0, 2, 4, 6])), []
    for table in (X.take(np.arange(n_rows) % len(X)) for n_rows in (1000, 50_000, 400_000)):
        tracemalloc.start()
        size = model.predict(table).nbytes
        extra.append(tracemalloc.get_traced_memory()[1] - size)
        tracemalloc.stop()
    assert extra[2] < 1.5 * extra[1]


def test_threads_serve_the_next_call_and_then_end():
    model, X = regressor(n_estimators=100, n_jobs=3).fit(*numbers()), numbers(20_000)[0]
    before = set(threading.enumerate())
    expected, helpers = model.predict(X), set(threading.enumerate())
    assert_array_equal(model.predict(X), expected)
    assert set(threading.enumerate()) <= helpers
    with ThreadPoolExecutor(4) as pool:
        assert all((each == expected).all() for each in pool.map(model.predict, [X] * 20))
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_a_child_forked_just_after_a_prediction_can_predict():
    model, X = regressor(n_estimators=100, n_jobs=2).fit(*numbers()), numbers(20_000)[0]
    expected = model.predict(X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(model.predict(X), expected)
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize("n_rows", [1, 50, 5000])
def test_a_frame_of_numbers_may_have_other_columns_and_another_order(n_rows):
    X, y = numbers(5000)
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"c": np.float32}).assign(d=np.arange(5000))
    model = regressor(n_estimators=100).fit(frame, y)
    expected = model.predict(frame.to_numpy())[:n_rows]
    for other in (frame, frame[list("dbca")], frame.assign(note="text"), frame.assign(e=1)[list("edcba")]):
        assert_array_equal(model.predict(other[:n_rows]), expected)
