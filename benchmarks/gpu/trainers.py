"""How each library trains a ``GpuCase``, at matched parameters and its own fastest settings."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpugbdt.devices import to_host

from ..cases import Part
from ..libraries import (
    XGBOOST_OBJECTIVES,
    check_device,
    get_estimator_class,
    get_softmax_rate_factor,
    upload_array,
)
from .tables import GpuCase

Predictor = Callable[[np.ndarray], np.ndarray]
# Trains, calls its last argument after each round, and returns the model's prediction function.
Trainer = Callable[[GpuCase, Part, Callable[[], None]], Predictor]


def make_estimator(case: GpuCase, **options: Any) -> Any:
    return get_estimator_class(case.task)(**case.parameters, **options)


def train_gpugbdt(case: GpuCase, train: Part, on_round: Callable[[], None]) -> Predictor:
    model = make_estimator(case, device="cuda", callbacks=[lambda state: on_round()])
    model.fit(train.X, train.y)
    return getattr(model, "predict_proba", model.predict)


def train_xgboost(case: GpuCase, train: Part, on_round: Callable[[], None]) -> Predictor:
    import xgboost

    class RoundCallback(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            on_round()
            return False

    parameters: dict[str, Any] = case.parameters | {
        "objective": XGBOOST_OBJECTIVES[case.task],
        "device": "cuda",
    }
    round_count = parameters.pop("n_estimators")
    del parameters["min_child_samples"]
    parameters["grow_policy"] = "lossguide" if parameters.get("max_leaves") else "depthwise"
    if case.task == "multiclass":
        parameters["num_class"] = case.class_count
        parameters["learning_rate"] *= get_softmax_rate_factor(case.class_count)
    X = upload_array(train.X) if case.on_host else train.X  # XGBoost bins a host array on the CPU
    matrix = xgboost.QuantileDMatrix(X, train.y, max_bin=parameters["max_bin"])
    booster = xgboost.train(parameters, matrix, round_count, callbacks=[RoundCallback()])

    def predict(X: np.ndarray) -> np.ndarray:
        check_device(booster, "cuda")
        return booster.predict(xgboost.DMatrix(X))

    return predict


def train_falcata(quant_mode: str, case: GpuCase, train: Part, on_round: Callable[[], None]) -> Predictor:
    import falcata

    parameters: dict[str, Any] = case.parameters | {
        "objective": case.task,
        "device_type": "cuda",
        "verbose": -1,
    }
    parameters |= {"quant_mode": quant_mode, "cuda_precision": "fp32"}
    round_count = parameters.pop("n_estimators")
    parameters["num_leaves"] = parameters.pop("max_leaves", 2 ** parameters["max_depth"])
    parameters["max_depth"] = parameters["max_depth"] or -1
    if case.task == "multiclass":
        parameters["num_class"] = case.class_count
    labels = to_host(train.y)  # Falcata takes labels only from the host
    dataset = falcata.Dataset(train.X, label=labels, params=parameters)
    return falcata.train(parameters, dataset, round_count, callbacks=[lambda state: on_round()]).predict


TRAINERS: dict[str, Trainer] = {
    "gpugbdt": train_gpugbdt,
    "xgboost": train_xgboost,
    "falcata-stochastic": functools.partial(train_falcata, "stochastic"),
    "falcata-fixedpoint": functools.partial(train_falcata, "fixedpoint"),
}


@dataclass(frozen=True)
class FitTime:
    total_seconds: float
    round_seconds: float  # the mean, from the end of the first round to the end of the last
    setup_seconds: float  # the total less that of the rounds


def time_fit(library: str, case: GpuCase, train: Part) -> tuple[FitTime, Predictor]:
    import cupy

    round_end_times: list[float] = []
    cupy.cuda.runtime.deviceSynchronize()
    start_time = time.perf_counter()
    predict = TRAINERS[library](case, train, lambda: round_end_times.append(time.perf_counter()))
    cupy.cuda.runtime.deviceSynchronize()
    total_seconds = time.perf_counter() - start_time
    round_seconds = float(np.diff(round_end_times).mean())
    setup_seconds = total_seconds - round_seconds * len(round_end_times)
    return FitTime(total_seconds, round_seconds, setup_seconds), predict
