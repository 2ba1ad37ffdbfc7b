"""Walks raw rows down finished trees."""

from ..common.matrix import Matrix, get_value
from ..common.tree_format import MISSING_TO_BOTH, Forest, TreeNode, turns_right
from ..language.intrinsics import inline, thread_range
from ..language.structs import Bytes, Float32s, Float64s, Int32s, KernelArgs
from .quantized_forest import QuantizedForest

# What a walk gives: the sums of the leaves' values or of their vectors, or the leaves.
VALUES, VECTORS, LEAVES = "values", "vectors", "leaves"


class PredictArgs(KernelArgs):
    forest: Forest
    compact: QuantizedForest
    matrix: Matrix
    first_tree: int  # the first of a round
    stop_tree: int
    starts: Float64s  # of the margins
    start_stride: int  # 0 if all rows have the same
    margins: Float64s  # (n_rows, n_outputs)
    leaves: Int32s  # (n_rows, trees)
    # Scratch for each of the CPU's threads.
    places: Int32s  # (2, TILE_ROWS)
    totals: Float64s  # (TILE_ROWS,)
    singles: Float32s  # the same memory
    lanes: Bytes  # (lanes_size,)
    lanes_size: int
    row_bytes: int  # of a GPU thread's shared memory


@inline
def start_margins(args: PredictArgs, row: int) -> None:
    for output in range(args.forest.n_outputs):
        args.margins[row * args.forest.n_outputs + output] = args.starts[row * args.start_stride + output]


@inline
def find_leaf(args: PredictArgs, tree: int, row: int) -> int:
    nodes, index = args.forest.nodes[args.forest.roots[tree] :], 0
    while nodes[index].left != 0:
        node = nodes[index]
        index = node.left + turns_right(args.forest, node, get_value(args.matrix, row, node.feature))
    return index


def add_margins(args: PredictArgs, first: int, stop: int) -> None:
    forest = args.forest
    for row in thread_range(first, stop):
        for output in range(forest.n_outputs):
            total = args.starts[row * args.start_stride + output]
            for tree in range(args.first_tree + output, args.stop_tree, forest.n_outputs):
                total += forest.nodes[forest.roots[tree] + find_leaf(args, tree, row)].value
            args.margins[row * forest.n_outputs + output] = total


@inline
def _takes_both(args: PredictArgs, node: TreeNode, row: int) -> bool:
    return node.flags & MISSING_TO_BOTH != 0 and get_value(args.matrix, row, node.feature) != get_value(
        args.matrix, row, node.feature
    )


@inline
def add_vector(args: PredictArgs, place: int, row: int, weight: float) -> None:
    n_outputs = args.forest.n_outputs
    for output in range(n_outputs):
        args.margins[row * n_outputs + output] += weight * args.forest.vectors[place * n_outputs + output]


def add_vectors(args: PredictArgs, first: int, stop: int) -> None:
    for row in thread_range(first, stop):
        start_margins(args, row)
    for tree in range(args.first_tree, args.stop_tree):
        for row in thread_range(first, stop):
            add_vector(args, args.forest.roots[tree] + find_leaf(args, tree, row), row, 1.0)


def blend_vectors(args: PredictArgs, first: int, stop: int) -> None:
    """Visits a row's leaves from left to right. The way back up gives a leaf's weight and the next branch."""
    forest = args.forest
    for row in thread_range(first, stop):
        start_margins(args, row)
    for tree in range(args.first_tree, args.stop_tree):
        nodes, parents = forest.nodes[forest.roots[tree] :], forest.parents[forest.roots[tree] :]
        for row in thread_range(first, stop):
            index, blended = 0, False
            while True:
                while nodes[index].left != 0:
                    node, both = nodes[index], _takes_both(args, nodes[index], row)
                    index = node.left + (
                        0 if both else turns_right(forest, node, get_value(args.matrix, row, node.feature))
                    )
                    blended |= both
                weight, following, child = 1.0, 0, index
                while blended and child != 0:
                    node = nodes[parents[child]]
                    if _takes_both(args, node, row):
                        total = nodes[node.left].cover + nodes[node.left + 1].cover
                        weight *= nodes[child].cover / total if total > 0.0 else 0.0
                        following = child + 1 if following == 0 and child == node.left else following
                    child = parents[child]
                add_vector(args, forest.roots[tree] + index, row, weight)
                if following == 0:
                    break
                index = following


@inline
def set_leaf(args: PredictArgs, row: int, tree: int, leaf: int) -> None:
    args.leaves[row * (args.stop_tree - args.first_tree) + tree - args.first_tree] = leaf


def list_leaves(args: PredictArgs, first: int, stop: int) -> None:
    for tree in range(args.first_tree, args.stop_tree):
        for row in thread_range(first, stop):
            set_leaf(args, row, tree, find_leaf(args, tree, row))
