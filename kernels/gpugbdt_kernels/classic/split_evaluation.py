"""Finds the best place to cut ordered items, by Gini or squared error, or by entropy."""

from typing import Annotated, Any

from ..common.deterministic_math import log
from ..language.intrinsics import device_function, inline
from ..language.structs import Float64s, KernelArgs, Struct
from .sorting import PLACE_MASK, Sorter

CANCELLED = 2.0**-20  # a running sum that falls this far, as a heavy row leaves it, is mostly rounding error


class Search(Struct):
    """A cut's score is the loss that it removes, plus a constant of the node."""

    count: int  # these two are of all the items
    weight: float
    min_count: int  # these two are of each side
    min_weight: float
    tolerance: float  # a later cut must be better by more than this
    score: float  # the best so far
    n_cuts: int  # that were allowed
    left_weight: float  # at the best


class Scanner(KernelArgs):
    sorter: Sorter
    search: Annotated[Any, Search]
    by_entropy: bool
    weighted: bool
    totals: Float64s  # (n_slots,)
    left: Float64s  # (3, n_slots), scratch


@inline
def x_log_x(x: float) -> float:
    return x * log(x) if x > 0.0 else 0.0


@inline
def _sum_of_squares(args: Scanner) -> float:
    total = 0.0
    for slot in range(args.sorter.n_slots):
        total += (args.totals[slot] - args.left[slot]) * (args.totals[slot] - args.left[slot])
    return total


@inline
def _scan(args: Scanner, first: int, stop: int, last_too: bool, by_entropy: bool, weighted: bool) -> int:
    sorter, search, left = args.sorter, args.search[0], args.left
    left_terms, right_terms = left[sorter.n_slots :], left[2 * sorter.n_slots :]
    left_sum, right_sum = 0.0, 0.0
    for slot in range(sorter.n_slots):
        left[slot], left_terms[slot] = 0.0, 0.0
        right_terms[slot] = (
            x_log_x(args.totals[slot]) if by_entropy else args.totals[slot] * args.totals[slot]
        )
        right_sum += right_terms[slot]
    total, least, most_count, least_count = (
        search.weight,
        search.min_weight,
        search.count - search.min_count,
        search.min_count,
    )
    count, weight, bar, best, n_cuts = 0, 0.0, search.score + search.tolerance, -1, 0
    peak = right_sum
    for place in range(first, stop if last_too else stop - 1):
        key = sorter.keys[place]
        item = sorter.items[key & PLACE_MASK]
        slot, amount, before = item.slot, item.amount, left[item.slot]
        left[slot] = before + amount
        count += item.count
        weight += item.weight
        if by_entropy:
            new_left, new_right = x_log_x(before + amount), x_log_x(args.totals[slot] - (before + amount))
            left_sum += new_left - left_terms[slot]
            right_sum += new_right - right_terms[slot]
            left_terms[slot], right_terms[slot] = new_left, new_right
            score = left_sum + right_sum - x_log_x(weight) - x_log_x(total - weight)
        else:
            left_sum += amount * (2.0 * before + amount)
            right_sum += amount * (amount - 2.0 * (args.totals[slot] - before))
            peak = right_sum if right_sum > peak else peak
            if weighted and right_sum < peak * CANCELLED:
                right_sum = peak = _sum_of_squares(args)
            score = (left_sum * (total - weight) + right_sum * weight) / (weight * (total - weight))
        allowed = ((place == stop - 1) | (sorter.keys[place + 1] >> 32 != key >> 32)) & (key >> 32 != 0)
        allowed &= (
            (count >= least_count) & (count <= most_count) & (weight > least) & (total - weight > least)
        )
        n_cuts += allowed
        if allowed & (score > bar):
            best, bar, search.score, search.left_weight = place, score + search.tolerance, score, weight
    search.n_cuts = n_cuts
    return best


@device_function
def scan(args: Scanner, first: int, stop: int, last_too: bool) -> int:
    """The place of the last key on the left, if a cut beats ``search.score``; otherwise -1.

    Keys before ``first`` count as on the right. No cut follows code 0.
    """
    if args.by_entropy:
        return _scan(args, first, stop, last_too, True, False)
    if args.weighted:
        return _scan(args, first, stop, last_too, False, True)
    return _scan(args, first, stop, last_too, False, False)
