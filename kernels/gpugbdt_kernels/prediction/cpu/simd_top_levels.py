"""Crosses the top of a compact tree. It has so few nodes that all are tested, for 64 rows at a time."""

from ...cpu_intrinsics.simd_uint8 import (
    VECTOR_BYTES,
    bit_at,
    load_vector,
    spread,
    store_vector,
    where_above,
    where_equal,
)
from ...language.intrinsics import device_function, inline
from ...language.structs import Bytes, Int64s
from ..quantized_forest import CategoryTest, SimdSubtree
from ..traversal import PredictArgs
from .quantize_rows import TILE_ROWS


@inline
def _evaluate_simd_subtree(
    simd_subtree: SimdSubtree, lanes: Bytes, entries: Bytes, ends: Bytes, n_rows: int
) -> None:
    """Sets the end of each row whose entry is the SIMD subtree's root."""
    # All is read beforehand, since the compiler cannot tell that the stores leave it alone.
    own, tests, exits, root = simd_subtree.lanes, simd_subtree.tests, simd_subtree.exits, simd_subtree.root
    a, b, c, d = own[0] * TILE_ROWS, own[1] * TILE_ROWS, own[2] * TILE_ROWS, own[3] * TILE_ROWS
    e, f, g = own[4] * TILE_ROWS, own[5] * TILE_ROWS, own[6] * TILE_ROWS
    t0, t1, t2, t3, t4, t5, t6 = tests[0], tests[1], tests[2], tests[3], tests[4], tests[5], tests[6]
    x0, x1, x2, x3 = exits[0], exits[1], exits[2], exits[3]
    x4, x5, x6, x7 = exits[4], exits[5], exits[6], exits[7]
    for row in range(0, n_rows, VECTOR_BYTES):
        here = lanes[row:]
        first = where_above(load_vector(here, d), t3, x0, x1)
        second = where_above(load_vector(here, e), t4, x2, x3)
        third = where_above(load_vector(here, f), t5, x4, x5)
        fourth = where_above(load_vector(here, g), t6, x6, x7)
        left = where_above(load_vector(here, b), t1, first, second)
        right = where_above(load_vector(here, c), t2, third, fourth)
        found = where_above(load_vector(here, a), t0, left, right)
        store_vector(ends, row, where_equal(load_vector(entries, row), root, load_vector(ends, row), found))


@inline
def _answer(category_test: CategoryTest, bits: Int64s, lanes: Bytes, answers: Bytes) -> None:
    """For a whole tile: picks each code's byte of the set, and then its bit."""
    codes = lanes[category_test.lane * TILE_ROWS :]
    a, b = load_vector(codes, 0), load_vector(codes, VECTOR_BYTES)
    c, d = load_vector(codes, 2 * VECTOR_BYTES), load_vector(codes, 3 * VECTOR_BYTES)
    of_a = of_b = of_c = of_d = spread(bits[0])
    for code in range(8, category_test.n_levels + 1, 8):
        last, byte = spread(code - 1), spread(bits[code >> 6] >> (code & 63))
        of_a, of_b = where_above(a, last, of_a, byte), where_above(b, last, of_b, byte)
        of_c, of_d = where_above(c, last, of_c, byte), where_above(d, last, of_d, byte)
    store_vector(answers, 0, bit_at(of_a, a))
    store_vector(answers, VECTOR_BYTES, bit_at(of_b, b))
    store_vector(answers, 2 * VECTOR_BYTES, bit_at(of_c, c))
    store_vector(answers, 3 * VECTOR_BYTES, bit_at(of_d, d))


@device_function
def evaluate_top_levels(args: PredictArgs, tree: int, lanes: Bytes, ends: Bytes, n_rows: int) -> None:
    """Leaves in ``ends`` the node at which each row leaves the top-level block."""
    compact, top_levels, following = (
        args.compact,
        args.compact.tree_top_levels[tree],
        args.compact.tree_top_levels[tree + 1],
    )
    for place in range(top_levels.first_category_test, following.first_category_test):
        category_test, spare = (
            compact.category_tests[place],
            2 * compact.n_threshold_tables + place - top_levels.first_category_test,
        )
        _answer(category_test, compact.sets[4 * category_test.set :], lanes, lanes[spare * TILE_ROWS :])
    entries = ends[TILE_ROWS:]
    for place in range(top_levels.first_simd_subtree, following.first_simd_subtree):
        if place <= top_levels.first_simd_subtree + 1:
            for row in range(0, TILE_ROWS, VECTOR_BYTES):
                store_vector(
                    entries,
                    row,
                    spread(0) if place == top_levels.first_simd_subtree else load_vector(ends, row),
                )
        _evaluate_simd_subtree(compact.simd_subtrees[place], lanes, entries, ends, n_rows)
