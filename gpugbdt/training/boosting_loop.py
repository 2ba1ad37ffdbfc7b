"""Runs the rounds: progress, callbacks and early stopping."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..model.ensemble import History
from .booster import Booster

QUIET_SECONDS = 2.0


@dataclass(frozen=True)
class Round:
    """What a callback is given after each round. It stops training by returning True."""

    index: int  # from 0
    evals_result: History  # up to this round; the mean over the folds in cross-validation


@dataclass
class LoopResult:
    n_rounds: int = 0  # to keep
    best_score: float | None = None  # if early stopping chose the round
    history: History = field(default_factory=dict)
    folds: list[list[list[list[float]]]] = field(default_factory=list)  # by round, booster, set and metric


def _progress_bar(verbose: bool | None, first: int, total: int | None, label: str) -> Any:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if verbose is None else verbose):
        return None
    from tqdm.auto import tqdm

    return tqdm(desc=label, initial=first, total=total, unit="round", delay=0 if verbose else QUIET_SECONDS)


def run_rounds(
    boosters: Sequence[Booster],
    n_rounds: int,
    stopping_rule: Callable[[int], int] | None,
    callbacks: Sequence[Callable[[Round], Any]],
    verbose: bool | None,
    label: str = "Training",
    history: History | None = None,
    best: tuple[int, float | None] | None = None,
    between: Callable[[LoopResult], None] | None = None,
    watched_set: int = 0,
) -> LoopResult:
    """Steps the boosters together, and follows their mean metrics.

    Early stopping watches the last metric of set ``watched_set``. It ends the run when
    ``stopping_rule(best round)`` rounds have brought nothing better. ``history`` is that of the rounds that
    the boosters started with, and ``best`` their best number and its score. ``between`` is called after each
    round but the last.
    """
    metrics, first = boosters[0].metrics, boosters[0].n_rounds
    run = LoopResult(
        first, history={f"validation_{i}": {m.name: [] for m in each} for i, each in enumerate(metrics)}
    )
    series = [values for each in run.history.values() for values in each.values()]
    if history and {key: list(each) for key, each in history.items()} == {
        k: list(v) for k, v in run.history.items()
    }:
        for values, earlier in zip(
            series, (v for each in history.values() for v in each.values()), strict=True
        ):
            values += earlier[:first]
    watched_metric = metrics[watched_set][-1] if metrics else None
    scores = list(run.history.values())[watched_set][watched_metric.name] if watched_metric else []
    sign = -1 if stopping_rule and watched_metric and watched_metric.greater_is_better else 1
    if best:
        run.n_rounds, run.best_score = best
    elif first and stopping_rule:  # the earlier model may stay the best
        run.best_score = boosters[0].last_metric(watched_set)
    bar = _progress_bar(verbose, first, None if stopping_rule else n_rounds, label)
    try:
        for index in range(first, n_rounds):
            run.folds.append([booster.step(index + 1 < n_rounds) for booster in boosters])
            flat = ([value for each in fold for value in each] for fold in run.folds[-1])
            for values, folds in zip(series, zip(*flat, strict=True), strict=True):
                values.append(math.fsum(folds) / len(folds))
            if stopping_rule is None:
                run.n_rounds = index + 1
            elif run.best_score is None or sign * scores[-1] < sign * run.best_score:
                run.n_rounds, run.best_score = index + 1, scores[-1]
            if bar is not None:
                if watched_metric:
                    bar.set_postfix_str(f"{watched_metric.name} {scores[-1]:.5g}", refresh=False)
                bar.update()
            answers = [callback(Round(index, run.history)) for callback in callbacks]
            stopped = callbacks and any(boosters[0].group.gather(any(answers)))
            if stopped or (stopping_rule and index + 1 - run.n_rounds >= stopping_rule(run.n_rounds)):
                break
            if between and index + 1 < n_rounds:
                between(run)
    finally:
        if bar is not None:
            bar.close()
    return run
