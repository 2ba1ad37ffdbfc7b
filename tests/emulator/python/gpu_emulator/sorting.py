"""Host stand-ins for the sorts that CuPy ships as precompiled Thrust: stable, with NaN last."""

import ctypes
import math

import numpy as np

from . import memory, report
from .settings import settings


def _view(address, dtype, shape):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(memory.locate(address, size)[0]), dtype).reshape(
        shape
    )


def _keys(address, dtype, shape):
    """Thrust waits for the stream, so a sort counts as a synchronisation and cannot be captured."""
    import cupy

    cupy.cuda.get_current_stream().synchronize()
    keys = _view(address, dtype, shape)
    if "uninit" not in settings.allow and memory.libc.memchr(
        memory.locate(address, keys.nbytes)[1], 0, keys.nbytes
    ):
        report.fault("sort of uninitialised global memory")
        raise RuntimeError("sort of uninitialised global memory")
    report.sort(keys.size, keys.itemsize)
    return keys


def _order(keys, descending):
    if descending:
        keys = -keys if keys.dtype.kind in "fc" else ~keys
    return np.argsort(keys, axis=-1, kind="stable")


def sort(dtype, data, scratch, shape, descending=False):
    if math.prod(shape):
        keys = _keys(data, dtype, shape)
        keys[...] = np.take_along_axis(keys, _order(keys, descending), -1)


def argsort(dtype, indices, data, scratch, shape, descending=False):
    if math.prod(shape):
        keys = _keys(data, dtype, shape)
        order = _order(keys, descending)
        keys[...] = np.take_along_axis(keys, order, -1)
        memory.write(indices, order.astype(np.int64).tobytes())


def lexsort(dtype, indices, data, n_keys, length):
    if n_keys * length:
        memory.write(indices, np.lexsort(_keys(data, dtype, (n_keys, length))).astype(np.int64).tobytes())
