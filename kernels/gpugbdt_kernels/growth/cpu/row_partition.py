"""Partitions row indices on the CPU: into the roots, and from each split node to its children.

``GrowthState.rows`` has two halves. A node's row indices are ``rows[start : start + count]``, and its
children get the same range of the other half: the left child from its start, and the right child from its
end. Each chunk of rows reserves space at both ends with one atomic addition to ``GrowingNode.moved``, which
packs the counts as ``right << 32 | left``::

    parent:          3 5 6 8 9       rows 5 and 8 go left
    other half:      5 8 | 3 6 9     moved = 3 << 32 | 2

The order of rows within a child depends on scheduling. No result does, since all sums are integers.
"""

from ...binning.binned_matrix import MAX_BINS, get_column_bins, get_row_stride, sparse_bin
from ...cpu_intrinsics.scalar import count_bits, opaque, prefetch, reorder_eight
from ...language.intrinsics import atomic_add, device_function, get_field_pointer, inline
from ...language.structs import Bytes, Int32s
from ...objectives.gradient_quantization import unpack_gradient, unpack_hessian
from ..category_penalty import square_gradient
from ..expansion import get_alternate_offset, is_sampled, row_key
from ..split_gain import goes_left
from ..state import GrowingNode, GrowthState
from ..work_queue import entry_at
from .workspace import MOVE_ROWS, CpuWorkspace

PREFETCH_ROWS = 32


@device_function
def _deliver(node: GrowingNode, moving: Int32s, n_rows: int, n_left: int, target: Int32s, size: int) -> None:
    """Claims room at both ends of the target, and copies a split run of rows there."""
    n_right = n_rows - n_left
    before = atomic_add(get_field_pointer(node, "moved"), (n_right << 32) + n_left)
    left, right = target[before & 0xFFFFFFFF :], target[size - (before >> 32) - n_right :]
    for i in range(n_left):
        left[i] = moving[i]
    for i in range(n_right):
        right[i] = moving[n_left + i]


def list_rows(work: CpuWorkspace, first: int, stop: int, thread: int) -> None:
    """Gives each root every row."""
    for tree in range(work.growth.n_trees):
        rows = work.growth.rows[work.growth.nodes[tree].start :]
        for row in range(first, stop):
            rows[row] = row


def sample_rows(work: CpuWorkspace, first: int, stop: int, thread: int) -> None:
    """Lists and sums each root's sampled rows. Those that are not sampled follow the others."""
    growth, moving = work.growth, work.moving[thread * MOVE_ROWS :]
    key, size = row_key(growth), growth.data.n_rows
    for start in range(first, stop, MOVE_ROWS):
        n_rows, n_left = min(MOVE_ROWS, stop - start), 0
        for i in range(n_rows):
            moving[n_left], moving[n_rows - 1 - i + n_left] = start + i, start + i
            n_left += is_sampled(growth, key, start + i)
        for tree in range(growth.n_trees):
            root, pairs = growth.nodes[tree], growth.pairs[tree * size :]
            gradient, hessian = 0, 0
            for i in range(n_left):
                gradient += unpack_gradient(pairs[moving[i]])
                hessian += unpack_hessian(pairs[moving[i]])
            _deliver(root, moving, n_rows, n_left, growth.rows[root.start :], size)
            atomic_add(get_field_pointer(root, "gradient"), gradient)
            atomic_add(get_field_pointer(root, "hessian"), hessian)


@inline
def sides_of(work: CpuWorkspace, node: GrowingNode, thread: int) -> Bytes:
    """A table of 1 for each bin that goes left."""
    sides = work.sides[thread * MAX_BINS :]
    for bin in range(work.growth.data.columns[node.split.column].n_bins):
        sides[bin] = goes_left(node.split, bin)
    return sides


@device_function
def split_rows(
    work: CpuWorkspace, node: GrowingNode, first: int, n_rows: int, target: Int32s, thread: int
) -> int:
    """Fills the target with left rows from its start and right rows from its end. Returns the left count."""
    data, column = work.growth.data, node.split.column
    rows, sides = work.growth.rows[node.start + first :], sides_of(work, node, thread)
    # Each row is written to both ends and only one end advances, which leaves no branch to mispredict.
    n_left, last = 0, n_rows - 1
    if column >= data.n_dense:
        for i in range(n_rows):
            target[n_left], target[last - i + n_left] = rows[i], rows[i]
            n_left += sides[sparse_bin(data, column, rows[i])]
        return n_left
    column_bins, stride = get_column_bins(data, column), get_row_stride(data, column)
    if data.in_blocks:  # nearly every row is then in a cache line of its own
        for i in range(n_rows):
            prefetch(column_bins, rows[min(i + 2 * PREFETCH_ROWS, last)] * stride)
            row = rows[i]
            side = sides[column_bins[row * stride]]
            target[n_left], target[last - i + n_left] = row, row
            n_left += side
        return n_left
    # Eight rows go to both ends at once, while the ends are too far apart for the two writes to meet.
    n_bulk = max(n_rows - 8, 0) & -8
    for i in range(0, n_bulk, 8):
        ways = 0
        for place in range(8):
            ways = opaque(2 * ways + sides[column_bins[rows[i + place]]])
        reorder_eight(rows[i:], work.orders[8 * ways :], target[n_left:], target[last - 7 - i + n_left :])
        n_left += count_bits(ways)
    for i in range(n_bulk, n_rows):
        row = rows[i]
        side = sides[column_bins[row]]
        target[n_left], target[last - i + n_left] = row, row
        n_left += side
    return n_left


def partition(work: CpuWorkspace, first: int, stop: int, thread: int) -> None:
    """An item is one row of a node that is splitting."""
    growth, moving = work.growth, work.moving[thread * MOVE_ROWS :]
    while first < stop:
        entry = growth.partition_queue.entries[entry_at(growth.partition_queue, first, 1)]
        node, start = growth.nodes[entry.node], first - entry.offset
        n_rows = min(stop - first, node.count - start, MOVE_ROWS)
        n_left = split_rows(work, node, start, n_rows, moving, thread)
        _deliver(
            node, moving, n_rows, n_left, growth.rows[get_alternate_offset(growth, node.start) :], node.count
        )
        first += n_rows


@device_function
def add_squared_gradients(growth: GrowthState, node: GrowingNode, first: int, stop: int) -> None:
    """Adds the rows from position ``first`` to ``stop`` of a node to its ``squared_gradient``."""
    rows = growth.rows[node.start :]
    pairs = growth.pairs[node.tree * growth.data.n_rows :]
    total = 0
    for position in range(first, stop):
        total += square_gradient(pairs[rows[position]])
    atomic_add(get_field_pointer(node, "squared_gradient"), total)


def sum_squared_gradients(growth: GrowthState, first: int, stop: int) -> None:
    """An item is one row of a node in ``evaluate_queue``."""
    while first < stop:
        entry = growth.evaluate_queue.entries[entry_at(growth.evaluate_queue, first, 1)]
        node = growth.nodes[entry.node]
        start = first - entry.offset
        row_count = min(stop - first, node.count - start)
        add_squared_gradients(growth, node, start, start + row_count)
        first += row_count
