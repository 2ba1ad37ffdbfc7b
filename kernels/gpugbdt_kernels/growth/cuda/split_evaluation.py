"""Finds the best split of each node and feature group. One block evaluates a node and its sibling.

A group's histogram is cumulative, with the shape (bins, channels, 32). The channels are gradient, hessian and
optionally count, and the last axis is the column, so a warp reads consecutive words. With two channels, the
hessian sum of column 3 up to bin 5 is at ``(5 * 2 + 1) * 32 + 3``. Bin 0 holds the missing values.

A thread owns one column and a range of its bins. Without L1 penalty or bounds, thresholds are first scored
in float32, and only those within ``SCREEN_MARGIN`` of the best get an exact float64 gain. The margin exceeds
the error of that estimate, so the selected split is the CPU's. ``get_tie_break_key`` orders equal gains.
"""

import functools
from collections.abc import Callable

import numpy as np

from ...binning.binned_matrix import MAX_BINS
from ...common.constants import NO_INDEX
from ...common.deterministic_math import INFINITY
from ...common.ordering import sorts_before
from ...compiler.cuda.device_functions import block_reduce
from ...language.cuda_intrinsics import (
    WARP,
    bits_of_single,
    block_index,
    fast_divide,
    float32,
    grid_size,
    int32,
    registers,
    shared_memory,
    short_range,
    shuffle_xor,
    sync_any,
    sync_block,
    sync_warp,
    thread_index,
    unrolled,
)
from ...language.intrinsics import bits_to_float, float_to_bits, name_specialization
from ...language.structs import Float64s, Int64s
from ..category_penalty import apply_penalty, compute_category_penalty
from ..split_gain import (
    ABSENT,
    category_key,
    describe_categories,
    describe_threshold,
    enough_rows,
    enough_weight,
    get_tie_break_key,
    may_use,
    split_gain,
)
from ..state import GrowingNode, GrowthState, SplitInfo
from ..work_queue import empty, length
from .histograms import add_sparse_tile, table_filler, table_sum
from .workspace import MAX_PLANES, THREAD_BITS, THREADS, WARPS, CudaFeatureGroup, CudaWorkspace

AHEAD = 4  # bins that a thread loads at once
SCREEN_MARGIN = 128  # in a float32's last place, and several times an estimate's error
SCREEN_FLOOR = 27 << 23  # the bits of 2^-100: below it, an estimate may have lost a term to underflow
GAIN, PLACE, COLUMN, GRADIENT, HESSIAN = range(5)  # of a thread's best split


def _place(tile: CudaFeatureGroup) -> int:
    """Of this thread's column, within the span."""
    return thread_index() & ((1 << tile.lane_bits) - 1)


def _run_start(tile: CudaFeatureGroup, beyond: int) -> int:
    """Where this thread's bins start or, if ``beyond`` is 1, end."""
    size = ((tile.n_bins << tile.lane_bits) + THREADS - 1) >> THREAD_BITS
    return int32(min(((thread_index() >> tile.lane_bits) + beyond) * size, tile.n_bins))


def _accumulate(
    stage: CudaWorkspace,
    node: GrowingNode,
    tile: CudaFeatureGroup,
    wide: Int64s,
    has_wide: bool,
    sums: Int64s,
    planes: int,
    fitted: int,
) -> None:
    """Writes the node's running sums, and takes them from its sibling's. It leaves ``wide`` zero."""
    growth, lane_bits, lane = stage.growth, tile.lane_bits, thread_index() & (WARP - 1)
    first, stop, place = _run_start(tile, 0), _run_start(tile, 1), _place(tile)
    sparse, paired = tile.first >= growth.data.n_dense, node.sibling != NO_INDEX
    n_in_table = 0 if node.prebuilt or sparse else fitted
    others = growth.histograms[growth.nodes[max(node.sibling, 0)].slot * growth.histogram_size + tile.cell :]
    subtotals = stage.subtotals[block_index() * planes * THREADS :]
    if stage.shares_subtotals:
        subtotals = shared_memory(0, np.int64)[fitted * stage.plane_size >> 1 :]
    before = registers(MAX_PLANES, np.int64)
    values, parents = registers(AHEAD, np.int64), registers(AHEAD, np.int64)
    for plane in unrolled(MAX_PLANES):
        before[plane] = 0
    for base in short_range(first, stop, AHEAD):
        for k in unrolled(AHEAD):
            for plane in unrolled(MAX_PLANES):
                if plane < planes and has_wide and base + k < stop:
                    before[plane] += wide[((base + k) * planes + plane) * WARP + place]
    for plane in unrolled(MAX_PLANES):
        if plane < planes:
            total = before[plane]
            for bin in range(first, stop if plane < n_in_table else first):
                total += table_sum(lane_bits, bin * fitted + plane, plane == 0)
            before[plane] = 0
            for bit in range(lane_bits, 5):  # the warp's other runs of this column
                other = shuffle_xor(total, 1 << bit)
                before[plane] += other if (lane >> bit) & 1 else 0
                total += other
            subtotals[plane * THREADS + thread_index()] = total
    sync_block()
    for plane in short_range(0, planes, 1):
        running = before[0] if plane == 0 else before[1] if plane == 1 else before[2]
        totals, common, rest = subtotals[plane * THREADS + lane :], MAX_BINS, 0
        for warp in unrolled(WARPS):
            running += totals[warp * WARP] if warp < thread_index() >> 5 else 0
        if sparse:  # what the column does not store is in its common bin
            common = growth.data.columns[min(tile.first + place, tile.stop - 1)].default_bin
            rest = node.gradient if plane == 0 else node.hessian if plane == 1 else node.total
            for warp in unrolled(WARPS):
                rest -= totals[warp * WARP]
            running += rest if common < first else 0
        for base in short_range(first, stop, AHEAD):
            start = (base * planes + plane) * WARP + place
            for k in unrolled(AHEAD):
                values[k] = wide[start + k * planes * WARP] if has_wide and base + k < stop else 0
                parents[k] = others[start + k * planes * WARP] if paired and base + k < stop else 0
            for k in unrolled(AHEAD):
                if base + k < stop:
                    cell = start + k * planes * WARP
                    if values[k] != 0:
                        wide[cell] = 0
                    running += values[k] + (rest if base + k == common else 0)
                    if plane < n_in_table:
                        running += table_sum(lane_bits, (base + k) * fitted + plane, plane == 0)
                    sums[cell] = running
                    if paired:
                        others[cell] = parents[k] - running
    sync_block()


def _single(integer: int) -> float:
    """Most GPUs convert 64-bit integers as slowly as they do float64 arithmetic."""
    return float32(int32(integer >> 24)) * 2.0**24 + float32(int32(integer) & 0xFFFFFF)


def _estimate(node: GrowingNode, penalty: float, gradient: int, hessian: int) -> int:
    """The bits of a split's plain score, in float32."""
    left, right = _single(gradient), _single(node.gradient - gradient)
    score = fast_divide(left * left, _single(hessian) + penalty)
    return bits_of_single(score + fast_divide(right * right, _single(node.hessian - hessian) + penalty))


def _update_best_split(
    growth: GrowthState,
    node: GrowingNode,
    which: int,
    place: int,
    gradient: int,
    hessian: int,
    penalty: float,
    best: Int64s,
) -> None:
    tree, monotone = growth.trees[node.tree], growth.data.columns[which].monotone
    raw_gain = split_gain(tree, node, monotone, gradient, hessian, growth.rules.plain != 0)
    gain = float_to_bits(apply_penalty(raw_gain, penalty))
    if gain > best[GAIN] or (gain == best[GAIN] and place < best[PLACE]):
        best[GAIN], best[PLACE], best[COLUMN], best[GRADIENT], best[HESSIAN] = (
            gain,
            place,
            which,
            gradient,
            hessian,
        )


def _scan(
    growth: GrowthState,
    node: GrowingNode,
    tile: CudaFeatureGroup,
    sums: Int64s,
    planes: int,
    exact: bool,
    floor: int,
    best: Int64s,
) -> int:
    """Returns this thread's highest estimate. If ``exact``, offers the splits that reach the floor."""
    which = tile.first + _place(tile)
    tree, column = growth.trees[node.tree], growth.data.columns[which]
    first, stop = max(_run_start(tile, 0), 1), min(_run_start(tile, 1), int32(column.n_bins))
    penalty, peak = float32(tree.reg_lambda), 0
    for missing_left in range(2 if sums[WARP] != 0 else 1):
        less = missing_left - 1
        less_gradient, less_hessian = sums[0] & less, sums[WARP] & less
        less_count = sums[(planes - 1) * WARP] & less
        for base in short_range(first, stop, 1 if exact else AHEAD):
            for k in unrolled(AHEAD):
                if exact and k > 0:
                    break
                bin = min(base + k, stop - 1)
                cell = sums[bin * planes * WARP :]
                gradient, hessian = cell[0] - less_gradient, cell[WARP] - less_hessian
                allowed = enough_weight(tree, node, hessian)
                if planes == 3:
                    allowed &= enough_rows(growth, node, cell[2 * WARP] - less_count)
                estimate = _estimate(node, penalty, gradient, hessian)
                peak = max(peak, estimate if allowed else 0)
                if exact and allowed and estimate >= floor:
                    _update_best_split(
                        growth,
                        node,
                        which,
                        get_tie_break_key(column, missing_left, bin),
                        gradient,
                        hessian,
                        0.0,
                        best,
                    )
    return peak


def _of_level(sums: Int64s, level: int, planes: int) -> int:
    return sums[level * planes * WARP] - (sums[(level - 1) * planes * WARP] if level else 0)


def _scan_levels(
    growth: GrowthState,
    node: GrowingNode,
    which: int,
    sums: Int64s,
    planes: int,
    keys: Float64s,
    best: Int64s,
) -> None:
    """A warp tries each level of a category as the last to go left."""
    column, lane = growth.data.columns[which], thread_index() & (WARP - 1)
    penalty = compute_category_penalty(growth, node, column, sums, planes * WARP, WARP)
    if penalty == INFINITY:
        return
    for level in range(lane, column.n_bins, WARP):
        keys[level] = category_key(
            node, column, _of_level(sums, level, planes), _of_level(sums[WARP:], level, planes)
        )
    sync_warp()
    for level in range(lane, column.n_bins, WARP):
        key, gradient, hessian, count = keys[level], 0, 0, 0
        for other in range(column.n_bins):
            left = -1 if sorts_before(keys[other], other, key, level) else 0
            gradient += _of_level(sums, other, planes) & left
            hessian += _of_level(sums[WARP:], other, planes) & left
            count += _of_level(sums[2 * WARP :], other, planes) & left if planes == 3 else 0
        if key != ABSENT and (planes == 2 or enough_rows(growth, node, count)):
            _update_best_split(
                growth, node, which, get_tie_break_key(column, 0, level), gradient, hessian, penalty, best
            )


def _search(
    stage: CudaWorkspace, index: int, tile: CudaFeatureGroup, sums: Int64s, planes: int, result: SplitInfo
) -> None:
    growth, lane, scratch = stage.growth, _place(tile), shared_memory(0, np.int64)
    node, columns, best = growth.nodes[index], growth.data.columns, registers(5, np.int64)
    best[GAIN], best[PLACE], best[COLUMN], best[GRADIENT], best[HESSIAN] = 0, 0, 0, 0, 0
    numeric = tile.first + lane < tile.stop and not columns[tile.first + lane].is_category
    numeric = numeric and may_use(growth, index, tile.first + lane)
    floor, peak = 0, 0
    if growth.rules.plain:
        # Only splits whose estimates are near the best need their exact gain.
        peak = _scan(growth, node, tile, sums[lane:], planes, False, 0, best) if numeric else 0
        floor = block_reduce(peak, False, scratch) - SCREEN_MARGIN
        floor = floor if floor > SCREEN_FLOOR else 0
    if numeric and peak >= floor:
        _scan(growth, node, tile, sums[lane:], planes, True, floor, best)
    keys = stage.keys[block_index() * stage.plane_size :]
    for place in range(thread_index() >> 5, tile.stop - tile.first, WARPS):
        if columns[tile.first + place].is_category and may_use(growth, index, tile.first + place):
            _scan_levels(
                growth, node, tile.first + place, sums[place:], planes, keys[place * tile.n_bins :], best
            )
    gain = block_reduce(best[GAIN], False, scratch)
    winner = -block_reduce(-best[PLACE] if best[GAIN] == gain else -1 << 62, False, scratch)
    if thread_index() == 0:
        result.gain = bits_to_float(gain)
    if gain > 0 and best[GAIN] == gain and best[PLACE] == winner:
        column, place = columns[best[COLUMN]], best[COLUMN] - tile.first
        result.column, result.bin, result.missing_left = best[COLUMN], winner & 255, winner & 256 != 0
        if column.is_category:
            result.gradient, result.hessian = best[GRADIENT], best[HESSIAN]
            describe_categories(result, node, keys[place * tile.n_bins :], column.n_bins)
        else:
            describe_threshold(result, node, sums[place:], planes * WARP, WARP, column.n_bins)
    sync_block()


@functools.cache
def search_kernel(planes: int, fitted: int) -> Callable[..., None]:
    fill_table = table_filler(planes, fitted)

    @name_specialization(f"{planes}_{fitted}")
    def search(stage: CudaWorkspace, first: int, stop: int) -> None:
        growth, own = stage.growth, block_index() * planes * stage.plane_size
        empty(growth.partition_queue)
        for item in range(block_index(), length(growth.evaluate_queue) * growth.n_spans, grid_size()):
            entry, span = item // growth.n_spans, item % growth.n_spans
            index, tile = growth.evaluate_queue.entries[entry].node, stage.spans[span]
            node = growth.nodes[index]
            pooled = growth.histograms[tile.cell :]
            sums = (
                stage.private[own:] if node.slot == NO_INDEX else pooled[node.slot * growth.histogram_size :]
            )
            wide, has_wide = stage.carries[own:], True
            if node.prebuilt:
                wide = stage.built[(node.prebuilt - 1) * growth.histogram_size + tile.cell :]
            else:
                if tile.first < growth.data.n_dense:
                    has_wide = fill_table(stage, node, tile, 0, node.count, wide)
                else:
                    add_sparse_tile(growth, node, tile, wide)
                has_wide = sync_any(has_wide)
            _accumulate(stage, node, tile, wide, has_wide, sums, planes, fitted)
            for turn in range(1 if node.sibling == NO_INDEX else 2):
                if turn:
                    index, sums = (
                        node.sibling,
                        pooled[growth.nodes[node.sibling].slot * growth.histogram_size :],
                    )
                _search(
                    stage,
                    index,
                    tile,
                    sums,
                    planes,
                    growth.candidates[(2 * entry + turn) * growth.n_spans + span],
                )

    return search
