"""What a model knows of its input columns, and how it turns a table into features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..devices.arrays import is_sparse
from .category_features import CategoryFeature, NativeFeature, NumericFeature
from .category_matching import AMBIGUOUS, INCOMPATIBLE, MIXED_TYPES, TEXT, CategoryMatcher, get_value_type
from .columns import CATEGORY, NUMBER, DictionaryColumn, level_name
from .feature_matrix import FeatureMatrix, FrameTable, LookupColumn, MatrixTable, SparseTable
from .input_adapter import NAMES_SHOWN, InputAdapter


@dataclass
class ColumnSpec:
    """One column. A number, date, duration or time is one feature, and a category has ``features``."""

    kind: str = NUMBER
    levels: list[str] = field(default_factory=list)  # sorted
    features: list[CategoryFeature] = field(default_factory=list)
    value_type: str = MIXED_TYPES  # of a category's training values; one of VALUE_TYPES
    ranks: np.ndarray | None = None  # of an ordered category's levels, until its features are chosen

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.levels)}

    @cached_property
    def matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self.levels, self.places, self.value_type)

    @property
    def n_features(self) -> int:
        return len(self.features) if self.kind == CATEGORY else 1

    @property
    def is_target_encoded(self) -> bool:
        return any(isinstance(feature, NumericFeature) and not feature.is_rank for feature in self.features)

    def recode(self, column: DictionaryColumn, label: str = "A column") -> np.ndarray:
        """The level of each of a column's codes. Missing is ``len(levels)``, and unseen is one more.

        Raises ``ValueError``, starting with ``label``, if the values cannot be converted to the levels' type.
        """
        missing_index = len(self.levels)
        if column.values == self.levels:
            return np.arange(missing_index + 1, dtype=np.int32)
        indices = np.array([*map(self.matcher.find_index, column.values), missing_index], np.int32)
        if (indices <= INCOMPATIBLE).any():
            self._check_conversion(column, indices, label)
        indices[indices < 0] = missing_index + 1
        return indices

    def _check_conversion(self, column: DictionaryColumn, indices: np.ndarray, label: str) -> None:
        used_codes = np.unique(column.codes[column.codes >= 0])
        if len(ambiguous_codes := used_codes[indices[used_codes] == AMBIGUOUS]):
            raise ValueError(
                f"{label} holds {level_name(column.values[ambiguous_codes[0]])}, which matches several of"
                " its training levels. Give the column the type that it had in training."
            )
        if len(used_codes) and (indices[used_codes] == INCOMPATIBLE).all():
            example = column.values[used_codes[0]]
            value_type = get_value_type(example)
            raise ValueError(
                f"{label} holds {value_type if value_type == TEXT else value_type + 's'}, but in training it"
                f" had levels such as {self.levels[0]!r}, and {level_name(example)!r} cannot be converted to"
                " one. Give the column the type that it had in training."
            )


@dataclass
class Schema:
    inputs: list[ColumnSpec]
    names: list[str] | None

    @cached_property
    def input_of_feature(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.inputs)), [each.n_features for each in self.inputs])

    @cached_property
    def category_features(self) -> dict[int, CategoryFeature]:
        """The features of the categorical columns, by feature index."""
        return {
            int(np.searchsorted(self.input_of_feature, index)) + offset: feature
            for index, column in enumerate(self.inputs)
            for offset, feature in enumerate(column.features)
        }

    @cached_property
    def level_counts(self) -> np.ndarray:
        """For each native categorical feature, its number of codes; -1 for the other features."""
        counts = np.full(len(self.input_of_feature), -1)
        for index, feature in self.category_features.items():
            if isinstance(feature, NativeFeature):
                counts[index] = len(feature.level_indices)
        return counts

    @cached_property
    def is_penalized_feature(self) -> np.ndarray:
        flags = np.zeros(len(self.input_of_feature), bool)
        for index, feature in self.category_features.items():
            flags[index] = isinstance(feature, NativeFeature) and feature.is_penalized
        return flags

    @cached_property
    def all_numbers(self) -> bool:
        return all(each.kind == NUMBER for each in self.inputs)

    def encode(self, source: InputAdapter, owner: str) -> FeatureMatrix:
        """The features of new data."""
        order = self.match(source.names, source.n_columns, owner)
        if source.pandas is not None and self.all_numbers:
            kinds = source.pandas.dtypes.tolist()
            if all(isinstance(kind, np.dtype) and kind.kind in "iuf" for kind in {kinds[at] for at in order}):
                return FrameTable(source.pandas, order)
        return self.encode_columns(source, order)

    def encode_columns(self, source: InputAdapter, order: Sequence[int]) -> FeatureMatrix:
        if source.matrix is not None and self.all_numbers:
            return (SparseTable if is_sparse(source.matrix) else MatrixTable)(source.matrix)
        return source.table(self._columns(source, order))

    def _columns(self, source: InputAdapter, order: Sequence[int]) -> list[Any]:
        pairs = list(zip(self.inputs, order, strict=True))
        source.expect_coded(index for each, index in pairs if each.kind == CATEGORY)
        return [column for each, index in pairs for column in _encode_column(each, source, index)]

    def match(self, names: list[Any] | None, n_columns: int, owner: str) -> Sequence[int]:
        """The place of each input among a table's columns."""
        if names == self.names and n_columns == len(self.inputs):
            return range(n_columns)
        given = {str(name): place for place, name in enumerate(names or ())}
        wanted = self.names or [str(place) for place in range(len(self.inputs))]
        if given and all(name in given for name in wanted) and (self.names or len(given) == len(wanted)):
            order = [given[name] for name in wanted]
            return range(len(order)) if order == list(range(len(order))) else order
        if self.names and get_column_names(names):
            absent = [name for name in self.names if name not in given]
            more = f" and {len(absent) - NAMES_SHOWN} more" * (len(absent) > NAMES_SHOWN)
            raise ValueError(
                f"X lacks the column(s) {absent[:NAMES_SHOWN]}{more}, which the model was trained on"
            )
        if n_columns != len(self.inputs):
            raise ValueError(
                f"X has {n_columns} features, but {owner} is expecting {len(self.inputs)} features as input"
            )
        return range(len(self.inputs))


def get_column_names(names: list[Any] | None) -> list[str] | None:
    """pandas numbers the columns that nobody has named."""
    unnamed = names is None or names == list(range(len(names)))
    return None if unnamed else [str(name) for name in names or ()]


def make_column_finder(names: list[str] | None, n_columns: int, parameter: str) -> Callable[[Any], int]:
    """Finds the position of a column that a parameter gives by name or by position."""
    places = {name: place for place, name in enumerate(names or ())}

    def find(key: Any) -> int:
        if isinstance(key, str) and key in places:
            return places[key]
        if isinstance(key, int | np.integer) and not isinstance(key, bool) and 0 <= key < n_columns:
            return int(key)
        raise ValueError(
            f"{parameter} refers to {key!r}, which is neither a column's name nor its position in X"
        )

    return find


def _encode_column(column: ColumnSpec, source: InputAdapter, index: int) -> list[Any]:
    if column.kind != CATEGORY:
        return [source.numbers(index, column.kind)]
    coded = source.coded(index)
    level_of_code = column.recode(coded, source.label(index))
    return [LookupColumn(coded.codes, feature.encode(level_of_code)) for feature in column.features]
