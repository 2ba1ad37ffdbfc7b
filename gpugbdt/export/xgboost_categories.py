"""Categories as XGBoost has them: a code for each level, and for each split the codes that go right."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.category_matching import TEXT
from ..data.schema import ColumnSpec
from ..model.ensemble import Model
from ..rules import levels_going_left
from .common import column_label, level_numbers

MAX_CODE = 1 << 20  # XGBoost keeps a bit for every code up to the largest, in every split
MAX_LISTED = 1 << 29
LAST_NAME = b"\x7f\x7f"
INT64_ARRAY = 15  # XGBoost's number for that type


def _has_text_names(each: ColumnSpec) -> bool:
    """Whether a frame gives XGBoost this column's categories as strings, and not as integers."""
    return each.value_type == TEXT or level_numbers(each) is None


def _codes(each: ColumnSpec, label: str) -> np.ndarray:
    """A level that spells a number is its own code, since XGBoost takes a number in its input for a code."""
    numbers = level_numbers(each)
    if numbers is None:
        return np.arange(len(each.levels), dtype=np.int32)
    unfit = np.flatnonzero((numbers < 0) | (numbers > MAX_CODE) | (numbers != np.rint(numbers)))
    if len(unfit) and each.value_type == TEXT:
        return np.arange(len(each.levels), dtype=np.int32)
    if len(unfit):
        raise ValueError(
            f"XGBoost takes a category that is a number for its code, from 0 to {MAX_CODE:,}, but {label} has"
            f" the level {each.levels[unfit[0]]}. Use export_onnx, or give the levels such codes or names."
        )
    return numbers.astype(np.int32)


def codes_going_right(model: Model, nodes: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many codes each node lists, and all the lists. They hold the levels that part from unseen ones."""
    sizes, lists = np.zeros(len(nodes), np.int64), []
    features = nodes["feature"][splits]
    for feature in np.unique(features):
        place, own = model.schema.input_of_feature[feature], splits[features == feature]
        each, label = model.schema.inputs[place], column_label(model, place)
        if len(own) * len(each.levels) > MAX_LISTED:
            raise ValueError(
                f"XGBoost lists levels in every split, and {len(own):,} splits on the {len(each.levels):,}"
                f" levels of {label} would take gigabytes. Use export_onnx."
            )
        codes, left = _codes(each, label), levels_going_left(model, feature, nodes[own])
        order = codes.argsort()
        listed = left[:, order] != left[:, -1:]
        sizes[own] = listed.sum(axis=1)
        lists.append((own, np.broadcast_to(codes[order], listed.shape)[listed]))
    ends, joined = sizes.cumsum(), np.empty(sizes.sum(), np.int32)
    for own, codes in lists:
        joined[np.arange(len(codes)) + np.repeat(ends[own] - sizes[own].cumsum(), sizes[own])] = codes
    return sizes, joined


def _just_below(name: bytes) -> bytes:
    """The last name before this one, as far as real ASCII text goes."""
    return name[:-1] + (bytes([name[-1] - 1]) + LAST_NAME if name[-1] else b"")


def _text_names(levels: Sequence[str], codes: np.ndarray, is_ascii: bool) -> tuple[dict[str, Any], list[int]]:
    """XGBoost before 3.5 reads ``values``, and sorts bytes as signed. So only ASCII is written for it."""
    level_bytes = [level.encode() for level in levels]
    # A name's index is its code, so the unused codes between digit strings get placeholder names.
    name_by_code = dict(zip(codes.tolist(), level_bytes, strict=True))
    names = [name_by_code.get(code, b"%s%x" % (LAST_NAME, code)) for code in range(codes.max(initial=-1) + 1)]
    if is_ascii and names:
        names += [*map(_just_below, filter(None, level_bytes)), LAST_NAME]
    text = np.frombuffer(b"".join(names), np.uint8)
    column = {
        "offsets": np.cumsum([0, *map(len, names)] if names else [], dtype=np.int32),
        "utf8_bytes": text,
    }
    if is_ascii:
        column["values"] = text.view(np.int8)
    return column, sorted(range(len(names)), key=names.__getitem__)


def level_names(model: Model) -> dict[str, Any]:
    """What lets XGBoost 3.1 and later recode a frame's categories by name.

    Before 3.3, a name that XGBoost does not know gets the code of the next one in order. So each level has a
    decoy just before it, and one comes last. No split lists a decoy's code, which makes it an unseen level.
    """
    inputs, columns, orders = model.schema.inputs, [], []
    # Treelite refuses a model with names, so they are left out if training had only an array of codes.
    if not any(each.levels and (model.schema.names or _has_text_names(each)) for each in inputs):
        return dict.fromkeys(["feature_segments", "sorted_idx"], np.empty(0, np.int32)) | {"enc": []}
    is_ascii = all(level.isascii() for each in inputs for level in each.levels)
    if not is_ascii:
        warnings.warn("Some levels are not ASCII, so this file needs XGBoost 3.5 or later.", stacklevel=4)
    for place, each in enumerate(inputs):
        order: Any
        codes = _codes(each, column_label(model, place))
        if not _has_text_names(each):
            numbers = np.append(np.arange(codes.max() + 1, dtype=np.int64), [-1, np.iinfo(np.int64).max])
            column, order = {"type": INT64_ARRAY, "values": numbers}, numbers.argsort()
        else:
            column, order = _text_names(each.levels, codes, is_ascii)
        columns.append(column)
        orders.append(np.array(order, np.int32))
    segments = np.cumsum([0, *map(len, orders)], dtype=np.int32)
    return {"enc": columns, "feature_segments": segments, "sorted_idx": np.concatenate(orders)}
