"""Best-first growth: always split the leaf that gains most, until the tree has ``max_leaves``.

``commit_best_splits`` alone does that, one split per step, which leaves threads idle. So nodes are also
expanded speculatively, and ``commit_best_splits`` later accepts or discards each in the sequential order.
On a GPU, ``expand_candidate_leaves`` expands every node that could still be selected. On the CPU,
``expand_likely_leaves`` expands only those that are very likely to be.
"""

from ..common.constants import NO_INDEX
from ..language.intrinsics import atomic_add, device_function, get_field_pointer, inline, thread_range
from .expansion import make_children, needs_rows, release_slot
from .state import GrowingNode, GrowthState
from .work_queue import append

SPECULATION_DIVISOR = 3  # the CPU expands one leaf in this many of those that the tree may still gain


@inline
def _outranks(node: GrowingNode, other: GrowingNode) -> bool:
    tied = node.split.gain == other.split.gain
    return node.split.gain > other.split.gain or (tied and node.path < other.path)


@device_function
def _push_leaf(growth: GrowthState, index: int) -> None:
    """Puts a leaf on its tree's heap, if it has a split."""
    node = growth.nodes[index]
    if node.split.gain > 0.0:
        tree, queue = growth.trees[node.tree], growth.queues[node.tree * growth.rules.max_leaves :]
        place = tree.n_queued
        tree.n_queued += 1
        while place > 0 and _outranks(node, growth.nodes[queue[(place - 1) >> 1]]):
            queue[place] = queue[(place - 1) >> 1]
            place = (place - 1) >> 1
        queue[place] = index


@device_function
def _take_best(growth: GrowthState, tree_index: int) -> int:
    tree, queue = growth.trees[tree_index], growth.queues[tree_index * growth.rules.max_leaves :]
    tree.n_queued -= 1
    best, last = queue[0], queue[tree.n_queued]
    place = 0
    while 2 * place + 1 < tree.n_queued:
        child = 2 * place + 1
        if child + 1 < tree.n_queued and _outranks(
            growth.nodes[queue[child + 1]], growth.nodes[queue[child]]
        ):
            child += 1
        if _outranks(growth.nodes[last], growth.nodes[queue[child]]):
            break
        queue[place] = queue[child]
        place = child
    queue[place] = last
    return best


def commit_best_splits(growth: GrowthState, first: int, stop: int) -> None:
    """Accepts splits in order, up to the first whose children have yet to be searched."""
    max_leaves = growth.rules.max_leaves
    for tree_index in thread_range(first, stop):
        tree = growth.trees[tree_index]
        accepted, tree.waiting = tree.waiting, NO_INDEX
        if tree.n_leaves == 1:
            _push_leaf(growth, tree_index)
        while tree.n_leaves < max_leaves:
            if accepted != NO_INDEX:
                _push_leaf(growth, growth.nodes[accepted].left)
                _push_leaf(growth, growth.nodes[accepted].left + 1)
            if tree.n_queued == 0:
                break
            accepted = _take_best(growth, tree_index)
            node = growth.nodes[accepted]
            tree.n_leaves += 1
            searched = node.children != 0
            if not searched:
                make_children(growth, accepted)
            node.left = node.children
            growth.nodes[node.left].is_speculative, growth.nodes[node.left + 1].is_speculative = False, False
            if not searched and tree.n_leaves < max_leaves and needs_rows(growth, node):
                append(growth.partition_queue, accepted, node.count)
                tree.waiting = accepted
                break


@inline
def _guess(growth: GrowthState, index: int) -> None:
    node = growth.nodes[index]
    make_children(growth, index)
    growth.nodes[node.children].is_speculative, growth.nodes[node.children + 1].is_speculative = True, True
    append(growth.partition_queue, index, node.count)


def expand_likely_leaves(growth: GrowthState, first: int, stop: int) -> None:
    """Only leaves of the tree are expanded, so one that is passed over still has its rows in place."""
    for tree_index in thread_range(first, stop):
        tree, queue = growth.trees[tree_index], growth.queues[tree_index * growth.rules.max_leaves :]
        n_queued, n_wanted = tree.n_queued, growth.rules.max_leaves - tree.n_leaves
        crowded = 4 * n_queued > 5 * n_wanted
        for rank in range(n_wanted if crowded else min(n_wanted // SPECULATION_DIVISOR, n_queued)):
            index = _take_best(growth, tree_index)
            queue[tree.n_queued], node = index, growth.nodes[index]
            if rank < n_wanted // SPECULATION_DIVISOR and node.children == 0 and needs_rows(growth, node):
                _guess(growth, index)
        n_left = tree.n_queued
        while crowded and tree.n_queued:  # these will never have a turn, so their histograms are free
            tree.n_queued -= 1
            node = growth.nodes[queue[tree.n_queued]]
            release_slot(growth, node)
            for child in range(node.children, node.children + 2 if node.children else 0):
                release_slot(growth, growth.nodes[child])
        for place in range(n_left, n_queued):
            _push_leaf(growth, queue[place])


def mark_searched(growth: GrowthState, first: int, stop: int) -> None:
    for index in thread_range(first, stop):
        growth.progress[index].n_searched = growth.progress[index].n_nodes


def expand_candidate_leaves(growth: GrowthState, first: int, stop: int) -> None:
    """Best-first reaches a node only after all those of higher priority, so only the top few are in play."""
    n_searched, max_leaves = growth.progress[0].n_searched, growth.rules.max_leaves
    for index in thread_range(first, min(stop, n_searched)):
        node = growth.nodes[index]
        tree = growth.trees[node.tree]
        if (
            tree.waiting == NO_INDEX
            or node.children != 0
            or node.split.gain == 0.0
            or not needs_rows(growth, node)
        ):
            continue
        ahead = 0
        for other_index in range(n_searched):
            other = growth.nodes[other_index]
            if other.tree == node.tree and other.split.gain > 0.0 and other.priority > node.priority:
                ahead += 1
        if (
            ahead < max_leaves - 1
            and atomic_add(get_field_pointer(tree, "n_expanded"), 1) < growth.max_speculative_nodes
        ):
            _guess(growth, index)
