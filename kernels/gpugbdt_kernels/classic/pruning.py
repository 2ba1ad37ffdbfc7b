"""Passes over one tree, in which children come after their parent."""

from typing import Annotated, Any

from ..common.constants import NO_INDEX
from ..common.deterministic_math import INFINITY
from ..common.tree_format import MULTIWAY_CONTINUATION, TreeNode
from ..language.intrinsics import device_function, float64
from ..language.structs import Float64s, Int64s, KernelArgs, Struct


class Link(Struct):
    """Splits that are pruned together, and a skew heap of those below them with the highest alpha on top."""

    alpha: float
    gain: float
    extra_leaves: int
    heap: int
    first: int
    second: int


class TreePassArgs(KernelArgs):
    nodes: Annotated[Any, TreeNode]
    links: Annotated[Any, Link]
    order: Int64s
    sums: Float64s  # (nodes, width)
    width: int
    size: Int64s  # (1,)


@device_function
def _merge(args: TreePassArgs, one: int, other: int) -> int:
    top, last = NO_INDEX, NO_INDEX
    while one != NO_INDEX or other != NO_INDEX:
        if one == NO_INDEX or (other != NO_INDEX and args.links[other].alpha > args.links[one].alpha):
            one, other = other, one
        if last == NO_INDEX:
            top = one
        else:
            args.links[last].first = one
        if other == NO_INDEX:
            break
        last, link = one, args.links[one]
        one, link.second = link.second, link.first
    return top


def weakest_links(args: TreePassArgs, first: int, stop: int) -> None:
    """Gives each split the least alpha at which it is pruned, in units of loss for each leaf."""
    for index in range(stop - 1, -1, -1):
        node, link = args.nodes[index], args.links[index]
        link.alpha, link.gain, link.heap, link.first, link.second = (
            INFINITY,
            node.gain,
            NO_INDEX,
            NO_INDEX,
            NO_INDEX,
        )
        # A split's leaves are its branches. A chain's other links, and its leaf for the rest, are not.
        link.extra_leaves = 0
        if node.left == 0:
            continue
        right, joined = args.links[node.left + 1], args.nodes[node.left + 1].flags & MULTIWAY_CONTINUATION
        link.extra_leaves = right.extra_leaves + 1 if joined else 2
        link.heap = _merge(args, args.links[node.left].heap, right.heap)
        if node.flags & MULTIWAY_CONTINUATION:
            continue
        link.extra_leaves -= 1
        while link.heap != NO_INDEX and args.links[link.heap].alpha > link.gain / float64(link.extra_leaves):
            top = args.links[link.heap]
            link.gain, link.extra_leaves = link.gain + top.gain, link.extra_leaves + top.extra_leaves
            link.heap = _merge(args, top.first, top.second)
        link.alpha, link.first, link.heap = link.gain / float64(link.extra_leaves), link.heap, index
    for index in range(stop):
        left, alpha = args.nodes[index].left, args.links[index].alpha
        for child in range(left, left + 2 if left else 0):
            args.links[child].alpha = alpha if alpha < args.links[child].alpha else args.links[child].alpha


def breadth_first(args: TreePassArgs, first: int, stop: int) -> None:
    """Lists the nodes that the root reaches."""
    args.order[0], size, place = 0, 1, 0
    while place < size:
        left = args.nodes[args.order[place]].left
        place += 1
        if left:
            args.order[size], args.order[size + 1], size = left, left + 1, size + 2
    args.size[0] = size


def sum_upwards(args: TreePassArgs, first: int, stop: int) -> None:
    for index in range(stop - 1, -1, -1):
        left = args.nodes[index].left
        for place in range(args.width if left else 0):
            children = args.sums[left * args.width + place] + args.sums[(left + 1) * args.width + place]
            args.sums[index * args.width + place] = children


def measure_depths(args: TreePassArgs, first: int, stop: int) -> None:
    """Into ``order``. The links of a chain are one split."""
    args.order[0] = 0
    for index in range(stop):
        left = args.nodes[index].left
        for child in range(left, left + 2 if left else 0):
            args.order[child] = args.order[index] + (args.nodes[child].flags & MULTIWAY_CONTINUATION == 0)
