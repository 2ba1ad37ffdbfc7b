"""Delimited text files, whose cells are still text."""

import csv
import io
import itertools
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .base import Column, TableFile
from .column_lookup import find_columns, normalize_name
from .csv_dialect import NUMERAL, WHITESPACE, Record, detect_dialect, has_numerals, n_filled, records
from .format_options import FormatOptions
from .messages import format_count, format_list, quote_value
from .number_parser import ParseOptions, any_true, holds_any
from .prefetch import map_in_order
from .text_stream import open_text

HEAD_CHARACTERS = 1 << 18
BLOCK_CHARACTERS = 1 << 22
COLUMN_CHARACTERS = 1 << 14  # a block of a wide file has at least this many for each column
MAX_PARSERS = 16  # one thread finds the blocks, and cannot feed more
ALIGNED_ADVICE = " Whitespace separates fields here, so quote text with spaces and write NA for no value."
DELIMITER_NAMES = {"tab": "\t", r"\t": "\t"}


class TextFile(TableFile):
    typed = False

    def __init__(
        self, path: Path, form: FormatOptions, n_threads: int, wanted: Sequence[str], keep_blank_rows: bool
    ) -> None:
        super().__init__(path, form, n_threads)
        self._form, self._n_blank, self._floats_failed = form, 0, False
        self._keep_blank_rows = keep_blank_rows
        delimiter = DELIMITER_NAMES.get(form.delimiter or "", form.delimiter)
        is_character = delimiter and len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n'
        if delimiter not in (None, WHITESPACE) and not is_character:
            raise ValueError(
                "--delimiter must be one ASCII character, 'tab' or 'whitespace',"
                f" not {quote_value(delimiter)}."
            )
        with self._lines() as lines:
            head = lines.read(HEAD_CHARACTERS) + "".join(itertools.islice(lines, 3))
        layout = detect_dialect(head, delimiter, wanted, form.header is not False)
        if layout is None:
            raise ValueError(f"{path} is empty.")
        self._layout, self.names = layout, layout.names
        named_indices = [index for index, name in enumerate(self.names) if name]
        self._n_named = named_indices[-1] + 1 if named_indices else len(self.names)
        self.parse_options = ParseOptions(form, layout.delimiter, layout.rows)
        self._check_header(wanted)

    def _check_header(self, wanted: Sequence[str]) -> None:
        """A row of data that passed for the header would be lost without a word."""
        keys = set(map(normalize_name, self.names))
        unproven = not wanted or (self._layout.n_found and len(wanted) == 1 and has_numerals(wanted))
        numbered = keys - {""} <= set(map(str, range(len(self.names)))) and len(keys) == len(self.names)
        if self._form.header is None and unproven and has_numerals(self.names) and not numbered:
            raise ValueError(
                f"{self.path}, line {self._layout.header_line}: {format_list(self.names)} may be a header or"
                " a row of data. Give --header or --no-header."
            )

    def find(self, wanted: Sequence[str]) -> list[int]:
        doubtful = self._form.header is None and any(map(NUMERAL.fullmatch, self.names))
        hint = " If it has no header, give --no-header, which numbers the columns from 0."
        hint = hint if doubtful else ""
        if self._layout.delimiter == WHITESPACE:
            hint += ALIGNED_ADVICE
        return find_columns(wanted, self.names, self.path, hint)

    @contextmanager
    def _lines(self) -> Iterator[io.TextIOWrapper]:
        try:
            with open_text(self.path, self._form.encoding) as lines:
                yield lines
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {error.args[1]:,}: a quoted field is not closed where it should be"
                f' ({error.args[0]}). Within quotes, write " as "".'
            ) from None

    def _records(self) -> Iterator[Record]:
        """Yield the rows of the table, each as wide as the header."""
        first, width = self._layout.first_line, len(self.names)
        n_named = self._n_named
        advice = ALIGNED_ADVICE if self._layout.delimiter == WHITESPACE else ""
        self._n_blank = 0
        with self._lines() as lines:
            body = itertools.islice(lines, first - 1, None)
            for line, cells in records(body, self._layout.delimiter, self._layout.spaced, first, strict=True):
                if not any(map(str.strip, cells)):
                    # An empty line has one empty field, so it is a row only in a table of one column.
                    if self._keep_blank_rows and max(len(cells), 1) >= n_named:
                        yield line, (cells + [""] * width)[:width]
                    else:
                        self._n_blank += len(cells) == width
                elif len(cells) == width:
                    yield line, cells
                elif len(cells) >= n_named and not n_filled(cells[n_named:]):  # only a delimiter at the end
                    yield line, (cells + [""] * width)[:width]
                else:
                    raise ValueError(
                        f"{self.path}, line {line:,}: the row has {format_count(len(cells), 'field')}, but"
                        f" line {self._layout.header_line} has {width}."
                        f" It starts with {quote_value(cells[0])}.{advice}"
                    )

    def _blocks(self) -> Iterator[str]:
        """Whole lines, from the first row on."""
        size = max(BLOCK_CHARACTERS, COLUMN_CHARACTERS * len(self.names))
        with self._lines() as lines:
            for _ in range(self._layout.first_line - 1):
                lines.readline()
            while block := lines.read(size):
                yield block + lines.readline()

    def _parsed(self, block: str, plain: Container[int]) -> pa.Table:
        """Arrow's quick reading, which raises ``ArrowInvalid`` where a closer look is needed."""
        content, places = block.encode(), range(len(self.names))
        delimiter = self._layout.delimiter
        if delimiter == WHITESPACE:
            content = _collapse_whitespace(content)
            delimiter = " "
        floats = [] if self._floats_failed else [place for place in places if place in plain]
        types = dict.fromkeys(map(str, places), pa.string()) | dict.fromkeys(map(str, floats), pa.float64())
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(column_names=list(types), block_size=len(content), use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    ignore_empty_lines=self._n_named > 1 or not self._keep_blank_rows,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            if not floats:
                raise
            self._floats_failed = True
            return self._parsed(block, ())
        # A block may end within quotes, and Arrow lets a quote that is never closed swallow later rows.
        texts = (column for column in table.columns if column.type == pa.string())
        if b'"' in content and any(holds_any(column, b"\r\n") for column in texts):
            raise pa.ArrowInvalid
        return table

    def batches(self, places: Sequence[int], plain: Container[int] = ()) -> Iterator[list[Column]]:
        n_done = self._n_blank = 0
        n_parsers = min(self.n_threads, MAX_PARSERS)
        try:
            if self._layout.spaced:
                raise pa.ArrowInvalid
            for table in map_in_order(lambda block: self._parsed(block, plain), self._blocks(), n_parsers):
                filled = table if self._keep_blank_rows else _filled_rows(table)
                self._n_blank += len(table) - len(filled)
                n_done += len(filled)
                yield from ([batch.column(place) for place in places] for batch in filled.to_batches())
        except pa.ArrowInvalid:
            rest = (cells for _, cells in itertools.islice(self._records(), n_done, None))
            while rows := list(itertools.islice(rest, self.batch_rows // 4)):
                n_done += len(rows)
                yield [pa.array([row[place] or None for row in rows], pa.string()) for place in places]
        if not n_done:
            yield [pa.array([], pa.string()) for _ in places]

    def locate(self, place: int, row: int) -> str:
        line, _ = next(itertools.islice(self._records(), row, None))
        return f"{self.path}, line {line:,}, column {quote_value(self.names[place])}"

    def remarks(self) -> list[str]:
        layout = self._layout
        n_skipped = min(layout.header_line, layout.first_line) - 1
        separator = layout.delimiter if layout.delimiter == WHITESPACE else quote_value(layout.delimiter)
        found = {
            f"{separator} between fields": layout.delimiter != "," and len(self.names) > 1,
            f"skipped {format_count(n_skipped, 'line')} above the table": n_skipped,
            f"skipped {format_count(self._n_blank, 'blank row')}": self._n_blank,
        }
        return [remark for remark, applies in found.items() if applies] + sorted(self.parse_options.seen)


def _collapse_whitespace(content: bytes) -> bytes:
    """Leave one space between fields. Raise ``ArrowInvalid`` if quotes make some whitespace significant."""
    if b'"' in content:
        raise pa.ArrowInvalid
    lines = content.replace("\N{NO-BREAK SPACE}".encode(), b" ").splitlines()
    return b"".join(b" ".join(line.split()) + b"\n" for line in lines)


def _filled_rows(table: pa.Table) -> pa.Table:
    blank: Any = pa.scalar(True)
    for column in table.columns:
        is_text = column.type == pa.string()
        blank = pc.and_(blank, pc.fill_null(pc.utf8_is_space(column), True) if is_text else column.is_null())
        if not any_true(blank):
            return table
    return table.filter(pc.invert(blank))
