"""Finds the intercept: the constant margin of each output with the least training loss."""

import math
from collections.abc import Callable

import numpy as np

from gpugbdt_kernels.runtime.host_math import compute_log

from ..collective.quantiles import weighted_quantile
from ..collective.reductions import RowSum, compute_total_weight, compute_weighted_sums
from ..data.class_weights import class_totals
from ..data.dataset import RANKING
from ..data.targets import Targets
from ..devices import Array, Device
from .objectives import Margins, Objective, call_objective

MAX_NEWTON_STEPS = 20
MAX_LINE_SEARCH_STEPS = 80
MAX_STEP_FACTOR = 2.0**32
SLOPE_REDUCTION = 0.1  # a line search ends once the slope has fallen to this fraction
RELATIVE_TOLERANCE = 1e-10

# From an intercept to each output's sums of gradients and of hessians, or None where the loss is not finite.
DerivativeSums = Callable[[np.ndarray], np.ndarray | None]


def _search_line(
    compute_sums: DerivativeSums, start: np.ndarray, direction: np.ndarray, start_slope: float
) -> tuple[float, np.ndarray | None]:
    """A step along ``direction`` at which the loss is nearly flat, and the sums there.

    Only the slope's sign steers it, so it works where a hessian is tiny or zero. If it fails, the sums are
    None and the step is the longest that is known to descend.
    """
    lower = 0.0
    upper = math.inf
    step = 1.0
    factor = 2.0
    for _ in range(MAX_LINE_SEARCH_STEPS):
        sums = compute_sums(start + step * direction)
        slope = math.inf if sums is None else math.fsum(sums[0] * direction)
        # Far beyond its minimum, a bounded loss is flat too, but not convex.
        if (
            sums is not None
            and abs(slope) <= -SLOPE_REDUCTION * start_slope
            and (slope <= 0 or sums[1].min() > 0)
        ):
            return step, sums
        if slope < 0:
            lower = step
        else:
            upper = step
        if upper == math.inf:
            step *= factor
        elif lower == 0:
            step /= factor
        elif upper - lower < RELATIVE_TOLERANCE * upper:
            break
        else:
            step = math.sqrt(lower) * math.sqrt(upper)
        factor = min(factor * factor, MAX_STEP_FACTOR)
        if not 0 < step < math.inf:
            break
    return (lower if upper < math.inf else 0.0), None


def minimize_loss(compute_sums: DerivativeSums, start_sums: np.ndarray) -> np.ndarray:
    """Newton's method with a line search, from an intercept of zero, where the sums are ``start_sums``."""
    intercept = np.zeros(start_sums.shape[1])
    sums: np.ndarray | None = start_sums
    for _ in range(MAX_NEWTON_STEPS):
        if sums is None:
            break
        gradients, hessians = sums
        with np.errstate(all="ignore"):
            direction = -gradients / hessians
            direction = np.where((hessians > 0) & np.isfinite(direction), direction, -np.sign(gradients))
            if (np.abs(direction) <= RELATIVE_TOLERANCE * np.abs(intercept)).all():
                break
            step, sums = _search_line(compute_sums, intercept, direction, math.fsum(gradients * direction))
        intercept = intercept + step * direction
    return intercept


def get_start_margins(device: Device, targets: Targets, intercept: np.ndarray) -> Array:
    """Shape (n_outputs, n_rows)."""
    margins = device.xp.repeat(device.upload(intercept)[:, None], targets.n_rows, axis=1)
    return margins if targets.offsets is None else margins + targets.offsets


def _fit_custom_intercept(
    device: Device, objective: Objective, targets: Targets, from_gpu: bool
) -> np.ndarray:
    def evaluate(intercept: np.ndarray) -> list[Array]:
        return call_objective(
            device, objective, targets, from_gpu, get_start_margins(device, targets, intercept)
        )

    def add_up(derivatives: list[Array]) -> np.ndarray:
        return np.array([compute_weighted_sums(device, each, targets.weights) for each in derivatives])

    def compute_sums(intercept: np.ndarray) -> np.ndarray | None:
        try:
            derivatives = evaluate(intercept)
        except (ValueError, ArithmeticError):  # the step has left the range in which the function is finite
            derivatives = []
        if not all(device.group.gather(bool(derivatives))):
            return None
        sums = add_up(derivatives)
        return sums if np.isfinite(sums).all() else None

    return minimize_loss(compute_sums, add_up(evaluate(np.zeros(targets.n_outputs))))


def _fit_intercept_beside_offsets(device: Device, objective: Objective, targets: Targets) -> np.ndarray:
    loss = objective.loss
    zeros = np.zeros(targets.n_outputs)
    margins = Margins(device, objective, targets, get_start_margins(device, targets, zeros))
    row_sums = [
        RowSum(device, margins.scores, each, loss.link == "softmax") for each in (loss.gradient, loss.hessian)
    ]

    def compute_sums(intercept: np.ndarray) -> np.ndarray | None:
        margins.margins[:] = get_start_margins(device, targets, intercept)
        margins.normalize()
        for row_sum in row_sums:
            row_sum.start()
        device.wait()
        sums = np.array([row_sum.result() for row_sum in row_sums])
        return sums if np.isfinite(sums).all() else None

    start_sums = compute_sums(zeros)
    return zeros if start_sums is None else minimize_loss(compute_sums, start_sums)


def _compute_means(device: Device, values: Array, weights: Array | None) -> np.ndarray:
    # Taken about the least value, so that a constant target gives exactly that constant.
    least = np.array([device.group.least(series) for series in values])
    total = compute_total_weight(device, weights, values.shape[1])
    return least + compute_weighted_sums(device, values - device.upload(least)[:, None], weights) / total


def _fit_location(
    device: Device, objective: Objective, residuals: Array, weights: Array | None
) -> np.ndarray:
    """For the losses that depend only on the difference between target and margin."""
    loss = objective.loss
    if not loss.refit:
        return _compute_means(device, residuals, weights)
    parameter = objective.parameter_of(loss, 1)
    level = parameter if loss.refit == "quantile" else 0.5
    location = np.array([weighted_quantile(device.group, series, weights, level) for series in residuals])
    if loss.refit == "huber":
        clipped = (residuals - device.upload(location)[:, None]).clip(-parameter, parameter)
        location += _compute_means(device, clipped, weights)
    return location


def fit_intercept(device: Device, objective: Objective, targets: Targets, from_gpu: bool) -> np.ndarray:
    """Shape (n_outputs,), to add to any offsets. With ``from_gpu``, a custom objective gets CuPy arrays."""
    loss = objective.loss
    if objective.task == RANKING:
        return np.zeros(targets.n_outputs)
    if objective.function:
        return _fit_custom_intercept(device, objective, targets, from_gpu)
    if loss.link == "identity":
        residuals = targets.values if targets.offsets is None else targets.values - targets.offsets
        return _fit_location(device, objective, residuals, targets.weights)
    if loss.link == "log":
        means = _compute_means(device, targets.values, targets.weights)
        if not means.all():
            raise ValueError(
                f"objective={loss.name!r} needs a target above zero somewhere, but y is all zeros"
            )
    if targets.offsets is not None:
        return _fit_intercept_beside_offsets(device, objective, targets)
    if loss.link == "log":
        return compute_log(means)
    totals = class_totals(device, targets)
    totals = np.where(totals > 0, totals, totals[totals > 0].min() / 2)  # a fold may lack a class
    logs = compute_log(totals / totals.max())
    return logs if loss.link == "softmax" else (logs[1:] - logs[0]) / (2 if loss.link == "half_logit" else 1)
