"""Arrays that may be NumPy's or CuPy's."""

import contextlib
import sys
from typing import Any

import numpy as np

Array = Any


def is_on_gpu(array: Array) -> bool:
    return type(array).__module__.partition(".")[0] == "cupy"


def to_host(array: Array) -> np.ndarray:
    if not is_on_gpu(array):
        return array
    with use_array_device(array):
        return array.get()


def get_array_module(array: Array) -> Any:
    if is_on_gpu(array):
        import cupy

        return cupy
    return np


def use_array_device(array: Array) -> contextlib.AbstractContextManager[Any]:
    """CuPy computes on the current GPU, which may be unable to read another's memory."""
    if not is_on_gpu(array):
        return contextlib.nullcontext()
    from .cuda_driver import select_gpu

    return select_gpu(array.device.id)


def is_sparse(data: Any) -> bool:
    """Without importing SciPy."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)
