"""How much memory CuPy's current allocator can provide on the current GPU."""

from typing import Any

import cupy
from cupy.cuda import runtime

PROBE_SHRINK_FACTOR = 0.7
MIN_PROBE_BYTES = 1 << 20


def _get_memory_pool() -> Any:
    """The ``cupy.cuda.MemoryPool`` that allocates, or None for another allocator, such as RMM's."""
    owner = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return owner if isinstance(owner, cupy.cuda.MemoryPool) else None


def _probe_allocator(driver_free_bytes: int, total_bytes: int) -> int:
    """A lower bound of the largest allocation, for an allocator that does not report its reserve.

    Every trial is larger than the driver's free memory, so it can come only from that reserve and never makes
    the allocator grow.
    """
    trial_bytes = total_bytes - driver_free_bytes
    while trial_bytes > max(driver_free_bytes, MIN_PROBE_BYTES):
        try:
            cupy.cuda.alloc(trial_bytes)
        except (MemoryError, RuntimeError):  # allocators differ in the type that they raise
            trial_bytes = int(trial_bytes * PROBE_SHRINK_FACTOR)
        else:
            return trial_bytes
    return driver_free_bytes


def get_free_bytes() -> int:
    driver_free_bytes, total_bytes = runtime.memGetInfo()
    pool = _get_memory_pool()
    if pool is None:
        return _probe_allocator(driver_free_bytes, total_bytes)
    free_bytes = driver_free_bytes + pool.free_bytes()
    limit_bytes = pool.get_limit()
    return min(free_bytes, limit_bytes - pool.used_bytes()) if limit_bytes else free_bytes


def release_cached_memory() -> None:
    """Returns the pool's unused blocks to the driver."""
    if (pool := _get_memory_pool()) is not None:
        pool.free_all_blocks()
