"""A tree as if-then rules, in the user's own column names and levels."""

import datetime
import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH

from .data.category_features import NumericFeature
from .data.columns import CATEGORY
from .data.temporal import DATE, SECONDS_PER_DAY, TEMPORAL_KINDS, TIME, format_seconds
from .model.ensemble import Model

TIME_DECIMALS = 9  # nanoseconds


def _quote_if_ambiguous(text: object) -> str:
    """Text that could be taken for part of the rule is in quotes."""
    plain = re.fullmatch(r"[\w.+-]+", str(text)) and text not in ("and", "or", "then", "missing", "unseen")
    return str(text) if plain else repr(str(text))


@dataclass(frozen=True)
class Condition:
    """All that a rule asks of one column. Dates, durations and times of day are in seconds."""

    column: str | int  # its name, or its position if it has none
    kind: str
    above: float | None = None
    at_most: float | None = None
    levels: tuple[str, ...] | None = None  # of a category
    present: bool = True  # whether any number passes
    missing: bool = True
    unseen: bool = True  # whether a level that training never saw passes
    share: float = 1.0  # in a blend, how much of a row without the value passes

    def shown(self, bound: float) -> str:
        if self.kind == DATE and abs(bound) < 6e10:
            return (datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=bound)).isoformat()
        if self.kind == TIME and 0 <= bound < SECONDS_PER_DAY:
            return format_seconds(TIME, round(bound, TIME_DECIMALS))
        return repr(bound).removesuffix(".0") + " s" * (self.kind in TEMPORAL_KINDS)

    def __str__(self) -> str:
        name = f"X[{self.column}]" if isinstance(self.column, int) else _quote_if_ambiguous(self.column)
        ways = []
        if self.levels:
            listed = ", ".join(map(_quote_if_ambiguous, self.levels))
            ways = [f"{name} = {listed}" if len(self.levels) == 1 else f"{name} in {{{listed}}}"]
        elif self.levels is None and self.present:
            if self.at_most is None:
                ways = [
                    f"{name} is not missing" if self.above is None else f"{name} > {self.shown(self.above)}"
                ]
            else:
                ways = [
                    ("" if self.above is None else f"{self.shown(self.above)} < ")
                    + f"{name} <= {self.shown(self.at_most)}"
                ]
        others = ["missing"] * self.missing + ["unseen"] * (self.unseen and self.kind == CATEGORY)
        ways += [f"{name} is {' or '.join(others)}"] if others else []
        return f"({' or '.join(ways)})" if len(ways) > 1 else ways[0]


@dataclass(frozen=True)
class Rule:
    """``value`` is a label, a mean or several, or what a boosted tree adds to the margin.

    In C4.5 a missing or unseen value follows every branch, so its rule has no value of its own. It ``blends``
    other rules: each counts for the product of its conditions' shares, over the values that the row lacks, if
    its other conditions hold.
    """

    conditions: tuple[Condition, ...]
    value: Any
    cover: float  # the training weight; for a boosted tree, the hessian
    probabilities: tuple[float, ...] | None = None
    blends: range | None = None

    def __str__(self) -> str:
        test = "if " + " and ".join(map(str, self.conditions)) + " then" if self.conditions else "always"
        if self.blends is not None:
            return f"{test} blend rules {self.blends[0]} to {self.blends[-1]} by weight"
        if self.probabilities is None:
            numbers = ", ".join(f"{number:.6g}" for number in np.atleast_1d(self.value))
            return f"{test} {numbers} (weight {self.cover:.6g})"
        label = _quote_if_ambiguous(self.value)
        return f"{test} {label} ({max(self.probabilities):.0%} of weight {self.cover:.6g})"


class Rules(list[Rule]):
    """Exactly one holds for any row."""

    def __str__(self) -> str:
        return "\n".join(f"{number}: {rule}" for number, rule in enumerate(self))


def levels_going_left(model: Model, feature: int, nodes: np.ndarray, part: slice = slice(None)) -> np.ndarray:
    """Shape (n_nodes, n_levels + 2), for splits on one feature: each level, then missing, then unseen."""
    column = model.schema.inputs[model.schema.input_of_feature[feature]]
    category_feature = model.schema.category_features[int(feature)]
    values = category_feature.encode(np.arange(len(column.levels) + 2)[part])
    if isinstance(category_feature, NumericFeature):
        return np.where(
            np.isnan(values), nodes["missing_left"][:, None] != 0, values <= nodes["threshold"][:, None]
        )
    sets = model.trees.category_sets[nodes["categories"]].astype("<i8").view(np.uint8)
    bins = np.nan_to_num(values + 1).astype(np.intp)  # bit 0 of a set is for NaN
    return np.unpackbits(sets, axis=1, bitorder="little")[:, bins] != 0


def open_condition(model: Model, place: int) -> Condition:
    """The condition that every value of a column meets."""
    each, names = model.schema.inputs[place], model.schema.names
    levels = tuple(each.levels) if each.kind == CATEGORY else None
    return Condition(names[place] if names else place, each.kind, levels=levels)


def narrow_condition(model: Model, known: Condition, node: Any, left: bool) -> Condition:
    """What is known of a split's column on one of its sides."""
    if known.levels is not None:
        places = model.schema.inputs[model.schema.input_of_feature[node["feature"]]].places
        passes = (levels_going_left(model, node["feature"], np.array([node]))[0] == left).tolist()
        return replace(
            known,
            levels=tuple(level for level in known.levels if passes[places[level]]),
            missing=known.missing and passes[-2],
            unseen=known.unseen and passes[-1],
        )
    above, at_most, threshold = known.above, known.at_most, float(node["threshold"])
    if not left:
        above = threshold if above is None else max(above, threshold)
    elif threshold < math.inf:
        at_most = threshold if at_most is None else min(at_most, threshold)
    present = known.present and (above is None or above < (math.inf if at_most is None else at_most))
    missing = known.missing and bool(node["missing_left"]) == left
    return replace(known, above=above, at_most=at_most, present=present, missing=missing)


def _can_hold(condition: Condition) -> bool:
    return condition.missing or (
        condition.present if condition.levels is None else bool(condition.levels) or condition.unseen
    )


def _leaf_rule(model: Model, place: int, conditions: tuple[Condition, ...]) -> Rule:
    cover, vectors = float(model.trees.nodes["cover"][place]), model.trees.vectors
    if vectors is None:
        return Rule(conditions, float(model.trees.nodes["value"][place]), cover)
    vector = tuple(vectors[place].tolist())
    if model.classes is None:
        return Rule(conditions, vector[0] if len(vector) == 1 else vector, cover)
    label = model.classes[vectors[place].argmax()]
    # A date's item may be a count of nanoseconds.
    return Rule(conditions, label.item() if model.classes.dtype.kind in "biuf" else label, cover, vector)


def check_tree_number(model: Model, tree: int) -> None:
    if not (isinstance(tree, int | np.integer) and 0 <= tree < len(model.trees)):
        raise ValueError(f"tree must be a number from 0 to {len(model.trees) - 1}, not {tree!r}")


def extract_rules(model: Model, tree: int) -> Rules:
    check_tree_number(model, tree)
    schema, nodes, rules, blends = model.schema, model.trees[tree], Rules(), []
    # An entry is a node and the conditions on the way there. One with a first rule closes a blend.
    stack: list[tuple[int, dict[int, Condition], int | None]] = [(0, {}, None)]
    while stack:
        index, conditions, first_rule = stack.pop()
        node = nodes[index]
        if first_rule is not None:
            blends.append(
                Rule(
                    tuple(conditions.values()),
                    None,
                    float(node["cover"]),
                    blends=range(first_rule, len(rules)),
                )
            )
            continue
        if not node["left"]:
            rules.append(_leaf_rule(model, model.trees.roots[tree] + index, tuple(conditions.values())))
            continue
        place = int(schema.input_of_feature[node["feature"]])
        known = conditions.get(place) or open_condition(model, place)
        blending = node["flags"] & MISSING_TO_BOTH and not schema.inputs[place].is_target_encoded
        if blending:
            if known.missing:
                lacking = replace(known, levels=None if known.levels is None else (), present=False)
                stack.append((index, conditions | {place: lacking}, len(rules)))
            known = replace(known, missing=False, unseen=False)
        covers = nodes["cover"][node["left"] : node["left"] + 2].tolist()
        for side in (1, 0):
            condition = narrow_condition(model, known, node, side == 0)
            if blending:
                condition = replace(condition, share=known.share * covers[side] / (sum(covers) or 1.0))
            if _can_hold(condition):
                stack.append((node["left"] + side, conditions | {place: condition}, None))
    rules += blends[::-1]
    return rules
