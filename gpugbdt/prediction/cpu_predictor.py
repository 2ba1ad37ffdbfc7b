"""Chooses the CPU's kernel for a model's trees and a number of rows."""

import numpy as np

from gpugbdt_kernels.common.tree_format import Forest
from gpugbdt_kernels.cpu_intrinsics.simd_uint8 import VECTOR_BYTES
from gpugbdt_kernels.prediction.cpu.float_traversal import saved_kernel
from gpugbdt_kernels.prediction.cpu.quantize_forest import TOP_LEVELS_DEPTH
from gpugbdt_kernels.prediction.cpu.quantize_rows import TILE_ROWS
from gpugbdt_kernels.prediction.cpu.quantized_traversal import MIN_TILE_ROWS, SPARE_LANES, compact_kernel
from gpugbdt_kernels.prediction.quantized_forest import QuantizedForest
from gpugbdt_kernels.prediction.traversal import LEAVES, VECTORS, PredictArgs, blend_vectors
from gpugbdt_kernels.runtime.memory import CACHE_LINE, aligned_zeros

from ..devices import Cpu
from ..devices.base import Kernel

# Rough costs for a row, in cycles.
THRESHOLD_TABLE_CYCLES = 2
SAVED_LEVEL_CYCLES = 5
CACHED_ROWS = 2048  # that stay in the cache while small trees take turns
SMALL_TREE = 2048  # nodes
# Ctrl-C takes effect between tasks. Cache misses in large trees make a task several times slower than this.
MAX_TASK_CYCLES = 50_000_000
MAX_TASK_ROWS = 1 << 16  # enough to amortize loading a large tree into the cache


class CpuPredictor:
    """It shares the model's arrays."""

    def __init__(self, forest: Forest, compact: QuantizedForest | None, base: np.ndarray) -> None:
        self._forest, self._compact, self._base = forest, compact, base
        self._by_level = len(forest.category_sets) > 0
        self._tree_size = len(forest.nodes) / len(forest.roots)
        self._saved_cycles = SAVED_LEVEL_CYCLES * float(np.log2(self._tree_size + 1))
        if compact:
            self._tree_cycles = 2 + float(np.maximum(compact.outlines["depth"] - TOP_LEVELS_DEPTH, 0).mean())

    def create_args(self, n_threads: int) -> PredictArgs:
        args = PredictArgs(
            forest=self._forest, starts=self._base, places=np.empty(n_threads * 2 * TILE_ROWS, np.int32)
        )
        if self._compact:
            args.compact, args.totals = self._compact, aligned_zeros(n_threads * TILE_ROWS, np.float64)
            args.singles = args.totals.view(np.float32)
            args.lanes_size = (2 * self._compact.n_threshold_tables + SPARE_LANES) * TILE_ROWS
            lanes = np.empty(n_threads * args.lanes_size + CACHE_LINE, np.uint8)
            args.lanes = lanes[-lanes.ctypes.data % CACHE_LINE :]
        return args

    def choose(self, result: str, n_rows: int, n_trees: int) -> tuple[Kernel, float, bool]:
        """The kernel, its cycles a row, and whether it ranks the rows."""
        saved_cycles = n_trees * self._saved_cycles
        if self._compact:
            cycles = THRESHOLD_TABLE_CYCLES * self._compact.n_threshold_tables + n_trees * self._tree_cycles
            if cycles < saved_cycles:
                return compact_kernel(result, self._by_level, n_rows >= MIN_TILE_ROWS), cycles, True
        blends = result == VECTORS and self._forest.parents is not None
        return blend_vectors if blends else saved_kernel(result, self._by_level), saved_cycles, False

    def run(self, device: Cpu, args: PredictArgs, result: str, n_rows: int) -> None:
        kernel, cycles, ranks = self.choose(result, n_rows, args.stop_tree - args.first_tree)
        share = VECTOR_BYTES * -(-n_rows // (VECTOR_BYTES * device.n_threads))
        unranked_rows = CACHED_ROWS if self._tree_size <= SMALL_TREE else MAX_TASK_ROWS
        grain = min(share, TILE_ROWS if ranks else unranked_rows)
        if grain * cycles <= MAX_TASK_CYCLES:
            device.run_once(kernel, args, n_rows, grain, cycles)
        elif result == LEAVES:  # the kernel derives the row stride of its output from the range of trees
            device.run_once(kernel, args, n_rows, max(int(MAX_TASK_CYCLES / cycles), MIN_TILE_ROWS), cycles)
        else:
            self._run_tree_ranges(device, kernel, args, n_rows, grain, cycles)

    def _run_tree_ranges(
        self, device: Cpu, kernel: Kernel, args: PredictArgs, n_rows: int, grain: int, row_cycles: float
    ) -> None:
        """Add consecutive ranges of trees. Unlike fewer rows per task, this keeps each tree in the cache."""
        n_trees = args.stop_tree - args.first_tree
        round_size = len(self._base) if self._forest.vectors is None else 1
        round_cycles = row_cycles * round_size / n_trees
        step = round_size * max(int(MAX_TASK_CYCLES / (grain * round_cycles)), 1)
        range_args = args.copy_with()
        for first_tree in range(args.first_tree, args.stop_tree, step):
            range_args.first_tree = first_tree
            range_args.stop_tree = min(first_tree + step, args.stop_tree)
            device.run_once(kernel, range_args, n_rows, grain, row_cycles)
            range_args.starts = args.margins
            range_args.start_stride = len(self._base)
