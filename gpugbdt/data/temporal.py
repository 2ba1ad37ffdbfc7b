"""Dates, periods, durations and times of day as seconds, and as text."""

import datetime
import decimal
import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

DATE = "date"  # seconds since 1970 in UTC
DURATION = "duration"
TIME = "time"  # seconds since midnight
TEMPORAL_KINDS = (DATE, DURATION, TIME)

SECONDS_PER_MINUTE = 60
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86400
DAYS_PER_WEEK = 7
BUSINESS_DAYS_PER_WEEK = 5
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0
WEEK_ZERO_START = -10  # in days since 1970: the start of ordinal 0 for weeks that end on Sunday
MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAY_NAMES = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# The keys are pandas' frequency codes. Parquet files written by pandas 1 and 2 have the second spellings.
MONTHS_PER_PERIOD = {"Y": 12, "A": 12, "Q": 3, "M": 1}
NUMPY_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
NUMPY_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}
MISSING_ORDINAL = np.iinfo(np.int64).min  # NaT

CLOCK = r"(?P<hours>\d{1,7}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d)(?:\.(?P<fraction>\d{1,24}))?)?"
ZONE = r"(?:Z|UTC|(?P<zone_sign>[+-])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>\d\d))?)"
TEXT_PATTERNS = {
    DATE: re.compile(rf"(?P<date>\d{{4}}-\d\d(?:-\d\d)?)(?:[T ]{CLOCK} ?{ZONE}?)?", re.ASCII),
    DURATION: re.compile(rf"(?=.)(?:(?P<days>-?\d{{1,9}}) days?,? ?\+?)?(?:{CLOCK})?", re.ASCII),
    TIME: re.compile(rf"{CLOCK}{ZONE}?", re.ASCII),
}


@dataclass(frozen=True)
class TemporalValue:
    """A value of a typed temporal column that is used as a category."""

    kind: str
    seconds: float
    period_frequency: str | None = field(default=None, compare=False)
    period_ordinal: int = field(default=0, compare=False)

    def __str__(self) -> str:
        if self.period_frequency is not None:
            try:
                import pandas as pd
            except ImportError:
                return format_seconds(self.kind, self.seconds)
            return str(pd.Period(ordinal=self.period_ordinal, freq=self.period_frequency))
        return format_seconds(self.kind, self.seconds)


def is_period(value: Any) -> bool:
    """Return whether ``value`` is a ``pandas.Period``, without importing pandas."""
    return type(value).__name__ == "Period" and hasattr(value, "ordinal")


def convert_array_to_seconds(values: np.ndarray) -> np.ndarray:
    """Convert datetime64 or timedelta64 ``values``. Equal values give the same float in every unit."""
    whole = values.astype(f"{values.dtype.kind}8[s]")
    return whole.view(np.int64) + (values - whole) / np.timedelta64(1, "s")


def convert_periods_to_seconds(ordinals: np.ndarray, frequency: str) -> np.ndarray:
    """Return the start of each period, from pandas' int64 ``ordinals`` and ``frequency`` code."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit in MONTHS_PER_PERIOD:
        fiscal_offset = MONTH_NAMES.index(anchor or "DEC") + 1 - len(MONTH_NAMES)
        starts = (ordinals * MONTHS_PER_PERIOD[unit] + fiscal_offset).view("M8[M]")
    elif unit == "W":
        first_day = WEEK_ZERO_START + WEEKDAY_NAMES.index(anchor or "SUN")
        starts = (ordinals * DAYS_PER_WEEK + first_day).view("M8[D]")
    elif unit == "B":
        weeks, weekdays = np.divmod(ordinals + EPOCH_WEEKDAY, BUSINESS_DAYS_PER_WEEK)
        starts = (weeks * DAYS_PER_WEEK + weekdays - EPOCH_WEEKDAY).view("M8[D]")
    elif unit in NUMPY_UNITS:
        starts = ordinals.astype(f"M8[{NUMPY_UNITS[unit]}]")
    else:
        raise ValueError(f"The period frequency {frequency!r} is not supported. Convert it to timestamps.")
    starts[ordinals == MISSING_ORDINAL] = "NaT"
    return convert_array_to_seconds(starts)


def convert_value_to_seconds(value: Any) -> float:
    """Convert one date, period, duration or time of day of any library."""
    if isinstance(value, TemporalValue):
        return value.seconds
    if is_period(value):
        return float(convert_periods_to_seconds(np.array([value.ordinal], np.int64), value.freqstr)[0])
    if isinstance(value, datetime.time):
        elapsed = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
        elapsed -= value.utcoffset() or datetime.timedelta()
        value = elapsed % datetime.timedelta(days=1)
    if getattr(value, "tzinfo", None):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if hasattr(value, "to_numpy"):  # keeps pandas' nanoseconds
        value = value.to_numpy()
    is_duration = isinstance(value, datetime.timedelta | np.timedelta64)
    scalar = np.timedelta64(value) if is_duration else np.datetime64(value)
    return float(convert_array_to_seconds(np.array([scalar]))[0])


def format_seconds(kind: str, seconds: float) -> str:
    """Format a date or a time of day in ISO 8601, and a duration as its number of seconds.

    A date at midnight has no time part, and a fraction has the fewest digits that identify ``seconds``.
    """
    if kind == DURATION:
        return repr(seconds + 0.0).removesuffix(".0")
    whole = math.floor(seconds)
    fraction = f"{decimal.Decimal(repr(seconds)) - whole:f}"[1:] if whole != seconds else ""
    text = f"{np.datetime64(whole, 's')}{fraction}"
    return text.partition("T")[2] if kind == TIME else text.removesuffix("T00:00:00")


def parse_seconds(kind: str, text: str) -> float | None:
    """Parse ``text`` as ISO 8601, or as Python or pandas print a value of ``kind``. Return None otherwise."""
    match = TEXT_PATTERNS[kind].fullmatch(text.strip())
    if match is None:
        return None
    parts = match.groupdict("0")

    def sum_clock_fields(prefix: str) -> int:
        hours = int(parts.get(f"{prefix}hours", 0))
        return hours * SECONDS_PER_HOUR + int(parts.get(f"{prefix}minutes", 0)) * SECONDS_PER_MINUTE

    zone_offset = sum_clock_fields("zone_") * (-1 if parts.get("zone_sign") == "-" else 1)
    whole = sum_clock_fields("") + int(parts["seconds"]) - zone_offset
    if kind == DURATION:
        whole += int(parts["days"]) * SECONDS_PER_DAY
    elif sum_clock_fields("") >= SECONDS_PER_DAY:
        return None
    elif kind == TIME:
        whole %= SECONDS_PER_DAY
    else:
        try:
            whole += int(np.datetime64(parts["date"], "s").astype(np.int64))
        except ValueError:  # the month or the day is out of range
            return None
    return whole + float(f"0.{parts['fraction']}")
