import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit, cross_val_score

from gpugbdt import Dataset, cv

from ..helpers import classifier, flats, numbers, ranker, regressor


@pytest.mark.parametrize("splitter", [KFold(3), TimeSeriesSplit(2)])
def test_folds_score_as_separate_fits_do(device_name, splitter):
    X, y = flats(1200)
    X["shop"] = (np.arange(1200) % 350).astype(str)
    expected = cross_val_score(
        regressor(n_estimators=3), X, y, cv=splitter, scoring="neg_root_mean_squared_error"
    )
    result = cv(regressor(n_estimators=3, device=device_name), X, y, folds=splitter)
    assert_allclose(result.scores["rmse"][-1], -expected)
    assert result.best_score == pytest.approx(-expected.mean()) and result.std["rmse"].shape == (3,)


def test_numbered_folds_are_stratified_or_grouped():
    X, y = numbers(noise=1.0)
    labels, groups, shuffled = y > 4, np.arange(600) // 20, {"shuffle": True, "random_state": 0}

    def scores(**options):
        return cv(classifier(), Dataset(X, labels), **options).scores["log_loss"]

    assert_array_equal(scores(folds=3), scores(folds=StratifiedKFold(3, **shuffled)))
    assert_array_equal(scores(folds=3, stratified=False), scores(folds=KFold(3, **shuffled).split(X)))
    by_group = GroupKFold(3, **shuffled).split(X, groups=groups)
    assert_array_equal(scores(folds=3, stratified=False, groups=groups), scores(folds=by_group))


def test_early_stopping_follows_the_mean():
    X, y = numbers(noise=2.0)
    full = cv(regressor(n_estimators=40), X, y).mean["rmse"]
    result = cv(regressor(n_estimators=400, early_stopping_rounds=10), X, y)
    assert result.best_iteration == full.argmin() and result.best_score == pytest.approx(full.min())


def test_held_out_targets_do_not_leak_through_level_means():
    random = np.random.default_rng(0)
    X, y = pd.DataFrame({"pair": (np.arange(4000) // 2).astype(str)}), random.normal(size=4000)
    assert cv(regressor(), X, y).best_score > 0.98 * y.std()


def test_rows_without_weight_keep_their_numbers():
    X, y = numbers(noise=1.0)
    kept, folds = np.arange(600) % 3 > 0, [(np.arange(300), np.arange(300, 600))]
    without = cv(regressor(), X[kept], y[kept], folds=[(np.arange(200), np.arange(200, 400))])
    assert cv(regressor(), X, y, kept, folds=folds).best_score == without.best_score


def test_queries_stay_whole():
    X, y = numbers()
    grades, qid = np.digitize(y, [2, 4]), np.arange(600) % 30
    assert cv(ranker(), X, grades, qid=qid).best_score > 0.9
    with (
        pytest.raises(ValueError, match="query that it also trains on"),
        pytest.warns(UserWarning, match="groups"),
    ):
        cv(ranker(), X, grades, qid=qid, folds=KFold(2))


@pytest.mark.parametrize(
    "folds", ["5", 2.0, 1, [], [(1, 2)], [([0, 1], [600])], [([0, 1], [])], np.arange(600) % 3]
)
def test_bad_folds_are_named(folds):
    with pytest.raises(ValueError, match=r"folds (must|gave)|A split in folds has no rows"):
        cv(regressor(), *numbers(), folds=folds)


def test_the_result_settles_the_estimator_that_was_validated():
    X, y = numbers(noise=1.0)
    model = regressor(objective="huber", n_estimators=None)
    result = cv(model, X, y)
    assert model.set_params(**result.parameters).fit(X, y).parameters_ == result.parameters
