"""Packs the dense columns into blocks."""

from dataclasses import dataclass

import numpy as np

from gpugbdt_kernels.binning.binned_matrix import BinnedMatrix
from gpugbdt_kernels.binning.feature_blocks import (
    BLOCK_LANES,
    PackBlocksArgs,
    Word,
    block_widths,
    count_words,
    pack_blocks,
)

from ..devices import Array, Device

PACKING_GRAIN = 1024


@dataclass
class Blocks:
    words: Array
    starts: np.ndarray  # of each block, in words
    widths: np.ndarray  # of each block: 1, 2 or 4 words a row


def pack(
    device: Device, data: BinnedMatrix, lanes: np.ndarray, multipliers: Array = 1, lowest: Array = 0
) -> Blocks:
    """Each dense column adds ``(bin - lowest) * multiplier`` to its lane. ``lanes`` does not decrease."""
    n_words, widths = count_words(lanes), block_widths(lanes)
    per_block, places = BLOCK_LANES // 8, np.arange(n_words)
    starts = places[::per_block] * data.n_rows
    if data.in_blocks:
        return Blocks(data.dense_bins.view(np.int64), starts, widths)
    factors = np.int64(1) * multipliers << 8 * (lanes % 8)
    layout = np.zeros(n_words, Word.dtype)
    layout["first"], layout["stop"] = np.searchsorted(lanes, [8 * places, 8 * places + 8])
    layout["start"], layout["width"] = (
        starts[places // per_block] + places % per_block,
        widths[places // per_block],
    )
    np.subtract.at(layout["offset"], lanes // 8, factors * lowest)
    args = PackBlocksArgs(
        data=data,
        layout=device.upload(layout),
        n_words=n_words,
        factors=device.upload(factors),
        blocks=device.bulk(int(widths.sum()) * data.n_rows, np.int64),
    )
    device.run(pack_blocks, args, data.n_rows, PACKING_GRAIN, n_words)
    return Blocks(args.blocks, starts, widths)
