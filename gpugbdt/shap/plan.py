"""What explaining a model needs that does not depend on the rows. It is made once for each model."""

import functools
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpugbdt_kernels.common.tree_format import Forest
from gpugbdt_kernels.runtime.thread_pool import run_serial
from gpugbdt_kernels.shap.cpu.traversal_schedule import BuildScheduleArgs, NodeInfo, build_schedule
from gpugbdt_kernels.shap.quadrature import MAX_POINTS, RULE_SIZE, ShapPlan, Traversal, TraversalOp

from ..devices import Array, Device
from ..model.ensemble import Model
from ..model.trees import Trees
from ..prediction.feature_projection import UsedColumns

SUM_BITS = 61  # for the largest possible contribution, which leaves one to spare in an int64
NEWTON_STEPS = 6


@dataclass
class HostShapPlan:
    trees: Trees
    fields: dict[str, Any]  # of a Plan, on the host
    features: np.ndarray  # that the trees test
    used_columns: UsedColumns  # the same
    row_steps: int  # of all the traversals
    _copies: dict[str, tuple[ShapPlan, Array]] = field(default_factory=dict)

    def on(self, device: Device) -> tuple[ShapPlan, Array]:
        """The plan and its features. They stay on the device for the next call."""
        if device.name not in self._copies:
            plan = ShapPlan(forest=Forest(category_sets=device.upload(self.trees.category_sets)))
            for name, value in self.fields.items():
                setattr(plan, name, device.upload(value) if isinstance(value, np.ndarray) else value)
            features = device.upload(self.features)
            device.wait()  # another thread may use them on another stream
            self._copies[device.name] = plan, features
        return self._copies[device.name]


_plans: dict[int, HostShapPlan] = {}


def get_shap_plan(model: Model) -> HostShapPlan:
    """Threads that race to make it each get a whole one. It goes when the model does."""
    if id(model) not in _plans or _plans[id(model)].trees is not model.trees:
        _plans[id(model)] = _make_plan(model)
        weakref.finalize(model, _plans.pop, id(model), None)
    return _plans[id(model)]


@functools.cache
def gauss_legendre(n_points: int) -> np.ndarray:
    """Shape (n_points, 2): points and weights that integrate a degree below ``2 * n_points`` over [0, 1].

    NumPy's come from LAPACK, whose last bits depend on the machine. These take only basic arithmetic, from a
    guess whose last bits are cut off.
    """
    roots = np.cos(np.pi * (np.arange(n_points) + 0.75) / (n_points + 0.5))
    roots = np.rint(roots * 2.0**30) / 2.0**30
    for _ in range(NEWTON_STEPS):
        lower, value = np.ones(n_points), roots
        for degree in range(2, n_points + 1):
            lower, value = value, ((2 * degree - 1) * roots * value - (degree - 1) * lower) / degree
        slope = n_points * (lower - roots * value) / ((1 - roots) * (1 + roots))
        roots = roots - value / slope
    return np.column_stack([(1 - roots) / 2, 1 / ((1 - roots) * (1 + roots) * slope * slope)])


def _rules(most_players: int) -> tuple[np.ndarray, int]:
    """Return the quadrature rule of each traversal of a tree, and the number of points in each.

    A path with n distinct features is a polynomial of degree n - 1.
    """
    needed = max(-(-most_players // 2), 1)
    n_rules = -(-needed // MAX_POINTS)
    n_points = -(-needed // n_rules)
    rules = np.zeros((n_rules, RULE_SIZE))
    rules[:, : 2 * n_points] = gauss_legendre(n_rules * n_points).reshape(n_rules, -1)
    return rules, n_points


def _starts(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)])


def _lay_out(model: Model, features: np.ndarray, inputs: np.ndarray) -> BuildScheduleArgs:
    nodes, input_of_feature = model.trees.nodes, model.schema.input_of_feature
    bounds = np.append(model.trees.roots, len(nodes))
    sizes = np.diff(bounds)
    first_steps, first_leaves = _starts(np.maximum(sizes - 2, 0)), _starts(sizes // 2 + 1)
    layout = BuildScheduleArgs(
        nodes=nodes,
        bounds=bounds,
        first_steps=first_steps,
        first_leaves=first_leaves,
        column_of_feature=np.searchsorted(features, np.arange(len(input_of_feature))),
        player_of_feature=np.searchsorted(inputs, input_of_feature),
        notes=np.empty(sizes.max(), NodeInfo.dtype),
        steps=np.empty(first_steps[-1], TraversalOp.dtype),
        leaves=np.empty(first_leaves[-1], np.int64),
        reaches=np.empty(first_leaves[-1]),
        most=np.zeros(2, np.int64),
    )
    run_serial(build_schedule, layout, len(sizes))
    return layout


def _collect_leaf_values(
    model: Model, layout: BuildScheduleArgs, outputs: np.ndarray
) -> dict[str, np.ndarray]:
    """``outputs`` has the shape (answers a leaf, n_trees), and says where each goes."""
    trees, starts, counts = model.trees, layout.first_leaves[:-1], np.diff(layout.first_leaves)
    every_answer = trees.nodes["value"][None] if trees.vectors is None else trees.vectors.T
    answers = np.ascontiguousarray(every_answer[:, layout.leaves])
    tree_of_leaf = np.repeat(np.arange(len(trees)), counts)
    # bincount adds in order, so its bits are the same on every machine.
    means = np.array([np.bincount(tree_of_leaf, each * layout.reaches) for each in answers])
    # No contribution exceeds the sum of the trees' ranges.
    ranges = np.maximum.reduceat(answers, starts, axis=1) - np.minimum.reduceat(answers, starts, axis=1)
    exponents = np.frexp(np.bincount(outputs.ravel(), ranges.ravel()))[1] - SUM_BITS
    answers -= np.repeat(means, counts, axis=1)
    divisor = 1 if trees.vectors is None else len(trees)
    return {
        "answers": np.ldexp(answers, np.repeat(-exponents[outputs], counts, axis=1), out=answers),
        "units": np.ldexp(1.0, exponents) / divisor,
        "means": np.bincount(outputs.ravel(), means.ravel()) / divisor,
    }


def _build_traversals(layout: BuildScheduleArgs, outputs: np.ndarray, n_rules: int) -> np.ndarray:
    """The longest come first, so that threads finish together. A lone leaf needs none."""
    lengths = np.diff(layout.first_steps)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    tree, answer, rule = np.ix_(order, np.arange(len(outputs)), np.arange(n_rules))
    traversals = np.empty((len(order), len(outputs), n_rules), Traversal.dtype)
    traversals["first_step"], traversals["stop_step"] = layout.first_steps[tree], layout.first_steps[tree + 1]
    traversals["first_answer"] = answer * len(layout.leaves) + layout.first_leaves[tree]
    traversals["output"], traversals["rule"] = outputs[answer, tree], rule * RULE_SIZE
    return traversals.ravel()


def _make_plan(model: Model) -> HostShapPlan:
    trees, n_outputs = model.trees, model.n_outputs
    features = np.flatnonzero(np.bincount(trees.nodes["feature"]))
    inputs = np.unique(model.schema.input_of_feature[features])
    layout = _lay_out(model, features, inputs)
    height, most_players = layout.most.tolist()
    rules, n_points = _rules(most_players)
    if trees.vectors is None:
        outputs = np.arange(len(trees))[None] % n_outputs
    else:
        outputs = np.repeat(np.arange(n_outputs)[:, None], len(trees), axis=1)
    traversals = _build_traversals(layout, outputs, len(rules))
    fields = _collect_leaf_values(model, layout, outputs) | {
        "steps": layout.steps,
        "traversals": traversals,
        "rules": rules,
        "inputs": inputs,
        "base": model.base if trees.vectors is None else model.base / len(trees),
        "n_traversals": len(traversals),
        "n_points": n_points,
        "n_slots": height,
        "n_columns": len(features),
        "n_players": len(inputs),
        "n_outputs": n_outputs,
        "n_inputs": len(model.schema.inputs),
    }
    used_columns = UsedColumns(features, len(model.schema.level_counts))
    return HostShapPlan(trees, fields, features, used_columns, len(layout.steps) * len(outputs) * len(rules))
