"""Reduces the rows of a table of any width to a few numbers each, for comparing rows with each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from gpugbdt_kernels.runtime.host_math import hash_indices

from ..devices import Cpu
from .feature_matrix import FeatureMatrix, SparseTable

MAX_COPIED_COLUMNS = 48
HASHED_BLOCK_COUNT = 4
BLOCK_HASH_SHIFT = 33  # leaves 30 bits, so the sum over a row is exact in a float64
SPARSE_CHUNK_ROWS = 1 << 16


def hash_floats(seed: int, values: np.ndarray) -> np.ndarray:
    """Equal values give equal hashes, whatever the sign of a zero or the payload of a NaN."""
    canonical = np.where(np.isnan(values), np.nan, values + 0.0).astype(np.float64)
    return hash_indices(seed, canonical.view(np.int64))


def _hash_column_blocks(chunk: Any) -> np.ndarray:
    """Shape (blocks, rows): for each block of adjacent columns, a hash of its non-zero cells."""
    cells = sparse.coo_array(chunk)
    row_count, column_count = chunk.shape
    hashes = hash_indices(0, hash_floats(0, cells.data) ^ cells.col) >> BLOCK_HASH_SHIFT
    hashes[cells.data == 0] = 0
    blocks = cells.col.astype(np.int64) * HASHED_BLOCK_COUNT // column_count
    sums = np.bincount(blocks * row_count + cells.row, hashes, HASHED_BLOCK_COUNT * row_count)
    return sums.reshape(HASHED_BLOCK_COUNT, row_count)


def _summarize_chunk(chunk: Any) -> np.ndarray:
    column_count = chunk.shape[1]
    columns = np.unique(np.arange(MAX_COPIED_COLUMNS) * column_count // MAX_COPIED_COLUMNS)
    values = chunk[:, columns].toarray() if sparse.issparse(chunk) else chunk[:, columns]
    blocks = [_hash_column_blocks(chunk)] if column_count > MAX_COPIED_COLUMNS else []
    return np.vstack([values.T, *blocks], dtype=np.float64)


def summarize_rows(table: FeatureMatrix) -> Iterator[np.ndarray]:
    """Yields one or more arrays of shape (summary columns, rows), which cover the rows in order.

    A narrow table's summary is its columns. A wider table's is evenly spaced columns, and hashes of all of
    them. It is the same for a sparse table and its dense form.
    """
    yield _summarize_chunk(np.empty((0, table.n_features)))
    if isinstance(table, SparseTable):
        for start in range(0, table.n_rows, SPARSE_CHUNK_ROWS):
            yield _summarize_chunk(table.matrix[start : start + SPARSE_CHUNK_ROWS])
    else:
        for _, chunk in table.chunks(Cpu()):
            yield _summarize_chunk(chunk)


def hash_rows(table: FeatureMatrix) -> np.ndarray:
    """One hash for each row, of all its values."""
    chunk_hashes = [
        np.bitwise_xor.reduce([hash_floats(index, column) for index, column in enumerate(summary)])
        for summary in summarize_rows(table)
    ]
    return np.concatenate(chunk_hashes)
