"""Compiles kernels for the CPU. Only a process that misses the disk cache imports Numba.

``numba_types`` and ``pipeline`` use Numba's private names, which is why its version is bounded.
"""

from .loader import compile_kernel, compile_together
from .lowering import (
    BYTE,
    INT32,
    INT64,
    call_external,
    element_address,
    first_word,
    in_every_lane,
    register_lowering,
)

__all__ = [
    "BYTE",
    "INT32",
    "INT64",
    "call_external",
    "compile_kernel",
    "compile_together",
    "element_address",
    "first_word",
    "in_every_lane",
    "register_lowering",
]
