"""Finds the table in a text file: its delimiter, and its header below any title."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from .column_lookup import normalize_name

DELIMITERS = "\t;|,"  # a tie goes to the earlier, since commas also occur within numbers and names
WHITESPACE = "whitespace"  # in place of a delimiter: any run of spaces and tabs
ALIGNED_NUMBERS = re.compile(r"\d {2,}[+-]?[.,]?\d")
EXCEL_HINT = "sep="
MAX_TITLE_ROWS = 50
SAMPLE_ROWS = 300
NUMERAL = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")

Record = tuple[int, list[str]]  # the line on which a row starts, counted from 1, and its cells


@dataclass
class CsvDialect:
    delimiter: str
    spaced: bool  # there are spaces before opening quotes
    names: list[str]
    header_line: int  # or the first row's, if there is no header
    first_line: int  # the data start here
    rows: list[list[str]]  # the first few
    n_found: int  # of the wanted names
    n_regular: int  # rows of the commonest width, unless there is only one column


def records(
    lines: Iterable[str], delimiter: str, spaced: bool, first_line: int = 1, strict: bool = False
) -> Iterator[Record]:
    """Every row, blank ones too. A ``csv.Error`` is given the row's line as its second argument."""
    csv.field_size_limit(1 << 26)
    if delimiter == WHITESPACE:
        lines = (line.replace("\t", " ").replace("\N{NO-BREAK SPACE}", " ").strip() + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=" ", skipinitialspace=True, strict=strict)
    else:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=strict)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise csv.Error(str(error), line) from None


def n_filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def has_numerals(cells: Sequence[str]) -> bool:
    return any(NUMERAL.fullmatch(cell.strip()) for cell in cells)


def _n_found(wanted: set[str], cells: Sequence[str]) -> int:
    return len(wanted.intersection(map(normalize_name, cells)))


def _find_header_index(rows: Sequence[list[str]], width: int, wanted: set[str]) -> int:
    # A spreadsheet pads a title to the table's width, so it is the filled cells that tell them apart.
    least = max(n_filled(cells) for cells in rows if len(cells) == width) // 2 + 1
    top = rows[: MAX_TITLE_ROWS + 1]
    first_full = next(
        (i for i, cells in enumerate(top) if len(cells) == width and n_filled(cells) >= least), 0
    )
    # Words that include the names sought are a better header than that. A lone word must be the first row.
    worded = [i for i, cells in enumerate(top) if n_filled(cells) > 1 and not has_numerals(cells)]
    lone = [0] if len(top[0]) == len(wanted) == 1 else []
    place = max([first_full, *worded, *lone], key=lambda i: _n_found(wanted, top[i]))
    is_data = not _n_found(wanted, top[place]) and has_numerals(top[place])
    # A header of the wrong width must lead to an error, and not be skipped as a title.
    return place - 1 if is_data and place - 1 in worded and n_filled(top[place - 1]) >= least else place


def _layout(head: str, delimiter: str, wanted: set[str], has_header: bool) -> CsvDialect | None:
    spaced = delimiter != " " and f'{delimiter} "' in head.replace('""', "")
    filled = (
        (line, cells)
        for line, cells in records(io.StringIO(head, newline=""), delimiter, spaced)
        if n_filled(cells) and not (line == 1 and cells[0].lower().startswith(EXCEL_HINT))
    )
    if not (sample := list(itertools.islice(filled, SAMPLE_ROWS))):
        return None
    rows = [cells for _, cells in sample]
    n_regular, width = max((count, width) for width, count in Counter(map(len, rows)).items())
    if has_header:
        place = _find_header_index(rows, width, wanted)
        line, cells = sample[place]
        names, n_found = [cell.strip() for cell in cells], _n_found(wanted, cells)
        first_line = line + 1 + len(re.findall(r"\r\n?|\n", "\0".join(cells)))
    else:
        place = next(i for i, cells in enumerate(rows) if len(cells) == width)
        line = sample[place][0]
        # Rows of missing values may come first.
        first_line = line if place or head.lower().startswith(EXCEL_HINT) else 1
        names, n_found = list(map(str, range(width))), 0
    body = rows[place + has_header :]
    return CsvDialect(delimiter, spaced, names, line, first_line, body, n_found, n_regular * (len(names) > 1))


def _has_tab_padding(layout: CsvDialect) -> bool:
    return layout.delimiter == "\t" and "" in layout.names[1:-1]


def _is_aligned(aligned: CsvDialect, delimited: CsvDialect) -> bool:
    """Whether whitespace separates the fields. Text fields contain spaces too, so this needs evidence."""
    if aligned.n_found != delimited.n_found:
        # A name may also be one word of a title, or of a longer name in a delimited header.
        return aligned.n_found > delimited.n_found and aligned.n_regular >= delimited.n_regular
    if aligned.n_regular < max(delimited.n_regular, 1):
        return False
    if _has_tab_padding(delimited):
        return aligned.n_regular > delimited.n_regular
    if len(delimited.names) == 1:
        n_numeric_rows = sum(map(has_numerals, aligned.rows))
        return 2 * min(n_numeric_rows, aligned.n_regular) > len(aligned.rows)
    # The delimiter may be a decimal comma, or a tab in the padding.
    n_padded_rows = sum(any(map(ALIGNED_NUMBERS.search, cells)) for cells in delimited.rows)
    return 2 * n_padded_rows > len(delimited.rows)


def detect_dialect(
    head: str, delimiter: str | None, wanted: Iterable[str], has_header: bool
) -> CsvDialect | None:
    """The reading of a file's start that shows the most wanted names, and then the most regular table."""
    keys = set(map(normalize_name, wanted))
    if delimiter is not None:
        return _layout(head, delimiter, keys, has_header)
    layouts = [_layout(head, each, keys, has_header) for each in DELIMITERS]
    if None in layouts:
        return None
    delimited = max(filter(None, layouts), key=lambda layout: (layout.n_found, layout.n_regular))
    if delimited.n_found == len(keys) > 0 and not _has_tab_padding(delimited):
        return delimited
    aligned = _layout(head, WHITESPACE, keys, has_header)
    return aligned if aligned and _is_aligned(aligned, delimited) else delimited
