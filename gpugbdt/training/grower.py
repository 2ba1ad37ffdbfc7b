"""The level loop, and the steps that a device supplies to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from gpugbdt_kernels.binning.binned_matrix import BinnedMatrix
from gpugbdt_kernels.common.constants import UNLIMITED
from gpugbdt_kernels.common.deterministic_math import INT64_MAX
from gpugbdt_kernels.growth.best_first import commit_best_splits
from gpugbdt_kernels.growth.expansion import (
    apply_best_splits,
    enqueue_children,
    initialize_roots,
    start_trees,
)
from gpugbdt_kernels.growth.margin_update import pack_routes
from gpugbdt_kernels.growth.state import (
    GrowingNode,
    GrowingTree,
    GrowthCounters,
    GrowthState,
    NodeQueue,
    QueueEntry,
    SplitInfo,
    TreeParams,
)
from gpugbdt_kernels.objectives.gradient_quantization import Gradients

from ..collective.row_shard import RowShard
from ..data.binning import BinnedTable
from ..devices import Array, Device
from ..devices.base import Kernel
from .histogram_sync import HistogramSync
from .tree_collector import TreeCollector

BOOKKEEPING_GRAIN = 256


class Grower(ABC):
    """Grows the trees of ``group_size`` outputs at once."""

    group_size: int
    n_levels = 0  # that a GPU's level loop last ran
    replayable: bool  # ``grow`` makes the same calls every time

    def __init__(
        self,
        device: Device,
        binned: BinnedTable,
        row_shard: RowShard,
        columns: np.ndarray,
        rules: TreeParams,
        gradients: Gradients,
    ) -> None:
        self.device, self.rules, self.gradients = device, rules, gradients
        self.n_rows, self.n_outputs = binned.data.n_rows, gradients.scores.n_outputs
        self._row_shard, self.workers, self.n_total = row_shard, row_shard.group, row_shard.n_total
        self.shared = self.workers.size > 1  # every node is then prebuilt, so that its sums can be added up
        self.columns = columns
        self.samples_rows = rules.subsample_hash_threshold < INT64_MAX
        self.n_planes = 3 if rules.counted else 2
        self._binned, self.n_dense = binned, binned.data.n_dense
        self._updates: dict[tuple[int, int], Callable[[], None]] = {}
        self.tree_collector = TreeCollector(self.columns, binned.bins)
        self.max_leaves = max(
            min(
                1 << min(rules.max_depth, 31),
                self.n_total // rules.min_child_samples,
                rules.max_leaves or UNLIMITED,
            ),
            1,
        )

    def allocate(self, n_nodes: int, level_size: int, **sizes: int) -> None:
        """Makes ``growth``, with room for a group's nodes and for the most that one level searches."""
        device, n_trees = self.device, self.group_size
        self.n_nodes, self.level_size = n_nodes, level_size
        if self.shared:
            sizes |= {"min_rows_to_cache_histogram": 0, "min_rows_to_prebuild": 0, "max_rows_per_subtree": 0}
        most_built = (
            sizes["n_slots"] if self.shared else n_trees * self.n_rows // sizes["min_rows_to_prebuild"]
        )

        def work_list(size: int) -> NodeQueue:
            return NodeQueue(entries=device.zeros(size, QueueEntry), packed_counts=device.zeros(1, np.int64))

        self.growth = GrowthState(
            data=self._binned.data.copy_with(columns=device.upload(self.columns)),
            rules=self.rules,
            quantizers=self.gradients.quantizers,
            pairs=device.zeros(n_trees * self.n_rows, np.int64),
            progress=device.zeros(1, GrowthCounters),
            trees=device.zeros(n_trees, GrowingTree),
            nodes=device.zeros(n_nodes, GrowingNode),
            routes=device.zeros(n_nodes, np.int64),
            node_groups=device.zeros(n_nodes * self.rules.group_words, np.int64),
            queues=device.zeros(n_trees * self.rules.max_leaves, np.int32),
            rows=device.zeros(2 * n_trees * self.n_rows, np.int32),
            half=n_trees * self.n_rows,
            evaluate_queue=work_list(level_size),
            histogram_queue=work_list(min(level_size, most_built)),
            partition_queue=work_list(level_size),
            subtrees=work_list(n_nodes if sizes.get("max_rows_per_subtree") else 0),
            candidates=device.zeros(level_size * 2 * sizes["n_spans"], SplitInfo),
            histograms=self.make_pool(sizes["n_slots"], sizes["histogram_size"]),
            slots_taken=device.zeros(sizes["n_slots"], np.int64),
            **sizes,
        )
        self.exchange = HistogramSync(self.workers, self.growth) if self.shared else None
        if self.shared and self.samples_rows:
            self.growth.row_numbers = device.upload(self._row_shard.numbers().astype(np.int32))
            self.growth.renumbered = True

    def make_pool(self, n_slots: int, histogram_size: int) -> Array:
        return self.device.zeros(n_slots * histogram_size, np.int64)

    def select_group(self, first_output: int) -> None:
        self.growth.first_output = first_output
        self.growth.n_trees = min(self.group_size, self.n_outputs - first_output)

    def grow(self) -> None:
        device, growth = self.device, self.growth
        device.clear(growth.slots_taken)
        device.run(start_trees, growth, growth.n_trees, BOOKKEEPING_GRAIN)
        self.list_roots()
        if self.exchange:
            self.exchange.add_roots()
        device.run(initialize_roots, growth, growth.n_trees, BOOKKEEPING_GRAIN)
        if len(self.columns):
            self._split_level()
            self.repeat_levels(self._descend)
        self.finish_trees()
        device.run(pack_routes, growth, self.n_nodes, self.n_nodes)

    def _descend(self) -> None:
        self.partition()
        if self.exchange:
            self.exchange.add_splits()
        self.run_listed(enqueue_children, self.growth.partition_queue, 1)
        self._split_level()

    def _split_level(self) -> None:
        device, growth = self.device, self.growth
        self.build_histograms()
        if self.exchange:
            self.add_histograms(self.exchange)
        if self.rules.has_penalized_columns:
            self.sum_squared_gradients()
            if self.exchange:
                self.exchange.add_squared_gradients()
        self.search()
        self.run_listed(apply_best_splits, growth.evaluate_queue, 2)
        if self.rules.max_leaves:
            device.run(commit_best_splits, growth, growth.n_trees, BOOKKEEPING_GRAIN)
            self.expand_speculatively()

    def add_trees(self, margins: Array, data: BinnedMatrix | None = None) -> None:
        """Adds the group's trees to the margins of the training rows, or of others."""
        key = (
            id(margins),
            self.growth.first_output,
        )  # the argument struct keeps the margins, and so their id, alive
        if key not in self._updates:
            self._updates[key] = self.plan_update(margins, data)
        self._updates[key]()

    @abstractmethod
    def list_roots(self) -> None:
        """Gives each root its rows. If they are a sample, it also sums their gradients."""

    @abstractmethod
    def build_histograms(self) -> None:
        """Sums the rows of the nodes in ``histogram_queue``."""

    @abstractmethod
    def add_histograms(self, exchange: HistogramSync) -> None:
        """Adds the other workers' sums to those just built."""

    @abstractmethod
    def sum_squared_gradients(self) -> None:
        """Sets ``squared_gradient`` of the nodes in ``evaluate_queue``."""

    @abstractmethod
    def search(self) -> None:
        """Fill ``candidates`` for ``evaluate_queue`` and its nodes' siblings. Clear ``partition_queue``."""

    @abstractmethod
    def expand_speculatively(self) -> None:
        """In best-first growth, may expand nodes before their turn."""

    @abstractmethod
    def partition(self) -> None:
        """Move the rows of ``partition_queue``'s nodes to their children. Clear the other two queues."""

    @abstractmethod
    def finish_trees(self) -> None:
        """Grows whatever the level loop has left aside."""

    @abstractmethod
    def run_listed(self, kernel: Kernel, work: NodeQueue, per_entry: int) -> None:
        """Runs a kernel of ``growth`` on at least so many items for each entry, without waiting."""

    @abstractmethod
    def repeat_levels(self, level: Callable[[], None]) -> None:
        """Calls ``level`` at least until ``partition_queue`` is empty."""

    @abstractmethod
    def plan_update(self, margins: Array, data: BinnedMatrix | None) -> Callable[[], None]:
        """What does the work of ``add_trees`` for the group in hand."""

    @abstractmethod
    def send(self) -> None:
        """Sends the group's trees to the tree collector, so that the next group may grow."""

    @abstractmethod
    def receive(self) -> None:
        """Returns when the tree collector has those trees, and the work before them is done."""
