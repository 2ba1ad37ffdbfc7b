"""``device="auto"`` takes the faster device, and explains a slower choice that it is forced into."""

import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpugbdt import Dataset, GBDTClassifier
from gpugbdt.devices import selection
from gpugbdt.devices.cost_model import GPU_STARTUP_SECONDS, GpuSpeed, Workload, estimate_shap
from gpugbdt.training.workload import estimate_fit

from ..helpers import numbers, regressor
from ..processes import emulated, run_python


@pytest.fixture(autouse=True)
def new_process_state(monkeypatch):
    monkeypatch.setattr(selection, "_state", selection._ProcessState())


def estimate_saving(row_count, column_count, thread_count, **parameters):
    X = np.broadcast_to(np.float32(0), (row_count, column_count))
    data = Dataset(X, np.broadcast_to(0, row_count))
    estimator = GBDTClassifier(**parameters)
    return estimate_fit(estimator.task, estimator, [data.source], data.y).estimate_gpu_saving(thread_count)


def test_a_small_table_does_not_import_cupy():
    code = """
        import sys
        from tests.helpers import *
        X, y = numbers(300)
        model = GBDTRegressor().fit(X, y)
        model.predict(X), model.shap_values(X)
        print(model.device_, "cupy" in sys.modules)
    """
    assert run_python(code) == "cpu False"


def test_a_large_table_repays_the_start_of_cuda():
    assert estimate_saving(10_000_000, 28, 16, n_estimators=100) > GPU_STARTUP_SECONDS
    assert estimate_saving(300, 10, 16, n_estimators=100) < 0


@given(st.integers(1, 10**8), st.integers(1, 300), st.integers(1, 64), st.sampled_from([None, 0, 3, 40]))
def test_more_cpu_threads_never_favor_the_gpu(row_count, column_count, thread_count, max_depth):
    fewer, more = (
        estimate_saving(row_count, column_count, count, max_depth=max_depth)
        for count in (thread_count, thread_count + 1)
    )
    assert more < fewer


def test_repeated_work_repays_the_start_of_cuda():
    workload = Workload(0.4 * GPU_STARTUP_SECONDS, 0.0, 0.0, 0.0, 0.0)
    assert [selection.is_gpu_worth_opening(workload, 1) for _ in range(4)] == [False, False, True, True]


def test_slow_float64_keeps_shap_values_on_many_cores():
    workload = estimate_shap(100_000, 30, 10_000, 1)
    assert workload.estimate_gpu_saving(32) > 0 > workload.estimate_gpu_saving(32, GpuSpeed(24, 64))


@pytest.mark.gpu
@pytest.mark.emulator
def test_the_cards_own_speed_is_read():
    code = "from gpugbdt.devices import open_gpu; print(open_gpu(None).speed)"
    assert run_python(code, **emulated(sms=24, float64_slowdown=64)) == repr(GpuSpeed(24, 64))


def fit_twice_and_list_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert regressor(n_estimators=1, device="auto").fit(*numbers()).device_ == "cpu"
    return [str(warning.message) for warning in caught]


@pytest.mark.gpu
def test_an_unsupported_cupy_is_reported_once(monkeypatch, prefer_gpu):
    monkeypatch.setattr("cupy.__version__", "99.0.0")
    (message,) = fit_twice_and_list_warnings()
    assert "not 99.0.0" in message


@pytest.mark.gpu
def test_a_full_gpu_is_reported_once(monkeypatch, prefer_gpu):
    monkeypatch.setattr("gpugbdt.devices.cuda.Cuda.free_bytes", lambda self: 0)
    (message,) = fit_twice_and_list_warnings()
    assert "too little memory for cuda:0" in message


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_missing_cupy_is_reported_only_beside_a_gpu(monkeypatch, prefer_gpu, has_gpu):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(selection, "_has_visible_gpu", lambda: has_gpu)
    assert ["cuda13" in message for message in fit_twice_and_list_warnings()] == [True] * has_gpu
