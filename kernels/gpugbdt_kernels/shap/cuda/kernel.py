"""TreeSHAP on a GPU. A block is one warp, which runs one traversal for 32 rows and never diverges.

A thread keeps its points in registers. Most splits are near the leaves, and the frames of those are in
shared memory. The rest are in global memory, which leaves room for many warps and for trees of any depth.
"""

import functools
from collections.abc import Callable

import numpy as np

from ...language.cuda_intrinsics import (
    WARP,
    block_index,
    grid_size,
    int32,
    intrinsic,
    quotient,
    registers,
    shared_memory,
    sync_warp,
    thread_index,
    unrolled,
)
from ...language.intrinsics import accumulate_into, int64, name_specialization
from ...language.structs import Float64s, Int64s
from ..quadrature import (
    ExplainArgs,
    ShapPlan,
    TraversalOp,
    VectorOps,
    condition,
    head_lines,
    make_traversal_function,
    shift_of,
)

BLOCKS_AT_ONCE = 24  # on a multiprocessor. It limits the registers, where a GPU can run that many.
MAX_SHARED_LINES = 38  # of a block
BAND_TILES = 1024  # take every traversal before the next ones start, so that their rows stay in the cache
HEAD = head_lines(WARP)


def frame_lines(n_points: int) -> int:
    return HEAD + 2 * n_points


def shared_slots(n_points: int) -> int:
    """The first is for twigs, and is only a head. A whole tree rarely needs over two a point."""
    return min(1 + (MAX_SHARED_LINES - HEAD) // frame_lines(n_points), 2 * n_points)


def shared_lines(n_points: int) -> int:
    return HEAD + (shared_slots(n_points) - 1) * frame_lines(n_points)


@intrinsic("__shfl_sync(0xffffffff, {0}, threadIdx.x)")
def _settled(value: int) -> None:
    """The same value, which the compiler must keep. It would otherwise work it out again at each step."""


# Each thread's buffers start at its own lane.
def _load(buffer: Float64s, line: int) -> float:
    return buffer[line * WARP]


def _store(buffer: Float64s, line: int, value: float) -> None:
    buffer[line * WARP] = value


def _spread(value: float) -> float:
    return value


def _where_positive(test: float, value: float) -> float:
    return value if test > 0.0 else 0.0


def _shifts(plan: ShapPlan, step: TraversalOp, values: Float64s, frame: Float64s) -> float:
    return shift_of(plan, step, values[0])


def _rule_in(frame: Float64s) -> Float64s:
    return frame[WARP - thread_index() :]


def _credit(sums: Int64s, line: int, value: float) -> None:
    accumulate_into(sums[line * WARP :], int64(value))


@functools.cache
def explain_kernel(n_points: int) -> Callable[..., None]:
    """An item is a traversal for a tile. Warps that run together share a tree, which stays in the cache."""
    size, n_near = frame_lines(n_points) * WARP, shared_slots(n_points)
    near_size = shared_lines(n_points) * WARP

    def frame_of(near: Float64s, far: Float64s, slot: int) -> Float64s:
        if int32(slot) < n_near:
            return near[max(int32(slot) * size - 2 * n_points * WARP, 0) :]
        return far[(slot - n_near) * size :]

    def change_rule(plan: ShapPlan, rule: Float64s, passing: float, frame: Float64s) -> None:
        """Each point's division is the work of one lane."""
        sync_warp()
        if thread_index() < n_points:
            condition(rule, passing, thread_index(), _rule_in(frame))
        sync_warp()

    lines = _load, _store, _spread, _where_positive, _shifts, _credit
    make_traversal = make_traversal_function(
        VectorOps(WARP, n_points, unrolled, frame_of, _rule_in, change_rule, *lines)
    )

    @name_specialization(str(n_points))
    def explain(args: ExplainArgs, first: int, stop: int) -> None:
        plan, lane = args.plan, thread_index()
        state = registers(n_points * WARP, np.float64)  # only the start of each line is ever a register
        near = shared_memory(near_size, np.float64)[lane:]
        far = args.frames[_settled(block_index() * max(plan.n_slots - n_near, 0) * size + lane) :]
        for item in range(block_index(), stop, grid_size()):
            first_tile = quotient(item, BAND_TILES * plan.n_traversals) * BAND_TILES
            place, n_tiles = item - first_tile * plan.n_traversals, min(args.n_tiles - first_tile, BAND_TILES)
            index = quotient(place, n_tiles)
            traversal, tile = plan.traversals[index], first_tile + place - index * n_tiles
            values = args.values[_settled(tile * plan.n_columns * WARP + lane) :]
            sums = args.sums[
                _settled((tile * plan.n_outputs + traversal.output) * plan.n_players * WARP + lane) :
            ]
            make_traversal(plan, traversal, values, sums, state, near, far)

    return explain
