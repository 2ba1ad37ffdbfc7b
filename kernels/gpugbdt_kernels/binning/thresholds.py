"""Places a threshold between two neighbouring values of a column.

A value that training lacked often lies midway between two that it had, as 2/7 does between 1/7 and 3/7. With
the threshold there too, its last bit would pick its side. So a column of round values gets the exact decimal
in the middle. Any other gets the top of the numbers that round to the same float32 as the middle, which also
lets a reader in float32 send every value the same way.
"""

import sys

from ..common.deterministic_math import INFINITY, INT64_MAX, magnitude, round_to_int
from ..language.intrinsics import bits_to_float, device_function, float64, float_to_bits, inline
from ..language.structs import Float64s

LARGEST = sys.float_info.max
WHOLE = 2.0**51
ROUND_DIGITS = 1e6  # float32 tells numbers of six digits from the middles between them
EXACT_DIGITS = 1e14
LAST_EXACT_POWER = 1e22
DROPPED_BITS = 29  # of a float64, in a float32
HALF_STEP = 1 << (DROPPED_BITS - 1)
LEAST_SINGLE, GREATEST_SINGLE = 2.0**-125, 2.0**127
MAX_FRACTIONAL = 2.0**23  # larger values are IDs or timestamps, whose last digits are data
RELATIVE_NOISE = 2.0**-36  # of a value: covers the error of sin(x) for x up to about 10,000
RANGE_NOISE = 2.0**-24  # of a column's range


@inline
def _to_digits(value: float, size: float, digits: float) -> float:
    """Rounds at the last decimal place that keeps ``size`` below ``digits``, as a parser would."""
    power = 1.0
    while size * power * 10.0 < digits and power < LAST_EXACT_POWER:
        power *= 10.0
    return float64(round_to_int(value * power)) / power if size < WHOLE else value


@device_function
def are_round(values: Float64s, count: int) -> bool:
    """Whether each is whole, or a decimal of up to six digits."""
    for place in range(count):
        value = values[place]
        if value != _to_digits(value, magnitude(value), ROUND_DIGITS):
            return False
    return True


@inline
def _top_of_single(value: float) -> float:
    """The greatest number that rounds to the same float32. A tie goes to the even one."""
    size = float_to_bits(value) & INT64_MAX
    single = (size + HALF_STEP - 1 + ((size >> DROPPED_BITS) & 1)) >> DROPPED_BITS
    reach = HALF_STEP - (single & 1)
    if value < 0.0:
        return -bits_to_float((single << DROPPED_BITS) - reach)
    return bits_to_float((single << DROPPED_BITS) + reach)


@inline
def get_float32_limit(value: float) -> float:
    """The greatest number with the same float32 as ``value``, or ``value`` if it is very small or large."""
    if magnitude(value) > LEAST_SINGLE and magnitude(value) < MAX_FRACTIONAL:
        return _top_of_single(value)
    return value


@inline
def get_noise_limit(value: float, value_range: float) -> float:
    """The greatest number that differs from ``value`` only by rounding error, as 0.1 + 0.2 does from 0.3.

    ``value_range`` is the column's maximum minus its minimum, so that a narrow column keeps all its values.
    """
    limit = get_float32_limit(value)
    relative_noise = RELATIVE_NOISE * magnitude(value)
    range_noise = RANGE_NOISE * value_range
    noise_limit = value + (range_noise if range_noise < relative_noise else relative_noise)
    return noise_limit if noise_limit < limit else limit


@device_function
def compute_threshold(below: float, above: float, is_round: bool) -> float:
    """At least ``below``, and less than ``above``. ``is_round`` is of the whole column."""
    if above == INFINITY:
        return LARGEST
    middle = 0.5 * below + 0.5 * above
    chosen, size = middle, above if above > -below else -below
    if is_round:
        if size * 10.0 < EXACT_DIGITS:
            chosen = _to_digits(middle, size, EXACT_DIGITS)
    elif magnitude(middle) > LEAST_SINGLE and magnitude(middle) < GREATEST_SINGLE:
        chosen = _top_of_single(middle)
        chosen = chosen if chosen < above else _top_of_single(below)
    chosen = chosen if below <= chosen and chosen < above else middle
    return (chosen if below <= chosen and chosen < above else below) + 0.0  # never -0.0
