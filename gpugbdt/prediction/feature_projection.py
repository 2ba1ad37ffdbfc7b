"""Expands just those columns of a sparse table that a model's trees test."""

from typing import Any

import numpy as np

from ..data.feature_matrix import EVERY, FeatureMatrix, Rows, SparseTable
from ..devices import Array


class UsedColumns:
    def __init__(self, features: np.ndarray, n_features: int) -> None:
        self.width = len(features) + 1  # the other columns go to a spare one
        self._places = np.full(n_features, len(features))
        self._places[features] = np.arange(len(features))

    def scatter(self, matrix: Any, cells: np.ndarray, row_stride: int, column_stride: int) -> None:
        """Writes a CSR matrix's values to flat cells that are zero."""
        starts = matrix.indptr
        places = (np.arange(len(starts) - 1) * row_stride).repeat(starts[1:] - starts[:-1])
        places += self._places.take(matrix.indices) * column_stride
        cells[places] = matrix.data


class NarrowedTable(FeatureMatrix):
    """Its pieces are dense, and lie column by column."""

    def __init__(self, table: SparseTable, columns: UsedColumns) -> None:
        self._matrix, self._columns = table.matrix, columns
        self.n_rows, self.n_features = table.n_rows, columns.width - 1

    def read(self, rows: Rows, features: slice = EVERY) -> Array:
        is_all = isinstance(rows, slice) and rows.indices(self.n_rows) == (0, self.n_rows, 1)
        matrix = self._matrix if is_all else self._matrix[rows]
        piece = np.zeros((self._columns.width, matrix.shape[0]), matrix.dtype)
        self._columns.scatter(matrix, piece.ravel(), 1, matrix.shape[0])
        return piece[:-1][features].T
