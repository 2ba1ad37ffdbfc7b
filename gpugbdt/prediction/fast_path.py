"""One row or a few, for which setting up a call would cost more than the trees do.

Only plain input is taken here. For all else the answer is None, and the caller goes the long way.
"""

import struct
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpugbdt_kernels.common.matrix import as_matrix
from gpugbdt_kernels.cpu_intrinsics.simd_uint8 import VECTOR_BYTES
from gpugbdt_kernels.language.structs import get_address
from gpugbdt_kernels.prediction.cpu.quantized_traversal import MIN_TILE_ROWS
from gpugbdt_kernels.prediction.links import LinkArgs, link_kernel, link_width
from gpugbdt_kernels.runtime.thread_pool import as_function

from ..data.feature_matrix import SparseTable
from ..devices.arrays import is_sparse
from .predictor import Predictor
from .row_encoder import RowReader

MAX_CELLS = 1 << 17
UNSHARED_CYCLES = 300_000  # for more work, threads repay the set-up of the long way
SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


def _is_valid_csr(X: Any) -> bool:
    """Whether it can be read as it is. SciPy's own checks take longer than a small prediction."""
    if X.format != "csr" or X.dtype not in (SINGLE, DOUBLE):
        return False
    starts, columns = X.indptr, X.indices
    sized = len(starts) == X.shape[0] + 1 and starts[0] == 0 and 0 < starts[-1] == len(columns) == len(X.data)
    in_range = (
        sized and (starts[1:] >= starts[:-1]).all() and 0 <= columns.min() <= columns.max() < X.shape[1]
    )
    return bool(in_range and X.has_canonical_format)


class _PredictionBuffers:
    """The buffers and argument structs of one call at a time, so that no call has to make any."""

    def __init__(self, predictor: Predictor, link: str, shape: tuple[int, int], dtype: np.dtype) -> None:
        n_outputs = len(predictor.base)
        self.cells: Any = np.empty(shape, dtype)
        self.margins = np.empty((shape[0], n_outputs))
        self.results = np.empty((shape[0], link_width(link, n_outputs)))
        self._walking = args = predictor.on_cpu.create_args(1)
        args.matrix, args.margins, args.stop_tree = as_matrix(self.cells), self.margins, len(predictor.trees)
        self._linking = LinkArgs(margins=self.margins, results=self.results, n_outputs=n_outputs)
        self.walking, self.linking = get_address(args), get_address(self._linking)


class _BufferPool:
    """Safe from many threads: each call takes a buffer set that no other has, and puts it back."""

    def __init__(self, link: str, predictor: Predictor, n_features: int) -> None:
        self._link, self._predictor = link, predictor
        self._divisor = 0 if predictor.trees.vectors is None else len(predictor.trees)
        cycles = predictor.on_cpu.choose(predictor.result, 1, len(predictor.trees))[1]
        unshared = max(int(UNSHARED_CYCLES / cycles), VECTOR_BYTES)
        self.max_rows = max(min(unshared, MAX_CELLS // max(n_features, len(predictor.base))), 1)
        self._shape = self.max_rows, n_features
        self._free_buffers: dict[np.dtype, list[_PredictionBuffers]] = {SINGLE: [], DOUBLE: []}

    def _walk_for(self, n_rows: int) -> Callable[..., None]:
        predictor = self._predictor
        return as_function(predictor.on_cpu.choose(predictor.result, n_rows, len(predictor.trees))[0], 4)

    # Each of these is made at its first use, so that nothing is compiled in vain.
    _walk_rows = cached_property(lambda self: self._walk_for(1))
    _walk_tiles = cached_property(lambda self: self._walk_for(MIN_TILE_ROWS))
    _apply_link = cached_property(lambda self: as_function(link_kernel(self._link), 4))

    def acquire_buffers(self, dtype: np.dtype) -> _PredictionBuffers:
        try:
            return self._free_buffers[dtype].pop()
        except IndexError:
            return _PredictionBuffers(self._predictor, self._link, self._shape, dtype)

    def finish(self, buffers: _PredictionBuffers, n_rows: int, linked: bool) -> np.ndarray:
        """Predicts from the buffer set's cells, and puts it back."""
        (self._walk_rows if n_rows < MIN_TILE_ROWS else self._walk_tiles)(buffers.walking, 0, n_rows, 0)
        if linked and self._link != "identity":
            self._apply_link(buffers.linking, 0, n_rows, 0)
            results = buffers.results[:n_rows].copy()
        else:
            results = (
                buffers.margins[:n_rows] / self._divisor if self._divisor else buffers.margins[:n_rows].copy()
            )
        self._free_buffers[buffers.cells.dtype].append(buffers)
        return results


class FastPathPredictor:
    def __init__(self, reader: RowReader, link: str, predictor: Predictor) -> None:
        self._reader, self._link, self._predictor = reader, link, predictor
        self._n_features = len(reader.schema.level_counts)
        self._pack_row = struct.Struct(f"{self._n_features}d").pack_into  # a few times faster than NumPy

    @cached_property
    def _dense(self) -> _BufferPool:
        return _BufferPool(self._link, self._predictor, self._n_features)

    @cached_property
    def _sparse(self) -> _BufferPool:
        columns, predictor = self._predictor.narrowed
        return _BufferPool(self._link, predictor, columns.width)

    def predict(self, X: Any, linked: bool) -> np.ndarray | None:
        """Shape (n_rows, n_values), with or without the link."""
        if type(X) not in (np.ndarray, list, dict) and is_sparse(X):  # the first test is far quicker
            return self._predict_sparse(X, linked)
        buffer_pool = self._dense
        cells = self._reader.read(X, buffer_pool.max_rows)
        if cells is None:
            return None
        if type(cells) is list:
            buffers = buffer_pool.acquire_buffers(DOUBLE)
            self._pack_row(buffers.cells, 0, *cells)
            return buffer_pool.finish(buffers, 1, linked)
        buffers = buffer_pool.acquire_buffers(SINGLE if cells.dtype == SINGLE else DOUBLE)
        buffers.cells[: len(cells)] = cells
        return buffer_pool.finish(buffers, len(cells), linked)

    def _predict_sparse(self, X: Any, linked: bool) -> np.ndarray | None:
        is_plain = self._reader.schema.all_numbers and X.dtype.kind in "biuf"
        if not (is_plain and X.shape[1:] == (self._n_features,) and 0 < X.shape[0] <= self._sparse.max_rows):
            return None
        matrix, columns = X if _is_valid_csr(X) else SparseTable(X).matrix, self._predictor.narrowed[0]
        buffers = self._sparse.acquire_buffers(matrix.dtype)
        cells = buffers.cells[: X.shape[0]].ravel()
        cells.fill(0)
        columns.scatter(matrix, cells, columns.width, 1)
        return self._sparse.finish(buffers, X.shape[0], linked)
