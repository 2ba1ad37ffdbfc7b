"""Growth on a GPU: every launch serves a whole level of every tree, and finds its work on the device."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpugbdt_kernels.binning.binned_matrix import BinnedMatrix
from gpugbdt_kernels.compiler.cuda.transpiler import compile_kernel
from gpugbdt_kernels.growth.best_first import expand_candidate_leaves, mark_searched
from gpugbdt_kernels.growth.cuda.histograms import build_kernel, build_sparse
from gpugbdt_kernels.growth.cuda.margin_update import MAX_NODES, AddTreesArgs, add_small_trees, add_trees
from gpugbdt_kernels.growth.cuda.row_partition import partition, sample_rows, sum_squared_gradients
from gpugbdt_kernels.growth.cuda.split_evaluation import search_kernel
from gpugbdt_kernels.growth.cuda.workspace import THREADS, CudaWorkspace
from gpugbdt_kernels.growth.state import (
    GrowingNode,
    GrowingTree,
    GrowthCounters,
    NodeQueue,
    QueueEntry,
    SplitInfo,
)
from gpugbdt_kernels.growth.work_queue import MAX_ENTRIES
from gpugbdt_kernels.language.cuda_intrinsics import WARP

from ...devices import Array, GraphCache
from ...devices.base import Kernel
from ...devices.cuda import Cuda
from ..feature_blocks import pack
from ..grower import Grower
from ..histogram_sync import HistogramSync
from .feature_groups import lay_out_tiles, narrowed

KEEP_ROWS = 4096  # one block sums this many rows as fast as it reads and writes a kept histogram
NARROW_KEEP_ROWS = 512
PREBUILD_ROWS = 4096  # fewer are summed by the block that searches them
NARROW_ITEMS = 5  # leaves times tiles, for each multiprocessor, up to which spans are narrow
MAX_BLIND_NODES = 1 << 13  # so few are copied whole, which is quicker than asking how many are in use
MAX_REPLAYED_DEPTH = 32
MAX_REPLAYED_SPECULATIVE_NODES = 1 << 14


class CudaGrower(Grower):
    device: Cuda

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        device = self.device
        blocks = pack(device, self._binned.data, np.arange(self.n_dense))
        tiles, n_tiles = lay_out_tiles(self.columns, blocks, self.n_dense, self.n_planes), len(blocks.starts)
        room, (n_leaves, max_speculative_nodes) = device.free_bytes() // 3, self._plan_leaves()
        # Few nodes cannot fill the GPU, so their search is spread over more blocks.
        narrow = self.n_outputs * n_leaves * len(tiles) <= NARROW_ITEMS * device.n_processors
        spans = narrowed(tiles, self.columns, n_tiles) if narrow else tiles
        self._stage = CudaWorkspace(
            tiles=device.upload(tiles),
            n_tiles=n_tiles,
            spans=device.upload(spans),
            words=blocks.words,
            plane_size=int(tiles["n_bins"].max(initial=1)) * WARP,
        )
        self._compile_tables()
        histogram_size = int(tiles["n_bins"].sum()) * self.n_planes * WARP
        self._allocate_trees(room, n_leaves, len(spans), histogram_size, narrow)
        self.growth.max_speculative_nodes = max_speculative_nodes
        self._allocate_scratch(room)
        self._progress = device.mirror(self.growth.progress, GrowthCounters)
        self._splitting = device.mirror(self.growth.partition_queue.packed_counts, np.int64)
        self._trees, self._nodes = (
            device.mirror(self.growth.trees, GrowingTree),
            np.empty(0, GrowingNode.dtype),
        )
        self._sent: tuple[Callable[[], None], int] | None = None
        self._recordings: dict[int, GraphCache] = collections.defaultdict(GraphCache)

    def _plan_leaves(self) -> tuple[int, int]:
        """The most leaves that a tree has while it grows, and how many of them may be guesses."""
        rules = self.rules
        # A fixed number of levels is enough for best-first growth only if it may guess at every node.
        every_node = min(1 << min(rules.max_depth, 31), self.n_total)
        bounded = not rules.max_leaves or every_node <= MAX_REPLAYED_SPECULATIVE_NODES
        self.replayable = rules.max_depth <= MAX_REPLAYED_DEPTH and bounded and not self.shared
        # Workers whose room for guesses ran out might not all have made the same ones.
        guesses = rules.max_leaves and not self.shared
        max_speculative_nodes = (every_node if self.replayable else 4 * self.max_leaves) if guesses else 0
        n_leaves = min(self.max_leaves + max_speculative_nodes, every_node)
        if n_leaves > MAX_ENTRIES:
            raise MemoryError(
                f"a GPU grows at most {MAX_ENTRIES:,} leaves a tree; set max_depth or max_leaves."
            )
        return n_leaves, max_speculative_nodes

    def _compile_tables(self) -> None:
        """Fits the kernels that have a table to the GPU's shared memory."""
        stage, planes, limit = self._stage, self.n_planes, self.device.shared_bytes
        fitted = planes if 4 * planes * stage.plane_size <= limit else 2
        table_bytes, subtotal_bytes = 4 * fitted * stage.plane_size, 8 * planes * THREADS
        stage.shares_subtotals = table_bytes + subtotal_bytes <= limit
        self._shared_bytes = table_bytes + subtotal_bytes * stage.shares_subtotals
        # A block that has a multiprocessor to itself may use twice the registers.
        at_once = 2 if 2 * self._shared_bytes < limit else 1
        self._n_blocks = at_once * self.device.n_processors
        self._build, self._search = (
            compile_kernel(make(planes, fitted), THREADS, at_once) for make in (build_kernel, search_kernel)
        )
        self._build.max_dynamic_shared_size_bytes = self._search.max_dynamic_shared_size_bytes = limit

    def _allocate_trees(
        self, room: int, n_leaves: int, n_spans: int, histogram_size: int, narrow: bool
    ) -> None:
        min_rows_to_cache_histogram = NARROW_KEEP_ROWS if narrow else KEEP_ROWS
        n_slots = n_leaves if self.shared else min(n_leaves, 2 * self.n_rows // min_rows_to_cache_histogram)
        leaf_bytes = (
            2 * GrowingNode.dtype.itemsize
            + 2 * n_spans * SplitInfo.dtype.itemsize
            + 3 * QueueEntry.dtype.itemsize
        )
        tree_bytes = 16 * self.n_rows + n_leaves * leaf_bytes + 8 * histogram_size * n_slots
        n_trees = max(min(self.n_outputs, room // tree_bytes, MAX_ENTRIES // n_leaves), 1)
        self.group_size = n_trees = min(self.workers.gather(n_trees))
        all_rows, most_histograms = n_trees * self.n_rows, max(room // (8 * histogram_size + 8), 2)
        # Where there are tiles and trees enough to fill the GPU, one block can take more rows alone.
        alone = 0 if narrow else all_rows * self._stage.n_tiles // (4 * self._n_blocks)
        self.allocate(
            n_nodes=2 * n_trees * n_leaves,
            level_size=n_trees * n_leaves,
            n_spans=n_spans,
            histogram_size=histogram_size,
            n_slots=min(n_trees * n_slots, most_histograms),
            min_rows_to_cache_histogram=min_rows_to_cache_histogram,
            min_rows_to_prebuild=max(PREBUILD_ROWS, alone, 2 * all_rows // most_histograms),
            slot_spread=1,
        )

    def _allocate_scratch(self, room: int) -> None:
        stage, growth, planes, zeros = self._stage, self.growth, self.n_planes, self.device.zeros
        n_built = growth.histogram_queue.entries.size // QueueEntry.dtype.itemsize
        stage.built = zeros(n_built * growth.histogram_size, np.int64)
        affordable = max(room // (8 * (2 * planes + 1) * stage.plane_size + 8 * planes * THREADS), 1)
        self._n_searchers = count = min(self._n_blocks, affordable, self.level_size * growth.n_spans)
        stage.carries, stage.private = (zeros(count * planes * stage.plane_size, np.int64) for _ in range(2))
        stage.subtotals = zeros(count * planes * THREADS, np.int64)
        stage.keys = zeros(count * stage.plane_size * bool(self.columns["is_category"].any()), np.float64)

    def select_group(self, first_output: int) -> None:
        super().select_group(first_output)
        self._stage.growth = self.growth

    def list_roots(self) -> None:
        if self.samples_rows:
            self.device.run(sample_rows, self.growth, self.n_rows, n_layers=self.growth.n_trees)

    def build_histograms(self) -> None:
        device, growth = self.device, self.growth
        if self.n_rows < growth.min_rows_to_prebuild:
            return
        if self._stage.n_tiles:
            device.launch(self._build, self._stage, 0, (self._n_blocks,), THREADS, self._shared_bytes)
        device.run(build_sparse, self._stage, self.n_rows, n_layers=growth.data.n_panels)

    def add_histograms(self, exchange: HistogramSync) -> None:
        exchange.add_rows(self._stage.built.reshape(-1, self.growth.histogram_size), exchange.built()[1])

    def sum_squared_gradients(self) -> None:
        self.device.run(sum_squared_gradients, self.growth, self.n_rows * self.growth.n_trees)

    def search(self) -> None:
        self.device.launch(self._search, self._stage, 0, (self._n_searchers,), THREADS, self._shared_bytes)

    def expand_speculatively(self) -> None:
        if self.growth.max_speculative_nodes:
            self.device.run(mark_searched, self.growth, 1)
            self.device.run(expand_candidate_leaves, self.growth, self.n_nodes)

    def partition(self) -> None:
        self.device.run(partition, self.growth, max(self.n_rows * self.growth.n_trees, 1))

    def finish_trees(self) -> None:
        """The level loop leaves nothing aside."""

    def run_listed(self, kernel: Kernel, work: NodeQueue, per_entry: int) -> None:
        self.device.run(kernel, self.growth, per_entry * self.level_size)

    def repeat_levels(self, level: Callable[[], None]) -> None:
        self.n_levels = 1
        while self._is_splitting():
            self.device.repeat(self._recordings[self.growth.first_output], level)
            self.n_levels += 1

    def _is_splitting(self) -> bool:
        if self.replayable:
            return self.n_levels < self.rules.max_depth
        self.device.refresh(self._splitting, self.growth.partition_queue.packed_counts)
        self.device.wait()
        return bool(self._splitting[0])

    def plan_update(self, margins: Array, data: BinnedMatrix | None) -> Callable[[], None]:
        args = AddTreesArgs(growth=self.growth, data=data or self.growth.data, margins=margins)
        kernel = add_small_trees if self.n_nodes <= MAX_NODES else add_trees
        return functools.partial(
            self.device.run, kernel, args, args.data.n_rows, n_layers=self.growth.n_trees
        )

    def send(self) -> None:
        device, growth = self.device, self.growth
        self.receive()
        device.refresh(self._progress, growth.progress)
        n_nodes = self.n_nodes
        if n_nodes > MAX_BLIND_NODES:
            device.wait()
            n_nodes = int(self._progress["n_nodes"][0])
        if n_nodes > len(self._nodes):
            self._nodes = device.mirror(growth.nodes[: 2 * n_nodes * GrowingNode.dtype.itemsize], GrowingNode)
        device.refresh(self._trees, growth.trees)
        device.refresh(self._nodes[:n_nodes], growth.nodes)
        self._sent = device.mark(), growth.n_trees

    def receive(self) -> None:
        if self._sent:
            (wait, n_trees), self._sent = self._sent, None
            wait()
            self.tree_collector.add(self._trees, n_trees, self._nodes, int(self._progress["n_nodes"][0]))
