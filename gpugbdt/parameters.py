"""The boosting parameters, and the ranges of every estimator's. docs/parameters.md describes them."""

import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .limits import MAX_ROUNDS

# These say how a fit is run and never change the model, so the model file leaves them out.
RUN_PARAMETERS = (
    "device",
    "n_jobs",
    "verbose",
    "callbacks",
    "warm_start",
    "checkpoint",
    "checkpoint_seconds",
)

# The values of these that a boosted fit used are part of its model.
RESOLVED = (
    *("n_estimators", "learning_rate", "max_depth", "max_leaves", "min_child_weight", "min_child_samples"),
    *("max_native_levels", "reg_lambda", "max_delta_step", "subsample", "colsample_bynode", "random_state"),
)
LOSS_PARAMETERS = ("quantile_alpha", "huber_delta", "tweedie_variance_power")


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """``None`` leaves a value to the rules in ``defaults``."""

    objective: Any = None
    n_estimators: Any = None
    learning_rate: Any = None
    max_depth: Any = None
    max_leaves: Any = None
    min_child_weight: Any = None
    min_child_samples: Any = None
    gamma: float = 0.0
    reg_lambda: Any = None
    reg_alpha: float = 0.0
    max_delta_step: Any = None
    subsample: Any = None
    colsample_bytree: float = 1.0
    colsample_bynode: Any = None
    max_bin: int = 255
    max_native_levels: Any = None
    categorical_features: Any = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    eval_metric: Any = None
    early_stopping_rounds: int | None = None
    validation_fraction: float | None = None
    cv: Any = None
    callbacks: Any = None
    warm_start: bool = False
    checkpoint: str | os.PathLike[str] | None = None
    checkpoint_seconds: float = 60.0
    random_state: Any = None
    n_jobs: int | None = None
    device: str = "auto"
    verbose: bool | None = None


Range = tuple[Callable[[Any], bool], str]


def _is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))


def _integer(least: int, most: float = math.inf) -> Range:
    wording = (
        f"an integer of at least {least}" if most == math.inf else f"an integer from {least} to {most:,}"
    )
    return lambda value: _is_integer(value) and least <= value <= most, wording


def _number(test: Callable[[Any], bool], wording: str) -> Range:
    def check(value: Any) -> bool:
        is_number = type(value) is float or (isinstance(value, numbers.Real) and not isinstance(value, bool))
        try:
            return is_number and math.isfinite(value) and test(value)
        except OverflowError:  # an integer that no float holds
            return False

    return check, f"a number {wording}"


def _choice(*choices: str | None) -> Range:
    return lambda value: isinstance(value, str | None) and value in choices, " or ".join(map(repr, choices))


def _either(first: Range, second: Range) -> Range:
    return lambda value: first[0](value) or second[0](value), f"{first[1]}, or {second[1]}"


def _is_collection(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _are_metrics(value: Any) -> bool:
    listed = value if isinstance(value, list | tuple) else [value]
    return bool(listed) and all(isinstance(each, str) or callable(each) for each in listed)


def _is_cv(value: Any) -> bool:
    is_splitter = hasattr(value, "split") and not isinstance(value, str | bytes)
    return is_splitter or isinstance(value, list | tuple) or (_is_integer(value) and value >= 2)


POSITIVE = _number(lambda value: value > 0, "above 0")
NON_NEGATIVE = _number(lambda value: value >= 0, "of at least 0")
FRACTION = _number(lambda value: 0 < value <= 1, "above 0 and at most 1")
OPEN_FRACTION = _number(lambda value: 0 < value < 1, "between 0 and 1")
FLAG: Range = (
    lambda value: isinstance(value, numbers.Integral | np.bool_) and int(value) >= 0,
    "True or False",
)
DEVICE_NAMES = re.compile(r"auto|cpu|cuda(:\d{1,4})?")

RANGES: dict[str, Range] = {
    "n_estimators": _integer(1, MAX_ROUNDS),
    "learning_rate": POSITIVE,
    "max_depth": (_integer(0)[0], "an integer of at least 1, or 0 for no limit"),
    "max_leaves": (
        lambda v: _is_integer(v) and (v == 0 or v > 1),
        "an integer of at least 2, or 0 for no limit",
    ),
    "min_child_weight": NON_NEGATIVE,
    "min_child_samples": _integer(1),
    "gamma": NON_NEGATIVE,
    "reg_lambda": NON_NEGATIVE,
    "reg_alpha": NON_NEGATIVE,
    "max_delta_step": NON_NEGATIVE,
    "subsample": FRACTION,
    "colsample_bytree": FRACTION,
    "colsample_bynode": FRACTION,
    "max_bin": _integer(2, 256),
    "max_native_levels": _integer(1, 255),
    "categorical_features": (_is_collection, "a list of columns"),
    "monotone_constraints": (  # not a series, which would go by position whatever its index says
        lambda value: isinstance(value, list | tuple | np.ndarray | Mapping),
        "a list with an entry for each column, or a dict",
    ),
    "interaction_constraints": (_is_collection, "a list of lists of columns"),
    "eval_metric": (_are_metrics, "a name, a function or a list of them"),
    "early_stopping_rounds": _integer(1),
    "validation_fraction": OPEN_FRACTION,
    "cv": (
        _is_cv,
        "a number of folds from 2, a scikit-learn splitter, or a list of (train, test) row numbers",
    ),
    "callbacks": (lambda v: isinstance(v, list | tuple) and all(map(callable, v)), "a list of functions"),
    "warm_start": FLAG,
    "checkpoint": (lambda value: isinstance(value, str | os.PathLike) and bool(value), "the path of a file"),
    "checkpoint_seconds": NON_NEGATIVE,
    "random_state": (
        lambda v: _integer(0, 2**63 - 1)[0](v) or isinstance(v, np.random.RandomState | np.random.Generator),
        "an integer from 0 to 2**63 - 1, or a NumPy generator",
    ),
    "n_jobs": (
        lambda value: _is_integer(value) and value != 0 and value <= 4096,
        "a number of threads, or -1 for all",
    ),
    "device": (
        lambda value: isinstance(value, str) and bool(DEVICE_NAMES.fullmatch(value)),
        "'auto', 'cpu', 'cuda' or 'cuda:N'",
    ),
    "verbose": FLAG,
    "class_weight": _either((lambda value: isinstance(value, Mapping), "a dict"), _choice("balanced")),
    "algorithm": _choice("cart", "id3", "c4.5"),
    "criterion": _choice("gini", "entropy"),
    "min_weight_fraction_leaf": _number(lambda value: 0 <= value <= 0.5, "from 0 to 0.5"),
    "min_gain": NON_NEGATIVE,
    "ccp_alpha": _either(NON_NEGATIVE, _choice("cv")),
    "confidence": _either(_number(lambda value: 0 < value <= 0.5, "above 0 and at most 0.5"), _choice(None)),
    "subtree_raising": FLAG,
    "bootstrap": FLAG,
    "oob_score": FLAG,
    "quantile_alpha": OPEN_FRACTION,
    "huber_delta": POSITIVE,
    "tweedie_variance_power": _number(lambda value: 1 < value < 2, "between 1 and 2"),
}


FOREST_RANGES = RANGES | {
    "colsample_bynode": _either(FRACTION, _choice("sqrt")),
    "max_bin": (
        lambda value: _integer(0, 256)[0](value) and value != 1,
        "an integer from 2 to 256, or 0 for exact",
    ),
}
SERVING_RANGES = {name: RANGES[name] for name in ("device", "n_jobs")}


def check_value(name: str, value: Any, ranges: dict[str, Range] = RANGES) -> None:
    test, wording = ranges[name]
    if not test(value):
        raise ValueError(f"{name} must be {wording}, not {value!r}")


def check_parameters(estimator: Any, ranges: dict[str, Range] = RANGES) -> None:
    fields = estimator.__dataclass_fields__
    for name, (test, _) in ranges.items():
        if name in fields:
            value = getattr(estimator, name)
            if not ((value is None and fields[name].default is None) or test(value)):
                check_value(name, value, ranges)


def resolve_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    return int(random_state or 0)
