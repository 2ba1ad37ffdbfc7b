"""A metric, round by round."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..estimators.boosting import BoostedTrees
from ..estimators.cross_validation import CVResult
from .axes import add_legend, get_axes
from .labels import literal, shorten_label


def _chosen(metric: str | None, recorded: Iterable[str]) -> str:
    names = list(recorded)
    if metric is not None and metric not in names:
        raise ValueError(f"metric must be one of those recorded, {names}, not {metric!r}")
    return names[-1] if metric is None else metric


def _first_round(estimator: BoostedTrees) -> int:
    """A warm start with other evaluation sets has recorded only its own rounds."""
    *_, last_set = estimator.evals_result_.values()
    *_, watched = last_set.values()
    if estimator.best_score_ is None:
        return estimator.n_estimators_ - len(watched)
    improved = estimator.best_score_ in watched
    return estimator.best_iteration_ - (watched.index(estimator.best_score_) if improved else -1)


def learning_curves(
    result: BoostedTrees | CVResult, metric: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """A line for each evaluation set of a fitted estimator, or the folds' mean and spread from ``cv``.

    By default the metric is the last, which early stopping follows.
    """
    curves: dict[str, Any]
    first = 0
    if isinstance(result, CVResult):
        metric = _chosen(metric, result.scores)
        curves = {f"mean of {result.scores[metric].shape[1]} folds": result.mean[metric]}
    elif isinstance(result, BoostedTrees):
        history = result.evals_result_
        if not history:
            raise ValueError("No metric was recorded. Fit with eval_set or validation_fraction.")
        metric = _chosen(metric, list(history.values())[-1])
        curves = {name: metrics[metric] for name, metrics in history.items()}
        first = _first_round(result)
    else:
        raise TypeError(f"Give a fitted boosting estimator or the result of cv, not {type(result).__name__}")

    ax = get_axes(ax, 6.4, 4.0)
    drawn: dict[str, Any] = {}
    for name, values in curves.items():
        rounds = first + np.arange(len(values))
        (drawn[name],) = ax.plot(rounds, values, marker="o" if len(values) == 1 else "", label=name)
    if isinstance(result, CVResult):
        mean, spread = result.mean[metric], result.std[metric]
        drawn["± one standard deviation"] = ax.fill_between(
            rounds, mean - spread, mean + spread, color=drawn[name].get_color(), alpha=0.2, lw=0
        )
    elif result.best_score_ is not None:
        best = result.best_iteration_
        drawn[f"best round, {best}"] = ax.axvline(best, color="0.5", linestyle=":")
    add_legend(ax, list(drawn.values()), list(drawn))
    ax.set_xlabel("round")
    ax.set_ylabel(shorten_label(metric), **literal([shorten_label(metric)]))
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    return ax
