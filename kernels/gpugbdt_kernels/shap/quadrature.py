"""Path-dependent TreeSHAP as an integral, which docs/explanations.md derives.

Each column (a *player*) is known with the chance ``t``. A row then takes a split's first child with the
chance ``share + shift * known``. ``thread_range`` is that child's part of the cover, ``shift`` is how far
knowing the player moves it, and ``known`` is the chance that the player is known, given that the row got
here. A *traversal* goes round a tree for a few values of ``t`` (*points*) at once. It carries the chance of
reaching a node on the way down, and the expected answer below it on the way up.

All rows take the same steps, so a *tile* of them goes together: a warp, or a vector of the CPU. Each split's
credit is rounded to an integer, which makes the order of the sums irrelevant.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from ..common.matrix import Matrix, get_value
from ..common.tree_format import MISSING_TO_BOTH, Forest, turns_right
from ..language.intrinsics import float64, grid_y_range, inline, thread_range
from ..language.structs import Float64s, Int16, Int32, Int64s, KernelArgs, Struct

MAX_POINTS = 6  # of one traversal. A tree that needs more is toured several times.
RULE_SIZE = 2 * MAX_POINTS
TINY = 2.0**-200  # keeps the sign of a shift beside a child without cover, and changes no other

# A split whose children are leaves is one step. Any other has its first child, which is not a leaf, between
# DOWN and the next of its steps. That is UP_BESIDE_LEAF, or else ACROSS, the second child, and UP.
TERMINAL_SPLIT, DOWN, ACROSS, UP, UP_BESIDE_LEAF = range(5)


class TraversalOp(Struct):
    """One visit to a split."""

    kind: Int16
    side: Int16  # 1 or -1 if it is under the first or second child of a split on the same player, or else 0
    first_turn: Int16  # 0 if the first child is the left, and 1 if it is the right
    flags: Int16
    slot: Int32  # which frame holds the split's numbers between visits: its height, from 0
    earlier_slot: Int32  # of the nearest split above on the same player
    column: Int32
    player: Int32
    categories: Int32  # as in TreeNode, like the next two
    missing_left: Int32
    threshold: float
    share: float
    passing: float  # the chance of passing the splits above on the same player, without knowing it


class Traversal(Struct):
    first_step: int
    stop_step: int
    first_answer: int
    output: int
    rule: int  # where its points start


class ShapPlan(KernelArgs):
    """All that does not depend on the rows."""

    forest: Forest  # for its category sets
    steps: Annotated[Any, TraversalOp]
    traversals: Annotated[Any, Traversal]
    answers: Float64s  # of the leaves as a traversal meets them, less the tree's mean, in units
    rules: Float64s  # a point and its weight, in turn
    inputs: Int64s  # of each player
    units: Float64s  # of each output
    means: Float64s  # of each output: what the trees add when nothing is known
    base: Float64s
    n_traversals: int
    n_points: int
    n_slots: int
    n_columns: int
    n_players: int
    n_outputs: int
    n_inputs: int


class ExplainArgs(KernelArgs):
    plan: ShapPlan
    matrix: Matrix
    features: Int64s  # the matrix's column for each of the plan's
    row_bases: Float64s  # (n_outputs, base_stride), from the matrix's first row on
    base_stride: int  # 0 if there are none
    width: int  # rows in a tile: a power of two
    width_bits: int
    n_tiles: int
    n_groups: int  # of traversals, each with its own sums
    values: Float64s  # (n_tiles, n_columns, width)
    sums: Int64s  # (n_tiles, n_groups, n_outputs, n_players, width)
    frames: Float64s  # scratch
    results: Float64s  # (n_rows, n_outputs, n_inputs + 1), which start as zeros


def fill_tiles(args: ExplainArgs, first: int, stop: int) -> None:
    """The last row also fills the rest of its tile."""
    plan = args.plan
    for column in grid_y_range(plan.n_columns):
        feature = args.features[column]
        for row in thread_range(first, stop):
            place = ((row >> args.width_bits) * plan.n_columns + column) * args.width + (
                row & (args.width - 1)
            )
            args.values[place] = get_value(args.matrix, min(row, args.matrix.n_rows - 1), feature)


def write_results(args: ExplainArgs, first: int, stop: int) -> None:
    plan, base_stride = args.plan, args.base_stride
    n_sums, row_size = plan.n_outputs * plan.n_players, plan.n_outputs * (plan.n_inputs + 1)
    for layer in grid_y_range(n_sums + plan.n_outputs):
        output, player = layer // (plan.n_players + 1), layer % (plan.n_players + 1)
        results = args.results[output * (plan.n_inputs + 1) :]
        for row in thread_range(first, stop):
            if player == plan.n_players:
                start = args.row_bases[output * base_stride + row] if base_stride else plan.base[output]
                results[row * row_size + plan.n_inputs] = start + plan.means[output]
            else:
                cell = (row >> args.width_bits) * args.n_groups * n_sums + output * plan.n_players + player
                total = 0
                for group in range(args.n_groups):
                    total += args.sums[(cell + group * n_sums) * args.width + (row & (args.width - 1))]
                results[row * row_size + plan.inputs[player]] = float64(total) * plan.units[output]


@inline
def shift_by(step: TraversalOp, turn: int) -> float:
    return (1.0 - step.share) + TINY if turn == step.first_turn else -TINY - step.share


@inline
def shift_of(plan: ShapPlan, step: Any, value: float) -> float:
    """A missing value that blends goes just as an unknown one does."""
    if step.flags & MISSING_TO_BOTH != 0 and value != value:
        return 0.0
    return shift_by(step, turns_right(plan.forest, step, value))


@inline
def condition(rule: Float64s, passing: float, point: int, changed: Float64s) -> None:
    """A point and its weight, for a row that has passed earlier splits on the same player."""
    inverse = 1.0 / (passing + (1.0 - passing) * rule[2 * point])
    changed[2 * point] = rule[2 * point] * inverse
    changed[2 * point + 1] = (rule[2 * point + 1] * passing) * (inverse * inverse)


class VectorOps(NamedTuple):
    """How a device holds a number for each row of a tile. A *line* of a buffer is one such set."""

    width: int
    n_points: int  # 0 if the plan says
    points: Callable[..., Any]  # the range of a loop over them
    frame_of: Callable[..., Any]  # (near, far, slot)
    rule_in: Callable[..., Any]  # (frame)
    change_rule: Callable[..., None]  # (plan, rule, passing, frame): ``condition`` at each point
    load: Callable[..., Any]  # (buffer, line)
    store: Callable[..., None]  # (buffer, line, numbers)
    spread: Callable[..., Any]  # (number): the same for each row
    where_positive: Callable[..., Any]  # (tests, numbers): the numbers, or else 0
    shifts: Callable[..., Any]  # (plan, step, values, frame): ``shift_of`` each value
    credit: Callable[..., None]  # (sums, line, numbers): adds them, cut to integers


def head_lines(width: int) -> int:
    """A frame has a line of shifts, a quadrature rule, and two lines per point for inner splits."""
    return 1 - (-RULE_SIZE // width)


def make_traversal_function(tiling: VectorOps) -> Callable[..., None]:
    width, fixed, points, frame_of, rule_in, change_rule = tiling[:6]
    load, store, spread, where_positive, shifts, credit = tiling[6:]
    head = head_lines(width)

    @inline
    def join(
        state: Float64s, point: int, rule: Float64s, part: float, shift: Any, reach: Any, one: Any, other: Any
    ) -> Any:
        """Leaves a split's expected answer in the state, and returns the point's term of its credit."""
        gap = one - other
        term = (rule[2 * point + 1] * gap) * reach
        store(state, point, other + (part + shift * rule[2 * point]) * gap)
        return term

    @inline
    def make_traversal(
        plan: ShapPlan, traversal: Traversal, values: Any, sums: Any, state: Any, near: Any, far: Any
    ) -> None:
        """The sums are those of the traversal's output."""
        answers, plain_rule = plan.answers[traversal.first_answer :], plan.rules[traversal.rule :]
        for point in points(fixed if fixed else plan.n_points):
            store(state, point, spread(1.0))
        for index in range(traversal.first_step, traversal.stop_step):
            step = plan.steps[index]
            kind, part, side, player = step.kind, step.share, step.side, step.player
            frame = frame_of(near, far, step.slot)
            if kind <= DOWN:
                shift = shifts(plan, step, values[step.column * width :], frame)
                if side != 0:
                    # A row that left the path at the earlier split gets here only if the player is unknown.
                    earlier = load(frame_of(near, far, step.earlier_slot), 0)
                    shift = where_positive(earlier * float64(side), shift)
                    change_rule(plan, plain_rule, step.passing, frame)
            else:
                shift = load(frame, 0)
            rule = rule_in(frame) if side != 0 else plain_rule
            # Stores have loops of their own, since a GPU's compiler will not move a load above one.
            if kind == DOWN:
                store(frame, 0, shift)
                for point in points(fixed if fixed else plan.n_points):
                    store(frame, head + 2 * point, load(state, point))
                for point in points(fixed if fixed else plan.n_points):
                    store(state, point, load(state, point) * (part + shift * rule[2 * point]))
            elif kind == ACROSS:
                for point in points(fixed if fixed else plan.n_points):
                    store(frame, head + 2 * point + 1, load(state, point))
                for point in points(fixed if fixed else plan.n_points):
                    reach = load(frame, head + 2 * point)
                    store(state, point, reach * ((1.0 - part) - shift * rule[2 * point]))
            else:
                total = spread(0.0)
                if kind == TERMINAL_SPLIT:
                    leaf, other_leaf, answers = answers[0], answers[1], answers[2:]
                    for point in points(fixed if fixed else plan.n_points):
                        reach = load(state, point)
                        total = total + join(state, point, rule, part, shift, reach, leaf, other_leaf)
                elif kind == UP:
                    for point in points(fixed if fixed else plan.n_points):
                        reach, one = load(frame, head + 2 * point), load(frame, head + 2 * point + 1)
                        total = total + join(state, point, rule, part, shift, reach, one, load(state, point))
                else:
                    leaf, answers = answers[0], answers[1:]
                    for point in points(fixed if fixed else plan.n_points):
                        reach = load(frame, head + 2 * point)
                        total = total + join(state, point, rule, part, shift, reach, load(state, point), leaf)
                credit(sums, player, total * shift)

    return make_traversal
