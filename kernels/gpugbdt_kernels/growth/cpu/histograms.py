"""Builds histograms on the CPU: the sums of gradients and hessians for each bin of each column.

Rows are first added to the thread's own scratch bins, from a dense block, from row lists or from a sparse
panel. A scratch bin is two int64s, so one 16-byte addition updates it: the gradient, and the hessian with the
row count in its low ``COUNT_BITS``. ``flush`` converts scratch bins to a histogram, and leaves them zero.

A histogram is cumulative. A column's part starts at ``Column.cell``, and has ``n_bins`` gradient sums, then
``n_bins`` hessian sums, then ``n_bins`` counts if ``TreeParams.counted``. Bin 0 holds the missing values::

    rows as (bin, gradient, hessian):  (0, 4, 1)  (1, -2, 1)  (2, 5, 2)  (1, -1, 1)
    histogram of the column:           4  1  6 | 1  3  5

So the last entry of each channel is the node's total. All sums are integers, and do not depend on the order
of rows or on the number of threads.
"""

from ...binning.binned_matrix import Column, panel_starts
from ...cpu_intrinsics.scalar import prefetch, yield_processor
from ...language.intrinsics import atomic_swap, device_function, inline
from ...language.structs import Int64s
from ..split_gain import in_tree_sample
from ..state import GrowingNode
from ..work_queue import entry_at
from .dense_histogram import add_block
from .histogram_bin import (
    COUNT_BITS,
    COUNT_MASK,
    add_cell,
    cell_of,
    last_sum,
    make_cell,
    no_sums,
    put_eight,
    store_cell,
    take_eight,
)
from .sparse_histogram import add_lists, add_short_lists, is_listed
from .workspace import TILE_ROWS, CpuFeatureGroup, CpuWorkspace, get_histogram_bins

RUN_ROWS = (1 << COUNT_BITS) - TILE_ROWS
PREFETCH_ROWS = 24
UNTOUCHED, LOCKED, FILLED = 0, 1, 2


@device_function
def list_active(work: CpuWorkspace, node: GrowingNode, span: CpuFeatureGroup, thread: int) -> int:
    """Lists the span's columns that will be summed, and returns how many there are."""
    growth, active = work.growth, work.active[thread * work.widest :]
    n_active, mask = 0, 0
    for lane in range(span.n_lanes):
        bundle, sampled = work.bundles[span.first_lane + lane], False
        for position in range(bundle.first, bundle.stop):
            active[n_active + position - bundle.first] = work.members[position]
            sampled |= in_tree_sample(growth, growth.trees[node.tree], work.members[position])
        if sampled:
            n_active += bundle.stop - bundle.first
            mask |= 1 << lane
    work.masks[8 * thread] = mask
    for position in range(span.first, 0 if span.n_lanes else span.stop):
        active[n_active] = work.members[position]
        n_active += 1
    return n_active


@inline
def add_entries(
    work: CpuWorkspace,
    node: GrowingNode,
    span: CpuFeatureGroup,
    first: int,
    stop: int,
    marking: bool,
    thread: int,
) -> None:
    marks = work.marks[4 * thread * work.widest :]
    growth, cells = work.growth, work.cells[thread * work.cells_size :]
    entries, starts, rows = (
        growth.data.entries,
        panel_starts(growth.data, span.first),
        growth.rows[node.start :],
    )
    pairs = growth.pairs[node.tree * growth.data.n_rows :]
    for i in range(first, stop):
        ahead = rows[min(i + PREFETCH_ROWS, stop - 1)]
        prefetch(starts, ahead)
        prefetch(pairs, ahead)
        prefetch(entries, starts[rows[min(i + PREFETCH_ROWS // 2, stop - 1)]])
        row = rows[i]
        cell = cell_of(pairs[row])
        for place in range(starts[row], starts[row + 1]):
            entry = entries[place]
            add_cell(cells, work.cell_starts[entry >> 8] + 2 * (entry & 255), cell)
            if marking:
                marks[(entry >> 6) - 4 * span.first] |= 1 << (entry & 63)


@device_function
def add_rows(
    work: CpuWorkspace, node: GrowingNode, span: CpuFeatureGroup, first: int, stop: int, thread: int
) -> None:
    """Adds at most RUN_ROWS of a node's rows to the thread's cells, for the columns in hand."""
    if span.n_lanes:
        add_block(work, node, span, first, stop, thread)
    elif is_listed(work, span) and span.width:
        add_short_lists(work, node, span, first, stop, thread)
    elif is_listed(work, span):
        add_lists(work, node, span, first, stop, thread)
    else:
        add_entries(work, node, span, first, stop, False, thread)


@inline
def _flush(cells: Int64s, sums: Int64s, n_bins: int, counted: bool, adding: bool) -> None:
    hessians, counts, running = sums[n_bins:], sums[2 * n_bins :], no_sums()
    for bin in range(0, n_bins & -8, 8):
        running = take_eight(cells, 2 * bin, running)
        put_eight(sums, bin, running, 0, adding)
        put_eight(hessians, bin, running, 1, adding)
        if counted:
            put_eight(counts, bin, running, 2, adding)
    gradient, packed = last_sum(running, 0), last_sum(running, 1)
    for bin in range(n_bins & -8, n_bins):
        gradient += cells[2 * bin]
        packed += cells[2 * bin + 1]
        store_cell(cells, 2 * bin, make_cell(0, 0))
        sums[bin] = gradient + (sums[bin] if adding else 0)
        hessians[bin] = (packed >> COUNT_BITS) + (hessians[bin] if adding else 0)
        if counted:
            counts[bin] = (packed & COUNT_MASK) + (counts[bin] if adding else 0)


@device_function
def flush(cells: Int64s, sums: Int64s, n_bins: int, counted: bool, adding: bool) -> None:
    """Writes or adds one column's cells to its running sums, and clears the cells."""
    if adding:
        _flush(cells, sums, n_bins, counted, True)
    else:
        _flush(cells, sums, n_bins, counted, False)


@device_function
def add_unstored(node: GrowingNode, column: Column, sums: Int64s, counted: bool) -> None:
    """Completes a sparse or listed column's running sums: the rest of the node is in its common bin."""
    for plane in range(3 if counted else 2):
        running = sums[plane * column.n_bins :]
        rest = (node.gradient if plane == 0 else node.hessian if plane == 1 else node.total) - running[
            column.n_bins - 1
        ]
        for bin in range(column.default_bin, column.n_bins):
            running[bin] += rest


def build(work: CpuWorkspace, first: int, stop: int, thread: int) -> None:
    """Sums the prebuilt nodes. An item is one row of one span, and the order is node, span, row."""
    growth = work.growth
    while first < stop:
        entry = entry_at(growth.histogram_queue, first, growth.n_spans)
        node = growth.nodes[growth.histogram_queue.entries[entry].node]
        offset = first - growth.histogram_queue.entries[entry].offset * growth.n_spans
        span, start = work.spans[offset // node.count], offset % node.count
        n_rows = min(stop - first, node.count - start, RUN_ROWS)
        first += n_rows
        n_active = list_active(work, node, span, thread)
        if n_active:
            add_rows(work, node, span, start, start + n_rows, thread)
        for turn in range(n_active):
            place = (turn + 5 * thread) % n_active  # threads that finish together start at different locks
            index = work.active[thread * work.widest + place]
            column, lock = growth.data.columns[index], work.locks[entry * growth.data.n_columns + index :]
            state = atomic_swap(lock, LOCKED)
            while state == LOCKED:
                yield_processor()
                state = atomic_swap(lock, LOCKED)
            sums = growth.histograms[node.slot * growth.histogram_size + column.cell :]
            flush(
                get_histogram_bins(work, index, thread),
                sums,
                column.n_bins,
                growth.rules.counted != 0,
                state == FILLED,
            )
            atomic_swap(lock, FILLED)
