"""How each library runs a case. A runner does the timed work, and returns what predicts."""

import contextlib
import json
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from sklearn import metrics

import gpugbdt

from .cases import Case, Part

Predictor = Callable[[Any], Any] | None
FOLDS = 3
BATCH_ROWS = 250_000


class Unsupported(Exception):
    """The library has no such feature."""


def _weights(case: Case, train: Part) -> np.ndarray | None:
    return 0.5 + np.arange(len(train.y)) % 7 / 6 if case.mode == "weighted" else None


def get_estimator_class(task: str) -> Any:
    classes = {"regression": gpugbdt.GBDTRegressor, "ranking": gpugbdt.GBDTRanker}
    return classes.get(task, gpugbdt.GBDTClassifier)


def gpugbdt_runner(case: Case, train: Part, test: Part, device: str, threads: int) -> Callable[[], Predictor]:
    model = get_estimator_class(case.task)(**case.parameters, device=device, n_jobs=threads)

    def dataset(part: Part) -> gpugbdt.Dataset:
        return gpugbdt.Dataset(part.X, part.y, _weights(case, part), qid=part.qid)

    kept = dataset(train)
    if case.mode == "reuse":
        model.fit(kept)

    def run() -> Predictor:
        if case.mode == "cv":
            gpugbdt.cv(model, dataset(train), folds=FOLDS)
            return None
        evaluated = [dataset(test)] if case.mode == "evaluate" else None
        streamed = case.mode == "streamed"
        with mock.patch("gpugbdt.devices.cuda.BULK_SHARE", 0) if streamed else contextlib.nullcontext():
            model.fit(kept if case.mode == "reuse" else dataset(train), eval_set=evaluated)
        return getattr(model, "predict_proba", model.predict)

    return run


def _native(
    case: Case, objectives: dict[str, str], names: dict[str, str | None]
) -> tuple[dict[str, Any], int, Any]:
    """A peer's parameters, the number of rounds, and the patience."""
    parameters = case.parameters
    rounds, early_stopping_window = (
        parameters.pop("n_estimators"),
        parameters.pop("early_stopping_rounds", None),
    )
    objective = parameters.get("objective", case.task)
    parameters["objective"] = objectives.get(objective, objective)
    if case.task == "multiclass":
        parameters["num_class"] = None
    return (
        {key: value for name, value in parameters.items() if (key := names.get(name, name))},
        rounds,
        early_stopping_window,
    )


XGBOOST_OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
    "ranking": "rank:ndcg",
    "absolute_error": "reg:absoluteerror",
    "huber": "reg:pseudohubererror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
}


# XGBoost splits off one category at a time by default, which has the lower loss on every case but these.
XGBOOST_PARTITIONED_CASES = ("categories",)


def get_softmax_rate_factor(class_count: int) -> float:
    """Matches XGBoost's step size. Its hessian |p - y| averages 2p(1-p), against K/(K-1) p(1-p)."""
    return 2 * (class_count - 1) / class_count


def upload_array(array: np.ndarray) -> Any:
    """``cupy.asarray`` would first pin as much host memory again, and XGBoost would be charged for that."""
    import cupy

    result = cupy.empty(array.shape, array.dtype)
    result.set(array)
    return result


def _external_matrix(part: Part, max_bin: int, threads: int) -> Any:
    """XGBoost's pages in pinned host memory."""
    import xgboost

    class Batches(xgboost.DataIter):
        start = 0

        def reset(self) -> None:
            self.start = 0

        def next(self, input_data: Callable[..., None]) -> bool:
            rows, self.start = slice(self.start, self.start + BATCH_ROWS), self.start + BATCH_ROWS
            if rows.start < len(part.y):
                input_data(data=upload_array(part.X[rows]), label=part.y[rows])
            return rows.start < len(part.y)

    batches = Batches(cache_prefix="cache", on_host=True)
    return xgboost.ExtMemQuantileDMatrix(batches, max_bin=max_bin, nthread=threads, cache_host_ratio=1.0)


def check_device(booster: Any, device: str) -> None:
    """XGBoost moves to the CPU, with only a warning, if it cannot use a GPU."""
    used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not used.startswith(device):
        raise RuntimeError(f"XGBoost ran on {used}, and not on {device}")


def xgboost_runner(case: Case, train: Part, test: Part, device: str, threads: int) -> Callable[[], Predictor]:
    import xgboost

    parameters, rounds, early_stopping_window = _native(
        case, XGBOOST_OBJECTIVES, {"min_child_samples": None, "huber_delta": "huber_slope"}
    )
    parameters |= {"device": device, "nthread": threads, "verbosity": 0}
    parameters["grow_policy"] = "lossguide" if parameters.get("max_leaves") else "depthwise"
    if "num_class" in parameters:
        parameters["num_class"] = int(train.y.max()) + 1
        parameters["learning_rate"] *= get_softmax_rate_factor(parameters["num_class"])
    if case.name in XGBOOST_PARTITIONED_CASES:
        parameters["max_cat_to_onehot"] = 4
    if "interaction_constraints" in parameters:
        parameters["interaction_constraints"] = str(parameters["interaction_constraints"])
    if case.task == "ranking":
        parameters["eval_metric"] = "ndcg@10"
    function = parameters.pop("objective") if callable(parameters["objective"]) else None
    custom = function and (lambda margin, data: function(train.y, margin))

    def matrix(part: Part, **options: Any) -> Any:
        options |= {
            "weight": _weights(case, part),
            "qid": part.qid,
            "enable_categorical": True,
            "nthread": threads,
        }
        if case.mode == "streamed":
            return _external_matrix(part, parameters["max_bin"], threads)
        X = part.X
        if device != "cpu" and isinstance(X, np.ndarray):  # or XGBoost would bin it on the CPU
            X = upload_array(X)
        if case.mode == "cv":
            return xgboost.DMatrix(X, part.y, **options)
        return xgboost.QuantileDMatrix(X, part.y, max_bin=parameters["max_bin"], **options)

    kept = matrix(train) if case.mode == "reuse" else None

    def run() -> Predictor:
        data = matrix(train) if kept is None else kept
        if case.mode == "cv":
            xgboost.cv(parameters, data, rounds, nfold=FOLDS, stratified=True)
            return None
        evals = [(matrix(test, ref=data), "test")] if case.mode == "evaluate" else []
        options = {
            "obj": custom,
            "evals": evals,
            "early_stopping_rounds": early_stopping_window,
            "verbose_eval": False,
        }
        booster = xgboost.train(parameters, data, rounds, **options)

        def predict(X: Any) -> Any:
            check_device(booster, device)
            return booster.predict(xgboost.DMatrix(X, enable_categorical=True))

        return predict

    return run


LIGHTGBM_OBJECTIVES = {"ranking": "lambdarank", "absolute_error": "l1"}
LIGHTGBM_NAMES: dict[str, str | None] = {
    "max_leaves": "num_leaves",
    "quantile_alpha": "alpha",
    "huber_delta": "alpha",
    "eval_metric": "metric",
}


def lightgbm_runner(
    case: Case, train: Part, test: Part, device: str, threads: int
) -> Callable[[], Predictor]:
    import lightgbm

    if train.y.ndim > 1:
        raise Unsupported
    parameters, rounds, early_stopping_window = _native(case, LIGHTGBM_OBJECTIVES, LIGHTGBM_NAMES)
    parameters |= {"num_threads": threads, "verbose": -1, "subsample_freq": 1, "eval_at": [10]}
    parameters.setdefault("num_leaves", 2 ** parameters["max_depth"])
    if "num_class" in parameters:
        parameters["num_class"] = int(train.y.max()) + 1
    if callable(function := parameters["objective"]):
        parameters["objective"] = lambda margin, data: function(train.y, margin)

    def dataset(part: Part, **options: Any) -> Any:
        group = None if part.qid is None else np.unique(part.qid, return_counts=True)[1]
        return lightgbm.Dataset(
            part.X, part.y, weight=_weights(case, part), group=group, params=parameters, **options
        )

    kept = dataset(train).construct() if case.mode == "reuse" else None

    def run() -> Predictor:
        data = dataset(train) if kept is None else kept
        if case.mode == "cv":
            lightgbm.cv(parameters, data, rounds, nfold=FOLDS)
            return None
        sets = [dataset(test, reference=data)] if case.mode == "evaluate" else None
        callbacks: Any = (
            [lightgbm.early_stopping(early_stopping_window, verbose=False)] if early_stopping_window else None
        )
        return lightgbm.train(parameters, data, rounds, valid_sets=sets, callbacks=callbacks).predict

    return run


RUNNERS = {"gpugbdt": gpugbdt_runner, "xgboost": xgboost_runner, "lightgbm": lightgbm_runner}


def loss_of(task: str, parameters: dict[str, Any], test: Part, predictions: np.ndarray) -> float:
    """The objective's usual metric, by scikit-learn. Ranking has 1 - NDCG@10, so lower is better."""
    y, predictions = test.y, np.asarray(predictions, np.float64)
    if task == "ranking":
        gains, queries = 2.0**y - 1, [test.qid == query for query in np.unique(np.asarray(test.qid))]
        scored = [rows for rows in queries if rows.sum() > 1 and gains[rows].any()]
        return sum(1 - metrics.ndcg_score([gains[rows]], [predictions[rows]], k=10) for rows in scored) / len(
            queries
        )
    if task != "regression":
        predictions = predictions / predictions.sum(1, keepdims=True) if predictions.ndim > 1 else predictions
        return metrics.log_loss(
            y, predictions, labels=range(predictions.shape[1] if predictions.ndim > 1 else 2)
        )
    objective = parameters.get("objective")
    if objective in ("poisson", "tweedie", "gamma"):
        return metrics.mean_tweedie_deviance(
            y, predictions, power={"poisson": 1, "tweedie": 1.5, "gamma": 2}[objective]
        )
    if objective == "quantile":
        return metrics.mean_pinball_loss(y, predictions, alpha=parameters["quantile_alpha"])
    if objective in ("absolute_error", "huber"):
        return metrics.mean_absolute_error(y, predictions)
    return metrics.root_mean_squared_error(y, predictions)
