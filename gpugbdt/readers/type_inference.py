"""Decides what a column of text holds, and reads a column as the kind that a model knows it by."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import CATEGORY, NUMBER
from ..data.temporal import DATE, DURATION, TIME
from .date_parser import ELAPSED_FORMS, WITH_DAYS, DateReader, look_like_dates, read_durations, read_times
from .messages import format_count, quote_value
from .number_parser import (
    ANY_NUMBER,
    BOOLEAN,
    SAMPLE_CELLS,
    NumberReader,
    ParseOptions,
    any_true,
    holds_any,
    matches,
    raise_on_invalid,
)
from .period_parser import MONTH_NAME, are_seasons
from .time_parser import TIME_OF_DAY

CODE = r"0\d+"
CURRENCY = r"[\p{Sc}%]"
WITH_SYMBOL = rf"[(+-]?{CURRENCY}\s?\(?{ANY_NUMBER}\)?|\(?{ANY_NUMBER}[\s\p{{Zs}}]?{CURRENCY}\)?"
UNIT = r"[\s\p{Zs}]?[\pL°][\pL\pN/°]{0,7}"
# As accountants and laboratories write: (1.5), 1.5-, <1.5 and EUR 1.50.
WITH_SIGN = rf"\({ANY_NUMBER}\)|{ANY_NUMBER}-|[<>≤≥~]=? ?{ANY_NUMBER}|[a-z]{{3}} -?[\d.,']+[.,]\d\d"
MONTH_AND_NUMBER = rf"{MONTH_NAME}-\d\d"  # as Excel shows a month
FEW_WORDS = 3
MOST_CELLS = 0.9
MANY_AMOUNTS = 20
AS_CATEGORIES = " If the column holds categories, name it with --categorical."

Reader = Callable[[Any], Any]


def is_text(column: Any) -> bool:
    kind = get_value_type(column)
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _is_dominant_type(fits: Any, counts: Any) -> bool:
    """Whether the values that do not fit are strays, and not a sign that the column holds categories."""
    n_fitting, n_others = fits.true_count, fits.false_count
    share = (pc.sum(counts.filter(fits)).as_py() or 0) / pc.sum(counts).as_py()
    return share >= MOST_CELLS or (n_others <= FEW_WORDS and (n_fitting > n_others or share > 0.5))


def _refuse_amounts(text: Any, values: Any, counts: Any) -> None:
    """Numbers with more in their cells would make poor categories. A few may be bands, such as <30."""

    def check(amounts: Any, complaint: str) -> None:
        if any_true(amounts) and _is_dominant_type(pc.or_(amounts, matches(values, ANY_NUMBER)), counts):
            bad = pc.is_in(pc.utf8_trim_whitespace(text), values.filter(amounts))
            raise_on_invalid(text, bad, f"{complaint}. Save the column as plain numbers.{AS_CATEGORIES}")

    check(matches(values, WITH_SYMBOL), "has a unit")
    if len(values) > MANY_AMOUNTS:
        check(matches(values, WITH_SIGN), "is not a plain number")
        amounts = matches(values, ANY_NUMBER + UNIT)
        units = pc.replace_substring_regex(values.filter(amounts), r"^[^\pL°]*", "")
        if len(units.unique()) == 1 or holds_any(values.filter(amounts), b".,"):  # and not seats, 12A and 12B
            check(amounts, "has a unit")


def _tally(cells: Any, clean: Reader) -> tuple[Any, Any]:
    """The distinct values that are left after cleaning, and how often each occurs."""
    distinct = pc.value_counts(cells)
    values = clean(distinct.field("values"))
    return values.drop_null(), distinct.field("counts").filter(values.is_valid())


def _are_codes(values: Any) -> bool:
    numerals = values.filter(matches(values, ANY_NUMBER))
    return any_true(matches(numerals, CODE)) and not holds_any(numerals, b".,")


def _is_plain(text: Any, parse_options: ParseOptions) -> bool:
    """Whether the first cells are numbers, and no cell is a code. Most columns are settled by this."""
    sample = parse_options.quantities(text[:SAMPLE_CELLS])
    if not pc.all(matches(sample, ANY_NUMBER)).as_py():
        return False
    if (
        parse_options.form.date_format and pc.all(look_like_dates(sample, parse_options)).as_py()
    ):  # as for %Y%m%d
        return False
    if holds_any(sample, b".,"):
        return True
    padded = text.filter(pc.starts_with(pc.ascii_ltrim(text, " "), "0"))
    return not any_true(matches(pc.utf8_trim_whitespace(padded.unique()), CODE))


def _infer_temporal(
    text: Any, values: Any, counts: Any, parse_options: ParseOptions, advice: str
) -> tuple[str, Any] | None:
    """Return the kind and the values of a column of dates, times of day or durations, and otherwise None."""
    if _is_dominant_type(look_like_dates(values, parse_options), counts) and not are_seasons(values):
        return DATE, DateReader(parse_options, advice)(text)
    if pc.all(matches(values, MONTH_AND_NUMBER)).as_py():
        complaint = f"may end with a year or a day. Give --date-format %b-%y or --date-format %b-%d.{advice}"
        raise_on_invalid(text, pc.is_valid(parse_options.quantities(text)), complaint)
    are_times = matches(values, TIME_OF_DAY)
    is_duration = any(pc.all(matches(values, form)).as_py() for form in (WITH_DAYS, *ELAPSED_FORMS))
    if is_duration and are_times.false_count:
        return DURATION, read_durations(text, parse_options)
    if _is_dominant_type(are_times, counts):
        return TIME, read_times(text, parse_options, advice)
    return None


def infer_column(text: Any, parse_options: ParseOptions, advice: str = AS_CATEGORIES) -> tuple[str, Any]:
    """A column's kind and values. One stray word among numbers or dates is an error."""
    numbers = NumberReader(parse_options, advice)
    if _is_plain(text, parse_options) and (values := numbers.quick(text)) is not None:
        return NUMBER, values
    values, counts = _tally(text, parse_options.quantities)
    if not len(values):
        levels = parse_options.levels(text)
        return (NUMBER, numbers(text)) if levels.null_count == len(text) else (CATEGORY, levels)
    if temporal := _infer_temporal(text, values, counts, parse_options, advice):
        return temporal
    if pc.all(matches(values, BOOLEAN)).as_py():
        return NUMBER, numbers(text)
    if not _are_codes(values) and _is_dominant_type(matches(values, ANY_NUMBER), counts):
        return NUMBER, numbers(text)
    _refuse_amounts(text, values, counts)
    return CATEGORY, parse_options.levels(text)


def get_type_warning(levels: Any, is_speculative: bool) -> str | None:
    """Why a column that is mostly numbers holds categories. Codes are in doubt only if ``is_speculative``."""
    values, counts = _tally(levels, lambda values: values)
    numerals = matches(values, ANY_NUMBER)
    if 2 * pc.sum(counts.filter(numerals), min_count=0).as_py() <= pc.sum(counts, min_count=0).as_py():
        return None
    if _are_codes(values):
        return (
            f"codes such as {quote_value(values.filter(matches(values, CODE))[0])}"
            if is_speculative
            else None
        )
    words = values.filter(pc.invert(numerals))
    return (
        f"{format_count(len(words), 'word')} among its numbers, such as {quote_value(words[0])}"
        if len(words)
        else None
    )


def make_reader(kind: str, parse_options: ParseOptions, place: int) -> Reader:
    """Reads the text of the column at a place, batch after batch."""
    if kind == NUMBER:
        return NumberReader(parse_options, mark="." if parse_options.has_point(place) else None)
    if kind == DATE:
        return DateReader(parse_options)
    if kind == DURATION:
        return lambda text: read_durations(text, parse_options)
    if kind == TIME:
        return lambda text: read_times(text, parse_options)
    return parse_options.levels


def get_type_kind(data_type: pa.DataType) -> str:
    """Return the kind of a column whose Arrow type is ``data_type``."""
    if pa.types.is_timestamp(data_type) or pa.types.is_date(data_type):
        return DATE
    if pa.types.is_duration(data_type):
        return DURATION
    if pa.types.is_time(data_type):
        return TIME
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return NUMBER if any(test(data_type) for test in tests) else CATEGORY


def get_value_type(column: Any) -> pa.DataType:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def find_case_variants(text: Any) -> list[str]:
    """Return the distinct values of ``text`` that differ from another only in letter case, in groups."""
    values = text.unique().drop_null()
    keys = pc.utf8_lower(values)
    key_counts = pc.value_counts(keys)
    shared_keys = key_counts.field("values").filter(pc.greater(key_counts.field("counts"), 1))
    variants = values.filter(pc.is_in(keys, shared_keys)).to_pylist()
    return sorted(variants, key=lambda value: (value.lower(), value))
