"""Bad input gets a message that names the cause, and leaves the estimator as it was."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from gpugbdt import Dataset

from ..helpers import classifier, flats, ranker, regressor, saved

X, y = flats(60)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("learning_rate", value) for value in (0, -0.1, np.nan, np.inf, "0.1", True)],
        *[("n_estimators", value) for value in (0, 2.5)],
        ("max_depth", -1),
        ("max_leaves", 1),
        ("max_bin", 257),
        ("max_bin", None),
        ("subsample", 1.5),
        ("reg_lambda", -1),
        ("n_jobs", 0),
        ("device", "gpu"),
        ("objective", "reg:squarederror"),
        ("eval_metric", "auc"),
        ("quantile_alpha", 1),
        ("random_state", -1),
        ("validation_fraction", 1e-9),
        ("categorical_features", "city"),
        ("categorical_features", ["town"]),
        ("monotone_constraints", [1]),
        ("monotone_constraints", {"area": 2}),
        ("monotone_constraints", {"city": 1}),
        ("interaction_constraints", ["area"]),
        ("interaction_constraints", [[2]]),
        ("callbacks", print),
        ("monotone_constraints", pd.Series({"city": 0, "area": 1})),
        ("verbose", -1),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        regressor(**{name: value}).fit(X, y)


def test_a_misspelt_parameter_is_named():
    with pytest.raises(TypeError, match="max_dpeth"):
        regressor(max_dpeth=2)


def gradient(change):
    return regressor(objective=lambda y, margin: change(margin - y, np.ones_like(y)))


FITS = {
    "y contains NaN": lambda: regressor().fit(X, np.where(y > 5, np.nan, y)),
    "y contains NaN or another": lambda: classifier().fit(X, ["a", "b", None] * 20),
    "y must hold numbers": lambda: regressor().fit(X, X["city"]),
    "y is continuous": lambda: classifier().fit(X, y),
    "only one class": lambda: classifier().fit(X, np.ones(60)),
    "y has the shape": lambda: regressor().fit(X, y[1:]),
    "0 rows": lambda: regressor().fit(X[:0], y[:0]),
    "Reshape": lambda: regressor().fit(y, y),
    "sample_weight must not be negative": lambda: regressor().fit(X, y, y),
    "sample_weight is zero": lambda: regressor().fit(X, y, 0 * y),
    "base_margin has the shape": lambda: classifier().fit(X, X["city"], base_margin=y),
    "base_margin for the training set and every": lambda: regressor().fit(
        X, y, base_margin=y, eval_set=[(X, y)]
    ),
    "area": lambda: regressor().fit(pd.concat([X, X["area"]], axis=1), y),
    "'area' mixes": lambda: regressor().fit(X.assign(area=[1.5, "n/a"] * 30), y),
    "eval_set must be a list": lambda: regressor().fit(X, y, eval_set=(X, y)),
    "label 'new'": lambda: classifier().fit(X, X["city"], eval_set=[(X, ["new"] * 60)]),
    "non-negative target": lambda: regressor(objective="poisson").fit(X, y),
    "positive target": lambda: regressor(objective="gamma").fit(X, y.clip(0)),
    "all zeros": lambda: regressor(objective="tweedie").fit(X, 0 * y),
    "is for two classes": lambda: classifier(objective="exponential").fit(X, X["city"]),
    "need two classes": lambda: classifier(monotone_constraints=[0, 1]).fit(X, X["city"]),
    "class_weight has the label": lambda: classifier(class_weight={"Rome": 2}).fit(X, X["city"]),
    "class_weight must be a dict": lambda: classifier(class_weight=np.ones(2)).fit(X, y > 2),
    "needs qid": lambda: ranker().fit(X, y > 0),
    "grades from 0": lambda: ranker().fit(X, y, qid=X["city"]),
    "gradient has the shape": lambda: gradient(lambda g, h: (g[1:], h)).fit(X, y),
    "hessian contains NaN": lambda: gradient(lambda g, h: (g, h * np.nan)).fit(X, y),
    "two arrays": lambda: gradient(lambda g, h: g).fit(X, y),
    "must return one number": lambda: regressor(eval_metric=lambda y, p: y - p).fit(X, y, eval_set=[(X, y)]),
    "overflowed": lambda: regressor().fit(X, y, np.full(60, 1e20), base_margin=1e300 * np.sin(y)),
    "largest magnitude in y": lambda: regressor().fit(X, y * 1e-200),
    "largest magnitude in sample_weight": lambda: regressor().fit(X, y, np.full(60, 1e99)),
    "sparse X": lambda: regressor(categorical_features=[0]).fit(sparse.eye_array(60), y),
    "to the Dataset itself": lambda: regressor().fit(Dataset(X, y), y),
}


@pytest.mark.parametrize("message", FITS)
def test_bad_data_is_named(message):
    with pytest.raises(ValueError, match=message):
        FITS[message]()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X[["city"]], "lacks the column.*area"),
        (X.assign(area="see note"), "'area' held numbers.*see note"),
        (X.assign(area=pd.Timestamp("2024-01-01")), "'area' held numbers.*dates"),
        (X.assign(city=3), "'city' holds numbers"),
        (np.zeros((2, 3)), "3 features"),
    ],
)
def test_a_table_that_does_not_match_is_named(table, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(X, y).predict(table)


def test_a_failed_fit_changes_nothing():
    model = regressor(callbacks=[lambda state: 1 / (3 - state.index) < 0])
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = saved(model.set_params(n_estimators=2).fit(X, y))
    with pytest.raises(ZeroDivisionError):
        model.set_params(n_estimators=9).fit(X[["area"]], y)
    assert saved(model.set_params(n_estimators=2)) == before
