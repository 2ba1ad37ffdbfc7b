"""XGBoost's two notations, JSON and its binary form UBJSON, written an array at a time.

One field of every tree is encoded in a single call, and Arrow then joins each tree's pieces.
"""

import json
import struct
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..devices import Cpu

Stretches = tuple[np.ndarray, np.ndarray]  # values, and the edges between those of one array and the next
Column = list[Any]  # the parts of many encoded values: bytes that all share, or Arrow's with each one's own
BINARY = pa.large_binary()
MIN_SHARED_VALUES = 1 << 14  # fewer in a field are not worth a thread
_quoted = json.JSONEncoder(ensure_ascii=False).encode


class JsonWriter(ABC):
    comma: bytes
    n_jobs: int | None  # for large fields

    @abstractmethod
    def key(self, name: str) -> bytes: ...

    @abstractmethod
    def scalar(self, value: str | int) -> bytes: ...

    @abstractmethod
    def integers(self, values: np.ndarray) -> Column:
        """``scalar`` of each."""

    @abstractmethod
    def numerals(self, values: np.ndarray) -> Column:
        """``scalar`` of each integer's text."""

    @abstractmethod
    def arrays(self, values: np.ndarray, edges: np.ndarray) -> Column:
        """An array for each stretch between two edges."""

    def fields(self, groups: list[dict[str, Stretches]]) -> list[dict[str, Column]]:
        """``arrays`` of every field of every group."""
        every = [stretches for group in groups for stretches in group.values()]
        with Cpu(self.n_jobs if len(every[0][0]) >= MIN_SHARED_VALUES else 1) as cpu:
            encoded = iter(cpu.map(lambda stretches: self.arrays(*stretches), every))
        return [{name: next(encoded) for name in group} for group in groups]

    def objects(self, fields: dict[str, Column]) -> pa.Array:
        """An object for each position in the fields."""
        parts: Column = []
        for name, column in fields.items():
            parts += [(self.comma if parts else b"{") + self.key(name), *column]
        return joined([*parts, b"}"])

    def pieces(self, value: Any) -> list[Any]:
        """The encoded value, when they are joined. An Arrow array is a list of encoded items."""
        if isinstance(value, np.ndarray):
            return [joined(self.arrays(value, np.array([0, len(value)])))[0].as_buffer()]
        if isinstance(value, pa.Array):
            items = _between(self.comma, value, np.array([0, len(value)]))
            return [b"[", items[0].as_buffer(), b"]"]
        if isinstance(value, dict):
            pieces = []
            for name, item in value.items():
                pieces += [self.comma, self.key(name), *self.pieces(item)]
            return [b"{", *pieces[1:], b"}"]
        if isinstance(value, list):
            return [b"[", *[each for item in value for each in (self.comma, *self.pieces(item))][1:], b"]"]
        return [self.scalar(value)]


def joined(column: Column) -> pa.Array:
    parts = (pa.scalar(part, BINARY) if isinstance(part, bytes) else part for part in (*column, b""))
    return pc.binary_join_element_wise(*parts)


def _between(separator: bytes, items: pa.Array, edges: np.ndarray) -> pa.Array:
    return pc.binary_join(
        pa.LargeListArray.from_arrays(edges, items.view(BINARY)), pa.scalar(separator, BINARY)
    )


def _big_endian(values: np.ndarray, edges: np.ndarray | None = None) -> pa.Array:
    """The bytes of each stretch, or of each value."""
    offsets = (np.arange(len(values) + 1) if edges is None else edges).astype(np.int64) * values.itemsize
    content = values.astype(values.dtype.newbyteorder(">")).view(np.uint8)
    return pa.Array.from_buffers(BINARY, len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, content))])


def _texts(values: np.ndarray) -> pa.Array:
    if values.dtype.kind != "f":
        return pa.array(values).cast(pa.large_string())
    # XGBoost refuses "1" where it expects a float. JSON has no infinity, but 1e39 overflows to it.
    whole = values == np.rint(values)
    n_others = len(values) - np.count_nonzero(whole)
    coded = pa.array(values[whole]).dictionary_encode()
    spelled = [str(number).replace("inf", "1e39") for number in coded.dictionary.to_numpy()]
    places = np.empty(len(values), np.int64)
    places[~whole], places[whole] = np.arange(n_others), n_others + coded.indices.to_numpy().astype(np.int64)
    texts = [pa.array(values[~whole]).cast(pa.large_string()), pa.array(spelled, pa.large_string())]
    return pa.concat_arrays(texts).take(places)


class Json(JsonWriter):
    comma, n_jobs = b",", None

    def key(self, name: str) -> bytes:
        return self.scalar(name) + b":"

    def scalar(self, value: str | int) -> bytes:
        # XGBoost does not decode \u escapes.
        return _quoted(value).encode() if isinstance(value, str) else b"%d" % value

    def integers(self, values: np.ndarray) -> Column:
        return [_texts(values).view(BINARY)]

    def numerals(self, values: np.ndarray) -> Column:
        return [b'"', *self.integers(values), b'"']

    def arrays(self, values: np.ndarray, edges: np.ndarray) -> Column:
        return [b"[", _between(self.comma, _texts(values), edges), b"]"]


class Ubjson(JsonWriter):
    comma, n_jobs = b"", 1

    def key(self, name: str) -> bytes:
        text = name.encode()
        return self.scalar(len(text)) + text

    def scalar(self, value: str | int) -> bytes:
        return b"S" + self.key(value) if isinstance(value, str) else struct.pack(">cq", b"L", value)

    def integers(self, values: np.ndarray) -> Column:
        return [b"L", _big_endian(values.astype(np.int64))]

    def numerals(self, values: np.ndarray) -> Column:
        texts = _texts(values).view(BINARY)
        return [b"S", *self.integers(pc.binary_length(texts).to_numpy()), texts]

    def arrays(self, values: np.ndarray, edges: np.ndarray) -> Column:
        marker = {"f4": b"d", "i1": b"i", "u1": b"U", "i4": b"l", "i8": b"L"}[values.dtype.str[1:]]
        return [b"[$%b#" % marker, *self.integers(np.diff(edges)), _big_endian(values, edges)]
