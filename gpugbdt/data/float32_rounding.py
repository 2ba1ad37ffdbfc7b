"""Records which training values float32 cannot tell from a split threshold.

A reader that rounds its input to float32, as XGBoost does, sends all the numbers that round to the same
float32 as a threshold to one side. That is correct if the column's values among those numbers are all on that
side. It is nearly always the left side, so a model lists only the exceptions.
"""

import math
import sys
from collections.abc import Callable

import numpy as np

# Bit flags: the sides of a threshold that have values which round to the same float32 as the threshold.
LEFT = 1
RIGHT = 2
BOTH = LEFT | RIGHT

FLOAT32_HALVES_END = 2.0**23  # float32 cannot hold the midpoint of two consecutive integers from here on

# The sides by (feature, threshold), for the thresholds whose sides are RIGHT or BOTH.
Float32Sides = dict[tuple[int, float], int]


def round_to_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def is_float32_boundary(thresholds: np.ndarray) -> np.ndarray:
    """Return whether each threshold is the greatest float64 that rounds to its float32."""
    with np.errstate(over="ignore"):
        return round_to_float32(np.nextafter(thresholds, np.inf)) > round_to_float32(thresholds)


def _find_possible_neighbors(thresholds: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the closest values below and above each threshold that a column of large ``values`` can have.

    Rows outside the sample and new rows fall between the observed ``values``, at the column's resolution:
    their greatest common divisor, which is 86,400 for dates in days and 1 for IDs.
    """
    large = values[np.isfinite(values) & (np.abs(values) >= FLOAT32_HALVES_END)]
    if not len(large) or (large != np.rint(large)).any():
        return thresholds, np.nextafter(thresholds, np.inf)
    resolution = np.full(len(thresholds), float(math.gcd(*map(int, large.tolist()))))
    if (round_to_float32(large) == large).all():
        with np.errstate(invalid="ignore"):
            resolution = np.fmax(resolution, np.spacing(np.abs(round_to_float32(thresholds))))
    below = thresholds - thresholds % resolution
    return below, below + resolution


def find_float32_sides(
    features: np.ndarray,
    thresholds: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
    get_values: Callable[[int], np.ndarray],
) -> Float32Sides:
    """Classify thresholds from the training values around them.

    The four arrays have one item for each threshold, in order of ``features``. ``below`` and ``above`` are
    the closest training values on each side. ``get_values(feature)`` returns training values of a feature.
    """
    rounded = round_to_float32(thresholds)
    has_left = round_to_float32(below) == rounded
    has_right = round_to_float32(above) == rounded
    sizes = np.abs(thresholds)
    is_finite = sizes < sys.float_info.max
    has_right &= is_finite | has_left  # the exporter places the thresholds next to infinity itself
    large = np.flatnonzero(is_finite & (sizes >= FLOAT32_HALVES_END))
    large = large[~is_float32_boundary(thresholds[large])]
    large_features, starts = np.unique(features[large], return_index=True)
    for feature, indices in zip(large_features.tolist(), np.split(large, starts[1:]), strict=False):
        possible_below, possible_above = _find_possible_neighbors(thresholds[indices], get_values(feature))
        has_left[indices] |= round_to_float32(possible_below) == rounded[indices]
        has_right[indices] |= round_to_float32(possible_above) == rounded[indices]
    keys = zip(features[has_right].tolist(), thresholds[has_right].tolist(), strict=True)
    return dict(zip(keys, np.where(has_left[has_right], BOTH, RIGHT).tolist(), strict=True))


def select_used_sides(sides: Float32Sides, nodes: np.ndarray) -> Float32Sides:
    """Return the entries of ``sides`` for the thresholds at which ``nodes`` split."""
    if not sides:
        return {}
    is_listed = (nodes["left"] != 0) & np.isin(nodes["threshold"], [threshold for _, threshold in sides])
    keys = zip(nodes["feature"][is_listed].tolist(), nodes["threshold"][is_listed].tolist(), strict=True)
    return {key: sides[key] for key in set(keys) if key in sides}


def extend_sides(
    earlier: Float32Sides | None, earlier_nodes: np.ndarray, added: Float32Sides, nodes: np.ndarray
) -> Float32Sides | None:
    """Return the record of a model with ``nodes``, which continues a model with ``earlier_nodes``.

    ``earlier`` is the record of that model, and ``added`` is that of the current bins.
    """
    if earlier is None:
        return None
    repeated = {key: earlier.get(key, LEFT) | added[key] for key in select_used_sides(added, earlier_nodes)}
    return select_used_sides(earlier | added | repeated, nodes)
