"""Finds the best split of each node and feature group, while its histogram is still in the cache.

The input is a cumulative histogram, laid out as in ``histograms``. The left child of a threshold at bin ``b``
has the sums at ``b`` if missing values go left, and otherwise those minus the sums at bin 0::

    gradient sums:            4  1  6
    b = 1, missing left:      left 1, right 5
    b = 1, missing right:     left 1 - 4 = -3, right 9

Categories are sorted by ``category_key``, accumulated in that order, and scanned in the same way. Gains are
never negative, so they are compared by their bits as integers, which vectorizes. Ties go to the lower column
rank, then to missing values on the right, then to the lower bin. That must equal the order of
``get_tie_break_key``, which the GPU uses. A gain of 0 in ``candidates`` means that there is no split.
"""

from collections.abc import Callable

from ...binning.binned_matrix import MAX_BINS, Column
from ...common.constants import NO_INDEX
from ...common.deterministic_math import INFINITY
from ...common.ordering import sorts_before
from ...cpu_intrinsics.scalar import lowest_bit
from ...language.intrinsics import bits_to_float, device_function, float_to_bits, inline, name_specialization
from ...language.structs import Int64s
from ..category_penalty import apply_penalty, compute_category_penalty
from ..expansion import Splits
from ..split_gain import (
    category_key,
    describe_categories,
    describe_threshold,
    enough_rows,
    may_use,
    split_gain,
)
from ..state import GrowingNode, GrowthState, SplitInfo
from .histogram_bin import COUNT_BITS, COUNT_MASK, add_cell, make_cell
from .histograms import RUN_ROWS, UNTOUCHED, add_entries, add_rows, add_unstored, flush, list_active
from .workspace import CpuFeatureGroup, CpuWorkspace, get_histogram_bins


def _scanner(plain: bool, counted: bool) -> Callable[..., int]:
    @device_function
    @name_specialization(f"{plain}_{counted}")
    def scan(
        growth: GrowthState, node: GrowingNode, column: Column, sums: Int64s, first: int, stop: int, less: int
    ) -> int:
        """The bits of the best gain in a range of bins. ``less`` is -1 to take bin 0 off the left side."""
        tree, hessians = growth.trees[node.tree], sums[column.n_bins :]
        counts = sums[2 * column.n_bins :] if growth.rules.counted else hessians
        gradient, hessian, count = sums[0] & less, hessians[0] & less, counts[0] & less
        best = 0
        for bin in range(first, stop):
            gain = split_gain(
                tree, node, column.monotone, sums[bin] - gradient, hessians[bin] - hessian, plain
            )
            if counted:
                gain = (
                    gain
                    if enough_rows(growth, node, counts[bin] - count) | (not growth.rules.counted)
                    else 0.0
                )
            best = max(best, float_to_bits(gain))
        return best

    return scan


_scan_plain, _scan_counted, _scan_general = _scanner(True, False), _scanner(True, True), _scanner(False, True)


@device_function
def _scan(
    growth: GrowthState, node: GrowingNode, column: Column, sums: Int64s, first: int, stop: int, less: int
) -> int:
    if not growth.rules.plain:
        return _scan_general(growth, node, column, sums, first, stop, less)
    if growth.rules.counted:
        return _scan_counted(growth, node, column, sums, first, stop, less)
    return _scan_plain(growth, node, column, sums, first, stop, less)


@device_function
def _order_levels(work: CpuWorkspace, node: GrowingNode, column: Column, sums: Int64s, thread: int) -> int:
    """Leaves the running sums of the levels that have rows, in order of key, and returns their number."""
    n_bins = column.n_bins
    keys, ordered = work.keys[thread * 3 * MAX_BINS :], work.ordered[thread * 4 * MAX_BINS :]
    present_keys, present_levels, levels = keys[MAX_BINS:], keys[2 * MAX_BINS :], ordered[3 * MAX_BINS :]
    n_present, gradient, hessian = 0, 0, 0
    for level in range(n_bins):
        keys[level] = category_key(node, column, sums[level] - gradient, sums[n_bins + level] - hessian)
        present_keys[n_present], present_levels[n_present] = keys[level], bits_to_float(level)
        n_present += sums[n_bins + level] != hessian
        gradient, hessian = sums[level], sums[n_bins + level]
    for i in range(n_present):
        key, rank = present_keys[i], -1
        for other in range(n_present):  # quadratic, but vectorised and without a branch to mispredict
            rank += sorts_before(present_keys[other], other, key, i)
        levels[rank] = float_to_bits(present_levels[i])
    for plane in range(0, (3 if work.growth.rules.counted else 2) * n_bins, n_bins):
        total = 0
        for rank in range(n_present):
            level = levels[rank]
            total += sums[plane + level] - (sums[plane + level - 1] if level else 0)
            ordered[plane + rank] = total
    return n_present


@inline
def _update_best_split(
    growth: GrowthState, best: SplitInfo, which: int, gain: int, missing_left: bool
) -> None:
    """Only notes the gain and the column. ``_fill_split_info`` finds the bin, for the winner alone."""
    columns = growth.data.columns
    tied = gain == float_to_bits(best.gain) and gain > 0 and columns[which].rank < columns[best.column].rank
    if gain > float_to_bits(best.gain) or tied:
        best.gain, best.column, best.missing_left = bits_to_float(gain), which, missing_left


@device_function
def _search_thresholds(
    growth: GrowthState, node: GrowingNode, which: int, sums: Int64s, n_bins: int, best: SplitInfo
) -> None:
    column = growth.data.columns[which]
    # Bin 0 cannot win here, but starting there makes 256 bins a whole number of vectors.
    gain = _scan(growth, node, column, sums, 0, n_bins, -1)
    other = _scan(growth, node, column, sums, 1, n_bins, 0) if sums[column.n_bins] != 0 else 0
    _update_best_split(growth, best, which, max(gain, other), other > gain)


@device_function
def _search_column(
    work: CpuWorkspace, index: int, which: int, sums: Int64s, best: SplitInfo, thread: int
) -> None:
    growth = work.growth
    node, column = growth.nodes[index], growth.data.columns[which]
    if not may_use(growth, index, which):
        return
    if column.is_category:
        penalty = compute_category_penalty(growth, node, column, sums, 1, column.n_bins)
        if penalty == INFINITY:
            return
        n_present = _order_levels(work, node, column, sums, thread)
        gain = _scan(growth, node, column, work.ordered[thread * 4 * MAX_BINS :], 0, n_present, 0)
        _update_best_split(
            growth, best, which, float_to_bits(apply_penalty(bits_to_float(gain), penalty)), False
        )
    else:
        _search_thresholds(growth, node, which, sums, column.n_bins, best)


@device_function
def _fill_split_info(
    work: CpuWorkspace, node: GrowingNode, sums: Int64s, best: SplitInfo, thread: int
) -> None:
    growth, column, gain = work.growth, work.growth.data.columns[best.column], float_to_bits(best.gain)
    if column.is_category:
        ordered = work.ordered[thread * 4 * MAX_BINS :]
        best.bin = MAX_BINS
        penalty = compute_category_penalty(growth, node, column, sums, 1, column.n_bins)
        for rank in range(_order_levels(work, node, column, sums, thread)):
            level = ordered[3 * MAX_BINS + rank]
            if level >= best.bin:
                continue
            raw_gain = bits_to_float(_scan(growth, node, column, ordered, rank, rank + 1, 0))
            if apply_penalty(raw_gain, penalty) == best.gain:
                best.bin, best.gradient, best.hessian = level, ordered[rank], ordered[column.n_bins + rank]
        describe_categories(best, node, work.keys[thread * 3 * MAX_BINS :], column.n_bins)
        return
    first, stop = 1, column.n_bins
    while stop - first > 1:
        middle = (first + stop) >> 1
        if _scan(growth, node, column, sums, first, middle, best.missing_left - 1) == gain:
            stop = middle
        else:
            first = middle
    best.bin = first
    describe_threshold(best, node, sums, 1, column.n_bins, column.n_bins)


@inline
def _pooled(growth: GrowthState, node: GrowingNode, column: int) -> Int64s:
    return growth.histograms[node.slot * growth.histogram_size + growth.data.columns[column].cell :]


@inline
def _sums_of(
    work: CpuWorkspace, node: GrowingNode, span: CpuFeatureGroup, column: int, side: int, thread: int
) -> Int64s:
    """Without a slot, a node of one run keeps just two columns: the best so far, and the one in hand."""
    if node.slot != NO_INDEX:
        return _pooled(work.growth, node, column)
    start = (
        work.growth.data.columns[column].cell - span.cell if node.count > RUN_ROWS else side * 3 * MAX_BINS
    )
    return work.private[thread * work.private_size + start :]


@inline
def _could_split(growth: GrowthState, node: GrowingNode, hessian: int, count: int) -> bool:
    """Given the sums of a column's stored entries. The side without the common bin has no others."""
    return hessian >= growth.trees[node.tree].min_hessian and count >= growth.rules.min_child_samples


@device_function
def _search_few_entries(
    work: CpuWorkspace, index: int, span: CpuFeatureGroup, best: SplitInfo, thread: int
) -> None:
    """For a node that fills few of a panel's cells, and whose histogram nobody needs: visits only those."""
    growth, node = work.growth, work.growth.nodes[index]
    sums, bins = work.ordered[thread * 4 * MAX_BINS :], work.ordered[(thread * 4 + 3) * MAX_BINS :]
    winner = work.private[thread * work.private_size :]
    add_entries(work, node, span, 0, node.count, True, thread)
    for which in range(span.first, span.stop):
        marks, cells = (
            work.marks[4 * (thread * work.widest + which - span.first) :],
            get_histogram_bins(work, which, thread),
        )
        if marks[0] | marks[1] | marks[2] | marks[3] == 0:
            continue
        column, n_filled, gradient, packed = growth.data.columns[which], 0, 0, 0
        marks[0] |= 1
        marks[column.default_bin >> 6] |= 1 << (column.default_bin & 63)
        for word in range(4):
            bits, marks[word] = marks[word], 0
            while bits:
                bins[n_filled] = 64 * word + lowest_bit(bits)
                gradient += cells[2 * bins[n_filled]]
                packed += cells[2 * bins[n_filled] + 1]
                bits &= bits - 1
                n_filled += 1
        if _could_split(growth, node, packed >> COUNT_BITS, packed & COUNT_MASK) and may_use(
            growth, index, which
        ):
            rest = (node.hessian << COUNT_BITS) + node.count - packed
            add_cell(cells, 2 * column.default_bin, make_cell(node.gradient - gradient, rest))
            gradient, packed = 0, 0
            for place in range(n_filled):
                gradient += cells[2 * bins[place]]
                packed += cells[2 * bins[place] + 1]
                sums[place], sums[column.n_bins + place] = gradient, packed >> COUNT_BITS
                sums[2 * column.n_bins + place] = packed & COUNT_MASK
            _search_thresholds(growth, node, which, sums, n_filled, best)
            if best.gain > 0.0 and best.column == which:
                flush(cells, winner, column.n_bins, growth.rules.counted != 0, False)
        for place in range(n_filled):
            cells[2 * bins[place]], cells[2 * bins[place] + 1] = 0, 0
    if best.gain > 0.0:
        _fill_split_info(work, node, winner, best, thread)


@device_function
def search_span(work: CpuWorkspace, index: int, which: int, candidates: Splits, thread: int) -> None:
    """Searches a node, and its sibling if it has one to subtract for. ``candidates`` is (2, n_spans)."""
    growth, span = work.growth, work.spans[which]
    node, counted = growth.nodes[index], growth.rules.counted != 0
    best, siblings_best = candidates[which], candidates[growth.n_spans + which]
    best.gain, siblings_best.gain = 0.0, 0.0
    if (
        span.first >= growth.data.n_dense
        and node.slot == NO_INDEX
        and node.sibling == NO_INDEX
        and node.count < min(growth.min_rows_to_cache_histogram, RUN_ROWS)
    ):
        _search_few_entries(work, index, span, best, thread)
        return
    n_active, side = list_active(work, node, span, thread), 0
    if n_active == 0:
        return
    for start in range(0, 1 if node.prebuilt else node.count, RUN_ROWS):
        if not node.prebuilt:
            add_rows(work, node, span, start, min(start + RUN_ROWS, node.count), thread)
        for place in range(n_active):
            column = work.active[thread * work.widest + place]
            n_bins, sums = (
                growth.data.columns[column].n_bins,
                _sums_of(work, node, span, column, side, thread),
            )
            if not node.prebuilt:
                flush(get_histogram_bins(work, column, thread), sums, n_bins, counted, start > 0)
                if start + RUN_ROWS < node.count:
                    continue
            else:
                work.locks[(node.prebuilt - 1) * growth.data.n_columns + column] = UNTOUCHED
            possible = True
            if span.n_lanes == 0:
                count = sums[3 * n_bins - 1] if counted else node.total
                possible = _could_split(growth, node, sums[2 * n_bins - 1], count)
                add_unstored(node, growth.data.columns[column], sums, counted)
            if possible:
                _search_column(work, index, column, sums, best, thread)
            side ^= best.gain > 0.0 and best.column == column
            if node.sibling != NO_INDEX:
                rest = _pooled(growth, growth.nodes[node.sibling], column)
                for cell in range((3 if counted else 2) * n_bins):
                    rest[cell] -= sums[cell]
                _search_column(work, node.sibling, column, rest, siblings_best, thread)
    if best.gain > 0.0:
        _fill_split_info(work, node, _sums_of(work, node, span, best.column, side ^ 1, thread), best, thread)
    if siblings_best.gain > 0.0:
        sibling = growth.nodes[node.sibling]
        rest = _pooled(growth, sibling, siblings_best.column)
        _fill_split_info(work, sibling, rest, siblings_best, thread)


def search(work: CpuWorkspace, first: int, stop: int, thread: int) -> None:
    """An item is one span of one listed node."""
    growth = work.growth
    for item in range(first, stop):
        entry = item // growth.n_spans
        candidates = growth.candidates[entry * 2 * growth.n_spans :]
        search_span(
            work, growth.evaluate_queue.entries[entry].node, item % growth.n_spans, candidates, thread
        )
