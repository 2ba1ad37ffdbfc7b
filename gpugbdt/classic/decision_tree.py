"""From a single tree's parameters and data to its model."""

import math
from typing import Any

import numpy as np

from ..data.dataset import RowSet
from ..data.grouping import add_groups
from ..data.holdout import hold_out
from ..data.targets import Targets
from ..devices import Cpu
from ..model.ensemble import Model
from ..model.trees import Trees
from .binarization import binarize_tree
from .cart import CartBuilder
from .multiway import MultiwayBuilder, run_without_recursion
from .ordinal_features import compute_exact_codes
from .pruning import best_first, compute_held_out_losses, prune_tree, pruning_path
from .training_data import prepare_id3_rows, prepare_rows

PRUNING_FOLDS = 5


def grow_tree(cpu: Cpu, parameters: Any, sample: RowSet) -> Model:
    """Before pruning by cost and complexity."""
    algorithm, least = getattr(parameters, "algorithm", "cart"), parameters.min_child_samples
    rows = (prepare_id3_rows if algorithm == "id3" else prepare_rows)(sample, parameters.categorical_features)
    codes, targets = compute_exact_codes(cpu, rows.table, rows.schema.level_counts), rows.targets
    if algorithm == "cart":
        tree = CartBuilder(cpu, codes, targets, parameters).grow()
    else:
        assert targets.classes is not None
        textbook, weights = algorithm == "id3", targets.weights_or_ones
        # C4.5 reads weights as numbers of rows, so ones in a small unit are scaled up.
        everyone = np.arange(targets.n_rows), weights / min(np.median(weights), 1.0)
        min_weight = max(
            parameters.min_weight_fraction_leaf * everyone[1].sum(), 0 if textbook else least or 2
        )
        limits = (least or 1) if textbook else 0, min_weight
        builder = MultiwayBuilder(codes, targets.values[0], len(targets.classes), textbook, *limits)
        root = run_without_recursion(
            builder.grow(everyone, parameters.max_depth or math.inf, parameters.min_gain)
        )
        if not textbook:
            builder.collapse(root)
            if parameters.confidence is not None:
                run_without_recursion(
                    builder.prune(root, everyone, parameters.confidence, parameters.subtree_raising)
                )
        tree = binarize_tree(root, textbook)
    model = rows.model(best_first(tree, parameters.max_leaves) if parameters.max_leaves else tree)
    model.float32_sides = rows.find_float32_sides(model.trees)
    return model


def _convert_to_vectors(targets: Targets) -> np.ndarray:
    return (
        targets.values.T if targets.classes is None else targets.values.T == np.arange(len(targets.classes))
    )


def _cross_validate_alpha(cpu: Cpu, parameters: Any, sample: RowSet, tree: Trees, seed: int) -> float:
    """Each step of the path stands for the alphas up to the next. Of equally good ones, the largest wins."""
    steps = pruning_path(tree)[0]
    # Even the least alpha drops the splits that gain nothing.
    steps[0] = steps[1] * 1e-6 if len(steps) > 1 else 0.0
    alphas = np.append(np.sqrt(steps[:-1]) * np.sqrt(steps[1:]), 2 * steps[-1])

    sample = add_groups(sample, sample.get_schema(cpu, parameters.categorical_features))

    def losses(split: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        with Cpu(1) as own:
            model, held = grow_tree(own, parameters, sample.subset(split[0])), sample.subset(split[1])
            leaves = model.leaves(own, model.schema.encode(held.source, "the model").subset(held.rows))[:, 0]
        weights = held.targets.weights_or_ones
        return compute_held_out_losses(
            model.trees, leaves, _convert_to_vectors(held.targets), weights, alphas
        )

    folds = cpu.map(losses, hold_out(sample.targets, 1 / PRUNING_FOLDS, PRUNING_FOLDS, seed))
    return float(alphas[::-1][np.argmin(np.sum(folds, axis=0)[::-1])]) if folds else 0.0


def fit_tree(cpu: Cpu, parameters: Any, sample: RowSet, seed: int) -> tuple[Model, float]:
    """The model, and the alpha with which it was pruned."""
    model, alpha = grow_tree(cpu, parameters, sample), parameters.ccp_alpha
    if alpha == "cv":
        alpha = _cross_validate_alpha(cpu, parameters, sample, model.trees, seed)
    if alpha:
        model.trees = prune_tree(model.trees, alpha)
    return model, alpha
