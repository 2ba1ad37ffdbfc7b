"""Large copies between the host and a GPU.

One thread copies host memory several times slower than the bus carries it. So an array is cut into pieces,
and each of several threads passes its pieces through two pinned buffers of its own.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import runtime

PIECE_BYTES = 1 << 22
MAX_THREADS = 8

Piece = tuple[np.ndarray, int]  # a part of a host array, and its address on the GPU


def _pieces(array: np.ndarray, address: int) -> Iterator[Piece]:
    row_bytes = array.itemsize * math.prod(array.shape[1:])
    if row_bytes > PIECE_BYTES and array.ndim > 1:
        for index, row in enumerate(array):
            yield from _pieces(row, address + index * row_bytes)
    else:
        step = PIECE_BYTES // row_bytes
        for start in range(0, len(array), step):
            yield array[start : start + step], address + start * row_bytes


def pinned_zeros(size: int, kind: type, gpu_index: int) -> Any:
    """A CuPy array in the host's memory. CuPy's pool would round its size up, and never free it."""
    n_bytes = size * np.dtype(kind).itemsize
    pinned = cupy.cuda.PinnedMemory(n_bytes, runtime.hostAllocMapped)
    ctypes.memset(pinned.ptr, 0, n_bytes)
    memory = cupy.cuda.UnownedMemory(pinned.ptr, n_bytes, pinned, gpu_index)
    return cupy.ndarray(size, kind, cupy.cuda.MemoryPointer(memory, 0))


class _Buffer:
    def __init__(self) -> None:
        self._memory = cupyx.empty_pinned(PIECE_BYTES, np.uint8)
        self._address = self._memory.ctypes.data
        self._copied = cupy.cuda.Event(disable_timing=True)

    def like(self, piece: np.ndarray) -> np.ndarray:
        """The buffer in the shape of a piece, once the bus has done with it."""
        self._copied.synchronize()
        return np.ndarray(piece.shape, piece.dtype, self._memory)

    def send(self, address: int, n_bytes: int, stream: Any) -> None:
        runtime.memcpyAsync(address, self._address, n_bytes, runtime.memcpyHostToDevice, stream.ptr)
        self._copied.record(stream)

    def fetch(self, address: int, n_bytes: int, stream: Any) -> None:
        runtime.memcpyAsync(self._address, address, n_bytes, runtime.memcpyDeviceToHost, stream.ptr)
        self._copied.record(stream)


def _send(buffers: list[_Buffer], pieces: list[Piece], stream: Any) -> None:
    for piece, address in pieces:
        buffers.reverse()
        np.copyto(buffers[0].like(piece), piece)
        buffers[0].send(address, piece.nbytes, stream)


def _fetch(buffers: list[_Buffer], pieces: list[Piece], stream: Any) -> None:
    for index in range(len(pieces) + 1):
        if index < len(pieces):
            buffers[index & 1].fetch(pieces[index][1], pieces[index][0].nbytes, stream)
        if index:
            np.copyto(pieces[index - 1][0], buffers[~index & 1].like(pieces[index - 1][0]))


class Transfers:
    """Copies in the order of the caller's current stream, which must be waited for before this is dropped.

    The copies themselves go to a stream of their own. The caller's may be the per-thread default stream,
    whose handle denotes a different stream in each thread.
    """

    def __init__(self, gpu_index: int, n_threads: int) -> None:
        self._n_threads = min(n_threads, MAX_THREADS)
        self._pool = ThreadPoolExecutor(self._n_threads, initializer=runtime.setDevice, initargs=(gpu_index,))
        self._buffers: list[list[_Buffer]] = []

    @functools.cached_property
    def _copy_stream(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True)

    def _share(self, work: Callable[..., None], host: np.ndarray, gpu: Any) -> None:
        pieces = list(_pieces(host, gpu.data.ptr))
        n_threads = min(self._n_threads, len(pieces))
        self._buffers += [[_Buffer(), _Buffer()] for _ in range(len(self._buffers), n_threads)]
        caller_stream = cupy.cuda.get_current_stream()
        self._copy_stream.wait_event(caller_stream.record())
        tasks = []
        try:
            for thread in range(1, n_threads):
                arguments = self._buffers[thread], pieces[thread::n_threads], self._copy_stream
                tasks.append(self._pool.submit(work, *arguments))
            work(self._buffers[0], pieces[::n_threads], self._copy_stream)
        finally:
            # Also after an interrupt, or a late copy could write to memory that has been reused.
            wait(tasks)
            caller_stream.wait_event(self._copy_stream.record())
        for task in tasks:
            task.result()

    def upload(self, array: np.ndarray) -> Any:
        """Returns when the array has been read, which may be before it has arrived."""
        result = cupy.empty(array.shape, array.dtype)
        self._share(_send, array, result)
        return result

    def download(self, array: Any) -> np.ndarray:
        result = np.empty(array.shape, array.dtype)
        self._share(_fetch, result, cupy.ascontiguousarray(array))
        return result

    def stop(self) -> None:
        self._pool.shutdown()
