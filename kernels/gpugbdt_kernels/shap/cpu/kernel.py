"""Traversals on the CPU, for a tile of rows in vectors or for one row."""

import functools
from collections.abc import Callable
from typing import Any

from ...common.constants import NO_INDEX
from ...common.tree_format import MISSING_TO_BOTH
from ...cpu_intrinsics import simd_float64
from ...cpu_intrinsics.simd_float64 import WIDTH, load, where_above, where_at_least
from ...language.intrinsics import inline, int64, name_specialization
from ...language.structs import Float64s, Int64s
from ..quadrature import (
    MAX_POINTS,
    ExplainArgs,
    ShapPlan,
    TraversalOp,
    VectorOps,
    condition,
    head_lines,
    make_traversal_function,
    shift_by,
    shift_of,
)


@inline
def _tile_shifts(plan: ShapPlan, step: TraversalOp, values: Float64s, frame: Float64s) -> Any:
    if step.categories != NO_INDEX or step.flags & MISSING_TO_BOTH != 0:
        for lane in range(WIDTH):
            frame[lane] = shift_of(plan, step, values[lane])
        return load(frame, 0)
    left, right = shift_by(step, 0), shift_by(step, 1)
    if step.missing_left:  # a missing value fails either comparison
        return where_above(load(values, 0), step.threshold, right, left)
    return where_at_least(step.threshold, load(values, 0), left, right)


@inline
def _store_one(buffer: Float64s, line: int, value: float) -> None:
    buffer[line] = value


@inline
def _credit_one(sums: Int64s, line: int, value: float) -> None:
    sums[line] += int64(value)


_FOR_TILES: dict[str, Any] = {
    "load": load,
    "store": simd_float64.store,
    "spread": simd_float64.spread,
    "where_positive": inline(lambda tests, numbers: where_above(tests, 0.0, numbers, 0.0)),
    "shifts": _tile_shifts,
    "credit": simd_float64.add_integers,
}
_FOR_ONE_ROW: dict[str, Any] = {
    "load": inline(lambda buffer, line: buffer[line]),
    "store": _store_one,
    "spread": inline(lambda number: number),
    "where_positive": inline(lambda test, number: number if test > 0.0 else 0.0),
    "shifts": inline(lambda plan, step, values, frame: shift_of(plan, step, values[0])),
    "credit": _credit_one,
}


def frame_size(width: int) -> int:
    return (head_lines(width) + 2 * MAX_POINTS) * width


@functools.cache
def explain_kernel(width: int, n_points: int) -> Callable[..., None]:
    """An item is a group of traversals for 1 or ``WIDTH`` rows. A thread has ``n_slots + 1`` frames.

    With 0 points, the kernel takes their number from the plan.
    """
    size = frame_size(width)

    @inline
    def frame_of(near: Float64s, far: Float64s, slot: int) -> Float64s:
        return near[slot * size :]

    @inline
    def rule_in(frame: Float64s) -> Float64s:
        return frame[width:]

    @inline
    def change_rule(plan: ShapPlan, rule: Float64s, passing: float, frame: Float64s) -> None:
        for point in range(n_points if n_points else plan.n_points):
            condition(rule, passing, point, rule_in(frame))

    rows = _FOR_ONE_ROW if width == 1 else _FOR_TILES
    make_traversal = make_traversal_function(
        VectorOps(width, n_points, range, frame_of, rule_in, change_rule, **rows)
    )

    @name_specialization(f"{width}_{n_points}")
    def explain(args: ExplainArgs, first: int, stop: int, thread: int) -> None:
        plan = args.plan
        state = args.frames[thread * (plan.n_slots + 1) * size :]
        frames = state[size:]
        for item in range(first, stop):
            tile, group = item // args.n_groups, item % args.n_groups
            values = args.values[tile * plan.n_columns * width :]
            for index in range(group, plan.n_traversals, args.n_groups):
                traversal = plan.traversals[index]
                sums = args.sums[(item * plan.n_outputs + traversal.output) * plan.n_players * width :]
                make_traversal(plan, traversal, values, sums, state, frames, frames)

    return explain
