"""Turns the text of cells into numbers and levels, as one file spells them."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .format_options import FormatOptions
from .messages import quote_value

SAMPLE_CELLS = 200
MISSING = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", r"\N"]
# Among categories these may be levels, but they are never numbers or dates.
NO_QUANTITY = ["na", "n/a", "n.a.", "nan", "null", "none", "?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"]
GAPS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
MINUS = "\N{MINUS SIGN}"
OTHER_MARK = {".": ",", ",": "."}
MARK_NAMES = {".": "decimal point", ",": "decimal comma"}


def _number_pattern(mark: str) -> str:
    """Thousands may be grouped in threes or, as in India, in twos above the first three."""
    group = f"[{GAPS}{OTHER_MARK[mark]}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    return rf"[+{MINUS}-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)"


NUMBERS = {mark: _number_pattern(mark) for mark in OTHER_MARK}
ANY_NUMBER = f"({'|'.join(NUMBERS.values())})"
BOOLEAN = "true|false"
PLAIN_CELL = re.compile("|".join([r"-?\d+(\.\d+)?([eE][+-]?\d+)?", *map(re.escape, MISSING), ""]))
PROOF_OF_POINT = re.compile(r"-?\d+\.(\d\d?|\d{4,})")


class CellError(ValueError):
    """A cell cannot be read. Whoever knows the file puts its place before the message."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def raise_on_invalid(text: Any, bad: Any, complaint: str) -> None:
    """Raises ``CellError`` for the first bad cell, if there is one."""
    row = pc.index(pc.fill_null(bad, False), True).as_py()
    if row >= 0:
        raise CellError(row, f"{quote_value(text[row])} {complaint}")


def raise_on_nulls(values: Any, message: str) -> None:
    if values.null_count:
        raise CellError(pc.index(values.is_null(), True).as_py(), message)


def matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, f"^({pattern})$", ignore_case=True)


def any_true(flags: Any) -> bool:
    return bool(pc.any(flags).as_py())


def holds_any(text: Any, characters: bytes) -> bool:
    """Looks through all the bytes at once, which is many times faster than looking in each cell."""
    for chunk in getattr(text, "chunks", [text]):
        if len(chunk) > chunk.null_count:
            _, offsets, content = chunk.buffers()
            ends = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
            data = content[ends[0] : ends[-1]].to_pybytes()
            if any(character in data for character in characters):
                return True
    return False


def mask_nulls(text: Any, unwanted: Any) -> Any:
    return pc.if_else(unwanted, pa.scalar(None, text.type), text) if any_true(unwanted) else text


def _plain_numbers(text: Any, mark: str | None) -> Any:
    """The numbers, if all are written without ornament, and otherwise None."""
    if mark == ",":
        if holds_any(text, b"."):
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        text[:SAMPLE_CELLS].cast(pa.float64())  # Arrow goes on to the end after a failure
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _marks_shown(text: Any) -> list[str]:
    """The decimal marks that some cell proves, as 1,5 does and 1,500 does not. The commoner is first."""
    fits = {mark: matches(text, pattern) for mark, pattern in NUMBERS.items()}
    counts = {mark: pc.sum(pc.and_not(fits[mark], fits[other])).as_py() for mark, other in OTHER_MARK.items()}
    return sorted(filter(counts.get, counts), key=lambda mark: -counts[mark])


class ParseOptions:
    """What all the columns of a file share."""

    def __init__(self, form: FormatOptions, delimiter: str = ",", rows: Sequence[Sequence[str]] = ()) -> None:
        if form.decimal not in (None, *OTHER_MARK):
            raise ValueError(f"--decimal must be '.' or ',', not {quote_value(form.decimal)}.")
        if "%f" in (form.date_format or ""):
            raise ValueError(
                "--date-format has no %f. For fractions of a second, save the dates as ISO 8601."
            )
        self.form, self.delimiter, self._rows = form, delimiter, rows
        self.missing = pa.array(["", *(form.missing or MISSING)], pa.string())
        self.seen: set[str] = set()  # spellings that are worth a remark

    @functools.cached_property
    def marks(self) -> list[str]:
        """The decimal marks that the first rows prove."""
        return _marks_shown(pa.array([cell.strip() for row in self._rows for cell in row], pa.string()))

    def has_point(self, place: int) -> bool:
        """Whether a column starts as plain numbers with a decimal point. Most of a large file's text does."""
        if self.form.missing or self.form.date_format or self.form.decimal == ",":
            return False
        cells = [row[place].strip() for row in self._rows[:SAMPLE_CELLS] if place < len(row)]
        return any(map(PROOF_OF_POINT.fullmatch, cells)) and all(map(PLAIN_CELL.fullmatch, cells))

    def levels(self, text: Any) -> Any:
        """Without the spaces around a cell, in one form of Unicode, and null where it says "no value"."""
        text = pc.utf8_trim_whitespace(text)
        if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
            text = pc.utf8_normalize(text, "NFC")
        return mask_nulls(text, pc.is_in(text, self.missing))

    def quantities(self, text: Any) -> Any:
        """As ``levels``, for cells that should be numbers or dates."""
        text = self.levels(text)
        return mask_nulls(text, pc.is_in(pc.ascii_lower(text), pa.array(NO_QUANTITY)))


class NumberReader:
    """Reads one column. The decimal mark that one batch shows holds for the next."""

    def __init__(self, parse_options: ParseOptions, advice: str = "", mark: str | None = None) -> None:
        self._parse_options, self._advice, self.mark = (
            parse_options,
            advice,
            mark or parse_options.form.decimal,
        )

    def _find_mark(self, text: Any) -> str | None:
        parse_options = self._parse_options
        if not holds_any(text, b".,"):
            return None
        for cells in (text[:SAMPLE_CELLS], text):
            cells = pc.utf8_trim_whitespace(cells)
            if shown := _marks_shown(cells):
                return shown[0]
        doubtful = pc.and_(matches(cells, ANY_NUMBER), pc.match_substring_regex(cells, "[.,]"))
        if not any_true(doubtful):
            return None
        if len(parse_options.marks) == 1 and parse_options.marks != [parse_options.delimiter]:
            return parse_options.marks[0]
        # Semicolons are what programs put between fields where the comma is taken.
        usual = "," if parse_options.delimiter == ";" or parse_options.marks == [","] else "."
        unusual = pc.and_(doubtful, pc.match_substring(cells, OTHER_MARK[usual]))
        advice = "Give the decimal mark, as --decimal . or --decimal ,"
        raise_on_invalid(text, unusual, f"may have decimals or thousands. {advice}")
        return usual

    def _plain(self, text: Any) -> Any:
        self.mark = self.mark or self._find_mark(text)
        if self.mark == ",":
            self._parse_options.seen.add("decimal commas")
        return _plain_numbers(text, self.mark)

    def quick(self, text: Any) -> Any:
        """The numbers, or None if some cell is neither missing nor a number without ornament."""
        # The words that the user calls missing may be numbers, such as -999.
        numbers = None if self._parse_options.form.missing else self._plain(text)
        return self._plain(self._parse_options.quantities(text)) if numbers is None else numbers

    def __call__(self, text: Any) -> Any:
        if (numbers := self.quick(text)) is not None:
            return numbers
        mark, cells = self.mark or ".", pc.ascii_lower(self._parse_options.quantities(text))
        bad = pc.invert(matches(cells, f"{NUMBERS[mark]}|{BOOLEAN}"))
        if any_true(bad):
            complaint = f"is not a number with a {MARK_NAMES[mark]}. Correct it, or give --decimal."
            raise_on_invalid(text, pc.and_(bad, matches(cells, ANY_NUMBER)), complaint + self._advice)
            complaint = "is not a number. Correct it, or name it with --missing if it means no value."
            raise_on_invalid(text, bad, complaint + self._advice)
        if holds_any(cells, OTHER_MARK[mark].encode()):
            self._parse_options.seen.add(f"{OTHER_MARK[mark]!r} between thousands")
        cells = pc.replace_substring_regex(cells, f"[{GAPS}{OTHER_MARK[mark]}]", "")
        for old, new in ((mark, "."), (MINUS, "-"), ("true", "1"), ("false", "0")):
            cells = pc.replace_substring(cells, old, new)
        return cells.cast(pa.float64())
