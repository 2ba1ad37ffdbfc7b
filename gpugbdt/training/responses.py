"""What a target encoding averages under each objective, so that it describes what the trees have to learn."""

from collections.abc import Iterator

import numpy as np

from ..collective.quantiles import weighted_quantile
from ..data.dataset import RANKING
from ..data.target_encoding import Response, get_plain_responses
from ..data.targets import Targets
from ..devices import Device, to_host
from ..model.ensemble import apply_link
from .intercept import fit_intercept, get_start_margins
from .objectives import Objective, call_objective

CLIPPED_FRACTION = 0.01  # of the residuals at each end, under a robust loss
MIN_VARIANCE_RATIO = 1e-6  # to the largest


def _center_within_queries(targets: Targets) -> Response:
    """Only differences within a query matter to a ranking."""
    assert targets.queries is not None
    grades = to_host(targets.values[0])
    query_means = np.bincount(targets.queries, grades) / np.bincount(targets.queries).clip(1)
    return Response(grades - query_means[targets.queries], to_host(targets.weights))


def _make_robust_response(targets: Targets, residuals: np.ndarray, objective: Objective) -> Response:
    """Clipped residuals. A quantile loss weights them by their side, as it does its errors."""
    weights = to_host(targets.weights)
    group = targets.row_shard.group
    level = objective.parameter_of(objective.loss, 1) if objective.loss.refit == "quantile" else 0.5
    lower = weighted_quantile(group, residuals, weights, 2 * CLIPPED_FRACTION * level)
    upper = weighted_quantile(group, residuals, weights, 1 - 2 * CLIPPED_FRACTION * (1 - level))
    side_weights = np.where(residuals > 0, level, 1 - level)
    return Response(residuals.clip(lower, upper), side_weights * targets.weights_or_ones)


def _list_working_responses(
    device: Device, link: str, targets: Targets, margins: np.ndarray
) -> Iterator[Response]:
    """As in a generalized linear model: each residual over its variance, weighted by that variance."""
    means = to_host(apply_link(device, link, device.upload(np.ascontiguousarray(margins.T)))).T
    for target, mean in zip(targets.per_output(), means[-targets.n_outputs :], strict=True):
        variances = mean if link == "log" else mean * (1 - mean)
        floor = max(MIN_VARIANCE_RATIO * device.group.greatest(variances), np.finfo(float).tiny)
        variances = np.maximum(variances, floor)
        yield Response((target - mean) / variances, variances * targets.weights_or_ones)


def compute_responses(
    device: Device, objective: Objective, from_gpu: bool, targets: Targets
) -> Iterator[Response]:
    """Yields a response for each output."""
    loss = objective.loss
    weights = to_host(targets.weights)
    if objective.task == RANKING:
        yield _center_within_queries(targets)
        return
    if not objective.function and not loss.refit and targets.offsets is None:
        yield from get_plain_responses(targets)  # every row has the same margin, so the target will do
        return
    margins = get_start_margins(device, targets, fit_intercept(device, objective, targets, from_gpu))
    if objective.function:
        gradients = to_host(call_objective(device, objective, targets, from_gpu, margins)[0])
        yield from (Response(-gradient, weights) for gradient in gradients)
    elif loss.link != "identity":
        yield from _list_working_responses(device, loss.link, targets, to_host(margins))
    else:
        for residuals in to_host(targets.values - margins):
            yield (
                _make_robust_response(targets, residuals, objective)
                if loss.refit
                else Response(residuals, weights)
            )
