"""Turns rows into the lanes of bytes that compact trees test, on the CPU."""

from typing import Any

from ...common.matrix import get_value
from ...cpu_intrinsics.scalar import prefetch
from ...cpu_intrinsics.simd_uint8 import VECTOR_BYTES, count_cuts, store_vector, where_missing
from ...language.intrinsics import count_below, device_function, inline
from ...language.structs import Bytes
from ...runtime.memory import CACHE_LINE
from ..quantized_forest import GROUP, MAX_CUTS
from ..traversal import PredictArgs

TILE_ROWS = 4 * VECTOR_BYTES
MAX_COMPARED_CUTS = 32  # up to here, comparing 64 rows with each cut beats a search for each row


@inline
def _search(cuts: Any, n_cuts: int, value: float, pair: Bytes, lane_size: int) -> None:
    below = GROUP * count_below(cuts, value) if n_cuts >= GROUP else 0
    pair[0] = below = below + count_below(cuts[GROUP + below :], value)
    pair[lane_size] = below | MAX_CUTS * (value != value)


@device_function
def _rank_columns(args: PredictArgs, cells: Any, cuts: Any, n_rows: int, lanes: Bytes, gathered: Any) -> None:
    row_stride, column_stride = args.matrix.row_stride, args.matrix.column_stride
    line = CACHE_LINE // (4 if args.matrix.is_single else 8)
    # Reading down columns hides from the processor that the next rows follow these, so they are asked for.
    share = VECTOR_BYTES * row_stride // (line * args.compact.n_threshold_tables) + 1
    n_lines = share if column_stride == 1 and share <= VECTOR_BYTES // 2 else 0
    n_lines = VECTOR_BYTES // line if row_stride == 1 else n_lines
    for start in range(0, n_rows, VECTOR_BYTES):
        size, ahead = min(VECTOR_BYTES, n_rows - start), (start + VECTOR_BYTES) * row_stride
        for number in range(args.compact.n_threshold_tables):
            threshold_table, pair = (
                args.compact.threshold_tables[number],
                lanes[2 * number * TILE_ROWS + start :],
            )
            column, own = (
                cells[start * row_stride + threshold_table.feature * column_stride :],
                cuts[threshold_table.start :],
            )
            n_cuts = threshold_table.n_cuts
            if row_stride == 1:
                ahead = start + VECTOR_BYTES + threshold_table.feature * column_stride
            following = ahead + n_lines * line
            while ahead < following:
                prefetch(cells, ahead)
                ahead += line
            if n_cuts > MAX_COMPARED_CUTS:
                for row in range(size):
                    _search(own, n_cuts, column[row * row_stride], pair[row:], TILE_ROWS)
                continue
            for row in range(size):
                gathered[row] = column[row * row_stride]
            counts = count_cuts(gathered, own[GROUP:], n_cuts)
            store_vector(pair, 0, counts)
            store_vector(pair, TILE_ROWS, where_missing(gathered, counts, MAX_CUTS))


@inline
def rank_tile(args: PredictArgs, first: int, n_rows: int, lanes: Bytes, thread: int) -> None:
    """Each lane is ``TILE_ROWS`` bytes."""
    matrix, place = args.matrix, first * args.matrix.row_stride
    if matrix.is_single:
        gathered = args.singles[thread * 2 * TILE_ROWS :]
        _rank_columns(args, matrix.singles[place:], args.compact.single_cuts, n_rows, lanes, gathered)
    else:
        _rank_columns(
            args, matrix.doubles[place:], args.compact.cuts, n_rows, lanes, args.totals[thread * TILE_ROWS :]
        )


@inline
def rank_row(args: PredictArgs, row: int, lanes: Bytes) -> None:
    """Each lane is one byte."""
    compact = args.compact
    for number in range(compact.n_threshold_tables):
        threshold_table, pair = compact.threshold_tables[number], lanes[2 * number :]
        value = get_value(args.matrix, row, threshold_table.feature)
        if args.matrix.is_single:
            _search(compact.single_cuts[threshold_table.start :], threshold_table.n_cuts, value, pair, 1)
        else:
            _search(compact.cuts[threshold_table.start :], threshold_table.n_cuts, value, pair, 1)
