"""Puts a node's rows in the order of one column.

A row is an *item*: it adds an amount to one slot of the node's sums. For a class, the slot is the class and
the amount is the weight. For a target, the amount is the weighted distance from the node's mean. Gini and
squared error are then one formula. Where a column has few codes, items with one code and slot are merged.
"""

import math
from typing import Annotated, Any

from ..binning.binned_matrix import MAX_BINS
from ..binning.thresholds import are_round, get_noise_limit
from ..language.intrinsics import device_function, inline
from ..language.structs import Bytes, Float64s, Int32, Int32s, Int64s, KernelArgs, Struct

COUNTED_ITEMS = 96  # up to this many are sorted by counting each one's rank
MAX_DIGIT_BITS = 11
PLACE_MASK = 0xFFFFFFFF


class Item(Struct):
    slot: Int32
    count: Int32  # of rows
    weight: float
    amount: float


class Sorter(KernelArgs):
    """Columns of codes, in the order of their values, with 0 for a missing one."""

    narrow: Bytes  # one of these two holds the codes, as (n_columns, n_rows)
    wide: Int32s
    is_narrow: bool
    n_rows: int
    n_codes: Int64s  # of each column
    is_category: Int64s
    is_round: Int64s  # if the codes are wide
    n_slots: int

    rows: Int32s  # of each item
    items: Annotated[Any, Item]  # (room,), and then the merged ones
    room: int
    cells: Annotated[Any, Item]  # (MAX_BINS, n_slots), zero between uses
    keys: Int64s  # code << 32 | the item's place
    spare_keys: Int64s
    digit_starts: Int32s  # (2^MAX_DIGIT_BITS,)


@inline
def get_code(args: Sorter, column: int, row: int) -> int:
    if args.is_narrow:
        return args.narrow[column * args.n_rows + row]
    return args.wide[column * args.n_rows + row]


@device_function
def _merge(args: Sorter, column: int, n_items: int) -> int:
    for place in range(n_items):
        item = args.items[place]
        cell = args.cells[get_code(args, column, args.rows[place]) * args.n_slots + item.slot]
        cell.count += item.count
        cell.weight += item.weight
        cell.amount += item.amount
    n_keys = 0
    for code in range(args.n_codes[column]):
        for slot in range(args.n_slots):
            cell, merged = args.cells[code * args.n_slots + slot], args.items[args.room + n_keys]
            merged.slot, merged.count, merged.weight, merged.amount = (
                slot,
                cell.count,
                cell.weight,
                cell.amount,
            )
            args.keys[n_keys] = code << 32 | args.room + n_keys
            n_keys += (cell.count != 0) | (cell.amount != 0.0)
            cell.count, cell.weight, cell.amount = 0, 0.0, 0.0
    return n_keys


@device_function
def _radix_sort(args: Sorter, n_keys: int, n_bits: int) -> None:
    """From ``spare_keys`` to ``keys``."""
    widest = 6
    while widest < MAX_DIGIT_BITS and 1 << widest < 2 * n_keys:
        widest += 1
    n_passes = (n_bits + widest - 1) // widest
    bits, source, target, starts = (
        (n_bits + n_passes - 1) // n_passes,
        args.spare_keys,
        args.keys,
        args.digit_starts,
    )
    mask = (1 << bits) - 1
    for shift in range(32, 32 + n_passes * bits, bits):
        for digit in range(mask + 1):
            starts[digit] = 0
        for place in range(n_keys):
            starts[(source[place] >> shift) & mask] += 1
        total = 0
        for digit in range(mask + 1):
            starts[digit], total = total, total + starts[digit]
        for place in range(n_keys):
            digit = (source[place] >> shift) & mask
            target[starts[digit]] = source[place]
            starts[digit] += 1
        source, target = target, source
    if n_passes % 2 == 0:
        for place in range(n_keys):
            args.keys[place] = args.spare_keys[place]


@device_function
def sort_keys(args: Sorter, n_keys: int, n_codes: int) -> None:
    """From ``spare_keys`` to ``keys``."""
    if n_keys <= COUNTED_ITEMS:
        for place in range(n_keys):
            key, rank = args.spare_keys[place], 0
            for other in range(n_keys):
                rank += args.spare_keys[other] < key
            args.keys[rank] = key
        return
    n_bits = 1
    while 1 << n_bits < n_codes:
        n_bits += 1
    _radix_sort(args, n_keys, n_bits)


@device_function
def order_items(args: Sorter, column: int, n_items: int) -> int:
    """Fills ``keys``, and returns how many there are."""
    n_codes = args.n_codes[column]
    if n_codes <= MAX_BINS and n_codes * args.n_slots < 2 * n_items:
        return _merge(args, column, n_items)
    for place in range(n_items):
        args.spare_keys[place] = get_code(args, column, args.rows[place]) << 32 | place
    sort_keys(args, n_items, n_codes)
    return n_items


@inline
def count_missing(args: Sorter, n_keys: int) -> int:
    n_missing = 0
    while n_missing < n_keys and args.keys[n_missing] >> 32 == 0:
        n_missing += 1
    return n_missing


class RankColumnsArgs(KernelArgs):
    """Exact codes: 1 for a column's least value, 2 for the next, and so on."""

    values: Float64s  # (columns, n_rows)
    order: Int64s  # the same shape: each column's sorted order, with NaN last
    n_rows: int
    codes: Int32s
    distinct: Float64s  # (columns, n_rows + 1): the value of each code
    n_codes: Int64s
    is_round: Int64s


def rank_columns(args: RankColumnsArgs, first: int, stop: int) -> None:
    for column in range(first, stop):
        start, distinct, code = column * args.n_rows, args.distinct[column * (args.n_rows + 1) :], 0
        last = start + args.n_rows - 1
        while last > start and math.isnan(args.values[start + args.order[last]]):
            last -= 1
        value_range = args.values[start + args.order[last]] - args.values[start + args.order[start]]
        limit = 0.0  # values up to this differ from the current code's first only by rounding error
        for place in range(start, start + args.n_rows):
            row = start + args.order[place]
            value = args.values[row]
            if value == value:
                if code == 0 or value > limit:
                    code += 1
                    limit = get_noise_limit(value, value_range)
                distinct[code] = value + 0.0
            args.codes[row] = code if value == value else 0
        args.n_codes[column], args.is_round[column] = code + 1, are_round(distinct[1:], code)
