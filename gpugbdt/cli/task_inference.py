"""Reads a target as labels, and decides whether it asks for classification or regression."""

import datetime
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import NUMBER, level_name
from ..data.dataset import CLASSIFICATION, REGRESSION
from ..data.input_adapter import InputAdapter
from ..data.temporal import DURATION, TEMPORAL_KINDS
from ..readers.base import TableFile
from ..readers.detection import as_text
from ..readers.messages import format_count, quote_value
from ..readers.number_parser import BOOLEAN, CellError, matches
from ..readers.type_inference import get_type_kind, get_value_type, infer_column, is_text

FEW_CLASSES = 10
MANY_CLASSES = 30
MAX_CLASSES = 1000
EXACT_INTEGERS = 2.0**53
MIN_SUMMED_ROWS = 5
AS_CLASSES = " If the target holds classes, give --task classification."


def _format_temporal_labels(column: Any) -> np.ndarray:
    """Return dates, times or durations as text, which is what they are as labels in a CSV file."""
    coded = InputAdapter(pa.table({"labels": column})).coded(0)
    names = [level_name(value).replace("T", " ") for value in coded.values]
    if get_type_kind(get_value_type(column)) == DURATION:
        names = [str(datetime.timedelta(seconds=float(name))) for name in names]
    return np.array(names, object)[coded.codes]


def read_labels(column: Any, file: TableFile, task: str | None, as_words: bool) -> np.ndarray:
    """Booleans, integers or floats if every cell is one, and otherwise text, so that 007 stays 007."""
    if file.typed:
        if get_type_kind(get_value_type(column)) in TEMPORAL_KINDS:
            return _format_temporal_labels(column)
        if is_text(column) or as_words:
            return as_text(column).to_numpy()
        plain = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        if pa.types.is_decimal(plain.type):  # only Arrow's parser gives the nearest float
            plain = plain.cast(pa.large_string()).cast(pa.float64())
        return plain.to_numpy()
    words = file.parse_options.levels(column)
    if as_words:
        return words.to_numpy()
    if pc.all(matches(words.unique(), BOOLEAN)).as_py():
        return pc.equal(pc.ascii_lower(words), "true").to_numpy()
    try:
        kind, values = infer_column(column, file.parse_options, AS_CLASSES)
        if kind == NUMBER and values.null_count:  # such as "?", which may be a class
            row = pc.index(values.is_null(), True).as_py()
            if values.null_count < len(values):
                raise CellError(
                    row, f"{quote_value(words[row])} is not a number. Name it with --missing.{AS_CLASSES}"
                )
    except CellError:
        if task is None:
            raise
        return words.to_numpy()
    if kind != NUMBER or values.null_count:
        return words.to_numpy()
    numbers = values.to_numpy()
    if not np.isfinite(numbers).all() or (numbers != np.rint(numbers)).any():
        return numbers
    if np.abs(numbers).max() < EXACT_INTEGERS:
        return numbers.astype(np.int64)
    return words.to_numpy() if task else numbers


def infer_task(labels: np.ndarray, name: str) -> tuple[str, str]:
    """The task, and the end of a sentence that gives the reason."""
    counts = pc.value_counts(pa.array(labels))
    values, sizes = (counts.field(each).to_numpy(zero_copy_only=False) for each in ("values", "counts"))
    held = f"{quote_value(name)} holds {format_count(len(values), 'distinct value')}"
    if labels.dtype.kind not in "iuf":
        if len(values) > max(min(len(labels) // 2, MAX_CLASSES), MANY_CLASSES):
            raise ValueError(
                f"The target {held}, such as {quote_value(values[0])}, which are not numbers and are too many"
                " to be likely classes. Give --task classification or --task regression."
            )
        return CLASSIFICATION, f", because {quote_value(name)} does not hold numbers"
    whole = bool((values == np.rint(values)).all()) and len(labels) >= 2 * len(values)
    # Many classes are numbered in a row and are of like sizes, whereas counts thin out.
    numbered = len(values) <= MANY_CLASSES and np.ptp(values) < len(values) and 4 * sizes.min() >= sizes.max()
    if whole and (len(values) <= FEW_CLASSES or numbered):
        return CLASSIFICATION, f", because {held}, all whole (or give --task regression)"
    return REGRESSION, f", because {held}, all numbers (or give --task classification)"


def differing_in_case(classes: Sequence[Any]) -> list[str]:
    """Words that were probably meant as one class. Single letters, as in a table of characters, are not."""
    words = [each for each in classes if isinstance(each, str) and len(each) > 1]
    counts = Counter(map(str.casefold, words))
    return [word for word in words if counts[word.casefold()] > 1]


def ends_in_total(y: np.ndarray, last_row: Sequence[Any]) -> bool:
    """Whether the last row is a spreadsheet's totals, which would be by far the largest target."""
    marked = any(cell is None or re.search(r"total|sum", str(cell), re.IGNORECASE) for cell in last_row)
    summed = np.count_nonzero(y[:-1]) >= MIN_SUMMED_ROWS and abs(y[-1]) > np.abs(y[:-1]).max()
    return bool(marked and summed and math.isclose(y[-1], y[:-1].sum(), rel_tol=1e-3))
