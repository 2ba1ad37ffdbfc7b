import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from ..helpers import classifier, numbers, regressor


@pytest.fixture(params=[None, 0.2 + np.arange(600) % 7], ids=["plain", "weighted"])
def weights(request):
    return request.param


def last(model):
    return {name: values[-1] for name, values in model.evals_result_["validation_0"].items()}


def test_regression_metrics(device_name, weights):
    X, y = numbers(noise=0.3)
    y, names = (
        np.exp(y / 3),
        ["rmse", "mae", "quantile", "huber", "poisson_deviance", "gamma_deviance", "tweedie_deviance"],
    )
    model = regressor(
        objective="poisson", n_estimators=2, eval_metric=names, quantile_alpha=0.8, huber_delta=0.5
    )
    predicted = model.set_params(device=device_name).fit(X, y, eval_set=[(X, y, weights)]).predict(X)
    both, weighted, distance = (y, predicted), {"sample_weight": weights}, np.abs(y - predicted)
    expected = [
        metrics.root_mean_squared_error(*both, **weighted),
        metrics.mean_absolute_error(*both, **weighted),
        metrics.mean_pinball_loss(*both, alpha=0.8, **weighted),
        np.average(np.where(distance < 0.5, distance**2 / 2, 0.5 * (distance - 0.25)), weights=weights),
        *(metrics.mean_tweedie_deviance(*both, power=power, **weighted) for power in (1, 2, 1.5)),
    ]
    assert last(model) == pytest.approx(dict(zip(names, expected, strict=True)), rel=1e-11)


@pytest.mark.parametrize(
    ("edges", "objective"), [([2], "log_loss"), ([2], "exponential"), ([1, 3], "log_loss")]
)
def test_classification_metrics(device_name, weights, edges, objective):
    X, y = numbers(noise=1.0)
    y = np.digitize(y, edges)
    model = classifier(
        objective=objective, n_estimators=2, eval_metric=["log_loss", "error", "auc"], device=device_name
    )
    p = model.fit(X, y, eval_set=[(X, y)], sample_weight_eval_set=[weights]).predict_proba(X)
    expected = {
        "log_loss": metrics.log_loss(y, p, sample_weight=weights),
        "error": 1 - metrics.accuracy_score(y, model.predict(X), sample_weight=weights),
        "auc": metrics.roc_auc_score(
            y, p if len(edges) > 1 else p[:, 1], sample_weight=weights, multi_class="ovr"
        ),
    }
    assert last(model) == pytest.approx(expected, rel=1e-10)


def test_a_users_metric_sees_predictions_and_weights(device_name, weights):
    X, y = numbers(noise=1.0)
    model = classifier(n_estimators=3, eval_metric=["auc", metrics.roc_auc_score], device=device_name)
    history = model.fit(X, y > 2, eval_set=[(X, y > 2, weights)]).evals_result_["validation_0"]
    assert_allclose(history["roc_auc_score"], history["auc"])


@pytest.mark.parametrize(
    ("metric", "best"), [("log_loss", np.argmin), ("auc", np.argmax), (metrics.roc_auc_score, np.argmax)]
)
def test_early_stopping_keeps_the_best_round(metric, best):
    X, y = numbers(noise=2.0)
    y = y > 2.5
    model = classifier(n_estimators=300, early_stopping_rounds=7, eval_metric=["error", metric])
    model.fit(X[:300], y[:300], eval_set=[(X[:300], y[:300]), (X[300:], y[300:])])
    scores = list(model.evals_result_["validation_1"].values())[-1]
    assert model.best_iteration_ == best(scores) == len(scores) - 8
    assert model.best_score_ == scores[model.best_iteration_]
    again = classifier(n_estimators=model.n_estimators_).fit(X[:300], y[:300])
    assert np.array_equal(model.predict_proba(X), again.predict_proba(X))


def test_validation_fraction_holds_rows_out_and_keeps_every_class():
    X, y = numbers(noise=2.0)
    labels = np.append(np.digitize(y[1:], [2.5]), 9)
    model = classifier(n_estimators=300, early_stopping_rounds=5, validation_fraction=0.5).fit(X, labels)
    assert model.n_estimators_ < 50 and model.classes_.tolist() == [0, 1, 9]
    root = regressor(validation_fraction=0.25).fit(X, y).model_.trees.nodes[0]
    assert root["cover"] == 450
