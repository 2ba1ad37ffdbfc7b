"""Matches values of any type to the levels of a categorical column."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from .columns import CATEGORY, NUMBER, format_exact_number, infer_value_type, level_name
from .temporal import (
    DATE,
    DURATION,
    TEMPORAL_KINDS,
    TemporalValue,
    convert_value_to_seconds,
    format_seconds,
    parse_seconds,
)

# The type of the training values of a categorical column is one of these two, NUMBER or a temporal kind.
TEXT = "text"
MIXED_TYPES = "mixed"  # several types, no values, or a file that did not record the type
VALUE_TYPES = (TEXT, MIXED_TYPES, NUMBER, *TEMPORAL_KINDS)

# Results of a lookup that are not the index of a level.
UNSEEN = -1  # a valid value that training did not have
INCOMPATIBLE = -2  # its type cannot be converted to the type of the levels
AMBIGUOUS = -3  # it converts to several levels

INTEGER_PATTERN = re.compile(r"[+-]?\d{1,40}", re.ASCII)
FLOAT_PATTERN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|inf)", re.ASCII)
BOOLEANS = {"false": 0, "true": 1}
FLOAT32_INTEGERS_END = 2.0**24  # from here on, several integers round to one float32
MAX_SHORT_NAME_LENGTH = 8  # a longer name of a float16 number shows that the number was rounded


def get_value_type(value: Any) -> str:
    kind = infer_value_type(value)
    return TEXT if kind == CATEGORY else kind


def collect_value_types(values: Sequence[Any]) -> set[str]:
    examples = dict(zip(map(type, values), values, strict=True))
    if TemporalValue in examples:  # one class holds every temporal kind
        return set(map(get_value_type, values))
    return set(map(get_value_type, examples.values()))


def parse_number(text: str) -> float | None:
    """Parse an integer exactly, a float or a boolean. Return None for other text."""
    text = text.strip()
    if INTEGER_PATTERN.fullmatch(text):
        return int(text)
    return float(text) if FLOAT_PATTERN.fullmatch(text) else BOOLEANS.get(text.lower())


def _convert_text_to_name(value_type: str, text: str) -> str | None:
    """Return the level name of the ``value_type`` value that ``text`` spells, or None."""
    if value_type == NUMBER:
        number = parse_number(text)
        return None if number is None else level_name(number)
    seconds = parse_seconds(value_type, text)
    return None if seconds is None else format_seconds(value_type, seconds)


def has_level_names(levels: Sequence[str], value_type: str) -> bool:
    """Return whether ``levels`` can be converted back to numbers, where ``value_type`` requires it."""
    try:
        return value_type not in (NUMBER, DURATION) or not any(map(math.isnan, map(float, levels)))
    except ValueError:
        return False


def _build_index[Key: Hashable](pairs: Iterable[tuple[Key | None, int]]) -> dict[Key, int]:
    """Map each key except None to its level index, or to AMBIGUOUS if it has several."""
    index_by_key: dict[Key, int] = {}
    for key, index in pairs:
        if key is not None:
            index_by_key[key] = AMBIGUOUS if key in index_by_key else index
    return index_by_key


def _round_to(dtype: Callable[[float], Any], number: float) -> float:
    with np.errstate(over="ignore"):
        return float(dtype(number))


class CategoryMatcher:
    """Finds the level of a value, converting the value if its type differs from the training type."""

    def __init__(self, levels: Sequence[str], index_by_name: dict[str, int], value_type: str) -> None:
        self._levels = levels
        self._index_by_name = index_by_name
        self._value_type = value_type
        self._index_by_type = {value_type: index_by_name}
        self._index_by_width: dict[type, dict[float, int]] = {}
        self._has_float16_levels: bool | None = None

    def find_index(self, value: Any) -> int:
        """Return the index of the level of a non-missing ``value``, or UNSEEN, INCOMPATIBLE or AMBIGUOUS."""
        if not self._levels:
            return UNSEEN
        if type(value) is str:
            return self._find_text(value)
        if type(value) is int and self._value_type == NUMBER:
            return self._index_by_name.get(level_name(value), UNSEEN)
        value_type = get_value_type(value)
        if value_type == TEXT:
            return self._find_text(level_name(value))
        is_rounded_integer = type(value) is np.float32 and abs(value) >= FLOAT32_INTEGERS_END
        if is_rounded_integer and self._get_rounded_index(np.float32).get(float(value)) == AMBIGUOUS:
            return AMBIGUOUS
        if self._value_type in (TEXT, MIXED_TYPES):
            for name in self._list_spellings(value, value_type):
                if name in self._index_by_name:
                    return self._index_by_name[name]
        elif self._value_type != value_type:
            return INCOMPATIBLE
        index_by_name = self._get_typed_index(value_type)
        if not index_by_name:
            may_be_seconds = self._value_type == MIXED_TYPES and value_type in (DATE, DURATION)
            return UNSEEN if may_be_seconds and self._get_typed_index(NUMBER) else INCOMPATIBLE
        index = index_by_name.get(level_name(value), UNSEEN)
        if index == UNSEEN and isinstance(value, float | np.floating):
            return self._find_rounded_float(value)
        return index

    def _find_text(self, text: str) -> int:
        index = self._index_by_name.get(text, UNSEEN)
        if index != UNSEEN or self._value_type in (TEXT, MIXED_TYPES):
            return index
        name = _convert_text_to_name(self._value_type, text)
        return INCOMPATIBLE if name is None else self._index_by_name.get(name, UNSEEN)

    def _list_spellings(self, value: Any, value_type: str) -> list[str]:
        """Return the texts that identify ``value`` without parsing any level, most specific first."""
        if value_type == NUMBER:
            return [format_exact_number(value)]
        spellings = [] if value_type == DURATION and type(value) is TemporalValue else [str(value)]
        if self._value_type == MIXED_TYPES and value_type in (DATE, DURATION):
            # Format 1 named the values of a datetime64 or timedelta64 column by their seconds.
            spellings.append(format_exact_number(convert_value_to_seconds(value)))
        return spellings if value_type == DURATION else [*spellings, level_name(value)]

    def _get_typed_index(self, value_type: str) -> dict[str, int]:
        """Return the levels that spell a value of ``value_type``, by the level name of that value."""
        if value_type not in self._index_by_type:
            self._index_by_type[value_type] = _build_index(
                (_convert_text_to_name(value_type, level), index) for index, level in enumerate(self._levels)
            )
        return self._index_by_type[value_type]

    def _get_rounded_index(self, dtype: type) -> dict[float, int]:
        if dtype not in self._index_by_width:
            self._index_by_width[dtype] = _build_index(
                (_round_to(dtype, float(name)), index)
                for name, index in self._get_typed_index(NUMBER).items()
            )
        return self._index_by_width[dtype]

    def has_float16_levels(self) -> bool:
        """Return whether the numeric levels are the result of rounding to float16."""
        if self._has_float16_levels is None:
            names = self._get_typed_index(NUMBER)
            are_exact = all(
                _round_to(np.float16, float(name)) == _round_to(np.float32, float(name)) for name in names
            )
            self._has_float16_levels = are_exact and any(len(name) > MAX_SHORT_NAME_LENGTH for name in names)
        return self._has_float16_levels

    def _find_rounded_float(self, value: float | np.floating) -> int:
        """Match a float to a level when one of the two was rounded to a narrower type."""
        number = float(value)
        is_narrow = isinstance(value, np.float32 | np.float16)
        if not math.isfinite(number):
            return UNSEEN
        if number.is_integer() and not (is_narrow and np.spacing(np.abs(value)) > 1):
            return UNSEEN  # an ID must not match its neighbor
        single = _round_to(np.float32, number)
        if isinstance(value, np.float16):
            index = self._get_rounded_index(np.float16).get(number, UNSEEN)
        elif single == number:
            index = self._get_rounded_index(np.float32).get(single, UNSEEN)
        elif single.is_integer():
            index = UNSEEN
        else:
            index = self._get_typed_index(NUMBER).get(level_name(single), UNSEEN)
        if index == UNSEEN and self.has_float16_levels():
            return self._get_rounded_index(np.float16).get(_round_to(np.float16, number), UNSEEN)
        return index
