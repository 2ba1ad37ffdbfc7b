"""The rules for parameters that the user leaves unset. docs/parameters.md lists them."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpugbdt_kernels.runtime.host_math import compute_exp, compute_log

from ..collective.quantiles import weighted_quantile
from ..collective.reductions import compute_weighted_sums
from ..data.category_features import MAX_NATIVE_LEVELS
from ..data.targets import Targets
from ..devices import Device
from ..parameters import Parameters, resolve_seed
from .objectives import Objective

MAX_ROUNDS = 5000  # when early stopping ends the fit
FIXED_ROUNDS = 100
VALIDATION_FRACTION = 0.1

HELD_OUT = 0.2
LARGE_ROWS = 100_000
TRIAL_DISTANCE = 60.0  # a distance is rounds times learning rate
OVERFIT_THRESHOLD = 15.0  # a model that overfits sooner may be too deep
STOPPING_DISTANCE = 50.0
SHALLOW_DEPTH = 3
FEW_LEVELS = 32
FEW_ROWS_PER_LEVEL = 100  # with fewer, the penalty on native splits can hide a strong effect
LEAST_RATE = 0.02
REGULARIZATION_PARAMETERS = ("subsample", "colsample_bynode", "min_child_samples")


class TrialResult(NamedTuple):
    """Of a trial, which trains on all but some held-out rows."""

    loss: float
    n_rounds: int  # the best number
    parameters: Parameters


def is_automatic(parameters: Parameters) -> bool:
    """Whether the number of rounds is left to held-out rows. A user's loss has no metric to judge by."""
    return parameters.n_estimators is None and not (
        callable(parameters.objective) and parameters.eval_metric is None
    )


def get_stopping_rounds(best_round_count: int) -> int:
    return max(20, best_round_count // 4)


def _hessian_unit(device: Device, objective: Objective, targets: Targets) -> float:
    """1, unless weights or counts are in so small a unit that a penalty of 1 would stop all learning."""
    unit = (
        1.0
        if targets.weights is None
        else min(weighted_quantile(device.group, targets.weights, None, 0.5), 1.0)
    )
    if objective.loss.targets == "non-negative":
        mean = compute_weighted_sums(device, targets.values).min() / targets.n_total
        power = 2 - objective.parameters[objective.loss.parameter] if objective.loss.parameter else 1
        unit *= min(100 * float(compute_exp(power * compute_log(np.array([mean])))[0]), 1.0)
    return unit


def resolve(
    device: Device,
    given: Parameters,
    objective: Objective,
    targets: Targets,
    n_columns: int,
    earlier: dict[str, Any],
) -> Parameters:
    """A copy in which only ``n_estimators`` may still be None. A warm start keeps its earlier values."""
    automatic = is_automatic(given)
    # A user who sets one of these has chosen the regularization, and can refit without early stopping.
    is_regularization_set = any(getattr(given, name) is not None for name in REGULARIZATION_PARAMETERS)
    regularized = automatic or (bool(given.early_stopping_rounds) and not is_regularization_set)
    unit = _hessian_unit(device, objective, targets)
    # Beside early stopping, a high n_estimators is only an upper bound, which leaves rounds for small steps.
    stopping_rate = min(max(STOPPING_DISTANCE / (given.n_estimators or MAX_ROUNDS), 0.05), 0.1)
    values = {
        "n_estimators": None if automatic else FIXED_ROUNDS,
        "learning_rate": stopping_rate if regularized else 0.1,
        "max_depth": 0 if given.max_leaves else 8 if regularized and targets.n_total >= LARGE_ROWS else 6,
        "max_leaves": 0,
        "max_native_levels": FEW_LEVELS,
        "min_child_weight": 1e-3 * unit,
        "min_child_samples": min(1 + targets.n_total // 40, 5) if regularized else 1,
        "reg_lambda": unit,
        "max_delta_step": objective.loss.max_delta_step,
        "subsample": 0.8 if regularized else 1.0,
        "colsample_bynode": min(max(4 / n_columns, 0.35), 1.0) if regularized else 1.0,
    }
    values |= {name: earlier[name] for name in values.keys() & earlier.keys() - {"n_estimators"}}
    unset: dict[str, Any] = {name: value for name, value in values.items() if getattr(given, name) is None}
    return dataclasses.replace(given, **unset, random_state=resolve_seed(given.random_state))


def trial_folds(n_rows: int) -> int:
    """One held-out part of a small table is too noisy to judge by."""
    return 5 if n_rows < 500 else 3 if n_rows < 2500 else 1


def tune(
    given: Parameters,
    resolved: Parameters,
    n_rows: int,
    level_counts: list[int],
    trial: Callable[[Parameters, int], TrialResult],
) -> Parameters:
    """Sets the rounds, and the rate, depth and use of categories if they are unset, from quick trials.

    The best distance hardly depends on the rate. So trials take large steps, and the real fit goes as far in
    small ones, and a little further for having more rows.
    """
    rate = given.learning_rate or (0.2 if n_rows < LARGE_ROWS else 0.3)
    most = MAX_ROUNDS if given.learning_rate else round(TRIAL_DISTANCE / rate)

    def try_change(best: TrialResult, **change: Any) -> TrialResult:
        other = trial(dataclasses.replace(best.parameters, **change), most)
        return other if other.loss < best.loss else best

    best = trial(dataclasses.replace(resolved, learning_rate=rate), most)
    least_level_count = max(FEW_LEVELS, n_rows / FEW_ROWS_PER_LEVEL)
    if given.max_native_levels is None and any(
        least_level_count < count <= MAX_NATIVE_LEVELS for count in level_counts
    ):
        best = try_change(best, max_native_levels=MAX_NATIVE_LEVELS)
    if given.max_depth is None and not given.max_leaves and best.n_rounds * rate < OVERFIT_THRESHOLD:
        best = try_change(best, max_depth=SHALLOW_DEPTH)
    distance = best.n_rounds * rate * (1 + HELD_OUT)
    if given.learning_rate:
        return dataclasses.replace(best.parameters, n_estimators=round(distance / rate))
    n_rounds = min(round(distance / LEAST_RATE), 600 if n_rows < 5000 else 1000)
    return dataclasses.replace(best.parameters, n_estimators=n_rounds, learning_rate=distance / n_rounds)
