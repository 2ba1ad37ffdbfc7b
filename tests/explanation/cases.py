"""Small fitted estimators of every kind, each with rows to explain."""

import functools

import numpy as np
import pandas as pd
from scipy import sparse

from gpugbdt import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

from ..helpers import classifier, numbers, ranker, regressor

N_SHOWN = 40  # more than a tile, and not a whole number of them


def messy(n_levels=6, n_rows=900):
    """Numbers and levels, some of each missing, and a target that needs them all."""
    random = np.random.default_rng(n_levels)
    X, y = numbers(n_rows, 3, noise=0.3)
    shop, colour = random.integers(n_levels, size=n_rows), random.integers(4, size=n_rows)
    y = y + 2 * np.sin(shop) * X[:, 2] + (colour == 2)
    frame = pd.DataFrame({"shop": shop.astype(str), "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]})
    frame["colour"] = np.array(list("rgby"))[colour]
    return frame.mask(random.random(frame.shape) < 0.15), y


def thirds(y):
    return np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))


def _on_messy(estimator, target=lambda y: y, n_levels=6, n_rows=900, **extras):
    X, y = messy(n_levels, n_rows)
    shown = X[:N_SHOWN].copy()
    shown.loc[::7, "shop"] = "unseen"
    return estimator.fit(X, target(y), **extras), shown


def _id3():
    X, y = messy(n_rows=200)
    X[["a", "b", "c"]] = (3 * X[["a", "b", "c"]]).round()
    estimator = DecisionTreeClassifier(algorithm="id3", categorical_features=list(X))
    return estimator.fit(X[20:], thirds(y[20:])), X[:N_SHOWN]


def _sparse():
    X = sparse.random_array((600, 6), density=0.3, format="csr", rng=np.random.default_rng(0))
    return regressor(n_estimators=3).fit(X, X @ [0, 0, 3, 0, -2, 1]), X[:N_SHOWN]


def _one_column():
    X, y = numbers(n_columns=1, noise=1)
    return regressor(n_estimators=3, max_depth=7).fit(X, y), X[:N_SHOWN]


def _stumps():
    X, y = numbers()
    return regressor(n_estimators=5, max_depth=1).fit(X, y), X[:N_SHOWN]


def _lone_leaves():
    X, y = numbers()
    return regressor(n_estimators=2, gamma=1e9).fit(X, y), X[:N_SHOWN]


def _empty_covers():
    estimator, X = _on_messy(regressor(n_estimators=3, max_depth=5))
    covers = estimator.model_.trees.nodes["cover"]
    covers[np.random.default_rng(0).random(len(covers)) < 0.3] = 0
    return estimator, X


def _many_columns():
    """Each split peels off the rows of one column, so that a path has 70."""
    X = np.vstack([np.eye(70), np.zeros((30, 70))])
    estimator = DecisionTreeRegressor().fit(X, X @ (2 + np.sin(np.arange(70))))
    assert estimator.get_depth() == 70
    return estimator, np.vstack([X[66:72], np.random.default_rng(0).random((4, 70)) < 0.05])


def _long_chain():
    """Each split peels off one row, and all are on one column."""
    X = np.arange(700.0)[:, None]
    estimator = DecisionTreeRegressor().fit(X, np.arange(700) % 2)
    assert estimator.get_depth() > 600
    return estimator, X[::99]


def _wide_forest():
    X = np.random.default_rng(0).random((400, 40))
    return RandomForestRegressor(n_estimators=2, random_state=0).fit(X, X.sum(axis=1)), X[:N_SHOWN]


def _best_first():
    X = np.random.default_rng(0).random((2000, 12))
    estimator = regressor(n_estimators=2, max_depth=None, max_leaves=90)
    return estimator.fit(X, np.exp(2 * X.sum(axis=1) - 12)), X[:N_SHOWN]


FEW_COLUMNS = {
    "regression": lambda: _on_messy(regressor(n_estimators=4, max_depth=6)),
    "binary": lambda: _on_messy(classifier(n_estimators=4), lambda y: y > 3),
    "multiclass": lambda: _on_messy(classifier(n_estimators=2), thirds),
    "level means": lambda: _on_messy(classifier(n_estimators=2, max_depth=6), thirds, 300, 5000),
    "outputs": lambda: _on_messy(regressor(n_estimators=2), lambda y: np.c_[1e-9 * y, 1e9 * np.sin(y)]),
    "ranking": lambda: _on_messy(ranker(n_estimators=3), thirds, qid=np.arange(900) // 30),
    "cart": lambda: _on_messy(DecisionTreeClassifier(max_leaves=60), thirds),
    "id3": _id3,
    "c4.5": lambda: _on_messy(DecisionTreeClassifier(algorithm="c4.5", confidence=None), thirds),
    "forest": lambda: _on_messy(RandomForestClassifier(n_estimators=3, max_depth=5, random_state=0), thirds),
    "sparse": _sparse,
    "one column": _one_column,
    "depth 700": _long_chain,
    "stumps": _stumps,
    "lone leaves": _lone_leaves,
    "empty covers": _empty_covers,
}
MANY_COLUMNS = {"depth 70": _many_columns, "wide forest": _wide_forest, "best first": _best_first}
CASES = FEW_COLUMNS | MANY_COLUMNS


@functools.cache
def fitted(name):
    return CASES[name]()
