"""Gradient-boosted decision trees that give one identical model on NVIDIA GPUs and CPUs."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import dask as dask
    from . import plot as plot
    from .data.dataset import Dataset
    from .errors import DeviceError
    from .estimators.boosting import GBDTClassifier, GBDTRanker, GBDTRegressor
    from .estimators.classic import (
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from .estimators.cross_validation import CVResult, cv
    from .estimators.loading import load_model
    from .serialization.model_file import ModelFileError
    from .training.boosting_loop import Round
    from .training.checkpoints import CheckpointError

__version__ = "0.1.0"
__all__ = [
    "CVResult",
    "CheckpointError",
    "Dataset",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "DeviceError",
    "GBDTClassifier",
    "GBDTRanker",
    "GBDTRegressor",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Round",
    "cv",
    "load_model",
]

# A name is imported when it is first used, so that the command's help starts without the numerical libraries.
_LAZY_EXPORTS = {
    "data.dataset": ["Dataset"],
    "errors": ["DeviceError"],
    "estimators.boosting": [name for name in __all__ if name.startswith("GBDT")],
    "estimators.classic": [name for name in __all__ if name.startswith(("DecisionTree", "RandomForest"))],
    "estimators.cross_validation": ["CVResult", "cv"],
    "estimators.loading": ["load_model"],
    "serialization.model_file": ["ModelFileError"],
    "training.checkpoints": ["CheckpointError"],
    "training.boosting_loop": ["Round"],
}
_SUBMODULES = ("dask", "plot")

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f".{name}", __name__)
        for module_name, names in _LAZY_EXPORTS.items():
            if name in names:
                return globals().setdefault(
                    name, getattr(importlib.import_module(f".{module_name}", __name__), name)
                )
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
