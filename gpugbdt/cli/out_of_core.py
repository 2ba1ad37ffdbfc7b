"""A file too large to hold. Its features are judged one whole column at a time, and then read in batches.

So it gives the errors and the model that it would give if it were held. A Parquet file is read again for
each pass. A text file is parsed once, into a temporary file.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.arrow_batches import ArrowSource
from ..data.batch_scan import BatchScan
from ..data.bin_storage import Storage
from ..data.columns import CATEGORY, NUMBER
from ..readers.base import Column, TableFile
from ..readers.detection import read_typed_batches
from ..readers.spill_file import SpilledColumn, SpillFile
from ..readers.type_inference import is_text, make_reader
from .console import Console

LARGE_BYTES = 1 << 30  # of the features, as they would be held
CELL_BYTES = 8


@dataclass(frozen=True)
class MemoryPolicy:
    """How a file may be held. With a cache directory, it never is whole."""

    whole: bool = False
    cache_dir: Path | None = None

    def is_large(self, n_bytes: int) -> bool:
        return not self.whole and (self.cache_dir is not None or n_bytes > LARGE_BYTES)


class LargeFeatures:
    def __init__(self, file: TableFile, holding: MemoryPolicy) -> None:
        self._file = file
        self.storage = Storage(holding.cache_dir)
        self._text: dict[int, SpilledColumn] = {}
        self._converted: dict[int, SpilledColumn] = {}
        self._declared: set[int] = set()  # columns that are to be categories
        self._spools = [SpillFile(holding.cache_dir) for _ in range(2)]  # for the text, and for its values
        self.kept: np.ndarray | None = None  # for each row of the file, unless all are

    def add_text(self, place: int, column: Column) -> None:
        if place not in self._text:
            self._text[place] = SpilledColumn(self._spools[0], column.type, self._file.batch_rows)
        self._text[place].append(column)

    def text_at(self, row: int) -> list[Any]:
        return [column.read(row, row + 1)[0].as_py() for column in self._text.values()]

    def column(self, place: int) -> pa.ChunkedArray:
        """The kept cells, as the file has them."""
        if self._file.typed:
            column = pa.chunked_array([batch[0] for batch in self._file.batches([place])])
        else:
            column = self._text[place].read(0, len(self._text[place]))
        return column if self.kept is None else column.filter(self.kept)

    def keep(self, place: int, column: Column, values: Column) -> None:
        """Notes that a column's cells stand for these values."""
        if pa.types.is_dictionary(values.type):
            self._declared.add(place)
            if self._file.typed:
                return
            values = values.cast(values.type.value_type)
        if not self._file.typed or (is_text(column) and values is not column):
            self._converted[place] = SpilledColumn(self._spools[1], values.type, self._file.batch_rows)
            self._converted[place].append(values)

    def drop_text(self) -> None:
        self._text.clear()
        del self._spools[0]

    def _stored(self, places: list[int], n_rows: int) -> Iterator[tuple[int, dict[int, Column]]]:
        """The number of kept rows in each batch, and their cells in those columns that the file supplies."""
        if not places:
            step = 2 * self._file.batch_rows
            yield from ((min(step, n_rows - start), {}) for start in range(0, n_rows, step))
            return
        stop = 0
        for batch in self._file.batches(places):
            rows = slice(stop, stop := stop + len(batch[0]))
            batch = batch if self.kept is None else [column.filter(self.kept[rows]) for column in batch]
            yield len(batch[0]), dict(zip(places, batch, strict=True))

    def batches(self, places: list[int], n_rows: int) -> Iterator[list[Column]]:
        stop = 0
        for size, stored in self._stored([place for place in places if place not in self._converted], n_rows):
            start, stop = stop, stop + size
            if size:
                stored |= {
                    place: self._converted[place].read(start, stop) for place in places if place not in stored
                }
                yield [
                    stored[place].dictionary_encode() if place in self._declared else stored[place]
                    for place in places
                ]


class LargeSource(ArrowSource):
    def __init__(
        self, features: LargeFeatures, places: dict[str, int], kinds: Sequence[str], n_rows: int
    ) -> None:
        super().__init__(list(places), len(places), features.storage)
        self._features, self._places, self.n_rows = features, places, n_rows
        batch_scan, coded = (
            BatchScan(len(places)),
            [index for index, kind in enumerate(kinds) if kind == CATEGORY],
        )
        if coded:
            for _, batch in self.batches(coded):
                batch_scan.add(batch, coded, {})
        batch_scan.n_rows = n_rows
        self._learn(batch_scan, {index: kind for index, kind in enumerate(kinds) if kind != CATEGORY})

    def _tables(self, names: list[str]) -> Iterator[pa.Table]:
        for batch in self._features.batches([self._places[name] for name in names], self.n_rows):
            yield pa.table(batch, names=names)


def read_columns(
    file: TableFile,
    reserved: set[int],
    features: set[int],
    numeric: set[int],
    holding: MemoryPolicy,
    console: Console,
) -> tuple[dict[int, pa.ChunkedArray], LargeFeatures | None]:
    """The reserved columns whole, and the features too unless they are large.

    The ``numeric`` ones are converted as they come, which is quicker and smaller than holding their text.
    """
    large = None
    if file.typed and holding.is_large(CELL_BYTES * len(features) * (file.n_rows or 0)):
        large, features = LargeFeatures(file, holding), set()
    places = sorted(reserved | features)
    readers = [
        (place, make_reader(NUMBER, file.parse_options, place) if place in numeric else None)
        for place in places
    ]
    parts: dict[int, list[Column]] = {place: [] for place in places}
    n_rows = n_bytes = 0
    with console.bar("Reading", file.n_rows) as bar:
        for batch in read_typed_batches(file, readers, locates=False):
            for place, column in zip(places, batch, strict=True):
                parts[place].append(column)
                n_bytes += column.nbytes
            if not file.typed and (large or holding.is_large(n_bytes)):
                large = large or LargeFeatures(file, holding)
                for place in features - reserved:
                    large.add_text(place, pa.chunked_array(parts[place]))
                    parts[place].clear()
            n_rows += len(batch[0])
            bar.update(len(batch[0]))
    if not n_rows:
        raise ValueError(f"{file.path} has no rows below its header.")
    return {place: pa.chunked_array(chunks) for place, chunks in parts.items() if chunks}, large
