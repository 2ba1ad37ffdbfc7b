"""Opens a table's file, and reads its columns as typed values."""

import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from enum import Enum, auto
from pathlib import Path

import pyarrow as pa

from ..devices.cpu import count_threads
from .arff_reader import looks_like_arff, read_arff
from .base import Column, MemoryFile, ParquetTable, TableFile
from .category_parser import LevelReader
from .csv_reader import TextFile
from .format_options import FormatOptions
from .libsvm_file import LibsvmFile
from .libsvm_reader import looks_like_libsvm, strip_comment
from .number_parser import CellError, NumberReader
from .parquet_reader import is_glob_pattern
from .prefetch import open_thread_pool, prefetch_items
from .text_stream import get_format_suffix, open_text
from .type_inference import Reader, is_text

NOT_TABLES = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the table as CSV or Parquet",
    b"\xd0\xcf\x11\xe0": "a workbook. Save the table as CSV",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or compress it as .gz, .bz2 or .zst",
    b"ARROW1\0": "an Arrow or Feather file. Save the table as Parquet",
    b"gpugbdt\0": "a model, where a table should be",
}
LIBSVM_SUFFIXES = {".libsvm", ".svm", ".svmlight"}
DETECTION_CHARACTERS = 1 << 16


class FileFormat(Enum):
    DELIMITED = auto()
    PARQUET = auto()
    ARFF = auto()
    LIBSVM = auto()


def detect_format(path: Path, form: FormatOptions) -> FileFormat:
    """Decide the format from the name of ``path`` and the start of its content."""
    if path.is_dir() or is_glob_pattern(path):
        return FileFormat.PARQUET
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path} is not a regular file or a directory. Pipes cannot be read.")
    with path.open("rb") as file:
        start = file.read(8)
    for magic, what in NOT_TABLES.items():
        if start.startswith(magic):
            raise ValueError(f"{path} is {what}.")
    # A header may start with these four letters, but then text follows them.
    if path.suffix.lower() == ".parquet" or (start.startswith(b"PAR1") and start[4:5] == b"\x15"):
        return FileFormat.PARQUET
    if form.delimiter is not None:
        return FileFormat.DELIMITED
    suffix = get_format_suffix(path)
    first_lines = _read_first_lines(path, form)
    if suffix == ".arff" or looks_like_arff(first_lines):
        return FileFormat.ARFF
    if suffix in LIBSVM_SUFFIXES or looks_like_libsvm(first_lines):
        return FileFormat.LIBSVM
    return FileFormat.DELIMITED


def _read_first_lines(path: Path, form: FormatOptions) -> list[str]:
    """The last line may be incomplete, but ends with a whole field."""
    with open_text(path, form.encoding) as stream:
        head = stream.read(DETECTION_CHARACTERS)
    return (head.rsplit(" ", 1)[0] if len(head) == DETECTION_CHARACTERS else head).splitlines()


def has_query_ids(path: Path, form: FormatOptions) -> bool:
    """Whether the LibSVM file at ``path`` has ``qid`` fields."""
    return any("qid:" in strip_comment(line) for line in _read_first_lines(path, form))


def _open_arff(path: Path, form: FormatOptions, n_threads: int) -> TableFile:
    with open_text(path, form.encoding) as stream:
        try:
            return MemoryFile(path, form, n_threads, read_arff(stream))
        except UnicodeError:
            raise
        except ValueError as error:
            raise ValueError(f"{path} is not valid ARFF: {error}") from None


def open_table(
    path: Path, form: FormatOptions, wanted: Sequence[str], n_jobs: int | None, keep_blank_rows: bool = False
) -> TableFile:
    """``wanted`` are names that the header should have, which tell it from a title.

    With ``keep_blank_rows``, a row of delimited text in which every field is empty is still a row.
    """
    n_threads = count_threads(n_jobs)
    match detect_format(path, form):
        case FileFormat.PARQUET:
            return ParquetTable(path, form, n_threads)
        case FileFormat.ARFF:
            return _open_arff(path, form, n_threads)
        case FileFormat.LIBSVM:
            return LibsvmFile(path, form, n_threads)
        case FileFormat.DELIMITED:
            return TextFile(path, form, n_threads, wanted, keep_blank_rows)


@contextmanager
def add_error_location(file: TableFile, place: int, row_of: Callable[[int], int] = int) -> Iterator[None]:
    """Puts a bad cell's line and column into its error."""
    try:
        yield
    except CellError as error:
        raise ValueError(f"{file.locate(place, row_of(error.row))}: {error}") from None


def as_text(column: Column) -> Column:
    return column.cast(pa.string())


def convert_column(reader: Reader, column: Column) -> Column:
    """Parquet's columns have their types already, unless they hold text."""
    return reader(as_text(column)) if is_text(column) else column


def read_typed_batches(
    file: TableFile, readers: Sequence[tuple[int, Reader | None]], locates: bool = True
) -> Iterator[list[Column]]:
    """The columns at the given places, each through its reader if it has one.

    Finding the line of a bad cell takes another pass. Unless it ``locates``, the error is a ``CellError``.
    """
    first_row = 0
    plain = {place for place, reader in readers if isinstance(reader, NumberReader) and reader.mark == "."}
    plain -= {place for place, reader in readers if reader is None or file.parse_options.form.missing}

    def convert(index: int, column: Column) -> Column:
        place, reader = readers[index]
        with add_error_location(file, place, lambda row: first_row + row) if locates else nullcontext():
            if isinstance(reader, LevelReader):
                return reader(column)
            return column if reader is None else convert_column(reader, column)

    with open_thread_pool(file.n_threads) as pool:
        for batch in prefetch_items(file.batches([place for place, _ in readers], plain)):
            pending = {
                index: column
                for index, (column, (_, reader)) in enumerate(zip(batch, readers, strict=True))
                if isinstance(reader, LevelReader) or (reader and is_text(column))
            }
            converted = dict(zip(pending, pool.map(convert, pending, pending.values()), strict=True))
            yield [converted.get(index, column) for index, column in enumerate(batch)]
            first_row += len(batch[0])
