"""The binned table as kernels see it: one byte a cell, with bin 0 for a missing value."""

from typing import Annotated, Any

from ..common.constants import SHORT_ROW
from ..language.intrinsics import find_entry, inline
from ..language.structs import Bytes, Int32s, Int64s, KernelArgs, Struct

MAX_BINS = 256


class Column(Struct):
    feature: int  # its place among the model's features; constant ones have no column
    rank: int  # its place among the columns in feature order, for ties and sampling
    n_bins: int  # the missing bin included
    is_category: bool
    is_penalized: bool  # a categorical column whose gains are reduced; see category_penalty.py
    monotone: int  # -1, 0 or 1
    cell: int  # where its sums start in a histogram
    default_bin: int  # the bin of zero, which sparse tables do not store


class BinnedMatrix(KernelArgs):
    """The dense columns come first. The sparse ones follow in panels, each a CSR matrix of its own."""

    columns: Annotated[Any, Column]
    dense_bins: Bytes  # (n_dense, n_rows), unless in blocks
    in_blocks: bool  # only on the CPU: ``dense_bins`` is laid out as blocks, and histograms read it too
    places: Int64s  # if so, (n_dense, 2): each column's byte in row 0, and the bytes from row to row
    row_starts: Int64s  # (n_panels, n_rows) and one more, into entries
    entries: Int32s  # column * MAX_BINS + bin, in order within a row; SHORT_ROW more pad the end
    n_rows: int
    n_columns: int
    n_dense: int
    n_panels: int
    panel_shift: int  # a panel has 2^panel_shift columns


@inline
def get_column_bins(data: BinnedMatrix, column: int) -> Bytes:
    """A dense column's bins, which are ``get_row_stride`` apart."""
    start = column * data.n_rows
    if data.in_blocks:
        start = data.places[2 * column]
    return data.dense_bins[start:]


@inline
def get_row_stride(data: BinnedMatrix, column: int) -> int:
    if data.in_blocks:
        return data.places[2 * column + 1]
    return 1


@inline
def panel_starts(data: BinnedMatrix, column: int) -> Int64s:
    return data.row_starts[((column - data.n_dense) >> data.panel_shift) * data.n_rows :]


@inline
def first_entry(data: BinnedMatrix, column: int, row: int) -> int:
    """The place of a row's first entry in this column or a later one of its panel."""
    starts = panel_starts(data, column)
    low, high = starts[row], starts[row + 1]
    while low < high:
        middle = (low + high) >> 1
        before = data.entries[middle] < column * MAX_BINS
        low, high = middle + 1 if before else low, high if before else middle
    return low


@inline
def sparse_bin(data: BinnedMatrix, column: int, row: int) -> int:
    starts = panel_starts(data, column)
    place, stop = starts[row], starts[row + 1]
    if stop - place > SHORT_ROW:
        place = first_entry(data, column, row)
    entry = find_entry(data.entries[place:], stop - place, column)
    return entry & 255 if entry >= 0 else data.columns[column].default_bin


@inline
def get_bin(data: BinnedMatrix, column: int, row: int) -> int:
    if column >= data.n_dense:
        return sparse_bin(data, column, row)
    if data.in_blocks:
        return data.dense_bins[data.places[2 * column] + row * data.places[2 * column + 1]]
    return data.dense_bins[column * data.n_rows + row]
