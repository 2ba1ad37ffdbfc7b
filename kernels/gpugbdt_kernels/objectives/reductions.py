"""Weighted sums over rows that do not depend on the order of the rows.

A first pass finds the largest term. A second adds every term as two integer limbs, of 30 bits each, below
that peak.
"""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any

from ..common.deterministic_math import (
    INFINITY_BITS,
    exponent_above,
    int_to_float,
    magnitude,
    power_of_two,
    round_to_int,
)
from ..language.intrinsics import (
    bits_to_float,
    float_to_bits,
    get_field_pointer,
    grid_y_range,
    name_specialization,
    reduce_add,
    reduce_max,
    thread_range,
)
from ..language.structs import KernelArgs, Struct
from .loss_inputs import LossInputs, get_margin, get_target, get_weight
from .losses import RowFunction

LIMB_BITS = 30
LIMB = 2.0**LIMB_BITS


class Sum(Struct):
    peak: int  # the largest magnitude, as bits
    high: int
    low: int


class SumArgs(KernelArgs):
    scores: LossInputs
    sums: Annotated[Any, Sum]  # (n_outputs,), zero before the first pass
    second_pass: bool


@functools.cache
def sum_kernel(function: RowFunction, softmax: bool) -> Callable[..., None]:
    @name_specialization(function.__name__ + "_softmax" * softmax)
    def add_up(args: SumArgs, first: int, stop: int) -> None:
        scores = args.scores
        for output in grid_y_range(scores.n_outputs):
            total = args.sums[output]
            exponent = 0
            if args.second_pass:
                exponent = min(LIMB_BITS - exponent_above(bits_to_float(total.peak)), 1000)
            factor = power_of_two(exponent)
            peak, high, low = 0, 0, 0
            for row in thread_range(first, stop):
                margin, target = (
                    get_margin(scores, output, row, softmax),
                    get_target(scores, output, row, softmax),
                )
                term = function(margin, target, scores.parameter) * get_weight(scores, row)
                peak = max(peak, float_to_bits(magnitude(term)))
                whole = round_to_int(term * factor)
                high += whole
                low += round_to_int((term * factor - int_to_float(whole)) * LIMB)
            if args.second_pass:
                reduce_add(get_field_pointer(total, "high"), high)
                reduce_add(get_field_pointer(total, "low"), low)
            else:
                reduce_max(get_field_pointer(total, "peak"), peak)

    return add_up


def value_of(peak: int, high: int, low: int) -> float:
    """A finished ``Sum`` as a float, on the host."""
    if peak >= INFINITY_BITS:
        return math.inf
    exponent = min(LIMB_BITS + 1022 - (peak >> 52), 1000)
    return float((high << LIMB_BITS) + low) * 2.0**-LIMB_BITS * 2.0**-exponent
