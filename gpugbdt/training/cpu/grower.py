"""Growth on the CPU: all threads share the large nodes, level by level, then each takes whole subtrees."""

import functools
from collections.abc import Callable
from typing import Any

from gpugbdt_kernels.binning.binned_matrix import BinnedMatrix
from gpugbdt_kernels.common.constants import UNLIMITED
from gpugbdt_kernels.growth.best_first import expand_likely_leaves
from gpugbdt_kernels.growth.cpu.histograms import RUN_ROWS, build
from gpugbdt_kernels.growth.cpu.margin_update import MarginUpdateArgs, update_margins
from gpugbdt_kernels.growth.cpu.row_partition import list_rows, partition, sample_rows, sum_squared_gradients
from gpugbdt_kernels.growth.cpu.split_evaluation import search
from gpugbdt_kernels.growth.cpu.subtrees import finish_subtrees, initialize_subtree_queue
from gpugbdt_kernels.growth.cpu.workspace import MOVE_ROWS, make_workspace
from gpugbdt_kernels.growth.state import NodeQueue
from gpugbdt_kernels.language.structs import KernelArgs
from gpugbdt_kernels.runtime.memory import untouched_zeros

from ...devices import Array, Cpu
from ...devices.base import Kernel
from ...devices.cpu import free_memory
from ..grower import BOOKKEEPING_GRAIN, Grower
from ..histogram_sync import HistogramSync
from .feature_groups import lay_out, make_lists

POOL_BYTES = 1 << 30  # address space: only the histograms in use take memory
MIN_SHARED_CELLS = 60_000  # a smaller round is over before a second thread has paid for its steps
TASKS_PER_THREAD = 4
IDLE_CELLS = 1 << 20  # threads may wait for this much work in all, which costs less than sharing it
GROUP_ROWS = 1 << 16  # of all of a group's trees, for each thread
SHARED_TREES = 8
HEDGED_ROWS = 512  # a smaller leaf is soon summed again
MIN_UPDATE_ROWS = 2048
MIN_SHARE_ROWS = 2048  # fewer rows are not worth another thread's time to flush its cells


class CpuGrower(Grower):
    device: Cpu

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        small = self.n_rows * len(self.columns) * self.n_outputs < MIN_SHARED_CELLS
        self.n_threads = n_threads = 1 if small else self.device.n_threads
        self.replayable = not self.shared
        self._anticipates = bool(self.rules.max_leaves) and not self.shared
        n_tasks = TASKS_PER_THREAD * n_threads
        # Whole trees are the best tasks, but each needs its own gradients and row numbers.
        most_trees = min(-(-n_threads * GROUP_ROWS // max(self.n_rows, 1)), 8 * n_tasks)
        self.group_size = -(-self.n_outputs // -(-self.n_outputs // most_trees))
        if self.shared:  # each exchange has a price of its own
            self.group_size = min(self.n_outputs, SHARED_TREES)
        # A bundle saves an addition a row, and costs about one for each of its bins in each node.
        most_bins = 2 * self.n_rows // self.max_leaves
        share = self.rules.columns_per_tree / max(len(self.columns), 1)
        layout = lay_out(self.device, self._binned.data, self.columns, self.n_planes, most_bins, share)
        sizes, spans = self.columns["n_bins"] * self.n_planes, layout.spans
        histogram_size = int(sizes.sum() + 7) & -8
        n_leaves, all_rows = self.group_size * self.max_leaves, self.group_size * self.n_rows
        shares_rows = n_threads > 1 and len(spans) * self.group_size < n_tasks
        # Below this many rows, summing both children costs less than a pass over the sparse columns' cells.
        n_entries = int(self._binned.data.row_starts[-1])
        min_rows_to_cache_histogram = (
            int(sizes[self.n_dense :].sum()) * self.n_rows // (6 * n_entries + self.n_dense * self.n_rows + 1)
        )
        n_slots = min(POOL_BYTES // (8 * histogram_size + 8), 4096)
        if self._anticipates:
            # At most half of the leaves can be waiting for a split that will come. The rest are a hedge.
            n_slots = min(n_slots, max(n_leaves // 2 + 2 * self.group_size, all_rows // HEDGED_ROWS))
        if self.shared:  # no node can do without one
            n_slots = int(min(free_memory() // 3, 16 * POOL_BYTES)) // (8 * histogram_size + 8)
        self.allocate(
            n_nodes=2 * n_leaves * (1 + self._anticipates),
            level_size=n_leaves
            if self.shared or self._anticipates
            else 4 * max(self.group_size, n_tasks + 1),
            n_spans=len(spans),
            histogram_size=histogram_size,
            n_slots=min(n_leaves * (1 + self._anticipates), n_slots),
            min_rows_to_cache_histogram=min_rows_to_cache_histogram,
            min_rows_to_prebuild=max(2 * MIN_SHARE_ROWS, 4 * min_rows_to_cache_histogram)
            if shares_rows
            else UNLIMITED,
            max_rows_per_subtree=self._subtree_rows(all_rows),
        )
        self._workspace = make_workspace(self.growth, layout, n_threads)
        make_lists(self.device, self._workspace, n_threads)

    def _subtree_rows(self, all_rows: int) -> int:
        """The size up to which one thread takes a node."""
        if self.rules.max_leaves:
            return 0
        if self.n_threads == 1:
            return all_rows
        brief = min(IDLE_CELLS // (self.n_threads * max(len(self.columns), 1)), 3 * all_rows // 4)
        return max(all_rows // (2 * self.n_threads), brief, 1)

    def make_pool(self, n_slots: int, histogram_size: int) -> Array:
        return untouched_zeros(n_slots * histogram_size, histogram_size)

    def select_group(self, first_output: int) -> None:
        super().select_group(first_output)
        self._workspace.growth = self.growth

    def _run(self, kernel: Kernel, args: KernelArgs, n_items: int, grain: int, **sizes: Any) -> None:
        self.device.run_sized(kernel, args, n_items, grain if self.n_threads > 1 else UNLIMITED, **sizes)

    def list_roots(self) -> None:
        kernel = sample_rows if self.samples_rows else list_rows
        self._run(kernel, self._workspace, self.n_rows, MOVE_ROWS, longest=8 * MOVE_ROWS)

    def build_histograms(self) -> None:
        work, n_spans = self.growth.histogram_queue, self.growth.n_spans
        self._run(
            build,
            self._workspace,
            0,
            MIN_SHARE_ROWS,
            longest=RUN_ROWS,
            queue_size=work.packed_counts,
            per_row=n_spans,
        )

    def add_histograms(self, exchange: HistogramSync) -> None:
        nodes = exchange.built()[0]
        pool, slots = self.growth.histograms.reshape(self.growth.n_slots, -1), exchange.field("slot")[nodes]
        pool[slots[exchange.field("count")[nodes] == 0]] = 0  # nothing has written to these
        exchange.add_rows(pool, slots)

    def sum_squared_gradients(self) -> None:
        work = self.growth.evaluate_queue
        self._run(
            sum_squared_gradients, self.growth, 0, 4 * MOVE_ROWS, queue_size=work.packed_counts, per_row=1
        )

    def search(self) -> None:
        self._run(
            search,
            self._workspace,
            0,
            1,
            queue_size=self.growth.evaluate_queue.packed_counts,
            per_entry=self.growth.n_spans,
        )
        self.device.clear(self.growth.partition_queue.packed_counts)

    def expand_speculatively(self) -> None:
        if self._anticipates:
            self.device.run(expand_likely_leaves, self.growth, self.growth.n_trees, BOOKKEEPING_GRAIN)

    def partition(self) -> None:
        work = self.growth.partition_queue
        self._run(
            partition,
            self._workspace,
            0,
            MIN_SHARE_ROWS,
            longest=4 * MOVE_ROWS,
            queue_size=work.packed_counts,
            per_row=1,
        )
        self.device.clear(self.growth.evaluate_queue.packed_counts)
        self.device.clear(self.growth.histogram_queue.packed_counts)

    def finish_trees(self) -> None:
        if self.growth.max_rows_per_subtree:
            self.device.run(initialize_subtree_queue, self._workspace, 1)
            self.device.run(finish_subtrees, self._workspace, self.n_threads)
            self.device.clear(self.growth.subtrees.packed_counts)

    def run_listed(self, kernel: Kernel, work: NodeQueue, per_entry: int) -> None:
        self._run(
            kernel, self.growth, 0, BOOKKEEPING_GRAIN, queue_size=work.packed_counts, per_entry=per_entry
        )

    def repeat_levels(self, level: Callable[[], None]) -> None:
        self.device.repeat_while(self.growth.partition_queue.packed_counts, level)

    def plan_update(self, margins: Array, data: BinnedMatrix | None) -> Callable[[], None]:
        args = MarginUpdateArgs(
            work=self._workspace,
            data=data or self.growth.data,
            margins=margins,
            listed=data is None,
            most_leaves=self.max_leaves,
        )
        args.n_parts = max(min(self.n_threads, args.data.n_rows * self.growth.n_trees // MIN_UPDATE_ROWS), 1)
        return functools.partial(self.device.run, update_margins, args, args.n_parts)

    def send(self) -> None:
        growth = self.growth
        self.tree_collector.add(
            growth.trees, growth.n_trees, growth.nodes, int(growth.progress["n_nodes"][0])
        )

    def receive(self) -> None:
        """``send`` has done it all."""
