"""From an estimator's parameters and data to a trained model."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ..collective.communicator import LOCAL_COMMUNICATOR
from ..data.dataset import RANKING, BinnedDataset, Dataset
from ..data.holdout import count_independent_units
from ..data.targets import Targets
from ..devices import Device
from ..model.ensemble import FitResult
from ..parameters import LOSS_PARAMETERS, RESOLVED, Parameters
from . import defaults
from .booster import Booster
from .boosting_loop import LoopResult, run_rounds
from .checkpoints import Checkpoint
from .dataset_cache import DatasetCache, PreparedSplit, load_sample
from .metrics import check_metrics
from .objectives import default_huber_delta, find_objective
from .outliers import clip_outliers
from .ranking import check_pairs
from .warm_start import adapt_fit, check_warm_start

# From the best number of rounds so far, to the number without improvement that ends a fit.
StoppingRule = Callable[[int], int]
LAST_SPLIT = slice(-1, None)  # of the user's splits; under a time series splitter it has the most rows


class Trainer:
    """A data set on a device, with the parameters resolved for it."""

    def __init__(
        self, device: Device, task: str, given: Parameters, data: Dataset, earlier: FitResult | None
    ) -> None:
        self.device = device
        self._given = given
        self._earlier = earlier
        self._has_flat_target = data.y.ndim == 1 or task == RANKING
        device.group = data.row_shard.group if data.row_shard else LOCAL_COMMUNICATOR
        sample, sample_key = load_sample(device, data, task, getattr(given, "class_weight", None), earlier)
        targets = sample.targets
        values = {name: getattr(given, name, None) for name in LOSS_PARAMETERS}
        if values["huber_delta"] is None and "huber" in repr((given.objective, given.eval_metric)):
            values["huber_delta"] = default_huber_delta(targets)
        self.objective = find_objective(task, given.objective, targets, values)
        check_metrics(given.eval_metric, self.objective)
        if task == RANKING and not self.objective.function:
            check_pairs(targets)
        if earlier:
            check_warm_start(earlier.model, self.objective, targets)
        # The estimator itself cannot be copied with changes, since a subclass may take other arguments.
        plain = Parameters(
            **{field.name: getattr(given, field.name) for field in dataclasses.fields(Parameters)}
        )
        self.parameters = defaults.resolve(
            device, plain, self.objective, targets, data.source.n_columns, earlier.resolved if earlier else {}
        )
        self.datasets = DatasetCache(
            device, data, sample, sample_key, self.objective, self.parameters, earlier
        )

    def get_stopping_rule(self, has_validation_rows: bool) -> StoppingRule | None:
        if round_count := self.parameters.early_stopping_rounds:
            return lambda best_round_count: round_count
        if self.parameters.n_estimators is None and has_validation_rows:
            return defaults.get_stopping_rounds
        return None

    def run_folds(
        self,
        parameters: Parameters,
        splits: list[PreparedSplit],
        round_count: int,
        stopping_rule: StoppingRule | None,
        label: str,
    ) -> tuple[LoopResult, Booster]:
        """Trains a model on each split, all in step. Returns the run and the first model's booster."""
        boosters = [
            Booster(
                self.device, parameters, self.objective, train, [test], stops_early=stopping_rule is not None
            )
            for train, test in splits
        ]
        callbacks = parameters.callbacks or ()
        return run_rounds(
            boosters, round_count, stopping_rule, callbacks, parameters.verbose, label
        ), boosters[0]

    def _get_grouped_targets(self) -> Targets:
        return self.datasets.get_grouped_sample(self.parameters).targets

    def tune(self) -> None:
        """Sets the number of rounds, and other unset parameters, from trials on held-out rows."""
        targets = self._get_grouped_targets()
        # A query's rows each add information, whereas the rows of a group may be duplicates.
        sample_size = count_independent_units(targets) if targets.queries is None else targets.n_total
        split_count = defaults.trial_folds(sample_size)
        clipped_targets = clip_outliers(self.device, self.objective, targets)

        def prepare_splits(parameters: Parameters) -> list[PreparedSplit]:
            return self.datasets.prepare_holdouts(
                parameters, defaults.HELD_OUT, split_count, targets=clipped_targets
            )

        def run_trial(parameters: Parameters, max_round_count: int) -> defaults.TrialResult:
            # The loss is steadier than most metrics, and defined on any rows.
            metric = parameters.eval_metric if self.objective.function else None
            trial_parameters = dataclasses.replace(parameters, eval_metric=metric, callbacks=None)
            splits = prepare_splits(parameters)
            run, booster = self.run_folds(
                trial_parameters, splits, max_round_count, defaults.get_stopping_rounds, "Tuning"
            )
            assert run.best_score is not None
            loss = -run.best_score if booster.metrics[0][-1].greater_is_better else run.best_score
            return defaults.TrialResult(loss, run.n_rounds, parameters)

        if prepare_splits(self.parameters):
            level_counts = [len(column.levels) for column in self.datasets.schema.inputs]
            self.parameters = defaults.tune(
                self._given, self.parameters, targets.n_total, level_counts, run_trial
            )
        else:
            self.parameters = dataclasses.replace(self.parameters, n_estimators=defaults.FIXED_ROUNDS)
        self.datasets.release_holdouts()

    def _resolve_round_count(self, saved: FitResult | None, stops_early: bool) -> int:
        """The most rounds to have. Finding them may set other parameters too."""
        if saved and saved.progress:  # it has the tuned values, and any seed that was drawn
            used = {name: saved.resolved[name] for name in RESOLVED}
            self.parameters = dataclasses.replace(self.parameters, **used)
            return saved.progress.n_rounds
        if self._earlier:
            requested_count = self.parameters.n_estimators
            earlier_count = self._earlier.model.n_rounds
            if requested_count is None:
                raise ValueError("warm_start needs n_estimators: the number of rounds to have in all")
            if requested_count < earlier_count:
                raise ValueError(
                    f"With warm_start, n_estimators must be at least the {earlier_count} rounds so far"
                )
        if self.parameters.n_estimators is None and not stops_early:
            self.tune()
        return self.parameters.n_estimators or defaults.MAX_ROUNDS

    def _prepare_holdout(self, fraction: float, targets: Targets | None = None) -> PreparedSplit:
        splits = self.datasets.prepare_holdouts(self.parameters, fraction, 1, LAST_SPLIT, targets)
        if not splits:
            raise ValueError(f"validation_fraction={fraction} leaves no rows on one side, since X has so few")
        return splits[0]

    def _stop_without_outliers(self, fraction: float, round_count: int, rule: StoppingRule) -> int | None:
        """The best number of rounds for the targets without their outliers, or None if they have none."""
        if self.parameters.eval_metric is not None or self._earlier:
            return None
        clipped_targets = clip_outliers(self.device, self.objective, self._get_grouped_targets())
        if clipped_targets is None:
            return None
        parameters = dataclasses.replace(self.parameters, callbacks=None)
        splits = [self._prepare_holdout(fraction, clipped_targets)]
        return self.run_folds(parameters, splits, round_count, rule, "Tuning")[0].n_rounds

    def _find_validation_set(self, eval_set: list[Dataset]) -> int | None:
        """The index of the last set that is not the training data, whose loss would never stop improving."""
        indices = reversed(range(len(eval_set)))
        return next((index for index in indices if not self.datasets.is_training_data(eval_set[index])), None)

    def fit(self, eval_set: list[Dataset]) -> FitResult:
        checkpoint = Checkpoint(self.device, self._given) if self.parameters.checkpoint else None
        saved = checkpoint.saved if checkpoint else None
        fraction = self.parameters.validation_fraction
        watched_set = None
        if fraction is None and self.parameters.early_stopping_rounds:
            watched_set = self._find_validation_set(eval_set)
            fraction = defaults.VALIDATION_FRACTION if watched_set is None else None
        stopping_rule = self.get_stopping_rule(has_validation_rows=fraction is not None)
        round_count = self._resolve_round_count(saved, stopping_rule is not None)
        parameters = self.parameters
        if fraction is not None and stopping_rule:
            if robust_round_count := self._stop_without_outliers(fraction, round_count, stopping_rule):
                round_count = robust_round_count
                stopping_rule = None
        held_out: list[BinnedDataset] = []
        if fraction is None:
            training = self.datasets.prepare_all_rows(parameters)
        else:
            training, *held_out = self._prepare_holdout(fraction)
        evaluations = [*(self.datasets.prepare_evaluation(data, training) for data in eval_set), *held_out]
        start = adapt_fit(self._earlier, training) if self._earlier else None
        if checkpoint:
            start = checkpoint.start([training, *evaluations], self.objective.loss.link, start, round_count)
        model, history, progress = (start.model, start.history, start.progress) if start else (None,) * 3
        booster = Booster(
            self.device, parameters, self.objective, training, evaluations, model, stopping_rule is not None
        )

        def save_if_due(run: LoopResult) -> None:
            if checkpoint and checkpoint.is_due:
                checkpoint.save(
                    self._make_fit(booster, LoopResult(booster.n_rounds, history=run.history)), run
                )

        run = run_rounds(
            [booster],
            round_count,
            stopping_rule,
            parameters.callbacks or (),
            parameters.verbose,
            history=history,
            best=(progress.best_rounds, progress.best_score) if progress else None,
            between=save_if_due,
            watched_set=len(evaluations) - 1 if watched_set is None else watched_set,
        )
        fit = self._make_fit(booster, run)
        if checkpoint:
            checkpoint.save(fit)
        return fit

    def _make_fit(self, booster: Booster, run: LoopResult) -> FitResult:
        return FitResult(
            booster.model(run.n_rounds),
            self.resolved(run),
            run.history,
            run.best_score,
            self._has_flat_target,
            target_names=self.datasets.target_names,
        )

    def resolved(self, run: LoopResult) -> dict[str, Any]:
        values = {name: getattr(self.parameters, name) for name in RESOLVED} | {"n_estimators": run.n_rounds}
        name = self.objective.loss.parameter
        return values | ({name: self.objective.parameters[name]} if name else {})
