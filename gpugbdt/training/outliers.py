"""Clips extreme targets for tuning, in which a single one could outweigh the loss of all other rows."""

import math
from dataclasses import replace

import numpy as np

from ..collective.quantiles import select
from ..data.dataset import REGRESSION
from ..data.targets import Targets
from ..devices import Device
from .objectives import Objective

TAIL_FRACTION = 0.002  # of the rows at each end, and at least one, may be outliers
FENCE_WIDTH = 3.0  # beyond the range of the other rows, in multiples of that range
MIN_ROW_COUNT = 20


def clip_outliers(device: Device, objective: Objective, targets: Targets) -> Targets | None:
    """The targets with their outliers clipped to the other rows' range, or None if there are none."""
    if objective.task != REGRESSION or objective.loss.refit or targets.n_total < MIN_ROW_COUNT:
        return None
    is_shifted = targets.offsets is not None and objective.loss.link == "identity" and not objective.function
    residuals = targets.values - targets.offsets if is_shifted else targets.values
    tail_count = math.ceil(TAIL_FRACTION * targets.n_total)
    ranks = np.array([tail_count + 1, targets.n_total - tail_count])
    clipped = None
    for output, series in enumerate(residuals):
        lower, upper = select(device.group, device.xp.sort(series + 0.0), None, ranks).tolist()
        margin = FENCE_WIDTH * (upper - lower)
        is_outlier = (series < lower - margin) | (series > upper + margin)
        if margin > 0 and device.group.total(int(is_outlier.sum())):
            clipped = targets.values.copy() if clipped is None else clipped
            edges = series.clip(lower, upper)
            edges = edges + targets.offsets[output] if is_shifted and targets.offsets is not None else edges
            clipped[output] = device.xp.where(is_outlier, edges, clipped[output])
    return None if clipped is None else replace(targets, values=clipped)
