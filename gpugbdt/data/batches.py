"""A table that is never whole: it is read by passing over its batches again."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..devices import Array, Device
from ..limits import MAX_ROWS, check_count
from .batch_scan import MIXED, BatchScan, DictionaryBuilder
from .bin_storage import Storage
from .columns import CATEGORY, NUMBER, DictionaryColumn, NumericColumn, RawColumn, dictionary_encode
from .feature_matrix import EVERY, ColumnTable, FeatureMatrix, LookupColumn, MatrixTable, Rows
from .input_adapter import InputAdapter

GATHERED_BYTES = 1 << 29  # rows that are wanted out of order are read this much to a pass


@dataclass
class StreamedColumn:
    """A column that stays in the batches."""

    index: int
    kind: str


class BatchSource(InputAdapter, ABC):
    """Holds the codes of categories, and no numbers."""

    matrix = pandas = gpu = None
    _one_pass = threading.RLock()  # a user's iterator need not bear being used by two threads

    def __init__(self, names: list[Any] | None, n_columns: int, storage: Storage) -> None:
        self.names, self.n_columns, self.storage = names, n_columns, storage
        self._held: dict[int, DictionaryColumn] = {}

    def _learn(self, batch_scan: BatchScan, known: dict[int, str]) -> None:
        """``known`` has the kinds of the columns that the batch scan has left out."""
        if not batch_scan.n_rows:
            raise ValueError("The batches have 0 rows while a minimum of 1 is required.")
        check_count(batch_scan.n_rows, MAX_ROWS, "The batches have {} rows")
        self.n_rows, self.n_stored = batch_scan.n_rows, batch_scan.n_rows * self.n_columns
        self._kinds = [known.get(index, column.kind) for index, column in enumerate(batch_scan.columns)]
        self._category_orders = [column.category_orders for column in batch_scan.columns]
        for index, column in enumerate(batch_scan.columns):
            if column.kind == CATEGORY:
                self._held[index] = column.codes.joined(self.n_rows)

    @abstractmethod
    def batches(self, indices: list[int]) -> Iterator[tuple[slice, InputAdapter]]:
        """One pass: the rows of each batch, and a table in which at least these columns can be read.

        It raises ``ValueError`` by its end if they are not as they were. So trust nothing until then.
        """

    def slabs(self, n_rows: int) -> Iterator[tuple[slice, InputAdapter]]:
        for rows, batch in self.batches(list(range(self.n_columns))):
            for part, slab in batch.slabs(n_rows):
                start = rows.start + (part.start or 0)
                yield slice(start, start + slab.n_rows), slab

    def column(self, index: int) -> RawColumn:
        """Whole, which for numbers takes a pass and their memory. Boosting never asks for it."""
        kind = self.number_kind(index)
        if kind is None:
            return self.coded(index)
        return NumericColumn(self.table([StreamedColumn(index, kind)]).read(EVERY)[:, 0], kind)

    def number_kind(self, index: int) -> str | None:
        return None if self._kinds[index] in (CATEGORY, MIXED) else self._kinds[index]

    def expect_coded(self, indices: Iterable[int]) -> None:
        lacking = {index: DictionaryBuilder() for index in indices if index not in self._held}
        if lacking:
            for rows, batch in self.batches(list(lacking)):
                for index, codes in lacking.items():
                    codes.add(rows.start, dictionary_encode(batch.column(index)))
            self._held |= {index: codes.joined(self.n_rows) for index, codes in lacking.items()}

    def read_ahead(self, host: Device, coded: Container[int]) -> None:
        """Numbers stay in the batches."""

    def coded(self, index: int) -> DictionaryColumn:
        self.expect_coded([index])
        return self._held[index]

    def list_category_orders(self, index: int) -> list[list[Any]]:
        return self._category_orders[index]

    def numbers(self, index: int, kind: str) -> StreamedColumn:
        return StreamedColumn(index, kind)

    def table(self, columns: list[Any]) -> FeatureMatrix:
        if any(isinstance(column, StreamedColumn) for column in columns):
            return BatchTable(self, columns)
        return super().table(columns)


class BatchTable(FeatureMatrix):
    """Some rows of the batches, or all if ``rows`` is None. Every read is a pass."""

    def __init__(
        self,
        source: BatchSource,
        columns: list[StreamedColumn | LookupColumn],
        rows: np.ndarray | None = None,
    ) -> None:
        self._source, self._columns, self._rows = source, columns, rows
        self.n_rows, self.n_features = source.n_rows if rows is None else len(rows), len(columns)

    def _tables(self, columns: list[StreamedColumn | LookupColumn]) -> Iterator[tuple[slice, FeatureMatrix]]:
        streamed = [column for column in columns if isinstance(column, StreamedColumn)]
        as_they_are = columns == [StreamedColumn(index, NUMBER) for index in range(self._source.n_columns)]
        for rows, batch in self._source.batches([column.index for column in streamed]):
            if as_they_are and batch.matrix is not None:
                yield rows, MatrixTable(batch.matrix)
                continue
            parts = [
                batch.numbers(column.index, column.kind)
                if isinstance(column, StreamedColumn)
                else LookupColumn(column.codes[rows], column.values)
                for column in columns
            ]
            yield rows, ColumnTable(parts, batch.n_rows)

    def _selected(self, rows: np.ndarray | None, features: slice) -> Iterator[tuple[int, FeatureMatrix]]:
        """Each batch's share of some sorted rows, and its place among them."""
        for span, table in self._tables(self._columns[features]):
            if rows is None:
                yield span.start, table
                continue
            first, stop = np.searchsorted(rows, (span.start, span.stop)).tolist()
            if stop > first:
                yield first, table.subset(rows[first:stop] - span.start)

    def _rows_of(self, rows: Rows) -> np.ndarray:
        if self._rows is not None:
            return self._rows[rows]
        return np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows

    def read(self, rows: Rows, features: slice = EVERY) -> Array:
        wanted = self._rows_of(rows)
        order = np.argsort(wanted, kind="stable")
        result = np.zeros((len(wanted), len(self._columns[features])), np.float32)
        with self._source._one_pass:
            for first, table in self._selected(wanted[order], features):
                piece = table.read(EVERY)
                result = result.astype(np.promote_types(result.dtype, piece.dtype), copy=False)
                result[order[first : first + len(piece)]] = piece
        return result

    def chunks(self, device: Device) -> Iterator[tuple[int, Array]]:
        for first, table in self._in_order():
            for start, piece in table.chunks(device):
                yield first + start, piece

    def _in_order(self) -> Iterator[tuple[int, FeatureMatrix]]:
        if self._rows is None or (self._rows[1:] >= self._rows[:-1]).all():
            return self._selected(self._rows, EVERY)
        step = max(GATHERED_BYTES // (8 * self.n_features), 1)
        starts = range(0, self.n_rows, step)
        return ((start, MatrixTable(self.read(slice(start, start + step)))) for start in starts)

    def subset(self, rows: np.ndarray | None) -> FeatureMatrix:
        return self if rows is None else BatchTable(self._source, self._columns, self._rows_of(rows))

    def gathered(self, rows: np.ndarray | None) -> FeatureMatrix:
        return MatrixTable(self.read(EVERY if rows is None else rows))
