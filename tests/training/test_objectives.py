import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.metrics import mean_pinball_loss

from ..helpers import classifier, numbers, regressor, relative_error


@given(st.floats(0.02, 0.98), st.integers(1, 900), st.booleans(), st.integers(-30, 30))
def test_a_leaf_is_its_rows_best_quantile(device_name, alpha, n_rows, weighted, exponent):
    X, y = numbers(n_rows, noise=1.0)
    y, weights = y.round(1) * 10.0**exponent, 1.0 + weighted * (np.arange(n_rows) % 5)
    model = regressor(
        objective="quantile", quantile_alpha=alpha, n_estimators=1, learning_rate=1.0, device=device_name
    )
    predicted, leaves = model.fit(X, y, weights if weighted else None).predict(X), model.apply(X)[:, 0]
    for rows in (leaves == leaf for leaf in np.unique(leaves)):
        best = np.quantile(y[rows], alpha, weights=weights[rows], method="inverted_cdf")
        ours, least = (
            mean_pinball_loss(y[rows], p[rows], sample_weight=weights[rows], alpha=alpha)
            for p in (predicted, np.full(n_rows, best))
        )
        assert ours <= least + 1e-12 * 10.0**exponent


def test_a_huber_leaf_is_the_median_plus_the_clipped_mean(device_name):
    X, y = numbers(501, noise=1.0)
    model = regressor(
        objective="huber", huber_delta=0.4, n_estimators=1, learning_rate=1.0, device=device_name
    ).fit(X, y)
    leaves, predicted, n_checked = model.apply(X)[:, 0], model.predict(X), 0
    for rows in (leaves == leaf for leaf in np.unique(leaves)):
        if rows.sum() % 2:
            median, n_checked = np.median(y[rows]), n_checked + 1
            assert_allclose(predicted[rows], median + np.clip(y[rows] - median, -0.4, 0.4).mean())
    assert n_checked > 2


@pytest.mark.parametrize("objective", ["absolute_error", "huber"])
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_robust_losses_ignore_outliers_in_any_unit(objective, unit):
    X, y = numbers(2000)
    spoilt = np.where(np.arange(2000) % 40, y, 1e4)
    model = regressor(objective=objective, min_child_samples=20).fit(X, spoilt * unit)
    assert relative_error(model.predict(X) / unit, y) < 0.15


@pytest.mark.parametrize("objective", ["poisson", "gamma", "tweedie"])
def test_log_links_survive_large_and_spiky_targets(objective):
    X, signal = numbers(2000)
    mean = 2e5 * np.exp(0.4 * signal)
    y = np.random.default_rng(0).poisson(mean).astype(float)
    assert relative_error(regressor(objective=objective).fit(X, y).predict(X), mean) < 0.15
    spiky = np.where(np.arange(2000) == 5, 1e7, 1e-3)
    assert regressor(objective=objective, learning_rate=1.0).fit(X, spiky).predict(X).max() < 1e8


@pytest.mark.parametrize(("offset", "unit"), [(1e10, 1.0), (0.0, 1e-75), (0.0, 1e75)])
def test_squared_error_does_not_depend_on_the_targets_unit(offset, unit):
    X, y = numbers()
    assert relative_error((regressor().fit(X, y * unit + offset).predict(X) - offset) / unit, y) < 0.05


def test_outliers_and_heavy_rows_do_not_drown_the_rest():
    X, y = numbers(1500)
    X[1], booked = X[0], y.copy()
    booked[:2] = y[0] + 1e7, y[0] - 1e7
    assert relative_error(regressor().fit(X, booked).predict(X)[2:], y[2:]) < 0.1
    assert relative_error(regressor().fit(X, y, np.where(np.arange(1500), 1, 1e8)).predict(X), y) < 0.2


def test_a_constant_target_is_predicted_exactly():
    X, _ = numbers()
    assert_array_equal(regressor().fit(X, np.full(len(X), 0.1), X[:, 0]).predict(X), 0.1)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_each_output_gets_the_model_that_it_would_alone(objective):
    X, y = numbers(noise=0.3)
    both, model = np.column_stack([y, 1e6 * X[:, 2]]), regressor(objective=objective, n_jobs=2)
    assert_array_equal(model.fit(X, both).predict(X).T, [model.fit(X, each).predict(X) for each in both.T])
    assert model.fit(X, y[:, None]).predict(X).shape == (len(X), 1)


def test_a_users_function_can_stand_for_a_built_in_loss(device_name):
    X, y = numbers(noise=0.3)
    weights, common = 0.5 + X[:, 3], {"n_estimators": 3, "device": device_name}
    own = regressor(objective=lambda y, margin: (margin - y, np.ones_like(y)), **common).fit(
        X, y + 100, weights
    )
    assert_allclose(own.predict(X), regressor(**common).fit(X, y + 100, weights).predict(X), atol=1e-5)

    def softmax(labels, margins):
        p = special.softmax(margins, axis=1)
        return p - (labels[:, None] == np.arange(3)), 1.5 * p * (1 - p)

    labels = np.digitize(y, [1, 3])
    own, built_in = (
        classifier(objective=each, **common).fit(X, labels, weights) for each in (softmax, "log_loss")
    )
    assert_allclose(own.predict_proba(X), built_in.predict_proba(X), atol=1e-4)


def test_a_users_function_cannot_spoil_the_training_data():
    def vandal(y, margin):
        gradient = margin - y
        y[:], margin[:] = 0, 0
        return gradient, np.ones_like(y)

    X, y = numbers()
    assert relative_error(regressor(objective=vandal).fit(X, y).predict(X), y) < 0.05


def test_an_offset_of_zero_predicts_the_rate_per_exposure():
    X, y = numbers()
    exposure = 1 + 9 * X[:, 3]
    model = regressor(objective="poisson").fit(X[:, :2], y * exposure, base_margin=np.log(exposure))
    rates = model.predict(X[:, :2], base_margin=0)
    assert relative_error(rates, y) < 0.1
    assert_allclose(model.predict(X[:, :2], base_margin=np.log(exposure)), exposure * rates)
