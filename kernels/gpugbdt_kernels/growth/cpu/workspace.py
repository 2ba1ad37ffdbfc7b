"""What the CPU's tree kernels work in."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from ...binning.binned_matrix import MAX_BINS
from ...binning.feature_blocks import BLOCK_LANES
from ...language.intrinsics import inline
from ...language.structs import Bytes, Float64s, Int32s, Int64s, KernelArgs, Struct
from ...runtime.memory import CACHE_LINE, aligned_zeros
from ..state import GrowthState, SplitInfo

TILE_ROWS = 2048
TILE_PLANE = TILE_ROWS + 8  # the padding keeps planes out of each other's cache sets
CELL_STRIDE = 2 * MAX_BINS + 8
LIST_ROWS = 128
MOVE_ROWS = 8192
SWEEP_ROWS = 4096
MAX_LABELS = 256
STACK_SIZE = 64  # the smaller child goes first, so no more than log2(rows) nodes wait
# For each way that eight rows can go, with the first in the top bit: their places, those that go left first.
LEFT_FIRST = np.argsort(
    1 - np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1), kind="stable"
).astype(np.uint8)


class CpuFeatureGroup(Struct):
    """The columns of one block, one set of lists or one panel. Only a block has lanes."""

    first: int  # in ``members``
    stop: int
    cell: int  # where its sums start in a histogram
    start: int  # of a block in ``words``, or of lists in ``list_starts``
    width: int  # of a block in words; of lists in cells, if each is one word, and otherwise 0
    first_lane: int
    n_lanes: int


class FeatureBundle(Struct):
    """The columns of one lane, if any. The first one's bin is the lowest digit of their joint bin."""

    first: int  # in ``members``
    stop: int
    size: int  # of joint bins


class SubtreeQueue(Struct):
    """Where threads take subtrees and hand them on."""

    n_tickets: int
    n_posted: int
    n_unfinished: int


class CpuWorkspace(KernelArgs):
    """A ``GrowthState`` and each thread's scratch: the first axis of every buffer from ``cells`` on."""

    growth: GrowthState
    members: Int64s  # the columns in the order of their spans; the sparse ones keep their places
    spans: Annotated[Any, CpuFeatureGroup]
    bundles: Annotated[Any, FeatureBundle]  # for each lane
    lowest: Int64s  # (n_dense,): the bin whose digit is 0
    words: Int64s  # the blocks
    list_starts: Int64s  # (listed spans, n_rows) and one more, into lists
    lists: Int64s
    orders: Bytes  # LEFT_FIRST
    locks: Int64s  # (building, n_columns); zero between uses
    subtree_queue: Annotated[Any, SubtreeQueue]
    posted: Int64s  # for each ticket beyond the listed subtrees: 1 more than its node; zero between uses
    cell_starts: Int32s  # (n_columns,): where each is in ``cells``
    cells: Int64s  # (cells_size,), zero between uses
    cells_size: int
    tile_cells: Int64s  # (TILE_ROWS, 2)
    tile_words: Int64s  # (3, TILE_PLANE): each row's words after its first
    joined: Int64s  # (joined_size,): the lists of LIST_ROWS rows
    owners: Bytes  # (joined_size,): for each of those words, its row's place in ``tile_cells``
    joined_size: int
    active: Int64s  # (widest,): the columns in hand
    widest: int
    masks: Int64s  # (8,): first, a bit for each lane in hand
    private: Int64s  # (private_size,): a span of a histogram that is not in the pool, or two of its columns
    private_size: int
    marks: Int64s  # (widest, 4): a bit for each sparse cell that is not zero; zero between uses
    keys: Float64s  # (3, MAX_BINS)
    ordered: Int64s  # (4, MAX_BINS)
    moving: Int32s  # (MOVE_ROWS,)
    sides: Bytes  # (MAX_BINS,)
    pending: Int64s  # (STACK_SIZE,)
    choices: Annotated[Any, SplitInfo]  # (2, n_spans)
    labels: Bytes  # (SWEEP_ROWS,)
    holders: Int64s  # (MAX_LABELS,): the node that has each label
    values: Float64s  # (MAX_LABELS,)


@inline
def get_histogram_bins(work: CpuWorkspace, column: int, thread: int) -> Int64s:
    return work.cells[thread * work.cells_size + work.cell_starts[column] :]


@dataclass
class FeatureGroupLayout:
    """How the columns are read. The fields are those of ``CpuWorkspace``."""

    members: np.ndarray
    spans: np.ndarray
    bundles: np.ndarray
    lowest: np.ndarray
    words: np.ndarray


def make_workspace(growth: GrowthState, layout: FeatureGroupLayout, n_threads: int) -> CpuWorkspace:
    spans, bundles = layout.spans, layout.bundles

    def each(size: int, dtype: Any = np.int64) -> np.ndarray:
        return aligned_zeros(n_threads * size, dtype)

    def largest(sizes: np.ndarray) -> int:
        return max((int(sizes[first:stop].sum()) for first, stop, *_ in spans.tolist()), default=0) + 15 & -8

    # A lane's cells come first. A column that shares its lane, or has none, has its own after those.
    n_bins, counts = growth.data.columns["n_bins"][layout.members], bundles["stop"] - bundles["first"]
    alone = np.flatnonzero(counts == 1)
    sizes = 2 * n_bins
    sizes[bundles["first"][alone]] = 0
    starts = np.cumsum(sizes) - sizes
    starts += BLOCK_LANES * CELL_STRIDE - np.repeat(starts[spans["first"]], spans["stop"] - spans["first"])
    starts[bundles["first"][alone]] = alone % BLOCK_LANES * CELL_STRIDE
    cells_size, widest, private_size = (
        BLOCK_LANES * CELL_STRIDE + largest(sizes),
        largest(n_bins > 0),
        max(largest(3 * n_bins), 6 * MAX_BINS),
    )
    cell_starts = np.empty(len(starts), np.int32)
    cell_starts[layout.members] = starts
    listed = spans[(spans["n_lanes"] == 0) & (spans["first"] < growth.data.n_dense)]
    joined_size = LIST_ROWS * int((listed["stop"] - listed["first"] + 3).max(initial=0) // 4) + CACHE_LINE
    return CpuWorkspace(
        growth=growth,
        **vars(layout),
        list_starts=np.zeros(len(listed) * growth.data.n_rows + 1, np.int64),
        orders=LEFT_FIRST,
        locks=aligned_zeros(growth.histogram_queue.entries.size * growth.data.n_columns, np.int64),
        subtree_queue=aligned_zeros(1, SubtreeQueue.dtype),
        posted=aligned_zeros(growth.subtrees.entries.size + n_threads, np.int64),
        cell_starts=cell_starts,
        cells=each(cells_size),
        cells_size=cells_size,
        tile_cells=each(2 * TILE_ROWS),
        tile_words=each(3 * TILE_PLANE),
        joined=each(joined_size),
        owners=each(joined_size, np.uint8),
        joined_size=joined_size,
        active=each(widest),
        masks=each(8),
        widest=widest,
        private=each(private_size),
        private_size=private_size,
        marks=each(4 * widest),
        keys=each(3 * MAX_BINS, np.float64),
        ordered=each(4 * MAX_BINS),
        moving=each(MOVE_ROWS, np.int32),
        sides=each(MAX_BINS, np.uint8),
        pending=each(STACK_SIZE),
        choices=each(2 * len(spans), SplitInfo.dtype),
        labels=each(SWEEP_ROWS, np.uint8),
        holders=each(MAX_LABELS),
        values=each(MAX_LABELS, np.float64),
    )
