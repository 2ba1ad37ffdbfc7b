"""The split rule: gains, leaf weights, the order of categories, ties, and which way a row goes."""

from ..binning.binned_matrix import MAX_BINS, Column
from ..common.bitset import has_bit
from ..common.constants import NO_INDEX
from ..common.deterministic_math import INFINITY, clamp, int_to_float, magnitude, permute_index
from ..common.ordering import sorts_before
from ..language.intrinsics import device_function, float64, inline
from ..language.structs import Float64s, Int64s
from .state import GrowingNode, GrowingTree, GrowthState, SplitInfo

ABSENT = INFINITY  # the key of a category that has no rows in the node
CATEGORY_SMOOTHING = 100.0  # rows
PENALIZED_SMOOTHING = 20.0


@inline
def leaf_weight(tree: GrowingTree, gradient: float, hessian: float, lower: float, upper: float) -> float:
    shrunk = gradient - clamp(gradient, -tree.reg_alpha, tree.reg_alpha)
    return clamp(-shrunk / (hessian + tree.reg_lambda), lower, upper)


@inline
def leaf_score(tree: GrowingTree, gradient: float, hessian: float, weight: float) -> float:
    linear = gradient * weight + tree.reg_alpha * magnitude(weight)
    return -(2.0 * linear + (hessian + tree.reg_lambda) * weight * weight)


@inline
def enough_weight(tree: GrowingTree, node: GrowingNode, left_hessian: int) -> bool:
    return (left_hessian >= tree.min_hessian) & (left_hessian <= node.hessian - tree.min_hessian)


@inline
def split_gain(
    tree: GrowingTree, node: GrowingNode, monotone: int, gradient: int, hessian: int, plain: bool
) -> float:
    """The gain of sending these sums left, or 0 if that is not allowed or gains nothing."""
    left_gradient, left_hessian = int_to_float(gradient), int_to_float(hessian)
    right_gradient = int_to_float(node.gradient) - left_gradient
    right_hessian = int_to_float(node.hessian) - left_hessian
    allowed = enough_weight(tree, node, hessian)
    if plain:
        left, right = left_hessian + tree.reg_lambda, right_hessian + tree.reg_lambda
        score = (left_gradient * left_gradient * right + right_gradient * right_gradient * left) / (
            left * right
        )
    else:
        left = leaf_weight(tree, left_gradient, left_hessian, node.lower, node.upper)
        right = leaf_weight(tree, right_gradient, right_hessian, node.lower, node.upper)
        score = leaf_score(tree, left_gradient, left_hessian, left)
        score += leaf_score(tree, right_gradient, right_hessian, right)
        allowed &= int_to_float(monotone) * (right - left) >= 0.0
    gain = score - node.score
    return gain if allowed & (gain > 0.0) else 0.0


@inline
def enough_rows(growth: GrowthState, node: GrowingNode, left_count: int) -> bool:
    least = growth.rules.min_child_samples
    return (left_count >= least) & (left_count <= node.total - least)


@inline
def category_key(node: GrowingNode, column: Column, gradient: int, hessian: int) -> float:
    """Levels are ordered by this: their Newton step, shrunk towards the node's."""
    if hessian == 0:
        return ABSENT
    expected = float64(hessian) * (float64(node.gradient) / float64(node.hessian))
    smoothing = PENALIZED_SMOOTHING if column.is_penalized else CATEGORY_SMOOTHING
    prior = smoothing * (float64(node.hessian) / float64(node.total))
    return (float64(gradient) - expected) / (float64(hessian) + prior)


@inline
def get_tie_break_key(column: Column, missing_left: int, bin: int) -> int:
    """Of two splits with one gain, the one with the lower place wins."""
    return (column.rank * 2 + missing_left) * MAX_BINS + bin


@device_function
def may_use(growth: GrowthState, index: int, column: int) -> bool:
    """Whether column sampling and the interaction constraints let a node split on a column."""
    rules, node = growth.rules, growth.nodes[index]
    rank = growth.data.columns[column].rank
    if rules.columns_per_tree < growth.data.n_columns:
        rank = permute_index(growth.trees[node.tree].key, rank, growth.data.n_columns)
        if rank >= rules.columns_per_tree:
            return False
    sampled = rules.columns_per_node < rules.columns_per_tree
    if sampled and permute_index(node.path, rank, rules.columns_per_tree) >= rules.columns_per_node:
        return False
    if rules.group_words == 0:
        return True
    groups = growth.node_groups[index * rules.group_words :]
    own = rules.column_groups[column * rules.group_words :]
    if own[0] != 0:  # it is in no group
        return groups[0] & own[0] == own[0]
    shared = 0
    for word in range(1, rules.group_words):
        shared |= groups[word] & own[word]
    return shared != 0


@inline
def in_tree_sample(growth: GrowthState, tree: GrowingTree, column: int) -> bool:
    n_columns, kept = growth.data.n_columns, growth.rules.columns_per_tree
    return kept == n_columns or permute_index(tree.key, growth.data.columns[column].rank, n_columns) < kept


@device_function
def describe_threshold(
    split: SplitInfo, node: GrowingNode, sums: Int64s, stride: int, plane: int, n_bins: int
) -> None:
    """Completes a split that has its bin and ``missing_left``, from the column's running sums.

    Bin ``b`` has its gradient at ``sums[b * stride]``, and its hessian ``plane`` further on.
    """
    hessians = sums[plane:]
    bin = split.bin
    split.gradient, split.hessian = sums[bin * stride], hessians[bin * stride]
    if hessians[0] == 0:
        split.missing_left = split.hessian * 2 > node.hessian  # none seen here: follow the majority
    elif not split.missing_left:
        split.gradient -= sums[0]
        split.hessian -= hessians[0]
    # Bins without rows all give this split. The middle one leaves the most room on both sides.
    last, beyond, middle = bin, n_bins, bin + 1  # mostly the next bin has rows
    while beyond - last > 1:
        if hessians[middle * stride] == hessians[bin * stride]:
            last = middle
        else:
            beyond = middle
        middle = (last + beyond) >> 1
    split.bin = last if last == n_bins - 1 else (bin + last) >> 1


@device_function
def describe_categories(split: SplitInfo, node: GrowingNode, keys: Float64s, n_bins: int) -> None:
    """Completes a split that has its left sums, and whose bin is the last level on the left."""
    last = split.bin
    absent_left = split.hessian * 2 > node.hessian
    for word in range(MAX_BINS >> 6):
        bits = 0
        for level in range(word * 64, min(word * 64 + 64, n_bins)):
            if sorts_before(keys[level], level, keys[last], last) or (absent_left and keys[level] == ABSENT):
                bits |= 1 << (level & 63)
        split.categories[word] = bits
    split.bin, split.missing_left = NO_INDEX, split.categories[0] & 1


@inline
def passes(last_left: int, missing_left: int, bin: int) -> bool:
    """Whether a threshold sends a bin left. Taking 1 away wraps the missing bin round to the top."""
    shift = 1 - missing_left
    return (bin - shift) & 255 <= last_left - shift


@inline
def goes_left(split: SplitInfo, bin: int) -> bool:
    if split.bin == NO_INDEX:
        return has_bit(split.categories, bin)
    return passes(split.bin, split.missing_left, bin)
