"""Choosing a device, arrays that live on one, and sharing the process."""

import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpugbdt import DeviceError
from gpugbdt.devices import cpu

from ..helpers import classifier, numbers, regressor, saved
from ..processes import emulated, run_python


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.gpu
def test_arrays_on_the_gpu_stay_there():
    import cupy

    X, y = numbers()
    labels = np.digitize(y, [1, 3]) * 10
    expected = classifier(n_estimators=3).fit(X, labels, y)
    with cupy.cuda.Stream(non_blocking=True):
        on_gpu = cupy.asarray(X)
        model = classifier(n_estimators=3, device="auto").fit(
            OnlyDLPack(on_gpu), cupy.asarray(labels), cupy.asarray(y)
        )
        assert model.device_ == "cuda:0" and saved(model) == saved(expected)
        for method in ("predict", "predict_proba", "decision_function", "apply"):
            assert_array_equal(getattr(model, method)(on_gpu[::-1]).get(), getattr(expected, method)(X[::-1]))
        assert_array_equal(list(model.staged_predict_proba(on_gpu))[-1].get(), expected.predict_proba(X))
        assert saved(classifier(n_estimators=3).fit(on_gpu, cupy.asarray(labels), y)) == saved(expected)


@pytest.mark.gpu
@pytest.mark.parametrize("make_model", [regressor, classifier])
def test_score_takes_the_targets_and_weights_that_fit_takes(make_model):
    import cupy

    X, y = numbers()
    y = np.round(y)
    weights = np.arange(len(y)) % 5.0
    model = make_model(n_estimators=2).fit(X, y)
    on_gpu = [OnlyDLPack(cupy.asarray(array)) for array in (X, y, weights)]
    assert model.score(*on_gpu) == model.score(X, y, weights)


@pytest.mark.gpu
def test_a_users_functions_get_arrays_where_the_table_is():
    import cupy

    seen = set()

    def objective(y, margin):
        seen.update(map(type, (y, margin)))
        return margin - y, 0 * y + 1

    X, y = numbers()
    for xp in (np, cupy):
        seen.clear()
        model = regressor(
            objective=objective, eval_metric=lambda y, p: abs(y - p).mean(), n_estimators=2, device="cuda"
        )
        model.fit(xp.asarray(X), y, eval_set=[(xp.asarray(X), y)])
        assert seen == {xp.ndarray}


@pytest.mark.gpu
def test_a_large_host_table_goes_through_pinned_pieces(monkeypatch, prefer_gpu):
    from gpugbdt.devices import cuda, transfers

    monkeypatch.setattr(cuda, "MIN_STAGED_BYTES", 1)
    monkeypatch.setattr(transfers, "PIECE_BYTES", 1 << 11)
    monkeypatch.setattr(cuda.Cuda, "chunk_bytes", 1 << 15)
    X, y = numbers(9000)
    expected = regressor(n_estimators=2).fit(X, y)
    for layout in (X, np.asfortranarray(X)):
        model = regressor(n_estimators=2, device="cuda").fit(layout, y)
        assert saved(model) == saved(expected)
        assert_array_equal(model.predict(layout), expected.predict(X))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1,), (5000,), (700, 9), (3, 2000), (40, 3, 11)])
def test_an_array_of_any_layout_comes_back_as_it_went(monkeypatch, shape):
    from gpugbdt.devices import cuda, transfers

    monkeypatch.setattr(cuda, "MIN_STAGED_BYTES", 1)
    monkeypatch.setattr(transfers, "PIECE_BYTES", 1 << 11)
    array = np.random.default_rng(0).normal(size=shape)
    with cuda.Cuda(None, 3) as gpu:
        for layout in (array, np.asfortranarray(array), array[::2], array.astype(np.int8)):
            assert_array_equal(gpu.upload(layout).get(), layout)
            assert_array_equal(gpu.download(gpu.upload(layout)), layout)


@pytest.mark.gpu
def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(DeviceError, match="no cuda:99"):
        regressor(device="cuda:99").fit(*numbers())


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:gpugbdt is using the CPU")
def test_auto_falls_back_when_the_gpu_is_full(prefer_gpu):
    import cupy

    pool = cupy.get_default_memory_pool()
    regressor(device="cuda", n_estimators=1).fit(*numbers())
    gc.collect()  # or what earlier tests left could come free under the limit
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + (200 << 10))
    try:
        assert regressor(device="auto").fit(*numbers()).device_ == "cpu"
        with pytest.raises(MemoryError, match="too little memory for cuda:0"):
            regressor(device="cuda").fit(*numbers())
    finally:
        pool.set_limit(0)


@pytest.mark.gpu
@pytest.mark.emulator
def test_a_round_is_one_wait_and_its_launches_follow_the_depth():
    code = """
        import json, cupy, gpu_emulator
        from tests.helpers import *
        X, y = numbers(5000, noise=1.0)
        def count(rounds, depth, **more):
            model = classifier(n_estimators=rounds, max_depth=depth, device="cuda", **more)
            with gpu_emulator.counting() as report:
                model.fit(X, np.digitize(y, [1, 3]), eval_set=[(X, np.digitize(y, [1, 3]))])
            return report["total"]
        count(1, 1)
        results = []
        for depth, more in ((2, {}), (4, {}), (6, {}), (4, {"max_leaves": 9})):
            few, many = count(3, depth, **more), count(4, depth, **more)
            names = "host_syncs", "launches", "graph_kernel_launches"
            results.append([many[name] - few[name] for name in names])
        print(json.dumps(results))
    """
    waits, launches, replayed = zip(*json.loads(run_python(code, **emulated())), strict=True)
    assert waits == (1, 1, 1, 1) and launches == (0, 0, 0, 0)
    assert replayed[2] - replayed[1] == replayed[1] - replayed[0] > 0


def test_without_cupy_auto_is_the_cpu_and_cuda_says_what_to_install():
    code = """
        import sys
        import gpugbdt
        assert not {"cupy", "tqdm", "polars", "matplotlib"} & set(sys.modules)
        sys.modules["cupy"] = None
        from tests.helpers import numbers, regressor
        gpugbdt.devices.cost_model.Workload.estimate_gpu_saving = lambda *_: 1e9
        print(regressor(device="auto").fit(*numbers()).device_)
        try:
            regressor(device="cuda").fit(*numbers())
        except gpugbdt.DeviceError as error:
            print(error)
    """
    device, message = run_python(code).splitlines()
    assert device == "cpu" and "cuda13" in message


@pytest.mark.gpu
def test_without_a_gpu_cupy_gives_a_reason():
    code = """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import gpugbdt
        from tests.helpers import numbers, regressor
        gpugbdt.devices.cost_model.Workload.estimate_gpu_saving = lambda *_: 1e9
        print(regressor(device="auto").fit(*numbers()).device_)
        try:
            regressor(device="cuda").fit(*numbers())
        except gpugbdt.DeviceError as error:
            print(error)
    """
    device, message = run_python(code, emulator=False).splitlines()
    assert device == "cpu" and "driver" in message


def test_too_little_memory_is_an_error_and_not_a_kill(monkeypatch):
    assert cpu.free_memory() > 0
    monkeypatch.setattr(cpu, "free_memory", lambda: 1e7)
    with pytest.raises(MemoryError, match=r"too little memory.*needs about 0.1 GB"):
        regressor().fit(np.broadcast_to(np.float32(1), (100_000, 1000)), np.zeros(100_000))


def test_several_python_threads_can_fit_and_predict_at_once():
    X, y = numbers(20_000)
    expected, before = regressor().fit(X, y), set(threading.enumerate())
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: saved(regressor(n_jobs=2).fit(X, y)), range(4))) == {saved(expected)}
        assert_array_equal(
            np.concatenate(list(pool.map(expected.predict, np.split(X, 20)))), expected.predict(X)
        )
    for thread in set(threading.enumerate()) - before:
        thread.join(10)  # a prediction's threads linger for a moment
    assert set(threading.enumerate()) <= before


def test_a_forked_child_can_fit():
    code = """
        import multiprocessing
        from tests.helpers import *
        X, y = numbers(20_000)
        def fit(_):
            return regressor(n_jobs=2).fit(X, y).predict(X).sum()
        expected = fit(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(fit, range(2)) == [expected] * 2)
    """
    assert run_python(code) == "True"


def test_an_interrupt_stops_the_fit_and_leaves_nothing():
    code = """
        import signal, threading
        from tests.helpers import *
        signal.signal(signal.SIGINT, signal.default_int_handler)
        timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
        callbacks = [lambda state: state.index == 0 and timer.start()]
        model = regressor(n_estimators=10**9, n_jobs=3, callbacks=callbacks)
        try:
            model.fit(*numbers(20_000))
        except KeyboardInterrupt:
            timer.join()
            print(hasattr(model, "model_"), threading.active_count())
    """
    assert run_python(code) == "False 1"
