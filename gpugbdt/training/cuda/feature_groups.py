"""Places the columns in a GPU's histograms."""

import numpy as np

from gpugbdt_kernels.growth.cuda.workspace import WARP, CudaFeatureGroup

from ..feature_blocks import Blocks

WORD_LANES = 8


def _tiles_from(firsts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    tiles = np.zeros(len(firsts), CudaFeatureGroup.dtype)
    if len(firsts):
        tiles["first"], tiles["stop"] = firsts, np.append(firsts[1:], len(columns))
        tiles["n_bins"] = np.maximum.reduceat(columns["n_bins"], firsts)
    tiles["lane_bits"] = 5
    return tiles


def lay_out_tiles(columns: np.ndarray, blocks: Blocks, n_dense: int, n_planes: int) -> np.ndarray:
    """A tile for each block, and then for every 32 sparse columns. Sets each column's cell."""
    firsts = np.append(np.arange(0, n_dense, WARP), np.arange(n_dense, len(columns), WARP))
    tiles = _tiles_from(firsts, columns)
    dense = tiles[: len(blocks.starts)]
    dense["start"], dense["stride"], dense["lane_bits"] = blocks.starts, blocks.widths, 3 + blocks.widths // 2
    tiles["cell"] = (np.cumsum(tiles["n_bins"]) - tiles["n_bins"]) * n_planes * WARP
    columns["cell"] = np.repeat(tiles["cell"] - firsts, tiles["stop"] - firsts) + np.arange(len(columns))
    return tiles


def narrowed(tiles: np.ndarray, columns: np.ndarray, n_blocks: int) -> np.ndarray:
    """The same tiles, with the dense ones cut into single words."""
    n_dense = tiles["stop"][:n_blocks].max(initial=0)
    words = _tiles_from(np.arange(0, n_dense, WORD_LANES), columns[:n_dense])
    whole = tiles[words["first"] // WARP]
    words["start"] = whole["start"] + words["first"] % WARP // WORD_LANES
    words["stride"], words["cell"], words["lane_bits"] = whole["stride"], columns["cell"][words["first"]], 3
    return np.concatenate([words, tiles[n_blocks:]])
