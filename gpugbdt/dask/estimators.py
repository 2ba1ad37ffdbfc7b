"""The estimators. They have the names of the in-memory ones, and so save the same files."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from dask.base import is_dask_collection

from ..data.dataset import RANKING
from ..data.input_adapter import InputAdapter
from ..estimators import boosting
from ..parameters import check_parameters, resolve_seed
from .partitions import Columns
from .prediction import predict_lazily
from .scoring import score
from .tasks import current_client
from .training import WorkerReport, train


def _columns(task: str, X: Any, y: Any, **extras: Any) -> Columns:
    if y is None:
        raise ValueError("Training requires y to be passed, but the target y is None")
    if task == RANKING and extras["qid"] is None:
        raise ValueError("A ranker needs qid, the query of each row, for training and evaluation sets")
    if isinstance(extras.get("base_margin"), Real):
        raise TypeError("To train on Dask, base_margin must have a value for each row")
    return {"X": X, "y": y} | {name: values for name, values in extras.items() if values is not None}


def _recast(estimator: Any, kind: type) -> Any:
    """The same parameters and model in another class."""
    other = kind()
    vars(other).update(vars(estimator))
    return other


class DaskEstimatorMixin(boosting.BoostedTrees):
    """Trains on the current Dask client's cluster. A table in memory is predicted as usual.

    Each X of ``fit`` is a Dask array or dataframe, and rows are paired by position.
    """

    local: ClassVar[type]
    workers_: list[WorkerReport]

    def to_local(self) -> Any:
        """The in-memory estimator with these parameters and this model. It needs no Dask."""
        estimator = _recast(self, self.local)
        vars(estimator).pop("workers_", None)
        return estimator

    def _train(self, X: Any, y: Any, eval_set: Any, watched: dict[str, Any], **extras: Any) -> Self:
        given = [(X, y, extras), *boosting.evaluation_entries(eval_set, **watched)]
        sets = [_columns(self.task, table, target, **own) for table, target, own in given]
        check_parameters(self)
        estimator = self.to_local()
        if not self.warm_start:
            vars(estimator).pop("_fit", None)
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            estimator.random_state = resolve_seed(self.random_state)  # moves the generator on, as in memory
        with current_client() as client:
            fitted, self.workers_ = train(client, estimator, sets)
        self._fit, self.device_ = fitted._fit, fitted.device_
        return self

    def _lazily(self, method: str, X: Any, base_margin: Any = None, **options: Any) -> Any:
        if is_dask_collection(X):
            return predict_lazily(self.to_local(), method, X, base_margin, **options)
        offsets = {} if base_margin is None else {"base_margin": base_margin}
        return getattr(self.local, method)(self, X, **offsets, **options)

    def _score(self, X: Any, y: Any, **extras: Any) -> float:
        if not is_dask_collection(X):
            return self.to_local().score(X, y, **extras)
        self.model_  # noqa: B018 (raises if it is not fitted)
        uniform_offset = extras.pop("base_margin") if isinstance(extras["base_margin"], Real) else None
        with current_client() as client:
            return score(client, self.to_local(), _columns(self.task, X, y, **extras), uniform_offset)

    def _source(self, X: Any) -> InputAdapter:
        if is_dask_collection(X):
            raise TypeError("This method needs a table in memory. Compute X first, if it is small enough.")
        return super()._source(X)

    def apply(self, X: Any) -> Any:
        """Lazily, the node at which each row ends in each tree."""
        return self._lazily("apply", X)

    def shap_values(self, X: Any, *, base_margin: Any = None) -> Any:
        """Lazily, each column's contribution to each row's margin, and last the bias."""
        return self._lazily("shap_values", X, base_margin)


class GBDTClassifier(DaskEstimatorMixin, boosting.GBDTClassifier):
    """``gpugbdt.GBDTClassifier`` for Dask collections."""

    local = boosting.GBDTClassifier

    def predict(self, X: Any, *, base_margin: Any = None) -> Any:
        """Lazily, the likeliest label of each row."""
        return self._lazily("predict", X, base_margin)

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> Any:
        """Lazily, a column for each of ``classes_``."""
        return self._lazily("predict_proba", X, base_margin)

    def decision_function(self, X: Any, *, base_margin: Any = None) -> Any:
        """Lazily, the margins."""
        return self._lazily("decision_function", X, base_margin)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """The share of labels that are right."""
        return self._score(X, y, sample_weight=sample_weight, base_margin=base_margin)


class _RealValuedBooster(DaskEstimatorMixin):
    def predict(self, X: Any, *, base_margin: Any = None, output_margin: bool = False) -> Any:
        """Lazily, a value for each row and output."""
        return self._lazily("predict", X, base_margin, output_margin=output_margin)


class GBDTRegressor(_RealValuedBooster, boosting.GBDTRegressor):
    """``gpugbdt.GBDTRegressor`` for Dask collections."""

    local = boosting.GBDTRegressor

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """The coefficient of determination."""
        return self._score(X, y, sample_weight=sample_weight, base_margin=base_margin)


class GBDTRanker(_RealValuedBooster, boosting.GBDTRanker):
    """``gpugbdt.GBDTRanker`` for Dask collections. A query's rows may lie in any partitions."""

    local = boosting.GBDTRanker

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None, base_margin: Any = None
    ) -> float:
        """The mean NDCG@10 of the queries."""
        return self._score(X, y, sample_weight=sample_weight, qid=qid, base_margin=base_margin)


def from_local(estimator: Any) -> Any:
    """The Dask estimator with the parameters and the model of an in-memory one, such as a loaded one."""
    for kind in (GBDTClassifier, GBDTRegressor, GBDTRanker):
        if isinstance(estimator, kind.local):
            return _recast(estimator, kind)
    raise TypeError(f"Only the boosting estimators work on Dask, and this is a {type(estimator).__name__}")
