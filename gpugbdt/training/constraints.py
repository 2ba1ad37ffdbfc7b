"""Turns the estimator's parameters into the rules that the kernels read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpugbdt_kernels.common.constants import UNLIMITED
from gpugbdt_kernels.common.deterministic_math import INT64_MAX
from gpugbdt_kernels.growth.state import TreeParams

from ..data.columns import CATEGORY
from ..data.dataset import BinnedDataset
from ..data.schema import Schema, make_column_finder
from ..devices import Device
from ..parameters import Parameters


def _parse_monotone_constraints(constraints: Any, schema: Schema) -> dict[int, int]:
    """The direction, -1 or 1, of each constrained column."""
    if constraints is None:
        return {}
    column_count = len(schema.inputs)
    if not isinstance(constraints, Mapping) and len(constraints) != column_count:
        raise ValueError(
            f"monotone_constraints has {len(constraints)} entries, but X has {column_count} columns"
        )
    find_column = make_column_finder(schema.names, column_count, "monotone_constraints")
    directions = {}
    for key, direction in constraints.items() if isinstance(constraints, Mapping) else enumerate(constraints):
        index = find_column(key)
        if direction not in (-1, 0, 1):
            label = schema.names[index] if schema.names else index
            raise ValueError(
                f"monotone_constraints must be -1, 0 or 1, but is {direction!r} for column {label!r}"
            )
        directions[index] = direction
    return {index: direction for index, direction in directions.items() if direction}


def find_monotone_columns(constraints: Any, schema: Schema) -> list[int]:
    """The constrained columns of a schema whose features are yet to be chosen."""
    indices = sorted(_parse_monotone_constraints(constraints, schema))
    for index in indices:
        if schema.inputs[index].kind == CATEGORY and schema.inputs[index].ranks is None:
            label = schema.names[index] if schema.names else index
            raise ValueError(
                f"monotone_constraints cannot apply to column {label!r}: the category has no order. Make it"
                " an ordered category."
            )
    return indices


def monotone_directions(constraints: Any, training: BinnedDataset) -> np.ndarray:
    """-1, 0 or 1 for each feature."""
    directions = np.zeros(len(training.schema.inputs), np.int64)
    for index, direction in _parse_monotone_constraints(constraints, training.schema).items():
        directions[index] = direction
    if directions.any() and training.targets.classes is not None and training.targets.n_outputs > 1:
        raise ValueError(
            "monotone_constraints need two classes: the probabilities of more cannot all rise together"
        )
    return directions[training.schema.input_of_feature]


def _interaction_groups(constraints: Any, schema: Schema) -> np.ndarray:
    """For each feature, a word that is 0 unless it stands alone, and then the groups that hold it, as bits.

    That word is its column's number beside the complement. No such word has all the bits of another.
    """
    n_inputs = len(schema.inputs)
    if constraints is None:
        return np.zeros((len(schema.input_of_feature), 0), np.int64)
    groups, find = [], make_column_finder(schema.names, n_inputs, "interaction_constraints")
    for group in constraints:
        if isinstance(group, str) or not hasattr(group, "__iter__"):
            raise ValueError(
                f"interaction_constraints must be a list of lists of columns, but it holds {group!r}"
            )
        groups.append(list(map(find, group)))
    bits, places = np.zeros((n_inputs, 1 - -len(groups) // 64), np.uint64), np.arange(n_inputs)
    bits[:, 0] = places << 31 | places ^ UNLIMITED
    for number, group in enumerate(groups):
        bits[group, 0] = 0
        bits[group, 1 + (number >> 6)] |= np.uint64(1 << (number & 63))
    return bits.view(np.int64)[schema.input_of_feature]


def make_columns(parameters: Parameters, training: BinnedDataset) -> np.ndarray:
    """A copy of the binned table's ``Column`` records, with the fields that one fit decides."""
    columns = training.binned.columns.copy()
    columns["monotone"] = monotone_directions(parameters.monotone_constraints, training)[columns["feature"]]
    columns["is_penalized"] = training.schema.is_penalized_feature[columns["feature"]]
    return columns


def make_rules(
    device: Device, parameters: Parameters, training: BinnedDataset, columns: np.ndarray
) -> TreeParams:
    features = columns["feature"]
    groups = _interaction_groups(parameters.interaction_constraints, training.schema)[features]
    columns_per_tree = min(max(round(parameters.colsample_bytree * len(features)), 1), len(features))
    bounded = bool(parameters.max_delta_step) or columns["monotone"].any()
    cap = parameters.max_delta_step or math.inf
    return TreeParams(
        learning_rate=parameters.learning_rate,
        reg_lambda=parameters.reg_lambda,
        reg_alpha=parameters.reg_alpha,
        gamma=parameters.gamma,
        min_child_weight=parameters.min_child_weight,
        min_child_samples=min(parameters.min_child_samples, UNLIMITED),
        max_delta_step=cap,
        max_depth=min(parameters.max_depth or UNLIMITED, UNLIMITED),
        max_leaves=min(parameters.max_leaves, max(training.targets.n_total, 2)),
        has_penalized_columns=columns["is_penalized"].any(),
        seed=parameters.random_state,
        subsample_hash_threshold=min(int(parameters.subsample * 2**63), INT64_MAX),
        columns_per_tree=columns_per_tree,
        columns_per_node=min(max(round(parameters.colsample_bynode * columns_per_tree), 1), columns_per_tree),
        group_words=groups.shape[1],
        column_groups=device.upload(np.ascontiguousarray(groups)),
        plain=not (bounded or parameters.reg_alpha),
        counted=parameters.min_child_samples > 1,
    )
