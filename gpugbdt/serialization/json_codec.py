"""Parameters and labels as JSON, so that a model file holds data and no code."""

import datetime
import decimal
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# JSON has no such types, nor NaN and the infinities, so each is written as {tag: text}.
# A subclass comes before its base.
TAGGED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "datetime": (datetime.datetime, lambda value: value.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
}
LABEL_TYPES = re.compile(r"bool|object|(u?int|float)\d+|(datetime|timedelta)64(\[\w+\])?")


def to_json(value: Any, owner: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    for tag, (kind, write, _) in TAGGED.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    if isinstance(value, Mapping):
        return {"pairs": [[to_json(key, owner), to_json(item, owner)] for key, item in value.items()]}
    if hasattr(value, "__len__") and not isinstance(value, str):
        items = [to_json(item, owner) for item in value]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    raise ValueError(
        f"A model file cannot hold {value!r}, in {owner}. Use text or numbers there, or pickle the model."
    )


def _hashable(value: Any) -> Any:
    """A label or a key that is a list in JSON was a tuple."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def from_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(from_json, value))
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "pairs":
        return {_hashable(from_json(key)): from_json(item) for key, item in content}
    return TAGGED[tag][2](content)


def labels_to_json(labels: np.ndarray) -> list[Any]:
    """The labels' type and their values. Text is saved alike from every kind of array."""
    if labels.dtype.kind in "biufMm":
        values = labels.astype(np.int64) if labels.dtype.kind in "Mm" else labels
        return [labels.dtype.name, to_json(values.tolist(), "the labels")]
    return ["object", to_json(labels.tolist(), "the labels")]


def labels_from_json(content: list[Any]) -> np.ndarray:
    name, values = content
    if not (LABEL_TYPES.fullmatch(name) and isinstance(values, list)):
        raise ValueError("its labels are of an unknown type")
    return np.fromiter(map(_hashable, from_json(values)), np.dtype(name), len(values))
