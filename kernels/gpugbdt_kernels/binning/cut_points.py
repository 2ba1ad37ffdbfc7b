"""Chooses where one bin ends and the next begins, from a sorted sample of each feature."""

import math
from typing import Annotated, Any

from ..common.deterministic_math import INFINITY
from ..common.matrix import Matrix, get_value
from ..language.intrinsics import device_function, inline, thread_range
from ..language.structs import Float64s, Int64s, KernelArgs, Struct
from .thresholds import are_round, compute_threshold, get_float32_limit, get_noise_limit

FRACTION_BITS = 4  # of a step, so that a few hundred rows can still fill every bin
GROWTH_BITS = 3  # a bin may grow by an eighth, to end between two float32 numbers


class SampleSegment(Struct):
    """One feature's sample: sorted, with NaN last. A run of zeros in it need not be stored."""

    start: int
    size: int  # with the zeros
    first_zero: int
    n_zeros: int


class FindCutsArgs(KernelArgs):
    sample: Matrix  # one column, which holds every feature's stretch
    stretches: Annotated[Any, SampleSegment]
    max_bins: int  # for values, so at most MAX_BINS - 1
    starts: (
        Int64s  # (n_features + 1,): of each feature's room in the next three, which exceeds its value bins
    )
    cuts: Float64s  # the top of each value bin, and infinity from the last on
    values: Float64s  # the greatest value in each bin
    next_values: Float64s  # the least value in the next bin
    summaries: Int64s  # (n_features, 3): value bins, whether each holds one value, whether any is missing


@inline
def _sampled(args: FindCutsArgs, feature: int, place: int) -> float:
    stretch = args.stretches[feature]
    if place >= stretch.first_zero:
        place -= stretch.n_zeros
        if place < stretch.first_zero:
            return 0.0
    return get_value(args.sample, stretch.start + place, 0)


@device_function
def _edge(args: FindCutsArgs, feature: int, inside: int, outside: int) -> int:
    """The first place past a run of equal values, going from ``inside`` towards ``outside``."""
    value, direction = _sampled(args, feature, inside), 1 if outside > inside else -1
    middle = inside + direction  # most runs are one value long
    while inside + direction != outside:
        if _sampled(args, feature, middle) == value:
            inside = middle
        else:
            outside = middle
        middle = (inside + outside) >> 1
    return outside


@device_function
def _find_first_above(args: FindCutsArgs, feature: int, start: int, stop: int, limit: float) -> int:
    """The first index from ``start`` whose value exceeds ``limit``, or ``stop``."""
    middle = start  # it is nearly always ``start``
    while start < stop:
        if _sampled(args, feature, middle) > limit:
            stop = middle
        else:
            start = middle + 1
        middle = (start + stop) >> 1
    return start


@device_function
def _extend_bin(args: FindCutsArgs, feature: int, stop: int, n_values: int, max_growth: int) -> int:
    """Move the end of a bin past the values that have the same float32 as its last value.

    If those are more than ``max_growth`` rows, only move past the ones that differ by rounding error.
    """
    value = _sampled(args, feature, stop - 1)
    float32_stop = _find_first_above(args, feature, stop, n_values, get_float32_limit(value))
    if float32_stop - stop <= max_growth:
        return float32_stop
    value_range = _sampled(args, feature, n_values - 1) - _sampled(args, feature, 0)
    return _find_first_above(args, feature, stop, float32_stop, get_noise_limit(value, value_range))


@device_function
def _cut(args: FindCutsArgs, feature: int, n_values: int, step: int, writing: bool) -> int:
    """Makes bins of about ``step`` rows, and counts them. A value that common has a bin to itself."""
    start, n_bins = 0, 0
    while start < n_values and n_bins <= args.max_bins:
        size = ((n_bins + 1) * step >> FRACTION_BITS) - (n_bins * step >> FRACTION_BITS)
        last = min(start + size, n_values) - 1
        run_start, stop = _edge(args, feature, last, start - 1) + 1, _edge(args, feature, last, n_values)
        if run_start > start and stop - run_start >= size:
            stop = run_start
        max_growth = max(size >> GROWTH_BITS, 1) if step > 1 << FRACTION_BITS else 0
        stop = _extend_bin(args, feature, stop, n_values, max_growth)
        if writing:
            args.values[args.starts[feature] + n_bins] = _sampled(args, feature, stop - 1)
            if stop < n_values:
                args.next_values[args.starts[feature] + n_bins] = _sampled(args, feature, stop)
        start = stop
        n_bins += 1
    return n_bins


def find_cuts(args: FindCutsArgs, first: int, stop: int) -> None:
    """Takes the smallest step that needs no more than ``max_bins``. A step of one row keeps every value."""
    for feature in thread_range(first, stop):
        n_values, beyond = 0, args.stretches[feature].size + 1
        while beyond - n_values > 1:
            middle = (n_values + beyond) >> 1
            value = _sampled(args, feature, middle - 1)
            if value == value:
                n_values = middle
            else:
                beyond = middle
        step = 1 << FRACTION_BITS
        exact = _cut(args, feature, n_values, step, False) <= args.max_bins
        if not exact:
            too_small, step = step, (n_values // args.max_bins + 1) << FRACTION_BITS
            while _cut(args, feature, n_values, step, False) > args.max_bins:
                too_small, step = step, 2 * step
            while step - too_small > 1 + (step >> 6):
                middle = (too_small + step) >> 1
                if _cut(args, feature, n_values, middle, False) > args.max_bins:
                    too_small = middle
                else:
                    step = middle
        for place in range(args.starts[feature], args.starts[feature + 1]):
            args.cuts[place], args.values[place] = INFINITY, math.nan
            args.next_values[place] = math.nan
        n_bins = _cut(args, feature, n_values, step, True)
        tops, cuts = args.values[args.starts[feature] :], args.cuts[args.starts[feature] :]
        next_values = args.next_values[args.starts[feature] :]
        is_round = are_round(tops, n_bins) and are_round(next_values, n_bins - 1)
        for bin in range(n_bins - 1):
            cuts[bin] = compute_threshold(tops[bin], next_values[bin], is_round)
        args.summaries[3 * feature] = n_bins
        args.summaries[3 * feature + 1] = exact
        args.summaries[3 * feature + 2] = n_values < args.stretches[feature].size
