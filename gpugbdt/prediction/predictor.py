"""A model's trees, ready to be walked on any device and from any number of threads."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpugbdt_kernels.common.matrix import as_matrix
from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH, Forest
from gpugbdt_kernels.prediction.quantized_forest import QuantizedForest
from gpugbdt_kernels.prediction.traversal import LEAVES, VALUES, VECTORS

from ..data.feature_matrix import FeatureMatrix, SparseTable
from ..devices import Array, Device
from ..model.trees import Trees
from .cpu_predictor import CpuPredictor
from .feature_projection import NarrowedTable, UsedColumns
from .quantization import quantize_trees

MIN_COMPACT_TREES = 3  # fewer do not repay the ranking of a row
# A GPU kernel cannot be interrupted, so the host synchronizes after this many (row, tree) traversals.
MAX_QUEUED_TRAVERSALS = 1 << 31
MIN_LAUNCH_ROWS = 1 << 18  # enough to occupy every multiprocessor


def _iterate_launches(device: Device, table: FeatureMatrix, n_trees: int) -> Iterator[tuple[int, Array]]:
    """Like ``Table.pieces``, but bound the work queued on a GPU so that Ctrl-C takes effect promptly."""
    max_rows = max(MAX_QUEUED_TRAVERSALS // max(n_trees, 1), MIN_LAUNCH_ROWS)
    queued_rows = 0
    for start, piece in table.pieces(device):
        for offset in range(0, len(piece), max_rows):
            if queued_rows >= max_rows:
                device.wait()
                queued_rows = 0
            rows = piece[offset : offset + max_rows] if len(piece) > max_rows else piece
            yield start + offset, rows
            queued_rows += len(rows)


class Predictor:
    """Each form of the trees is built on first use and is immutable. Calls share no argument struct."""

    def __init__(self, trees: Trees, base: np.ndarray, level_counts: np.ndarray) -> None:
        self.trees, self.base, self._level_counts = trees, base, level_counts
        self.result = VALUES if trees.vectors is None else VECTORS
        self.blends = bool(trees.nodes["flags"][0] & MISSING_TO_BOTH)
        self.forest = Forest(
            nodes=trees.nodes,
            roots=trees.roots,
            category_sets=trees.category_sets,
            n_outputs=len(base),
            vectors=trees.vectors,
            parents=trees.parents() if self.blends else None,
        )
        self._on_gpus: dict[str, Any] = {}

    @cached_property
    def compact(self) -> QuantizedForest | None:
        if self.blends or len(self.trees) < MIN_COMPACT_TREES:
            return None
        return quantize_trees(self.trees, self.forest, self._level_counts)

    @cached_property
    def narrowed(self) -> tuple[UsedColumns, "Predictor"]:
        """The features that the trees test, and the predictor of a table that has only those."""
        nodes = self.trees.nodes.copy()
        used, nodes["feature"] = np.unique(nodes["feature"], return_inverse=True)
        predictor = Predictor(replace(self.trees, nodes=nodes), self.base, self._level_counts[used])
        return UsedColumns(used, len(self._level_counts)), predictor

    @cached_property
    def on_cpu(self) -> CpuPredictor:
        return CpuPredictor(self.forest, self.compact, self.base)

    def _copy_on(self, device: Any) -> Any:
        if device.xp is np:
            return self.on_cpu
        if device.name not in self._on_gpus:
            from .cuda_predictor import CudaPredictor

            self._on_gpus.setdefault(device.name, CudaPredictor(device, self.forest, self.compact, self.base))
        return self._on_gpus[device.name]

    def _walk(
        self, device: Device, table: FeatureMatrix, result: str, results: Array, trees: range, started: bool
    ) -> None:
        predictor = self
        if isinstance(table, SparseTable):
            used, predictor = self.narrowed
            table = NarrowedTable(table, used)
        copy = predictor._copy_on(device)
        args = copy.create_args(device.n_threads)
        args.first_tree, args.stop_tree = trees.start, trees.stop
        pieces = table.pieces(device) if device.xp is np else _iterate_launches(device, table, len(trees))
        for start, piece in pieces:
            args.matrix = as_matrix(piece)
            setattr(args, "leaves" if result == LEAVES else "margins", results[start:] if start else results)
            if started:
                args.starts, args.start_stride = args.margins, len(self.base)
            copy.run(device, args, result, len(piece))

    def add_up(
        self, device: Device, table: FeatureMatrix, margins: Array, trees: range, started: bool
    ) -> None:
        """Sets the margins, of shape (n_rows, n_outputs), or adds to them if they are started."""
        self._walk(device, table, self.result, margins, trees, started)
        if self.result == VECTORS:
            margins /= len(trees)

    def list_leaves(self, device: Device, table: FeatureMatrix, leaves: Array) -> None:
        self._walk(device, table, LEAVES, leaves, range(len(self.trees)), False)
