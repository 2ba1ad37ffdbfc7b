"""Gradients and hessians in fixed point, so that their sums do not depend on the order of the rows.

The scale depends on the largest and the mean magnitude, which are known only after a pass over the rows.
Scales seldom change, so a pass guesses the last round's and is repeated if it guessed wrong. The first
pass gets the peak right, the second the mean and the third the values, whatever the guess.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any

from ..common.deterministic_math import (
    INFINITY_BITS,
    clamp,
    exponent_above,
    magnitude,
    power_of_two,
    round_to_int,
)
from ..language.intrinsics import (
    bits_to_float,
    float64,
    float_to_bits,
    get_field_pointer,
    grid_y_range,
    inline,
    name_specialization,
    reduce_add,
    reduce_max,
    thread_range,
)
from ..language.structs import Int64s, KernelArgs, Struct
from .loss_inputs import LossInputs, get_margin, get_target, get_weight
from .losses import Loss

MAX_PASSES = 3
PEAK_BITS = 30
MEAN_BITS = 24  # a lower mean makes the GPU's 32-bit sums carry less often
SUM_BITS = 50  # any sum is then exact as a float
CEILING = 2.0**PEAK_BITS
WIDEST_EXPONENT = 1000


class Scale(Struct):
    """How one series becomes integers."""

    exponent: int  # a value is stored as nearest(value * 2^exponent)
    peak_exponent: int  # the exponent that puts the peak just under 2^PEAK_BITS
    peak: int  # the largest magnitude, as bits
    total: int  # of magnitudes, at the peak exponent
    running: int  # the sum of this worker's stored values, while a pass lasts
    sum: int  # the same, afterwards


class Quantizer(Struct):
    gradient: Scale
    hessian: Scale
    settled: bool
    overflowed: bool  # a value was infinite or NaN, now or in an earlier round


class Gradients(KernelArgs):
    scores: LossInputs
    quantizers: Annotated[Any, Quantizer]  # (n_outputs,)
    first_output: int  # of the group of trees in hand
    n_trees: int
    pairs: Int64s  # (n_trees, n_rows): the hessian above the gradient, 32 bits each
    n_total: int  # the rows of all workers


@inline
def unpack_gradient(pair: int) -> int:
    return (pair << 32) >> 32


@inline
def unpack_hessian(pair: int) -> int:
    return pair >> 32


@inline
def _fixed(value: float, factor: float) -> int:
    return round_to_int(clamp(value * factor, -CEILING, CEILING))


@functools.cache
def quantize_kernel(loss: Loss) -> Callable[..., None]:
    gradient_function, hessian_function, softmax = loss.gradient, loss.hessian, loss.link == "softmax"

    @name_specialization(loss.name)
    def quantize(args: Gradients, first: int, stop: int) -> None:
        scores = args.scores
        for tree in grid_y_range(args.n_trees):
            output = args.first_output + tree
            quantizer = args.quantizers[output]
            if quantizer.settled:
                continue
            pairs = args.pairs[tree * scores.n_rows :]
            gradient_factor = power_of_two(quantizer.gradient.exponent)
            hessian_factor = power_of_two(quantizer.hessian.exponent)
            gradient_peak_factor = power_of_two(quantizer.gradient.peak_exponent)
            hessian_peak_factor = power_of_two(quantizer.hessian.peak_exponent)
            gradient_peak, hessian_peak, gradient_total, hessian_total = 0, 0, 0, 0
            gradient_sum, hessian_sum = 0, 0
            for row in thread_range(first, stop):
                margin, target = (
                    get_margin(scores, output, row, softmax),
                    get_target(scores, output, row, softmax),
                )
                gradient = gradient_function(margin, target, scores.parameter) * get_weight(scores, row)
                hessian = hessian_function(margin, target, scores.parameter) * get_weight(scores, row)
                gradient_peak = max(gradient_peak, float_to_bits(magnitude(gradient)))
                hessian_peak = max(hessian_peak, float_to_bits(magnitude(hessian)))
                gradient_total += _fixed(magnitude(gradient), gradient_peak_factor)
                hessian_total += _fixed(magnitude(hessian), hessian_peak_factor)
                # A hessian of at least 1 tells a cell that has rows from one that has none.
                low, high = _fixed(gradient, gradient_factor), max(_fixed(hessian, hessian_factor), 1)
                pairs[row] = (high << 32) | (low & 0xFFFFFFFF)
                gradient_sum += low
                hessian_sum += high
            reduce_max(get_field_pointer(quantizer.gradient, "peak"), gradient_peak)
            reduce_max(get_field_pointer(quantizer.hessian, "peak"), hessian_peak)
            reduce_add(get_field_pointer(quantizer.gradient, "total"), gradient_total)
            reduce_add(get_field_pointer(quantizer.hessian, "total"), hessian_total)
            reduce_add(get_field_pointer(quantizer.gradient, "running"), gradient_sum)
            reduce_add(get_field_pointer(quantizer.hessian, "running"), hessian_sum)

    return quantize


@inline
def _revise(scale: Scale, n_rows: int) -> bool:
    """Corrects the exponents from the last pass's summary, and says whether they were right."""
    peak_exponent = min(PEAK_BITS - exponent_above(bits_to_float(scale.peak)), WIDEST_EXPONENT)
    exponent = scale.exponent
    if peak_exponent == scale.peak_exponent:
        total = float64(scale.total)
        excess = max(exponent_above(total / float64(n_rows)) - MEAN_BITS, exponent_above(total) - SUM_BITS)
        exponent = peak_exponent - max(excess, 0)
    right = peak_exponent == scale.peak_exponent and exponent == scale.exponent
    scale.exponent, scale.peak_exponent = exponent, peak_exponent
    scale.peak, scale.total, scale.sum, scale.running = 0, 0, scale.running, 0
    return right


def revise_scales(args: Gradients, first: int, stop: int) -> None:
    for tree in thread_range(first, stop):
        quantizer = args.quantizers[args.first_output + tree]
        if not quantizer.settled:
            if max(quantizer.gradient.peak, quantizer.hessian.peak) >= INFINITY_BITS:
                quantizer.overflowed = True
            gradient_right = _revise(quantizer.gradient, args.n_total)
            hessian_right = _revise(quantizer.hessian, args.n_total)
            quantizer.settled = gradient_right and hessian_right


def invalidate_scales(args: Gradients, first: int, stop: int) -> None:
    for tree in thread_range(first, stop):
        args.quantizers[args.first_output + tree].settled = False
