"""Checks and encodes what comes with each row: its target, weight and offset."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.exceptions import DataConversionWarning

from ..collective.communicator import Communicator
from ..collective.row_shard import RowShard
from ..devices import Array, Device, get_array_module, to_host
from ..limits import MAX_OUTPUTS, MAX_RARE_CLASSES, MIN_HEAVY_SHARE, WEIGHT_DIGITS, WEIGHT_SPAN, check_count
from .columns import NUMBER, infer_value_type, is_missing
from .input_adapter import ARROW, as_array

SMALL_RANGE = 1 << 16
PER_ROW_FIELDS = ("values", "weights", "offsets", "queries", "groups", "split_roles")


@dataclass
class Targets:
    values: Array  # float64 (n_series, n_rows); class numbers if there are classes
    weights: Array | None
    offsets: Array | None  # (n_outputs, n_rows)
    classes: np.ndarray | None = None
    queries: np.ndarray | None = None  # a number from 0 for each row's query
    placed: RowShard | None = None  # if other workers hold more rows
    groups: np.ndarray | None = None  # on the host; rows with the same integer are held out together
    split_roles: np.ndarray | None = None  # on the host, (n_splits, n_rows); see ``holdout``

    @property
    def row_shard(self) -> RowShard:
        return self.placed or RowShard.alone(self.n_rows)

    @property
    def n_total(self) -> int:
        """The rows of all workers."""
        return self.row_shard.n_total

    @property
    def n_rows(self) -> int:
        return self.values.shape[1]

    @property
    def n_outputs(self) -> int:
        return len(self.classes) if self.classes is not None and len(self.classes) > 2 else len(self.values)

    @property
    def weights_or_ones(self) -> np.ndarray:
        """On the host."""
        return np.ones(self.n_rows) if self.weights is None else to_host(self.weights)

    def per_output(self) -> Iterator[np.ndarray]:
        """Each output's target, on the host."""
        values = to_host(self.values)
        if self.n_outputs == len(values):
            return iter(values)
        return ((values[0] == number).astype(np.float64) for number in range(self.n_outputs))

    def subset(self, rows: np.ndarray) -> "Targets":
        fields = {name: getattr(self, name) for name in PER_ROW_FIELDS}
        return replace(
            self,
            placed=self.placed and self.placed.subset(rows),
            **{
                name: a.take(get_array_module(a).asarray(rows), -1)
                for name, a in fields.items()
                if a is not None
            },
        )


def read_vector(data: Any, name: str, n_rows: int) -> Array:
    """An array with a row for each of the table's."""
    is_plain = isinstance(data, (np.ndarray, *ARROW))
    series = data if is_plain else nw.from_native(data, allow_series=True, pass_through=True)
    array = series.to_numpy() if isinstance(series, nw.Series | nw.DataFrame) else as_array(data)
    if array.ndim not in (1, 2) or len(array) != n_rows or 0 in array.shape[1:]:
        raise ValueError(
            f"{name} has the shape {array.shape}, but X has {n_rows} rows: their lengths must match"
        )
    return array


def as_floats(array: Array, name: str, device: Device) -> Array:
    """Shape (n_series, n_rows), finite, contiguous and on the device."""
    if array.dtype.kind == "O":
        array = np.where(np.frompyfunc(is_missing, 1, 1)(array).astype(bool), np.nan, array)
    if array.dtype.kind not in "biuf":
        if array.dtype.kind in "cMm":
            raise ValueError(
                f"{'Complex data not supported: ' * (array.dtype.kind == 'c')}{name} is {array.dtype}"
            )
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers: {error}") from None
    array = device.upload(array if array.dtype.isnative and array.itemsize <= 8 else array.astype(np.float64))
    floats = device.doubles(array[None] if array.ndim == 1 else array.T)
    if not device.xp.isfinite(floats).all():
        n_bad = int((~device.xp.isfinite(floats)).sum())
        raise ValueError(f"{name} contains NaN or infinity in {n_bad:,} place(s)")
    return floats


def check_unit(group: Communicator, array: Array, name: str, digits: int) -> None:
    largest = max(group.greatest(array), -group.least(array), 0.0)
    if largest and not 10.0**-digits <= largest <= 10.0**digits:
        raise ValueError(
            f"The largest magnitude in {name} is {largest:.3g}. Scale it into 1e-{digits} to 1e{digits}."
        )


def check_weight_span(targets: Targets) -> None:
    group, weights = targets.row_shard.group, targets.weights
    if weights is None:
        return
    heaviest = group.greatest(weights)
    n_heavy = group.total(int((weights >= heaviest / WEIGHT_SPAN).sum()))
    if n_heavy < MIN_HEAVY_SHARE * targets.n_total:
        raise ValueError(
            f"The weights span too wide a range: the largest, {heaviest:.3g}, is over {WEIGHT_SPAN:.0e} times"
            f" that of {targets.n_total - n_heavy:,} of the {targets.n_total:,} rows, which boosting could"
            " not learn from. Cap sample_weight or class_weight, or give those rows a weight of 0."
        )


def read_weights(data: Any, n_rows: int, device: Device) -> tuple[Array | None, np.ndarray | None]:
    """The weights that are above zero and, unless that is all of them, their rows."""
    if data is None:
        return None, None
    array = np.full(n_rows, data) if np.isscalar(data) else read_vector(data, "sample_weight", n_rows)
    if array.size != n_rows:
        raise ValueError(f"sample_weight must have one number for each row, but its shape is {array.shape}")
    weights = as_floats(array, "sample_weight", device)[0]
    least = device.group.least(weights)
    if least < 0:
        raise ValueError(f"sample_weight must not be negative, but it holds {least}")
    check_unit(device.group, weights, "sample_weight", WEIGHT_DIGITS)
    if least > 0:
        return weights, None
    rows = device.xp.flatnonzero(weights)
    if not device.group.total(len(rows)):
        raise ValueError("sample_weight is zero for every row; at least one weight must be above zero")
    return weights[rows], to_host(rows)


def one_column(array: Array, name: str) -> Array:
    if array.ndim == 2:
        if array.shape[1] != 1:
            raise ValueError(f"{name} should be a 1d array, but its shape is {array.shape}")
        warnings.warn(
            f"A column-vector {name} was passed when a 1d array was expected.",
            DataConversionWarning,
            stacklevel=2,
        )
    return array.reshape(-1)


def find_unique(array: Array, name: str, device: Device) -> tuple[np.ndarray, Array]:
    """The sorted distinct values, and each row's place among them as a float."""
    if array.dtype.kind in "biuf" and len(array):
        floats, xp = as_floats(array, name, device)[0], device.xp
        least, greatest = float(floats.min()), float(floats.max())
        limit = max(SMALL_RANGE, len(floats) // 2)
        if -limit < least <= greatest < limit and bool((floats == xp.rint(floats)).all()):
            # Counting is many times faster than sorting.
            shifted = (floats - least if least else floats).astype(np.int32)
            present = xp.zeros(int(greatest - least) + 1, bool)
            present[shifted] = True
            values = (np.flatnonzero(to_host(present)) + least).astype(array.dtype)
            if least == 0 and len(values) == len(present):
                return values, floats
            return values, (xp.cumsum(present) - 1.0)[shifted]
    array = to_host(array)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is {array.dtype}")
    if array.dtype.kind == "O":
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(value, len(places)) for value in array.tolist()], np.int64)
        values = np.fromiter(places, object, len(places))
    else:
        values, codes = np.unique(array, return_inverse=True)
    if any(map(is_missing, values)):
        raise ValueError(f"{name} contains NaN or another missing value")
    try:
        order = np.argsort(values)
    except TypeError:
        order = np.argsort([f"{type(value).__name__} {value}" for value in values])
    return values[order], device.upload(np.argsort(order).astype(np.float64)[codes])


def find_global_unique(array: Array, name: str, device: Device) -> tuple[np.ndarray, Array, bool]:
    """``find_unique`` over the rows of all workers, and whether two of them share a value."""
    values, places = find_unique(array, name, device)
    if device.group.size == 1:
        return values, places, False
    parts = device.group.gather(values)
    every = np.concatenate([part for part in parts if len(part)])
    values, renumbered = find_unique(every, name, device)
    first = sum(map(len, parts[: device.group.rank]))
    return values, renumbered[first:][places.astype(np.int32)], len(values) < len(every)


def _check_classes(classes: np.ndarray, n_rows: int) -> None:
    n_classes = len(classes)
    if n_classes < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}, and a classifier needs at least two"
        )
    fractional = all(infer_value_type(label) == NUMBER for label in classes) and any(
        label % 1 for label in classes
    )
    if fractional and n_classes > 2:
        raise ValueError(
            f"Unknown label type: y is continuous, with {n_classes:,} values that are not all integers. Use a"
            " regressor, or convert y to strings if each value really is a class."
        )
    advice = "If it holds amounts, use a regressor. If it holds identifiers, it may be the wrong column."
    check_count(n_classes, MAX_OUTPUTS, "y has {} classes", advice)
    check_count(
        n_classes, max(n_rows // 2, MAX_RARE_CLASSES), f"y has {{}} classes in {n_rows:,} rows", advice
    )


def encode_labels(labels: Array, known: np.ndarray | None, device: Device) -> tuple[np.ndarray, Array]:
    """The classes, which are the known ones if there are any, and each row's class number."""
    classes, numbers, _ = find_global_unique(one_column(labels, "y"), "y", device)
    if known is None:
        _check_classes(classes, device.group.total(len(numbers)))
        if classes.dtype.kind in "UST":
            classes = classes.astype(object)
        return classes, numbers
    places = {label: place for place, label in enumerate(known.tolist())}
    for label in classes.tolist():
        if label not in places:
            raise ValueError(f"y has the label {label!r}, which is not one of the training classes")
    renumbered = device.upload(np.array([places[label] for label in classes.tolist()], np.float64))
    return known, renumbered[numbers.astype(np.int32)]


def read_offsets(
    data: Any, n_rows: int, n_outputs: int, device: Device, rows: np.ndarray | None = None
) -> Array:
    if isinstance(data, Real):
        data = np.full((n_rows, n_outputs), float(data))
    array = read_vector(data, "base_margin", n_rows)
    if array.size != n_rows * n_outputs:
        raise ValueError(
            f"base_margin has the shape {array.shape}, but the model has {n_outputs} output(s) a row"
        )
    return as_floats(array if rows is None else array[rows], "base_margin", device)
