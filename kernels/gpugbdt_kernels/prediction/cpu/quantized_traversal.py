"""Walks compact trees on the CPU.

A tile of rows crosses a tree's top-level block together. Further down each row takes its own steps, and the
loads of several rows overlap. A few rows go one by one, and the loads of several trees overlap.
"""

import functools
from collections.abc import Callable
from typing import Any

from ...language.intrinsics import inline, int64, name_specialization
from ...language.structs import Bytes, Float64s, Int32s
from ..quantized_forest import FIRST_SET, QuantizedForest, QuantizedNode, TreeHeader
from ..traversal import LEAVES, VALUES, PredictArgs, add_vector, set_leaf, start_margins
from .quantize_forest import TOP_LEVELS_DEPTH
from .quantize_rows import TILE_ROWS, rank_row, rank_tile
from .simd_top_levels import evaluate_top_levels

MIN_TILE_ROWS = 12
CROWDED_DEPTH = 10  # below it, most rows have reached their leaves
SPARE_LANES = (
    1 << TOP_LEVELS_DEPTH
) + 1  # one for each test of levels in a top-level block, and two for the rows' nodes
TREES_AT_ONCE = 32


@inline
def _child(
    compact: QuantizedForest, step: QuantizedNode, byte: int, set_shift: int, is_categorical: bool
) -> int:
    if is_categorical:
        place = step.test + set_shift * (step.test >= FIRST_SET)
        return step.left + (compact.sets[4 * place + (byte >> 6)] >> (byte & 63) & 1)
    return step.left + int64(byte > step.test)


@inline
def _finish(
    args: PredictArgs,
    outline: TreeHeader,
    lanes: Bytes,
    ends: Bytes,
    places: Int32s,
    n_rows: int,
    is_categorical: bool,
) -> None:
    """Takes each row on from the end of the top-level block to its leaf."""
    compact, steps, shift = args.compact, args.compact.steps[outline.root :], outline.set_shift
    for row in range(0, n_rows, 4):
        a, b, c, d, own = ends[row], ends[row + 1], ends[row + 2], ends[row + 3], lanes[row:]
        for _ in range(TOP_LEVELS_DEPTH, min(outline.depth, CROWDED_DEPTH)):
            a = _child(compact, steps[a], own[steps[a].lane * TILE_ROWS], shift, is_categorical)
            b = _child(compact, steps[b], own[steps[b].lane * TILE_ROWS + 1], shift, is_categorical)
            c = _child(compact, steps[c], own[steps[c].lane * TILE_ROWS + 2], shift, is_categorical)
            d = _child(compact, steps[d], own[steps[d].lane * TILE_ROWS + 3], shift, is_categorical)
        places[row], places[row + 1], places[row + 2], places[row + 3] = a, b, c, d
    if outline.depth <= CROWDED_DEPTH:
        return
    moving = places[TILE_ROWS:]
    for row in range(n_rows):
        moving[row] = row
    while n_rows:
        n_moved = 0
        for turn in range(n_rows):
            row = moving[turn]
            place, step = places[row], steps[places[row]]
            places[row] = child = _child(
                compact, step, lanes[step.lane * TILE_ROWS + row], shift, is_categorical
            )
            moving[n_moved] = row
            n_moved += child != place
        n_rows = n_moved


@inline
def _descend_together(
    args: PredictArgs, first: int, stop: int, lanes: Bytes, places: Int32s, is_categorical: bool
) -> None:
    """Finds one row's leaf in each of several trees."""
    compact, outlines, depth = args.compact, args.compact.outlines[first:], 0
    for turn in range(stop - first):
        places[turn], depth = 0, max(depth, outlines[turn].depth)
    while depth:
        moved = 0
        for turn in range(stop - first):
            place = places[turn]
            step = compact.steps[outlines[turn].root + place]
            places[turn] = child = _child(
                compact, step, lanes[step.lane], outlines[turn].set_shift, is_categorical
            )
            moved |= child ^ place
        depth = depth - 1 if moved else 0


@inline
def _add_values(totals: Float64s, values: Float64s, places: Any, n_rows: int) -> None:
    for row in range(n_rows):
        totals[row] += values[places[row]]


@functools.cache
def compact_kernel(result: str, is_categorical: bool, in_tiles: bool) -> Callable[..., None]:
    """For a kind of result, for trees with or without categories, and for many rows or a few."""
    adds_values, lists_leaves = result == VALUES, result == LEAVES

    @name_specialization(result + "_levels" * is_categorical)
    def walk_rows(args: PredictArgs, first: int, stop: int, thread: int) -> None:
        compact, n_outputs = args.compact, args.forest.n_outputs
        lanes, places = args.lanes[thread * args.lanes_size :], args.places[thread * 2 * TILE_ROWS :]
        for row in range(first, stop):
            rank_row(args, row, lanes)
            if not lists_leaves:
                start_margins(args, row)
            output = 0
            for start in range(args.first_tree, args.stop_tree, TREES_AT_ONCE):
                end = min(start + TREES_AT_ONCE, args.stop_tree)
                _descend_together(args, start, end, lanes, places, is_categorical)
                for tree in range(start, end):
                    place = compact.outlines[tree].root + places[tree - start]
                    if adds_values:
                        args.margins[row * n_outputs + output] += compact.values[place]
                        output = output + 1 if output + 1 < n_outputs else 0
                    elif lists_leaves:
                        set_leaf(args, row, tree, places[tree - start])
                    else:
                        add_vector(args, place, row, 1.0)

    @name_specialization(result + "_levels" * is_categorical)
    def walk_tiles(args: PredictArgs, first: int, stop: int, thread: int) -> None:
        compact, n_outputs = args.compact, args.forest.n_outputs
        lanes, places = args.lanes[thread * args.lanes_size :], args.places[thread * 2 * TILE_ROWS :]
        ends, totals = lanes[args.lanes_size - 2 * TILE_ROWS :], args.totals[thread * TILE_ROWS :]
        n_passes = n_outputs if adds_values else 1
        for start in range(first, stop, TILE_ROWS):
            n_rows = min(TILE_ROWS, stop - start)
            rank_tile(args, start, n_rows, lanes, thread)
            for output in range(n_passes):
                for row in range(n_rows):
                    if adds_values:
                        totals[row] = args.starts[(start + row) * args.start_stride + output]
                    elif not lists_leaves:
                        start_margins(args, start + row)
                for tree in range(args.first_tree + output, args.stop_tree, n_passes):
                    outline = compact.outlines[tree]
                    evaluate_top_levels(args, tree, lanes, ends, n_rows)
                    if adds_values and outline.depth <= TOP_LEVELS_DEPTH:
                        _add_values(totals, compact.values[outline.root :], ends, n_rows)
                        continue
                    _finish(args, outline, lanes, ends, places, n_rows, is_categorical)
                    if adds_values:
                        _add_values(totals, compact.values[outline.root :], places, n_rows)
                        continue
                    for row in range(n_rows):
                        if lists_leaves:
                            set_leaf(args, start + row, tree, places[row])
                        else:
                            add_vector(args, outline.root + places[row], start + row, 1.0)
                if adds_values:
                    for row in range(n_rows):
                        args.margins[(start + row) * n_outputs + output] = totals[row]

    return walk_tiles if in_tiles else walk_rows
