"""Exact order statistics of values that may be spread over workers."""

import math

import numpy as np

from gpugbdt_kernels.common.deterministic_math import INT64_MAX, to_sortable_bits

from ..devices import Array, get_array_module, to_host
from .communicator import Communicator
from .reductions import whole_weights


def select(group: Communicator, ordered: Array, reached: Array | None, wanted: np.ndarray) -> np.ndarray:
    """For each wanted weight, the least value up to which the workers have that much.

    ``ordered`` is this worker's sorted float64s or int64s, and ``reached`` the running sum of their integer
    weights, or None if each weighs 1. Workers settle a bit at a time, so that only counts travel.
    """
    if group.size == 1:
        wanted = get_array_module(ordered).asarray(wanted)
        return to_host(ordered[wanted - 1 if reached is None else reached.searchsorted(wanted)])
    recoded = to_sortable_bits if ordered.dtype.kind == "f" else np.asarray
    keys = recoded(to_host(ordered).view(np.int64))
    found = np.full(len(wanted), ~INT64_MAX)
    before = None if reached is None else np.append(0, to_host(reached))
    for bit in range(63, -1, -1):
        trial = found ^ (np.int64(1) << bit)
        below = np.searchsorted(keys, trial) if before is None else before[np.searchsorted(keys, trial)]
        group.add(below)
        found = np.where(below < wanted, trial, found)
    return recoded(found).view(ordered.dtype)


def weighted_quantile(group: Communicator, values: Array, weights: Array | None, level: float) -> float:
    """The middle of the range of constants with the least quantile loss."""
    xp, values = get_array_module(values), values + 0.0  # sorts differ on -0.0
    if weights is None:
        ordered, reached, total = xp.sort(values), None, group.total(len(values))
    else:
        order, whole = xp.argsort(values), whole_weights(group, weights)
        ordered, reached, total = values[order], xp.cumsum(whole[order]), group.total(int(whole.sum()))
    wanted = np.clip([math.ceil(level * total), math.floor(level * total) + 1], 1, total)
    lower, upper = select(group, ordered, reached, wanted).tolist()
    return 0.5 * lower + 0.5 * upper
