"""Turns the text of cells into dates, times of day and durations."""

import datetime
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .messages import quote_value
from .number_parser import SAMPLE_CELLS, CellError, ParseOptions, mask_nulls, matches, raise_on_invalid
from .period_parser import ANY_PERIOD, expand_periods
from .time_parser import TIME_OF_DAY, parse_times

ZONE = r" ?(z|utc|[+-]\d\d(:?\d\d)?)"
ISO_TIME = r"[ t]\d\d:\d\d(:\d\d(\.\d+)?)?"
ISO_DATE = rf"\d{{4}}-\d\d-\d\d({ISO_TIME}({ZONE})?)?"
# The readings of each other shape of date.
DATE_FORMATS = {
    r"\d{4}-\d\d?-\d\d?": ["%Y-%m-%d"],
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d{4}\.\d\d\.\d\d": ["%Y.%m.%d"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d\.\d\d\.\d\d": ["%d.%m.%y"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?/\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d? [a-z]{3,9} \d{4}": ["%d %b %Y"],
    r"\d\d?-[a-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?-[a-z]{3}-\d\d": ["%d-%b-%y"],
    r"[a-z]{3,9} \d\d?, \d{4}": ["%b %d, %Y"],
    r"[a-z]{3,9}, [a-z]{3,9} \d\d?, \d{4}": ["%a, %b %d, %Y"],
    r"[a-z]{3,9}, \d\d? [a-z]{3,9} \d{4}": ["%a, %d %b %Y"],
}
TIME = r"((,? |t)\d\d?:\d\d.*)?"
CLOCKS = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]
TIME_FORMATS = ["", *(gap + clock for gap in (" ", ", ") for clock in CLOCKS)]
ANY_DATE = f"({'|'.join(DATE_FORMATS)}){TIME}"
DURATION = re.compile(r"(?:(-?\d{1,7}) days?,? ?\+?)?(?:(\d{1,7}):(\d\d)(?::(\d\d(?:\.\d+)?))?)?")
# No time of day looks like these. pandas leaves out the clock if all of a column is whole days.
WITH_DAYS = r"-?\d{1,7} (days|days?,? \+?\d+:\d\d:\d\d(\.\d+)?)"
# Elapsed times, which may exceed a day. In a column of both forms, 45:30 would be minutes and seconds.
ELAPSED_FORMS = (r"\d{1,7}:[0-5]\d", r"\d{1,7}:[0-5]\d:[0-5]\d(\.\d+)?")
FIRST_AMBIGUOUS_YEAR = 2050  # of those written with two digits
MICROSECONDS = pa.timestamp("us")


def _iso_dates(cells: Any) -> Any:
    """Arrow reads times with a zone and times without one only apart. Six decimals are kept."""
    tidy = pc.replace_substring_regex(pc.ascii_upper(cells), r"(\.\d{6})\d+", r"\1")
    for old, new in (("UTC", "Z"), (" Z", "Z"), (" +", "+"), (" -", "-")):
        tidy = pc.replace_substring(tidy, old, new)
    zoned = matches(tidy, f".*{ISO_TIME}{ZONE}")
    try:
        universal = mask_nulls(tidy, pc.invert(zoned)).cast(pa.timestamp("us", "UTC"))
        return pc.coalesce(mask_nulls(tidy, zoned).cast(MICROSECONDS), universal.cast(MICROSECONDS))
    except pa.ArrowInvalid:  # which does not say where
        for row, cell in enumerate(tidy.to_pylist()):
            try:
                datetime.datetime.fromisoformat(cell or "2000-01-01")
            except ValueError as error:
                raise CellError(row, f"{quote_value(cells[row])} is not a date: {error}.") from None
        raise


def _parsed(cells: Any, form: str) -> Any:
    """Parse with ``strptime``. A value that does not match, or is not a calendar date, becomes null."""
    return pc.strptime(cells, form, "us", error_is_null=True).cast(MICROSECONDS)


def _parse_with_any_time(cells: Any, date_format: str) -> Any:
    """As ``_parsed``, with any time of day."""
    dates = pa.nulls(len(cells), MICROSECONDS)
    for time_format in TIME_FORMATS:
        dates = pc.coalesce(dates, _parsed(cells, date_format + time_format))
        if dates.null_count == cells.null_count:
            break
    return dates


def look_like_dates(cells: Any, parse_options: ParseOptions) -> Any:
    looks, given = matches(cells, f"{ANY_DATE}|{ANY_PERIOD}"), parse_options.form.date_format
    return pc.or_(looks, pc.is_valid(_parse_with_any_time(cells, given))) if given else looks


def _refuse_ambiguous_centuries(cells: Any, dates: Any, date_format: str) -> None:
    """strptime reads 68 as 2068 and 69 as 1969, which would scramble the order of dates of birth."""
    complaint = (
        "may be in the 1900s or the 2000s. Save the years with four digits, or give"
        f" --date-format '{date_format}' to read them as 1969 to 2068."
    )
    raise_on_invalid(cells, pc.greater_equal(pc.year(dates), FIRST_AMBIGUOUS_YEAR), complaint)


class DateReader:
    """Reads one column. Whether the day or the month comes first holds from one batch to the next."""

    def __init__(self, parse_options: ParseOptions, advice: str = "") -> None:
        self._parse_options, self._advice = parse_options, advice
        self._formats: list[str] = []
        self._shape = ".*"

    def _choose_formats(self, cells: Any) -> None:
        sample, given = cells.drop_null()[:SAMPLE_CELLS], self._parse_options.form.date_format
        if given and _parse_with_any_time(sample, given).null_count < len(sample):
            # %Y would read 24 as the year 24.
            self._shape, self._formats = r".*\d{4}.*" if "%Y" in given else ".*", [given]
        else:
            shape = max(DATE_FORMATS, key=lambda shape: pc.sum(matches(sample, shape + TIME)).as_py())
            self._shape, self._formats = shape + TIME, DATE_FORMATS[shape]

    def _other_dates(self, cells: Any) -> Any:
        if not self._formats:
            self._choose_formats(cells)
        shaped = mask_nulls(cells, pc.invert(matches(cells, self._shape)))
        readings = {each: _parse_with_any_time(shaped, each) for each in self._formats}
        fewest = min(dates.null_count for dates in readings.values())
        self._formats = first, *others = [each for each in readings if readings[each].null_count == fewest]
        dates = readings[first]
        complaint = f"is not a date of the form {first}. Correct it, or give --date-format.{self._advice}"
        raise_on_invalid(cells, pc.and_(pc.is_null(dates), pc.is_valid(cells)), complaint)
        for other in others:
            choices = f"--date-format {first} or --date-format {other}"
            differs = pc.not_equal(dates, readings[other])
            raise_on_invalid(cells, differs, f"may start with the day or the month. Give {choices}.")
        if "%y" in first and first != self._parse_options.form.date_format:
            _refuse_ambiguous_centuries(cells, dates, first)
        if not others:
            self._parse_options.seen.add(f"dates as {first}")
        return dates

    def __call__(self, text: Any) -> Any:
        cells = self._parse_options.quantities(text)
        is_iso = matches(cells, ISO_DATE)
        if not pc.all(is_iso, min_count=0).as_py():
            cells = expand_periods(cells)
            is_iso = matches(cells, ISO_DATE)
        dates, others = _iso_dates(mask_nulls(cells, pc.invert(is_iso))), mask_nulls(cells, is_iso)
        return dates if others.null_count == len(others) else pc.coalesce(dates, self._other_dates(others))


def read_times(text: Any, parse_options: ParseOptions, advice: str = "") -> Any:
    cells = parse_options.quantities(text)
    complaint = f"is not a time of day such as 13:45, 13:45:30 or 1:45 PM.{advice}"
    raise_on_invalid(cells, pc.invert(matches(cells, TIME_OF_DAY)), complaint)
    return parse_times(cells)


def read_durations(text: Any, parse_options: ParseOptions) -> Any:
    """As pandas and Python write them: ``2 days 03:00:00``."""
    microseconds: list[int | None] = []
    for row, cell in enumerate(parse_options.quantities(text).to_pylist()):
        if cell is None:
            microseconds.append(None)
        elif parts := DURATION.fullmatch(cell):
            days, hours, minutes, seconds = parts.groups("0")
            whole = 60 * (60 * (24 * int(days) + int(hours)) + int(minutes))
            microseconds.append(whole * 10**6 + round(float(seconds) * 1e6))
        else:
            raise CellError(row, f"{quote_value(cell)} is not a duration such as '2 days 03:00:00'.")
    return pa.array(microseconds, pa.duration("us"))
