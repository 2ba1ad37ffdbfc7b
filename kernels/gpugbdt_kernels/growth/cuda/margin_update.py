"""Adds the trees that have just been grown to a data set's margins."""

import numpy as np

from ...binning.binned_matrix import BinnedMatrix
from ...language.cuda_intrinsics import block_size, shared_memory, sync_block, thread_index
from ...language.intrinsics import grid_y_range, thread_range
from ...language.structs import Float64s, KernelArgs
from ..margin_update import find_leaf
from ..state import GrowthState

MAX_NODES = 1536  # 24 KB, which leaves room for eight blocks on an H100's multiprocessor


class AddTreesArgs(KernelArgs):
    growth: GrowthState
    data: BinnedMatrix
    margins: Float64s  # (n_outputs, n_rows)


def add_trees(walk: AddTreesArgs, first: int, stop: int) -> None:
    growth = walk.growth
    for tree in grid_y_range(growth.n_trees):
        margins = walk.margins[growth.trees[tree].output * walk.data.n_rows :]
        for row in thread_range(first, stop):
            margins[row] += growth.nodes[find_leaf(growth, growth.routes, walk.data, tree, row)].value


def add_small_trees(walk: AddTreesArgs, first: int, stop: int) -> None:
    """For trees that fit in shared memory, so that only the bins and the margins are read from outside it."""
    growth = walk.growth
    routes, values = shared_memory(MAX_NODES, np.int64), shared_memory(MAX_NODES, np.float64)
    for index in range(thread_index(), growth.progress[0].n_nodes, block_size()):
        routes[index], values[index] = growth.routes[index], growth.nodes[index].value
    sync_block()
    for tree in grid_y_range(growth.n_trees):
        margins = walk.margins[growth.trees[tree].output * walk.data.n_rows :]
        for row in thread_range(first, stop):
            margins[row] += values[find_leaf(growth, routes, walk.data, tree, row)]
