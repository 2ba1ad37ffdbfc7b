"""Raw feature values as kernels see them: float32 or float64, with any strides."""

from typing import Any

import numpy as np

from ..language.intrinsics import inline, thread_range
from ..language.structs import Float32s, Float64s, KernelArgs


class Matrix(KernelArgs):
    singles: Float32s  # one of these two holds the values
    doubles: Float64s
    is_single: bool
    n_rows: int
    row_stride: int  # in elements
    column_stride: int


@inline
def get_value(matrix: Matrix, row: int, column: int) -> float:
    place = row * matrix.row_stride + column * matrix.column_stride
    if matrix.is_single:
        return matrix.singles[place]
    return matrix.doubles[place]


class WidenArgs(KernelArgs):
    matrix: Matrix
    results: Float64s  # row after row
    n_columns: int


def widen(args: WidenArgs, first: int, stop: int) -> None:
    for place in thread_range(first, stop):
        args.results[place] = get_value(args.matrix, place // args.n_columns, place % args.n_columns)


def as_matrix(array: Any) -> Matrix:
    """Describes a two-dimensional NumPy or CuPy array whose strides are not negative, without copying it."""
    row_stride, column_stride = (stride // array.itemsize for stride in array.strides)
    size = (array.shape[0] - 1) * row_stride + (array.shape[1] - 1) * column_stride + 1 if array.size else 0
    if isinstance(array, np.ndarray):
        flat = np.lib.stride_tricks.as_strided(array, (size,), (array.itemsize,))
    else:
        flat = type(array)((size,), array.dtype, array.data)
    is_single = array.dtype == np.float32
    return Matrix(
        singles=flat if is_single else None,
        doubles=None if is_single else flat,
        is_single=is_single,
        n_rows=len(array),
        row_stride=row_stride,
        column_stride=column_stride,
    )
