"""Derives ``float32_sides`` from the thresholds alone, for a model without that record, as in format 1.

Training puts a threshold at a float32 boundary, unless the column's values are round or two of them have the
same float32. A threshold that is not explained by round values counts as the second case.
"""

import numpy as np

from ..data.float32_rounding import BOTH, FLOAT32_HALVES_END, RIGHT, Float32Sides, is_float32_boundary
from .float32_thresholds import FLOAT32, steps_at

HALF_HOUR = 1800.0
DECIMAL_TOLERANCE = 1e-13  # the relative difference between midpoints that are equal but for rounding
MIN_MIDPOINT_SHARE = 2 / 3  # the midpoint of two float32 numbers of unlike size has more bits


def _find_round_values(thresholds: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the short decimal or the half hour that each threshold is, or NaN.

    It is short if float32 tells it from its neighbors: 0.15 is, and so is noon of some day in seconds.
    """
    exponents = np.floor(np.log10(steps)) + 1
    # Whole powers of ten are exact up to 1e22, so one multiplication or division rounds as a parser does.
    up = 10.0 ** np.maximum(exponents, 0)
    down = 10.0 ** np.maximum(-exponents, 0)
    down *= np.where(up / down > 2 * steps, 2, 1)  # a last digit of 5, if there is room
    nearest = np.rint(thresholds * down / up) * up / down
    is_time = (thresholds % HALF_HOUR == 0) & (steps < HALF_HOUR)
    is_decimal = np.abs(nearest - thresholds) <= DECIMAL_TOLERANCE * np.abs(thresholds)
    return np.where(is_time, thresholds, np.where(is_decimal, nearest, np.nan))


def _infer_feature_sides(thresholds: np.ndarray) -> np.ndarray:
    """Return RIGHT, BOTH or 0 for each distinct threshold of one feature."""
    steps = steps_at(thresholds)
    round_values = _find_round_values(thresholds, steps)
    is_round = ~np.isnan(round_values)
    is_boundary = is_float32_boundary(thresholds)
    is_midpoint = thresholds % (steps / 2) == 0  # of two float32 numbers
    is_large = np.abs(thresholds) >= FLOAT32_HALVES_END
    is_explained = is_round | is_midpoint
    if is_large.any():
        is_float32_column = (is_midpoint | is_boundary)[is_large].mean() > MIN_MIDPOINT_SHARE
        is_explained[is_large] = is_round[is_large] | is_float32_column
    if (is_boundary & ~is_large).any():  # the values are not round, so 0.3 lies between 0.3 and 0.1 + 0.2
        is_explained &= is_large | (thresholds == 0)
    # Of the numbers that round as the threshold does, this is the one that the column is likely to hold.
    all_round = is_round.all() and not is_midpoint.all()
    likely = np.where(all_round | (is_round & ~is_midpoint), round_values, thresholds.astype(np.float32))
    return np.select([is_boundary, ~is_explained, likely > thresholds], [0, BOTH, RIGHT], 0)


def infer_float32_sides(thresholds: np.ndarray, features: np.ndarray) -> Float32Sides:
    """``thresholds`` and ``features`` have one item for each numeric split."""
    in_range = np.abs(thresholds) <= FLOAT32.max
    order = np.flatnonzero(in_range)[np.argsort(features[in_range], kind="stable")]
    distinct_features, starts = np.unique(features[order], return_index=True)
    groups = np.split(thresholds[order], starts[1:])
    sides: Float32Sides = {}
    for feature, group in zip(distinct_features.tolist(), groups, strict=False):
        distinct = np.unique(group)
        feature_sides = _infer_feature_sides(distinct)
        for index in np.flatnonzero(feature_sides):
            sides[feature, float(distinct[index])] = int(feature_sides[index])
    return sides
