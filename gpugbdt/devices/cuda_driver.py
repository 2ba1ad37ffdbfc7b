"""The CUDA driver functions that CuPy does not wrap: explicit graph construction and context state."""

import ctypes
import functools
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np
from cupy.cuda import driver, runtime

LIBRARY_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
ARGUMENT_TYPES = {
    "cuDevicePrimaryCtxGetState": (c_int, c_void_p, c_void_p),
    "cuGraphAddKernelNode_v2": (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "cuGraphCreate": (c_void_p, c_uint),
    "cuGraphDestroy": (c_void_p,),
    "cuGraphExecDestroy": (c_void_p,),
    "cuGraphInstantiateWithFlags": (c_void_p, c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
}


class _KernelNodeParams(ctypes.Structure):
    """``CUDA_KERNEL_NODE_PARAMS_v2``, which CUDA 12.0 introduced."""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("extra", c_void_p),
        ("library_kernel", c_void_p),
        ("context", c_void_p),
    )


@functools.cache
def _load_function(name: str) -> Any:
    function = getattr(ctypes.CDLL(LIBRARY_NAME), name)
    function.argtypes = ARGUMENT_TYPES[name]
    return function


def _call_driver(name: str, *arguments: Any) -> None:
    if status := _load_function(name)(*arguments):
        raise driver.CUDADriverError(status)


def _destroy_with(owner: object, function_name: str, handle: c_void_p) -> None:
    """Destroys ``handle`` when ``owner`` is collected. At exit, the driver releases everything itself."""
    weakref.finalize(owner, _load_function(function_name), handle).atexit = False


def has_context(gpu_index: int) -> bool:
    """Whether any thread or library of this process has initialized the GPU's primary context."""
    flags = c_uint()
    is_active = c_int()
    _call_driver("cuDevicePrimaryCtxGetState", gpu_index, byref(flags), byref(is_active))
    return bool(is_active.value)


@contextmanager
def select_gpu(gpu_index: int) -> Iterator[None]:
    """Makes a GPU current for this thread, without creating a context on any other GPU.

    ``cudaSetDevice`` creates a context, which takes hundreds of megabytes. So the previous GPU is restored
    only if it has one already. ``cupy.cuda.Device`` restores it unconditionally.
    """
    previous_index = runtime.getDevice()
    runtime.setDevice(gpu_index)
    try:
        yield
    finally:
        if previous_index != gpu_index and has_context(previous_index):
            runtime.setDevice(previous_index)


class KernelGraph:
    """A CUDA graph of kernels that run in the order in which they were added.

    It is built node by node. Stream capture is not used, because ``cudaDeviceSynchronize`` fails in every
    thread of the process while any stream is capturing.
    """

    def __init__(self) -> None:
        self._graph = c_void_p()
        self._executable = c_void_p()
        self._last_node = c_void_p()
        _call_driver("cuGraphCreate", byref(self._graph), 0)
        _destroy_with(self, "cuGraphDestroy", self._graph)

    def add_kernel(
        self,
        kernel: Any,
        grid: Sequence[int],
        thread_count: int,
        shared_bytes: int,
        arguments: Sequence[np.ndarray],
    ) -> None:
        """Appends a launch of a ``cupy.RawKernel``. The driver copies the bytes of each argument."""
        addresses = (c_void_p * len(arguments))(*(argument.ctypes.data for argument in arguments))
        parameters = _KernelNodeParams(
            function=kernel.kernel.ptr,
            grid=(*grid, 1, 1)[:3],
            block=(thread_count, 1, 1),
            shared_bytes=shared_bytes,
            arguments=ctypes.addressof(addresses),
        )
        dependencies = (byref(self._last_node), 1) if self._last_node else (None, 0)
        node = c_void_p()
        _call_driver("cuGraphAddKernelNode_v2", byref(node), self._graph, *dependencies, byref(parameters))
        self._last_node = node

    def launch(self, stream: Any) -> None:
        """Enqueues the graph on a CuPy stream. No kernel can be added after the first launch."""
        if not self._executable:
            _call_driver("cuGraphInstantiateWithFlags", byref(self._executable), self._graph, 0)
            _destroy_with(self, "cuGraphExecDestroy", self._executable)
        _call_driver("cuGraphLaunch", self._executable, stream.ptr)
