"""Functions that give the same bits on every device.

libm's and CUDA's ``exp`` and ``log`` differ in the last bit, so these are built from additions,
multiplications and divisions alone. They have no branches, which lets the CPU vectorise their callers.
"""

import math
from typing import Any

import numpy as np

from ..language.intrinsics import bits_to_float, float_to_bits, inline, int64, uint64

INFINITY = math.inf
INT64_MAX = (1 << 63) - 1
INFINITY_BITS = 0x7FF << 52

# Adding this to a number below 2^51 rounds it to an integer, which then sits in the low bits. It is also
# the only conversion that AVX2 can vectorise.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = 0x4338 << 48

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
LN2_LOW = 1.9082149292705877e-10
LOG2_E = 1.4426950408889634
ROOT_HALF_BITS = 0x3FE6A09E667F3BCD

MIX_FIRST, MIX_SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def clamp(value: float, lower: float, upper: float) -> float:
    """NaN stays NaN."""
    value = lower if value < lower else value
    return upper if value > upper else value


@inline
def magnitude(value: float) -> float:
    return bits_to_float(float_to_bits(value) & INT64_MAX)


@inline
def to_sortable_bits(bits: Any) -> Any:
    """Turns a float's bits, or an array of them, into integers of the same order, and back."""
    return bits ^ ((bits >> 63) & INT64_MAX)


@inline
def round_to_int(value: float) -> int:
    """The nearest integer, ties to even, for magnitudes below 2^51."""
    return float_to_bits(value + ROUNDER) - ROUNDER_BITS


@inline
def int_to_float(integer: int) -> float:
    """An integer of magnitude below 2^51 as a float."""
    return bits_to_float(integer + ROUNDER_BITS) - ROUNDER


@inline
def power_of_two(exponent: int) -> float:
    """For exponents from -1022 to 1023."""
    return bits_to_float((exponent + 1023) << 52)


@inline
def exponent_above(value: float) -> int:
    """The least ``e`` with ``value < 2^e``, for a value that is not negative."""
    return (float_to_bits(value) >> 52) - 1022


@inline
def exp(x: float) -> float:
    """Within two units in the last place. It saturates beyond +-708, so it is never 0 or infinite."""
    x = clamp(x, -708.0, 708.0)
    shifted = x * LOG2_E + ROUNDER
    whole = shifted - ROUNDER
    r = (x - whole * LN2_HIGH) - whole * LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    # Taylor's series to r^13, in three independent parts that the processor can overlap.
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    return series * power_of_two(float_to_bits(shifted) - ROUNDER_BITS)


@inline
def log(x: float) -> float:
    """Within three units in the last place, for positive normal numbers. ``log(0)`` is about -709."""
    whole = (float_to_bits(x) - ROOT_HALF_BITS) >> 52
    rest = bits_to_float(float_to_bits(x) - (whole << 52))
    s = (rest - 1.0) / (rest + 1.0)
    s2 = s * s
    s4 = s2 * s2
    # The series of 2 atanh(s), for |s| below 0.172.
    low = 2 / 3 + s4 * (2 / 7 + s4 * (2 / 11 + s4 * (2 / 15 + s4 * (2 / 19))))
    high = 2 / 5 + s4 * (2 / 9 + s4 * (2 / 13 + s4 * (2 / 17 + s4 * (2 / 21))))
    return int_to_float(whole) * LN2_HIGH + (
        2.0 * s + (s * (s2 * low + s4 * high) + int_to_float(whole) * LN2_LOW)
    )


@inline
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + exp(-x))


@inline
def splitmix64(key: int, counter: int) -> int:
    """A random number in [0, 2^63) that depends on nothing but its arguments: SplitMix64's mixing."""
    z = uint64(key) + (uint64(counter) + uint64(1)) * GOLDEN
    z = (z ^ (z >> uint64(30))) * MIX_FIRST
    z = (z ^ (z >> uint64(27))) * MIX_SECOND
    return int64((z ^ (z >> uint64(31))) >> uint64(1))


@inline
def permute_index(key: int, index: int, size: int) -> int:
    """Where a random permutation of ``range(size)`` puts an index, without building the permutation.

    A Feistel network permutes the next power of four, and is repeated until it lands inside the range.
    """
    half = 2
    while (1 << 2 * half) < size:
        half += 1
    mask = (1 << half) - 1
    while True:
        for turn in range(6):
            low = index & mask
            index = (low << half) | ((index >> half) ^ (splitmix64(key, low * 8 + turn) & mask))
        if index < size:
            break
    return index
