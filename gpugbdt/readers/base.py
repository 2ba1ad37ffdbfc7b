"""A table in a file, as batches of its cells, and the formats whose columns have types."""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..data.columns import PERIOD_EXTENSION
from ..data.input_adapter import InputAdapter
from ..data.temporal import DATE
from .column_lookup import find_columns
from .format_options import FormatOptions
from .messages import format_count, quote_value
from .number_parser import ParseOptions
from .parquet_reader import open_parquet_files, unify_schemas

BATCH_CELLS = 1 << 21
MIN_BATCH_ROWS = 1024
MICROSECONDS_PER_SECOND = 10**6

type Column = pa.Array | pa.ChunkedArray


class TableFile(ABC):
    names: list[str]  # empty for a column that has none, such as the index that pandas writes
    n_rows: int | None = None  # if it is known before reading
    typed: bool

    def __init__(self, path: Path, form: FormatOptions, n_threads: int) -> None:
        self.path, self.n_threads = path, n_threads
        self.parse_options = ParseOptions(form)

    @abstractmethod
    def batches(self, places: Sequence[int], plain: Container[int] = ()) -> Iterator[list[Column]]:
        """The chosen columns, some rows at a time. There is at least one batch, which may be empty.

        In the places that are ``plain``, a batch's text may have been read as floats already.
        """

    @abstractmethod
    def locate(self, place: int, row: int) -> str:
        """Where a message should send the user for a cell. Rows are counted as ``batches`` gives them."""

    def find(self, wanted: Sequence[str]) -> list[int]:
        return find_columns(wanted, self.names, self.path)

    def remarks(self) -> list[str]:
        """What was found, or left out, in the rows read so far."""
        return []

    @property
    def batch_rows(self) -> int:
        return max(BATCH_CELLS // len(self.names), MIN_BATCH_ROWS)


class ParquetTable(TableFile):
    """One Parquet file, or those of a directory or glob pattern."""

    typed = True

    def __init__(self, path: Path, form: FormatOptions, n_threads: int) -> None:
        super().__init__(path, form, n_threads)
        files = open_parquet_files([path])
        if not files:
            raise ValueError(f"{path} contains no Parquet files.")
        self._files = [file for file in files if file.n_rows] or files[:1]
        self._schema = unify_schemas(self._files)
        self.names = [re.sub(r"^__index_level_\d+__$", "", name).strip() for name in self._schema.names]
        self.n_rows = sum(file.n_rows for file in self._files)

    def batches(self, places: Sequence[int], plain: Container[int] = ()) -> Iterator[list[Column]]:
        fields = [self._schema.field(index) for index in places]
        if not self.n_rows:
            yield [_convert_column(pa.array([], field.type), field) for field in fields]
        names = list(dict.fromkeys(field.name for field in fields))
        for file in self._files:
            for table in file.read_batches(names, self.batch_rows, use_threads=self.n_threads > 1):
                yield [_convert_column(table[field.name].chunk(0), field) for field in fields]

    def locate(self, place: int, row: int) -> str:
        for file in self._files:
            if row < file.n_rows:
                break
            row -= file.n_rows
        path = self.path if self.path.is_file() else file.path
        return f"{path}, row {row + 1:,}, column {quote_value(self.names[place])}"

    def remarks(self) -> list[str]:
        return [] if self.path.is_file() else [format_count(len(self._files), "file")]


def _holds_periods(field: pa.Field) -> bool:
    """Unless pandas has been imported, Arrow names the extension type only in the field's metadata."""
    name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return PERIOD_EXTENSION in (name, getattr(field.type, "extension_name", None))


def _convert_column(column: pa.Array, field: pa.Field) -> pa.Array:
    """Cast ``column`` to the type of ``field``. A pandas period becomes the timestamp of its start."""
    if _holds_periods(field):
        periods = InputAdapter(pa.table([column], schema=pa.schema([field])))
        microseconds = np.rint(periods.numbers(0, DATE) * MICROSECONDS_PER_SECOND)
        return pa.array(microseconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("us"))
    data_type = field.type
    if column.type == data_type:
        return column
    if pa.types.is_dictionary(data_type) and not pa.types.is_dictionary(column.type):
        column = column.cast(data_type.value_type).dictionary_encode()
    return column.cast(data_type)


class MemoryFile(TableFile):
    """A file with typed columns that has been read whole."""

    typed = True

    def __init__(self, path: Path, form: FormatOptions, n_threads: int, table: pa.Table) -> None:
        super().__init__(path, form, n_threads)
        self.table = table
        self.names = table.column_names
        self.n_rows = table.num_rows

    def batches(self, places: Sequence[int], plain: Container[int] = ()) -> Iterator[list[Column]]:
        for start in range(0, max(self.table.num_rows, 1), self.batch_rows):
            yield [
                self.table.column(index).slice(start, self.batch_rows).combine_chunks() for index in places
            ]

    def locate(self, place: int, row: int) -> str:
        return f"{self.path}, row {row + 1:,}, column {quote_value(self.names[place])}"
