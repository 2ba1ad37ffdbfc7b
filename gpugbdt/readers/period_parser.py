"""Recognizes months, quarters and weeks in text, and rewrites each as its first day."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_YEAR = r"((?:1[7-9]|2[0-2])\d\d)"
MONTH_NAME = (
    "(jan|january|feb|february|mar|march|apr|april|may|jun|june|jul|july|aug|august|sep|september"
    "|oct|october|nov|november|dec|december)"
)
_QUARTER_STARTS = {1: "01-01", 2: "04-01", 3: "07-01", 4: "10-01"}
# Each pattern, with the replacement that spells the period's first day.
FIRST_DAYS = {
    rf"{_YEAR}[-/m](0[1-9]|1[0-2])": r"\1-\2-01",
    rf"{_YEAR}[-/m]([1-9])": r"\1-0\2-01",
    rf"(0[1-9]|1[0-2])[-/]{_YEAR}": r"\2-\1-01",
    rf"([1-9])[-/]{_YEAR}": r"\2-0\1-01",
    rf"{MONTH_NAME}[ -]{_YEAR}": r"1 \1 \2",
    rf"{_YEAR}[ -]{MONTH_NAME}": r"1 \2 \1",
    **{rf"{_YEAR}[ -]?q{quarter}": rf"\1-{start}" for quarter, start in _QUARTER_STARTS.items()},
    **{rf"q{quarter}[ /-]{_YEAR}": rf"\1-{start}" for quarter, start in _QUARTER_STARTS.items()},
    r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d": r"\1",  # a week, as pandas writes it
}
ANY_PERIOD = "|".join(FIRST_DAYS)
SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")
YEARS_PER_CENTURY = 100


def expand_periods(text: pa.Array) -> pa.Array:
    """Replace each period in ``text`` with its first day, and leave other values unchanged."""
    if not pc.any(pc.match_substring_regex(text, f"(?i)^({ANY_PERIOD})$")).as_py():
        return text
    values = text.unique()
    expanded = values
    for pattern, replacement in FIRST_DAYS.items():
        expanded = pc.replace_substring_regex(expanded, f"(?i)^{pattern}$", replacement)
    return pc.take(expanded, pc.index_in(text, values))


def are_seasons(values: pa.Array) -> bool:
    """Whether every value names two consecutive years, as 2008-09 does, and so is not a month."""
    seasons = (SEASON.fullmatch(value.as_py()) for value in values)
    return len(values) > 1 and all(
        season and (int(season[1]) + 1) % YEARS_PER_CENTURY == int(season[2]) for season in seasons
    )
