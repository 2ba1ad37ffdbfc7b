"""What every estimator shares: prediction, saving and the fitted attributes."""

import math
import os
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError

from ..data.columns import infer_value_type
from ..data.dataset import CLASSIFICATION, REGRESSION, Dataset
from ..data.feature_matrix import FeatureMatrix, MatrixTable
from ..data.input_adapter import InputAdapter
from ..data.target_columns import align_target_columns, get_target_names, warn_about_permuted_indexes
from ..data.targets import find_unique, one_column, read_offsets, read_vector, read_weights
from ..devices import Array, Cpu, Device, get_array_module, is_on_gpu, run_on_cpu, run_on_device, to_host
from ..devices.cost_model import Workload, estimate_prediction, estimate_shap
from ..devices.selection import parse_gpu_index, run_on_faster_device
from ..limits import MAX_FEATURES, MAX_OUTPUTS, check_count
from ..model.ensemble import FitResult, Model, apply_link
from ..parameters import SERVING_RANGES, check_parameters
from ..rules import Rules, extract_rules
from ..serialization import model_file

SLAB_CELLS = 1 << 24  # the most of a result, or of a table that must be converted, to make at once
FEW_EXPLAINED_ROWS = 16


def as_dataset(X: Any, y: Any, **extras: Any) -> Dataset:
    """Wrap the arguments of ``fit`` in a ``Dataset``. Limits are checked from the shapes alone."""
    data = X if isinstance(X, Dataset) else Dataset(X, y, **extras)
    given = [name for name, value in {"y": y, **extras}.items() if value is not None]
    if data is X and given:
        raise ValueError(f"With a Dataset, give {given[0]} to the Dataset itself")
    check_count(data.source.n_columns, MAX_FEATURES, "X has {} columns")
    check_count(math.prod(data.y.shape[1:]), MAX_OUTPUTS, "y has {} columns")
    return data


def identity(values: Array) -> Array:
    return values


class TreeEstimator(BaseEstimator):
    task: ClassVar[str]
    device: str
    n_jobs: int | None
    device_: str
    _fit: FitResult

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = tags.target_tags.required = True
        return tags

    @property
    def _fitted(self) -> FitResult:
        if "_fit" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fit

    @property
    def model_(self) -> Model:
        return self._fitted.model

    @property
    def n_features_in_(self) -> int:
        return len(self.model_.schema.inputs)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self.model_.schema.names is None:
            raise AttributeError("The training table's columns had no names")
        return np.array(self.model_.schema.names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of the total gain, with shape (n_columns,)."""
        gains = self.importances("gain")
        return gains / (gains.sum() or 1.0)

    def importances(self, kind: str = "gain") -> np.ndarray:
        """Return the importance of each column.

        Parameters
        ----------
        kind : {"gain", "cover", "count"}
            The total gain or cover of the column's splits, or their number.

        Returns
        -------
        array of shape (n_columns,)
        """
        return self.model_.importances(kind)

    def _source(self, X: Any) -> InputAdapter:
        check_parameters(self, SERVING_RANGES)
        return X.source if isinstance(X, Dataset) else InputAdapter(X, one_row=True)

    def _read(self, X: Any) -> tuple[InputAdapter, FeatureMatrix]:
        schema, source = self.model_.schema, self._source(X)
        return source, schema.encode(source, type(self).__name__)

    def _serve(self, source: InputAdapter, work: Callable[[Device], Array], workload: Workload) -> Array:
        """Runs the work on the faster device, and returns the result on the device that holds the table."""
        if source.gpu is not None:
            return run_on_device("cuda", self.n_jobs, source.gpu, work)

        def run_and_download(device: Device) -> Array:
            if isinstance(device, Cpu):
                device.expect_more_calls()
            return device.download(work(device))

        if self.device == "cpu":
            return run_on_cpu(self.n_jobs, run_and_download)
        return run_on_faster_device(workload, self.n_jobs, parse_gpu_index(self.device), run_and_download)

    def _serve_slabs(
        self, X: Any, width: int, work: Callable[[Device, FeatureMatrix, slice, int], Array]
    ) -> Array:
        """Joins the results of ``work(device, table, rows, n_rows)``, which are about ``width`` to a row."""
        schema, source = self.model_.schema, self._source(X)
        in_place = source.matrix is not None and schema.all_numbers
        slab_rows = max(SLAB_CELLS // max(width, 0 if in_place else source.n_columns), 1)

        def join(device: Device) -> Array:
            results = None
            for rows, slab in source.slabs(slab_rows):
                part = work(device, schema.encode(slab, type(self).__name__), rows, source.n_rows)
                if slab is source:
                    return part
                part = device.download(part) if source.gpu is None else part
                if results is None:
                    results = get_array_module(part).empty((source.n_rows, *part.shape[1:]), part.dtype)
                results[rows] = part
            return results

        workload = estimate_prediction(source.n_rows, source.n_columns, len(self.model_.trees), width)
        return self._serve(source, join, workload)

    def _offsets(
        self, X: Any, base_margin: Any, n_rows: int, device: Device, rows: Any = None
    ) -> Array | None:
        base_margin = X.base_margin if isinstance(X, Dataset) and base_margin is None else base_margin
        if base_margin is None:
            self.model_.check_offsets_optional()
            return None
        if self.model_.trees.vectors is not None:
            raise ValueError(f"{type(self).__name__} cannot use base_margin")
        offsets = read_offsets(base_margin, n_rows, self.model_.n_outputs, device, rows)
        return self.model_.add_intercept(device, offsets)

    def _predict(
        self, X: Any, base_margin: Any, finish: Callable[[Array], Array], linked: bool = True
    ) -> Array:
        """``finish`` of the values of shape (n_rows, n_values), with or without the model's link."""
        model = self._fitted.model
        check_parameters(self, SERVING_RANGES)
        if base_margin is not None:
            warn_about_permuted_indexes(X, base_margin=base_margin)
        elif not model.needs_offsets:
            values = model.fast_path.predict(X, linked)
            if values is not None:
                return finish(values)

        def work(device: Device, table: FeatureMatrix, rows: slice, n_rows: int) -> Array:
            margins = model.margins(device, table, self._offsets(X, base_margin, n_rows, device, rows))
            return finish(apply_link(device, model.link, margins) if linked else margins)

        return self._serve_slabs(X, model.n_outputs, work)

    def _predict_on_host(self, X: Any, base_margin: Any) -> np.ndarray:
        options = {} if base_margin is None else {"base_margin": base_margin}
        return to_host(self.predict(X, **options))

    def _shaped(self, values: Array) -> Array:
        return values[:, 0] if self._fit.flat else values

    def apply(self, X: Any) -> Array:
        """Return the index of the node at which each row ends in each tree.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.

        Returns
        -------
        array of shape (n_rows, n_trees)
        """
        model = self.model_
        return self._serve_slabs(X, len(model.trees), lambda device, table, *_: model.leaves(device, table))

    def shap_values(self, X: Any, *, base_margin: Any = None) -> Array:
        """Compute exact path-dependent TreeSHAP values.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.
        base_margin : float, or array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin. It is required if the model was trained with one.

        Returns
        -------
        array of shape (n_rows, n_columns + 1) or (n_rows, n_outputs, n_columns + 1)
            Each column's contribution, followed by the bias. The last axis sums to the margin.
        """
        from ..shap.explainer import shap_values

        cells = self.model_.row_reader.read(X, FEW_EXPLAINED_ROWS)
        if cells is None:
            source, table = self._read(X)
        else:
            source = self._source(np.array([cells], np.float64) if type(cells) is list else cells)
            table = MatrixTable(source.matrix)

        def work(device: Device) -> Array:
            offsets = self._offsets(X, base_margin, table.n_rows, device)
            return shap_values(self.model_, device, table, offsets)

        node_count = self.model_.trees.nodes.size
        workload = estimate_shap(source.n_rows, source.n_columns, node_count, self.model_.n_outputs)
        return self._serve(source, work, workload)

    def export_xgboost(self, path: str | os.PathLike[str]) -> None:
        """Write a model file that XGBoost loads to ``path``.

        Raises
        ------
        ValueError
            If XGBoost's format cannot represent the model. No file is written.
        """
        from ..export.xgboost import export_xgboost

        export_xgboost(self._fitted, self.task, path)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model to ``path``.

        Raises
        ------
        ValueError
            If ONNX cannot represent the model. No file is written.
        """
        from ..export.onnx import export_onnx

        export_onnx(self._fitted, self.task, path)

    def export_rules(self, tree: int = 0) -> Rules:
        """Return one tree as a list of if-then rules, which prints as text.

        Parameters
        ----------
        tree : int
            The index of the tree. A boosting round has one tree for each output.
        """
        return extract_rules(self.model_, tree)

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write the model to ``path`` atomically. ``gpugbdt.load_model`` opens it on any machine."""
        model_file.write(path, model_file.encode(*model_file.describe(self), self._fitted))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model file's bytes, so it outlives changes to the classes inside."""
        state = dict(vars(self))
        if fit := state.pop("_fit", None):
            state["_saved"] = model_file.encode(type(self).__name__, {}, fit, labels=False), fit.model.classes
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if saved := self.__dict__.pop("_saved", None):
            self._fit = model_file.decode(saved[0])[2]
            self._fit.model.classes = saved[1]


class Classifier(ClassifierMixin, TreeEstimator):
    task = CLASSIFICATION

    @property
    def classes_(self) -> np.ndarray:
        classes = self._fitted.model.classes
        assert classes is not None
        return classes

    def _labels(self, margins: Array) -> Array:
        classes = self.classes_
        numbers = (margins[:, 0] > 0).astype(np.intp) if margins.shape[1] == 1 else margins.argmax(axis=1)
        if is_on_gpu(numbers) and classes.dtype.kind in "biuf":
            return get_array_module(numbers).asarray(classes)[numbers]
        return classes[to_host(numbers)]

    @staticmethod
    def _metric(y: np.ndarray, predicted: np.ndarray, weights: Any) -> float:
        """scikit-learn's accuracy would refuse labels such as 1.5, dates, and integers held as objects."""
        return float(np.average(y.ravel() == predicted, weights=weights))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return the accuracy of ``predict(X)``.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.
        y : array of shape (n_rows,)
            The true labels.
        sample_weight : array of shape (n_rows,), optional
            Non-negative weights. Rows with weight 0 are ignored.
        base_margin : float, or array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin. It is required if the model was trained with one.
        """
        warn_about_permuted_indexes(X, y=y, sample_weight=sample_weight)
        predicted = self._predict_on_host(X, base_margin)
        labels = to_host(one_column(read_vector(y, "y", len(predicted)), "y"))
        given = find_unique(labels, "y", Cpu())[0]
        if set(map(infer_value_type, given)).isdisjoint(map(infer_value_type, self.classes_)):
            raise ValueError(
                f"y has no label of the kind of the classes, such as {self.classes_.tolist()[0]!r}"
            )
        weights, rows = read_weights(sample_weight, len(labels), Cpu())
        kept = slice(None) if rows is None else rows
        return self._metric(labels[kept], predicted[kept], weights)


class Regressor(RegressorMixin, TreeEstimator):
    task = REGRESSION

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @staticmethod
    def _metric(y: Any, predicted: np.ndarray, weights: Any) -> float:
        from sklearn.metrics import r2_score

        return r2_score(to_host(y), predicted, sample_weight=weights)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return the coefficient of determination (R²) of ``predict(X)``.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dataset of shape (n_rows, n_columns)
            The training columns. Those of a data frame are matched by name.
        y : array of shape (n_rows,) or (n_rows, n_targets)
            The true targets. Named columns are matched by name.
        sample_weight : array of shape (n_rows,), optional
            Non-negative weights. Rows with weight 0 are ignored.
        base_margin : float, or array of shape (n_rows,) or (n_rows, n_outputs), optional
            An offset that is added to the margin. It is required if the model was trained with one.
        """
        warn_about_permuted_indexes(X, y=y, sample_weight=sample_weight)
        predicted = self._predict_on_host(X, base_margin)
        targets = to_host(read_vector(y, "y", len(predicted)))
        targets = align_target_columns(targets, get_target_names(y), self._fitted.target_names)
        weights, rows = read_weights(sample_weight, len(predicted), Cpu())
        kept = slice(None) if rows is None else rows
        return self._metric(targets[kept], predicted[kept], weights)
