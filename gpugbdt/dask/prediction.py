"""Lazy results, with a task for each partition."""

import copy
import math
from numbers import Real
from typing import Any

import dask
import dask.array as da
from dask.base import is_dask_collection
from dask.delayed import Delayed
from distributed.protocol import pickle

from ..devices import Array, get_array_module, to_host
from ..estimators.boosting import BoostedTrees
from .partitions import check_table, whole_rows


def serialize_estimator(estimator: BoostedTrees) -> Delayed:
    """A snapshot that enters a graph once, for tasks that have one thread each unless ``n_jobs`` is given."""
    estimator = copy.copy(estimator).set_params(callbacks=None, n_jobs=estimator.n_jobs or 1)
    return dask.delayed(pickle.loads, pure=False)(pickle.dumps(estimator))


def _predict_block(X: Any, base_margin: Any, estimator: BoostedTrees, method: str, options: dict) -> Array:
    offsets = {} if base_margin is None else {"base_margin": base_margin}
    return getattr(estimator, method)(X, **offsets, **options)


def _labelled(values: Array, X: Any, estimator: Any, method: str) -> Any:
    import pandas as pd

    values = to_host(values)
    if values.ndim == 1:
        return pd.Series(values, X.index, values.dtype)
    names = None
    if method in ("predict_proba", "decision_function"):
        names = estimator.classes_
    elif method == "shap_values":
        names = [*getattr(estimator, "feature_names_in_", range(estimator.n_features_in_)), "bias"]
    return pd.DataFrame(values, X.index, names)


def _predict_partition(X: Any, base_margin: Any, estimator: BoostedTrees, method: str, options: dict) -> Any:
    return _labelled(_predict_block(X, base_margin, estimator, method, options), X, estimator, method)


def _check_partitions(X: Any, base_margin: Any) -> None:
    if base_margin.npartitions != X.npartitions:
        raise ValueError(f"base_margin has {base_margin.npartitions} partition(s), but X has {X.npartitions}")


def _is_uniform(base_margin: Any) -> bool:
    return base_margin is None or isinstance(base_margin, Real)


def _offset_blocks(X: Any, base_margin: Any, n_blocks: int) -> list[Any]:
    if _is_uniform(base_margin):
        return [base_margin] * n_blocks
    if isinstance(X, da.Array):
        base_margin = whole_rows(da.asarray(base_margin))
        if not math.isnan(X.shape[0] + base_margin.shape[0]):
            if len(X) != len(base_margin):
                raise ValueError(f"base_margin has {len(base_margin)} rows, but X has {len(X)}")
            base_margin = base_margin.rechunk({0: X.chunks[0]})
    _check_partitions(X, base_margin)
    return _blocks(base_margin)


def _blocks(values: Any) -> list[Delayed]:
    if isinstance(values, da.Array):
        return values.to_delayed().ravel().tolist()
    # Dask would merge the files of a frame into partitions that depend on which columns are read.
    return values.to_delayed(optimize_graph=False)


def predict_lazily(estimator: BoostedTrees, method: str, X: Any, base_margin: Any, **options: Any) -> Any:
    """An array for an array. For a frame, a series or frame with its index, unless there are three axes."""
    X = check_table(X)
    is_array = isinstance(X, da.Array)
    if not is_array and not _is_uniform(base_margin):
        if not is_dask_collection(base_margin) or isinstance(base_margin, da.Array):
            raise TypeError("With a Dask dataframe, base_margin must be a Dask series or dataframe")
        _check_partitions(X, base_margin)  # map_partitions does not, and would make a broken graph
    # A trial without rows gives the result's type, and reports an unfitted model or a wrong column at once.
    if is_array:
        n_columns = estimator.n_features_in_ if math.isnan(X.shape[1]) else X.shape[1]
        nothing = get_array_module(X._meta).empty((0, n_columns), X.dtype)
    else:
        nothing = X._meta
    trial = _predict_block(nothing, None if base_margin is None else 0.0, estimator, method, options)
    model = serialize_estimator(estimator)
    if not is_array and trial.ndim < 3:
        meta = _labelled(trial, nothing, estimator, method)
        return X.map_partitions(_predict_partition, base_margin, model, method, options, meta=meta)
    blocks = _blocks(X)
    sizes = X.chunks[0] if is_array else [math.nan] * len(blocks)
    results = [
        da.from_delayed(
            dask.delayed(_predict_block, pure=False)(block, offsets, model, method, options),
            (size, *trial.shape[1:]),
            meta=trial,
        )
        for block, offsets, size in zip(
            blocks, _offset_blocks(X, base_margin, len(blocks)), sizes, strict=True
        )
    ]
    return da.concatenate(results) if len(results) > 1 else results[0]
