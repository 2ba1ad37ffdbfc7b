"""Features as floats, read a piece at a time so that the whole table is never copied."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..devices import Array, Cpu, Device, get_array_module, is_on_gpu
from ..devices.arrays import use_array_device

Rows = slice | np.ndarray
EVERY = slice(None)
MIN_CHUNK_ROWS = 1024
MIN_THREAD_ROWS = 1 << 14  # with fewer, threads would mostly wait for the interpreter
MAX_READERS = 8


def _float_type(dtype: np.dtype) -> type:
    """The narrowest that holds every value."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def _is_all(rows: Rows, n_rows: int) -> bool:
    return isinstance(rows, slice) and range(n_rows)[rows] == range(n_rows)


def _is_readable(matrix: Array) -> bool:
    """By kernels, as it is."""
    awkward = any(stride < 0 or stride % matrix.itemsize for stride in matrix.strides)
    return matrix.dtype in (np.float32, np.float64) and not awkward


class FeatureMatrix(ABC):
    n_rows: int
    n_features: int
    is_assembled = False  # reading is work for the host, which threads can share

    @abstractmethod
    def read(self, rows: Rows, features: slice = EVERY) -> Array:
        """A float32 or float64 matrix, which may be a view of the user's data."""

    def chunks(self, device: Device) -> Iterator[tuple[int, Array]]:
        """Yields each piece's first row, and the piece on the device."""
        step = max(device.chunk_bytes // (4 * self.n_features), MIN_CHUNK_ROWS)
        host = device.nearest(None)
        n_threads = min(host.n_threads, MAX_READERS) if self.is_assembled else 1
        for start in range(0, self.n_rows, step):
            size = min(step, self.n_rows - start)
            n_parts = max(min(n_threads, size // MIN_THREAD_ROWS), 1)
            edges = [start + part * size // n_parts for part in range(n_parts + 1)]
            parts = host.map(self.read, itertools.starmap(slice, itertools.pairwise(edges)))
            yield from zip(edges, map(device.upload, parts), strict=False)

    def pieces(self, device: Device) -> Iterable[tuple[int, Array]]:
        """``chunks`` for work that needs no memory for a row: what can be read in place is one piece."""
        return self.chunks(device)

    def subset(self, rows: np.ndarray | None) -> "FeatureMatrix":
        return self if rows is None else RowSubset(self, rows)

    def gathered(self, rows: np.ndarray | None) -> "FeatureMatrix":
        """``subset`` for rows that will be read several times."""
        return self.subset(rows)

    def as_sparse(self) -> "SparseTable":
        return SparseTable(sparse.vstack([sparse.csr_array(piece) for _, piece in self.chunks(Cpu())]))


class MatrixTable(FeatureMatrix):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.n_rows, self.n_features = matrix.shape

    def read(self, rows: Rows, features: slice = EVERY) -> Array:
        with use_array_device(self.matrix):
            piece = self.matrix[rows, features]
            piece = piece.astype(_float_type(piece.dtype), copy=False)
            return piece if _is_readable(piece) else piece.copy()

    def pieces(self, device: Device) -> Iterable[tuple[int, Array]]:
        home = f"cuda:{self.matrix.device.id}" if is_on_gpu(self.matrix) else "cpu"
        in_place = self.n_rows and home == device.name and _is_readable(self.matrix)
        return [(0, self.matrix)] if in_place else self.chunks(device)


class FrameTable(FeatureMatrix):
    """Some columns of a pandas frame of plain numbers. If they are in one array, its pieces are views."""

    def __init__(self, frame: Any, order: Sequence[int]) -> None:
        self._frame, self._order = frame, order
        self.n_rows, self.n_features = len(frame), len(order)

    def read(self, rows: Rows, features: slice = EVERY) -> Array:
        piece, columns = (
            self._frame if _is_all(rows, self.n_rows) else self._frame.iloc[rows],
            self._order[features],
        )
        piece = piece if columns == range(piece.shape[1]) else piece.iloc[:, list(columns)]
        return MatrixTable(piece.to_numpy()).read(EVERY)


class SparseTable(FeatureMatrix):
    """What is not stored is zero."""

    def __init__(self, matrix: Any) -> None:
        matrix = sparse.csr_array(matrix, dtype=_float_type(matrix.dtype))
        matrix.check_format()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()  # until now it has shared the caller's arrays
            matrix.sum_duplicates()
        self.matrix = matrix
        self.n_rows, self.n_features = matrix.shape

    @cached_property
    def column_sizes(self) -> np.ndarray:
        return np.bincount(self.matrix.indices, minlength=self.n_features)

    def read(self, rows: Rows, features: slice = EVERY) -> Array:
        return self.matrix[rows, features].toarray()

    def subset(self, rows: np.ndarray | None) -> FeatureMatrix:
        return self if rows is None else SparseTable(self.matrix[rows])

    def as_sparse(self) -> "SparseTable":
        return self


@dataclass
class LookupColumn:
    """The column ``values[codes]``, without making it."""

    codes: np.ndarray
    values: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __getitem__(self, rows: Rows) -> np.ndarray:
        return self.values[self.codes[rows]]


class ColumnTable(FeatureMatrix):
    def __init__(self, columns: list[Array | LookupColumn], n_rows: int) -> None:
        self.columns, self.n_rows, self.n_features = columns, n_rows, len(columns)
        self._dtype = np.result_type(*{_float_type(column.dtype) for column in columns})
        self._xp = next((xp for xp in map(get_array_module, columns) if xp is not np), np)
        self.is_assembled = self._xp is np

    def read(self, rows: Rows, features: slice = EVERY) -> Array:
        columns = self.columns[features]
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        piece = self._xp.empty((len(columns), n_rows), self._dtype)
        for place, column in enumerate(columns):
            piece[place] = self._xp.asarray(column[rows])
        return piece.T


class RowSubset(FeatureMatrix):
    def __init__(self, table: FeatureMatrix, rows: np.ndarray) -> None:
        self.table, self.rows = table, rows
        self.n_rows, self.n_features = len(rows), table.n_features
        self.is_assembled = table.is_assembled

    def read(self, rows: Rows, features: slice = EVERY) -> Array:
        return self.table.read(self.rows[rows], features)
