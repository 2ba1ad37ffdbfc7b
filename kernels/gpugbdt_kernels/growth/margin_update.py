"""Walks rows down the trees that have just been grown."""

from ..binning.binned_matrix import BinnedMatrix, get_bin
from ..common.bitset import has_bit
from ..common.constants import NO_INDEX
from ..language.intrinsics import inline, thread_range
from ..language.structs import Int64s
from .split_gain import passes
from .state import GrowthState

# A route holds, from the top: the left child, the column, a flag for categories, missing_left and the bin.
BY_LEVEL = 1 << 9
COLUMN_SHIFT = 10
COLUMN_MASK = (1 << 22) - 1


def pack_routes(growth: GrowthState, first: int, stop: int) -> None:
    """With these, a step down a tree takes two loads and not seven."""
    for index in thread_range(first, min(stop, growth.progress[0].n_nodes)):
        node = growth.nodes[index]
        test = BY_LEVEL if node.split.bin == NO_INDEX else node.split.missing_left << 8 | node.split.bin
        growth.routes[index] = node.left << 32 | node.split.column << COLUMN_SHIFT | test if node.left else 0


@inline
def find_leaf(growth: GrowthState, routes: Int64s, data: BinnedMatrix, tree: int, row: int) -> int:
    index, route = tree, routes[tree]
    while route != 0:
        bin = get_bin(data, (route >> COLUMN_SHIFT) & COLUMN_MASK, row)
        left = passes(route & 255, (route >> 8) & 1, bin)
        if route & BY_LEVEL:
            left = has_bit(growth.nodes[index].split.categories, bin)
        index = (route >> 32) + 1 - left
        route = routes[index]
    return index


def next_round(growth: GrowthState, first: int, stop: int) -> None:
    for index in thread_range(first, stop):
        growth.progress[index].round += 1
