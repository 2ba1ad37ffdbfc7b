"""Walks compact trees on the GPU.

A thread turns its row into bytes in shared memory, and takes it down several trees at once, so that their
loads overlap. A level costs two loads: the node and the byte. Each thread's bytes are in a bank of their
own, and values are compared as integers, so a leaf's addition is the only float64 operation.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...language.cuda_intrinsics import (
    WARP,
    block_index,
    int32,
    intrinsic,
    registers,
    shared_memory,
    sync_block,
    thread_index,
    unrolled,
)
from ...language.intrinsics import name_specialization, thread_range
from ...language.structs import Bytes, Int32s
from ..quantized_forest import FIRST_SET, GROUP, MAX_WORD
from ..traversal import LEAVES, VALUES, PredictArgs, add_vector, set_leaf, start_margins

THREADS = 256
BLOCKS_AT_ONCE = 4
TREES_AT_ONCE = 4
THRESHOLD_TABLES_AT_ONCE = 4
WARPS = THREADS // WARP
TREES_A_PASS = WARPS * TREES_AT_ONCE
EXCHANGE_BYTES = 8 * WARP * TREES_A_PASS


@intrinsic("__ldg((const int*){0} + {1})", np.int32)
def load_word(buffer: Any, index: int) -> None:
    """Four bytes of any buffer that this kernel never writes."""


@intrinsic("__ldg((const long long*){0} + {1})")
def load_long(buffer: Any, index: int) -> None:
    """Eight such bytes."""


def _place_of(lane: int) -> int:
    """From a row's first byte. A warp's rows take turns, with four lanes each."""
    return (lane >> 2) * (4 * WARP - 4) + lane


def row_bytes(n_threshold_tables: int) -> int:
    """Of shared memory."""
    return 2 * THRESHOLD_TABLES_AT_ONCE * -(-n_threshold_tables // THRESHOLD_TABLES_AT_ONCE)


def as_keys(cuts: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats, under the floats' type. Both zeros are 0."""
    sizes = np.abs(cuts).view(f"i{cuts.itemsize}")
    return np.where(cuts < 0, -sizes, sizes).view(cuts.dtype)


@functools.cache
def _ranking(single: bool) -> Callable[..., None]:
    load = load_word if single else load_long
    kind: Any = np.int32 if single else np.int64
    sign_cleared = np.iinfo(kind).max
    infinity = int(np.array(np.inf, np.float32 if single else np.float64).view(kind))

    def count_below(cuts: Any, start: int, key: int) -> int:
        place = start
        for step in unrolled(4):
            place += 8 >> step if load(cuts, place + (8 >> step) - 1) < key else 0
        return place - start

    def rank_row(args: PredictArgs, row: int, lanes: Bytes, member: int, n_members: int) -> None:
        """Does one member's part of the threshold tables."""
        compact, matrix = args.compact, args.matrix
        cells = (matrix.singles if single else matrix.doubles)[row * matrix.row_stride :]
        cuts = compact.single_cuts if single else compact.cuts
        lows, highs = (
            registers(THRESHOLD_TABLES_AT_ONCE, np.int32),
            registers(THRESHOLD_TABLES_AT_ONCE, np.int32),
        )
        first, n_threshold_tables = (
            int32(member * THRESHOLD_TABLES_AT_ONCE),
            int32(compact.n_threshold_tables),
        )
        while first < n_threshold_tables:
            for turn in unrolled(THRESHOLD_TABLES_AT_ONCE):
                threshold_table = compact.threshold_tables[min(first + turn, n_threshold_tables - 1)]
                bits, start = (
                    load(cells, threshold_table.feature * matrix.column_stride),
                    int32(threshold_table.start),
                )
                size = bits & sign_cleared
                key = kind(-infinity) if size > infinity else (-size if bits < 0 else size)
                below = GROUP * count_below(cuts, start, key)
                below += count_below(cuts, start + GROUP + below, key)
                lows[turn], highs[turn] = below, 255 if size > infinity else below
            for turn in unrolled(THRESHOLD_TABLES_AT_ONCE):
                place = _place_of(2 * (first + turn))
                lanes[place], lanes[place + 1] = lows[turn], highs[turn]
            first += int32(n_members * THRESHOLD_TABLES_AT_ONCE)

    return rank_row


@functools.cache
def _descent(is_categorical: bool) -> Callable[..., None]:
    def descend(
        args: PredictArgs, lanes: Bytes, first: int, stride: int, roots: Int32s, ends: Int32s
    ) -> None:
        """Fills in the root, and the leaf from there, of every ``stride``th tree. Spare turns repeat one."""
        compact, depth = args.compact, int32(0)
        shifts = registers(TREES_AT_ONCE, np.int32)
        for turn in unrolled(TREES_AT_ONCE):
            tree = min(int32(first) + turn * int32(stride), int32(args.stop_tree) - 1)
            outline = load_long(compact.outlines, 2 * tree)
            roots[turn], ends[turn], depth = outline, 0, max(depth, int32(outline >> 32))
            if is_categorical:
                shifts[turn] = compact.outlines[tree].set_shift
        while depth > 0:
            moved = int32(0)
            for turn in unrolled(TREES_AT_ONCE):
                step = load_long(compact.steps, int32(roots[turn]) + int32(ends[turn]))
                byte, test = int32(lanes[_place_of(int32(step) & MAX_WORD)]), (int32(step) >> 16) & MAX_WORD
                right = int32(byte > test)
                if is_categorical:  # on its own, this test is settled at compilation
                    if test >= FIRST_SET:
                        word = load_word(compact.sets, 8 * (int32(shifts[turn]) + test) + (byte >> 5))
                        right = (word >> (byte & 31)) & 1
                child = int32(step >> 32) + right
                moved |= child ^ int32(ends[turn])
                ends[turn] = child
            depth = depth - 1 if moved != 0 else 0

    return descend


def _name(single: bool, is_categorical: bool) -> str:
    return f"{32 if single else 64}{'_levels' * is_categorical}"


@functools.cache
def walk_kernel(result: str, single: bool, is_categorical: bool) -> Callable[..., None]:
    """A thread for each row, of float32 or float64 values, and trees with or without categories."""
    rank_row, descend = _ranking(single), _descent(is_categorical)
    adds_values, lists_leaves = result == VALUES, result == LEAVES

    @name_specialization(f"{result}_{_name(single, is_categorical)}")
    def walk(args: PredictArgs, first: int, stop: int) -> None:
        thread, n_outputs = int32(thread_index()), args.forest.n_outputs
        warp_bytes = WARP * int32(args.row_bytes)
        lanes = shared_memory(0, np.uint8)[(thread >> 5) * warp_bytes + 4 * (thread & (WARP - 1)) :]
        roots, ends = registers(TREES_AT_ONCE, np.int32), registers(TREES_AT_ONCE, np.int32)
        for row in thread_range(first, stop):
            rank_row(args, row, lanes, 0, 1)
            if adds_values:
                for output in range(n_outputs):
                    total = args.starts[row * args.start_stride + output]
                    for tree in range(args.first_tree + output, args.stop_tree, TREES_AT_ONCE * n_outputs):
                        descend(args, lanes, tree, n_outputs, roots, ends)
                        for turn in unrolled(TREES_AT_ONCE):
                            value = args.compact.values[int32(roots[turn]) + int32(ends[turn])]
                            total = total + value if tree + turn * n_outputs < args.stop_tree else total
                    args.margins[row * n_outputs + output] = total
            else:
                if not lists_leaves:
                    start_margins(args, row)
                for tree in range(args.first_tree, args.stop_tree, TREES_AT_ONCE):
                    descend(args, lanes, tree, 1, roots, ends)
                    for turn in unrolled(TREES_AT_ONCE):
                        if tree + turn < args.stop_tree:
                            if lists_leaves:
                                set_leaf(args, row, tree + turn, ends[turn])
                            else:
                                add_vector(args, roots[turn] + ends[turn], row, 1.0)

    return walk


@functools.cache
def shared_walk_kernel(single: bool, is_categorical: bool) -> Callable[..., None]:
    """A block for each 32 rows, when they are too few or too wide to fill the GPU with a thread each.

    The warps share out the threshold tables and then the trees, and the first adds up the values in order.
    """
    rank_row, descend = _ranking(single), _descent(is_categorical)

    @name_specialization(_name(single, is_categorical))
    def share_walk(args: PredictArgs, first: int, stop: int) -> None:
        warp, lane, n_outputs = thread_index() >> 5, thread_index() & (WARP - 1), args.forest.n_outputs
        lanes = shared_memory(0, np.uint8)[4 * lane :]
        values = shared_memory(WARP * TREES_A_PASS, np.float64)[lane:]
        roots, ends = registers(TREES_AT_ONCE, np.int32), registers(TREES_AT_ONCE, np.int32)
        wanted = block_index() * WARP + lane
        row = min(wanted, stop - 1)
        rank_row(args, row, lanes, warp, WARPS)
        sync_block()
        n_rounds = (args.stop_tree - args.first_tree) // n_outputs
        for output in range(n_outputs):
            total = args.starts[row * args.start_stride + output]
            for start in range(0, n_rounds, TREES_A_PASS):
                own = start + warp * TREES_AT_ONCE
                if own < n_rounds:
                    descend(args, lanes, args.first_tree + own * n_outputs + output, n_outputs, roots, ends)
                    for turn in unrolled(TREES_AT_ONCE):
                        values[(own - start + turn) * WARP] = args.compact.values[roots[turn] + ends[turn]]
                sync_block()
                if warp == 0:
                    for place in range(min(n_rounds - start, TREES_A_PASS)):
                        total += values[place * WARP]
                sync_block()
            if warp == 0 and wanted < stop:
                args.margins[row * n_outputs + output] = total

    return share_walk
