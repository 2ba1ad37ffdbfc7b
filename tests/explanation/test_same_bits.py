"""SHAP values depend on neither the device, the threads, the other rows nor the table's container."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpugbdt.devices import Cpu, is_on_gpu, open_gpu, to_host
from gpugbdt.shap import launchers
from gpugbdt.shap.explainer import shap_values

from ..helpers import classifier, numbers, regressor
from .cases import CASES, fitted, thirds


def explained_on(device, estimator, X, offsets=None):
    offsets = None if offsets is None else device.upload(np.ascontiguousarray(offsets.T))
    return shap_values(estimator.model_, device, estimator._read(X)[1], offsets)


@pytest.mark.parametrize("name", CASES)
def test_every_device_gives_the_same_bits(device, name, monkeypatch):
    estimator, X = fitted(name)
    expected = estimator.shap_values(X)
    monkeypatch.setattr(launchers, "TASK_STEPS", 1)  # so that threads share even these trees
    assert explained_on(device, estimator, X).tobytes() == expected.tobytes()
    assert explained_on(device, estimator, X[3:4]).tobytes() == expected[3:4].tobytes()


@pytest.mark.gpu
@pytest.mark.parametrize("depth", [2, 4, 6, 8, 10, 12])
def test_each_number_of_points_gives_the_same_bits(depth):
    import cupy

    X = np.random.default_rng(0).random((3000, 40), np.float32)
    estimator = regressor(n_estimators=2, max_depth=depth).fit(X, X.sum(axis=1))
    values = estimator.shap_values(cupy.asarray(X[:70]))
    assert is_on_gpu(values) and values.get().tobytes() == estimator.shap_values(X[:70]).tobytes()


def test_many_rows_give_the_same_bits(device):
    X, y = numbers(34_000)  # more than a band of the GPU's tiles
    estimator = regressor(n_estimators=3, max_depth=2).fit(X[:500], y[:500])
    assert explained_on(device, estimator, X).tobytes() == estimator.shap_values(X).tobytes()


@pytest.mark.parametrize("resident", [False, True])
def test_pieces_give_the_same_bits(device, resident, monkeypatch):
    X, y = numbers(2500)
    estimator = classifier(n_estimators=2).fit(X, thirds(y))
    offsets = np.random.default_rng(0).normal(size=(len(X), 3))
    expected = estimator.shap_values(X, base_margin=offsets)
    monkeypatch.setattr(device, "chunk_bytes", 20_000)
    values = explained_on(device, estimator, device.upload(X) if resident else X, offsets)
    assert to_host(values).tobytes() == expected.tobytes()


def test_sparse_rows_give_the_same_bits_as_dense_ones():
    estimator, X = fitted("sparse")
    assert estimator.shap_values(X).tobytes() == estimator.shap_values(X.toarray()).tobytes()


def test_callers_on_several_threads_get_the_same_bits():
    X, y = numbers(3000, noise=1)
    estimator = regressor(n_jobs=2).fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(estimator.shap_values, np.array_split(X, 12)))
    assert np.vstack(parts).tobytes() == estimator.shap_values(X).tobytes()


def test_the_cpu_needs_little_beside_the_result():
    X, y = numbers(1_000_000)
    estimator = regressor(n_estimators=2).fit(X[:500], y[:500])
    with Cpu(1) as cpu:
        explained_on(cpu, estimator, X[:100])
        tracemalloc.start()
        values = explained_on(cpu, estimator, X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - values.nbytes < 3 * cpu.chunk_bytes < X.nbytes


@pytest.mark.gpu
def test_the_gpu_holds_only_a_piece_of_a_result_for_the_host():
    import cupy

    X, y = numbers(40_000)
    estimator, pool = regressor(n_estimators=1, max_depth=2).fit(X, y), cupy.cuda.MemoryPool()
    with open_gpu(None) as gpu, cupy.cuda.using_allocator(pool.malloc):
        gpu.chunk_bytes = 1 << 16
        values = explained_on(gpu, estimator, X)
    assert values.tobytes() == estimator.shap_values(X).tobytes()
    assert pool.total_bytes() < values.nbytes / 2
