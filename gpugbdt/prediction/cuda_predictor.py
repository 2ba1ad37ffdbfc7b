"""A model's trees in the memory of one GPU."""

from typing import Any

import numpy as np

from gpugbdt_kernels.common.tree_format import Forest
from gpugbdt_kernels.compiler.cuda.transpiler import compile_kernel
from gpugbdt_kernels.language.cuda_intrinsics import WARP
from gpugbdt_kernels.language.structs import KernelArgs
from gpugbdt_kernels.prediction.cuda import quantized_traversal as kernels
from gpugbdt_kernels.prediction.quantized_forest import QuantizedForest
from gpugbdt_kernels.prediction.traversal import (
    LEAVES,
    VALUES,
    VECTORS,
    PredictArgs,
    add_margins,
    add_vectors,
    blend_vectors,
    list_leaves,
)

from ..devices.cuda import Cuda

# A thread takes a row alone only if each multiprocessor then has room for this many, and this many to do.
MIN_RESIDENT_ROWS = 512
MIN_ROWS_A_PROCESSOR = 256
PLAIN_SHARED_BYTES = 48 << 10  # a kernel must ask for more


def _upload_buffers(device: Cuda, args: KernelArgs) -> Any:
    arrays = {name: value for name, value in vars(args).items() if isinstance(value, np.ndarray)}
    copy = args.copy_with(**{name: device.upload(array) for name, array in arrays.items()})
    device.wait()  # another thread may use it from another stream
    return copy


class CudaPredictor:
    """Compact trees serve if their rows fit in shared memory, and otherwise the trees as they are saved."""

    def __init__(
        self, device: Cuda, forest: Forest, compact: QuantizedForest | None, base: np.ndarray
    ) -> None:
        self._forest, self._saved = forest, None
        self._args = args = _upload_buffers(device, PredictArgs(starts=base, row_bytes=0))
        args.forest = _upload_buffers(device, Forest(n_outputs=forest.n_outputs, vectors=forest.vectors))
        self._by_level = len(forest.category_sets) > 0
        if compact:
            keys = {name: kernels.as_keys(getattr(compact, name)) for name in ("cuts", "single_cuts")}
            args.compact = _upload_buffers(
                device,
                compact.copy_with(**keys, tree_top_levels=None, simd_subtrees=None, category_tests=None),
            )
            args.row_bytes = kernels.row_bytes(compact.n_threshold_tables)

    def create_args(self, n_threads: int) -> PredictArgs:
        return self._args.copy_with()

    def run(self, device: Cuda, args: PredictArgs, result: str, n_rows: int) -> None:
        alone = result != VALUES or (
            MIN_RESIDENT_ROWS * args.row_bytes <= device.shared_bytes
            and n_rows >= MIN_ROWS_A_PROCESSOR * device.n_processors
        )
        block_rows = kernels.THREADS if alone else WARP
        room = device.shared_bytes - (0 if alone else kernels.EXCHANGE_BYTES)
        shared_bytes, variant = block_rows * args.row_bytes, (args.matrix.is_single, self._by_level)
        if not 0 < shared_bytes <= room:
            return self._run_saved(device, args, result, n_rows)
        kernel = kernels.walk_kernel(result, *variant) if alone else kernels.shared_walk_kernel(*variant)
        function = compile_kernel(kernel, kernels.THREADS, kernels.BLOCKS_AT_ONCE)
        if shared_bytes + kernels.EXCHANGE_BYTES > PLAIN_SHARED_BYTES:
            function.max_dynamic_shared_size_bytes = room
        device.launch(function, args, n_rows, (-(-n_rows // block_rows),), kernels.THREADS, shared_bytes)

    def _run_saved(self, device: Cuda, args: PredictArgs, result: str, n_rows: int) -> None:
        if self._saved is None:
            self._saved = _upload_buffers(device, self._forest.copy_with(vectors=self._args.forest.vectors))
        args.forest = self._saved
        vectors = add_vectors if self._forest.parents is None else blend_vectors
        device.run({VALUES: add_margins, VECTORS: vectors, LEAVES: list_leaves}[result], args, n_rows)
