"""The commands ``train`` and ``cv``."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import typer
from sklearn.base import clone

from ..data.dataset import CLASSIFICATION, RANKING, Dataset
from ..estimators.boosting import BoostedTrees
from ..parameters import resolve_seed
from ..readers.detection import FileFormat, detect_format, has_query_ids
from ..readers.libsvm_file import LABEL, QUERY_ID
from ..readers.messages import format_list
from .console import Console, print_table
from .info import size_of
from .options import ColumnOptions, EstimatorType, FitOptions, FormatFlags, ModelOptions
from .out_of_core import MemoryPolicy
from .parameters import TASKS, collect_parameters, get_implied_task, make_estimator
from .training_data import LoadOptions, TrainingData, read_training_data
from .writers import TABLE_SUFFIXES, check_output


def _dataset(examples: TrainingData) -> Dataset:
    return Dataset(examples.X, examples.y, examples.weights, qid=examples.queries)


def _score_name(task: str) -> str:
    return "accuracy" if task == CLASSIFICATION else "r2"


def _scores(estimator: Any, validation: TrainingData | None) -> list[tuple[str, float]]:
    if isinstance(estimator, BoostedTrees):
        history = list(estimator.evals_result_.values())
        titles = ["validation"] * bool(validation) + ["held-out"]
        return [
            (f"{title} {name}", values[estimator.best_iteration_])
            for title, metrics in zip(titles, history, strict=False)
            for name, values in metrics.items()
        ]
    name, scores = _score_name(estimator.task), []
    if validation:
        scores.append((f"validation {name}", estimator.score(validation.X, validation.y, validation.weights)))
    if hasattr(estimator, "oob_score_"):
        scores.append((f"out-of-bag {name}", estimator.oob_score_))
    return scores


def _classic_scores(estimator: Any, examples: TrainingData, n_folds: int, console: Console) -> np.ndarray:
    from ..data.holdout import shuffled_folds

    X, y, weights, groups = examples.X, examples.y, examples.weights, examples.groups
    by_class, seed = examples.task == CLASSIFICATION, resolve_seed(estimator.random_state)
    folds = shuffled_folds(n_folds, by_class, groups is not None, seed)

    def part(rows: np.ndarray) -> tuple[Any, ...]:
        features = X.take(rows) if isinstance(X, pa.Table) else X.matrix[rows]
        return features, y[rows], None if weights is None else weights[rows]

    scores = []
    with console.bar("Cross-validating", len(y)) as bar:
        for kept, held in folds.split(y, y.astype(str), groups):
            scores.append(clone(estimator).fit(*part(kept)).score(*part(held)))
            bar.update(len(held))
    return np.array(scores)


def _complete_roles(
    data: Path, roles: ColumnOptions, form: FormatFlags, family: str, given: dict[str, Any]
) -> ColumnOptions:
    """Fill in the target and the query, which a LibSVM file designates itself."""
    if detect_format(data, form) != FileFormat.LIBSVM:
        if not roles.target:
            raise typer.BadParameter("give the column to predict.", param_hint="--target")
        return roles
    objective = str(given.get("objective", "lambdarank"))
    may_rank = (
        family == EstimatorType.BOOSTING and roles.task in (None, RANKING) and TASKS.get(objective) == RANKING
    )
    query = QUERY_ID if may_rank and has_query_ids(data, form) else None
    return replace(roles, target=roles.target or [LABEL], query=roles.query or query)


class FileTrainer:
    def __init__(
        self, data: Path, roles: ColumnOptions, recipe: ModelOptions, form: FormatFlags, running: FitOptions
    ) -> None:
        self._data = data
        self._family, self._given = recipe.estimator, collect_parameters(recipe, running)
        self._console = Console(running.quiet, running.progress)
        roles = _complete_roles(data, roles, form, self._family, self._given)
        task: Any = get_implied_task(roles, recipe, self._given)
        holding = MemoryPolicy(self._family != EstimatorType.BOOSTING, running.cache_dir)
        if holding.whole and holding.cache_dir:
            raise ValueError(
                f"--cache-dir is for boosting. --estimator {self._family} holds the table in memory."
            )
        self._manner = LoadOptions(form, replace(roles, task=task), self._console, running.n_jobs, holding)

    def _estimator(self, examples: TrainingData) -> Any:
        estimator = make_estimator(self._family, examples.task, self._given, self._console.verbose)
        if isinstance(weights := self._given.get("class_weight"), dict):
            # JSON's keys are text, whatever the labels are.
            labels = {str(label): label for label in set(examples.y.tolist())}
            estimator.class_weight = {labels.get(str(key), key): weight for key, weight in weights.items()}
        return estimator

    def _validation(self, path: Path, training: TrainingData) -> TrainingData:
        examples = read_training_data(path, self._manner, like=training)
        if training.task == CLASSIFICATION and (
            unseen := set(examples.y.tolist()) - set(training.y.tolist())
        ):
            raise ValueError(f"{path} has classes that training lacks: {format_list(sorted(unseen))}.")
        return examples

    def train(self, validation_path: Path | None, output: Path) -> None:
        check_output(output, [self._data, validation_path])
        if output.exists() and TABLE_SUFFIXES.intersection(map(str.lower, output.suffixes)):
            raise ValueError(f"--output {output} would replace a table with a model. Choose another name.")
        examples = read_training_data(self._data, self._manner)
        estimator = self._estimator(examples)
        validation = self._validation(validation_path, examples) if validation_path else None
        start = time.perf_counter()
        if validation and isinstance(estimator, BoostedTrees):
            estimator.fit(_dataset(examples), eval_set=[_dataset(validation)])
        else:
            estimator.fit(_dataset(examples))
        seconds = time.perf_counter() - start
        self._console.say(f"Trained {size_of(estimator)} on {estimator.device_} in {seconds:.1f} s")
        estimator._fit.missing_words = tuple(self._manner.form.missing)
        estimator.save_model(output)
        self._console.say(f"Saved {output}")
        print_table(_scores(estimator, validation))

    def cross_validate(self, n_folds: int, group: str | None) -> None:
        from ..estimators.cross_validation import cv  # whose splitters would slow the start of train

        examples = read_training_data(self._data, self._manner, group=group)
        estimator = self._estimator(examples)
        units = examples.queries if examples.groups is None else examples.groups
        if n_folds > (n_units := len(examples.y) if units is None else units.max() + 1):
            raise ValueError(f"--folds {n_folds} is too many: there are only {n_units} to divide among them.")
        if isinstance(estimator, BoostedTrees):
            result = cv(estimator, _dataset(examples), folds=n_folds, groups=examples.groups)
            scores = {name: values[-1] for name, values in result.scores.items()}
            rounds, rate = result.parameters["n_estimators"], result.parameters["learning_rate"]
            self._console.say(
                f"Scores of {n_folds} folds, at --n-estimators {rounds} --learning-rate {rate:g}"
            )
        else:
            scores = {
                _score_name(examples.task): _classic_scores(estimator, examples, n_folds, self._console)
            }
        rows = [(name, values.mean(), values.std()) for name, values in scores.items()]
        print_table([("metric", "mean", "std"), *rows])
