"""What the first pass over batches learns: each column's kind, the codes of categories, and the targets."""

from typing import Any

import numpy as np

from ..devices import to_host
from .columns import CATEGORY, NUMBER, DictionaryColumn, NumericColumn, RawColumn, infer_value_type
from .input_adapter import InputAdapter
from .target_columns import align_target_columns, attach_target_names, get_target_names
from .targets import read_vector

VECTORS = ("y", "sample_weight", "base_margin", "qid", "groups")
MIXED = "mixed value"


class DictionaryBuilder:
    """Joins the batches of a coded column under one list of values, in as few bytes a row as will do."""

    def __init__(self) -> None:
        self._places: dict[Any, int] = {}
        self._parts: list[tuple[int, np.ndarray]] = []
        self.declared = False

    @property
    def _dtype(self) -> np.dtype:
        return np.min_scalar_type(-len(self._places) - 1)  # signed, and with room to add one

    def add(self, start: int, column: DictionaryColumn) -> None:
        places = self._places
        renumbered = [places.setdefault(value, len(places)) for value in column.values]
        self._parts.append((start, np.array([*renumbered, -1], self._dtype)[column.codes]))
        self.declared |= column.declared

    def joined(self, n_rows: int) -> DictionaryColumn:
        codes = np.full(n_rows, -1, self._dtype)
        while self._parts:
            start, part = self._parts.pop()
            codes[start : start + len(part)] = part
        return DictionaryColumn(codes, list(self._places), self.declared)


def kind_in(column: RawColumn) -> str | None:
    """What a batch's column holds, as far as its type or its distinct values tell."""
    if isinstance(column, NumericColumn):
        return column.kind
    kinds = {CATEGORY} if column.declared else set(map(infer_value_type, column.values))
    return MIXED if len(kinds) > 1 else next(iter(kinds), None)


def _is_blank(column: RawColumn) -> bool:
    if isinstance(column, DictionaryColumn):
        return not column.values
    return bool(column.values[0] != column.values[0] and np.isnan(column.values).all())


class ColumnScan:
    """A batch that has only missing values in a column says nothing of it: libraries give it any type."""

    def __init__(self) -> None:
        self._kind: str | None = None
        self._blank_kind = NUMBER
        self._typed = False  # some batch held numbers or dates in an array of their own type
        self.codes = DictionaryBuilder()
        self.category_orders: list[list[Any]] = []

    @property
    def kind(self) -> str:
        return self._kind or self._blank_kind

    @property
    def holds_numbers(self) -> bool:
        """Whether more batches of plain numbers have nothing to add."""
        return self._typed and self._kind == NUMBER

    def add(self, start: int, column: RawColumn, label: str) -> None:
        kind = kind_in(column)
        if _is_blank(column):
            if kind and self._blank_kind == NUMBER:
                self._blank_kind = kind
            self.codes.declared |= kind == CATEGORY
            return
        self._typed |= isinstance(column, NumericColumn)
        if self._kind not in (None, kind):
            if self._typed:
                before, now = (
                    "text or categories" if each == CATEGORY else f"{each}s" for each in (self._kind, kind)
                )
                raise ValueError(
                    f"{label} changes from {before} to {now} at row {start:,}. Give it one type throughout."
                )
            kind = MIXED
        self._kind = kind
        if kind == CATEGORY and isinstance(column, DictionaryColumn):
            self.codes.add(start, column)


def _joined(name: str, parts: list[np.ndarray]) -> np.ndarray:
    if len({part.shape[1:] for part in parts}) > 1:
        shapes = list({part.shape[1:]: part.shape for part in parts}.values())
        raise ValueError(f"{name} has the shape {shapes[0]} in one batch and {shapes[1]} in another")
    kinds = {part.dtype.kind for part in parts}
    if kinds & set("biuf") and kinds & set("UST"):  # NumPy would turn the numbers into text
        raise ValueError(f"{name} holds numbers in one batch and text in another")
    return np.concatenate(parts)


class BatchScan:
    def __init__(self, n_columns: int) -> None:
        self.n_rows = 0
        self.columns = [ColumnScan() for _ in range(n_columns)]
        self._parts: dict[str, list[np.ndarray]] = {}
        self._target_names: list[str] | None = None

    def add(self, batch: InputAdapter, indices: list[int], vectors: dict[str, Any]) -> None:
        """Surveys some columns of a batch. All that is kept is copied: an iterator may reuse its arrays."""
        for index in indices:
            if batch.matrix is None or not self.columns[index].holds_numbers:
                self.columns[index].add(self.n_rows, batch.column(index), batch.label(index))
                orders = self.columns[index].category_orders
                orders += [order for order in batch.list_category_orders(index) if order not in orders]
        if self.n_rows and (changed := vectors.keys() ^ self._parts.keys()):
            raise ValueError(
                f"Give {min(changed)} with every batch or with none. It changes at row {self.n_rows:,}."
            )
        for name, values in vectors.items():
            array = np.array(host_vector(values, name, batch.n_rows))
            if name == "y":
                self._target_names = self._target_names or get_target_names(values)
                array = align_target_columns(array, get_target_names(values), self._target_names)
            self._parts.setdefault(name, []).append(array)
        self.n_rows += batch.n_rows

    def vectors(self) -> dict[str, Any]:
        vectors = {name: _joined(name, self._parts.pop(name)) for name in list(self._parts)}
        if "y" in vectors:
            vectors["y"] = attach_target_names(vectors["y"], self._target_names)
        return vectors


def host_vector(values: Any, name: str, n_rows: int) -> np.ndarray:
    if name in ("sample_weight", "base_margin") and np.isscalar(values):
        return np.full(n_rows, values)
    return to_host(read_vector(values, name, n_rows))
