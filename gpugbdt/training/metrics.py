"""Metrics, computed on the device that holds the margins."""

import functools
import inspect
import math
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gpugbdt_kernels.objectives import losses
from gpugbdt_kernels.objectives.losses import Loss, given_gradient
from gpugbdt_kernels.objectives.metrics import MarkErrorsArgs, converted, mark_errors
from gpugbdt_kernels.runtime.host_math import compute_exp, compute_log, hash_indices

from ..collective.reductions import ROW_GRAIN, RowSum, compute_total_weight, make_loss_inputs, whole_weights
from ..data.dataset import CLASSIFICATION, RANKING
from ..devices import Array, GraphCache, to_host
from ..model.ensemble import apply_link
from .objectives import MarginCache, Objective, check_targets, for_user
from .ranking import Ndcg

DEFAULT_RANKING_METRIC = "ndcg@10"
PROBE_CERTAINTY = 0.99  # of a nearly perfect probability, whose logarithm and logit are finite


class Metric(ABC):
    """One metric of one data set."""

    def __init__(self, name: str, scored: MarginCache) -> None:
        self.name, self._scored, self._device, self._targets = (
            name,
            scored,
            scored.device,
            scored.data.targets,
        )

    @property
    def greater_is_better(self) -> bool:
        return False

    @abstractmethod
    def start(self) -> None:
        """Queues the work for the margins as they are now."""

    @abstractmethod
    def result(self) -> float:
        """Valid once the device has been waited for."""


class MeanLoss(Metric):
    def __init__(self, name: str, scored: MarginCache, objective: Objective, loss: Loss) -> None:
        super().__init__(name, scored)
        check_targets(loss, self._targets, f"eval_metric={name!r}")
        scores = scored.scores.copy_with(parameter=objective.parameter_of(loss, len(scored.margins)))
        softmax = loss.link == "softmax"
        self._sum = RowSum(self._device, scores, converted(loss, objective.loss.link), softmax)
        self._divisor = compute_total_weight(self._device, self._targets.weights, scores.n_rows)
        self._divisor *= 1 if softmax else scores.n_outputs
        self._recording = GraphCache()

    def start(self) -> None:
        self._device.repeat(self._recording, self._sum.compute)
        self._sum.download()

    def result(self) -> float:
        mean = functools.reduce(float.__add__, self._sum.result()) / self._divisor
        return math.sqrt(mean) if self.name == "rmse" else mean

    def list_output_losses(self) -> np.ndarray:
        sums = np.array(self._sum.result())
        means = sums / (self._divisor / len(sums))
        return np.sqrt(means) if self.name == "rmse" else means


class GeometricMeanLoss(Metric):
    """The geometric mean of the outputs' losses, in which each counts alike whatever its scale."""

    def __init__(self, scored: MarginCache, mean_loss: MeanLoss) -> None:
        super().__init__(f"geometric_mean_{mean_loss.name}", scored)
        self._mean_loss = mean_loss

    def start(self) -> None:
        """It reads the sums of ``mean_loss``, which the caller starts."""

    def result(self) -> float:
        output_losses = self._mean_loss.list_output_losses()
        logs = compute_log(output_losses[output_losses > 0])  # a constant target has no loss to reduce
        return float(compute_exp(np.array([math.fsum(logs) / len(logs)]))[0]) if len(logs) else 0.0


class Mean:
    """The weighted mean of ``values``, which its owner fills."""

    def __init__(self, scored: MarginCache, size: int, weights: Array | None) -> None:
        self.values = scored.device.zeros(size, np.float64)
        self.sum = RowSum(
            scored.device, make_loss_inputs(self.values[None], self.values, weights), given_gradient
        )
        self._divisor = compute_total_weight(scored.device, weights, size)

    def result(self) -> float:
        return self.sum.result()[0] / self._divisor


class ErrorRate(Metric):
    def __init__(self, name: str, scored: MarginCache) -> None:
        super().__init__(name, scored)
        self._mean = Mean(scored, self._targets.n_rows, self._targets.weights)
        self._args = MarkErrorsArgs(scores=scored.scores, mistakes=self._mean.values)

    def start(self) -> None:
        self._device.run(mark_errors, self._args, self._targets.n_rows, ROW_GRAIN)
        self._mean.sum.start()

    def result(self) -> float:
        return self._mean.result()


class AreaUnderCurve(Metric):
    """With more than two classes, the mean over those present of each against the rest."""

    @property
    def greater_is_better(self) -> bool:
        return True

    def __init__(self, name: str, scored: MarginCache) -> None:
        super().__init__(name, scored)
        xp, weights, n_outputs = self._device.xp, self._targets.weights, len(scored.margins)
        self._classes, group = [], self._device.group
        for output in range(n_outputs):
            member = self._targets.values[0] == (output if n_outputs > 1 else 1)
            inside, outside = xp.flatnonzero(member), xp.flatnonzero(~member)
            if group.total(len(inside)) and group.total(len(outside)):
                mean = Mean(scored, len(inside), None if weights is None else weights[inside])
                whole = None if weights is None else group.joined(whole_weights(group, weights[outside]))
                self._classes.append((output, inside, outside, whole, mean))
        if not self._classes:
            raise ValueError(
                "eval_metric='auc' needs two classes in each evaluation set, but one has only one"
            )

    def start(self) -> None:
        xp, scored = self._device.xp, self._scored
        for output, inside, outside, whole, mean in self._classes:
            scores = scored.margins[output] - (scored.scores.normalizers if len(scored.margins) > 1 else 0.0)
            positives, negatives = scores[inside], self._device.group.joined(scores[outside])
            if whole is None:
                positives.sort()  # only to search faster
                negatives.sort()
                twice_below = sum(xp.searchsorted(negatives, positives, side) for side in ("left", "right"))
                mean.values[:] = twice_below / (2.0 * len(negatives))
            else:
                order = xp.argsort(negatives)
                negatives, reached = negatives[order], xp.zeros(len(order) + 1, np.int64)
                xp.cumsum(whole[order], out=reached[1:])
                twice_below = sum(
                    reached[xp.searchsorted(negatives, positives, side)] for side in ("left", "right")
                )
                mean.values[:] = twice_below / (2.0 * reached[-1])
            mean.sum.start()

    def result(self) -> float:
        return math.fsum(each[-1].result() for each in self._classes) / len(self._classes)


class RankingGain(Metric):
    @property
    def greater_is_better(self) -> bool:
        return True

    def __init__(self, name: str, scored: MarginCache, cutoff: int) -> None:
        super().__init__(name, scored)
        self._ndcg = Ndcg(self._device, self._targets, scored.margins, cutoff)
        self._mean = Mean(scored, self._ndcg.n_queries, self._ndcg.query_weights)

    def start(self) -> None:
        self._ndcg.compute(self._mean.values)
        self._mean.sum.start()

    def result(self) -> float:
        return self._mean.result()


class UserMetric(Metric):
    def __init__(self, function: Callable[..., Any], scored: MarginCache, link: str) -> None:
        super().__init__(getattr(getattr(function, "func", function), "__name__", "metric"), scored)
        self._function, self._link = function, link
        self._extras, self._whole = {}, self._targets.row_shard.whole
        self._values = self._whole(self._targets.values)
        accepted = inspect.signature(function).parameters
        if self._targets.weights is not None:
            if "sample_weight" not in accepted and all(p.kind != p.VAR_KEYWORD for p in accepted.values()):
                raise ValueError(f"An evaluation set has weights, so {self.name} must take sample_weight")
            self._extras["sample_weight"] = self._whole(self._targets.weights)
        if "qid" in accepted and self._targets.queries is not None:
            self._extras["qid"] = self._device.upload(self._whole(self._targets.queries))

    def start(self) -> None:
        self._predictions = apply_link(self._device, self._link, self._scored.margins.T.copy()).T

    @functools.cached_property
    def greater_is_better(self) -> bool:
        """The function's attribute of this name, or else whether it scores good predictions higher."""
        if hasattr(self._function, "greater_is_better"):
            return bool(self._function.greater_is_better)
        perfect = self._make_perfect_predictions()
        constant = np.broadcast_to(perfect.mean(axis=1, keepdims=True), perfect.shape)
        shuffled = perfect[:, np.argsort(hash_indices(0, perfect.shape[1]))]
        perfect_score = self._try_predictions(perfect)
        for poor in (constant, shuffled):  # a correlation, say, is undefined for a constant
            difference = perfect_score - self._try_predictions(poor)
            if difference > 0 or difference < 0:
                return difference > 0
        raise ValueError(
            f"Early stopping cannot tell whether greater is better for the metric {self.name}. Set its"
            " attribute greater_is_better to True or False."
        )

    def _make_perfect_predictions(self) -> np.ndarray:
        values = to_host(self._values)
        if self._targets.classes is None:
            # Under a log link, a prediction is never zero.
            return values + (1 - PROBE_CERTAINTY) * values.mean() * (self._link == "log")
        class_count = len(self._targets.classes)
        indicators = values == np.arange(class_count)[:, None]
        return np.where(indicators, PROBE_CERTAINTY, (1 - PROBE_CERTAINTY) / (class_count - 1))

    def _try_predictions(self, predictions: np.ndarray) -> float:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                return self._evaluate(self._device.upload(np.array(predictions)))
            except (ValueError, ArithmeticError):
                return math.nan

    def _evaluate(self, predictions: Array) -> float:
        from_gpu = self._scored.data.from_gpu
        predictions = predictions[1:] if "logit" in self._link else predictions
        extras = {name: for_user(array[None], from_gpu) for name, array in self._extras.items()}
        value = to_host(
            self._function(for_user(self._values, from_gpu), for_user(predictions, from_gpu), **extras)
        )
        if not isinstance(value, int | float | np.number | np.ndarray) or np.ndim(value) or np.isnan(value):
            raise ValueError(f"The metric {self.name} must return one number, but it returned {value!r}")
        return float(value)

    def result(self) -> float:
        return self._evaluate(self._whole(self._predictions))


def _loss_metrics(objective: Objective) -> dict[str, Loss]:
    own = objective.loss
    if objective.task == RANKING:
        return {}
    if objective.task == CLASSIFICATION:
        usable = [own] if own.link == "softmax" else list(losses.CLASSIFICATION.values())
    else:
        usable = [loss for loss in losses.REGRESSION.values() if loss.link in ("identity", own.link)]
    return {loss.metric: loss for loss in usable}


def _maker(choice: Any, objective: Objective) -> Callable[[MarginCache], Metric]:
    if callable(choice):
        return lambda scored: UserMetric(choice, scored, objective.loss.link)
    by_loss = _loss_metrics(objective)
    others = {CLASSIFICATION: ["error", "auc"], RANKING: ["ndcg", "ndcg@k"]}.get(objective.task, [])
    if choice in by_loss:
        return lambda scored: MeanLoss(choice, scored, objective, by_loss[choice])
    if objective.task == CLASSIFICATION and choice in others:
        return functools.partial(ErrorRate if choice == "error" else AreaUnderCurve, choice)
    if objective.task == RANKING and (match := re.fullmatch(r"ndcg(?:@([1-9]\d{0,8}))?", choice)):
        return lambda scored: RankingGain(choice, scored, int(match[1] or scored.data.targets.n_rows))
    raise ValueError(
        f"With this objective, eval_metric must be a function or in {[*by_loss, *others]}, not {choice!r}"
    )


def check_metrics(choices: Any, objective: Objective) -> list[Callable[[MarginCache], Metric]]:
    """What makes each chosen metric, or the objective's own if there is no choice."""
    if choices is None:
        choices = DEFAULT_RANKING_METRIC if objective.task == RANKING else objective.loss.metric
    return [
        _maker(choice, objective) for choice in (choices if isinstance(choices, list | tuple) else [choices])
    ]


def make_metrics(choices: Any, objective: Objective, scored: MarginCache, stops_early: bool) -> list[Metric]:
    """Early stopping watches the last."""
    metrics = [make(scored) for make in check_metrics(choices, objective)]
    has_several_targets = len(scored.data.targets.values) > 1
    if stops_early and choices is None and has_several_targets and isinstance(metrics[0], MeanLoss):
        metrics.append(GeometricMeanLoss(scored, metrics[0]))
    names = [metric.name for metric in metrics]
    for place, metric in enumerate(metrics):
        if metric.name in names[:place]:  # two lambdas, say
            metric.name += f"_{place}"
    return metrics
