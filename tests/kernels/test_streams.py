"""What CUDA allows a process to do around a fit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpugbdt.devices import GraphCache, open_gpu
from gpugbdt_kernels.language.intrinsics import thread_range
from gpugbdt_kernels.language.structs import Int64s, KernelArgs

from ..processes import emulated, run_python

pytestmark = pytest.mark.gpu


class IncrementArgs(KernelArgs):
    counter: Int64s


def increment_counter(args: IncrementArgs, first: int, stop: int) -> None:
    for index in thread_range(first, stop):
        args.counter[index] += 1


def test_a_device_wide_wait_succeeds_while_a_graph_is_built():
    import cupy

    with open_gpu(None) as gpu:
        args = IncrementArgs(counter=gpu.zeros(1, np.int64))
        recording = GraphCache()

        def enqueue_steps():
            gpu.run(increment_counter, args, 1)
            with ThreadPoolExecutor() as executor:
                executor.submit(cupy.cuda.runtime.deviceSynchronize).result()
            gpu.run(increment_counter, args, 1)

        for _ in range(4):
            gpu.repeat(recording, enqueue_steps)
        assert int(args.counter[0]) == 8


def test_per_thread_default_streams_give_the_cpus_results():
    code = """
        from gpugbdt.devices import cost_model, cuda, transfers
        from tests.helpers import *
        cuda.MIN_STAGED_BYTES = 1
        transfers.PIECE_BYTES = 1 << 11
        cost_model.Workload.estimate_gpu_saving = lambda *_: 1e9
        X, y = numbers(9000)
        expected = regressor(n_estimators=3).fit(X, y)
        model = regressor(n_estimators=3, device="cuda", n_jobs=4).fit(X, y)
        print(saved(model) == saved(expected), (model.predict(X) == expected.predict(X)).all())
    """
    assert run_python(code, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1") == "True True"


@pytest.mark.emulator
def test_a_fit_on_the_second_gpu_creates_no_context_on_the_first():
    code = """
        import cupy
        from gpu_emulator import contexts, memory
        from gpugbdt.devices import cost_model, cuda
        from tests.helpers import *
        cuda.MIN_STAGED_BYTES = 1
        cost_model.Workload.estimate_gpu_saving = lambda *_: 1e9
        X, y = numbers(9000)
        expected = regressor(n_estimators=3).fit(X, y)
        model = regressor(n_estimators=3, device="cuda:1", n_jobs=2).fit(X, y)
        assert model.device_ == "cuda:1" and saved(model) == saved(expected)
        assert (model.shap_values(X[:40]) == expected.shap_values(X[:40])).all()
        assert contexts.initialized_devices == {1}

        cupy.cuda.Device(0).use()
        table_on_first_gpu = cupy.asarray(X)
        assert saved(model.fit(table_on_first_gpu, y)) == saved(expected)
        assert cupy.cuda.runtime.getDevice() == 0

        def run_out_of_memory(state):
            raise MemoryError

        used_before = list(memory.used)
        try:
            regressor(device="cuda:1", callbacks=[run_out_of_memory]).fit(X, y)
        except MemoryError:
            print(memory.used[0] == used_before[0], memory.used[1] < used_before[1])
    """
    assert run_python(code, **emulated(devices=2)) == "True True"


@pytest.mark.emulator
@pytest.mark.parametrize("allocator", ["pool.malloc", "lambda size: pool.malloc(size)"])
def test_memory_that_another_allocator_has_reserved_counts_as_free(allocator):
    code = f"""
        import cupy
        from gpugbdt.devices import open_gpu
        from tests.helpers import *
        open_gpu(None)
        pool = cupy.cuda.MemoryPool()
        cupy.cuda.set_allocator({allocator})
        cupy.cuda.alloc(cupy.cuda.runtime.memGetInfo()[0] - 4096)
        X, y = numbers(3000)
        expected = regressor(n_estimators=2).fit(X, y)
        print(saved(regressor(n_estimators=2, device="cuda").fit(X, y)) == saved(expected))
    """
    assert run_python(code, **emulated(memory=64 << 20)) == "True"


def test_an_array_of_any_layout_can_be_taken_from_a_peer():
    array = np.arange(60.0).reshape(10, 6)
    with open_gpu(None) as gpu:
        resident = gpu.upload(array)
        for view in (np.s_[:], np.s_[:, 1:3], np.s_[::-2]):
            assert_array_equal(gpu._from_peer(resident[view].T).get(), array[view].T)
