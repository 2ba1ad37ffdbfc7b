"""Early stopping watches held-out rows, in the metric's own direction, with regularizing defaults."""

import numpy as np
import pytest
from sklearn import metrics

from gpugbdt import GBDTClassifier, GBDTRegressor

from ..helpers import classifier, numbers, regressor, saved

X, y = numbers(900, noise=1.5)
TRAIN, VALIDATION = (X[:600], y[:600]), (X[600:], y[600:])


@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1)])
def test_the_training_data_is_not_watched(rows):
    training_copy = TRAIN[0][rows].copy(), TRAIN[1][rows].copy()
    model = regressor(n_estimators=200, early_stopping_rounds=5)
    expected_score = model.fit(*TRAIN, eval_set=[VALIDATION]).best_score_
    assert model.fit(*TRAIN, eval_set=[VALIDATION, training_copy]).best_score_ == expected_score
    expected_score = model.fit(*TRAIN).best_score_
    assert model.fit(*TRAIN, eval_set=[training_copy]).best_score_ == expected_score


def compute_gini(y, probability):
    return 2 * metrics.roc_auc_score(y, probability) - 1


def compute_correlation(y, prediction):
    return np.corrcoef(y, prediction)[0, 1]


def brier_score(y, probability):
    return metrics.brier_score_loss(y, probability)


@pytest.mark.parametrize(
    ("metric", "choose_best"),
    [(compute_gini, max), (compute_correlation, max), (brier_score, min), (metrics.log_loss, min)],
)
def test_a_metrics_direction_is_detected(metric, choose_best):
    model = classifier(n_estimators=40, early_stopping_rounds=40, eval_metric=metric)
    model.fit(TRAIN[0], TRAIN[1] > 2.5, eval_set=[(VALIDATION[0], VALIDATION[1] > 2.5)])
    assert model.best_score_ == choose_best(model.evals_result_["validation_0"][metric.__name__])


def test_a_metric_without_a_direction_must_declare_one():
    def count_rows(y, prediction):
        return len(y)

    model = regressor(early_stopping_rounds=2, eval_metric=count_rows)
    with pytest.raises(ValueError, match="greater_is_better"):
        model.fit(*TRAIN)
    count_rows.greater_is_better = True
    assert model.fit(*TRAIN).n_estimators_ == 1


@pytest.mark.parametrize(("estimator_class", "target"), [(GBDTRegressor, y), (GBDTClassifier, y > 2.5)])
def test_an_upper_bound_on_the_rounds_keeps_the_regularizing_defaults(estimator_class, target):
    unbounded = estimator_class(early_stopping_rounds=50, device="cpu").fit(X, target)
    bounded = estimator_class(n_estimators=1000, early_stopping_rounds=50, device="cpu").fit(X, target)
    assert bounded.parameters_["subsample"] < 1
    assert saved(bounded.set_params(n_estimators=None)) == saved(unbounded)


@pytest.mark.parametrize("setting", [{"subsample": 1.0}, {"colsample_bynode": 0.5}, {"min_child_samples": 3}])
def test_refit_at_the_best_round_matches_if_the_regularization_is_set(setting):
    stopped = GBDTRegressor(n_estimators=1000, early_stopping_rounds=5, device="cpu", **setting)
    stopped.fit(*TRAIN, eval_set=[VALIDATION])
    refitted = GBDTRegressor(n_estimators=stopped.n_estimators_, device="cpu", **setting).fit(*TRAIN)
    assert stopped.n_estimators_ < 1000
    assert np.array_equal(stopped.predict(X), refitted.predict(X))
