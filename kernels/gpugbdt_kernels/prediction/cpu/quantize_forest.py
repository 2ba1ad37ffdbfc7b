"""The passes over a model's nodes that make its compact form."""

from typing import Annotated, Any

from ...common.constants import NO_INDEX
from ...common.deterministic_math import splitmix64
from ...common.tree_format import Forest, TreeNode
from ...language.intrinsics import float_to_bits, inline
from ...language.structs import Int32s, Int64s, KernelArgs, Struct
from ..quantized_forest import FIRST_SET, MAX_CUTS, QuantizedForest

BELOW_LEVELS = -0.5
TOP_LEVELS_DEPTH = 6  # two layers of SIMD subtrees
MAX_SIMD_SUBTREES = 9  # of a top-level block


class Cut(Struct):
    threshold: float
    feature: int
    lane: int
    test: int


class QuantizeForestArgs(KernelArgs):
    forest: Forest
    compact: QuantizedForest
    cuts: Annotated[Any, Cut]  # the distinct ones
    max_cuts: int
    table: Int32s  # open addressing: a cut's number and 1, or 0
    mask: int
    counts: Int64s  # of the cuts, and of the sets
    depths: Int32s  # scratch, for the nodes of a tree or a SIMD subtree


@inline
def _number_of_cut(args: QuantizeForestArgs, node: TreeNode) -> int:
    """Lists the node's cut if it is new. Returns NONE if there is no room."""
    threshold = node.threshold if node.categories == NO_INDEX else BELOW_LEVELS
    slot = splitmix64(float_to_bits(threshold), node.feature) & args.mask
    while args.table[slot] != 0:
        cut = args.cuts[args.table[slot] - 1]
        if cut.feature == node.feature and cut.threshold == threshold:
            return args.table[slot] - 1
        slot = (slot + 1) & args.mask
    number = args.counts[0]
    if number == args.max_cuts:
        return NO_INDEX
    args.cuts[number].feature, args.cuts[number].threshold = node.feature, threshold
    args.table[slot] = args.counts[0] = number + 1
    return number


def list_cuts(args: QuantizeForestArgs, first: int, stop: int) -> None:
    """Leaves each split's cut in its step's ``left``. The count is NONE if there are too many."""
    for place in range(first, stop):
        if args.forest.nodes[place].left != 0:
            number = _number_of_cut(args, args.forest.nodes[place])
            if number == NO_INDEX:
                args.counts[0] = NO_INDEX
                return
            args.compact.steps[place].left = number


def write_quantized_nodes(args: QuantizeForestArgs, first: int, stop: int) -> None:
    compact, depths = args.compact, args.depths
    for tree in range(first, stop):
        outline = compact.outlines[tree]
        nodes, steps = args.forest.nodes[outline.root :], compact.steps[outline.root :]
        outline.set_shift, outline.depth, depths[0] = args.counts[1], 0, 0
        for index in range(outline.n_nodes):
            node, step = nodes[index], steps[index]
            compact.values[outline.root + index] = node.value
            if node.left == 0:
                step.lane, step.test, step.left = 0, MAX_CUTS, index
                continue
            depths[node.left] = depths[node.left + 1] = depths[index] + 1
            outline.depth = max(outline.depth, depths[index] + 1)
            cut = args.cuts[step.left]
            step.lane, step.test, step.left = cut.lane + 1 - node.missing_left, cut.test, node.left
            if node.categories != NO_INDEX:
                place = FIRST_SET + args.counts[1]
                args.counts[1] += 1
                step.lane, step.test = cut.lane, place - outline.set_shift
                for word in range(4):
                    compact.sets[4 * place + word] = ~args.forest.category_sets[4 * node.categories + word]
                compact.sets[4 * place] = compact.sets[4 * place] & ~1 | 1 - node.missing_left


@inline
def _add_simd_subtree(args: QuantizeForestArgs, tree: int, root: int, depth: int) -> None:
    """A leaf, or a node at the given depth, leads to itself for the rest of the three levels."""
    compact, outline, following = (
        args.compact,
        args.compact.outlines[tree],
        args.compact.tree_top_levels[tree + 1],
    )
    simd_subtree, heap = compact.simd_subtrees[following.first_simd_subtree], args.depths
    following.first_simd_subtree += 1
    simd_subtree.root = heap[0] = root
    for place in range(7):
        step = compact.steps[outline.root + heap[place]]
        if step.left == heap[place] or place + 1 >= 1 << depth:
            simd_subtree.lanes[place], simd_subtree.tests[place] = 0, MAX_CUTS
            heap[2 * place + 1] = heap[2 * place + 2] = heap[place]
            continue
        simd_subtree.lanes[place], simd_subtree.tests[place] = step.lane, step.test
        heap[2 * place + 1], heap[2 * place + 2] = step.left, step.left + 1
        if step.test >= FIRST_SET:
            category_test = compact.category_tests[following.first_category_test]
            category_test.lane, category_test.set = step.lane, outline.set_shift + step.test
            category_test.n_levels = compact.threshold_tables[step.lane >> 1].n_cuts
            spare = following.first_category_test - compact.tree_top_levels[tree].first_category_test
            simd_subtree.lanes[place], simd_subtree.tests[place] = 2 * compact.n_threshold_tables + spare, 0
            following.first_category_test += 1
    for place in range(8):
        simd_subtree.exits[place] = heap[7 + place]


def write_top_levels(args: QuantizeForestArgs, first: int, stop: int) -> None:
    """The top SIMD subtree is the short one, so that as few as possible hang from it."""
    compact = args.compact
    for tree in range(first, stop):
        outline, top_levels, following = (
            compact.outlines[tree],
            compact.tree_top_levels[tree],
            compact.tree_top_levels[tree + 1],
        )
        following.first_simd_subtree, following.first_category_test = (
            top_levels.first_simd_subtree,
            top_levels.first_category_test,
        )
        depth = min(outline.depth, TOP_LEVELS_DEPTH)
        _add_simd_subtree(args, tree, 0, depth - 3 if depth > 3 else 3)
        exits = compact.simd_subtrees[top_levels.first_simd_subtree].exits
        for place in range(8 if depth > 3 else 0):
            node = exits[place]
            if (place == 0 or node != exits[place - 1]) and compact.steps[outline.root + node].left != node:
                _add_simd_subtree(args, tree, node, 3)
