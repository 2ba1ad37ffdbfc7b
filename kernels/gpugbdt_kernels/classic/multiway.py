"""Measures every column at one node of an ID3 or C4.5 tree, in bits."""

from typing import Annotated, Any

from ..common.deterministic_math import LOG2_E, clamp, log
from ..language.intrinsics import device_function, float64
from ..language.structs import Float64s, Int32s, KernelArgs, Struct
from .sorting import PLACE_MASK, count_missing, order_items
from .split_evaluation import Scanner, scan, x_log_x

SMALL = 1e-6  # weights and gains closer than this are equal, as they are in J48
MOST_REQUIRED = 25.0


class Measure(Struct):
    valid: bool
    gain: float
    split_information: float
    below: int  # the codes on each side of a numeric cut
    above: int


class Multiway(KernelArgs):
    """The node's rows are the sorter's."""

    scanner: Scanner
    n_items: int
    labels: Int32s  # of every row
    weights: Float64s  # of each item
    min_count: int
    min_weight: float
    textbook: bool  # ID3: a missing value is a level, and every branch must reach the minimums, not just two
    measures: Annotated[Any, Measure]


@device_function
def _by_level(args: Multiway, measure: Measure, first: int, n_keys: int) -> float:
    """Returns the score, and leaves the sum of w log w over the branches as the split information."""
    sorter, sums = args.scanner.sorter, args.scanner.left
    score, n_branches, n_full, place = 0.0, 0, 0, first
    while place < n_keys:
        code, weight, count = sorter.keys[place] >> 32, 0.0, 0
        for slot in range(sorter.n_slots):
            sums[slot] = 0.0
        while place < n_keys and sorter.keys[place] >> 32 == code:
            item = sorter.items[sorter.keys[place] & PLACE_MASK]
            sums[item.slot] += item.weight
            weight, count, place = weight + item.weight, count + item.count, place + 1
        for slot in range(sorter.n_slots):
            score += x_log_x(sums[slot])
        score -= x_log_x(weight)
        measure.split_information += x_log_x(weight)
        n_branches += 1
        n_full += count >= args.min_count and weight > args.min_weight - SMALL
    measure.valid = n_full >= 2 and (n_full == n_branches or not args.textbook)
    return score


@device_function
def _by_threshold(
    args: Multiway, measure: Measure, first: int, n_keys: int, base: float, whole: float
) -> float:
    """As ``_by_level``. The score pays for having been chosen among many cuts."""
    sorter, search = args.scanner.sorter, args.scanner.search[0]
    required = 0.1 * search.weight / float64(sorter.n_slots)
    required = args.min_weight if required <= args.min_weight else clamp(required, 0.0, MOST_REQUIRED)
    search.score, search.tolerance, search.min_weight = base, SMALL * whole / LOG2_E, required - SMALL
    place = scan(args.scanner, first, n_keys, False)
    if place < 0:
        return base
    measure.below, measure.above = sorter.keys[place] >> 32, sorter.keys[place + 1] >> 32
    measure.split_information = x_log_x(search.left_weight) + x_log_x(search.weight - search.left_weight)
    score = search.score - log(float64(search.n_cuts))
    measure.valid = score > base + search.tolerance
    return score


def measure_columns(args: Multiway, first: int, stop: int) -> None:
    scanner, sorter, search, whole = args.scanner, args.scanner.sorter, args.scanner.search[0], 0.0
    for place in range(args.n_items):
        item, weight = sorter.items[place], args.weights[place]
        item.slot, item.count, item.weight, item.amount = args.labels[sorter.rows[place]], 1, weight, weight
        whole += weight
    for column in range(first, stop):
        measure, n_keys = args.measures[column], order_items(sorter, column, args.n_items)
        n_missing = 0 if args.textbook else count_missing(sorter, n_keys)
        search.count, search.weight, measure.valid, measure.split_information = 0, 0.0, False, 0.0
        for slot in range(sorter.n_slots):
            scanner.totals[slot] = 0.0
        for place in range(n_missing, n_keys):
            item = sorter.items[sorter.keys[place] & PLACE_MASK]
            scanner.totals[item.slot] += item.weight
            search.count, search.weight = search.count + item.count, search.weight + item.weight
        base = -x_log_x(search.weight)
        for slot in range(sorter.n_slots):
            base += x_log_x(scanner.totals[slot])
        if sorter.is_category[column]:
            score = _by_level(args, measure, n_missing, n_keys)
        else:
            score = _by_threshold(args, measure, n_missing, n_keys, base, whole)
        # Rows without the value gain nothing, and count as one more branch.
        measure.gain = LOG2_E * (score - base) / whole
        spread = x_log_x(whole) - measure.split_information - x_log_x(whole - search.weight)
        measure.split_information = LOG2_E * spread / whole
