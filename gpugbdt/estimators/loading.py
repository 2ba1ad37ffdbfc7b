"""Opens a saved model as an estimator."""

import os
from dataclasses import replace
from typing import Any

from ..model.ensemble import FitResult
from ..serialization import model_file
from ..serialization.model_file import ModelFileError
from .base import Classifier
from .boosting import GBDTClassifier, GBDTRanker, GBDTRegressor
from .classic import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

BOOSTED = GBDTClassifier, GBDTRegressor, GBDTRanker
CLASSIC = DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor
ESTIMATORS: dict[str, Any] = {kind.__name__: kind for kind in (*BOOSTED, *CLASSIC)}


def _suits(kind: type, fit: FitResult) -> bool:
    model = fit.model
    is_single_tree = kind in (DecisionTreeClassifier, DecisionTreeRegressor)
    return (
        issubclass(kind, Classifier) == (model.classes is not None)
        and (kind in BOOSTED) == (model.trees.vectors is None)
        and is_single_tree == ("ccp_alpha" in fit.resolved)
        and (not is_single_tree or len(model.trees) == 1)
        and (kind is not GBDTRanker or (fit.flat and model.link == "identity"))
    )


def load_model(path: str | os.PathLike[str]) -> Any:
    """Return the fitted estimator that ``save_model`` wrote to ``path``.

    Raises
    ------
    ModelFileError
        If the file is damaged, is not a model, or needs a later version of gpugbdt.
    """
    try:
        name, parameters, fit = model_file.decode(model_file.read(path))
        kind = ESTIMATORS.get(name)
        if kind is None or not _suits(kind, fit):
            raise ModelFileError(f"it is damaged: it does not hold a {name!r}")
        if unknown := parameters.keys() - kind().get_params():
            raise ModelFileError(f"it has the unknown parameter {min(unknown)!r}; upgrade gpugbdt")
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {os.fspath(path)}, because {error}") from None
    estimator = kind(**parameters)
    estimator._fit, estimator.device_ = replace(fit, is_checkpoint=False, progress=None), "cpu"
    return estimator
