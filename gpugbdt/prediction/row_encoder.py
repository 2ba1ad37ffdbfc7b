"""Reads the features of one row or a few, without the set-up that a table repays.

Only plain input is taken here. For all else the answer is None, and the caller goes the long way, which
gives the same bits and all the error messages.
"""

import math
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.category_matching import FLOAT32_INTEGERS_END, UNSEEN
from ..data.columns import (
    CATEGORY,
    NUMBER,
    infer_value_type,
    is_collection,
    is_missing,
    level_name,
    number_of,
)
from ..data.input_adapter import is_pandas_frame, is_pandas_series
from ..data.schema import ColumnSpec, Schema

FLOAT16_INTEGERS_END = 2.0**11
MAX_MIXED_ROWS = 16  # of a frame whose values are read one by one; more are quicker by the column
PLAIN_NUMBERS = frozenset([float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_])
PLAIN_VALUES = PLAIN_NUMBERS | {str, type(None)}

Reader = Callable[[Any], list[float] | None]  # from a value to its column's features


def _number_reader(kind: str) -> Reader:
    def read(value: Any) -> list[float] | None:
        if kind == NUMBER and type(value) in PLAIN_NUMBERS:
            return [value]
        if is_collection(value) or (infer_value_type(value) != kind and not is_missing(value)):
            return None
        return [math.nan if is_missing(value) else number_of(value)]

    return read


def _level_reader(each: ColumnSpec) -> Reader:
    n_levels = len(each.levels)
    find_index = each.matcher.find_index
    index_by_name = each.places
    encoders = [feature.make_scalar_encoder() for feature in each.features]

    def depends_on_width(value: float) -> bool:
        """A row's values have lost their column's dtype, which can decide the level of such a float."""
        if abs(value) >= FLOAT32_INTEGERS_END:
            return True
        if value.is_integer():
            return abs(value) >= FLOAT16_INTEGERS_END and level_name(value) not in index_by_name
        return level_name(value) not in index_by_name

    def read(value: Any) -> list[float] | None:
        if type(value) is str and value in index_by_name:
            place = index_by_name[value]
        elif is_collection(value):
            return None
        elif is_missing(value):
            place = n_levels
        elif (
            type(value) not in PLAIN_VALUES
            and infer_value_type(value) == CATEGORY
            and not isinstance(value, str)
        ):
            return None
        else:
            place = find_index(value)
            if place < UNSEEN or (isinstance(value, float) and depends_on_width(value)):
                return None
            place = n_levels + 1 if place == UNSEEN else place
        return [encode(place) for encode in encoders]

    return read


def _reader(each: ColumnSpec) -> Reader:
    return _level_reader(each) if each.kind == CATEGORY else _number_reader(each.kind)


def _read_single_row(X: Any) -> tuple[list[str], list[Any]] | None:
    """Return the column names and the values of a one-row Arrow or Polars frame without temporal columns.

    Python's temporal types would drop nanoseconds. Other libraries' frames are read by column: cuDF forbids
    iteration.
    """
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(X, polars.DataFrame) and X.height == 1:
        if not any(dtype.is_temporal() or hasattr(dtype, "ext_name") for dtype in X.dtypes):
            return X.columns, list(X.row(0))
    elif isinstance(X, pa.Table | pa.RecordBatch) and X.num_rows == 1:
        if not any(pa.types.is_temporal(field.type) or field.metadata for field in X.schema):
            return X.column_names, [column[0].as_py() for column in X.columns]
    return None


class RowReader:
    def __init__(self, schema: Schema) -> None:
        self.schema, self._n_inputs = schema, len(schema.inputs)
        self._last_match: tuple[list[Any] | None, list[int] | None] = None, None

    _readers = cached_property(lambda self: list(map(_reader, self.schema.inputs)))

    def read(self, X: Any, max_rows: int) -> Any:
        """The features: a list for one row, or a matrix of any real type."""
        kind = type(X)
        if kind is np.ndarray:
            return self._from_array(X, max_rows)
        if kind is list or kind is tuple:
            return self._from_values(X[0] if len(X) == 1 and type(X[0]) in (list, tuple) else X)
        if kind is dict:
            return self._from_named(list(X), list(X.values()))
        if is_pandas_frame(X):
            return self._from_pandas(X, max_rows) if 0 < len(X) <= max_rows else None
        if is_pandas_series(X):
            return self._from_named(X.index.tolist(), X.tolist()) if len(X) == self._n_inputs else None
        row = _read_single_row(X)
        if row is not None and PLAIN_VALUES.issuperset(map(type, row[1])):
            return self._from_named(*row)
        return None

    def _from_array(self, X: np.ndarray, max_rows: int) -> Any:
        shape = X.shape
        if len(shape) != 2 or shape[1] != self._n_inputs or not 0 < shape[0] <= max_rows:
            return None
        if self.schema.all_numbers and X.dtype.kind in "fiub":
            return X
        return self._from_rows(X) if shape[0] <= MAX_MIXED_ROWS and X.dtype.kind in "fiubOU" else None

    def _from_pandas(self, X: Any, max_rows: int) -> Any:
        order = self._order(X.columns.tolist())
        if order is None:
            return None
        if self.schema.all_numbers and X.shape[1] == self._n_inputs:
            return self._from_array(X.to_numpy()[:, order] if order else X.to_numpy(), max_rows)
        if len(X) > MAX_MIXED_ROWS:
            return None
        # Objects, since one type for all the columns might round a large integer.
        return self._from_rows(X.to_numpy(object)[:, order or slice(None)])

    def _from_rows(self, X: np.ndarray) -> Any:
        rows = list(map(self._from_values, X.tolist()))
        return rows[0] if len(rows) == 1 else None if None in rows else np.array(rows, np.float64)

    def _order(self, names: list[Any]) -> list[int] | None:
        """Where each of the model's columns is. The list is empty if they are all there is, in order."""
        known, order = self._last_match
        if names != known:
            try:
                order = list(self.schema.match(names, len(names), "the model"))
            except ValueError:
                return None
            if len(set(map(str, names))) < len(names):
                return None
            order = [] if order == list(range(len(names))) else order
            self._last_match = names, order
        return order

    def _from_named(self, names: list[Any], values: Any) -> list[float] | None:
        order = self._order(names)
        return None if order is None else self._from_values([values[at] for at in order] if order else values)

    def _from_values(self, values: Any) -> list[float] | None:
        if len(values) != self._n_inputs:
            return None
        if self.schema.all_numbers and PLAIN_NUMBERS.issuperset(map(type, values)):
            return list(values)
        features = []
        for read, value in zip(self._readers, values, strict=True):
            if (own := read(value)) is None:
                return None
            features += own
        return features
