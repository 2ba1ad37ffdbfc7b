"""A signal handler's exception cancels a long call midway, and dividing the work changes no result."""

import signal
from contextlib import contextmanager

import numpy as np
import pytest

from gpugbdt import DecisionTreeClassifier, RandomForestRegressor
from gpugbdt.devices import Cpu
from gpugbdt.prediction import cpu_predictor, predictor
from gpugbdt.shap import launchers
from gpugbdt.shap.explainer import shap_values
from gpugbdt.training.cpu.grower import CpuGrower

from .helpers import classifier, numbers, regressor, saved
from .processes import run_python

TIMER_INTERVAL_SECONDS = 0.005

# Uninterrupted, the call takes many minutes, in one chunk of rows.
LONG_PREDICTION = """
    import os, signal, threading, time
    import numpy as np
    from gpugbdt.model.trees import Trees
    from tests.helpers import numbers, regressor
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(120)
    X, y = numbers(3000, 2, noise=1.0)
    model = regressor(n_estimators=50, max_depth=8).fit(X, y)
    model.model_.trees = Trees.joined([model.model_.trees] * 400)
    rows = np.broadcast_to(X[0], (20_000_000, 2))
    for method, n_jobs in ((model.predict, 1), (model.predict, 2), (model.shap_values, 2)):
        model.set_params(n_jobs=n_jobs)
        expected = method(X[:70] if method == model.predict else X[:4])
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            method(rows)
        except KeyboardInterrupt:
            print(np.array_equal(method(X[: len(expected)]), expected))
"""


def test_sigint_cancels_prediction_and_leaves_the_model_usable():
    assert run_python(LONG_PREDICTION, emulator=False).split() == ["True"] * 3


@contextmanager
def call_periodically(handler):
    previous_handler = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, TIMER_INTERVAL_SECONDS, TIMER_INTERVAL_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)


@pytest.mark.parametrize(("n_jobs", "max_leaves"), [(1, None), (3, None), (2, 20_000)])
def test_signal_handler_cancels_a_tree_midway(n_jobs, max_leaves, monkeypatch):
    growers = []
    select_group = CpuGrower.select_group
    monkeypatch.setattr(
        CpuGrower, "select_group", lambda self, first: growers.append(self) or select_group(self, first)
    )

    def count_nodes():
        return int(growers[0].growth.progress["n_nodes"][0]) if growers else 0

    def interrupt_growth(*_):
        if count_nodes() > 1 and not interrupted_at:
            interrupted_at.append(count_nodes())
            raise KeyboardInterrupt

    X, y = numbers(30_000, 1000, noise=1.0)
    model = regressor(n_estimators=1, max_depth=60, max_leaves=max_leaves, reg_lambda=0.0, n_jobs=n_jobs)
    interrupted_at = []
    with pytest.raises(KeyboardInterrupt), call_periodically(interrupt_growth):
        model.fit(X, y)
    # The complete tree has at least 39,999 nodes, and each thread may finish the split that it has started.
    assert count_nodes() <= interrupted_at[0] + 2 * n_jobs < 39_999
    assert not hasattr(model, "model_")


def test_signal_handler_that_returns_does_not_change_the_model():
    X, y = numbers(8000, 400, noise=1.0)
    model = regressor(n_estimators=2, max_depth=40, n_jobs=2)
    expected = saved(model.fit(X, y))
    calls = []
    with call_periodically(lambda *_: calls.append(None)):
        assert saved(model.fit(X, y)) == expected
    assert calls


def make_models():
    X, y = numbers(300, noise=0.5)
    X[::7, 0] = np.nan
    labels = np.digitize(y, [1.5, 3.0])
    return X, [
        classifier(n_estimators=4).fit(X, labels),
        RandomForestRegressor(n_estimators=5, max_depth=5, device="cpu").fit(X, np.c_[y, -y]),
        DecisionTreeClassifier(algorithm="c4.5", device="cpu").fit(X, labels),
    ]


def test_results_are_independent_of_task_and_launch_limits(device, monkeypatch):
    def compute_results(estimator, device):
        model = estimator.model_
        table = estimator._read(X)[1]
        results = model.margins(device, table), model.leaves(device, table)
        return [device.download(each) for each in (*results, shap_values(model, device, table, None))]

    X, estimators = make_models()
    X = X[:70]
    expected = [compute_results(estimator, Cpu()) for estimator in estimators]
    monkeypatch.setattr(cpu_predictor, "MAX_TASK_CYCLES", 1)
    monkeypatch.setattr(predictor, "MAX_QUEUED_TRAVERSALS", 1)
    monkeypatch.setattr(predictor, "MIN_LAUNCH_ROWS", 33)
    monkeypatch.setattr(launchers, "MAX_TASK_STEPS", 50)
    monkeypatch.setattr(launchers, "MAX_LAUNCH_STEPS", 150)
    monkeypatch.setattr(launchers, "MIN_LAUNCH_ITEMS", 1)
    for estimator, expected_arrays in zip(estimators, expected, strict=True):
        for actual, expected_array in zip(compute_results(estimator, device), expected_arrays, strict=True):
            np.testing.assert_array_equal(actual, expected_array)
