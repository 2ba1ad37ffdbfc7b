"""Models and tables that both formats are tried on."""

import functools

import numpy as np
import pandas as pd

from gpugbdt import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

from ..helpers import classifier, ranker, regressor

CITIES = ["Bern", "Cork", "Graz", "Lyon", "Oslo", 'The "Hague"', "a,b"]


@functools.cache
def messy(n_rows=1500, seed=0):
    """Numbers, few and many levels, and levels that are numbers. Each has telling missing values."""
    random = np.random.default_rng(seed)
    city, shop, floor = (random.integers(0, n, n_rows) for n in (len(CITIES), 300, 14))
    area, age = random.normal(size=n_rows), random.integers(0, 60, n_rows) / 10
    gaps = random.random((5, n_rows)) < 0.1
    y = area + np.sin(age) + city % 3 + shop % 2 * 2 + (floor % 4 == 1) + [2, -2, 3, -3, 1] @ gaps
    frame = pd.DataFrame(
        {
            "area": area,
            "city": pd.Categorical(np.array(CITIES)[city], CITIES[::-1]),
            "age": age,
            "shop": pd.Categorical([f"shop {number}" for number in shop]),
            "floor": pd.Categorical(3 * floor),
        }
    )
    frame = frame.mask(gaps.T)
    return frame.assign(shop=frame["shop"].cat.remove_unused_categories()), y


def _grades(y):
    return np.digitize(y, [1.0, 3.0])


def _names(y):
    return np.array(["low", "mid", "high"])[_grades(y)]


def _pair(y):
    return np.column_stack([y, 50 - y**2])


CASES = {
    "squared_error": lambda X, y: regressor().fit(X, y),
    "two targets": lambda X, y: regressor().fit(X, _pair(y)),
    "poisson": lambda X, y: regressor(objective="poisson").fit(X, np.exp(y / 3).round()),
    "log_loss": lambda X, y: classifier().fit(X, y > 1),
    "exponential": lambda X, y: classifier(objective="exponential").fit(X, y > 1),
    "three classes": lambda X, y: classifier().fit(X, _names(y)),
    "ranker": lambda X, y: ranker().fit(X, _grades(y), qid=np.arange(len(y)) % 50),
    "no splits": lambda X, y: regressor(gamma=1e9).fit(X, y),
    "cart": lambda X, y: DecisionTreeClassifier().fit(X, _names(y)),
    "cart regressor": lambda X, y: DecisionTreeRegressor(max_depth=8).fit(X, y),
    "forest": lambda X, y: RandomForestClassifier(n_estimators=7, random_state=0).fit(X, _grades(y)),
    "forest regressor": lambda X, y: RandomForestRegressor(n_estimators=5, random_state=0).fit(X, _pair(y)),
}


@functools.cache
def fitted(name):
    return CASES[name](*messy())


def id3():
    """A tree, and rows that include pairs of levels for which it has no branch."""
    X, y = messy()
    X = X[["city", "floor"]].assign(large=pd.Categorical((X["area"] > 0).astype(int)))
    return DecisionTreeClassifier(algorithm="id3").fit(X[:200], _grades(y[:200])), X


def answers(model, X):
    """Shape (n_rows, n_values): probabilities or predictions."""
    values = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    return values.reshape(len(values), -1)


def thresholds_of(model, feature):
    nodes = model.model_.trees.nodes
    return np.unique(nodes["threshold"][(nodes["left"] != 0) & (nodes["feature"] == feature)])


def beside_thresholds(model, X, dtype):
    """Rows of X, with one value moved onto a threshold or to the nearest number on either side."""
    random, tables = np.random.default_rng(0), []
    for column in range(X.shape[1]):
        with np.errstate(over="ignore"):
            on = thresholds_of(model, column).astype(dtype)
            values = np.tile(np.concatenate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf)]), 8)
        tables.append(X[random.integers(0, len(X), len(values))].astype(dtype))
        tables[-1][:, column] = values
    return np.concatenate(tables)
