"""Grows ID3 and C4.5 trees, and prunes C4.5's by estimated error. The details follow Weka's J48."""

import math
import statistics
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpugbdt_kernels.classic.multiway import SMALL, Measure, Multiway, measure_columns
from gpugbdt_kernels.runtime.thread_pool import run_serial

from .ordinal_features import OrdinalFeatures

Steps = Generator[Any, Any, Any]
Part = tuple[np.ndarray, np.ndarray]  # rows, and how much of each

SLACK = 1e-3  # in the average gain, and in training errors
PRUNING_SLACK = 0.1  # of an error, in favour of the smaller tree
MANY_LEVELS = 0.3  # a row; such a column's gain would distort the average


@dataclass(eq=False)
class MultiwayNode:
    sums: np.ndarray  # the weight of each class
    column: int = 0
    threshold: float | None = None
    codes: list[int] = field(default_factory=list)  # of each child's level, or the last one on the left
    children: list["MultiwayNode"] = field(default_factory=list)

    @property
    def errors(self) -> float:
        sums = self.sums.tolist()
        return sum(sums) - max(sums)


def run_without_recursion(steps: Steps) -> Any:
    """Runs a generator that yields generators in place of calling itself, so that depth has no limit."""
    stack, value = [steps], None
    while stack:
        try:
            stack.append(stack[-1].send(value))
            value = None
        except StopIteration as stop:
            stack.pop()
            value = stop.value
    return value


def estimate_pessimistic_errors(weight: float, errors: float, confidence: float) -> float:
    """The upper confidence limit of a binomial: exact for no errors, and by Wilson's formula from one on."""
    if weight < SMALL:
        return 0.0
    if errors < 1:
        flawless = weight * (1 - confidence ** (1 / weight))
        return (
            flawless + errors * (max(estimate_pessimistic_errors(weight, 1, confidence), 1) - flawless)
            if errors
            else flawless
        )
    if errors + 0.5 >= weight:
        return max(weight, errors)
    z, rate = statistics.NormalDist().inv_cdf(1 - confidence), (errors + 0.5) / weight
    spread = math.sqrt(rate * (1 - rate) / weight + (z / weight / 2) ** 2)
    return weight * (rate + z * z / weight / 2 + z * spread) / (1 + z * z / weight)


class MultiwayBuilder:
    def __init__(
        self,
        codes: OrdinalFeatures,
        labels: np.ndarray,
        n_classes: int,
        textbook: bool,
        min_count: int,
        min_weight: float,
    ) -> None:
        """``textbook`` is ID3."""
        self._codes, self._labels, self._n_classes, self._textbook = (
            codes,
            labels.astype(np.int32),
            n_classes,
            textbook,
        )
        self._args = Multiway(
            scanner=codes.scanner(n_classes, 1, True),
            labels=self._labels,
            weights=np.empty(len(labels)),
            min_count=min(min_count, len(labels)),
            min_weight=min_weight,
            textbook=textbook,
            measures=np.zeros(len(codes.features), Measure.dtype),
        )
        many = (codes.is_category == 1) & (codes.n_codes - 1 >= MANY_LEVELS * len(labels))
        self._averaged = (~many | many.all()).tolist()

    def _sums(self, part: Part) -> np.ndarray:
        return np.bincount(self._labels[part[0]], part[1], self._n_classes).astype(np.float64)

    def measure(self, part: Part) -> np.ndarray:
        """A ``Measure`` of each column."""
        args, size = self._args, len(part[0])
        args.scanner.sorter.rows[:size], args.weights[:size], args.n_items = *part, size
        run_serial(measure_columns, args, len(args.measures))
        return args.measures

    def _choose(self, measures: np.ndarray, min_gain: float) -> int | None:
        usable = [(column, *rest) for column, (valid, *rest) in enumerate(measures.tolist()) if valid]
        gains = [gain for column, gain, *_ in usable if self._averaged[column] or self._textbook]
        # A very uneven split can have a high ratio and gain nothing, so C4.5 wants an average gain too.
        least = (
            min_gain - SMALL
            if self._textbook or not gains
            else max(sum(gains) / len(gains) - SLACK, min_gain)
        )
        chosen, best = None, -1.0 if self._textbook else 0.0
        for column, gain, information, *_ in usable if gains else ():
            merit = gain if self._textbook else gain / information if information > 0 else 0.0
            if gain >= least and merit > best + SMALL:
                chosen, best = column, merit
        return chosen

    def _divide(self, node: MultiwayNode, part: Part) -> list[Part]:
        """In C4.5, a row without the value goes down every branch, in proportion to the rest."""
        (rows, weights), codes = part, self._codes.codes[node.column, part[0]]
        if node.threshold is None:
            sides = [codes == code for code in node.codes]
        else:
            sides = [(codes > 0) & (codes <= node.codes[0]), codes > node.codes[0]]
        missing = codes == 0
        if self._textbook or not missing.any():
            return [(rows[side], weights[side]) for side in sides]
        known = np.array([weights[side].sum() for side in sides])
        shares = known / known.sum() if known.sum() > SMALL else np.full(len(sides), 1 / len(sides))
        sides = [side | missing if share > SMALL else side for side, share in zip(sides, shares, strict=True)]
        return [
            (rows[side], weights[side] * np.where(missing[side], share, 1.0))
            for side, share in zip(sides, shares, strict=True)
        ]

    def _set_threshold(self, node: MultiwayNode, below: int, above: int) -> None:
        """The greatest value in the whole table that is not above the middle of the gap."""
        values = self._codes.values[node.column, below : above + 1]
        low, high = values[[0, -1]].tolist()
        middle = 0.5 * low + 0.5 * high + 1e-9 * (high - low) if math.isfinite(high - low) else low
        place = int(np.searchsorted(values[:-1], middle, "right")) - 1
        node.threshold, node.codes = float(values[place]), [below + place]

    def grow(self, part: Part, levels_left: float, min_gain: float) -> Steps:
        node = MultiwayNode(self._sums(part))
        if levels_left < 1 or node.errors < SMALL * min(node.sums.sum(), 1):
            return node
        measures = self.measure(part)
        column = self._choose(measures, min_gain)
        if column is None:
            return node
        node.column = column
        if not self._codes.is_category[column]:
            self._set_threshold(node, measures["below"][column], measures["above"][column])
        elif self._textbook:
            node.codes = np.unique(self._codes.codes[column, part[0]]).tolist()
        else:
            node.codes = list(range(1, self._codes.n_codes[column]))
        parts = self._divide(node, part)[::-1]
        del part  # or a deep tree would hold its rows once for every level
        while parts:
            node.children.append((yield self.grow(parts.pop(), levels_left - 1, min_gain)))
        return node

    def collapse(self, root: MultiwayNode) -> None:
        """Removes the subtrees that get no more training rows right than a leaf would."""
        nodes = [root]
        errors: dict[MultiwayNode, float] = {}
        for node in nodes:
            nodes += node.children
        for node in reversed(nodes):
            errors[node] = sum(map(errors.pop, node.children)) if node.children else node.errors
            if errors[node] >= node.errors - SLACK:
                node.children = []

    def _estimate(self, sums: np.ndarray, confidence: float) -> float:
        return estimate_pessimistic_errors(float(sums.sum()), float(sums.sum() - sums.max()), confidence)

    def _estimate_with(self, node: MultiwayNode, part: Part, confidence: float) -> Steps:
        """A subtree's estimated errors if it had these rows."""
        if not node.children or not len(part[0]):
            return self._estimate(self._sums(part), confidence)
        total = 0.0
        for child, own in zip(node.children, self._divide(node, part), strict=True):
            total += yield self._estimate_with(child, own, confidence)
        return total

    def prune(self, node: MultiwayNode, part: Part, confidence: float, raising: bool) -> Steps:
        """Swaps a subtree for a leaf or its largest branch if that should err no more; gives its errors."""
        node.sums = self._sums(part)
        as_leaf, as_tree = self._estimate(node.sums, confidence), 0.0
        if not node.children:
            return as_leaf
        for child, own in zip(node.children, self._divide(node, part), strict=True):
            as_tree += yield self.prune(child, own, confidence, raising)
        heaviest = max(child.sums.sum() for child in node.children)
        largest = [child for child in node.children if child.sums.sum() > heaviest - SMALL][-1]
        as_branch = (yield self._estimate_with(largest, part, confidence)) if raising else math.inf
        if as_leaf < min(as_tree, as_branch) + PRUNING_SLACK + SMALL:
            node.children = []
            return as_leaf
        if as_branch < as_tree + PRUNING_SLACK + SMALL:
            vars(node).update(vars(largest))
            return (yield self.prune(node, part, confidence, raising))
        return as_tree
