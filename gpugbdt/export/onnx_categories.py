"""The part of an ONNX graph that maps a categorical input to the index of its level."""

import numpy as np

from ..data.category_matching import TEXT
from ..data.columns import level_name
from ..data.float32_rounding import round_to_float32
from ..data.schema import ColumnSpec
from ..data.temporal import DATE, TEMPORAL_KINDS, TIME, parse_seconds
from .common import level_numbers
from .onnx_graph import Graph, type_number

# ONNX has no missing text. The last three are what Python's missing values become in ONNX Runtime.
MISSING_TEXTS = ("", "nan", "None", "<NA>")
TENSOR_KEYS_OPSET = 4  # of ai.onnx.ml: the first in which LabelEncoder takes float64 keys


def get_input_numbers(column: ColumnSpec) -> np.ndarray | None:
    """Return the float64 input value of each level, or None if the input is text."""
    if column.value_type == TEXT:
        return None
    if column.value_type not in (DATE, TIME):
        return level_numbers(column)
    seconds = [parse_seconds(column.value_type, level) for level in column.levels]
    return None if None in seconds else np.array(seconds)


def _add_number_lookup(graph: Graph, values: str, index_by_number: dict[float, int], default: int) -> str:
    graph.ml_opset = TENSOR_KEYS_OPSET
    return graph.add(
        "LabelEncoder",
        values,
        keys_tensor=np.array(list(index_by_number)),
        values_int64s=np.array(list(index_by_number.values())),
        default_int64=default,
    )


def _add_number_indices(graph: Graph, column: ColumnSpec, numbers: np.ndarray, values: str) -> str:
    """Match floats across widths, as ``CategoryMatcher`` does."""
    unseen_index = len(numbers) + 1
    index_by_number = {number: index for index, number in enumerate(numbers.tolist())}
    index_by_number[np.nan] = len(numbers)
    fractions = numbers[numbers != np.rint(numbers)]
    if column.value_type in TEMPORAL_KINDS or not len(fractions):
        return _add_number_lookup(graph, values, index_by_number, unseen_index)
    # An input may be a level rounded to float32, or a level may be the input rounded to a narrower type.
    index_by_rounded_input: dict[type, dict[float, int]] = {np.float32: {}, np.float16: {}}
    for single in round_to_float32(fractions).tolist():
        if (index := column.matcher.find_index(single)) >= 0:
            index_by_number.setdefault(single, index)
            if not single.is_integer() and level_name(single) == level_name(numbers[index]):
                index_by_rounded_input[np.float32][single] = index
            if column.matcher.has_float16_levels():
                index_by_rounded_input[np.float16][single] = index
    indices = _add_number_lookup(graph, values, index_by_number, unseen_index)
    for dtype, index_by_rounded in index_by_rounded_input.items():
        if index_by_rounded:
            rounded = graph.add("Cast", values, to=type_number(dtype))
            widened = graph.add("Cast", rounded, to=type_number(np.float64))
            fallback = _add_number_lookup(graph, widened, index_by_rounded, unseen_index)
            indices = graph.add(
                "Where", graph.add("Equal", indices, np.array(unseen_index)), fallback, indices
            )
    return indices


def add_level_indices(graph: Graph, column: ColumnSpec, values: str) -> str:
    """Return each row's level index. Missing is ``len(column.levels)``, and unseen is one more."""
    numbers = get_input_numbers(column)
    if numbers is not None:
        return _add_number_indices(graph, column, numbers, values)
    level_count = len(column.levels)
    texts = [*column.levels, *(text for text in MISSING_TEXTS if text not in column.places)]
    return graph.add(
        "LabelEncoder",
        values,
        keys_strings=np.array([text.encode() for text in texts], object),
        values_int64s=np.minimum(np.arange(len(texts)), level_count),
        default_int64=level_count + 1,
    )
