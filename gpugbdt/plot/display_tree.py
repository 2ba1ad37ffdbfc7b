"""The top of a tree, with words for its branches. A split is one node, however many branches it has."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH, MULTIWAY_CONTINUATION

from ..data.temporal import DATE, DURATION, TIME
from ..model.ensemble import Model
from ..model.trees import is_leaf
from ..rules import Condition, narrow_condition, open_condition
from .labels import shorten_label

LEVELS_WIDTH = 24
LEAST_DIGITS = 4
RIVAL_NODES = 255  # the top of the tree, whose thresholds must read differently
TIME_UNITS = {"days": 86400, "h": 3600, "min": 60, "s": 1}


@dataclass
class DisplayNode:
    index: int  # of its node
    depth: int
    label: str  # of the branch that leads to it
    known: dict[int, Condition]  # by column, on the way here
    children: list["DisplayNode"] = field(default_factory=list)


def _number(value: float, others: np.ndarray) -> str:
    """With its whole part, and enough digits to tell it from the column's other thresholds."""
    if math.isinf(value):
        return str(value)
    whole_digits = len(f"{abs(value):.0f}") if abs(value) < 1e15 else 0
    others = others[np.abs(others - value) > 1e-15 * abs(value)]
    for digits in range(max(LEAST_DIGITS, whole_digits + 1), 18):
        text = f"{value:.{digits}g}"
        if not (np.abs(others - value) <= 2 * abs(float(text) - value)).any():
            break
    return text


def _threshold(known: Condition, value: float, others: np.ndarray) -> str:
    if known.kind == DATE:
        return known.shown(value).removesuffix("T00:00:00").removesuffix(":00").replace("T", " ")
    if known.kind == TIME:
        return known.shown(value)
    if known.kind == DURATION:
        unit = next((unit for unit, seconds in TIME_UNITS.items() if abs(value) >= 2 * seconds), "s")
        return f"{_number(value / TIME_UNITS[unit], others / TIME_UNITS[unit])} {unit}"
    return _number(value, others)


def _levels(levels: tuple[str, ...]) -> str:
    names = [shorten_label(level, LEVELS_WIDTH) for level in levels[:LEVELS_WIDTH]]
    while len(names) > 1 and shorten_label(", ".join(names), LEVELS_WIDTH) != ", ".join(names):
        names.pop()
    return ", ".join(names) + f" +{len(levels) - len(names):,} more" * (len(levels) > len(names))


def _label(side: Condition, left: bool, node: np.void, others: np.ndarray, blends: bool) -> str:
    missing, threshold = side.missing and not blends, float(node["threshold"])
    if side.levels is not None:
        text = _levels(side.levels)
    elif threshold == math.inf:
        text = "present" if left else ""
    elif threshold == sys.float_info.max:
        text = "< inf" if left else "inf"
    else:
        text = f"{'≤' if left else '>'} {_threshold(side, threshold, others)}"
    return text + "\nor missing" * missing if text else "missing" if missing else "other"


def _branches(model: Model, nodes: np.ndarray, display_node: DisplayNode) -> Iterator[DisplayNode]:
    node = nodes[display_node.index]
    place = int(model.schema.input_of_feature[node["feature"]])
    known = display_node.known.get(place) or open_condition(model, place)
    top = nodes[:RIVAL_NODES]
    others = top["threshold"][(top["feature"] == node["feature"]) & (top["left"] != 0)]
    blends = bool(node["flags"] & MISSING_TO_BOTH) and not model.schema.inputs[place].is_target_encoded
    while True:
        right = nodes[node["left"] + 1]
        sides = [narrow_condition(model, known, node, left) for left in (True, False)]
        # A chain goes on to its next link. ID3's ends in a leaf that no training row reached.
        for side in range(1 if right["flags"] & MULTIWAY_CONTINUATION else 2):
            label = _label(sides[side], side == 0, node, others, blends)
            yield DisplayNode(
                int(node["left"]) + side,
                display_node.depth + 1,
                label,
                display_node.known | {place: sides[side]},
            )
        if not (right["flags"] & MULTIWAY_CONTINUATION and right["left"]):
            return
        node, known = right, sides[1]


def build_display_tree(model: Model, tree: int, max_depth: int) -> list[DisplayNode]:
    """Depth first, from the root."""
    nodes, stack, display_nodes = model.trees[tree], [DisplayNode(0, 0, "", {})], []
    while stack:
        display_node = stack.pop()
        display_nodes.append(display_node)
        if nodes["left"][display_node.index] and display_node.depth < max_depth:
            display_node.children = list(_branches(model, nodes, display_node))
            stack += display_node.children[::-1]
    return display_nodes


def list_leaves(nodes: np.ndarray, index: int) -> np.ndarray:
    levels = [np.array([index])]
    while len(levels[-1]):
        lefts = nodes["left"][levels[-1]]
        levels.append(np.concatenate([lefts[lefts != 0], lefts[lefts != 0] + 1]))
    below = np.concatenate(levels)
    return below[is_leaf(nodes[below])]
