"""Trees quantized for fast traversal: a node has eight bytes, and tests one byte of a row.

A *threshold table* holds up to 255 of the thresholds that the trees use for one feature. A value is replaced
by the number of thresholds below it, stored twice. For table ``t``, a missing value is 0 in *lane* ``2 * t``
and 255 in lane ``2 * t + 1``, so a node selects the direction of missing values by the lane that it tests.
The thresholds of a categorical feature lie between its category codes.
"""

from typing import Annotated, Any

import numpy as np

from ..language.structs import Float32s, Float64s, Int32, Int64s, KernelArgs, Struct

Word = Annotated[int, np.uint16]

MAX_CUTS = 255  # of a threshold table. As a test it is a leaf's, since no byte is above it.
FIRST_SET = 256  # a test from here on is one of its tree's sets of levels
MAX_WORD = 0xFFFF
GROUP = 16  # cuts


class ThresholdTable(Struct):
    """Its first group of cuts holds the last of each further group. Infinity pads them."""

    feature: Int32
    start: Int32
    n_cuts: Int32


class QuantizedNode(Struct):
    """A ``TreeNode``, in the same place."""

    lane: Word
    test: Word  # bytes above it go right
    left: Int32  # a leaf leads to itself


class TreeHeader(Struct):
    root: Int32
    depth: Int32
    set_shift: Int32  # added to a test, it gives the place of a set
    n_nodes: Int32


class SimdSubtree(Struct):
    """Three full levels of a tree, in breadth-first order, which the CPU crosses with vector instructions."""

    lanes: Annotated[Any, np.uint16, 7]
    tests: Annotated[Any, np.uint8, 7]
    exits: Annotated[Any, np.uint8, 8]  # the nodes below
    root: Annotated[int, np.uint8]


class CategoryTest(Struct):
    """A SIMD subtree's test of levels. It is made first, and its answers take a spare lane."""

    lane: Word
    n_levels: Word
    set: Int32


class TopLevels(Struct):
    """The top of a tree. Its SIMD subtrees and category tests end where the next top-level block's begin."""

    first_simd_subtree: Int32
    first_category_test: Int32


class QuantizedForest(KernelArgs):
    threshold_tables: Annotated[Any, ThresholdTable]
    n_threshold_tables: int
    cuts: Float64s
    single_cuts: Float32s  # rounded down, so that a float32 is above both or neither
    outlines: Annotated[Any, TreeHeader]
    steps: Annotated[Any, QuantizedNode]
    values: Float64s  # of the nodes
    sets: Int64s  # (sets, 4): a bit for each byte that goes right. The first 256 stand for the thresholds.
    tree_top_levels: Annotated[Any, TopLevels]
    simd_subtrees: Annotated[Any, SimdSubtree]
    category_tests: Annotated[Any, CategoryTest]
