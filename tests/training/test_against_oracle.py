import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from ..helpers import classifier, regressor
from ..oracle import Oracle

ORACLES = st.builds(
    Oracle,
    max_depth=st.integers(1, 4),
    max_leaves=st.sampled_from([0, 2, 5, 9]),
    reg_lambda=st.sampled_from([0.0, 1.0, 30.0]),
    reg_alpha=st.sampled_from([0.0, 0.0, 2.1]),
    gamma=st.sampled_from([0.0, 1.3]),
    min_child_weight=st.sampled_from([0.0, 4.3]),
    min_child_samples=st.sampled_from([1, 7]),
    max_delta_step=st.sampled_from([0.0, 0.0, 1.5]),
)


def table(seed, n_rows=150):
    random = np.random.default_rng(seed)
    X = random.integers(0, [2, 5, 12, 6], (n_rows, 4)).astype(float)
    y = X[:, 0] + np.sin(X[:, 2]) + X[:, 3] % 2 + random.normal(size=n_rows)
    X[:, 1:][random.random((n_rows, 3)) < 0.15] = np.nan
    return X, y, random.uniform(0.5, 2, n_rows)


@given(oracle=ORACLES, seed=st.integers(0, 1000))
def test_regression_trees_match(device_name, oracle, seed):
    X, y, weights = table(seed)
    margins = np.full(len(y), np.average(y, weights=weights))
    for _ in range(2):
        margins += oracle.tree(X, (margins - y) * weights, weights, categories=[3])
    model = regressor(**vars(oracle), n_estimators=2, categorical_features=[3], device=device_name)
    assert_allclose(model.fit(X, y, weights).predict(X), margins, atol=1e-5)


def derivatives(objective, margins, y):
    if objective == "log_loss":
        return special.expit(margins) - y, special.expit(margins) * special.expit(-margins)
    if objective == "exponential":
        return (1 - 2 * y) * np.exp((1 - 2 * y) * margins), np.exp((1 - 2 * y) * margins)
    power = {"poisson": 1, "tweedie": 1.5, "gamma": 2}[objective]
    first, second = np.exp((2 - power) * margins), y * np.exp((1 - power) * margins)
    return first - second, (2 - power) * first - (1 - power) * second


@pytest.mark.parametrize("objective", ["log_loss", "exponential", "poisson", "gamma", "tweedie"])
def test_each_loss_takes_newton_steps_from_the_best_constant(device_name, objective):
    X, y, weights = table(1)
    binary, oracle = objective in ("log_loss", "exponential"), Oracle(max_delta_step=2.0)
    y = (y > 1).astype(float) if binary else np.exp(y / 2)
    model = (classifier if binary else regressor)(
        **vars(oracle), objective=objective, n_estimators=3, device=device_name
    )
    margins = np.full(len(y), model.fit(X, y, weights).model_.base[0])
    assert abs(derivatives(objective, margins, y)[0] @ weights) < 1e-9
    for _ in range(3):
        margins += oracle.tree(X, *(weights * each for each in derivatives(objective, margins, y)))
    assert_allclose(model.decision_function(X) if binary else np.log(model.predict(X)), margins, atol=1e-5)


def test_multiclass_grows_a_tree_for_each_class(device_name):
    X, y, weights = table(2)
    members, oracle = np.digitize(y, [0.3, 1.5])[:, None] == np.arange(3), Oracle()
    margins = np.tile(np.log(weights @ members), (len(y), 1))
    for _ in range(2):
        for k, p in enumerate(special.softmax(margins, axis=1).T):
            margins[:, k] += oracle.tree(X, (p - members[:, k]) * weights, 1.5 * p * (1 - p) * weights)
    model = classifier(**vars(oracle), n_estimators=2, device=device_name).fit(X, members.argmax(1), weights)
    assert_allclose(model.predict_proba(X), special.softmax(margins, axis=1), atol=1e-6)
