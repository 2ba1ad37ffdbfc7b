"""Makes the compact form of some trees, which ``gpugbdt_kernels.prediction.quantized_forest`` describes."""

import numpy as np

from gpugbdt_kernels.common.constants import NO_INDEX
from gpugbdt_kernels.common.tree_format import Forest
from gpugbdt_kernels.prediction.cpu.quantize_forest import (
    BELOW_LEVELS,
    MAX_SIMD_SUBTREES,
    TOP_LEVELS_DEPTH,
    Cut,
    QuantizeForestArgs,
    list_cuts,
    write_quantized_nodes,
    write_top_levels,
)
from gpugbdt_kernels.prediction.quantized_forest import (
    FIRST_SET,
    GROUP,
    MAX_CUTS,
    MAX_WORD,
    CategoryTest,
    QuantizedForest,
    QuantizedNode,
    SimdSubtree,
    ThresholdTable,
    TopLevels,
    TreeHeader,
)
from gpugbdt_kernels.runtime.memory import aligned_zeros
from gpugbdt_kernels.runtime.thread_pool import run_serial

from ..model.trees import Trees

MAX_THRESHOLD_TABLES_A_FEATURE = 8  # on average. With more, ranking a row costs more than it saves.
THRESHOLD_SETS = np.packbits(~np.tri(FIRST_SET, dtype=bool), axis=1, bitorder="little").view(np.int64)


def _round_down(cuts: np.ndarray) -> np.ndarray:
    singles = aligned_zeros(len(cuts), np.dtype(np.float32))
    with np.errstate(over="ignore", under="ignore"):
        singles[:] = cuts
        return np.nextafter(singles, np.float32(-np.inf), out=singles, where=singles > cuts)


def _build_threshold_tables(listed: np.ndarray, level_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the threshold tables and their cuts, and gives each listed cut its lane and test."""
    # A category is listed with its first cut alone.
    counts = level_counts[listed["feature"], None]
    which, levels = np.nonzero(np.arange(1, MAX_CUTS) < counts[counts[:, 0] > 1])
    features = np.append(listed["feature"], listed["feature"][counts[:, 0] > 1][which])
    thresholds = np.append(listed["threshold"], levels + 1 + BELOW_LEVELS)
    order = np.lexsort((thresholds, features))
    features, thresholds = features[order], thresholds[order]
    tests = (np.arange(len(order)) - np.searchsorted(features, features)) % MAX_CUTS
    numbers, firsts = np.cumsum(tests == 0) - 1, np.flatnonzero(tests == 0)

    threshold_tables = np.empty(len(firsts), ThresholdTable.dtype)
    threshold_tables["feature"], threshold_tables["n_cuts"] = (
        features[firsts],
        np.diff(firsts, append=len(order)),
    )
    sizes = GROUP * (threshold_tables["n_cuts"] // GROUP + 2)
    threshold_tables["start"] = np.cumsum(sizes) - sizes
    cuts = aligned_zeros(int(sizes.sum()), np.dtype(np.float64))
    cuts[:], starts, last = np.inf, threshold_tables["start"][numbers], tests % GROUP == GROUP - 1
    cuts[starts + GROUP + tests] = thresholds
    cuts[(starts + tests // GROUP)[last]] = thresholds[last]

    is_listed = order < len(listed)
    listed["lane"][order[is_listed]] = 2 * numbers[is_listed]
    listed["test"][order[is_listed]] = tests[is_listed]
    return threshold_tables, cuts


def quantize_trees(trees: Trees, forest: Forest, level_counts: np.ndarray) -> QuantizedForest | None:
    """None if the trees have no split, or too many thresholds, or more of anything than a node can count."""
    n_nodes, sizes = len(trees.nodes), np.diff(trees.roots, append=len(trees.nodes))
    n_sets, max_cuts = len(trees.category_sets), MAX_THRESHOLD_TABLES_A_FEATURE * MAX_CUTS * len(level_counts)
    if n_nodes >= 1 << 28 or min(n_sets, sizes.max() // 2) > MAX_WORD - FIRST_SET:
        return None
    max_cuts = min(max_cuts, n_nodes // 2)
    table = np.zeros(2 << max_cuts.bit_length(), np.int32)
    compact = QuantizedForest(steps=np.empty(n_nodes, QuantizedNode.dtype))
    args = QuantizeForestArgs(
        forest=forest,
        compact=compact,
        cuts=np.empty(max_cuts, Cut.dtype),
        max_cuts=max_cuts,
        table=table,
        mask=len(table) - 1,
        counts=np.zeros(2, np.int64),
        depths=np.empty(max(sizes.max(), 15), np.int32),
    )
    run_serial(list_cuts, args, n_nodes)
    if args.counts[0] in (0, NO_INDEX):
        return None
    compact.threshold_tables, compact.cuts = _build_threshold_tables(
        args.cuts[: args.counts[0]], level_counts
    )
    compact.n_threshold_tables, compact.single_cuts = len(compact.threshold_tables), _round_down(compact.cuts)
    if 2 * compact.n_threshold_tables + (1 << TOP_LEVELS_DEPTH) > MAX_WORD:
        return None
    compact.outlines = np.zeros(len(trees), TreeHeader.dtype)
    compact.outlines["root"], compact.outlines["n_nodes"] = trees.roots, sizes
    compact.values = np.empty(n_nodes)
    compact.sets = np.concatenate([THRESHOLD_SETS, trees.category_sets])
    compact.tree_top_levels = np.zeros(len(trees) + 1, TopLevels.dtype)
    compact.simd_subtrees, compact.category_tests = (
        np.empty(MAX_SIMD_SUBTREES * len(trees), SimdSubtree.dtype),
        np.empty(n_sets, CategoryTest.dtype),
    )
    args.compact = compact
    run_serial(write_quantized_nodes, args, len(trees))
    run_serial(write_top_levels, args, len(trees))
    return compact
