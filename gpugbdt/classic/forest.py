"""From a forest's parameters and data to its model."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from gpugbdt_kernels.runtime.host_math import hash_indices

from ..data.dataset import RowSet
from ..devices import Cpu
from ..limits import MAX_NODES, check_count
from ..model.ensemble import Model
from ..model.trees import Trees
from .cart import CartBuilder
from .ordinal_features import compute_binned_codes, compute_exact_codes
from .pruning import best_first
from .training_data import TrainingRows, prepare_rows

BINNED_ROWS = 50_000
TREE_BYTES = 1000  # of the objects that hold a tree until the forest is joined

Grown = tuple[Trees, np.ndarray | None]  # a tree and, if asked for, a bit for each row that it did not see


def _check_size(cpu: Cpu, tree: Trees, n_trees: int) -> None:
    """The trees of a forest are alike, so the first tells whether all will fit, and a joined copy."""
    assert tree.vectors is not None
    advice = "Lower n_estimators, or set max_depth or min_child_samples."
    check_count(n_trees * len(tree.nodes), MAX_NODES, "The forest would have about {} nodes", advice)
    cpu.reserve(n_trees * (TREE_BYTES + 2 * (tree.nodes.nbytes + tree.vectors.nbytes)))


def _map_on_threads(n_threads: int, work: Callable[[threading.Event], None]) -> None:
    """The event tells the threads of an error or an interrupt, since one large tree can take minutes."""
    abandoned = threading.Event()
    if n_threads == 1:
        return work(abandoned)
    with ThreadPoolExecutor(n_threads) as pool:
        try:
            futures = [pool.submit(work, abandoned) for _ in range(n_threads)]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            abandoned.set()


def _grow_trees(cpu: Cpu, parameters: Any, rows: TrainingRows, seed: int) -> list[Grown]:
    n_rows, n_trees, counts = rows.targets.n_rows, parameters.n_estimators, rows.schema.level_counts
    cpu.reserve(n_trees * TREE_BYTES)
    max_bin = 255 * (n_rows >= BINNED_ROWS) if parameters.max_bin is None else parameters.max_bin
    codes = (
        compute_binned_codes(cpu, rows.table, counts, max_bin)
        if max_bin
        else compute_exact_codes(cpu, rows.table, counts)
    )
    share, n_columns = parameters.colsample_bynode, len(codes.features)
    per_node = math.isqrt(n_columns) if share == "sqrt" else round(share * n_columns)
    n_draws = max(round(parameters.subsample * n_rows), 1) * bool(parameters.bootstrap)
    waiting = iter(list(enumerate(hash_indices(seed, n_trees).tolist())))  # each goes to one thread
    grown: dict[int, Grown] = {}

    def work(abandoned: threading.Event) -> None:
        builder = CartBuilder(cpu, codes, rows.targets, parameters, max(per_node, 1), n_draws)
        for number, key in waiting:
            if abandoned.is_set():
                return
            tree = builder.grow(key, abandoned)
            tree = best_first(tree, parameters.max_leaves) if parameters.max_leaves else tree
            if number == 0:
                _check_size(cpu, tree, n_trees)
            grown[number] = tree, np.packbits(builder.left_out()) if parameters.oob_score else None

    _map_on_threads(min(cpu.n_threads, n_trees), work)
    return [grown[number] for number in range(n_trees)]


def _predict_out_of_bag(cpu: Cpu, rows: TrainingRows, grown: list[Grown], n_outputs: int) -> np.ndarray:
    n_rows = rows.targets.n_rows
    cpu.reserve(16 * n_rows * n_outputs)
    sums, votes = np.zeros((n_rows, n_outputs)), np.zeros((n_rows, 1))
    for tree, left_out in grown:
        assert left_out is not None
        places = np.flatnonzero(np.unpackbits(left_out, count=n_rows))
        sums[places] += rows.model(tree).margins(cpu, rows.table.subset(places))
        votes[places] += 1
    return sums / np.where(votes > 0, votes, np.nan)


def fit_forest(cpu: Cpu, parameters: Any, sample: RowSet, seed: int) -> tuple[Model, np.ndarray | None]:
    """The model and, if asked for, each row's mean over the trees that did not see it, or NaN."""
    rows = prepare_rows(sample, parameters.categorical_features)
    grown = _grow_trees(cpu, parameters, rows, seed)
    model = rows.model(Trees.joined([tree for tree, _ in grown]))
    model.float32_sides = rows.find_float32_sides(model.trees)
    return model, _predict_out_of_bag(cpu, rows, grown, model.n_outputs) if parameters.oob_score else None
