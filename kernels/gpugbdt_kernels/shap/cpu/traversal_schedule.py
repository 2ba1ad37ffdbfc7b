"""Lays trees out as the steps of their traversals."""

from typing import Annotated, Any

from ...common.constants import NO_INDEX
from ...common.tree_format import TreeNode
from ...language.intrinsics import inline, int64
from ...language.structs import Float64s, Int64s, KernelArgs, Struct
from ..quadrature import ACROSS, DOWN, TERMINAL_SPLIT, UP, UP_BESIDE_LEAF, TraversalOp


class NodeInfo(Struct):
    """What the layout knows of a node."""

    height: int
    n_splits: int  # at it and below
    parent: int
    player: int
    side: int  # 1 in a first child, and -1 in a second
    first_step: int
    first_leaf: int
    n_players: int  # that differ, on the path above it
    passing: float  # like a step's, for its parent's player
    reach: float  # the product of the shares on its path


class BuildScheduleArgs(KernelArgs):
    nodes: Annotated[Any, TreeNode]
    bounds: Int64s  # each tree's root, and the end of the last
    first_steps: Int64s  # of each tree, like the next
    first_leaves: Int64s
    column_of_feature: Int64s
    player_of_feature: Int64s
    notes: Annotated[Any, NodeInfo]  # scratch, for the largest tree
    steps: Annotated[Any, TraversalOp]
    leaves: Int64s  # the node of each, in the order of the traversals
    reaches: Float64s  # of each leaf
    most: Int64s  # the greatest height, and the most players on a path


@inline
def _get_cover_fraction(cover: float, other: float) -> float:
    """Children that both lack cover get half each."""
    share = cover / (cover + other)
    return share if share >= 0.0 and share <= 1.0 else 0.5


@inline
def _find_same_feature_ancestor(notes: Any, index: int) -> int:
    """The child, on the path to a split, of the nearest split above on the same player."""
    child = index
    while child != 0 and notes[notes[child].parent].player != notes[index].player:
        child = notes[child].parent
    return child if child != 0 else NO_INDEX


@inline
def _lay_out_split(args: BuildScheduleArgs, nodes: Any, index: int) -> None:
    node, notes, note = nodes[index], args.notes, args.notes[index]
    first_turn = int64(notes[node.left].height < notes[node.left + 1].height)
    one, other = node.left + first_turn, node.left + 1 - first_turn
    note.player = args.player_of_feature[node.feature]
    side, earlier_slot, passing = 0, 0, 1.0
    branch = _find_same_feature_ancestor(notes, index)
    if branch != NO_INDEX:
        side, passing = notes[branch].side, notes[branch].passing
        earlier_slot = notes[notes[branch].parent].height - 1
    share = _get_cover_fraction(nodes[one].cover, nodes[other].cover)
    for turn in range(2):
        child, part = notes[other if turn else one], 1.0 - share if turn else share
        child.parent, child.side, child.n_players = index, 1 - 2 * turn, note.n_players + (branch == NO_INDEX)
        child.passing, child.reach = passing * part, note.reach * part
        # A tree of n splits has 2n - 1 steps and n + 1 leaves.
        child.first_step = note.first_step + 1 + turn * 2 * notes[one].n_splits
        child.first_leaf = note.first_leaf + turn * (notes[one].n_splits + 1)
    n_visits = 1 + (notes[one].height != 0) + (notes[other].height != 0)
    for visit in range(n_visits):
        if visit == 0:
            place, kind = 0, TERMINAL_SPLIT if n_visits == 1 else DOWN
        elif visit == 1:
            place, kind = 2 * notes[one].n_splits, UP_BESIDE_LEAF if n_visits == 2 else ACROSS
        else:
            place, kind = 2 * note.n_splits - 2, UP
        step = args.steps[note.first_step + place]
        step.kind, step.side, step.first_turn, step.flags = kind, side, first_turn, node.flags
        step.slot, step.earlier_slot = note.height - 1, earlier_slot
        step.column, step.player = args.column_of_feature[node.feature], note.player
        step.categories, step.missing_left, step.threshold = (
            node.categories,
            node.missing_left,
            node.threshold,
        )
        step.share, step.passing = share, passing


def build_schedule(args: BuildScheduleArgs, first: int, stop: int) -> None:
    """Children come after their parents, so one pass goes up a tree and one goes down."""
    notes = args.notes
    for tree in range(first, stop):
        nodes, n_nodes = args.nodes[args.bounds[tree] :], args.bounds[tree + 1] - args.bounds[tree]
        for index in range(n_nodes - 1, -1, -1):
            note, left = notes[index], nodes[index].left
            note.height = 1 + max(notes[left].height, notes[left + 1].height) if left else 0
            note.n_splits = 1 + notes[left].n_splits + notes[left + 1].n_splits if left else 0
        root = notes[0]
        root.first_step, root.first_leaf = args.first_steps[tree], args.first_leaves[tree]
        root.n_players, root.reach = 0, 1.0
        args.most[0] = max(args.most[0], root.height)
        for index in range(n_nodes):
            note = notes[index]
            if nodes[index].left:
                _lay_out_split(args, nodes, index)
            else:
                args.leaves[note.first_leaf], args.reaches[note.first_leaf] = (
                    args.bounds[tree] + index,
                    note.reach,
                )
                args.most[1] = max(args.most[1], note.n_players)
