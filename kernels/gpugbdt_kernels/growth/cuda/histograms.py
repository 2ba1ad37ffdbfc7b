"""Sums gradients by bin, in a table of 32-bit words in shared memory.

Four lanes share a row, and each loads eight of its bytes. The warp's eight rows take their bytes in different
orders, so that no two lanes ever add to one column:

    lanes 0 to 3, first row:   bytes 0 1 2 3 4 5 6 7
    lanes 4 to 7, second row:  bytes 1 0 3 2 5 4 7 6   and so on

A narrower tile has fewer lanes a row, and its columns repeat across the table. Only the gradients' words are
signed. A word that overflows sends 2^32 to a 64-bit table in global memory.
"""

import functools
from collections.abc import Callable

import numpy as np

from ...binning.binned_matrix import MAX_BINS, first_entry, panel_starts
from ...language.cuda_intrinsics import (
    WARP,
    add_word,
    block_index,
    byte_of,
    byte_permute,
    grid_size,
    int32,
    kept,
    lowest_bit,
    read_near,
    read_row,
    registers,
    shared_address,
    shared_memory,
    short_range,
    shuffle_xor,
    sum_carries,
    sync_block,
    thread_index,
    unrolled,
)
from ...language.intrinsics import accumulate_into, grid_y_range, int64, name_specialization, thread_range
from ...language.structs import Int32s, Int64s
from ...objectives.gradient_quantization import unpack_gradient, unpack_hessian
from ..state import GrowingNode, GrowthState
from ..work_queue import entry_at, total_rows
from .row_partition import has_list, row_at
from .workspace import THREADS, CudaFeatureGroup, CudaWorkspace

AHEAD = 4  # rows that a lane has in flight
MIN_BLOCK_ROWS = 1024  # fewer are not worth clearing and flushing a table for
PLANE_BYTES = 4 * WARP
LARGEST_WORD = 2**31 - 1


def _number(rows: Int32s, listed: bool, position: int) -> int:
    return int32(read_near(rows, position)) if listed else int32(position)


def _adder(planes: int, fitted: int, only_counts: bool) -> Callable[..., bool]:
    """``planes`` are in the histogram, and ``fitted`` of them in shared memory."""

    def add_four(word: int, pair: int, half: int, banks: Int32s, wide: Int64s, lane_mask: int) -> bool:
        """Adds a row to the bins of four columns, and says whether that carried."""
        gradient, hessian = int32(unpack_gradient(pair)), int32(unpack_hessian(pair))
        sign, room, carried = gradient >> 31, LARGEST_WORD - abs(gradient), False
        gradients, hessians = registers(4, np.int32), registers(4, np.int32)
        for byte in unrolled(4):
            cell = byte_of(word, byte) * (fitted * PLANE_BYTES) + int32(banks[4 * half + byte])
            if only_counts or fitted == 3:
                add_word(cell + (0 if only_counts else 2 * PLANE_BYTES), 1)
            if not only_counts:
                gradients[byte] = add_word(cell, gradient)
                hessians[byte] = add_word(cell + PLANE_BYTES, hessian)
                carried |= (int32(gradients[byte]) ^ sign > room) | sum_carries(hessians[byte], hessian)
        if carried:
            flags = int32(0)
            for byte in unrolled(4):
                flags |= int32(int32(gradients[byte]) ^ sign > room) << byte
                flags |= int32(sum_carries(hessians[byte], hessian)) << 4 + byte
            while flags != 0:
                flag, thread = lowest_bit(flags), int32(thread_index())
                place = ((thread & 3) * 8 + ((4 * half + (flag & 3)) ^ (thread >> 2) & 7)) & lane_mask
                cell = (byte_of(word, flag & 3) * planes + (flag >> 2)) * WARP + place
                accumulate_into(wide[cell:], int64(sign | 1 if flag < 4 else 1) << 32)
                flags &= flags - 1
        return carried

    def add_rows(
        stage: CudaWorkspace, node: GrowingNode, tile: CudaFeatureGroup, first: int, stop: int, wide: Int64s
    ) -> bool:
        """Clears the table, sums some of a node's rows, and says whether this thread carried."""
        growth, thread, table = stage.growth, int32(thread_index()), shared_memory(0, np.int64)
        shift, row_bytes = int32(tile.lane_bits - 3), int32(8 * tile.stride)
        place, step, lane_mask = thread & ((1 << shift) - 1), THREADS >> shift, (8 << shift) - 1
        listed, rows = has_list(growth, node), kept(growth.rows[node.start + first :])
        base = 0 if listed else first  # the row that number 0 stands for
        words = kept(stage.words[tile.start + base * tile.stride + place :])
        pairs = kept(growth.pairs[node.tree * growth.data.n_rows + base :])
        last, turn, banks = int32(stop - first - 1), (thread >> 2) & 7, registers(8, np.int32)
        # Passed through a shuffle, these stay in registers; the compiler would rather work them out again.
        order = int32(shuffle_xor(0x3210 ^ 0x1111 * turn, 0))
        for byte in unrolled(8):
            banks[byte] = shuffle_xor(shared_address(table) + 4 * ((thread & 3) * 8 + (byte ^ turn)), 0)
        coming, row_words = registers(AHEAD, np.int32), registers(AHEAD, np.int64)
        row_pairs, carried = registers(AHEAD, np.int64), False
        for k in unrolled(AHEAD):
            coming[k] = _number(rows, listed, min((thread >> shift) + k * step, last))
        for cell in range(thread, tile.n_bins * fitted * WARP >> 1, THREADS):
            table[cell] = 0
        sync_block()
        in_use = tile.first + 8 * place < tile.stop
        for position in short_range(thread >> shift, last + 1 if in_use else 0, AHEAD * step):
            for k in unrolled(AHEAD):
                row_pairs[k] = 0 if only_counts else read_near(pairs, coming[k])
                row_words[k] = read_row(words, coming[k], row_bytes)
            for k in unrolled(AHEAD):
                coming[k] = _number(rows, listed, min(position + (AHEAD + k) * step, last))
            for k in unrolled(AHEAD):
                low, high = byte_permute(row_words[k], order), byte_permute(row_words[k], order ^ 0x4444)
                if k > 0 and position + k * step > last:
                    break
                carried |= add_four(low, row_pairs[k], int32(0), banks, wide, lane_mask)
                carried |= add_four(high, row_pairs[k], int32(1), banks, wide, lane_mask)
        sync_block()
        return carried

    return add_rows


def table_sum(lane_bits: int, row: int, signed: bool) -> int:
    """A lane's column in one of the table's rows of 32 words, with its repeats added up."""
    table, place, total = shared_memory(0, np.int32), int32(row * WARP + (thread_index() & (WARP - 1))), 0
    for repeat in unrolled(4):
        if repeat == 0 or (repeat == 1 and lane_bits < 5) or lane_bits == 3:
            total += table[place ^ (repeat & 1) * 16 ^ (repeat & 2) * 4] & (-1 if signed else 0xFFFFFFFF)
    return total


def _flush(tile: CudaFeatureGroup, wide: Int64s, planes: int, fitted: int, n_planes: int) -> None:
    lane_bits, n_bins = tile.lane_bits, tile.n_bins
    place = thread_index() & ((1 << lane_bits) - 1)
    if tile.first + place < tile.stop:
        for bin in range(thread_index() >> lane_bits, n_bins, THREADS >> lane_bits):
            for plane in range(n_planes):
                value = table_sum(lane_bits, bin * fitted + plane, plane == 0)
                if value != 0:
                    accumulate_into(wide[(bin * planes + plane) * WARP + place :], value)
    sync_block()


@functools.cache
def table_filler(planes: int, fitted: int) -> Callable[..., bool]:
    add_sums, add_counts = _adder(planes, fitted, False), _adder(planes, fitted, True)

    def fill_table(
        stage: CudaWorkspace, node: GrowingNode, tile: CudaFeatureGroup, first: int, stop: int, wide: Int64s
    ) -> bool:
        """The rows' sums are then the table plus what was added to ``wide``. Says if this thread added."""
        if fitted < planes:  # a T4 has room for only two planes
            add_counts(stage, node, tile, first, stop, wide)
            _flush(tile, wide[2 * WARP :], planes, fitted, 1)
        return add_sums(stage, node, tile, first, stop, wide) | (fitted < planes)

    return fill_table


@functools.cache
def build_kernel(planes: int, fitted: int) -> Callable[..., None]:
    fill_table = table_filler(planes, fitted)

    @name_specialization(f"{planes}_{fitted}")
    def build(stage: CudaWorkspace, first: int, stop: int) -> None:
        """Sums the prebuilt nodes. Blocks take even shares of the order node, tile, row."""
        growth, work = stage.growth, stage.growth.histogram_queue
        n_items = total_rows(work) * stage.n_tiles
        size = max((n_items // grid_size() + 8) & -8, MIN_BLOCK_ROWS)  # a root's shares start on sectors
        position, end = block_index() * size, min((block_index() + 1) * size, n_items)
        while position < end:
            index = entry_at(work, position, stage.n_tiles)
            entry = work.entries[index]
            node, offset = growth.nodes[entry.node], position - entry.offset * stage.n_tiles
            tile, start = stage.tiles[offset // node.count], offset % node.count
            n_rows = min(end - position, node.count - start)
            sums = stage.built[index * growth.histogram_size + tile.cell :]
            fill_table(stage, node, tile, start, start + n_rows, sums)
            _flush(tile, sums, planes, fitted, fitted)
            position += n_rows

    return build


def _add_entries(
    growth: GrowthState, node: GrowingNode, row: int, first: int, stop: int, limit: int, sums: Int64s
) -> None:
    """Adds a row's sparse cells, up to those of the column ``limit``."""
    data, pair = growth.data, growth.pairs[node.tree * growth.data.n_rows + row]
    for place in range(first, stop):
        entry = data.entries[place]
        if entry >= limit * MAX_BINS:
            break
        cell = sums[data.columns[entry >> 8].cell + (entry & 255) * (2 + growth.rules.counted) * WARP :]
        accumulate_into(cell, unpack_gradient(pair))
        accumulate_into(cell[WARP:], unpack_hessian(pair))
        if growth.rules.counted:
            accumulate_into(cell[2 * WARP :], int64(1))


def build_sparse(stage: CudaWorkspace, first: int, stop: int) -> None:
    """Sums the prebuilt nodes' sparse columns, whose cells are too many for shared memory."""
    growth, data, work = stage.growth, stage.growth.data, stage.growth.histogram_queue
    for panel in grid_y_range(data.n_panels):
        starts = data.row_starts[panel * data.n_rows :]
        for position in thread_range(first, total_rows(work)):
            index = entry_at(work, position, 1)
            entry, sums = work.entries[index], stage.built[index * growth.histogram_size :]
            node = growth.nodes[entry.node]
            row = row_at(growth, node, position - entry.offset)
            _add_entries(growth, node, row, starts[row], starts[row + 1], data.n_columns, sums)


def add_sparse_tile(growth: GrowthState, node: GrowingNode, tile: CudaFeatureGroup, wide: Int64s) -> None:
    starts = panel_starts(growth.data, tile.first)
    for place in range(thread_index(), node.count, THREADS):
        row = row_at(growth, node, place)
        first = first_entry(growth.data, tile.first, row)
        _add_entries(growth, node, row, first, starts[row + 1], tile.stop, wide[-tile.cell :])
