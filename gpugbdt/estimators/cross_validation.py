"""Cross-validation, with the folds trained in step so that early stopping can follow their mean."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.dataset import Dataset, RowSet
from ..data.grouping import get_sample_indices
from ..data.holdout import Split, count_independent_units, is_splitter, run_splitter, shuffled_folds
from ..data.target_columns import warn_about_permuted_indexes
from ..devices import Device, run_on_device, to_host
from ..parameters import check_parameters
from ..training import defaults
from ..training.dataset_cache import release_cache_on_oom
from ..training.trainer import Trainer
from ..training.workload import estimate_fit
from .base import as_dataset
from .boosting import BoostedTrees

DEFAULT_FOLD_COUNT = 5


@dataclass
class CVResult:
    """Held-out metrics up to the best round, or for every round if nothing stops early."""

    scores: dict[str, np.ndarray]  # of each metric, with the shape (rounds, folds)
    parameters: dict[str, Any]  # as ``parameters_`` of a fitted estimator; n_estimators is the rounds above

    @property
    def mean(self) -> dict[str, np.ndarray]:
        return {name: values.mean(axis=1) for name, values in self.scores.items()}

    @property
    def std(self) -> dict[str, np.ndarray]:
        return {name: values.std(axis=1) for name, values in self.scores.items()}

    @property
    def best_iteration(self) -> int:
        return self.parameters["n_estimators"] - 1

    @property
    def best_score(self) -> float:
        """The mean of the last metric at ``best_iteration``."""
        return float(list(self.mean.values())[-1][-1])


def _list_splits(sample: RowSet, data: Dataset, folds: Any, stratified: bool, seed: int) -> list[Split]:
    """``sample`` has the user's groups or else those of its duplicates, which only numbered folds follow."""
    targets = sample.targets
    groups = targets.queries if data.groups is None else targets.groups
    if isinstance(folds, int | np.integer):
        if targets.groups is not None and (groups is not None or count_independent_units(targets) >= folds):
            groups = targets.groups
        folds = shuffled_folds(
            int(folds), stratified and targets.classes is not None, groups is not None, seed
        )
    y = to_host(targets.values[0])
    return list(run_splitter(folds, "folds", get_sample_indices(sample), y, groups, targets.queries))


def cv(
    estimator: BoostedTrees,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    folds: Any = None,
    stratified: bool = True,
    groups: Any = None,
    qid: Any = None,
    base_margin: Any = None,
) -> CVResult:
    """Cross-validate an estimator's parameters, training all folds one round at a time.

    Parameters
    ----------
    estimator : GBDTClassifier, GBDTRegressor or GBDTRanker
        It is not modified.
    X, y, sample_weight, qid, base_margin
        As for the estimator's ``fit``.
    folds : int, scikit-learn splitter, or iterable of (train, test) row indices, optional
        An integer is a number of shuffled folds. The default is the estimator's ``cv``, or else 5.
    stratified : bool
        Whether shuffled folds keep the proportions of the classes.
    groups : array of shape (n_rows,), optional
        Shuffled folds keep each group together. By default they keep each query, and the duplicates of a
        row, together.

    Returns
    -------
    CVResult
        Each metric for each round and fold.
    """
    if not isinstance(estimator, BoostedTrees):
        raise TypeError(f"cv takes a gpugbdt boosting estimator, not {type(estimator).__name__}")
    check_parameters(estimator)
    data = as_dataset(X, y, sample_weight=sample_weight, base_margin=base_margin, qid=qid)
    if groups is not None:
        data = data.with_groups(groups)
        warn_about_permuted_indexes(X, groups=groups)
    if folds is None:
        folds = DEFAULT_FOLD_COUNT if estimator.cv is None else estimator.cv
    if isinstance(folds, Iterable) and not hasattr(folds, "split"):
        folds = list(folds)  # the work may start again on another device
    elif not (folds >= 2 if isinstance(folds, int | np.integer) else is_splitter(folds)):
        raise ValueError(f"folds must be a number from 2, a splitter, or pairs of row numbers, not {folds!r}")

    @release_cache_on_oom(data)
    def work(device: Device) -> CVResult:
        training = Trainer(device, estimator.task, estimator, data, None)
        stopping_rule = training.get_stopping_rule(estimator.validation_fraction is not None)
        if training.parameters.n_estimators is None and stopping_rule is None:
            training.tune()  # as ``fit`` does, so that the scores are those of the model that it gives
        parameters = training.parameters
        sample = training.datasets.get_grouped_sample(parameters)
        splits = [
            training.datasets.prepare_split(split, parameters)
            for split in _list_splits(sample, data, folds, stratified, parameters.random_state)
        ]
        round_count = parameters.n_estimators or defaults.MAX_ROUNDS
        run, booster = training.run_folds(parameters, splits, round_count, stopping_rule, "Training")
        scores = np.array(run.folds)[: run.n_rounds, :, 0]
        names = [metric.name for metric in booster.metrics[0]]
        return CVResult(
            {name: scores[:, :, place] for place, name in enumerate(names)}, training.resolved(run)
        )

    workload = estimate_fit(estimator.task, estimator, [data.source], data.y, DEFAULT_FOLD_COUNT)
    return run_on_device(estimator.device, estimator.n_jobs, data.source.gpu, work, workload)
