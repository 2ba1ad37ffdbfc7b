"""Matches the columns and rows of ``y`` with those of other tables by their labels."""

import sys
import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from ..devices import Array


def get_target_names(y: Any) -> list[str] | None:
    """The column names of a frame with several columns, if they are distinct strings."""
    names = list(y.column_names if hasattr(y, "column_names") else getattr(y, "columns", ()))
    are_usable = len(set(names)) == len(names) > 1 and all(isinstance(name, str) for name in names)
    return list(map(str, names)) if are_usable else None


def attach_target_names(array: Array, names: list[str] | None) -> Any:
    """The inverse of reading a frame as an array and its names."""
    return array if names is None else pa.table(list(np.transpose(array)), names=names)


def align_target_columns(array: Array, names: list[str] | None, expected_names: list[str] | None) -> Array:
    """Reorders the columns of ``array`` to ``expected_names``. Unnamed columns are matched by position."""
    if names is None or expected_names is None or names == expected_names:
        return array
    if sorted(names) != sorted(expected_names):
        raise ValueError(
            f"y has the columns {names}, but the training targets are {expected_names}. Rename them, or give"
            " an array to match them by position."
        )
    return array[:, [names.index(name) for name in expected_names]]


def warn_about_permuted_indexes(X: Any, **vectors: Any) -> None:
    """Rows are paired by position, so the same pandas labels in another order mean mismatched rows."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(X, pandas.DataFrame):
        return
    for name, vector in vectors.items():
        if not isinstance(vector, pandas.Series | pandas.DataFrame) or vector.index.equals(X.index):
            continue
        if len(vector) == len(X) and vector.index.isin(X.index).all() and X.index.isin(vector.index).all():
            warnings.warn(
                f"The index of {name} has the labels of X's index in a different order, and rows are paired"
                f" by position. Use {name}.loc[X.index] to pair them by label, or {name}.to_numpy() if the"
                " positions are right.",
                UserWarning,
                stacklevel=2,
            )
