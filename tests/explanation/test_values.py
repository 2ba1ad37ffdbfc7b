"""SHAP values are the Shapley values of their definition."""

import gc
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpugbdt import Dataset, DecisionTreeRegressor
from gpugbdt.shap import plan
from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH, MULTIWAY_CONTINUATION

from ..helpers import classifier, numbers, regressor
from . import oracle
from .cases import CASES, FEW_COLUMNS, fitted, thirds


def assert_close(values, expected):
    """To 12 digits of each output's largest value."""
    errors = np.abs(values.reshape(expected.shape) - expected).max(axis=(0, 2))
    assert (errors <= 1e-12 * np.abs(expected).max(axis=(0, 2))).all()


@pytest.mark.parametrize("name", CASES)
def test_values_match_the_oracle(name):
    estimator, X = fitted(name)
    expected = (oracle.by_subsets if name in FEW_COLUMNS else oracle.by_paths)(estimator.model_, X)
    assert_close(estimator.shap_values(X), expected)


def test_the_oracles_agree():
    estimator, X = fitted("c4.5")
    assert_close(oracle.by_paths(estimator.model_, X), oracle.by_subsets(estimator.model_, X))


def test_the_cases_hold_what_they_are_named_for():
    model = fitted("level means")[0].model_
    splits = model.trees[0][model.trees[0]["left"] != 0]
    assert len(set(splits["feature"][model.schema.input_of_feature[splits["feature"]] == 0])) > 1
    assert (fitted("c4.5")[0].model_.trees.nodes["flags"] == MISSING_TO_BOTH | MULTIWAY_CONTINUATION).any()
    assert (fitted("id3")[0].model_.trees.nodes["cover"] == 0).any()
    assert len(fitted("lone leaves")[0].model_.trees.nodes) == 2


@pytest.mark.parametrize("name", CASES)
def test_a_row_sums_to_its_margin(name):
    estimator, X = fitted(name)
    method = next(
        each for each in ("decision_function", "predict_proba", "predict") if hasattr(estimator, each)
    )
    margins, values = getattr(estimator, method)(X), estimator.shap_values(X)
    assert values.shape == (*margins.shape, X.shape[1] + 1)
    assert (np.abs(values.sum(axis=-1) - margins).max(axis=0) <= 1e-12 * np.abs(margins).max(axis=0)).all()


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 9), st.sampled_from([0, 0.3]))
def test_random_trees_match_the_oracle(seed, n_columns, depth, missing):
    random = np.random.default_rng(seed)
    X = random.integers(6, size=(80, n_columns)).astype(float)
    X[random.random(X.shape) < missing] = np.nan
    y, weights = random.standard_cauchy(80), np.exp(4 * random.normal(size=80))
    estimator = DecisionTreeRegressor(max_depth=depth, categorical_features=[0]).fit(X, y, weights)
    # Values on the thresholds, and infinite ones.
    X[:3, -1] = [-np.inf, np.inf, 2.5] if n_columns > 1 else 1
    errors = estimator.shap_values(X[:9]) - oracle.by_subsets(estimator.model_, X[:9])[:, 0]
    assert np.abs(errors).max() <= 1e-13 * np.abs(y).max()


def test_a_worked_example():
    """The answer is 80 if both columns are 1. Either alone is worth 20, and with the other 40."""
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    values = DecisionTreeRegressor().fit(X, [0, 0, 0, 80]).shap_values(X)
    np.testing.assert_allclose(values, [[-10, -10, 20], [-30, 10, 20], [10, -30, 20], [30, 30, 20]])


def test_an_unused_column_gets_exactly_zero():
    X, y = numbers()
    X[:, [0, 2]] = 1
    values = regressor().fit(X, y).shap_values(X)
    assert not values[:, [0, 2]].any() and values[:, 1].all()


def test_a_large_mean_costs_no_accuracy():
    X, y = numbers(64)
    y = np.round(y * 64) / 64
    near, far = (DecisionTreeRegressor().fit(X, y + mean) for mean in (0, 2.0**40))
    assert_close(far.shap_values(X)[:, :-1], oracle.by_subsets(near.model_, X)[..., :-1])


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_base_margin_replaces_the_base_in_the_bias(n_outputs):
    X, y = numbers()
    estimator = classifier().fit(X, thirds(y) if n_outputs == 3 else y > 2)
    offsets = np.random.default_rng(0).normal(size=(len(X), n_outputs)).squeeze()
    plain, shifted = estimator.shap_values(X), estimator.shap_values(X, base_margin=offsets)
    assert np.array_equal(plain[..., :-1], shifted[..., :-1])
    margins = estimator.decision_function(X, base_margin=offsets)
    np.testing.assert_allclose(shifted.sum(axis=-1), margins, atol=1e-12)
    assert np.array_equal(estimator.shap_values(Dataset(X, y, base_margin=offsets)), shifted)


def test_columns_are_in_the_order_of_training():
    estimator, X = fitted("regression")
    assert np.array_equal(estimator.shap_values(X[X.columns[::-1]]), estimator.shap_values(X))


def test_no_rows_give_no_values():
    estimator, X = fitted("multiclass")
    assert estimator.shap_values(X[:0]).shape == (0, 3, 6)


def test_the_plan_follows_the_model_and_goes_with_it():
    X, y = numbers()
    estimator = regressor(n_estimators=2, warm_start=True).fit(X, y)
    gc.collect()
    n_plans, saved = len(plan._plans), pickle.dumps(estimator)
    estimator.shap_values(X)
    assert pickle.dumps(estimator) == saved
    values = estimator.set_params(n_estimators=4).fit(X, y).shap_values(X)
    np.testing.assert_allclose(values.sum(axis=1), estimator.predict(X), atol=1e-12)
    del estimator
    gc.collect()
    assert len(plan._plans) == n_plans


@pytest.mark.parametrize("n_points", [1, 2, 5, 36, 500])
def test_a_rule_integrates_its_degrees_exactly(n_points):
    points, weights = plan.gauss_legendre(n_points).T
    degrees = np.arange(2 * n_points)
    np.testing.assert_allclose(points ** degrees[:, None] @ weights, 1 / (degrees + 1), rtol=1e-12)
