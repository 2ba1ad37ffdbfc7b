"""The bookkeeping of a level: roots, settling on a split, making children, and choosing what to sum."""

import math
from typing import Annotated, Any

from ..common.constants import NO_INDEX
from ..common.deterministic_math import INT64_MAX, clamp, magnitude, power_of_two, splitmix64
from ..language.intrinsics import (
    atomic_add,
    atomic_swap,
    device_function,
    float64,
    get_field_pointer,
    inline,
    int64,
    thread_range,
)
from .category_penalty import get_squared_gradient_sum
from .split_gain import leaf_score, leaf_weight
from .state import GrowingNode, GrowingTree, GrowthState, SplitInfo
from .work_queue import append, length

Splits = Annotated[Any, SplitInfo]

ROUNDING_NOISE = 2.0**-46  # of a node's score: a smaller gain is no gain
HUGE = 2.0**200  # a penalty beyond this forbids everything, and its square is still finite
MAX_SUM = 2.0**52


@inline
def _scaled(value: float, exponent: int) -> float:
    """``value * 2^exponent``, in steps that stay within the range of a float."""
    while abs(exponent) > 1000:
        step = 1000 if exponent > 0 else -1000
        value *= power_of_two(step)
        exponent -= step
    return value * power_of_two(exponent)


@device_function
def _start_node(growth: GrowthState, index: int, tree: int, depth: int, path: int) -> None:
    node = growth.nodes[index]
    node.tree, node.depth, node.path = tree, depth, path
    node.split.gain = 0.0
    node.children, node.left, node.count, node.total, node.moved, node.remote_child_counts = 0, 0, 0, 0, 0, 0
    node.slot, node.sibling, node.prebuilt, node.is_speculative = NO_INDEX, NO_INDEX, False, False
    node.squared_gradient = 0
    node.subtracted_sibling = NO_INDEX


@inline
def _weight(tree: GrowingTree, node: GrowingNode, lower: float, upper: float) -> float:
    return leaf_weight(tree, float64(node.gradient), float64(node.hessian), lower, upper)


@device_function
def _compute_leaf_value(tree: GrowingTree, node: GrowingNode) -> None:
    weight = _weight(tree, node, node.lower, node.upper)
    node.score = leaf_score(tree, float64(node.gradient), float64(node.hessian), weight)
    node.value = weight * tree.value_unit + 0.0  # never -0.0


def start_trees(growth: GrowthState, first: int, stop: int) -> None:
    """Converts the parameters to this round's units, and makes the roots."""
    rules, progress = growth.rules, growth.progress[0]
    for index in thread_range(first, stop):
        tree = growth.trees[index]
        tree.output = growth.first_output + index
        tree.key = splitmix64(splitmix64(rules.seed, progress.round), tree.output)
        gradient_exponent = growth.quantizers[tree.output].gradient.exponent
        hessian_exponent = growth.quantizers[tree.output].hessian.exponent
        tree.reg_lambda = clamp(_scaled(rules.reg_lambda, hessian_exponent), 0.0, HUGE)
        tree.reg_alpha = clamp(_scaled(rules.reg_alpha, gradient_exponent), 0.0, HUGE)
        tree.gamma = _scaled(rules.gamma, 2 * gradient_exponent - hessian_exponent)
        least = clamp(_scaled(rules.min_child_weight, hessian_exponent), 1.0, MAX_SUM)
        tree.min_hessian = int64(math.ceil(least))
        tree.value_unit = _scaled(rules.learning_rate, hessian_exponent - gradient_exponent)
        tree.gain_unit = _scaled(1.0, hessian_exponent - 2 * gradient_exponent)
        tree.hessian_unit = _scaled(1.0, -hessian_exponent)
        tree.n_leaves, tree.n_expanded, tree.n_queued, tree.waiting = 1, 0, 0, NO_INDEX

        _start_node(growth, index, index, 0, splitmix64(tree.key, -2))
        root = growth.nodes[index]
        root.gradient, root.hessian, root.priority = 0, 0, math.inf
        if not samples_rows(growth):
            quantizer, root.moved = growth.quantizers[tree.output], growth.data.n_rows
            root.gradient, root.hessian = quantizer.gradient.sum, quantizer.hessian.sum
        root.upper = _scaled(rules.max_delta_step, gradient_exponent - hessian_exponent)
        root.lower = -root.upper
        root.start = index * growth.data.n_rows
        for word in range(rules.group_words):
            growth.node_groups[index * rules.group_words + word] = -1
        if index == 0:
            progress.n_nodes = growth.n_trees
            growth.evaluate_queue.packed_counts[0], growth.histogram_queue.packed_counts[0] = 0, 0


@inline
def samples_rows(growth: GrowthState) -> bool:
    return growth.rules.subsample_hash_threshold < INT64_MAX


@inline
def row_key(growth: GrowthState) -> int:
    """One sample of rows serves all of a round's trees."""
    return splitmix64(splitmix64(growth.rules.seed, growth.progress[0].round), -2)


@inline
def is_sampled(growth: GrowthState, key: int, row: int) -> bool:
    if growth.renumbered:
        row = int64(growth.row_numbers[row])
    return splitmix64(key, row) <= growth.rules.subsample_hash_threshold


def initialize_roots(growth: GrowthState, first: int, stop: int) -> None:
    """Follows the listing of each root's rows. A sample of them has been summed and moved to the left."""
    for index in thread_range(first, stop):
        root = growth.nodes[index]
        root.count, root.moved = root.moved & 0xFFFFFFFF, 0
        root.total = root.count + (root.remote_child_counts & 0xFFFFFFFF)
        root.value = 0.0
        if root.total > 0:
            _compute_leaf_value(growth.trees[index], root)
        if _may_split(growth, root):
            _enqueue_node(growth, index)


@inline
def _may_split(growth: GrowthState, node: GrowingNode) -> bool:
    enough = node.hessian >= 2 * growth.trees[node.tree].min_hessian
    return enough and node.total >= 2 * growth.rules.min_child_samples


@inline
def _worth_keeping(growth: GrowthState, node: GrowingNode) -> bool:
    return node.total >= growth.min_rows_to_cache_histogram and node.depth + 1 < growth.rules.max_depth


@device_function
def take_slot(growth: GrowthState, node: GrowingNode, hint: int) -> None:
    """Gives a node a histogram in the pool, if it has a use for one and one is free."""
    if node.prebuilt or _worth_keeping(growth, node):
        for probe in range(growth.n_slots):
            slot = (hint + probe) % growth.n_slots
            if growth.slots_taken[slot] == 0 and atomic_swap(growth.slots_taken[slot:], 1) == 0:
                node.slot = slot
                return
    node.prebuilt = False


@inline
def release_slot(growth: GrowthState, node: GrowingNode) -> None:
    if node.slot != NO_INDEX:
        atomic_swap(growth.slots_taken[node.slot :], 0)
        node.slot = NO_INDEX


@device_function
def _enqueue_node(growth: GrowthState, index: int) -> None:
    node = growth.nodes[index]
    node.prebuilt = node.count >= growth.min_rows_to_prebuild
    take_slot(growth, node, (index >> 1) * growth.slot_spread)
    append(growth.evaluate_queue, index, node.count)
    if node.prebuilt:
        node.prebuilt = 1 + append(growth.histogram_queue, index, node.count)


@inline
def get_alternate_offset(growth: GrowthState, start: int) -> int:
    return start + growth.half if start < growth.half else start - growth.half


@device_function
def assign_child_rows(growth: GrowthState, parent: GrowingNode) -> int:
    """Gives two children their rows, and returns a bit for each whose rows must be summed."""
    left, right = growth.nodes[parent.children], growth.nodes[parent.children + 1]
    left.count, right.count = parent.moved & 0xFFFFFFFF, parent.moved >> 32
    left.start = get_alternate_offset(growth, parent.start)
    right.start = left.start + left.count
    left.total = left.count + (parent.remote_child_counts & 0xFFFFFFFF)
    right.total = parent.total - left.total
    smaller = 1 if right.total < left.total else 0
    larger = growth.nodes[parent.children + 1 - smaller]
    if parent.slot != NO_INDEX and _may_split(growth, larger):
        larger.slot, parent.slot = parent.slot, NO_INDEX
        growth.nodes[parent.children + smaller].sibling = parent.children + 1 - smaller
        larger.squared_gradient = get_squared_gradient_sum(growth, parent)
        larger.subtracted_sibling = parent.children + smaller
        return 1 << smaller
    release_slot(growth, parent)
    return (1 if _may_split(growth, left) else 0) + (2 if _may_split(growth, right) else 0)


def enqueue_children(growth: GrowthState, first: int, stop: int) -> None:
    """Lists the children of the nodes whose rows have just been split."""
    for entry in thread_range(first, min(stop, length(growth.partition_queue))):
        parent = growth.nodes[growth.partition_queue.entries[entry].node]
        wanted = assign_child_rows(growth, parent)
        for side in range(2):
            if (wanted >> side) & 1:
                _enqueue_node(growth, parent.children + side)


@device_function
def choose_split(growth: GrowthState, node: GrowingNode, candidates: Splits) -> bool:
    """Takes the best of the spans' candidates, and says whether it gains enough."""
    columns = growth.data.columns
    best = candidates[0]
    for span in range(1, growth.n_spans):
        other = candidates[span]
        tied = other.gain == best.gain and best.gain > 0.0
        if other.gain > best.gain or (tied and columns[other.column].rank < columns[best.column].rank):
            best = other
    found = best.gain > growth.trees[node.tree].gamma and best.gain > magnitude(node.score) * ROUNDING_NOISE
    if found:
        split = node.split
        split.gain, split.column, split.bin = best.gain, best.column, best.bin
        split.missing_left, split.gradient, split.hessian = best.missing_left, best.gradient, best.hessian
        if best.bin == NO_INDEX:
            for word in range(4):
                split.categories[word] = best.categories[word]
        node.priority = best.gain if best.gain < node.priority else node.priority
    if not found or not _worth_keeping(growth, node):
        release_slot(growth, node)
    return found


@device_function
def make_children(growth: GrowthState, index: int) -> None:
    node, words = growth.nodes[index], growth.rules.group_words
    tree, split = growth.trees[node.tree], node.split
    node.children = atomic_add(get_field_pointer(growth.progress[0], "n_nodes"), 2)
    for side in range(2):
        _start_node(growth, node.children + side, node.tree, node.depth + 1, splitmix64(node.path, -2 - side))
        child = growth.nodes[node.children + side]
        child.lower, child.upper, child.priority = node.lower, node.upper, node.priority
        for word in range(words):
            groups = growth.rules.column_groups[split.column * words + word]
            groups &= growth.node_groups[index * words + word]
            growth.node_groups[(node.children + side) * words + word] = groups
    left, right = growth.nodes[node.children], growth.nodes[node.children + 1]
    left.gradient, left.hessian = split.gradient, split.hessian
    right.gradient, right.hessian = node.gradient - split.gradient, node.hessian - split.hessian
    middle = 0.5 * (
        _weight(tree, left, node.lower, node.upper) + _weight(tree, right, node.lower, node.upper)
    )
    monotone = growth.data.columns[split.column].monotone
    if monotone > 0:
        left.upper, right.lower = middle, middle
    elif monotone < 0:
        left.lower, right.upper = middle, middle
    _compute_leaf_value(tree, left)
    _compute_leaf_value(tree, right)


@inline
def needs_rows(growth: GrowthState, node: GrowingNode) -> bool:
    """Whether a node's children will be searched. If not, its rows stay where they are."""
    return node.depth + 1 < growth.rules.max_depth


def apply_best_splits(growth: GrowthState, first: int, stop: int) -> None:
    """Gives each searched node its split. In level-wise growth, that also makes its children."""
    for item in thread_range(first, min(stop, 2 * length(growth.evaluate_queue))):
        index = growth.evaluate_queue.entries[item >> 1].node
        if item & 1:
            index = growth.nodes[index].sibling
        if index == NO_INDEX:
            continue
        node = growth.nodes[index]
        if (
            choose_split(growth, node, growth.candidates[item * growth.n_spans :])
            and not growth.rules.max_leaves
        ):
            make_children(growth, index)
            node.left = node.children
            if needs_rows(growth, node):
                append(
                    growth.subtrees if node.total <= growth.max_rows_per_subtree else growth.partition_queue,
                    index,
                    node.count,
                )
