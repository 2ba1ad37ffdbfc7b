"""Formats values from a user's file for error messages and reports."""

from collections.abc import Iterable
from typing import Any

MAX_LISTED_VALUES = 8
MAX_VALUE_LENGTH = 60


def quote_value(value: Any) -> str:
    """Return ``value`` as one quoted line, with control characters escaped and long text truncated."""
    text = str(value)
    ellipsis = "..." if len(text) > MAX_VALUE_LENGTH else ""
    return repr(text[:MAX_VALUE_LENGTH]) + ellipsis


def format_list(values: Iterable[Any]) -> str:
    """Return the first ``values``, quoted, followed by the number omitted."""
    values = list(values)
    text = ", ".join(map(quote_value, values[:MAX_LISTED_VALUES]))
    omitted_count = len(values) - MAX_LISTED_VALUES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_count(count: int, noun: str) -> str:
    """Return ``count`` with ``noun`` in the singular or plural, such as "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
