"""Sums that tell one binned table from another, whichever workers hold its rows."""

from ..language.intrinsics import grid_y_range, int64, reduce_add, thread_range, uint64
from ..language.structs import Int64s, KernelArgs
from .binned_matrix import BinnedMatrix, get_bin


class BinChecksumArgs(KernelArgs):
    data: BinnedMatrix
    hashes: Int64s  # of each row's number
    sums: Int64s  # (n_dense,)


def compute_bin_checksum(args: BinChecksumArgs, first: int, stop: int) -> None:
    for column in grid_y_range(args.data.n_dense):
        total = uint64(0)
        for row in thread_range(first, stop):
            total += uint64(args.hashes[row]) * uint64(get_bin(args.data, column, row))
        reduce_add(args.sums[column:], int64(total))
