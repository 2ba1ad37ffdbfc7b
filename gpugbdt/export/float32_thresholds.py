"""Turns "x <= threshold" in float64 into XGBoost's "float32(x) < cut".

Rounding keeps the order of numbers, so only those that round to the same float32 as the threshold can change
sides, and they must all go one way. The model's ``float32_sides`` says which way.
"""

import sys
from collections.abc import Callable

import numpy as np

from ..data.float32_rounding import BOTH, RIGHT, Float32Sides, round_to_float32

FLOAT32 = np.finfo(np.float32)


def steps_at(values: np.ndarray) -> np.ndarray:
    """The distance between neighbouring float32 numbers, at each value's size."""
    return np.ldexp(1.0, np.frexp(np.maximum(np.abs(values), FLOAT32.tiny))[1] - FLOAT32.nmant - 1)


def _check_range(thresholds: np.ndarray, features: np.ndarray, get_label: Callable[[int], str]) -> None:
    sizes = np.abs(thresholds)
    suspects = np.flatnonzero((sizes > FLOAT32.max) | ((sizes < FLOAT32.tiny) & (sizes > 0)))
    for index in suspects.tolist():
        size = sizes[index]
        is_subnormal_midpoint = size < FLOAT32.tiny and size % (float(FLOAT32.smallest_subnormal) / 2) == 0
        if size < sys.float_info.max and not is_subnormal_midpoint:
            raise ValueError(
                f"XGBoost reads numbers as float32, and {get_label(features[index])} has the threshold"
                f" {thresholds[index]:.3g}, which is outside their range. Use export_onnx, or rescale the"
                " column and train again."
            )


def _look_up_sides(thresholds: np.ndarray, features: np.ndarray, sides: Float32Sides) -> np.ndarray:
    """Return the entry of ``sides`` for each split, or 0 if it has none."""
    result = np.zeros(len(thresholds), np.int8)
    if sides:
        listed = np.flatnonzero(np.isin(thresholds, [threshold for _, threshold in sides]))
        keys = zip(features[listed].tolist(), thresholds[listed].tolist(), strict=True)
        result[listed] = [sides.get(key, 0) for key in keys]
    return result


def convert_thresholds(
    thresholds: np.ndarray, features: np.ndarray, sides: Float32Sides, get_label: Callable[[int], str]
) -> np.ndarray:
    """Return the float32 cut of each split. Raises ``ValueError`` if float32 is too coarse for a feature.

    Infinity sends every number left, which no cut does. It becomes minus infinity, which sends them all
    right, and the caller swaps the children.
    """
    _check_range(thresholds, features, get_label)
    split_sides = _look_up_sides(thresholds, features, sides)
    if (split_sides == BOTH).any():
        index = np.argmax(split_sides == BOTH)
        raise ValueError(
            f"XGBoost reads numbers as float32, which cannot keep apart the values of"
            f" {get_label(features[index])}: near its threshold {float(thresholds[index])!r} they move in"
            f" steps of {steps_at(thresholds[index]):.3g}. Use export_onnx, or train again with the column as"
            " float32, after subtracting any large offset."
        )
    rounded = round_to_float32(thresholds)
    with np.errstate(over="ignore"):
        cuts = np.where(split_sides == RIGHT, rounded, np.nextafter(rounded, np.float32(np.inf)))
    is_outer = np.abs(thresholds) >= sys.float_info.max
    outer = thresholds[is_outer]
    cuts[is_outer] = np.select([outer == np.inf, outer > 0], [-np.inf, np.inf], FLOAT32.min)
    return cuts
