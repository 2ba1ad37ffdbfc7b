"""Learns each column's kind, and each category's levels and order, from the training rows."""

import functools
import graphlib
import itertools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..collective.communicator import Communicator
from ..devices import Device
from .category_matching import MIXED_TYPES, UNSEEN, collect_value_types
from .columns import CATEGORY, NUMBER, DictionaryColumn, infer_value_type, level_name
from .input_adapter import InputAdapter
from .schema import ColumnSpec, Schema, get_column_names, make_column_finder

MIN_FREE_TEXT_ROWS = 100
MIN_FREE_TEXT_UNIQUE_FRACTION = 0.9


def declared_columns(source: InputAdapter, categorical: Any) -> set[int]:
    """The positions that ``categorical_features`` gives."""
    names = get_column_names(source.names)
    keys = [] if categorical is None else list(categorical)
    if len(keys) == source.n_columns and all(isinstance(key, bool | np.bool_) for key in keys):
        keys = np.flatnonzero(keys).tolist()
    return set(map(make_column_finder(names, source.n_columns, "categorical_features"), keys))


def infer_schema(
    host: Device, group: Communicator, source: InputAdapter, rows: np.ndarray | None, categorical: Any
) -> Schema:
    """A schema without features, from the given rows or from all. ``categorical`` is the user's parameter."""
    names = get_column_names(source.names)
    declared = declared_columns(source, categorical)
    if any(other != (names, source.n_columns) for other in group.gather((names, source.n_columns))):
        raise ValueError("The workers' parts of X do not all have the same columns")
    source.expect_coded(declared)
    source.read_ahead(host, declared)
    indices = range(source.n_columns)
    kinds_by_worker = group.gather([source.number_kind(index) for index in indices] if source.n_rows else [])
    get_shared_input = functools.cache(ColumnSpec)  # a sparse table may have millions of columns
    inputs = []
    coded = {}
    for index in indices:
        kinds = {worker_kinds[index] for worker_kinds in kinds_by_worker if worker_kinds}
        kind = kinds.pop() if index not in declared and len(kinds) == 1 else None
        inputs.append(get_shared_input(kind or CATEGORY))
        if not kind:
            coded[index] = source.coded(index)
    used_values = host.map(lambda column: _used_values(column, rows), coded.values())
    for (index, column), values in zip(coded.items(), used_values, strict=True):
        if index not in declared and not any(group.gather(column.declared)):
            inputs[index] = get_shared_input(_common_kind(group, values, source.label(index)))
        if inputs[index].kind == CATEGORY:
            inputs[index] = _add_levels(group, inputs[index], values, source, index)
    return Schema(inputs, names)


def extend_schema(
    group: Communicator, source: InputAdapter, rows: np.ndarray | None, earlier: Schema
) -> Schema:
    """A schema without features, which has the levels of ``earlier`` and the new ones in the given rows."""
    order = earlier.match(source.names, source.n_columns, "the model")
    indices = [index for index, column in enumerate(earlier.inputs) if column.kind == CATEGORY]
    source.expect_coded(order[index] for index in indices)
    inputs = list(earlier.inputs)
    for index in indices:
        coded = source.coded(order[index])
        inputs[index].recode(coded, source.label(order[index]))  # refuses a column whose type has changed
        inputs[index] = _add_levels(group, inputs[index], _used_values(coded, rows), source, order[index])
    return Schema(inputs, earlier.names)


def _add_levels(
    group: Communicator, column: ColumnSpec, values: list[Any], source: InputAdapter, index: int
) -> ColumnSpec:
    """Every level of an ordered category is kept, whether or not a row has it, since it has a known rank."""
    declared_orders = source.list_category_orders(index)
    values = [*values, *itertools.chain.from_iterable(declared_orders)]
    if column.levels:
        values = [value for value in values if column.matcher.find_index(value) == UNSEEN]
    levels = sorted(set(column.levels).union(*group.gather(set(map(level_name, values)))))
    value_types = set[str]().union(*group.gather(collect_value_types(values)))
    if column.levels:
        value_types.add(column.value_type)
    extended = ColumnSpec(
        CATEGORY, levels, value_type=value_types.pop() if len(value_types) == 1 else MIXED_TYPES
    )
    level_orders = [list(map(extended.matcher.find_index, order)) for order in declared_orders]
    level_orders = list(itertools.chain.from_iterable(group.gather(level_orders)))
    if not level_orders:
        return extended
    return replace(extended, ranks=_merge_orders(level_orders, len(levels), source.label(index)))


def _merge_orders(orders: Iterable[Sequence[int]], level_count: int, label: str) -> np.ndarray:
    """Each level's rank in one order that agrees with those of all batches and workers, or NaN."""
    sorter = graphlib.TopologicalSorter[int]()
    for order in sorted(set(map(tuple, orders))):
        distinct_levels = list(dict.fromkeys(level for level in order if level >= 0))
        for position, level in enumerate(distinct_levels):
            sorter.add(level, *distinct_levels[max(position - 1, 0) : position])
    try:
        merged = list(sorter.static_order())
    except graphlib.CycleError:
        raise ValueError(f"{label} is an ordered category whose order differs between parts of X") from None
    ranks = np.full(level_count, np.nan)
    ranks[merged] = range(len(merged))
    return ranks


def warn_about_free_text(
    group: Communicator, source: InputAdapter, rows: np.ndarray | None, schema: Schema
) -> None:
    order = schema.match(source.names, source.n_columns, "the model")
    for index, column in enumerate(schema.inputs):
        if (
            len(column.levels) < MIN_FREE_TEXT_UNIQUE_FRACTION * MIN_FREE_TEXT_ROWS
            or column.ranks is not None
        ):
            continue
        codes = source.coded(order[index]).codes
        value_count = group.total(np.count_nonzero((codes if rows is None else codes[rows]) >= 0))
        if len(column.levels) >= MIN_FREE_TEXT_UNIQUE_FRACTION * value_count:
            warnings.warn(
                f"{source.label(order[index])} has {len(column.levels):,} distinct values in {value_count:,}"
                " rows, like free text or an ID. Values are compared only as wholes, so the model learns"
                " almost nothing from it. Drop it, or derive features from it, such as with TfidfVectorizer.",
                UserWarning,
                stacklevel=2,
            )


def _used_values(column: DictionaryColumn, rows: np.ndarray | None) -> list[Any]:
    used = np.zeros(len(column.values) + 1, bool)
    used[column.codes if rows is None else column.codes[rows]] = True
    return list(itertools.compress(column.values, used.tolist()))


def _common_kind(group: Communicator, values: list[Any], label: str) -> str:
    parts = group.gather({infer_value_type(value): value for value in values})
    examples = {kind: value for part in parts for kind, value in part.items()}
    if len(examples) > 1:
        first, second = list(examples.values())[:2]
        raise ValueError(
            f"{label} mixes kinds of value, such as {first!r} and {second!r}. Correct it, or list it in"
            " categorical_features."
        )
    return next(iter(examples), NUMBER)
