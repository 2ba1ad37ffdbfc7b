"""Writes tables a batch at a time. A file is replaced only once all of it is written."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..atomic_file import open_atomic
from ..readers.detection import LIBSVM_SUFFIXES, as_text
from ..readers.messages import format_count, quote_value
from ..readers.number_parser import ANY_NUMBER, any_true, holds_any, matches
from ..readers.parquet_reader import find_files, is_glob_pattern
from ..readers.prefetch import map_in_order
from ..readers.text_stream import get_compression, get_format_suffix
from ..readers.type_inference import is_text
from .console import Console

PARQUET_SUFFIXES = {".parquet", ".pq"}
TAB_SUFFIXES = {".tsv", ".tab"}
TABLE_SUFFIXES = {".csv", ".arff", *LIBSVM_SUFFIXES, *TAB_SUFFIXES, *PARQUET_SUFFIXES}
OTHER_FORMATS = {
    ".arff",
    *LIBSVM_SUFFIXES,
    ".xlsx",
    ".xls",
    ".ods",
    ".json",
    ".jsonl",
    ".feather",
    ".arrow",
    ".zip",
    ".xz",
    ".npy",
}
PIECE_CELLS, MIN_PIECE_ROWS = 1 << 17, 256  # what one thread turns into text at a time
# A spreadsheet runs a cell that starts so. It reads a signed number as a number, and a lone sign as text.
FORMULA = r"^([\t\r]|[\s\p{Zs}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}](?s:.))"


def check_output(output: Path, inputs: Iterable[Path | None]) -> None:
    """Finds what would stop the writing, or destroy an input, before the work is done."""
    directory = Path(os.path.realpath(output)).parent
    if output.exists():
        if not output.is_file():
            raise ValueError(f"--output {output} is not an ordinary file.")
        given = [each for each in inputs if each and (each.exists() or is_glob_pattern(each))]
        if any(output.samefile(file) for each in given for file in find_files(each)):
            raise ValueError(f"--output {output} would overwrite an input. Choose another name.")
    if not directory.is_dir():
        raise ValueError(f"--output {output}: the directory {directory} does not exist.")
    if not os.access(directory, os.W_OK) or (output.exists() and not os.access(output, os.W_OK)):
        raise ValueError(f"--output {output}: there is no permission to write it.")


def _guarded(text: Any) -> tuple[Any, int]:
    """With ' before each formula, and how many there are."""
    if not holds_any(text, b"=+-@\t\r\xef"):  # the last starts the full-width signs
        return text, 0
    risky = pc.match_substring_regex(text, FORMULA)
    if not any_true(risky):
        return text, 0
    risky = pc.and_not(risky, matches(pc.ascii_trim(text, " "), ANY_NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text), pc.sum(risky).as_py()


def _lines(table: pa.Table, delimiter: str) -> tuple[pa.Buffer, int]:
    """The rows as text, and how many cells were guarded."""
    columns, needs_quotes, n_guarded = [], False, 0
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(column.type):
            raise ValueError(
                f"Column {quote_value(name)} has the type {column.type}, which only Parquet can hold."
            )
        if is_text(column) or not pa.types.is_primitive(column.type):
            column, n_formulas = _guarded(as_text(column))
            n_guarded += n_formulas
            # A spreadsheet may split at any of these, and so make a formula of the rest of the cell.
            needs_quotes = needs_quotes or holds_any(column, b',;\t"\r\n')
        columns.append(column)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style="needed" if needs_quotes else "none"
    )
    content = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), content, options)
    return content.getvalue(), n_guarded


def _write_text(tables: Iterator[pa.Table], sink: Any, delimiter: str, n_threads: int) -> int:
    """Returns how many cells were guarded."""
    first, n_guarded = next(tables), 0
    header = pa.table([[name] for name in first.column_names], names=first.column_names)
    pieces = (
        table.slice(start, step)
        for table in itertools.chain([header, first], tables)
        for step in [max(PIECE_CELLS // table.num_columns, MIN_PIECE_ROWS)]
        for start in range(0, len(table), step)
    )
    for content, n_formulas in map_in_order(lambda piece: _lines(piece, delimiter), pieces, n_threads):
        sink.write(content)
        n_guarded += n_formulas
    sink.flush()
    return n_guarded


def _write_parquet(tables: Iterator[pa.Table], sink: Any) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    # Predictions seldom repeat, so a dictionary of them only costs time.
    coded = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with ParquetWriter(sink, first.schema, use_dictionary=coded) as writer:
        for _ in map_in_order(writer.write_table, itertools.chain([first], tables), 1):
            pass


class _Unclosed:
    """Arrow closes the file that it has compressed into, but that file has yet to be synced."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.write, self.flush, self.close = file.write, file.flush, file.flush


def write_tables(tables: Iterator[pa.Table], output: Path | None, console: Console, n_threads: int) -> None:
    """The format follows the file's name. Without one, it is CSV on standard output."""
    compression = output and get_compression(output)
    suffix = get_format_suffix(output) if output else ""
    if suffix in OTHER_FORMATS or (compression and suffix in PARQUET_SUFFIXES):
        raise ValueError(f"--output {output}: the formats are .csv and .tsv, also with .gz, and .parquet.")
    n_guarded = 0
    with ExitStack() as stack:
        sink: Any = stack.enter_context(open_atomic(output)) if output else sys.stdout.buffer
        if compression:
            sink = stack.enter_context(
                pa.CompressedOutputStream(pa.PythonFile(_Unclosed(sink), "w"), compression)
            )
        if suffix in PARQUET_SUFFIXES:
            _write_parquet(tables, sink)
        else:
            n_guarded = _write_text(tables, sink, "\t" if suffix in TAB_SUFFIXES else ",", n_threads)
    if n_guarded:
        console.say(
            f"Put ' before {format_count(n_guarded, 'cell')} that a spreadsheet would run as a formula."
            " Parquet output holds them unchanged."
        )
