"""Fingerprints the columns of a table, in a way that does not depend on how it is cut into batches."""

from typing import Any

import numpy as np

from ..common.deterministic_math import GOLDEN, MIX_FIRST
from ..common.matrix import Matrix, as_matrix
from ..language.intrinsics import float64, float_to_bits, inline, int64, uint64
from ..language.structs import Int64s, KernelArgs
from ..runtime.thread_pool import run_serial

HALF = np.uint64(32)


class BatchChecksumArgs(KernelArgs):
    matrix: Matrix
    n_columns: int
    first_row: int
    digests: Int64s  # (n_columns,)


@inline
def _term(value: float, row: int) -> int:
    """A missing value adds nothing, since a batch that has only those may have any type."""
    mixed = uint64(float_to_bits(value)) ^ uint64(row) * GOLDEN
    mixed = (mixed ^ mixed >> HALF) * MIX_FIRST
    return int64(mixed ^ mixed >> HALF) if value == value else 0


@inline
def _add_terms(args: BatchChecksumArgs, values: Any, n_rows: int) -> None:
    matrix, digests, first_row = args.matrix, args.digests, args.first_row
    if matrix.column_stride == 1 and args.n_columns > 1:
        for row in range(n_rows):
            cells = values[row * matrix.row_stride :]
            for column in range(args.n_columns):
                digests[column] += _term(float64(cells[column]), first_row + row)
        return
    for column in range(args.n_columns):
        cells, total = values[column * matrix.column_stride :], 0
        if matrix.row_stride == 1:  # a known stride lets the loop be vectorised
            for row in range(n_rows):
                total += _term(float64(cells[row]), first_row + row)
        else:
            for row in range(n_rows):
                total += _term(float64(cells[row * matrix.row_stride]), first_row + row)
        digests[column] += total


def add_terms(args: BatchChecksumArgs, first: int, stop: int) -> None:
    if args.matrix.is_single:
        _add_terms(args, args.matrix.singles, stop)
    else:
        _add_terms(args, args.matrix.doubles, stop)


def add_to_digests(digests: np.ndarray, matrix: np.ndarray, first_row: int) -> None:
    """Adds a hash of each value and its row number to its column's digest."""
    args = BatchChecksumArgs(
        matrix=as_matrix(matrix), n_columns=len(digests), first_row=first_row, digests=digests
    )
    run_serial(add_terms, args, len(matrix))
