"""Columns stored in directory names, such as ``city=Bern``, and the types of their values."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
UTC_TIMESTAMP = pa.timestamp("us", "UTC")

_INTEGER = r"-?(0|[1-9]\d*)"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"\d\d:\d\d(:\d\d(\.\d+)?)?"
# Only the spellings that writers give numbers: 007, 1.10 and 12E3 are text.
_FLOAT = rf"{_INTEGER}(\.0|\.\d*[1-9])?|-?\d(\.\d+E-?|(\.\d+)?e[+-])\d+|NaN|nan|-?(inf|Infinity)"
# The first pattern that matches every value decides the type.
INFERRED_TYPES = {
    _INTEGER: pa.int64(),
    _FLOAT: pa.float64(),
    "true|false|True|False": pa.bool_(),
    _DATE: pa.date32(),
    f"{_DATE}[ T]{_TIME}": pa.timestamp("us"),
    rf"{_DATE}[ T]{_TIME}(Z|[+-]\d\d:?\d\d)": UTC_TIMESTAMP,
    _TIME: pa.time64("us"),
}


def parse_partition_values(directory: PurePath) -> dict[str, str | None]:
    """Return the decoded text of each ``key=value`` component of ``directory``."""
    pairs = (component.split("=", 1) for component in directory.parts if "=" in component)
    return {unquote(key): None if value == NULL_VALUE else unquote(value) for key, value in pairs if key}


def _cast_text(text: pa.Array, data_type: pa.DataType) -> pa.Array:
    if pa.types.is_time(data_type):  # Arrow parses a time only as part of a timestamp
        timestamps = pa.array([value and f"1970-01-01 {value}" for value in text.to_pylist()], pa.string())
        return _cast_text(timestamps, pa.timestamp("us")).cast(data_type)
    if pa.types.is_timestamp(data_type):  # and rejects more decimals than the unit has
        truncated = [value and re.sub(r"(\.\d{6})\d+", r"\1", value) for value in text.to_pylist()]
        return pa.array(truncated, pa.string()).cast(data_type)
    if pa.types.is_duration(data_type):
        return text.cast(pa.int64()).cast(data_type)
    return text.cast(data_type)


def _infer_values(text: pa.Array) -> pa.Array:
    values = text.drop_null().unique().to_pylist()
    for pattern, data_type in INFERRED_TYPES.items():
        if all(re.fullmatch(pattern, value) for value in values):
            try:
                return _cast_text(text, data_type)
            except pa.ArrowInvalid:  # an identifier beyond int64, or no date of the calendar
                break
    return text


def _get_pandas_type(column: Mapping[str, Any]) -> pa.DataType | None:
    """Return the type in one entry of pandas' metadata, or None if the entry does not determine it."""
    pandas_type = column["pandas_type"]
    if pandas_type == "unicode" or column["numpy_type"] in ("str", "string"):
        return pa.string()
    if re.fullmatch(r"bool|(u?int|float)\d+", pandas_type):
        return pa.type_for_alias(pandas_type)
    if pandas_type == "decimal":
        return pa.float64()
    if unit := re.fullmatch(r"timedelta64\[(\w+)\]", column["numpy_type"]):
        return pa.duration(unit[1])
    return None


def convert_partition_values(key: str, values: Sequence[str | None], schema: pa.Schema) -> pa.Array:
    """Convert the text of one key's values. ``schema`` is that of a file in the partition.

    pandas records the key's type in each file. Spark and PyArrow do not, so it is inferred from the values.
    """
    text = pa.array(values, pa.string())
    columns = (schema.pandas_metadata or {}).get("columns", [])
    column = next((each for each in columns if each.get("field_name") == key), None)
    if column is None:
        return _infer_values(text)
    if column["pandas_type"] == "categorical":
        return _infer_values(text).dictionary_encode()
    data_type = _get_pandas_type(column)
    try:
        return _infer_values(text) if data_type is None else _cast_text(text, data_type)
    except pa.ArrowInvalid as error:
        raise ValueError(f"The partition key {key!r} was written as {data_type}, but: {error}") from None
