"""A model as XGBoost's own file."""

import json
import os
import re
from typing import Any

import numpy as np
import pyarrow as pa

from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH

from ..atomic_file import open_atomic
from ..data.dataset import RANKING
from ..model.ensemble import FitResult, Model
from ..rules import levels_going_left
from .common import addends, column_label, margin_bounds
from .float32_inference import infer_float32_sides
from .float32_thresholds import FLOAT32, convert_thresholds, steps_at
from .json_writers import Json, JsonWriter, Stretches, Ubjson, joined
from .xgboost_categories import codes_going_right, level_names

VERSION = [3, 1, 0]
NO_PARENT = 2**31 - 1
FORBIDDEN_IN_NAMES = re.compile(r"[\[\]<]")
ANSWER_STEPS = 256  # the fewest float32 steps, after the rounding of every sum, that predictions must span

# For each link: the objective, its settings, and the base score that stands for a margin of 0. The base
# margins go into the first trees, since only XGBoost 3.1 and later can have one for each output.
LOGISTIC = "binary:logistic", {"reg_loss_param": {"scale_pos_weight": "1"}}, "5E-1"
OBJECTIVES: dict[str, tuple[str, dict[str, Any], str]] = {
    "identity": ("reg:squarederror", {"reg_loss_param": {"scale_pos_weight": "1"}}, "0E0"),
    "log": ("count:poisson", {"poisson_regression_param": {"max_delta_step": "0.7"}}, "1E0"),
    "logit": LOGISTIC,
    "half_logit": LOGISTIC,
    "softmax": ("multi:softprob", {}, "0E0"),
    RANKING: ("rank:ndcg", {"lambdarank_param": {}}, "0E0"),
}


def _check(model: Model, notation: JsonWriter) -> None:
    if (model.trees.nodes["flags"] & MISSING_TO_BOTH).any():
        raise ValueError(
            "C4.5 sends a missing value down every branch, and XGBoost can send it down only one."
            " Use export_onnx."
        )
    low, high = margin_bounds(model)
    sizes = np.maximum(-low, high)
    errors = steps_at(sizes) * (len(model.trees) / model.n_outputs) ** 0.5
    blurred = (low < high) & (high - low < ANSWER_STEPS * errors)
    unfit = (2 * sizes > FLOAT32.max) | (blurred & (model.link == "identity") & (model.classes is None))
    if unfit.any():
        raise ValueError(
            f"XGBoost adds in float32, which cannot hold predictions from {low[unfit][0]:.12g} to"
            f" {high[unfit][0]:.12g}. Use export_onnx, or centre and rescale y and train again."
        )
    for name in _get_feature_names(model) if isinstance(notation, Json) else ():
        if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", name):
            raise ValueError(
                f"XGBoost cannot read the column name {name!r} from JSON. Export to a .ubj file."
            )


def _leaf_values(model: Model) -> np.ndarray:
    """Shape (n_copies, n_nodes). A classic tree is written once for each output."""
    values, edges = addends(model).T, np.append(model.trees.roots, len(model.trees.nodes))
    for output, base in enumerate(model.base):
        copy, tree = (0, output) if model.trees.vectors is None else (output, 0)
        values[copy, edges[tree] : edges[tree + 1]] += base
    return (values * (2.0 if model.link == "half_logit" else 1.0)).astype(np.float32)


def _level_fields(sizes: np.ndarray, codes: np.ndarray, edges: np.ndarray) -> dict[str, Stretches]:
    listing = np.flatnonzero(sizes)
    before, listing_edges = np.append(0, sizes[listing].cumsum()), np.searchsorted(listing, edges)
    counts = np.diff(listing_edges)
    return {
        "categories": (codes, before[listing_edges]),
        "categories_nodes": ((listing - edges[:-1].repeat(counts)).astype(np.int32), listing_edges),
        "categories_segments": (before[:-1] - before[listing_edges[:-1]].repeat(counts), listing_edges),
        "categories_sizes": (sizes[listing], listing_edges),
    }


def _compute_cuts(model: Model, thresholds: np.ndarray, features: np.ndarray) -> np.ndarray:
    sides = model.float32_sides
    if sides is None:
        sides = infer_float32_sides(thresholds, features)
    column_indices = model.schema.input_of_feature
    return convert_thresholds(
        thresholds, features, sides, lambda feature: column_label(model, column_indices[feature])
    )


def _get_feature_names(model: Model) -> list[str]:
    """Return no names if no ``DMatrix`` can have them, since XGBoost would then reject every ``DMatrix``."""
    names = model.schema.names or []
    return [] if any(map(FORBIDDEN_IN_NAMES.search, names)) else names


def _tree_fields(model: Model, edges: np.ndarray) -> list[dict[str, Stretches]]:
    """The arrays that the copies of a tree share, and then each copy's own."""
    nodes, inputs = model.trees.nodes, model.schema.inputs
    lefts, columns = nodes["left"].copy(), model.schema.input_of_feature.astype(np.int32)[nodes["feature"]]
    starts, is_split = model.trees.roots.astype(np.int32).repeat(np.diff(edges)), lefts != 0
    is_categorical = is_split & np.array([bool(each.levels) for each in inputs]).take(columns)
    cuts, own = np.full(len(nodes), np.inf, np.float32), np.flatnonzero(is_split & ~is_categorical)
    cuts[own] = _compute_cuts(model, nodes["threshold"][own], nodes["feature"][own])

    # XGBoost sends left every code that a split does not list, so unseen levels must be on the left. And it
    # takes the right child to follow the left, so it is the nodes that change places.
    missing_left, swapped = nodes["missing_left"] != 0, cuts == -np.inf
    level_splits = np.flatnonzero(is_categorical)
    features = nodes["feature"][level_splits]
    for feature in np.unique(features):
        own = level_splits[features == feature]
        missing_left[own], unseen_left = levels_going_left(model, feature, nodes[own], slice(-2, None)).T
        swapped[own] = ~unseen_left
    order: Any = slice(None)
    if swapped.any():
        order, firsts = np.arange(len(nodes)), starts[swapped] + lefts[swapped]
        order[firsts], order[firsts + 1] = firsts + 1, firsts
        nodes, lefts, is_split, cuts = nodes.take(order), lefts[order], is_split[order], cuts[order]
    sizes, codes = codes_going_right(model, nodes, np.flatnonzero(is_categorical[order]))

    splits, parents = np.flatnonzero(is_split), np.full(len(nodes), NO_PARENT, np.int32)
    firsts = starts[splits] + lefts[splits].astype(np.intp)
    parents[firsts] = parents[firsts + 1] = splits - starts[splits]
    lefts -= ~is_split
    with np.errstate(over="ignore"):
        gains, covers = (nodes[name].astype(np.float32).clip(max=FLOAT32.max) for name in ("gain", "cover"))
    arrays = {
        "default_left": (missing_left != swapped)[order].view(np.uint8),
        "left_children": lefts,
        "loss_changes": gains,
        "parents": parents,
        "right_children": lefts + is_split,
        "split_indices": columns[order],
        # XGBoost refuses an empty list. Without one, the cut at infinity sends every code left.
        "split_type": (sizes > 0).view(np.uint8),
        "sum_hessian": covers,
    }
    shared = {name: (values, edges) for name, values in arrays.items()} | _level_fields(sizes, codes, edges)
    return [shared] + [
        {"base_weights": (values, edges), "split_conditions": (np.where(is_split, cuts, values), edges)}
        for values in _leaf_values(model)[:, order]
    ]


def _trees(model: Model, notation: JsonWriter) -> pa.Array:
    edges = np.append(model.trees.roots, len(model.trees.nodes))
    shared, *copies = notation.fields(_tree_fields(model, edges))
    constants = {"num_deleted": "0", "num_feature": str(len(model.schema.inputs)), "size_leaf_vector": "1"}
    settings = {name: [notation.scalar(text)] for name, text in constants.items()}
    shared["tree_param"] = [notation.objects(settings | {"num_nodes": notation.numerals(np.diff(edges))})]
    numbers = np.arange(len(model.trees) * len(copies)).reshape(-1, len(copies))
    encoded = [
        notation.objects(shared | own | {"id": notation.integers(numbers[:, copy])})
        for copy, own in enumerate(copies)
    ]
    return pa.concat_arrays(encoded).take(numbers.T.ravel().argsort()) if len(copies) > 1 else encoded[0]


def export_xgboost(fit: FitResult, task: str, path: str | os.PathLike[str]) -> None:
    """As XGBoost does, writes JSON to a path that ends in ``.json``, and UBJSON to any other."""
    model, n_outputs = fit.model, fit.model.n_outputs
    notation = Json() if os.fspath(path).lower().endswith(".json") else Ubjson()
    _check(model, notation)
    trees = _trees(model, notation)
    objective, settings, base_score = OBJECTIVES[task if task == RANKING else model.link]
    n_classes = n_outputs if model.link == "softmax" else 0
    if n_classes:
        settings = {"softmax_multiclass_param": {"num_class": str(n_classes)}}
    # The mean of classic trees is a regression on the classes' shares, which XGBClassifier would misread.
    kind = "ranker" if task == RANKING else "regressor" if model.link in ("identity", "log") else "classifier"
    attributes = {"scikit_learn": json.dumps({"_estimator_type": kind})}
    if model.classes is not None:
        attributes["classes"] = json.dumps(list(map(str, model.classes)))
    if model.schema.names and not _get_feature_names(model):
        attributes["columns"] = json.dumps(model.schema.names)
    learner = {
        "attributes": attributes,
        "feature_names": _get_feature_names(model),
        "feature_types": ["c" if each.levels else "float" for each in model.schema.inputs],
        "gradient_booster": {
            "model": {
                "cats": level_names(model),
                "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
                "iteration_indptr": joined(notation.integers(np.arange(0, len(trees) + 1, n_outputs))),
                "tree_info": joined(notation.integers(np.arange(len(trees)) % n_outputs)),
                "trees": trees,
            },
            "name": "gbtree",
        },
        "learner_model_param": {
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": str(n_classes),
            "num_feature": str(len(model.schema.inputs)),
            "num_target": str(1 if n_classes else n_outputs),
        },
        "objective": {"name": objective, **settings},
    }
    pieces = notation.pieces({"learner": learner, "version": VERSION})
    with open_atomic(path) as file:
        file.writelines(pieces)
