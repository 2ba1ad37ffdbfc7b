"""Numbers grown nodes breadth first and converts them to the user's units, whichever device grew them."""

from typing import Annotated, Any

from ...binning.binned_matrix import Column
from ...common.constants import NO_INDEX
from ...common.tree_format import TreeNode
from ...language.intrinsics import float64
from ...language.structs import Float64s, Int64s, KernelArgs
from ..state import GrowingNode, GrowingTree


class FinalizeTreesArgs(KernelArgs):
    trees: Annotated[Any, GrowingTree]
    nodes: Annotated[Any, GrowingNode]
    columns: Annotated[Any, Column]
    cut_starts: Int64s  # of each feature
    cuts: Float64s
    order: Int64s  # scratch, as long as nodes
    finished: Annotated[Any, TreeNode]
    roots: Int64s
    category_sets: Int64s
    sizes: Int64s  # how many of finished, roots and category_sets are in use


def finalize_trees(args: FinalizeTreesArgs, first: int, stop: int) -> None:
    for root in range(first, stop):
        tree, finished = args.trees[root], args.finished[args.sizes[0] :]
        args.order[0], n_nodes, place = root, 1, 0
        while place < n_nodes:
            node, result = args.nodes[args.order[place]], finished[place]
            place += 1
            result.value, result.cover = node.value, float64(node.hessian) * tree.hessian_unit
            result.feature, result.left, result.categories, result.missing_left = 0, 0, NO_INDEX, 0
            result.flags, result.threshold, result.gain = 0, 0.0, 0.0
            if node.left == 0:
                continue
            split = node.split
            result.feature, result.left = args.columns[split.column].feature, n_nodes
            result.missing_left, result.gain = split.missing_left, split.gain * tree.gain_unit
            args.order[n_nodes], args.order[n_nodes + 1] = node.left, node.left + 1
            n_nodes += 2
            if split.bin == NO_INDEX:
                result.categories = args.sizes[2]
                for word in range(4):
                    args.category_sets[args.sizes[2] * 4 + word] = split.categories[word]
                args.sizes[2] += 1
            else:
                result.threshold = args.cuts[args.cut_starts[result.feature] + split.bin - 1]
        args.roots[args.sizes[1]] = args.sizes[0]
        args.sizes[0] += n_nodes
        args.sizes[1] += 1
