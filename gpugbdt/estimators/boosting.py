"""The boosting estimators. docs/parameters.md describes their parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..data.dataset import RANKING, Dataset
from ..devices import Array, Cpu, Device, run_on_device
from ..devices.cost_model import estimate_prediction
from ..model.ensemble import FitResult, History, apply_link
from ..parameters import Parameters, check_parameters
from ..training.dataset_cache import release_cache_on_oom
from ..training.ranking import mean_ndcg
from ..training.trainer import Trainer
from ..training.workload import estimate_fit
from .base import Classifier, Regressor, TreeEstimator, as_dataset, identity


def evaluation_entries(eval_set: Any, **extras: Any) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """Yield X, y and the other arguments of each validation set. For a ``Dataset``, y is ``None``."""
    entries = [] if eval_set is None else eval_set
    if not isinstance(entries, list | tuple) or not all(
        isinstance(entry, Dataset) or (isinstance(entry, tuple | list) and len(entry) in (2, 3))
        for entry in entries
    ):
        raise ValueError(
            "eval_set must be a list, with (X, y), (X, y, sample_weight) or a Dataset for each set"
        )
    for name, values in extras.items():
        if values is not None and not (
            isinstance(values, list | tuple | np.ndarray) and len(values) == len(entries)
        ):
            raise ValueError(f"{name} for eval_set must be a list, with an entry for each of its sets")
    for place, entry in enumerate(entries):
        own = {name: None if values is None else values[place] for name, values in extras.items()}
        X, y, *weights = (entry, None) if isinstance(entry, Dataset) else entry
        if weights and own["sample_weight"] is not None:
            raise ValueError("An evaluation set has weights both in eval_set and in sample_weight_eval_set")
        yield X, y, own | dict(zip(["sample_weight"], weights, strict=False))


class BoostedTrees(Parameters, TreeEstimator):
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
        """Train the model, and return the estimator.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns), or Dataset
            Columns may be numeric, categorical or temporal, and may have missing values.
        y : array of shape (n_rows,) or (n_rows, n_targets)
            Labels or targets. Omit it if ``X`` is a ``Dataset``.
        sample_weight : array of shape (n_rows,), optional
            Non-negative weights. Rows with weight 0 are ignored.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin, such as the logarithm of an exposure.
        groups : array of shape (n_rows,), optional
            Rows with the same value are on the same side of every internal holdout.
        eval_set : list of (X, y), (X, y, sample_weight) or Dataset, optional
            Validation sets, whose metrics after each round are stored in ``evals_result_``.
        sample_weight_eval_set, base_margin_eval_set : list of arrays, optional
            One array for each entry of ``eval_set``.
        """
        watched = {"sample_weight": sample_weight_eval_set, "base_margin": base_margin_eval_set}
        return self._train(
            X, y, eval_set, watched, sample_weight=sample_weight, base_margin=base_margin, groups=groups
        )

    def _train(self, X: Any, y: Any, eval_set: Any, watched: dict[str, Any], **extras: Any) -> Self:
        """``watched`` has, for each of the extras, a list with an entry for each evaluation set."""
        data = as_dataset(X, y, **extras)
        check_parameters(self)
        sets = [as_dataset(X, y, **own) for X, y, own in evaluation_entries(eval_set, **watched)]
        earlier = vars(self).get("_fit") if self.warm_start else None

        def train(device: Device) -> tuple[FitResult, str]:
            with release_cache_on_oom(data, *sets):
                return Trainer(device, self.task, self, data, earlier).fit(sets), device.name

        workload = estimate_fit(self.task, self, [data.source], data.y) if self.device == "auto" else None
        self._fit, self.device_ = run_on_device(self.device, self.n_jobs, data.source.gpu, train, workload)
        return self

    @property
    def parameters_(self) -> dict[str, Any]:
        """The values that the fit used for the parameters whose defaults follow rules."""
        return dict(self._fitted.resolved)

    @property
    def n_estimators_(self) -> int:
        return self.model_.n_rounds

    @property
    def best_iteration_(self) -> int:
        """The last round that the model keeps, counted from 0."""
        return self.model_.n_rounds - 1

    @property
    def best_score_(self) -> float | None:
        """The metric at ``best_iteration_``, if early stopping chose it."""
        return self._fitted.best_score

    @property
    def evals_result_(self) -> History:
        return self._fitted.history

    def _stages(
        self, X: Any, base_margin: Any, finish: Callable[[Array], Array], linked: bool = True
    ) -> Iterator[Array]:
        (source, table), model = self._read(X), self.model_
        # No device stays open while the caller has control.
        margins = None
        workload = estimate_prediction(source.n_rows, source.n_columns, model.n_outputs, model.n_outputs)
        for index in range(model.n_rounds):

            def work(device: Device, index: int = index) -> Array:
                nonlocal margins
                if margins is None:
                    margins = model.start(
                        device, table.n_rows, self._offsets(X, base_margin, table.n_rows, device)
                    )
                # The margins stay as they were if the GPU runs out of memory, and the CPU takes over.
                following = device.upload(margins).copy()
                model.add_round(device, table, following, index)
                values = apply_link(device, model.link, following) if linked else following
                results = finish(values.copy() if values is following else values)
                results = results if source.gpu is not None else device.download(results)
                margins = following
                return results

            yield self._serve(source, work, workload)


@dataclass(kw_only=True, eq=False, repr=False)
class GBDTClassifier(Classifier, BoostedTrees):
    """Gradient-boosted trees for two or more classes, whose labels may be of any type.

    All parameters are keyword arguments, and docs/parameters.md lists them. Without ``n_estimators``,
    ``fit`` selects the number of rounds, the learning rate and the depth on held-out rows.
    """

    objective: Any = "log_loss"
    class_weight: Any = None

    def predict(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict the most probable label of each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.
        base_margin : float, or array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin. It is required if the model was trained with one.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._predict(X, base_margin, self._labels, linked=False)

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict class probabilities.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.
        base_margin : float, or array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin. It is required if the model was trained with one.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The columns are in the order of ``classes_``.
        """
        return self._predict(X, base_margin, identity)

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Array:
        """Predict margins: the sums of the trees, before the link function.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.
        base_margin : float, or array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin. It is required if the model was trained with one.

        Returns
        -------
        array of shape (n_rows,) for two classes, and otherwise (n_rows, n_classes)
        """
        margins = self._predict(X, base_margin, identity, linked=False)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Array]:
        """Yield the result of ``predict`` after each round."""
        return self._stages(X, base_margin, self._labels, linked=False)

    def staged_predict_proba(self, X: Any, *, base_margin: Any = None) -> Iterator[Array]:
        """Yield the result of ``predict_proba`` after each round."""
        return self._stages(X, base_margin, identity)


class _RealValuedBooster(BoostedTrees):
    def predict(self, X: Any, *, base_margin: Any = None, output_margin: bool = False) -> Array:
        """Predict targets, or ranking scores.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.
        base_margin : float, or array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin. It is required if the model was trained with one.
        output_margin : bool
            Whether to return margins, without applying the objective's inverse link function.

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_targets) if ``y`` was two-dimensional
        """
        return self._predict(X, base_margin, self._shaped, linked=not output_margin)

    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Array]:
        """Yield the result of ``predict`` after each round."""
        return self._stages(X, base_margin, self._shaped)


@dataclass(kw_only=True, eq=False, repr=False)
class GBDTRegressor(Regressor, _RealValuedBooster):
    """Gradient-boosted trees for one or more numeric targets.

    All parameters are keyword arguments, and docs/parameters.md lists them. Without ``n_estimators``,
    ``fit`` selects the number of rounds, the learning rate and the depth on held-out rows.
    """

    objective: Any = "squared_error"
    quantile_alpha: float = 0.5
    huber_delta: float | None = None
    tweedie_variance_power: float = 1.5


@dataclass(kw_only=True, eq=False, repr=False)
class GBDTRanker(_RealValuedBooster):
    """Gradient-boosted trees that rank the rows of each query by relevance, with LambdaRank.

    All parameters are keyword arguments, and docs/parameters.md lists them. Without ``n_estimators``,
    ``fit`` selects the number of rounds, the learning rate and the depth on held-out rows.
    """

    task = RANKING
    objective: Any = "lambdarank"

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
        """Train the model, and return the estimator.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns), or Dataset
            Columns may be numeric, categorical or temporal, and may have missing values.
        y : array of shape (n_rows,)
            Relevance grades. Omit it if ``X`` is a ``Dataset``.
        sample_weight : array of shape (n_rows,), optional
            Non-negative weights. Rows with weight 0 are ignored.
        qid : array of shape (n_rows,)
            The query of each row.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin, such as the logarithm of an exposure.
        groups : array of shape (n_rows,), optional
            Rows with the same value are on the same side of every internal holdout.
        eval_set : list of (X, y), (X, y, sample_weight) or Dataset, optional
            Validation sets, whose metrics after each round are stored in ``evals_result_``.
        eval_qid, sample_weight_eval_set, base_margin_eval_set : list of arrays, optional
            One array for each entry of ``eval_set``.
        """
        watched = {
            "sample_weight": sample_weight_eval_set,
            "base_margin": base_margin_eval_set,
            "qid": eval_qid,
        }
        return self._train(
            X,
            y,
            eval_set,
            watched,
            sample_weight=sample_weight,
            base_margin=base_margin,
            groups=groups,
            qid=qid,
        )

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None, base_margin: Any = None
    ) -> float:
        """Return the mean NDCG@10 over the queries.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.
        y : array of shape (n_rows,)
            Relevance grades.
        sample_weight : array of shape (n_rows,), optional
            Non-negative weights. Rows with weight 0 are ignored.
        qid : array of shape (n_rows,)
            The query of each row.
        base_margin : float, or array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin. It is required if the model was trained with one.
        """
        with Cpu(self.n_jobs) as cpu:
            sample = as_dataset(X, y, sample_weight=sample_weight, qid=qid).sample(cpu, RANKING)
            scores = self._predict_on_host(X, base_margin)
            return mean_ndcg(cpu, sample.targets, scores if sample.rows is None else scores[sample.rows], 10)
