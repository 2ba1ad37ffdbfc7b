"""Walks trees as they are saved, on the CPU. A tile of rows goes level by level, so that loads overlap."""

import functools
from collections.abc import Callable
from typing import Any

from ...common.tree_format import passes_threshold, turns_right
from ...cpu_intrinsics.scalar import prefetch
from ...language.intrinsics import inline, name_specialization
from ...language.structs import Int32s
from ..traversal import LEAVES, VALUES, PredictArgs, add_vector, set_leaf, start_margins
from .quantize_rows import TILE_ROWS


@inline
def _descend(
    args: PredictArgs, tree: int, cells: Any, n_rows: int, places: Int32s, is_categorical: bool
) -> None:
    """Leaves each row's leaf in ``places``."""
    nodes, moving = args.forest.nodes[args.forest.roots[tree] :], places[TILE_ROWS:]
    row_stride, column_stride = args.matrix.row_stride, args.matrix.column_stride
    for row in range(n_rows):
        places[row], moving[row] = 0, row
    n_rows *= nodes[0].left != 0
    while n_rows:
        n_inner = 0
        for turn in range(n_rows):
            row = moving[turn]
            node = nodes[places[row]]
            value = cells[row * row_stride + node.feature * column_stride]
            right = turns_right(args.forest, node, value) if is_categorical else passes_threshold(node, value)
            places[row] = node.left + right
            prefetch(nodes, node.left + right)
        for turn in range(n_rows):
            moving[n_inner] = row = moving[turn]
            n_inner += nodes[places[row]].left != 0
        n_rows = n_inner


@functools.cache
def saved_kernel(result: str, is_categorical: bool) -> Callable[..., None]:
    """A tree may be larger than the cache, so each serves all the rows in turn."""
    adds_values, lists_leaves = result == VALUES, result == LEAVES

    @name_specialization(result + "_levels" * is_categorical)
    def walk_saved(args: PredictArgs, first: int, stop: int, thread: int) -> None:
        forest, matrix, places = args.forest, args.matrix, args.places[thread * 2 * TILE_ROWS :]
        for row in range(first, first if lists_leaves else stop):
            start_margins(args, row)
        for tree in range(args.first_tree, args.stop_tree):
            root, output = forest.roots[tree], tree % forest.n_outputs
            for start in range(first, stop, TILE_ROWS):
                n_rows = min(TILE_ROWS, stop - start)
                if matrix.is_single:
                    _descend(
                        args,
                        tree,
                        matrix.singles[start * matrix.row_stride :],
                        n_rows,
                        places,
                        is_categorical,
                    )
                else:
                    _descend(
                        args,
                        tree,
                        matrix.doubles[start * matrix.row_stride :],
                        n_rows,
                        places,
                        is_categorical,
                    )
                for row in range(n_rows):
                    if adds_values:
                        value = forest.nodes[root + places[row]].value
                        args.margins[(start + row) * forest.n_outputs + output] += value
                    elif lists_leaves:
                        set_leaf(args, start + row, tree, places[row])
                    else:
                        add_vector(args, root + places[row], start + row, 1.0)

    return walk_saved
