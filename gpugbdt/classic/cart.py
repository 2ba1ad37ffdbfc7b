"""Grows CART trees."""

import threading
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from gpugbdt_kernels.binning.binned_matrix import MAX_BINS
from gpugbdt_kernels.classic.cart import Cart, State, grow
from gpugbdt_kernels.common.constants import UNLIMITED
from gpugbdt_kernels.common.tree_format import TreeNode
from gpugbdt_kernels.runtime.thread_pool import run_serial

from ..data.targets import Targets
from ..devices import Cpu
from ..limits import MAX_NODES, MAX_ROWS, check_count
from ..model.trees import Trees
from .ordinal_features import OrdinalFeatures
from .pruning import renumber_nodes

FIRST_ROOM_BYTES = 1 << 26  # address space: only the nodes in use take memory
ITEM_BYTES = 44  # of scratch, for each row and target


class CartBuilder:
    """Grows one tree after another, on one thread."""

    def __init__(
        self,
        cpu: Cpu,
        codes: OrdinalFeatures,
        targets: Targets,
        parameters: Any,
        columns_per_node: int = UNLIMITED,
        n_draws: int = 0,
    ) -> None:
        n_rows, n_series = targets.n_rows, 0 if targets.classes is not None else len(targets.values)
        n_slots = n_series if targets.classes is None else len(targets.classes)
        by_entropy = getattr(parameters, "criterion", None) == "entropy"
        min_child_samples, n_items = parameters.min_child_samples or 1, n_rows * max(n_series, 1)
        check_count(n_items, MAX_ROWS, "y has {} values for a classic tree")
        cpu.reserve(ITEM_BYTES * n_items)
        scanner = codes.scanner(n_slots, max(n_series, 1), by_entropy)
        scanner.weighted = targets.weights is not None
        scanner.search["min_count"] = min(min_child_samples, UNLIMITED)
        self._cpu, self._has_levels = cpu, bool(codes.is_category.any())
        self._node_bytes = TreeNode.dtype.itemsize + 8 * n_slots
        self._args = Cart(
            scanner=scanner,
            n_columns=len(codes.features),
            features=codes.features,
            values=codes.values,
            values_width=codes.values.shape[1],
            targets=targets.values,
            n_series=n_series,
            sample_weights=targets.weights_or_ones,
            n_draws=n_draws,
            columns_per_node=min(columns_per_node, len(codes.features)),
            max_depth=min(parameters.max_depth or UNLIMITED, UNLIMITED),
            min_gain=parameters.min_gain,
            min_weight_fraction=parameters.min_weight_fraction_leaf,
            state=np.zeros(1, State.dtype),
            weights=np.empty(n_rows),
            rows=np.empty(n_rows + 1, np.int32),
            spare_rows=np.empty(n_rows, np.int32),
            columns=np.empty(len(codes.features), np.int64),
            pending=np.empty((n_rows + 1, 4), np.int32),
            **self._buffers(min(2 * n_rows + 1, FIRST_ROOM_BYTES // self._node_bytes), n_slots),
        )
        if self._has_levels:
            self._args.levels = np.empty(3 * MAX_BINS)
            self._args.is_categorical = np.empty(len(scanner.sorter.keys), np.int64)

    def _buffers(self, room: int, n_slots: int) -> dict[str, Any]:
        return {
            "room": room,
            "nodes": np.empty(room, TreeNode.dtype),
            "vectors": np.empty((room, n_slots)),
            "category_sets": np.empty((room // 2 * self._has_levels + 1, 4), np.int64),
        }

    def _enlarge(self) -> None:
        """With many classes, room for the largest possible tree would be far more than there is."""
        args = self._args
        check_count(args.room + 1, MAX_NODES, "The tree needs over {} nodes")
        room = min(2 * args.room, MAX_NODES)
        self._cpu.reserve(room * self._node_bytes)
        larger = self._buffers(room, args.vectors.shape[1])
        for name in ("nodes", "vectors", "category_sets"):
            larger[name][: len(getattr(args, name))] = getattr(args, name)
        self._args = args.copy_with(**larger)

    def grow(self, key: int = 0, abandoned: threading.Event | None = None) -> Trees:
        state = self._args.state
        state["key"] = key
        run_serial(grow, self._args, 1)
        while state["n_pending"][0]:
            if abandoned and abandoned.is_set():
                raise CancelledError
            if state["n_nodes"][0] + 2 > self._args.room:
                self._enlarge()
            run_serial(grow, self._args, 1)
        args, n_nodes = self._args, int(state["n_nodes"][0])
        self._cpu.reserve(n_nodes * self._node_bytes)
        return renumber_nodes(args.nodes[:n_nodes], args.category_sets, args.vectors)

    def left_out(self) -> np.ndarray:
        """For each row, whether the last tree's bootstrap missed it."""
        return self._args.weights == 0
