"""The rows that a classic tree trains on, as features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.category_features import MAX_NATIVE_LEVELS
from ..data.columns import CATEGORY, NumericColumn
from ..data.dataset import RowSet
from ..data.encoding import EncodingOptions, encode_training_rows
from ..data.feature_matrix import EVERY, FeatureMatrix
from ..data.float32_rounding import Float32Sides, find_float32_sides, is_float32_boundary
from ..data.grouping import add_groups
from ..data.schema import Schema
from ..data.schema_inference import declared_columns
from ..data.targets import Targets
from ..devices import Cpu, to_host
from ..model.ensemble import Model
from ..model.trees import Trees


@dataclass
class TrainingRows:
    schema: Schema
    table: FeatureMatrix
    targets: Targets

    def model(self, trees: Trees) -> Model:
        assert trees.vectors is not None
        return Model(self.schema, "identity", np.zeros(trees.vectors.shape[1]), trees, self.targets.classes)

    def find_float32_sides(self, trees: Trees) -> Float32Sides:
        """Compare the numeric thresholds of ``trees`` with the training values around them."""
        nodes = trees.nodes
        splits = nodes[(nodes["left"] != 0) & (self.schema.level_counts[nodes["feature"]] < 0)]
        splits = splits[~is_float32_boundary(splits["threshold"]) & (splits["threshold"] < np.inf)]
        sides: Float32Sides = {}
        for feature in np.unique(splits["feature"]).tolist():
            sides |= self._find_feature_sides(feature, splits["threshold"][splits["feature"] == feature])
        return sides

    def _find_feature_sides(self, feature: int, thresholds: np.ndarray) -> Float32Sides:
        values = np.unique(to_host(self.table.read(EVERY, slice(feature, feature + 1)))).astype(np.float64)
        thresholds = np.unique(thresholds)
        indices = np.searchsorted(values, thresholds, "right")
        padded = np.concatenate([[np.nan], values, [np.nan]])
        features = np.full(len(thresholds), feature)
        return find_float32_sides(
            features, thresholds, padded[indices], padded[indices + 1], lambda _: values
        )


def prepare_rows(sample: RowSet, categorical: Any) -> TrainingRows:
    schema = sample.get_schema(Cpu(), categorical)
    if any(len(column.levels) > MAX_NATIVE_LEVELS for column in schema.inputs):
        sample = add_groups(sample, schema)
    # These trees split an ordered category like any other, and have no penalty for native features.
    inputs = [column if column.ranks is None else replace(column, ranks=None) for column in schema.inputs]
    options = EncodingOptions(MAX_NATIVE_LEVELS, adds_native_features=False)
    encoded = encode_training_rows(
        Cpu(), sample.source, sample.rows, sample.targets, Schema(inputs, schema.names), options
    )
    return TrainingRows(encoded.schema, encoded.table.gathered(None), sample.targets)


def prepare_id3_rows(sample: RowSet, categorical: Any) -> TrainingRows:
    """A column of just ones and zeros is as good as a category."""
    source, columns = sample.source, declared_columns(sample.source, categorical)
    for index in range(source.n_columns):
        column = source.column(index)
        values = (
            to_host(column.values) if isinstance(column, NumericColumn) else np.array(column.values, object)
        )
        if all(value in (0, 1) for value in values[values == values]):
            columns.add(index)
    rows = prepare_rows(sample, columns)
    for index, each in enumerate(rows.schema.inputs):
        if each.kind != CATEGORY:
            raise ValueError(
                f"{source.label(index)} holds {each.kind}s, and ID3 splits only on categories. List it in"
                " categorical_features, cut it into ranges, or use algorithm='c4.5' or 'cart'."
            )
        if each.is_target_encoded:
            raise ValueError(
                f"{source.label(index)} has {len(each.levels):,} levels, and ID3 makes at most"
                f" {MAX_NATIVE_LEVELS} branches. Drop it, merge levels, or use algorithm='c4.5' or 'cart'."
            )
    return rows
