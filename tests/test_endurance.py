"""A process outlives a thousand fits, a device that runs out of memory, and an interrupt."""

import gc
import json
import sys
import threading
import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpugbdt import Dataset, cv
from gpugbdt.devices import cpu, open_gpu

from .helpers import classifier, numbers, regressor, saved
from .processes import run_python

MANY_FITS = """
    import gc, json, os, sys, threading
    from gpugbdt import RandomForestRegressor
    from tests.helpers import *
    device, n_fits = os.environ["DEVICE"], int(os.environ["N_FITS"])
    small, tall = numbers(100), numbers(16_000 if device == "cpu" else 200)

    def is_ours(each):
        # ctypes keeps an empty dict for each place in the emulator's table of allocations.
        return "gpu_emulator" not in str(type(each).__module__) and (type(each) is not dict or bool(each))

    def measure(n_fits):
        for turn in range(n_fits):
            X, y = flats(100) if turn % 10 == 1 else small if turn % 10 else tall
            model = regressor(n_estimators=3, max_depth=2, device=device, n_jobs=2, random_state=turn)
            if turn % 10 == 2 and device == "cpu":
                RandomForestRegressor(n_estimators=3, n_jobs=2).fit(X, y)
            model.fit(X, y, eval_set=[(X[:50], y[:50])])
            model.predict(X[:1]), model.shap_values(X[:5])
        gc.collect()
        pools = [sys.modules["cupy"].get_default_memory_pool()] if device == "cuda" else []
        return {
            "pages": int(open("/proc/self/statm").read().split()[1]),
            "objects": sum(map(is_ours, gc.get_objects())),
            "threads": threading.active_count(),
            "files": len(os.listdir("/proc/self/fd")),
            "device": [pool.used_bytes() for pool in pools],
        }

    measure(10)  # this fills the caches, and those that measuring fills
    print(json.dumps([measure(n_fits // 10 + 10), measure(n_fits)]))
"""


def test_many_fits_leave_nothing_behind(device_name):
    n_fits = 1000 if device_name == "cpu" else 30
    before, after = json.loads(run_python(MANY_FITS, DEVICE=device_name, N_FITS=str(n_fits)))
    assert after.pop("pages") - before.pop("pages") < 2000
    assert after.pop("objects") - before.pop("objects") < n_fits
    assert after == before


@pytest.fixture
def scarce():
    """Yields a function that sets how many more allocations the GPU grants, and its pool."""
    import cupy

    pool, left = cupy.get_default_memory_pool(), [np.inf]

    def allocate(size):
        left[0] -= 1
        if left[0] < 0:
            raise cupy.cuda.memory.OutOfMemoryError(size, pool.total_bytes())
        return pool.malloc(size)

    open_gpu(None)
    gc.collect()
    gc.disable()  # memory must come back at once, and not when the collector next runs
    with cupy.cuda.using_allocator(allocate):
        yield lambda count: left.__setitem__(0, count), pool
    gc.enable()


def starved(scarce, work, step):
    """Runs out at every ``step``-th allocation in turn, until there are enough. Yields after each failure."""
    grant, pool = scarce
    used = pool.used_bytes()
    for count in range(0, 10_000, step):
        grant(count)
        try:
            return work()
        except MemoryError as error:
            assert "too little memory for cuda:0" in str(error)
            assert pool.used_bytes() == used  # though the error is still held, as a notebook holds it
        finally:
            grant(np.inf)
        yield


@pytest.mark.gpu
@pytest.mark.parametrize("task", ["fit", "cv"])
def test_the_gpu_runs_out_at_any_point_of_a_fit(scarce, task, prefer_gpu):
    X, y = numbers(200)
    data, model = Dataset(X, np.digitize(y, [1, 3]), y), classifier(n_estimators=2, max_depth=2)
    before, watched = saved(model.fit(X, y > 2)), [(X, data.y)]
    expected = saved(classifier(n_estimators=2, max_depth=2).fit(data, eval_set=watched))
    model.set_params(device="cuda")
    work = {"fit": lambda: model.fit(data, eval_set=watched), "cv": lambda: cv(model, data, folds=2)}[task]
    kept = [saved(model) == before for _ in starved(scarce, work, 3 if task == "fit" else 29)]
    assert len(kept) > 4 and all(kept)
    assert saved(model.fit(data, eval_set=watched)) == expected and model.device_ == "cuda:0"
    scarce[0](20)
    assert saved(model.set_params(device="auto").fit(data, eval_set=watched)) == expected
    assert model.device_ == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["predict_proba", "apply", "shap_values"])
def test_the_gpu_runs_out_at_any_point_of_a_prediction(scarce, monkeypatch, method, prefer_gpu):
    import cupy

    X, y = numbers(100)
    model = classifier(n_estimators=3).fit(X, y > 2).set_params(device="cuda")
    serve, on_gpu = getattr(model, method), cupy.asarray(X)
    expected = serve(X)
    for count in range(40):  # while the model is on its way to the GPU, where it then stays
        scarce[0](count)
        try:
            assert_array_equal(serve(on_gpu).get(), expected)
            break
        except MemoryError as error:
            assert "too little memory for cuda:0" in str(error)
    scarce[0](np.inf)
    assert 0 < count < 39 and list(starved(scarce, lambda: serve(on_gpu), 1))
    assert_array_equal(serve(on_gpu).get(), expected)
    monkeypatch.setattr(type(model.model_.fast_path), "predict", lambda *_: None)
    scarce[0](1)
    assert_array_equal(serve(X), expected)  # a table on the host goes on there


def test_the_host_runs_out_at_any_point_of_a_fit(monkeypatch):
    def zeros(device, size, kind):
        if next(granted, None) is None:
            raise MemoryError("Unable to allocate")
        return plenty(device, size, kind)

    (X, y), plenty, before = numbers(16_000), cpu.Cpu.zeros, set(threading.enumerate())
    model = regressor(n_estimators=2, n_jobs=3)
    expected = saved(model.fit(X, y))
    monkeypatch.setattr(cpu.Cpu, "zeros", zeros)
    for count in range(100):
        granted = iter(range(count))
        try:
            model.fit(X, y)
            break
        except MemoryError as error:
            assert "too little memory" in str(error)
        assert saved(model) == expected and set(threading.enumerate()) <= before
    assert 10 < count < 99 and saved(model) == expected


def test_an_interrupt_at_any_call_leaves_the_estimator_as_it_was(device_name):
    def interrupt(frame, event, argument):
        if event == "call" and "gpugbdt" in frame.f_globals.get("__name__", "") and not next(calls, None):
            # Python cannot shield the clean-up itself.
            if not any(each.f_code.co_name == "__exit__" for each, _ in traceback.walk_stack(frame)):
                raise KeyboardInterrupt

    (X, y), before = numbers(16_000 if device_name == "cpu" else 100), set(threading.enumerate())
    model = regressor(n_estimators=3, max_depth=2, device=device_name, n_jobs=2)
    expected, earlier = saved(model.fit(X, y)), saved(model.fit(X, -y))
    for count in range(1, 100_000, 13 if device_name == "cpu" else 47):
        calls = iter(range(1, count))
        sys.setprofile(interrupt)
        try:
            model.fit(X, y)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert saved(model) == earlier and set(threading.enumerate()) <= before
    assert count > 500 and saved(model) == expected


CONTROL_C = """
    import os, signal, threading
    from gpugbdt import *
    from tests.helpers import *
    signal.signal(signal.SIGINT, signal.default_int_handler)
    (X, y), rows = numbers(300), np.arange(10**6)
    # Alternating labels peel off a row at a time, so those trees would take hours.
    for model, labels in (
        (DecisionTreeClassifier(), rows % 2),
        (DecisionTreeClassifier(algorithm="c4.5"), rows // 100),
        (RandomForestClassifier(n_estimators=4, n_jobs=2, max_bin=0, bootstrap=False), rows % 2),
    ):
        before = saved(model.fit(X, y > 2))
        timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
        try:
            timer.start()
            model.fit(rows[:, None], labels)
        except KeyboardInterrupt:
            timer.join()
            print(saved(model) == before and threading.active_count() == 1)
"""


def test_control_c_ends_a_classic_tree_midway():
    assert run_python(CONTROL_C).split() == ["True"] * 3
