"""Refits leaves to a weighted quantile of their rows' residuals, for losses whose gradient has no scale.

The quantile is found digit by digit, from the top of a key that sorts as the residual does. Each pass sums
the weight under every next digit, among the rows that match the digits so far. Each thread lists those rows
in its own share of ``candidates``, and after two passes few are left.
"""

from typing import Annotated, Any

from ..common.constants import NO_INDEX
from ..common.deterministic_math import clamp, round_to_int, to_sortable_bits
from ..language.intrinsics import (
    accumulate_into,
    bits_to_float,
    float64,
    float_to_bits,
    inline,
    int64,
    thread_range,
    thread_range_start,
    thread_range_step,
)
from ..language.structs import Float64s, Int32s, Int64s, KernelArgs, Struct
from ..objectives.loss_inputs import LossInputs
from .expansion import is_sampled, row_key, samples_rows
from .state import GrowthState


class Selection(Struct):
    prefix: int  # the key's digits so far, the top one signed
    wanted: int  # the weight still to pass
    weight: int


class Refit(KernelArgs):
    growth: GrowthState
    scores: LossInputs
    weights: Int64s  # if the scores are weighted
    leaves: Float64s  # (n_outputs, n_rows): each row's node
    candidates: Int32s  # (n_trees, n_rows): a thread's list ends with NONE, unless it is full
    selections: Annotated[Any, Selection]  # for each node
    counts: Int64s  # (nodes, n_copies, stride), zero between passes
    stride: int  # 2^digit_bits, and padding that spreads the nodes over the cache
    n_copies: int  # one for each CPU task
    grain: int
    digit_bits: int
    shift: int  # of the digit in hand
    depth: int  # of the nodes in hand, or NONE for all in order, on one thread
    level: float
    delta: float  # Huber's


@inline
def _weight_of(args: Refit, row: int) -> int:
    return args.weights[row] if args.scores.weighted else 1


def number_nodes(args: Refit, first: int, stop: int) -> None:
    """Adding the trees to zeros will now give each row's node."""
    for index in thread_range(first, min(stop, args.growth.progress[0].n_nodes)):
        args.growth.nodes[index].value = float64(index)


@inline
def _residual(args: Refit, place: int) -> float:
    return args.scores.targets[place] - args.scores.margins[place]


@inline
def _counts_of(args: Refit, leaf: int, copy: int) -> Int64s:
    return args.counts[(leaf * args.n_copies + copy) * args.stride :]


@inline
def _is_in_tree(growth: GrowthState, key: int, row: int) -> bool:
    return is_sampled(growth, key, row) if samples_rows(growth) else True


def count_digits(args: Refit, first: int, stop: int) -> None:
    growth, bits, top, key = (
        args.growth,
        args.digit_bits,
        args.shift + args.digit_bits == 64,
        row_key(args.growth),
    )
    copy, mask, sign = first // args.grain, (1 << bits) - 1, 1 << bits - 1 if top else 0
    for tree in range(growth.n_trees):
        start, rows = (
            growth.trees[tree].output * args.scores.n_rows,
            args.candidates[tree * args.scores.n_rows :],
        )
        end = thread_range_start(first)
        for place in thread_range(first, stop):
            row = place if top else rows[place]
            if row == NO_INDEX:
                break
            rows[end] = row
            if top:
                end += thread_range_step() * _is_in_tree(growth, key, row)
            else:
                prefix = to_sortable_bits(float_to_bits(_residual(args, start + row))) >> args.shift + bits
                end += thread_range_step() * (
                    prefix == args.selections[round_to_int(args.leaves[start + row])].prefix
                )
        if end < stop:
            rows[end] = NO_INDEX
        for place in thread_range(first, min(end, stop)):
            row = rows[place]
            digit = (to_sortable_bits(float_to_bits(_residual(args, start + row))) >> args.shift) & mask
            counts = _counts_of(args, round_to_int(args.leaves[start + row]), copy)
            accumulate_into(counts[digit ^ sign :], _weight_of(args, row))


def pick_digits(args: Refit, first: int, stop: int) -> None:
    size = 1 << args.digit_bits
    for index in thread_range(first, min(stop, args.growth.progress[0].n_nodes)):
        if args.growth.nodes[index].left != 0:
            continue
        selection, counts = args.selections[index], _counts_of(args, index, 0)
        for copy in range(1, args.n_copies):
            for digit in range(size):
                counts[digit] += counts[copy * args.stride + digit]
        top = args.shift + args.digit_bits == 64
        if top:
            below, above = 0, 0
            for digit in range(size >> 1):
                below += counts[digit]
                above += counts[(size >> 1) + digit]
            # Where two residuals fit equally well, take the one nearer to zero: the lower would be a bias.
            exact = args.level * float64(below + above)
            wanted = int64(exact) + (1 if float64(int64(exact)) < exact or float64(below) > exact else 0)
            selection.weight, selection.wanted = below + above, max(wanted, 1)
        chosen, wanted = 0, selection.wanted
        while chosen < size - 1 and counts[chosen] < wanted:
            wanted -= counts[chosen]
            chosen += 1
        selection.wanted = wanted
        selection.prefix = chosen - (size >> 1) if top else selection.prefix << args.digit_bits | chosen
        for digit in range(args.n_copies * args.stride):
            counts[digit] = 0


@inline
def _selected(args: Refit, index: int) -> float:
    return bits_to_float(to_sortable_bits(args.selections[index].prefix))


@inline
def _huber_unit(args: Refit, index: int) -> float:
    return 2.0**50 / float64(args.selections[index].weight)


def sum_clipped(args: Refit, first: int, stop: int) -> None:
    """For Huber's loss: the residuals about the median, clipped at delta."""
    growth, key = args.growth, row_key(args.growth)
    for tree in range(growth.n_trees):
        start = growth.trees[tree].output * args.scores.n_rows
        for row in thread_range(first, stop):
            leaf = round_to_int(args.leaves[start + row])
            clipped = clamp((_residual(args, start + row) - _selected(args, leaf)) / args.delta, -1.0, 1.0)
            term = round_to_int(clipped * float64(_weight_of(args, row)) * _huber_unit(args, leaf))
            accumulate_into(_counts_of(args, leaf, first // args.grain), term * _is_in_tree(growth, key, row))


def set_leaves(args: Refit, first: int, stop: int) -> None:
    cap = args.growth.rules.max_delta_step
    for index in thread_range(first, min(stop, args.growth.progress[0].n_nodes)):
        node = args.growth.nodes[index]
        node.value, node.lower, node.upper = 0.0, -cap, cap
        if node.left == 0 and args.selections[index].weight > 0:
            total = 0
            for copy in range(args.n_copies):
                total += _counts_of(args, index, copy)[0]
                _counts_of(args, index, copy)[0] = 0
            node.value = _selected(args, index) + args.delta * (float64(total) * 2.0**-50)


def average_leaves(args: Refit, first: int, stop: int) -> None:
    """Gives each split the mean of its children, which come after it."""
    growth, n_nodes = args.growth, args.growth.progress[0].n_nodes
    for item in thread_range(first, min(stop, n_nodes)):
        node = growth.nodes[n_nodes - 1 - item]
        if node.left != 0 and (args.depth == NO_INDEX or args.depth == node.depth):
            left, right = growth.nodes[node.left], growth.nodes[node.left + 1]
            node.value = left.value + (right.value - left.value) * (
                float64(right.hessian) / float64(node.hessian)
            )


def bound_leaves(args: Refit, first: int, stop: int) -> None:
    """Hands bounds down from the monotone splits, and shrinks the values."""
    growth = args.growth
    for index in thread_range(first, min(stop, growth.progress[0].n_nodes)):
        node = growth.nodes[index]
        if args.depth != NO_INDEX and args.depth != node.depth:
            continue
        node.value = clamp(node.value, node.lower, node.upper) * growth.rules.learning_rate + 0.0
        if node.left != 0:
            left, right = growth.nodes[node.left], growth.nodes[node.left + 1]
            middle = clamp(0.5 * left.value + 0.5 * right.value, node.lower, node.upper)
            monotone = growth.data.columns[node.split.column].monotone
            left.lower = middle if monotone < 0 else node.lower
            left.upper = middle if monotone > 0 else node.upper
            right.lower = middle if monotone > 0 else node.lower
            right.upper = middle if monotone < 0 else node.upper
