"""Chooses the features of each categorical column, and encodes the training rows with them."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from operator import methodcaller
from typing import Any

import numpy as np

from ..devices import Cpu, Device
from .category_features import MAX_NATIVE_LEVELS, CategoryFeature, NativeFeature, NumericFeature
from .columns import CATEGORY
from .feature_matrix import FeatureMatrix, LookupColumn
from .input_adapter import InputAdapter
from .schema import ColumnSpec, Schema
from .target_encoding import EncodingFolds, ResponseFunction, TargetEncoder, get_plain_responses
from .targets import Targets

MIN_NATIVE_ROWS = 3  # a rarer level of a column with many levels has only its target encoding
MIN_FREQUENT_ROWS = 20  # only levels with this many rows justify more than one native feature
MAX_NATIVE_FEATURES = 16  # of one column
MIN_IN_SAMPLE_ROWS = 16  # outside the fold that has most of a level's rows


@dataclass(frozen=True)
class EncodingOptions:
    max_native_levels: int  # a column with more levels is target encoded
    compute_responses: ResponseFunction = get_plain_responses
    adds_native_features: bool = True  # beside a target encoding
    monotone_columns: Collection[int] = ()


@dataclass(frozen=True)
class EarlierFeatures:
    """The features of a model that training continues."""

    schema: Schema
    is_used: np.ndarray  # for each feature, whether a tree splits on it


@dataclass
class EncodedTable:
    schema: Schema
    table: FeatureMatrix  # target encodings are out of fold
    trainable_table: FeatureMatrix  # the same, but features that only the earlier trees need are NaN
    level_counts: np.ndarray  # of trainable_table, as in ``Schema``
    # For each earlier feature, its index in ``schema``. Those that no tree uses may have been dropped.
    earlier_feature_indices: np.ndarray | None = None


@dataclass
class _ColumnPlan:
    """One categorical column's features. A feature whose training values are None is not trainable."""

    codes: np.ndarray  # of every row of the source
    level_of_code: np.ndarray
    level_count: int
    features: list[CategoryFeature] = field(default_factory=list)
    training_values: list[LookupColumn | None] = field(default_factory=list)

    def encode(self, feature: CategoryFeature) -> LookupColumn:
        return LookupColumn(self.codes, feature.encode(self.level_of_code))

    def add_feature(self, feature: CategoryFeature, training_values: LookupColumn | None = None) -> None:
        self.features.append(feature)
        self.training_values.append(training_values or self.encode(feature))

    def keep_earlier_features(self, features: list[CategoryFeature], is_used: np.ndarray) -> list[int]:
        """Appends the used features that differ from all the new ones, and returns every one's index."""
        indices = []
        for feature, is_needed in zip(features, is_used, strict=True):
            if is_needed and feature not in self.features:
                self.features.append(feature)
                self.training_values.append(None)
            indices.append(self.features.index(feature) if feature in self.features else 0)
        return indices


def _choose_native_levels(counts_by_fold: np.ndarray) -> list[np.ndarray]:
    """The level indices of each native feature, with the most frequent levels in the first.

    A level within one fold is within a few groups, so splitting on it would only memorize them.
    """
    row_counts = counts_by_fold.sum(axis=1)
    candidates = np.flatnonzero((row_counts >= MIN_NATIVE_ROWS) & (counts_by_fold.max(axis=1) < row_counts))
    by_frequency = candidates[np.argsort(-row_counts[candidates], kind="stable")]
    frequent_count = np.count_nonzero(row_counts[candidates] >= MIN_FREQUENT_ROWS)
    feature_count = min(max(math.ceil(frequent_count / MAX_NATIVE_LEVELS), 1), MAX_NATIVE_FEATURES)
    starts = range(0, len(by_frequency), MAX_NATIVE_LEVELS)[:feature_count]
    return [np.sort(by_frequency[start : start + MAX_NATIVE_LEVELS]) for start in starts]


class _TargetEncodedColumn:
    """Adds the features of one column with many levels to its plan."""

    def __init__(self, plan: _ColumnPlan, folds: EncodingFolds, rows: np.ndarray | None) -> None:
        self._plan = plan
        self._rows = slice(None) if rows is None else rows
        self._table_height = plan.level_count + 2  # with the missing and the unseen level
        level_indices = plan.level_of_code[plan.codes[self._rows]]
        self._counts_by_fold = folds.count_rows_by_fold(level_indices, self._table_height)
        self._cells = np.zeros(len(plan.codes), np.min_scalar_type(self._table_height * folds.column_count))
        self._cells[self._rows] = folds.get_cells(level_indices)

    def add_target_encoding(self, encoder: TargetEncoder, in_sample_if_frequent: bool) -> None:
        means = encoder.compute_means(self._cells[self._rows].astype(np.intp), self._table_height)
        if in_sample_if_frequent:
            other_fold_counts = self._counts_by_fold.sum(axis=1) - self._counts_by_fold.max(axis=1)
            is_frequent = other_fold_counts >= MIN_IN_SAMPLE_ROWS
            means[is_frequent] = means[is_frequent, -1:]
        self._plan.add_feature(
            NumericFeature(means[:-1, -1].copy()), LookupColumn(self._cells, means.ravel())
        )

    def add_native_features(self) -> None:
        for level_indices in _choose_native_levels(self._counts_by_fold):
            self._plan.add_feature(NativeFeature(level_indices, is_penalized=True))


def _add_target_encodings(
    host: Device,
    plans: list[_ColumnPlan],
    rows: np.ndarray | None,
    targets: Targets,
    options: EncodingOptions,
) -> None:
    folds = EncodingFolds(targets)
    host.reserve(8 * (folds.column_count + 1) * sum(plan.level_count for plan in plans) * targets.n_outputs)
    host = host if targets.row_shard.group.size == 1 else Cpu()  # workers must exchange sums in one order
    columns = host.map(lambda plan: _TargetEncodedColumn(plan, folds, rows), plans)
    # A ranker compares levels with each other, which the noise of out-of-fold means disturbs.
    in_sample_if_frequent = targets.queries is not None and targets.split_roles is None
    for response in options.compute_responses(targets):
        encoder = TargetEncoder(folds, response)
        host.map(methodcaller("add_target_encoding", encoder, in_sample_if_frequent), columns)
    for column in columns if options.adds_native_features else ():
        column.add_native_features()


def needs_target_encoding(schema: Schema, index: int, options: EncodingOptions) -> bool:
    column = schema.inputs[index]
    is_monotone = column.ranks is not None and index in options.monotone_columns
    return len(column.levels) > options.max_native_levels and not is_monotone


def _plan_columns(
    host: Device,
    source: InputAdapter,
    order: Any,
    rows: np.ndarray | None,
    targets: Targets,
    schema: Schema,
    options: EncodingOptions,
) -> dict[int, _ColumnPlan]:
    indices = [index for index, column in enumerate(schema.inputs) if column.kind == CATEGORY]
    source.expect_coded(order[index] for index in indices)
    plans = {}
    encoded_plans = []
    for index in indices:
        column = schema.inputs[index]
        coded = source.coded(order[index])
        level_of_code = column.recode(coded, source.label(order[index]))
        plan = plans[index] = _ColumnPlan(coded.codes, level_of_code, len(column.levels))
        if column.ranks is not None:
            plan.add_feature(NumericFeature(np.append(column.ranks, np.nan), is_rank=True))
        if needs_target_encoding(schema, index, options):
            encoded_plans.append(plan)
        elif column.ranks is None:
            plan.add_feature(NativeFeature(np.arange(plan.level_count)))
    if encoded_plans:
        _add_target_encodings(host, encoded_plans, rows, targets, options)
    return plans


def _reindex_features(earlier: ColumnSpec, extended: ColumnSpec) -> list[CategoryFeature]:
    new_indices = np.array([*map(extended.places.__getitem__, earlier.levels), len(extended.levels)])
    return [feature.reindex_levels(new_indices) for feature in earlier.features]


def _merge_earlier_features(
    schema: Schema, plans: dict[int, _ColumnPlan], earlier: EarlierFeatures
) -> np.ndarray:
    """Adds to the plans what the earlier trees need, and returns each earlier feature's new index."""
    new_indices: list[int] = []
    first_index = 0
    for index, column in enumerate(earlier.schema.inputs):
        own_indices = [0]
        if plan := plans.get(index):
            features = _reindex_features(column, schema.inputs[index])
            is_used = earlier.is_used[len(new_indices) : len(new_indices) + len(features)]
            own_indices = plan.keep_earlier_features(features, is_used)
        new_indices += [first_index + own_index for own_index in own_indices]
        first_index += len(plan.features) if plan else 1
    return np.array(new_indices)


def encode_training_rows(
    host: Device,
    source: InputAdapter,
    rows: np.ndarray | None,
    targets: Targets,
    schema: Schema,
    options: EncodingOptions,
    earlier: EarlierFeatures | None = None,
) -> EncodedTable:
    """``schema`` has the columns' kinds and levels. The result's has their features too."""
    order = schema.match(source.names, source.n_columns, "the model")
    if schema.all_numbers:
        table = schema.encode_columns(source, order).subset(rows)
        return EncodedTable(schema, table, table, schema.level_counts)
    plans = _plan_columns(host, source, order, rows, targets, schema, options)
    earlier_indices = _merge_earlier_features(schema, plans, earlier) if earlier else None
    inputs = list(schema.inputs)
    columns = []
    trainable_columns = []
    is_trainable = []
    for index, column in enumerate(schema.inputs):
        if plan := plans.get(index):
            inputs[index] = replace(column, features=plan.features, ranks=None)
            for feature, values in zip(plan.features, plan.training_values, strict=True):
                columns.append(values or plan.encode(feature))
                trainable_columns.append(
                    values or LookupColumn(plan.codes, np.full(len(plan.level_of_code), np.nan))
                )
                is_trainable.append(values is not None)
        else:
            columns.append(source.numbers(order[index], column.kind))
            trainable_columns.append(columns[-1])
            is_trainable.append(True)
    encoded_schema = Schema(inputs, schema.names)
    return EncodedTable(
        encoded_schema,
        source.table(columns).subset(rows),
        source.table(trainable_columns).subset(rows),
        np.where(is_trainable, encoded_schema.level_counts, -1),
        earlier_indices,
    )


def encode_level_indices(source: InputAdapter, rows: np.ndarray | None, schema: Schema) -> FeatureMatrix:
    """A table with one feature for each column, in which a category is its level index."""
    if schema.all_numbers:
        return schema.encode(source, "the model").subset(rows)
    inputs = [
        replace(column, features=[NumericFeature(np.arange(len(column.levels) + 1.0), is_rank=True)])
        if column.kind == CATEGORY
        else column
        for column in schema.inputs
    ]
    return Schema(inputs, schema.names).encode(source, "the model").subset(rows)
