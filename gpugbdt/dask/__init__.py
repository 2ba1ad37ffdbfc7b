"""The boosting estimators for Dask arrays and dataframes. docs/dask.md describes them."""

import importlib.util

if importlib.util.find_spec("distributed") is None:
    raise ImportError("gpugbdt.dask needs Dask. Install gpugbdt with its extra dask.")

from .connections import WorkerLostError
from .estimators import GBDTClassifier, GBDTRanker, GBDTRegressor, from_local

__all__ = ["GBDTClassifier", "GBDTRanker", "GBDTRegressor", "WorkerLostError", "from_local"]
