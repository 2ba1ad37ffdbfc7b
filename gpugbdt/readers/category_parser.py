"""Matches a file's spelling of a category's levels to a model's."""

import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import NUMBER, level_name
from ..data.input_adapter import InputAdapter
from ..data.schema import ColumnSpec
from ..data.temporal import TEMPORAL_KINDS
from .messages import quote_value
from .number_parser import ANY_NUMBER, CellError, NumberReader, ParseOptions, any_true, mask_nulls, matches
from .type_inference import is_text, make_reader

PLAIN_INTEGER = r"[+-]?\d+"  # which a float may round
FRACTION = re.compile(r"-?(0|[1-9]\d*)(\.\d+|,\d\d?|,\d{4,})")


def _plain_level(text: str) -> str:
    """What the spellings of one level have in common. Codes keep their zeros."""
    text = unicodedata.normalize("NFC", text.strip())
    if text.lower() in ("true", "false"):
        return str(int(text.lower() == "true"))
    return level_name(float(text.replace(",", "."))) if FRACTION.fullmatch(text) else text


def convert_to_value_type(text: Any, parse_options: ParseOptions, value_type: str) -> Any:
    """Return ``text`` in a form that the library matches to categories of ``value_type``.

    Dates, times and durations are parsed. Numbers stay text, without thousands separators or decimal commas.
    """
    if value_type in TEMPORAL_KINDS:
        return make_reader(value_type, parse_options, 0)(text)
    text = parse_options.levels(text)
    if value_type != NUMBER:
        return text
    are_formatted = pc.and_not(matches(text, ANY_NUMBER), matches(text, PLAIN_INTEGER))
    if not any_true(are_formatted):
        return text
    numbers = NumberReader(parse_options)(mask_nulls(text, pc.invert(are_formatted)))
    return pc.coalesce(numbers.cast(pa.string()), text)


class LevelReader:
    """Spells a column's levels as the model does, and counts those that it has not seen."""

    def __init__(self, parse_options: ParseOptions, column: ColumnSpec) -> None:
        self._parse_options = parse_options
        self._input = column
        self._levels = pa.array(column.levels, pa.string())
        # One parser for all batches, because it remembers whether the day or the month comes first.
        self._parse = (
            make_reader(column.value_type, parse_options, 0) if column.value_type in TEMPORAL_KINDS else None
        )
        self._by_plain: dict[str, str | None] | None = None
        self.n_unseen = 0
        self.first_unseen = ""

    def _respelled(self, text: str) -> str | None:
        if self._by_plain is None:
            levels = self._levels.to_pylist()
            plain = list(map(_plain_level, levels))
            counts = Counter(plain)
            self._by_plain = {
                key: level for key, level in zip(plain, levels, strict=True) if counts[key] == 1
            }
        return self._by_plain.get(_plain_level(text))

    def describe_case_mismatch(self) -> str:
        """Return a sentence if the first unseen category differs from a known one only in letter case."""
        key = self.first_unseen.casefold()
        known = next((level for level in self._levels.to_pylist() if level.casefold() == key), None)
        return "" if known is None else f" It differs only in case from {quote_value(known)}."

    def _count_unseen(self, column: Any) -> None:
        coded = InputAdapter(pa.table({"values": column})).coded(0)
        unseen_codes = [
            code for code, value in enumerate(coded.values) if self._input.matcher.find_index(value) < 0
        ]
        unseen_rows = np.flatnonzero(np.isin(coded.codes, unseen_codes))
        if len(unseen_rows):
            self.n_unseen += len(unseen_rows)
            self.first_unseen = self.first_unseen or level_name(coded.values[coded.codes[unseen_rows[0]]])

    def _read_text(self, text: Any) -> Any:
        coded = text.dictionary_encode()
        values = coded.dictionary
        is_unknown = pc.invert(pc.is_in(values, self._levels))
        if not is_unknown.true_count:
            return coded
        unknown = values.filter(is_unknown)
        try:
            cleaned = convert_to_value_type(unknown, self._parse_options, self._input.value_type).to_pylist()
        except CellError as error:
            raise CellError(pc.index(text, unknown[error.row]).as_py(), str(error)) from None
        spelled = pa.array([each and (self._respelled(each) or each) for each in cleaned], pa.string())
        result = pc.replace_with_mask(values, is_unknown, spelled).take(coded.indices)
        self._count_unseen(result.filter(is_unknown.take(coded.indices)))
        return result

    def __call__(self, column: Any) -> Any:
        """Convert a batch of text. A column of another type is returned as it is."""
        if is_text(column):
            text = column.cast(pa.string())
            if self._parse is None:
                return self._read_text(text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text)
            column = self._parse(text)
        self._count_unseen(column)
        return column
