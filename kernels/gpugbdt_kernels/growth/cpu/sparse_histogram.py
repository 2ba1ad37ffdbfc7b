"""Dense columns whose rows are mostly in one bin, as a list for each row of its cells outside those bins.

A list names each cell by its place in a thread's ``cells``, four to a word. Spare cells fill the last one.
If no list of a span is longer than a word, as for the mutually exclusive features of one categorical column,
every row has exactly one word, and the span's ``width`` is the longest list's length.
"""

from ...binning.binned_matrix import MAX_BINS
from ...binning.feature_blocks import BLOCK_LANES
from ...cpu_intrinsics.scalar import prefetch
from ...cpu_intrinsics.simd_uint8 import VECTOR_BYTES, load_vector, store_vector
from ...language.intrinsics import device_function, inline
from ..state import GrowingNode
from .histogram_bin import add_cell, cell_of, load_cell, store_cell
from .workspace import CELL_STRIDE, LIST_ROWS, TILE_ROWS, CpuFeatureGroup, CpuWorkspace

PREFETCH_ROWS = 32
CELLS_PER_WORD = 4
VECTOR_WORDS = VECTOR_BYTES // 8


def count_lists(work: CpuWorkspace, first: int, stop: int, thread: int) -> None:
    """Puts each list's number of cells where its end belongs. An item is a row."""
    data = work.growth.data
    for index in range(work.growth.n_spans):
        span = work.spans[index]
        if is_listed(work, span):
            lengths = work.list_starts[span.start + 1 :]
            for position in range(span.first, span.stop):
                column = work.members[position]
                column_bins, common = (
                    data.dense_bins[column * data.n_rows :],
                    data.columns[column].default_bin,
                )
                for row in range(first, stop):
                    lengths[row] += column_bins[row] != common


def fill_lists(work: CpuWorkspace, first: int, stop: int, thread: int) -> None:
    data, places = work.growth.data, work.active[thread * work.widest :]
    for index in range(work.growth.n_spans):
        span = work.spans[index]
        for row in range(first, stop if is_listed(work, span) else 0):
            length, start = 0, work.list_starts[span.start + row]
            for position in range(span.first, span.stop):
                column = work.members[position]
                bin = data.dense_bins[column * data.n_rows + row]
                places[length] = work.cell_starts[column] + 2 * bin
                length += bin != data.columns[column].default_bin
            for spare in range(CELLS_PER_WORD):  # from the padding of a lane, and another one for each row
                places[length + spare] = row % BLOCK_LANES * CELL_STRIDE + 2 * (MAX_BINS + spare)
            for word in range(work.list_starts[span.start + row + 1] - start):
                four = places[4 * word :]
                work.lists[start + word] = four[0] | four[1] << 16 | four[2] << 32 | four[3] << 48


@inline
def is_listed(work: CpuWorkspace, span: CpuFeatureGroup) -> bool:
    return span.n_lanes == 0 and span.first < work.growth.data.n_dense


@inline
def _add_words(
    work: CpuWorkspace,
    node: GrowingNode,
    span: CpuFeatureGroup,
    first: int,
    stop: int,
    width: int,
    thread: int,
) -> None:
    growth = work.growth
    words = work.lists[work.list_starts[span.start] :]
    rows = growth.rows[node.start :]
    pairs = growth.pairs[node.tree * growth.data.n_rows :]
    cells = work.cells[thread * work.cells_size :]
    for position in range(first, stop):
        upcoming_row = rows[min(position + PREFETCH_ROWS, stop - 1)]
        prefetch(words, upcoming_row)
        prefetch(pairs, upcoming_row)
        word = words[rows[position]]
        cell = cell_of(pairs[rows[position]])
        for index in range(width):
            add_cell(cells, (word >> 16 * index) & 0xFFFF, cell)


@device_function
def add_short_lists(
    work: CpuWorkspace, node: GrowingNode, span: CpuFeatureGroup, first: int, stop: int, thread: int
) -> None:
    """For a span with one word a row. The widths are constants, so that the inner loop is unrolled."""
    if span.width <= 2:
        _add_words(work, node, span, first, stop, 2, thread)
    else:
        _add_words(work, node, span, first, stop, CELLS_PER_WORD, thread)


@device_function
def add_lists(
    work: CpuWorkspace, node: GrowingNode, span: CpuFeatureGroup, first: int, stop: int, thread: int
) -> None:
    """Joins some rows' lists end to end before it adds them, so that no loop's length depends on a row."""
    growth, starts = work.growth, work.list_starts[span.start :]
    rows, pairs = growth.rows[node.start :], growth.pairs[node.tree * growth.data.n_rows :]
    cells, tile_cells = work.cells[thread * work.cells_size :], work.tile_cells[thread * 2 * TILE_ROWS :]
    joined, owners = work.joined[thread * work.joined_size :], work.owners[thread * work.joined_size :]
    for start in range(first, stop, LIST_ROWS):
        n_words = 0
        for i in range(start, min(start + LIST_ROWS, stop)):
            ahead = rows[min(i + PREFETCH_ROWS, stop - 1)]
            prefetch(starts, ahead)
            prefetch(pairs, ahead)
            soon = starts[rows[min(i + PREFETCH_ROWS // 2, stop - 1)]]
            prefetch(work.lists, soon)
            prefetch(work.lists, soon + VECTOR_WORDS - 1)
            row = rows[i]
            store_cell(tile_cells, 2 * (i - start), cell_of(pairs[row]))
            source, length, word = work.lists[starts[row] :], starts[row + 1] - starts[row], 0
            while True:
                store_vector(joined, n_words + word, load_vector(source, word))
                store_vector(owners, n_words + word, 2 * (i - start))
                word += VECTOR_WORDS
                if word >= length:
                    break
            n_words += length
        for word in range(n_words):
            places, cell = joined[word], load_cell(tile_cells, owners[word])
            for place in range(4):
                add_cell(cells, (places >> 16 * place) & 0xFFFF, cell)
