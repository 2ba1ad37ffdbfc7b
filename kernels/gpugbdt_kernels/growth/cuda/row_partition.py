"""Partitions row indices on a GPU: into the roots, and from each split node to its children.

The layout of ``GrowthState.rows`` is that of ``growth.cpu.row_partition``, which has an example. Warps work
independently on equal ranges of the queue's rows. A warp holds up to ``AHEAD * WARP`` indices in registers,
reserves space for them with one atomic addition, and computes each lane's position from a ballot.
A root without row sampling has no stored indices: its position ``i`` is row ``i``.
"""

import numpy as np

from ...binning.binned_matrix import sparse_bin
from ...common.bitset import has_bit
from ...common.constants import NO_INDEX
from ...compiler.cuda.device_functions import warp_reduce
from ...language.cuda_intrinsics import (
    WARP,
    ballot,
    block_index,
    block_size,
    count_bits,
    from_first_lane,
    grid_size,
    int32,
    kept,
    read_near,
    read_only,
    registers,
    thread_index,
    unrolled,
)
from ...language.intrinsics import (
    accumulate_into,
    atomic_add,
    get_field_pointer,
    grid_y_range,
    int64,
    reduce_add,
)
from ...objectives.gradient_quantization import unpack_gradient, unpack_hessian
from ..category_penalty import square_gradient
from ..expansion import get_alternate_offset, is_sampled, row_key, samples_rows
from ..split_gain import goes_left, passes
from ..state import GrowingNode, GrowthState
from ..work_queue import empty, entry_at, total_rows

AHEAD = 16  # rows that a lane moves for each claim of room
MIN_WARP_ROWS = 4 * WARP  # claims on one node take turns, so very small ones cost more than they save


def has_list(growth: GrowthState, node: GrowingNode) -> bool:
    """A root of all the rows needs none, which saves writing it and reading it twice."""
    return node.depth > 0 or samples_rows(growth)


def row_at(growth: GrowthState, node: GrowingNode, position: int) -> int:
    if has_list(growth, node):
        position = int64(growth.rows[node.start + position])
    return position


def _warp_start(n_items: int, beyond: int) -> int:
    """Where this warp's even share of the items starts or, if ``beyond`` is 1, ends."""
    n_warps = grid_size() * block_size() >> 5
    size = max((n_items // n_warps + WARP) & -WARP, MIN_WARP_ROWS)
    return min(((block_index() * block_size() + thread_index() >> 5) + beyond) * size, n_items)


def _claim(node: GrowingNode, n_left: int, n_right: int) -> int:
    before = 0
    if thread_index() & (WARP - 1) == 0:
        before = atomic_add(get_field_pointer(node, "moved"), (n_right << 32) + n_left)
    return from_first_lane(before)


def sample_rows(growth: GrowthState, first: int, stop: int) -> None:
    """Lists and sums each root's sampled rows."""
    lane, key, n_sampled = thread_index() & (WARP - 1), row_key(growth), 0
    start, end = _warp_start(stop, 0), _warp_start(stop, 1)
    for row in range(start + lane, end, WARP):
        n_sampled += is_sampled(growth, key, row)
    n_sampled = warp_reduce(n_sampled, True)
    for tree in grid_y_range(growth.n_trees):
        root, pairs = growth.nodes[tree], growth.pairs[tree * stop :]
        rows, place, gradient, hessian = growth.rows[root.start :], _claim(root, n_sampled, 0), 0, 0
        for base in range(start, end, WARP):
            taken = base + lane < end and is_sampled(growth, key, base + lane)
            votes = ballot(taken)
            if taken:
                rows[place + count_bits(votes & ((1 << lane) - 1))] = base + lane
                gradient += unpack_gradient(read_only(pairs, base + lane))
                hessian += unpack_hessian(read_only(pairs, base + lane))
            place += count_bits(votes)
        reduce_add(get_field_pointer(root, "gradient"), gradient)
        reduce_add(get_field_pointer(root, "hessian"), hessian)


def _move(growth: GrowthState, node: GrowingNode, first: int, n_rows: int) -> None:
    data, split, lane = growth.data, node.split, int32(thread_index() & (WARP - 1))
    rows, column_bins = (
        growth.rows[node.start + first + lane :],
        kept(data.dense_bins[split.column * data.n_rows :]),
    )
    held, bins = registers(AHEAD, np.int32), registers(AHEAD, np.int32)
    n_held, sides = (n_rows - lane + WARP - 1) >> 5, int32(0)
    if has_list(growth, node):
        for k in unrolled(AHEAD):
            held[k] = read_only(rows, k * WARP) if k < n_held else 0
    else:
        for k in unrolled(AHEAD):
            held[k] = first + lane + k * WARP if k < n_held else 0
    if split.column < data.n_dense and split.bin != NO_INDEX:
        last_left, missing_left = int32(split.bin), int32(split.missing_left)
        for k in unrolled(AHEAD):
            bins[k] = read_near(column_bins, held[k])
        for k in unrolled(AHEAD):
            sides |= int32(passes(last_left, missing_left, int32(bins[k]))) << k
    elif split.column < data.n_dense:
        for k in unrolled(AHEAD):
            sides |= int32(has_bit(split.categories, read_near(column_bins, held[k]))) << k
    else:
        for turn in range(n_held):
            row = row_at(growth, node, first + lane + turn * WARP)
            sides |= int32(goes_left(split, sparse_bin(data, split.column, row)) << turn)
    sides &= (1 << n_held) - 1
    n_left = int32(warp_reduce(count_bits(sides), True))
    before, target = (
        _claim(node, int64(n_left), int64(n_rows - n_left)),
        kept(growth.rows[get_alternate_offset(growth, node.start) :]),
    )
    left, right = int32(before), int32(node.count - (before >> 32)) - n_rows + n_left + lane
    for k in unrolled(AHEAD):
        if k * WARP >= n_rows:
            break
        votes = int32(ballot((sides >> k) & 1))
        ahead, gone_left = int32(count_bits(votes & ~(-1 << lane))), int32(count_bits(votes))
        if k < n_held:
            target[left + ahead if (sides >> k) & 1 else right - ahead] = held[k]
        left, right = left + gone_left, right + WARP - gone_left


def partition(growth: GrowthState, first: int, stop: int) -> None:
    empty(growth.evaluate_queue)
    empty(growth.histogram_queue)
    work = growth.partition_queue
    position, end = _warp_start(total_rows(work), 0), _warp_start(total_rows(work), 1)
    index = entry_at(work, position, 1)
    while position < end:
        node, start = growth.nodes[work.entries[index].node], position - work.entries[index].offset
        n_rows = min(min(end - position, node.count - start), AHEAD * WARP)
        _move(growth, node, start, int32(n_rows))
        position += n_rows
        index += start + n_rows == node.count


def sum_squared_gradients(growth: GrowthState, first: int, stop: int) -> None:
    """Sets ``squared_gradient`` of the nodes in ``evaluate_queue``. Warps take even shares of their rows."""
    work = growth.evaluate_queue
    lane = thread_index() & (WARP - 1)
    position = _warp_start(total_rows(work), 0)
    end = _warp_start(total_rows(work), 1)
    while position < end:
        entry = work.entries[entry_at(work, position, 1)]
        node = growth.nodes[entry.node]
        pairs = growth.pairs[node.tree * growth.data.n_rows :]
        start = position - entry.offset
        row_count = min(end - position, node.count - start)
        total = 0
        for index in range(start + lane, start + row_count, WARP):
            total += square_gradient(read_only(pairs, row_at(growth, node, index)))
        total = warp_reduce(total, True)
        if lane == 0:
            accumulate_into(get_field_pointer(node, "squared_gradient"), total)
        position += row_count
