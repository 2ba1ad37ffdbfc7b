"""``score`` from a few sums by each worker, so that no rows come to the client."""

from typing import Any

import numpy as np
from distributed import Client

from ..data.dataset import CLASSIFICATION, RANKING, REGRESSION, Dataset
from ..data.target_columns import align_target_columns, get_target_names
from ..devices import Cpu, to_host
from ..estimators.base import Classifier
from ..estimators.boosting import BoostedTrees
from ..training.ranking import mean_ndcg
from .partitions import Columns, Part, concatenate_partitions, locate
from .prediction import serialize_estimator
from .query_repartition import number_queries, unite_queries
from .tasks import gather_results, submit_to

CUTOFF = 10


def _accuracy(y: Any, predicted: np.ndarray, weights: np.ndarray, qid: Any) -> tuple[Any, ...]:
    return weights.sum(), Classifier._metric(y, predicted, weights)


def _ndcg(y: Any, predicted: np.ndarray, weights: np.ndarray, qid: Any) -> tuple[Any, ...]:
    """A query weighs the mean of its rows' weights."""
    with Cpu() as cpu:
        sample = Dataset(predicted[:, None], y, weights, qid=qid).sample(cpu, RANKING)
        rows = slice(None) if sample.rows is None else sample.rows
        queries = number_queries(qid[rows])[1]
        weight = (np.bincount(queries, weights[rows]) / np.bincount(queries)).sum()
        return weight, mean_ndcg(cpu, sample.targets, predicted[rows], CUTOFF)


def _moments(y: Any, predicted: np.ndarray, weights: np.ndarray, qid: Any) -> tuple[Any, ...]:
    """For each output: the mean squared error, and the mean and variance of the target."""
    y, predicted = y.reshape(len(y), -1).astype(np.float64), predicted.reshape(len(y), -1)
    if y.shape != predicted.shape or not np.isfinite(y).all():
        raise ValueError(f"y must hold {predicted.shape[1]} finite number(s) for each row")
    mean = np.average(y, 0, weights)
    return (
        weights.sum(),
        np.average((y - predicted) ** 2, 0, weights),
        mean,
        np.average((y - mean) ** 2, 0, weights),
    )


def _determination(weights: Any, errors: Any, means: Any, variances: Any) -> float:
    """As in scikit-learn, a constant target scores 1 if it is met and 0 if not."""
    error = np.average(errors, 0, weights)
    variance = np.average(variances + (means - np.average(means, 0, weights)) ** 2, 0, weights)
    return float(np.mean(1 - np.divide(error, variance, out=np.sign(error), where=variance > 0)))


SUMMARIES = {CLASSIFICATION: _accuracy, REGRESSION: _moments, RANKING: _ndcg}


def _summarise(estimator: Any, parts: list[Part], uniform_offset: Any) -> tuple[Any, ...] | None:
    y, weights, qid = (
        to_host(concatenate_partitions(parts, name)) if name in parts[0] else None
        for name in ("y", "sample_weight", "qid")
    )
    assert y is not None
    weights = np.ones(len(y)) if weights is None else weights.astype(np.float64).reshape(len(y))
    if not weights.any():
        return None
    y = align_target_columns(y, get_target_names(parts[0]["y"][0]), estimator._fitted.target_names)
    offsets = [
        concatenate_partitions([part], "base_margin") if "base_margin" in part else uniform_offset
        for part in parts
    ]
    predicted = np.concatenate(list(map(estimator._predict_on_host, (part["X"] for part in parts), offsets)))
    return SUMMARIES[estimator.task](y, predicted, weights, qid)


def score(client: Client, estimator: BoostedTrees, columns: Columns, uniform_offset: Any) -> float:
    holdings: dict[str, Any] = locate(client, [columns])[0]
    if estimator.task == RANKING:
        holdings = unite_queries(client, holdings)
    model = client.compute(serialize_estimator(estimator))
    futures = {
        address: submit_to(client, address, _summarise, model, parts, uniform_offset)
        for address, parts in holdings.items()
    }
    summaries = [each for _, each in sorted(gather_results(client, futures).items()) if each is not None]
    if not summaries:
        raise ValueError("sample_weight is zero for every row; at least one weight must be above zero")
    weights, *values = map(np.array, zip(*summaries, strict=True))
    if estimator.task == REGRESSION:
        return _determination(weights, *values)
    return float(np.average(values[0], weights=weights))
