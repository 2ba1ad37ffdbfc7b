"""The one-line CUDA expressions that kernels may call. ``{0}`` is the first argument."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import intrinsics

WARP = 32

int32: Callable[[Any], int] = np.int32  # type: ignore[assignment]
float32: Callable[[Any], float] = np.float32  # type: ignore[assignment]

# Of each function: its expression, and the type of its result or None.
EXPRESSIONS: dict[Callable[..., Any], tuple[str, type | None]] = {
    intrinsics.thread_range_start: ("({0} + (long long)blockIdx.x * blockDim.x + threadIdx.x)", np.int64),
    intrinsics.thread_range_step: ("((long long)gridDim.x * blockDim.x)", np.int64),
    intrinsics.float_to_bits: ("__double_as_longlong({0})", np.int64),
    intrinsics.bits_to_float: ("__longlong_as_double({0})", np.float64),
    intrinsics.atomic_add: ("atomicAdd((unsigned long long*){0}, (unsigned long long){1})", np.int64),
    intrinsics.atomic_swap: ("atomicExch((unsigned long long*){0}, (unsigned long long){1})", np.int64),
    intrinsics.accumulate_into: ("atomicAdd((unsigned long long*){0}, (unsigned long long){1})", None),
}
# CuPy compiles with float32 subnormals flushed to zero, which a cast would obey.
WIDEN = '[](float x) {{ double y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y; }}({0})'


class LikeFirst:
    """As the type of a result: that of the first argument."""


def intrinsic(expression: str, result: type | None = np.int64) -> Callable[[Any], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        EXPRESSIONS[function] = expression, result
        return function

    return register


@intrinsic("threadIdx.x")
def thread_index() -> None:
    """Within the block."""


@intrinsic("blockIdx.x")
def block_index() -> None:
    """Within the grid."""


@intrinsic("blockDim.x")
def block_size() -> None:
    """In threads."""


@intrinsic("gridDim.x")
def grid_size() -> None:
    """In blocks."""


@intrinsic("__syncthreads()", None)
def sync_block() -> None:
    """Waits for the block's threads, and makes their writes visible to each other."""


@intrinsic("__syncthreads_or({0})", np.bool_)
def sync_any(flag: bool) -> None:
    """``sync_block``, and whether any thread's flag is set."""


@intrinsic("__syncwarp()", None)
def sync_warp() -> None:
    """``sync_block`` for one warp."""


@intrinsic("__ballot_sync(0xffffffff, {0})")
def ballot(flag: bool) -> None:
    """A bit for each lane of the warp whose flag is set."""


@intrinsic("__popc({0})")
def count_bits(bits: int) -> None:
    """Of the low 32."""


@intrinsic("(__ffs({0}) - 1)", np.int32)
def lowest_bit(bits: int) -> None:
    """The place of an int32's lowest bit that is set."""


@intrinsic("__shfl_xor_sync(0xffffffff, {0}, {1})")
def shuffle_xor(value: int, distance: int) -> None:
    """The value of lane ``lane ^ distance``."""


@intrinsic("__shfl_sync(0xffffffff, {0}, 0)")
def from_first_lane(value: int) -> None:
    """The value of lane 0."""


@intrinsic("__ldg({0} + {1})")
def read_only(buffer: Any, index: int) -> None:
    """An integer that this kernel never writes, so that its load can be issued early."""


@intrinsic('[](auto p) {{ asm("" : "+l"(p)); __builtin_assume(__isGlobal(p)); return p; }}({0})', LikeFirst)
def kept(buffer: Any) -> None:
    """The buffer, whose start the compiler now keeps, and does not work out again at each use."""


@intrinsic("__ldg({0} + (unsigned){1})")
def read_near(buffer: Any, index: int) -> None:
    """``read_only`` at an int32 that is not negative, which takes fewer instructions."""


@intrinsic("__ldg((long long*)((char*){0} + (unsigned long long)(unsigned){1} * (unsigned){2}))")
def read_row(words: Any, row: int, row_bytes: int) -> None:
    """``read_near`` for int64s that lie this many bytes apart."""


@intrinsic("__cvta_generic_to_shared({0})", np.int32)
def shared_address(buffer: Any) -> None:
    """Where a buffer starts in shared memory, in bytes."""


@intrinsic("atomicAdd((int*)__cvta_shared_to_generic((unsigned){0}), {1})", np.int32)
def add_word(address: int, value: int) -> None:
    """Adds atomically to the int32 at a ``shared_address``, and returns what was there."""


@intrinsic("atomicMax({0}, {1})", None)
def atomic_max(place: Any, value: int) -> None:
    """Raises ``place[0]`` to at least this value."""


@intrinsic("((unsigned){0} > ~(unsigned){1})", np.bool_)
def sum_carries(first: int, second: int) -> None:
    """Whether two int32s, taken as unsigned, add up to 2^32 or more."""


@intrinsic("__byte_perm({0}, {0} >> 32, {1})", np.int32)
def byte_permute(word: int, order: int) -> None:
    """Each hexadecimal digit of the order picks one of an int64's bytes."""


@intrinsic("__byte_perm({0}, 0, 0x4440 + {1})", np.int32)
def byte_of(word: int, place: int) -> None:
    """Of an int32."""


@intrinsic("__fdividef({0}, {1})", np.float32)
def fast_divide(dividend: float, divisor: float) -> None:
    """Within two units in the last place of a float32."""


@intrinsic("__float_as_int({0})")
def bits_of_single(value: float) -> None:
    """``float_to_bits`` for a float32."""


@intrinsic("({0} / {1})")
def quotient(dividend: int, divisor: int) -> None:
    """Rounded towards zero."""


@intrinsics.primitive
def unrolled(count: int) -> None:
    """``range`` of a constant, as int32s, with the loop written out."""


@intrinsics.primitive
def short_range(first: int, stop: int, step: int) -> None:
    """``range`` as int32s, with a positive step. The loop is never written out."""


@intrinsics.primitive
def registers(count: int, element: type) -> None:
    """A thread's own buffer. It stays in registers if all its indices are constants."""


@intrinsics.primitive
def shared_memory(count: int, element: type) -> None:
    """A block's buffer. Those whose count is 0 are all the one that the launch sizes."""
