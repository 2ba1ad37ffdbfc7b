"""The GPU's primitives that take more than a line. Every thread of a warp or block must join a reduction."""

import numpy as np

from ...common.constants import SHORT_ROW
from ...language.cuda_intrinsics import (
    WARP,
    atomic_max,
    block_size,
    int32,
    quotient,
    shared_memory,
    shuffle_xor,
    sync_block,
    thread_index,
    unrolled,
)
from ...language.intrinsics import accumulate_into, int64
from ...language.structs import Float64s, Int32s, Int64s


def warp_reduce(value: int, summing: bool) -> int:
    for step in unrolled(5):
        other = shuffle_xor(value, 1 << step)
        value = value + other if summing else max(value, other)
    return value


def block_reduce(value: int, summing: bool, scratch: Int64s) -> int:
    """Every thread gets the result. The scratch holds a word for each warp."""
    value = warp_reduce(value, summing)
    lane = thread_index() & (WARP - 1)
    if lane == 0:
        scratch[thread_index() >> 5] = value
    sync_block()
    value = 0 if summing else value
    if lane < block_size() >> 5:
        value = scratch[lane]
    sync_block()
    return warp_reduce(value, summing)


def reduce_add(place: Int64s, value: int) -> None:
    total = block_reduce(value, True, shared_memory(WARP, np.int64))
    if thread_index() == 0:
        accumulate_into(place, total)


def reduce_max(place: Int64s, value: int) -> None:
    peak = block_reduce(value, False, shared_memory(WARP, np.int64))
    if thread_index() == 0:
        atomic_max(place, peak)


def count_below(values: Float64s, value: float) -> int:
    below = int32(0)
    for step in unrolled(4):
        below += 8 >> step if values[below + (8 >> step) - 1] < value else 0
    return int64(below)


def find_entry(entries: Int32s, length: int, column: int) -> int:
    found = -1
    for place in range(min(length, SHORT_ROW)):
        found = int64(entries[place]) if entries[place] >> 8 == column else found
    return found


def floor_divide(dividend: int, divisor: int) -> int:
    result = quotient(dividend, divisor)
    return result - 1 if (dividend ^ divisor) < 0 and result * divisor != dividend else result


def remainder(dividend: int, divisor: int) -> int:
    return dividend - floor_divide(dividend, divisor) * divisor
