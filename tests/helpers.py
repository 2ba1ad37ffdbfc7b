"""Tables and shorthands that several test files use."""

import numpy as np
import pandas as pd

from gpugbdt import GBDTClassifier, GBDTRanker, GBDTRegressor
from gpugbdt.serialization import model_file

# No test depends on the rules for defaults, unless it is about them.
FIXED = {
    "n_estimators": 20,
    "learning_rate": 0.3,
    "max_depth": 4,
    "min_child_weight": 1.0,
    "min_child_samples": 1,
    "reg_lambda": 1.0,
    "subsample": 1.0,
    "colsample_bynode": 1.0,
    "device": "cpu",
}
RENT = {"Bern": 4.0, "Cork": -3.0, "Graz": 1.0, "Lyon": 6.0, "Oslo": -1.0}


def regressor(**parameters):
    return GBDTRegressor(**FIXED | parameters)


def classifier(**parameters):
    return GBDTClassifier(**FIXED | parameters)


def ranker(**parameters):
    return GBDTRanker(**FIXED | parameters)


def saved(model):
    return model_file.encode(type(model).__name__, model.get_params(), model._fit)


def numbers(n_rows=600, n_columns=4, seed=0, noise=0.0):
    random = np.random.default_rng(seed)
    X = random.random((n_rows, n_columns))
    return X, 3 * X[:, 0] + 2 * (X[:, 1 % n_columns] > 0.5) + noise * random.normal(size=n_rows)


def flats(n_rows=600, seed=0):
    random = np.random.default_rng(seed)
    city, area = random.choice(list(RENT), n_rows), random.random(n_rows)
    return pd.DataFrame({"city": city, "area": area}), np.array([RENT[name] for name in city]) + 2 * area


def relative_error(predicted, truth):
    """0 is exact, and 1 is no better than the mean."""
    assert np.shape(predicted) == np.shape(truth)
    return np.sqrt(np.mean((predicted - truth) ** 2)) / np.std(truth)
