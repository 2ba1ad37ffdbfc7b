"""The dense columns again, in the form that histograms read: a row of a block is one memory sector.

A byte of a block is a *lane*. It holds one column's bin or, on the CPU, the joint bin of a bundle of columns.
"""

from typing import Annotated, Any

import numpy as np

from ..language.intrinsics import grid_y_range, thread_range
from ..language.structs import Int64s, KernelArgs, Struct
from .binned_matrix import BinnedMatrix

BLOCK_LANES = 32


def even_lanes(count: int) -> np.ndarray:
    """Fills words evenly: on the CPU, additions to a nearly empty one would wait for each other."""
    places = np.arange(count)
    words = places * -(-count // 8) // max(count, 1)
    return 8 * words + places - np.searchsorted(words, words)


def count_words(lanes: np.ndarray) -> int:
    return int(lanes[-1]) // 8 + 1 if len(lanes) else 0


def block_widths(lanes: np.ndarray) -> np.ndarray:
    """Of each block: 1, 2 or 4 words a row."""
    widths = np.minimum(np.arange(count_words(lanes), 0, -BLOCK_LANES // 8), BLOCK_LANES // 8)
    return np.where(widths == 3, 4, widths)


class Word(Struct):
    """Eight lanes of a block."""

    first: int  # its columns
    stop: int
    start: int  # the place of row 0
    width: int  # the words from one row to the next
    offset: int


class PackBlocksArgs(KernelArgs):
    """A word is its offset plus each of its columns' bins times that column's factor."""

    data: BinnedMatrix
    layout: Annotated[Any, Word]
    n_words: int
    factors: Int64s
    blocks: Int64s


def pack_blocks(args: PackBlocksArgs, first: int, stop: int) -> None:
    for index in grid_y_range(args.n_words):
        word = args.layout[index]
        first_column, stop_column, width, offset = word.first, word.stop, word.width, word.offset
        target = args.blocks[word.start :]
        for row in thread_range(first, stop):
            value = offset
            for column in range(first_column, stop_column):
                value += args.data.dense_bins[column * args.data.n_rows + row] * args.factors[column]
            target[row * width] = value
