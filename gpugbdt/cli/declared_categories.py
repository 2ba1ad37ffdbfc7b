"""Gives the text of a ``--categorical`` column the type that it would have in Parquet.

A category is identified by its value, so 1.50 and 1.5 are one category, as are 31.01.2024 and 2024-01-31.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import CATEGORY, NUMBER
from ..readers.number_parser import CellError, ParseOptions, any_true, matches
from ..readers.type_inference import infer_column

INTEGER = r"-?(0|[1-9]\d*)"
ZERO_PADDED = r"0\d.*"


def _convert_numbers(text: Any, numbers: Any) -> Any:
    """Return ``numbers``, or None if they would lose a distinction that ``text`` makes."""
    values = text.unique().drop_null()
    if pc.all(matches(values, INTEGER)).as_py():
        try:
            return text.cast(pa.int64())
        except pa.ArrowInvalid:
            return None
    # Versions such as 1.1 and 1.10, and codes such as 038.9, are text.
    are_distinct = pc.count_distinct(numbers).as_py() == pc.count_distinct(pc.ascii_lower(values)).as_py()
    return numbers if are_distinct and not any_true(matches(values, ZERO_PADDED)) else None


def convert_declared_categories(column: Any, parse_options: ParseOptions) -> Any:
    """Return numbers, dates, times or durations if every value is one, and otherwise the cleaned text."""
    text = parse_options.levels(column)
    try:
        kind, values = infer_column(column, parse_options)
    except CellError:
        return text
    if kind == CATEGORY or values.null_count != text.null_count or text.null_count == len(text):
        return text
    values = _convert_numbers(text, values) if kind == NUMBER else values
    return text if values is None else values
