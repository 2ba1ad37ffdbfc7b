"""One column of a user's table, as numbers or as codes into a list of values."""

import datetime
import decimal
import json
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from ..devices import Array, to_host
from ..serialization.format_1_state import Format1State
from .temporal import (
    DATE,
    DURATION,
    MISSING_ORDINAL,
    TIME,
    TemporalValue,
    convert_array_to_seconds,
    convert_periods_to_seconds,
    convert_value_to_seconds,
    format_seconds,
    is_period,
)

NUMBER = "number"
CATEGORY = "category"
FLOAT32_DIGITS = 6  # every decimal of this many significant digits survives a round trip through float32
FLOAT32_MAX = float(np.finfo(np.float32).max)
MAX_WHOLE_LEVEL = 1e30  # a larger level is named in exponent notation
PERIOD_EXTENSION = "pandas.period"


@dataclass
class NumericColumn:
    values: Array  # dates, durations and times of day are in seconds
    kind: str = NUMBER
    exact: Any = None  # the Arrow array, if floats may have rounded its IDs, or the ordinals of periods
    period_frequency: str | None = None


@dataclass
class DictionaryColumn:
    codes: np.ndarray  # -1 for a missing value
    values: list[Any]
    declared: bool = False  # its type says that it is a category, whatever its values are


RawColumn = NumericColumn | DictionaryColumn


def is_missing(value: Any) -> bool:
    # pandas.NA has no truth value, and pandas may not be installed.
    return value is None or type(value).__name__ == "NAType" or (value != value) is True or _is_nan(value)


def _is_nan(value: Any) -> bool:
    return isinstance(value, np.generic) and bool(value != value)


def is_collection(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def infer_value_type(value: Any) -> str:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return DURATION
    if isinstance(value, numbers.Real | np.bool_ | decimal.Decimal):
        return NUMBER
    if isinstance(value, datetime.date | np.datetime64) or is_period(value):
        return DATE
    if isinstance(value, datetime.time):
        return TIME
    return value.kind if isinstance(value, TemporalValue) else CATEGORY


def format_exact_number(value: Any) -> str:
    """Format a whole number without a decimal point, and any other number as its float64."""
    is_whole = abs(float(value)) < MAX_WHOLE_LEVEL and value == int(value)
    return str(int(value)) if is_whole else repr(float(value))


def _format_number(value: Any) -> str:
    """Like ``format_exact_number``, except that the float32 nearest to a short decimal is that decimal."""
    text = format_exact_number(value)
    if "." in text and abs(number := float(value)) < FLOAT32_MAX and float(np.float32(number)) == number:
        short = float(f"{number:.{FLOAT32_DIGITS}g}")
        if float(np.float32(short)) == number:
            return repr(short)
    return text


def level_name(value: Any) -> str:
    """The text that identifies a level in every container, unit, time zone and width.

    3, 3.0 and "3" are one level, as are True and 1. Dates and times of day are ISO 8601 in UTC.
    """
    if isinstance(value, str) or (type(value) is int and abs(value) < MAX_WHOLE_LEVEL):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    kind = infer_value_type(value)
    if kind == NUMBER:
        return _format_number(value)
    return str(value) if kind == CATEGORY else format_seconds(kind, convert_value_to_seconds(value))


def number_of(value: Any) -> float:
    return float(value) if infer_value_type(value) == NUMBER else convert_value_to_seconds(value)


def _from_objects(objects: Any, label: str) -> DictionaryColumn:
    places: dict[Any, int] = {}
    try:
        codes = np.array([places.setdefault(value, len(places)) for value in objects], np.int32)
    except TypeError as error:
        raise TypeError(
            f"{label} cannot be used ({error}): each argument must be a string, a number or a date"
        ) from None
    return _without_missing(codes, list(places), declared=False)


def _without_missing(codes: np.ndarray, values: list[Any], declared: bool) -> DictionaryColumn:
    present = np.array([not is_missing(value) for value in values], bool)
    if present.all():
        return DictionaryColumn(codes, values, declared)
    renumbered = np.append(np.where(present, np.cumsum(present) - 1, -1), -1).astype(np.int32)
    return DictionaryColumn(
        renumbered[codes], [value for value, kept in zip(values, present, strict=True) if kept], declared
    )


def from_array(array: Array, label: str) -> RawColumn:
    kind = array.dtype.kind
    if kind in "biuf":
        return NumericColumn(array)
    if kind in "Mm":
        return NumericColumn(convert_array_to_seconds(array), DATE if kind == "M" else DURATION)
    if kind in "OUST":
        return _from_objects(array.tolist(), label)
    raise ValueError(f"{'Complex data not supported: ' * (kind == 'c')}{label} has the type {array.dtype}")


def _encoded(array: Any, declared: bool) -> DictionaryColumn:
    """Of an Arrow array. Encoding comes first, since the text of all its chunks may not fit in one."""
    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):
        array = array.cast(pa.dictionary(array.type.index_type, pa.large_string()))
    array = array.dictionary_encode()
    if isinstance(array, pa.ChunkedArray):
        # Arrow cannot join dictionaries that hold a null.
        if array.num_chunks > 1 and any(chunk.dictionary.null_count for chunk in array.chunks):
            array = array.cast(array.type.value_type).dictionary_encode()
        array = array.cast(pa.dictionary(pa.int32(), array.type.value_type)).combine_chunks()
    indices, dictionary = array.indices.cast(pa.int32()), array.dictionary
    codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
    if isinstance(dictionary, pa.ExtensionArray):  # intervals and periods, which only pandas can print
        return _without_missing(codes, list(dictionary.to_pandas()), declared)
    if dictionary.type in (pa.string(), pa.large_string()) and not dictionary.null_count:
        return DictionaryColumn(codes, dictionary.to_pylist(), declared)
    return _without_missing(codes, dictionary.to_pylist(), declared)


def _arrow_numbers(array: Any) -> NumericColumn:
    kind = array.type
    if pa.types.is_floating(kind) or not (array.null_count or pa.types.is_decimal(kind)):
        return NumericColumn(array.to_numpy(zero_copy_only=False))
    # Arrow's own cast makes 1.1500000000000001 of the decimal 1.15, while its parser rounds correctly.
    given = array.cast(pa.large_string()) if pa.types.is_decimal(kind) else array
    floats = given.cast(pa.float32() if kind.bit_width <= 16 else pa.float64(), safe=False)
    return NumericColumn(floats.to_numpy(zero_copy_only=False), exact=array if kind.bit_width >= 64 else None)


def _read_periods(ordinals: np.ndarray, frequency: str) -> NumericColumn:
    return NumericColumn(convert_periods_to_seconds(ordinals, frequency), DATE, ordinals, frequency)


def _read_arrow_periods(array: Any, field_metadata: Mapping[bytes, bytes]) -> NumericColumn | None:
    """Return the periods in an Arrow ``array``, or None if it holds another type.

    Until pandas registers the extension type, Arrow gives int64 and names the type in ``field_metadata``.
    """
    if getattr(array.type, "extension_name", None) == PERIOD_EXTENSION:
        parameters = array.type.__arrow_ext_serialize__()
    elif field_metadata.get(b"ARROW:extension:name") == PERIOD_EXTENSION.encode():
        parameters = field_metadata[b"ARROW:extension:metadata"]
    else:
        return None
    ordinals = array.cast(pa.int64()).fill_null(MISSING_ORDINAL).to_numpy()
    return _read_periods(ordinals, json.loads(parameters)["freq"])


def _read_arrow_times(array: Any) -> NumericColumn:
    counts = array.cast(pa.int32() if pa.types.is_time32(array.type) else pa.int64()).cast(pa.int64())
    durations = counts.cast(pa.duration(array.type.unit)).to_numpy(zero_copy_only=False)
    return NumericColumn(convert_array_to_seconds(durations), TIME)


def from_frame(frame: nw.DataFrame[Any], name: str, label: str) -> RawColumn:
    """Read the column ``name`` of a frame that is not pandas'."""
    series = frame.get_column(name)
    table = frame.to_native()
    if frame.implementation.is_polars() and series.dtype == nw.Unknown:
        table = frame.select(name).to_arrow()
    if isinstance(table, pa.Table):
        periods = _read_arrow_periods(table[name], table.field(name).metadata or {})
        if periods is not None:
            return periods
    return from_series(series, label)


def from_series(series: nw.Series[Any], label: str) -> RawColumn:
    dtype, native = series.dtype, series.to_native()
    if isinstance(native, pa.ChunkedArray) and pa.types.is_float16(native.type):  # which Narwhals may lack
        return NumericColumn(native.to_numpy())
    is_number = dtype.is_numeric() or dtype == nw.Boolean
    if dtype in (nw.Int128, nw.UInt128):  # which Arrow lacks
        return NumericColumn(series.cast(nw.Float64).to_numpy(), exact=series.cast(nw.String).to_arrow())
    if is_number and dtype != nw.Decimal and (dtype.is_float() or not series.null_count()):
        if (values := series.to_numpy()).dtype.kind != "O":
            return NumericColumn(values)
    if dtype.is_nested():
        raise TypeError(f"{label} has the type {dtype}; give each of its parts a column of its own")
    declared = dtype == nw.Categorical or dtype == nw.Enum
    if dtype in (nw.Object, nw.Unknown):
        return from_array(series.to_numpy(), label)
    try:
        array = native if isinstance(native, pa.ChunkedArray) else series.to_arrow()
    except (pa.ArrowException, UnicodeError):  # pandas lets one column hold values of several types
        column = _from_objects(series.to_list(), label)
        column.declared = declared
        return column
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return from_array(array.to_numpy(zero_copy_only=False), label)
    if pa.types.is_time(array.type):
        return _read_arrow_times(array)
    return _arrow_numbers(array) if is_number else _encoded(array, declared)


def from_pandas(series: Any, label: str) -> RawColumn:
    """The commonest types are read directly, in a tenth of the time that it takes to ask Narwhals."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return NumericColumn(series.values)
    if dtype.name == "category" and dtype.categories.inferred_type in ("string", "integer"):
        return DictionaryColumn(series.array.codes.astype(np.int32), dtype.categories.tolist(), declared=True)
    if dtype.kind in "biuf" and hasattr(series.array, "__arrow_array__"):
        return _arrow_numbers(series.array.__arrow_array__())
    if dtype.name.startswith("period["):
        return _read_periods(series.array.asi8, series.array.freqstr)
    if isinstance(getattr(dtype, "pyarrow_dtype", None), pa.BaseExtensionType):
        periods = _read_arrow_periods(series.array.__arrow_array__(), {})
        if periods is not None:
            return periods
    if dtype.name in ("str", "string") and dtype.storage != "python":
        return _encoded(series.array.__arrow_array__(), declared=False)
    return from_series(nw.from_native(series, series_only=True), label)


def _encode_periods(column: NumericColumn) -> DictionaryColumn:
    assert column.period_frequency is not None
    coded = _encoded(pa.array(column.exact, mask=column.exact == MISSING_ORDINAL), declared=False)
    starts = convert_periods_to_seconds(np.array(coded.values, np.int64), column.period_frequency)
    coded.values = [
        TemporalValue(DATE, seconds, column.period_frequency, ordinal)
        for seconds, ordinal in zip(starts.tolist(), coded.values, strict=True)
    ]
    return coded


def dictionary_encode(column: RawColumn) -> DictionaryColumn:
    if isinstance(column, DictionaryColumn):
        return column
    if column.period_frequency is not None:
        return _encode_periods(column)
    if column.exact is not None:
        return _encoded(column.exact, declared=False)
    values = to_host(column.values)
    # Hashing is ten times as fast as sorting, but Arrow takes only the usual types.
    kind = np.float64 if values.dtype.kind == "f" else values.dtype.newbyteorder("=")
    coded = _encoded(pa.array(np.ascontiguousarray(values, kind)), declared=False)
    if column.kind != NUMBER:
        coded.values = [TemporalValue(column.kind, seconds) for seconds in coded.values]
    elif values.dtype.type in (np.float32, np.float16):  # the width tells which levels round to a value
        coded.values = list(np.array(coded.values, values.dtype.type))
    return coded


Coded = Numbers = Format1State  # named by format 1 pickles of a Dataset
