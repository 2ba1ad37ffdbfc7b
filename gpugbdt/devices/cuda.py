"""One NVIDIA GPU, through CuPy. All work goes to the caller's current stream."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import cupy
import cupyx
import numpy as np
from cupy.cuda import driver, runtime

from gpugbdt_kernels.common.matrix import WidenArgs, as_matrix, widen
from gpugbdt_kernels.compiler.cuda.transpiler import CUPY_VERSIONS, compile_kernel
from gpugbdt_kernels.language.structs import KernelArgs, get_bytes, get_dtype
from gpugbdt_kernels.runtime.device_memory import ClearArgs, clear_words

from ..errors import DeviceError, NoGpuError
from . import cuda_memory
from .arrays import Array, is_on_gpu, to_host
from .base import INSTALL_ADVICE, Device, GraphCache, Kernel
from .cost_model import GpuSpeed
from .cpu import Cpu
from .cuda_driver import KernelGraph, select_gpu
from .transfers import Transfers, pinned_zeros

THREADS = 256
MIN_CAPABILITY = 75
MAX_LAYERS = 65535
SORT_CELLS = 1 << 23
BULK_SHARE = 0.8  # of the memory that is not reserved; the rest is for histograms and pieces of the table
MIN_SPARE_BYTES = 1 << 18
MIN_STAGED_BYTES = 1 << 20


@functools.cache
def _properties(index: int) -> dict[str, Any]:
    """Also proves that the GPU can compile and run CuPy's kernels and ours."""
    with select_gpu(index):
        gpu = cupy.cuda.Device(index)
        capability = int(gpu.compute_capability)
        if capability < MIN_CAPABILITY:
            raise DeviceError(
                f"cuda:{index} has compute capability {capability / 10}, and gpugbdt needs 7.5 or later."
            )
        compile_kernel(widen, THREADS).compile()
        (cupy.zeros(1) + 1).get()
        return gpu.attributes


@functools.cache
def _blocks_at_once(function: Any, threads: int, index: int) -> int:
    """On each multiprocessor of the current GPU. More would only wait their turn, and repeat the set-up."""
    return driver.occupancyMaxActiveBlocksPerMultiprocessor(function.kernel.ptr, threads, 0)


def _open(index: int | None) -> tuple[int, dict[str, Any]]:
    try:
        count = runtime.getDeviceCount()
        index = runtime.getDevice() if index is None else index
    except RuntimeError as error:
        raise NoGpuError(
            f"CUDA finds no GPU ({error}). Check that `nvidia-smi` lists one and that CUDA_VISIBLE_DEVICES"
            " allows it. The cuda13 extra needs NVIDIA's driver 580 or later, and cuda12 needs 525. A process"
            " that was forked after its parent used CUDA cannot use it."
        ) from error
    if cupy.__version__.rpartition(".")[0] not in CUPY_VERSIONS:
        raise DeviceError(
            f"gpugbdt works with CuPy {' and '.join(CUPY_VERSIONS)}, not {cupy.__version__}. {INSTALL_ADVICE}"
        )
    if index >= count:
        raise DeviceError(f"There is no cuda:{index}: CUDA finds {count} GPU(s), numbered from 0.")
    try:
        return index, _properties(index)
    except DeviceError:
        raise
    except Exception as error:  # a missing library, header or driver feature has no one type
        if "out of memory" in str(error).lower():
            raise DeviceError(
                f"cuda:{index} is full: {error} `nvidia-smi` lists what is using it."
            ) from error
        raise DeviceError(f"cuda:{index} cannot run a kernel: {error}. {INSTALL_ADVICE}") from error


class Cuda(Device):
    xp = cupy
    chunk_bytes = 1 << 27

    def __init__(self, index: int | None, n_jobs: int | None = None) -> None:
        self.index, properties = _open(index)
        self.name = f"cuda:{self.index}"
        self.n_processors = properties["MultiProcessorCount"]
        self.shared_bytes = properties["MaxSharedMemoryPerBlockOptin"]
        self.speed = GpuSpeed(self.n_processors, properties["SingleToDoublePrecisionPerfRatio"])
        self._gpu_selection = ExitStack()
        self._host = Cpu(n_jobs)
        self._transfers = Transfers(self.index, self._host.n_threads)
        self._awaited: dict[int, np.ndarray] = {}
        self._graph: KernelGraph | None = None  # being built
        self._bulk_room: int | None = None

    def __enter__(self) -> Self:
        self._gpu_selection.enter_context(select_gpu(self.index))
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._transfers.stop()
            self.wait()
        finally:
            self._host.__exit__()
            self._gpu_selection.close()
        if isinstance(error[1], RuntimeError) and ("out of memory" in str(error[1]).lower()):
            raise MemoryError(str(error[1])) from None

    def launch(
        self,
        function: Any,
        args: KernelArgs,
        n_items: int,
        grid: tuple[int, ...],
        threads: int,
        shared: int = 0,
    ) -> None:
        by_value = np.frombuffer(get_bytes(args), args.dtype)
        if self._graph is None:
            function(grid, (threads,), (by_value, np.int64(n_items)), shared_mem=shared)
        else:
            self._graph.add_kernel(function, grid, threads, shared, [by_value, np.array(n_items, np.int64)])

    def resident_blocks(self, function: Any, threads: int) -> int:
        """How many of a kernel's blocks run at once."""
        return _blocks_at_once(function, threads, self.index) * self.n_processors

    def run(self, kernel: Kernel, args: KernelArgs, n_items: int, grain: int = 1, n_layers: int = 1) -> None:
        if n_items and n_layers:
            function = compile_kernel(kernel, THREADS)
            most = self.resident_blocks(function, THREADS)
            n_blocks = min(-(-n_items // THREADS), most)
            grid = n_blocks, min(n_layers, most // n_blocks, MAX_LAYERS)
            self.launch(function, args, n_items, grid, THREADS)

    def upload(self, array: Array) -> Array:
        if is_on_gpu(array):
            return array if array.device.id == self.index else self._from_peer(array)
        if array.dtype.names:
            array = array.view(np.uint8)
        if array.nbytes < MIN_STAGED_BYTES:
            return cupy.asarray(array, order="C", blocking=True)
        if array.ndim == 2 and array.strides[0] < array.strides[1]:
            return self._transfers.upload(array.T).T
        return self._transfers.upload(array)

    def _from_peer(self, array: Array) -> Array:
        """CuPy copies only contiguous arrays between GPUs, and neither GPU's stream waits for the other's."""
        with select_gpu(array.device.id):
            array = array if array.flags.forc else array.copy()
            cupy.cuda.get_current_stream().synchronize()
        copy = array.copy(order="K")
        self.wait()
        return copy

    def download(self, array: Array) -> np.ndarray:
        large = is_on_gpu(array) and array.nbytes >= MIN_STAGED_BYTES
        return self._transfers.download(array) if large else to_host(array)

    def nearest(self, array: Array) -> Device:
        return self if is_on_gpu(array) else self._host

    def doubles(self, matrix: Array) -> Array:
        if matrix.dtype != np.float32:
            return super().doubles(matrix)
        # CuPy's own cast turns subnormal numbers into zeros.
        args = WidenArgs(
            matrix=as_matrix(matrix.copy()), results=cupy.empty(matrix.shape), n_columns=matrix.shape[1]
        )
        self.run(widen, args, matrix.size)
        return args.results

    def zeros(self, size: int, kind: type) -> Array:
        dtype = get_dtype(kind)
        return cupy.zeros(size * dtype.itemsize, np.uint8) if dtype.names else cupy.zeros(size, dtype)

    def free_bytes(self) -> int:
        return cuda_memory.get_free_bytes()

    def release_cached_memory(self) -> None:
        with select_gpu(self.index):
            cuda_memory.release_cached_memory()

    def reserve(self, n_bytes: int) -> None:
        if n_bytes > (free := self.free_bytes()):
            raise MemoryError(
                f"training needs about {n_bytes / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB is free."
            )

    def plan(self, working_bytes: int, bulk_bytes: int) -> None:
        self.reserve(working_bytes + MIN_SPARE_BYTES)
        spare = self.free_bytes() - working_bytes
        self._bulk_room, self.chunk_bytes = int(BULK_SHARE * spare), min(self.chunk_bytes, spare // 16)

    def bulk(self, size: int, kind: type) -> Array:
        """Kernels read pinned host memory across the bus as they run, and take only the cells they need."""
        n_bytes = size * np.dtype(kind).itemsize
        room = int(BULK_SHARE * self.free_bytes()) if self._bulk_room is None else self._bulk_room
        if n_bytes <= room:
            self._bulk_room = room - n_bytes
            return self.zeros(size, kind)
        self._host.reserve(n_bytes)
        return pinned_zeros(size, kind, self.index)

    def clear(self, buffer: Array) -> None:
        words = buffer.view(np.int64)
        self.run(clear_words, ClearArgs(words=words), words.size)

    def sort_features(self, n_features: int, n_rows: int, neighbors: int) -> int:
        return max(SORT_CELLS // n_rows, 1)

    def mirror(self, buffer: Array, kind: type) -> np.ndarray:
        return cupyx.empty_pinned(buffer.nbytes, np.uint8).view(get_dtype(kind))

    def refresh(self, mirror: np.ndarray, buffer: Array) -> None:
        assert self._graph is None, "a kernel graph cannot replay a copy"
        # CuPy's own copy takes several times as long to enqueue.
        address, stream = mirror.ctypes.data, cupy.cuda.get_current_stream().ptr
        runtime.memcpyAsync(address, buffer.data.ptr, mirror.nbytes, runtime.memcpyDeviceToHost, stream)
        self._awaited[address] = mirror  # its memory must not be reused while the copy is on its way

    def mark(self) -> Callable[[], None]:
        event = cupy.cuda.Event(disable_timing=True)
        event.record()
        return event.synchronize

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()
        self._awaited.clear()

    def repeat(self, recording: GraphCache, steps: Callable[[], None]) -> None:
        """The first call builds a CUDA graph, and every call launches it."""
        if self._graph is not None or self.group.size > 1:  # workers wait for each other within the steps
            return steps()
        if recording.graph is None:
            self._graph = KernelGraph()
            try:
                steps()
                recording.graph = self._graph
            finally:
                self._graph = None
        recording.graph.launch(cupy.cuda.get_current_stream())
