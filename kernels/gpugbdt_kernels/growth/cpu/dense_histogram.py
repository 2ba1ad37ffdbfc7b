"""Adds the rows of a block to a thread's cells.

Rows are gathered a tile at a time, and a tile is then added eight lanes at a time, so that the cells being
written stay in the first-level cache.
"""

from typing import Any

from ...cpu_intrinsics.scalar import opaque, prefetch
from ...language.intrinsics import device_function, inline
from ...language.structs import Int32s, Int64s
from ..state import GrowingNode
from .histogram_bin import add_cell, cell_of, load_cell, make_cell, store_cell
from .workspace import (
    CELL_STRIDE,
    TILE_PLANE,
    TILE_ROWS,
    CpuFeatureGroup,
    CpuWorkspace,
    FeatureBundle,
    get_histogram_bins,
)

PREFETCH_ROWS = 48
EVEN_BYTES = 0x00FF00FF00FF00FF
STREAMS = 4


@inline
def _add_word(cells: Int64s, word: int, cell: Any, mask: int) -> None:
    # Four bins are doubled at once, which saves a quarter of the steps that find the cells.
    even, odd = opaque((word & EVEN_BYTES) << 1), opaque((word >> 7) & (EVEN_BYTES << 1))
    for lane in range(8):
        if mask & (1 << lane):
            place = ((odd if lane & 1 else even) >> 16 * (lane >> 1)) & 0xFFFF
            add_cell(cells[lane * CELL_STRIDE :], place, cell)


@inline
def _gather(
    work: CpuWorkspace,
    node: GrowingNode,
    span: CpuFeatureGroup,
    rows: Int32s,
    n_rows: int,
    n_left: int,
    mask: int,
    thread: int,
) -> None:
    """Fills the tile. It also adds each row's first word, which is work to do while later rows load."""
    growth, cells = work.growth, work.cells[thread * work.cells_size :]
    words, width = work.words[span.start :], span.width
    pairs = growth.pairs[node.tree * growth.data.n_rows :]
    tile_cells, tile_words = (
        work.tile_cells[thread * 2 * TILE_ROWS :],
        work.tile_words[thread * 3 * TILE_PLANE :],
    )
    for i in range(n_rows):
        ahead = rows[min(i + PREFETCH_ROWS, n_left - 1)]
        prefetch(words, ahead * width)
        prefetch(pairs, ahead)
        row = rows[i]
        cell, source = cell_of(pairs[row]), words[row * width :]
        if width > 1:
            store_cell(tile_cells, 2 * i, cell)
            tile_words[i] = source[1]
            if width > 2:
                tile_words[TILE_PLANE + i], tile_words[2 * TILE_PLANE + i] = source[2], source[3]
        _add_word(cells, source[0], cell, mask)
    for i in range(n_rows, (n_rows + STREAMS - 1) & -STREAMS):
        store_cell(tile_cells, 2 * i, make_cell(0, 0))


@inline
def _add_plane(work: CpuWorkspace, word: int, n_rows: int, mask: int, thread: int) -> None:
    cells = work.cells[thread * work.cells_size + 8 * word * CELL_STRIDE :]
    tile_cells, words = (
        work.tile_cells[thread * 2 * TILE_ROWS :],
        work.tile_words[(3 * thread + word - 1) * TILE_PLANE :],
    )
    # Neighbouring rows often share bins, and would wait for each other, so take turns among distant ones.
    length = (n_rows + STREAMS - 1) // STREAMS
    for step in range(length):
        for stream in range(STREAMS):
            i = stream * length + step
            _add_word(cells, words[i], load_cell(tile_cells, 2 * i), mask)


@inline
def _add_lanes(
    work: CpuWorkspace,
    node: GrowingNode,
    span: CpuFeatureGroup,
    first: int,
    stop: int,
    word: int,
    mask: int,
    thread: int,
) -> None:
    """Adds eight lanes of the tile that starts at ``first``."""
    n_rows = min(TILE_ROWS, stop - first)
    if word == 0:
        _gather(work, node, span, work.growth.rows[node.start + first :], n_rows, stop - first, mask, thread)
    elif mask:
        _add_plane(work, word, n_rows, mask, thread)


@device_function
def _unbundle(work: CpuWorkspace, bundle: FeatureBundle, joint: Int64s, thread: int) -> None:
    """Sums the joint cells by their highest digit, folds that digit away, and so on. It leaves them zero."""
    size = bundle.size
    for position in range(bundle.stop - 1, bundle.first - 1, -1):
        column = work.members[position]
        radix = work.growth.data.columns[column].n_bins - work.lowest[column]
        cells = get_histogram_bins(work, column, thread)[2 * work.lowest[column] :]
        size //= radix
        for digit in range(radix):
            part, gradient, hessian = joint[2 * digit * size :], 0, 0
            for place in range(size):
                one_gradient, one_hessian = part[2 * place], part[2 * place + 1]
                gradient += one_gradient
                hessian += one_hessian
                add_cell(
                    joint, 2 * place, make_cell(one_gradient if digit else 0, one_hessian if digit else 0)
                )
            cells[2 * digit], cells[2 * digit + 1] = gradient, hessian
    for place in range(2 * bundle.size):
        joint[place] = 0


@inline
def add_block(
    work: CpuWorkspace, node: GrowingNode, span: CpuFeatureGroup, first: int, stop: int, thread: int
) -> None:
    growth, cells = work.growth, work.cells[thread * work.cells_size :]
    for i in range(first, min(first + PREFETCH_ROWS, stop)):
        row = growth.rows[node.start + i]
        prefetch(work.words, span.start + row * span.width)
        prefetch(growth.pairs, node.tree * growth.data.n_rows + row)
    for start in range(first, stop, TILE_ROWS):
        for word in range(span.n_lanes >> 3):
            mask = (work.masks[8 * thread] >> 8 * word) & 255
            # A constant mask takes the tests out of the loop.
            if mask == 255:
                _add_lanes(work, node, span, start, stop, word, 255, thread)
            elif mask == 127:
                _add_lanes(work, node, span, start, stop, word, 127, thread)
            elif mask == 63:
                _add_lanes(work, node, span, start, stop, word, 63, thread)
            elif mask == 31:
                _add_lanes(work, node, span, start, stop, word, 31, thread)
            else:
                _add_lanes(work, node, span, start, stop, word, mask, thread)
    for lane in range(span.n_lanes):
        bundle = work.bundles[span.first_lane + lane]
        if bundle.stop - bundle.first > 1 and (work.masks[8 * thread] >> lane) & 1:
            _unbundle(work, bundle, cells[lane * CELL_STRIDE :], thread)
