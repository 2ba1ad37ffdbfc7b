"""Adds the trees that have just been grown to a data set's margins, in the quickest of three ways.

A small tree is *swept*: every split is tested on all of a tile's rows, 64 at a time, which reads memory in
order. A larger one uses the lists of rows that its growth left behind. Rows that are on no list walk down it.
"""

from ...binning.binned_matrix import BinnedMatrix, get_column_bins, get_row_stride, sparse_bin
from ...common.constants import NO_INDEX
from ...cpu_intrinsics.scalar import prefetch
from ...cpu_intrinsics.simd_uint8 import (
    VECTOR_BYTES,
    bit_at,
    load_vector,
    spread,
    store_vector,
    where_above,
    where_equal,
)
from ...language.intrinsics import device_function, inline
from ...language.structs import Bytes, Float64s, KernelArgs
from ..margin_update import find_leaf
from ..state import GrowingNode, GrowthState
from .row_partition import PREFETCH_ROWS, sides_of
from .workspace import MAX_LABELS, SWEEP_ROWS, CpuWorkspace

LISTED_STEPS = 256  # a sweep of more steps than this is slower than the lists
WALKED_STEPS = 1024


class MarginUpdateArgs(KernelArgs):
    work: CpuWorkspace
    data: BinnedMatrix
    margins: Float64s  # (n_outputs, n_rows)
    listed: bool  # these are the rows that the trees grew from
    most_leaves: int  # of a tree
    n_parts: int


@inline
def _is_worth_sweeping(args: MarginUpdateArgs) -> bool:
    growth, data, steps = args.work.growth, args.data, 0
    n_nodes = growth.progress[0].n_nodes
    if data.in_blocks or min(args.most_leaves, (n_nodes + 1) >> 1) > MAX_LABELS:
        return False
    for index in range(n_nodes):
        node = growth.nodes[index]
        if node.left != 0:
            if node.split.column >= data.n_dense:
                return False
            steps += 1 if node.split.bin != NO_INDEX else 2 + (data.columns[node.split.column].n_bins >> 3)
    every_row_listed = args.listed and growth.nodes[0].count == data.n_rows
    return steps <= growth.n_trees * (LISTED_STEPS if every_row_listed else WALKED_STEPS)


@inline
def _relabel(
    node: GrowingNode, bins: Bytes, n_bins: int, labels: Bytes, n_rows: int, old: int, new: int
) -> None:
    """Of the rows that have the old label, gives the new one to those that go right."""
    # Bin 255 is above any threshold that sends missing values left.
    last, also_right, bits = node.split.bin, 255 * node.split.missing_left, node.split.categories
    if last != NO_INDEX:
        for row in range(0, n_rows, VECTOR_BYTES):
            prefetch(bins, row + SWEEP_ROWS)
            here, before = load_vector(bins, row), load_vector(labels, row)
            after = where_equal(here, also_right, where_above(here, last, old, new), new)
            store_vector(labels, row, where_equal(before, old, before, after))
        return
    for row in range(0, n_rows, VECTOR_BYTES):
        here, before, byte = load_vector(bins, row), load_vector(labels, row), spread(bits[0])
        for level in range(8, n_bins, 8):
            byte = where_above(here, level - 1, byte, bits[level >> 6] >> (level & 63))
        after = where_equal(bit_at(byte, here), 0, old, new)
        store_vector(labels, row, where_equal(before, old, before, after))


@device_function
def _sweep(
    args: MarginUpdateArgs, tree: int, start: int, n_rows: int, margins: Float64s, thread: int
) -> None:
    """A left child keeps its parent's label, and a right one takes the next that is free."""
    work, data = args.work, args.data
    labels, values = work.labels[thread * SWEEP_ROWS :], work.values[thread * MAX_LABELS :]
    holders, n_labels, label = work.holders[thread * MAX_LABELS :], 1, 0
    for row in range(n_rows):
        labels[row] = 0
    holders[0] = tree
    while label < n_labels:
        node = work.growth.nodes[holders[label]]
        if node.left == 0:
            values[label] = node.value
            label += 1
        else:
            column = node.split.column
            bins = data.dense_bins[column * data.n_rows + start :]
            _relabel(node, bins, data.columns[column].n_bins, labels, n_rows, label, n_labels)
            holders[label], holders[n_labels] = node.left, node.left + 1
            n_labels += 1
    for row in range(n_rows):
        margins[start + row] += values[labels[row]]


@device_function
def _walk(growth: GrowthState, data: BinnedMatrix, tree: int, row: int, margins: Float64s) -> None:
    margins[row] += growth.nodes[find_leaf(growth, growth.routes, data, tree, row)].value


@inline
def _add_listed(args: MarginUpdateArgs, index: int, first: int, stop: int, thread: int) -> None:
    growth, data, node = args.work.growth, args.data, args.work.growth.nodes[index]
    margins, rows = args.margins[growth.trees[node.tree].output * data.n_rows :], growth.rows[node.start :]
    if index < growth.n_trees:
        n_out = data.n_rows - node.count
        for i in range(node.count + n_out * first // args.n_parts, node.count + n_out * stop // args.n_parts):
            _walk(growth, data, index, rows[i], margins)
    if node.count == 0 or node.is_speculative or (node.left != 0 and growth.nodes[node.left].total != 0):
        return
    start, end = node.count * first // args.n_parts, node.count * stop // args.n_parts
    if node.left == 0:
        value = node.value
        for i in range(start, end):
            prefetch(margins, rows[min(i + PREFETCH_ROWS, end - 1)])
            margins[rows[i]] += value
        return
    # The last split of a branch has left its rows in place.
    sides, column = sides_of(args.work, node, thread), node.split.column
    dense = min(column, data.n_dense - 1)
    column_bins, stride = get_column_bins(data, dense), get_row_stride(data, dense)
    for i in range(start, end):
        ahead, row = rows[min(i + PREFETCH_ROWS, end - 1)], rows[i]
        prefetch(margins, ahead)
        if data.in_blocks:
            prefetch(column_bins, ahead * stride)
        bin = column_bins[row * stride] if column < data.n_dense else sparse_bin(data, column, row)
        margins[row] += growth.nodes[node.left + 1 - sides[bin]].value


def update_margins(args: MarginUpdateArgs, first: int, stop: int, thread: int) -> None:
    """An item is one part of the rows, or of every list of them."""
    growth, data, sweeping = args.work.growth, args.data, _is_worth_sweeping(args)
    if args.listed and not sweeping:
        for index in range(growth.progress[0].n_nodes):
            _add_listed(args, index, first, stop, thread)
        return
    end = data.n_rows if stop == args.n_parts else (data.n_rows * stop // args.n_parts) & -VECTOR_BYTES
    for start in range((data.n_rows * first // args.n_parts) & -VECTOR_BYTES, end, SWEEP_ROWS):
        n_rows = min(SWEEP_ROWS, end - start)
        n_swept = n_rows & -VECTOR_BYTES if sweeping else 0
        for tree in range(growth.n_trees):
            margins = args.margins[growth.trees[tree].output * data.n_rows :]
            if n_swept:
                _sweep(args, tree, start, n_swept, margins, thread)
            for row in range(start + n_swept, start + n_rows):
                _walk(growth, data, tree, row, margins)
