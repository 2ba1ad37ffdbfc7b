"""The weight that each class has, and the weight that ``class_weight`` gives it."""

import math
from typing import Any

import numpy as np

from ..collective.reductions import compute_total_weight
from ..devices import Device, to_host
from ..limits import WEIGHT_DIGITS
from .targets import Targets


def class_totals(device: Device, targets: Targets) -> np.ndarray:
    """The weight of each class."""
    assert targets.classes is not None
    labels = targets.values[0]
    if targets.weights is None:
        n_classes = len(targets.classes)
        # A GPU counts two classes far faster by a sum, and CuPy refuses to count nothing.
        if n_classes == 2 or not len(labels):
            counts = np.zeros(n_classes, np.int64)
            counts[1] = int(labels.sum())
            counts[0] = len(labels) - counts[1]
        else:
            counts = to_host(device.xp.bincount(labels.astype(np.int32), minlength=n_classes))
        return device.group.total(counts).astype(np.float64)
    members = (targets.weights * (labels == number) for number in range(len(targets.classes)))
    return np.array([compute_total_weight(device, weights, 0) for weights in members])


def class_weights(device: Device, choice: Any, targets: Targets) -> np.ndarray:
    assert targets.classes is not None
    labels = targets.classes.tolist()
    if isinstance(choice, str):
        totals = class_totals(device, targets)
        return math.fsum(totals) / np.count_nonzero(totals) / np.where(totals > 0, totals, 1.0)
    known = set(labels)
    unknown = [label for label in choice if label not in known]
    if unknown and any(label not in choice for label in labels):  # otherwise, a fold may just lack a class
        raise ValueError(f"class_weight has the label {unknown[0]!r}, but the classes are {labels[:20]}")
    for label, weight in choice.items():
        is_number = isinstance(weight, int | float | np.integer | np.floating)
        if not (is_number and 10.0**-WEIGHT_DIGITS <= weight <= 10.0**WEIGHT_DIGITS):
            raise ValueError(
                f"class_weight must hold numbers above 0, from 1e-{WEIGHT_DIGITS} to 1e{WEIGHT_DIGITS}, but"
                f" has {weight!r} for {label!r}"
            )
    return np.array([choice.get(label, 1.0) for label in labels], np.float64)
