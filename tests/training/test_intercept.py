"""The intercept beside offsets and under custom objectives, and targets that nothing can be learned from."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpugbdt
from gpugbdt import Dataset

from ..helpers import classifier, numbers, ranker, regressor, saved
from .test_workers import assert_same_shared, stretches

NO_SPLITS = {"n_estimators": 1, "learning_rate": 1e-12}


@given(
    st.sampled_from(["poisson", "gamma", "tweedie", "squared_error"]), st.sampled_from([-30, -3, 0, 12, 60])
)
def test_the_intercept_recovers_a_shift_of_the_offsets(objective, shift):
    X, offsets = numbers(50)
    y = offsets + shift if objective == "squared_error" else np.exp(offsets + shift)
    model = regressor(objective=objective, **NO_SPLITS).fit(X, y, base_margin=offsets)
    assert_allclose(model.model_.base, shift, atol=1e-6)
    assert_allclose(model.predict(X, base_margin=offsets), y, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("class_count", [2, 4])
def test_a_classifier_with_offsets_predicts_the_class_shares(class_count):
    random = np.random.default_rng(0)
    X, labels = random.normal(size=(900, 2)), random.geometric(0.7, 900).clip(max=class_count) - 1
    offsets = random.normal(2, 1, (900, class_count if class_count > 2 else 1))
    model = classifier(**NO_SPLITS).fit(X, labels, base_margin=offsets)
    assert_allclose(model.predict_proba(X, base_margin=offsets).sum(axis=0), np.bincount(labels), rtol=1e-6)


def test_a_quantile_intercept_is_that_of_the_residuals():
    X, offsets = numbers(1001)
    residuals = np.arange(1001.0)
    model = regressor(objective="quantile", quantile_alpha=0.9, **NO_SPLITS)
    assert_allclose(model.fit(X, offsets + residuals, base_margin=offsets).model_.base, 900)


def test_a_model_trained_with_offsets_needs_them(tmp_path):
    X, y = numbers()
    regressor().fit(X, y + 100, base_margin=100 + X[:, 0]).save_model(tmp_path / "model.gbdt")
    model = gpugbdt.load_model(tmp_path / "model.gbdt")
    calls = [
        lambda: model.predict(X),
        lambda: model.predict(X[0].tolist()),
        lambda: list(model.staged_predict(X)),
        lambda: model.shap_values(X),
        lambda: model.score(X, y),
        lambda: model.set_params(warm_start=True, n_estimators=30).fit(X, y),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="base_margin=0"):
            call()
    assert_array_equal(model.predict(X, base_margin=0), model.predict(X, base_margin=np.zeros(len(X))))
    assert model.score(X, y + 100, base_margin=100 + X[:, 0]) > 0.99
    assert_allclose(model.shap_values(X, base_margin=7).sum(axis=1), model.predict(X, base_margin=7))
    assert model.apply(X).shape == (len(X), 20)


def test_exported_models_take_the_offsets(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = numbers()
    offsets = X[:, 1] - 3
    model = regressor(objective="poisson").fit(X, y, base_margin=offsets)
    expected = model.predict(X, base_margin=offsets)
    model.export_xgboost(tmp_path / "model.json")
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    assert_allclose(booster.inplace_predict(X, base_margin=offsets), expected, rtol=1e-4)
    model.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_allclose(
        session.run(None, {"X": X, "base_margin": offsets[:, None]})[0][:, 0], expected, rtol=1e-4
    )


@pytest.mark.parametrize("objective", ["tweedie", "huber"])
def test_the_intercept_is_the_same_on_every_device_and_worker_count(device_name, objective):
    X, y = numbers(500)
    frame = pd.DataFrame(X).add_prefix("x").assign(store=(np.arange(500) % 40).astype(str))
    model = regressor(objective=objective, n_estimators=2)
    assert_same_shared(model, stretches(500), frame, y, device_name, base_margin=X[:, 2] - 2)


def compute_pseudo_huber(y, margin):
    root = np.sqrt(1 + (margin - y) ** 2)
    return (margin - y) / root, 1 / root**3


def compute_cauchy(y, margin):
    squares = (margin - y) ** 2
    return (margin - y) / (1 + squares), (1 - squares) / (1 + squares) ** 2


@pytest.mark.parametrize("objective", [compute_pseudo_huber, compute_cauchy])
@pytest.mark.parametrize("center", [0.0, 100.0, -3e4, 1e9])
def test_a_custom_objective_starts_at_its_minimum(objective, center):
    X, _ = numbers(101)
    model = regressor(objective=objective, **NO_SPLITS).fit(X, center + np.linspace(-0.5, 0.5, 101))
    assert_allclose(model.model_.base, center, atol=0.1, rtol=0)


def test_a_custom_objective_starts_each_output_at_its_own_minimum():
    X, _ = numbers(101)
    centers = np.array([-500.0, 0.3, 2e4])
    Y = centers + np.linspace(-0.5, 0.5, 101)[:, None]
    model = regressor(objective=compute_pseudo_huber, **NO_SPLITS).fit(X, Y)
    assert_allclose(model.model_.base, centers, atol=0.1, rtol=0)


def test_a_custom_objective_with_a_log_link_starts_at_its_minimum():
    X, _ = numbers(20)
    model = regressor(objective=lambda y, margin: (np.exp(margin) - y, np.exp(margin)), **NO_SPLITS)
    assert_allclose(model.fit(X, np.full(20, 1e12)).model_.base, np.log(1e12))


@pytest.mark.parametrize("hessian", [0.0, -1.0])
def test_a_hessian_that_is_nowhere_positive_is_an_error(hessian):
    with pytest.raises(ValueError, match="hessian is not positive"):
        regressor(objective=lambda y, margin: (margin - y, np.full_like(y, hessian))).fit(*numbers())


@pytest.mark.parametrize("dtype", [float, object])
def test_fractional_labels_are_an_error(dtype):
    X, _ = numbers()
    with pytest.raises(ValueError, match="continuous"):
        classifier().fit(X, (np.arange(600) % 5 / 4).astype(dtype))


@pytest.mark.parametrize("qid", [np.arange(600), np.arange(600) % 3])
def test_a_ranker_without_pairs_is_an_error(qid):
    with pytest.raises(ValueError, match="No query has two rows with different grades"):
        ranker().fit(numbers()[0], np.arange(600) % 3, qid=qid)


def test_target_columns_are_matched_by_name():
    X, y = numbers()
    Y = pd.DataFrame({"low": y, "high": y + 100})
    swapped = Y[["high", "low"]]
    model = regressor().fit(X, Y, eval_set=[(X, swapped)])
    assert model.evals_result_["validation_0"]["rmse"][-1] < 0.1
    assert model.score(X, swapped) == model.score(X, Y)
    assert model.set_params(warm_start=True, n_estimators=25).fit(X, swapped).score(X, Y) > 0.99
    with pytest.raises(ValueError, match="training targets are"):
        model.score(X, Y.rename(columns={"low": "least"}))
    batches = [(X[:300], Y[:300]), (X[300:], swapped[300:])]
    assert saved(regressor().fit(Dataset.from_batches(lambda: batches))) == saved(regressor().fit(X, Y))


@pytest.mark.filterwarnings("error")
def test_a_permuted_index_is_reported():
    X, y = numbers()
    frame, series = pd.DataFrame(X).sort_values(0), pd.Series(y)
    model = regressor().fit(frame, series.loc[frame.index])
    for call in (model.fit, model.score):
        with pytest.warns(UserWarning, match="index of y"):
            call(frame, series)
    with pytest.warns(UserWarning, match="index of sample_weight"):
        model.fit(frame, y, series)
