"""Allocation of the CPU kernels' scratch memory."""

import contextlib
import mmap
from typing import Any

import numpy as np

CACHE_LINE = 64
HUGE_PAGE = 1 << 21


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """Starts on a cache line."""
    n_bytes = size * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + n_bytes].view(dtype)


def untouched_zeros(size: int, run: int) -> np.ndarray:
    """Int64s that take memory only as runs of them are used. The allocator would clear what it reuses."""
    options: dict[str, Any] = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        memory = mmap.mmap(-1, 8 * size + 8, **options)
    except OSError as error:
        raise MemoryError(f"{8 * size / 1e9:.1f} GB for histograms could not be allocated: {error}") from None
    if 8 * run >= HUGE_PAGE // 2:
        with contextlib.suppress(AttributeError, OSError):  # only Linux has huge pages, and not always
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.int64, size)
