"""Single trees and random forests. docs/classic-trees.md describes their parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch

from ..classic.decision_tree import fit_tree, grow_tree
from ..classic.forest import fit_forest
from ..classic.pruning import compute_depth, pruning_path
from ..data.bin_storage import WORKING_BYTES
from ..data.dataset import Dataset, RowSet
from ..data.targets import Targets
from ..devices import Array, Cpu, run_on_cpu
from ..model.ensemble import FitResult
from ..model.trees import is_leaf
from ..parameters import FOREST_RANGES, check_parameters, resolve_seed
from .base import Classifier, Regressor, TreeEstimator, as_dataset, identity


@dataclass(kw_only=True, eq=False, repr=False)
class _Classic(TreeEstimator):
    max_depth: int | None = None
    max_leaves: int | None = None
    min_child_samples: Any = None
    min_weight_fraction_leaf: float = 0.0
    min_gain: float = 0.0
    categorical_features: Any = None
    class_weight = None
    random_state: Any = None
    n_jobs: int | None = None
    device: str = "auto"

    def _train[Result](self, data: Dataset, work: Callable[[Cpu, RowSet], Result]) -> Result:
        if data.base_margin is not None:
            raise ValueError(f"{type(self).__name__} cannot use base_margin")

        def train(cpu: Cpu) -> Result:
            cpu.reserve(WORKING_BYTES * data.y.size)  # y may be a view that takes no memory
            return work(cpu, data.sample(cpu, self.task).with_class_weight(cpu, self.class_weight))

        return run_on_cpu(self.n_jobs, train)


class _ClassicClassifier(Classifier):
    def predict(self, X: Any) -> Array:
        """Predict the most probable label of each row.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.

        Returns
        -------
        array of shape (n_rows,)
        """
        return self._predict(X, None, self._labels)

    def predict_proba(self, X: Any) -> Array:
        """Predict each class's fraction of the training weight in a row's leaf.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The columns are in the order of ``classes_``.
        """
        return self._predict(X, None, identity)


class _ClassicRegressor(Regressor):
    def predict(self, X: Any) -> Array:
        """Predict the mean of the training targets in a row's leaf.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.

        Returns
        -------
        array of shape (n_rows,), or (n_rows, n_targets) if ``y`` was two-dimensional
        """
        return self._predict(X, None, self._shaped)


@dataclass(kw_only=True, eq=False, repr=False)
class _Tree(_Classic):
    ccp_alpha: Any = 0.0

    def _check(self) -> None:
        check_parameters(self)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train the tree on the CPU, and return the estimator.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns), or Dataset
            Columns may be numeric, categorical or temporal, and may have missing values.
        y : array of shape (n_rows,) or (n_rows, n_targets)
            Labels or targets. Omit it if ``X`` is a ``Dataset``.
        sample_weight : array of shape (n_rows,), optional
            Non-negative weights. Rows with weight 0 are ignored.
        """
        self._check()
        data = as_dataset(X, y, sample_weight=sample_weight)
        seed = resolve_seed(self.random_state)
        model, alpha = self._train(data, lambda cpu, sample: fit_tree(cpu, self, sample, seed))
        self._fit, self.device_ = (
            FitResult(
                model, {"ccp_alpha": alpha}, {}, None, data.y.ndim == 1, target_names=data.target_names
            ),
            "cpu",
        )
        return self

    def cost_complexity_pruning_path(self, X: Any, y: Any = None, sample_weight: Any = None) -> Bunch:
        """Grow a tree, and return its sequence of pruned subtrees. The arguments are those of ``fit``.

        Returns
        -------
        Bunch
            ``ccp_alphas``, ``impurities`` and ``n_leaves``, each with one entry per subtree.
        """
        self._check()
        data = as_dataset(X, y, sample_weight=sample_weight)
        model = self._train(data, lambda cpu, sample: grow_tree(cpu, self, sample))
        alphas, impurities, n_leaves = pruning_path(model.trees)
        return Bunch(ccp_alphas=alphas, impurities=impurities, n_leaves=n_leaves)

    @property
    def ccp_alpha_(self) -> float:
        """The alpha that the fit used, which cross-validation may have chosen."""
        return self._fitted.resolved["ccp_alpha"]

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return int(is_leaf(self.model_.trees.nodes).sum())

    def get_depth(self) -> int:
        """Return the number of splits on the longest path from the root to a leaf."""
        return compute_depth(self.model_.trees.nodes)

    def apply(self, X: Any) -> Array:
        """Return the index of the node at which each row of ``X`` ends, with shape (n_rows,)."""
        return super().apply(X)[:, 0]


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeClassifier(_ClassicClassifier, _Tree):
    """One tree, grown by CART, ID3 or C4.5."""

    algorithm: str = "cart"
    criterion: str | None = None
    confidence: float | None = 0.25
    subtree_raising: bool = True
    class_weight: Any = None

    def _check(self) -> None:
        super()._check()
        if self.algorithm != "cart" and self.criterion == "gini":
            raise ValueError(f"criterion='gini' is for CART; algorithm={self.algorithm!r} uses entropy")


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeRegressor(_ClassicRegressor, _Tree):
    """One CART tree that minimises squared error."""


@dataclass(kw_only=True, eq=False, repr=False)
class _Forest(_Classic):
    n_estimators: int = 100
    min_child_samples: int = 1
    colsample_bynode: Any = 1.0
    bootstrap: bool = True
    subsample: float = 1.0
    oob_score: bool = False
    max_bin: int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train the forest on the CPU, and return the estimator.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_columns), or Dataset
            Columns may be numeric, categorical or temporal, and may have missing values.
        y : array of shape (n_rows,) or (n_rows, n_targets)
            Labels or targets. Omit it if ``X`` is a ``Dataset``.
        sample_weight : array of shape (n_rows,), optional
            Non-negative weights. Rows with weight 0 are ignored.
        """
        check_parameters(self, FOREST_RANGES)
        if not self.bootstrap and (self.oob_score or self.subsample < 1):
            raise ValueError("oob_score and subsample need bootstrap=True")
        data, seed = as_dataset(X, y, sample_weight=sample_weight), resolve_seed(self.random_state)
        sample, (model, means) = self._train(
            data, lambda cpu, sample: (sample, fit_forest(cpu, self, sample, seed))
        )
        fit = FitResult(model, {}, {}, None, data.y.ndim == 1, target_names=data.target_names)
        if means is None:
            self.__dict__.pop("oob_prediction_", None)
        else:
            fit.best_score = self._score_out_of_bag(sample.targets, means)
            every_row = np.full((data.source.n_rows, means.shape[1]), np.nan)
            every_row[slice(None) if sample.rows is None else sample.rows] = means
            self.oob_prediction_ = every_row[:, 0] if model.classes is None and fit.flat else every_row
        self._fit, self.device_ = fit, "cpu"
        return self

    def _score_out_of_bag(self, targets: Targets, means: np.ndarray) -> float:
        scored, weights = ~np.isnan(means[:, 0]), targets.weights
        if not scored.any():
            raise ValueError("Every tree saw every row, so there is no oob_score. Use more rows or trees.")
        found = means[scored] if targets.classes is None else means[scored].argmax(axis=1)
        return float(
            self._metric(targets.values.T[scored], found, None if weights is None else weights[scored])
        )

    @property
    def oob_score_(self) -> float:
        """``score`` of the training rows, each predicted by the trees that did not see it."""
        score = self._fitted.best_score
        if score is None:
            raise AttributeError("Fit with oob_score=True to have oob_score_")
        return score


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestClassifier(_ClassicClassifier, _Forest):
    """The mean of CART trees, each grown on a bootstrap sample with random columns at each node."""

    criterion: str | None = None
    colsample_bynode: Any = "sqrt"
    class_weight: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestRegressor(_ClassicRegressor, _Forest):
    """The mean of CART trees, each grown on a bootstrap sample."""
