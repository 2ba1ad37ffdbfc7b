"""Carries an earlier model over to the features of the data that it continues on."""

from dataclasses import replace

import numpy as np

from ..data.dataset import BinnedDataset
from ..data.encoding import EarlierFeatures
from ..data.targets import Targets
from ..model.ensemble import FitResult, Model
from ..model.trees import is_split
from .objectives import Objective


def check_warm_start(model: Model, objective: Objective, targets: Targets) -> None:
    if (model.link, model.n_outputs) != (objective.loss.link, targets.n_outputs):
        raise ValueError("warm_start cannot change the objective's link or the number of columns of y")
    if targets.offsets is None:
        model.check_offsets_optional()


def describe_features(model: Model) -> EarlierFeatures:
    nodes = model.trees.nodes
    is_used = np.zeros(len(model.schema.input_of_feature), bool)
    is_used[nodes["feature"][is_split(nodes)]] = True
    return EarlierFeatures(model.schema, is_used)


def adapt_fit(fit: FitResult, training: BinnedDataset) -> FitResult:
    """A fit that predicts the same, with the schema of ``training``."""
    model = replace(fit.model, schema=training.schema)
    if (new_indices := training.earlier_feature_indices) is not None:
        nodes = model.trees.nodes.copy()
        nodes["feature"] = np.where(nodes["left"] != 0, new_indices[nodes["feature"]], 0)
        model.trees = replace(model.trees, nodes=nodes)
        if model.float32_sides is not None:
            model.float32_sides = {
                (int(new_indices[feature]), threshold): sides
                for (feature, threshold), sides in model.float32_sides.items()
            }
    if training.targets.offsets is not None and not model.needs_offsets:
        model.base = np.zeros_like(model.base)  # offsets take the place of such a model's intercept
        model.needs_offsets = True
    return replace(fit, model=model)
