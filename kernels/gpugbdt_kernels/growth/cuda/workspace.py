"""What the GPU's tree kernels work in.

A block of up to 32 columns has a histogram that is laid out by bin, then plane, then column, so that a warp
with a column in each lane touches each bank of shared memory once, whatever the bins are.
"""

from typing import Annotated, Any

from ...language.cuda_intrinsics import WARP
from ...language.structs import Float64s, Int64s, KernelArgs, Struct
from ..state import GrowthState

THREAD_BITS = 9
THREADS = 1 << THREAD_BITS
WARPS = THREADS // WARP
MAX_PLANES = 3  # gradients, hessians and counts


class CudaFeatureGroup(Struct):
    """Neighbouring columns of one block, and their place in a histogram."""

    first: int
    stop: int
    cell: int
    n_bins: int  # the most that any of its columns has
    start: int  # of a dense one: the place of its first row, in 64-bit words
    stride: int  # those words from row to row
    lane_bits: int  # it takes 8, 16 or 32 lanes, and repeats across the rest of a warp


class CudaWorkspace(KernelArgs):
    """A ``GrowthState`` and scratch memory. From ``carries`` on, each buffer's first axis is the block."""

    growth: GrowthState
    tiles: Annotated[Any, CudaFeatureGroup]  # the dense blocks, whole
    n_tiles: int
    spans: Annotated[Any, CudaFeatureGroup]  # what is searched together
    words: Int64s  # the blocks
    plane_size: int  # of the largest tile
    built: Int64s  # (building, histogram_size): the sums of the prebuilt nodes; zero between uses
    carries: Int64s  # (planes, plane_size): what shared memory cannot hold; zero between uses
    private: Int64s  # (planes, plane_size): a span of a histogram that is not in the pool
    subtotals: Int64s  # (planes, THREADS), if they do not fit in shared memory after the table
    shares_subtotals: bool
    keys: Float64s  # (plane_size,), if there are categories
