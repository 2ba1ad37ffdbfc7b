"""Checks a loaded model. The kernels check no index, so every one that they will follow is checked here."""

import itertools

import numpy as np

from gpugbdt_kernels.common.constants import NO_INDEX
from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH, MULTIWAY_CONTINUATION

from ..data.category_features import MAX_NATIVE_LEVELS, NativeFeature
from ..data.category_matching import MIXED_TYPES, VALUE_TYPES, has_level_names
from ..data.columns import CATEGORY, NUMBER, is_missing
from ..data.float32_rounding import BOTH, RIGHT
from ..data.schema import ColumnSpec, Schema
from ..data.temporal import TEMPORAL_KINDS
from ..limits import MAX_FEATURES, MAX_OUTPUTS, check_count
from ..model.ensemble import LINKS, FitResult, Model
from ..model.trees import Trees, is_split
from ..parameters import LOSS_PARAMETERS, RESOLVED, check_value

ROUNDING = 1e-6  # in the sum of a node's class shares


def _require(condition: object, fault: str) -> None:
    if not (condition.all() if isinstance(condition, np.ndarray) else condition):
        raise ValueError(fault)


def _are_all(kind: type, values: object) -> bool:
    return isinstance(values, list | tuple) and set(map(type, values)) <= {kind}


def _check_category(each: ColumnSpec) -> None:
    in_order = _are_all(str, each.levels) and all(a < b for a, b in itertools.pairwise(each.levels))
    _require(in_order, "a column's levels are not distinct texts in order")
    _require(each.value_type in VALUE_TYPES, "a category's value type is unknown")
    _require(has_level_names(each.levels, each.value_type), "a level does not have its column's value type")
    for feature in each.features:
        if isinstance(feature, NativeFeature):
            indices = feature.level_indices
            _require(len(indices) <= MAX_NATIVE_LEVELS, "a native feature has too many levels")
            _require(
                np.diff(indices, prepend=-1, append=len(each.levels) + 1) > 0, "a level index is invalid"
            )
        else:
            is_valid = ~np.isinf(feature.values) if feature.is_rank else np.isfinite(feature.values)
            _require(is_valid, "a level's value is not finite")
    _require(each.features, "a category has no features")


def _check_schema(schema: Schema) -> None:
    _require(schema.inputs, "it has no columns")
    check_count(len(schema.inputs), MAX_FEATURES, "it has {} columns")
    names = schema.names
    named = names is None or (_are_all(str, names) and len(set(names)) == len(names) == len(schema.inputs))
    _require(named, "its column names do not match its columns")
    for each in schema.inputs:
        if each.kind == CATEGORY:
            _check_category(each)
            continue
        is_plain = each.levels == [] and not each.features and each.value_type == MIXED_TYPES
        if not is_plain or (each.kind != NUMBER and each.kind not in TEMPORAL_KINDS):
            raise ValueError("a column is neither a category nor a plain number, date, duration or time")


def _check_float32_sides(model: Model) -> None:
    for (feature, threshold), sides in (model.float32_sides or {}).items():
        has_types = (type(feature), type(threshold), type(sides)) == (int, float, int)
        is_valid = has_types and 0 <= feature < len(model.schema.level_counts) and sides in (RIGHT, BOTH)
        _require(is_valid and not np.isnan(threshold), "an entry of float32_sides is invalid")


def _check_trees(trees: Trees, schema: Schema) -> None:
    nodes, sizes = trees.nodes, np.diff(trees.roots, append=len(trees.nodes))
    in_range = (trees.roots >= 0) & (trees.roots < len(nodes))
    _require(len(trees) and trees.roots[0] == 0 and (in_range & (sizes > 0)).all(), "its trees overlap")
    splits = nodes["left"] != 0
    # Numbered breadth first, a tree's nth split has the children 2n - 1 and 2n.
    before = np.cumsum(splits) - splits
    ordinal = before - np.repeat(before[trees.roots], sizes)
    place = np.arange(len(nodes)) - np.repeat(trees.roots, sizes)
    in_order = ~splits | ((nodes["left"] == 2 * ordinal + 1) & (nodes["left"] > place))
    _require(in_order, "a node's children are out of order")
    _require(2 * np.add.reduceat(splits, trees.roots, dtype=np.int64) + 1 == sizes, "a tree lacks nodes")
    _require(
        (nodes["feature"] >= 0) & (nodes["feature"] < len(schema.level_counts)), "a feature is out of range"
    )
    is_categorical = nodes["categories"] != NO_INDEX
    _require(
        is_categorical == (splits & (schema.level_counts[nodes["feature"]] >= 0)),
        "a split does not suit its column",
    )
    _require(
        np.array_equal(nodes["categories"][is_categorical], range(len(trees.category_sets))),
        "a set is out of order",
    )
    _require(nodes["missing_left"] >> 1 == 0, "a missing value has no side")
    _require(
        trees.category_sets[:, 0] & 1 == nodes["missing_left"][is_categorical],
        "a missing value has two sides",
    )
    _require(np.isfinite(nodes["value"]) & ~np.isnan(nodes["threshold"]), "a node's value is not finite")
    _require((nodes["cover"] >= 0) & (nodes["gain"] >= 0), "a node's cover or gain is negative")
    _require(is_split(nodes) | (nodes["gain"] == 0), "a node that is no split has a gain")
    # Right children are at the even places. The root alone tells prediction whether the nodes blend.
    flags = nodes["flags"]
    _require(
        (flags & MULTIWAY_CONTINUATION == 0) | ((place & 1 == 0) & (place > 0)), "a chain of splits is broken"
    )
    _require(
        (flags & ~MULTIWAY_CONTINUATION == flags[0] & MISSING_TO_BOTH)
        | (~splits & (flags & ~MULTIWAY_CONTINUATION == 0)),
        "a flag is out of place",
    )


def _check_classic(model: Model, vectors: np.ndarray) -> None:
    _require(model.link == "identity" and not model.base.any(), "a classic tree has a link or a base")
    _require(np.isfinite(vectors), "a node's answer is not finite")
    _require(np.isfinite(model.trees.nodes["cover"]), "a node's cover is not finite")
    _require(len(model.trees) == 1 or not model.trees.nodes["flags"].any(), "a forest's node has flags")
    if model.classes is not None:
        _require(len(model.classes) == model.n_outputs > 1, "it lacks outputs")
        _require((vectors >= 0) & (vectors <= 1), "a class's share is out of range")
        _require(abs(vectors.sum(axis=1) - 1) < ROUNDING, "a node's shares do not add up")


def _check_boosted(model: Model) -> None:
    _require(not model.trees.nodes["flags"].any(), "a boosted node has flags")
    _require(len(model.trees) % model.n_outputs == 0, "a round lacks trees")
    n_classes = {"softmax": max(model.n_outputs, 3), "logit": 2, "half_logit": 2}.get(model.link)
    _require(
        n_classes == (None if model.classes is None else len(model.classes)),
        "its classes do not suit its link",
    )
    _require(n_classes is None or model.n_outputs == (n_classes if n_classes > 2 else 1), "it lacks outputs")


def _check_model(model: Model) -> None:
    _require(model.link in LINKS, "its link is unknown")
    _require(model.n_outputs and np.isfinite(model.base).all(), "its base margins are not finite")
    check_count(model.n_outputs, MAX_OUTPUTS, "it has {} outputs")
    labels = [] if model.classes is None else model.classes.tolist()
    _require(len(set(labels)) == len(labels) and not any(map(is_missing, labels)), "a label is unsound")
    _check_schema(model.schema)
    _check_trees(model.trees, model.schema)
    _check_float32_sides(model)
    if model.trees.vectors is None:
        _check_boosted(model)
    else:
        _check_classic(model, model.trees.vectors)


def _check_progress(fit: FitResult) -> None:
    if progress := fit.progress:
        check_value("n_estimators", progress.n_rounds)
        sound = type(progress.data) is str and type(progress.best_rounds) is int
        sound &= fit.is_checkpoint and isinstance(progress.best_score, float | None)
        _require(
            sound and 0 < progress.best_rounds <= fit.model.n_rounds < progress.n_rounds,
            "its progress is unsound",
        )


def check_fit(fit: FitResult) -> None:
    """Raises ``ValueError``."""
    model, names = fit.model, fit.resolved.keys()
    _check_model(model)
    _require(not fit.flat or model.n_outputs == 1 or model.classes is not None, "it has too many outputs")
    # A warm start and a checkpoint hand these to the kernels.
    boosted = model.trees.vectors is None
    complete = names - LOSS_PARAMETERS == set(RESOLVED) if boosted else names <= {"ccp_alpha"}
    _require(complete, "it does not list the parameters that its fit used")
    for name, value in fit.resolved.items():
        check_value(name, value)
    metrics = [pair for each in fit.history.values() for pair in each.items()]
    named = _are_all(str, [*fit.history, *(name for name, _ in metrics)])
    _require(named and all(_are_all(float, values) for _, values in metrics), "its history is unsound")
    _require(isinstance(fit.best_score, float | None), "its best score is no number")
    _require(_are_all(str, fit.missing_words), "its words for a missing value are not text")
    if (target_names := fit.target_names) is not None:
        are_valid = (
            _are_all(str, target_names) and len(set(target_names)) == len(target_names) == model.n_outputs
        )
        _require(are_valid, "its target names do not match its outputs")
    _require(boosted or not model.needs_offsets, "a classic tree needs offsets")
    _check_progress(fit)
