"""Finished trees, in the form that is saved, and prediction from raw values."""

from typing import Annotated, Any

from ..language.intrinsics import inline, int64
from ..language.structs import Float64s, Int16, Int32, Int32s, Int64s, KernelArgs, Struct
from .bitset import has_bit
from .constants import NO_INDEX

MULTIWAY_CONTINUATION = 1  # the node goes on with its parent's split, which has more than two branches
MISSING_TO_BOTH = 2  # a missing value takes both children, in proportion to their covers


class TreeNode(Struct):
    feature: Int32  # 0 in a leaf
    left: Int32  # counted from the tree's root, and the right child follows it; 0 in a leaf
    categories: Int32  # which set of levels goes left, or NONE if the threshold decides
    missing_left: Int16
    flags: Int16
    threshold: float  # values up to and including it go left
    value: float  # in a classic tree, the loss of a leaf there
    cover: float  # the sum of hessians, or of weights
    gain: float


class Forest(KernelArgs):
    """Boosted tree ``t`` adds to output ``t % n_outputs``. A classic tree adds a vector to them all."""

    nodes: Annotated[Any, TreeNode]
    roots: Int64s
    category_sets: Int64s  # (sets, 4): bit ``code + 1`` is set for the levels that go left
    n_outputs: int
    vectors: Float64s  # (nodes, n_outputs)
    parents: Int32s  # counted from the root, if any node blends


@inline
def passes_threshold(node: TreeNode, value: float) -> int:
    return int64(value > node.threshold) | (int64(value != value) & (1 - node.missing_left))


@inline
def turns_right(forest: Forest, node: TreeNode, value: float) -> int:
    """1 for the right child and 0 for the left."""
    if node.categories != NO_INDEX and value == value:
        return 0 if has_bit(forest.category_sets[node.categories * 4 :], int64(value) + 1) else 1
    return passes_threshold(node, value)
