import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble

from gpugbdt import Dataset, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor

from ..helpers import flats, numbers, saved


@pytest.mark.parametrize("max_bin", [0, 255])
def test_a_forest_is_as_accurate_as_scikit_learns(max_bin):
    (X, y), (new_X, new_y) = numbers(2000, 9, noise=1.0), numbers(4000, 9, seed=1, noise=1.0)
    ours = RandomForestRegressor(n_estimators=40, oob_score=True, max_bin=max_bin).fit(X, y)
    peer = ensemble.RandomForestRegressor(40, oob_score=True, random_state=0).fit(X, y)
    assert ours.score(new_X, new_y) == pytest.approx(peer.score(new_X, new_y), abs=0.01)
    assert ours.oob_score_ == pytest.approx(peer.oob_score_, abs=0.015)
    assert_allclose(ours.feature_importances_, peer.feature_importances_, atol=0.02)
    ours = RandomForestClassifier(n_estimators=40, oob_score=True, max_bin=max_bin).fit(X, y > 2)
    peer = ensemble.RandomForestClassifier(40, oob_score=True, random_state=0).fit(X, y > 2)
    assert ours.score(new_X, new_y > 2) == pytest.approx(peer.score(new_X, new_y > 2), abs=0.015)
    assert ours.oob_score_ == pytest.approx(peer.oob_score_, abs=0.02)


def test_without_randomness_a_forest_is_its_tree():
    X, y = flats()
    forest = RandomForestRegressor(n_estimators=2, bootstrap=False, max_depth=5).fit(X, y)
    assert_array_equal(forest.predict(X), DecisionTreeRegressor(max_depth=5).fit(X, y).predict(X))


def test_each_tree_draws_its_own_rows_and_columns():
    X, y = numbers(1000, 9, noise=1.0)
    trees = RandomForestRegressor(n_estimators=60, colsample_bynode=0.1).fit(X, y).model_.trees
    assert_array_equal(trees.nodes["cover"][trees.roots], 1000)
    assert (trees.nodes["left"] == 0).sum() / 60 == pytest.approx(632, rel=0.01)
    assert len(set(trees.nodes["feature"][trees.roots])) == 9


def test_out_of_bag_predictions_have_not_seen_their_rows():
    X, noise = numbers()[0], np.random.default_rng(0).normal(size=600)
    weights = np.arange(600) % 10 > 0
    model = RandomForestRegressor(n_estimators=30, oob_score=True).fit(X, noise, weights)
    assert model.oob_score_ < 0.02 and model.score(X, noise, weights) > 0.7
    assert_array_equal(np.isnan(model.oob_prediction_), ~weights)
    assert not hasattr(model.set_params(oob_score=False).fit(X, noise), "oob_score_")


@pytest.mark.parametrize("max_bin", [0, 64])
def test_threads_and_containers_do_not_change_the_model(max_bin):
    X, y = numbers()
    X[X < 0.3] = 0
    model = RandomForestClassifier(n_estimators=9, max_bin=max_bin, oob_score=True, n_jobs=1)
    expected = saved(model.fit(X, y > 2))
    assert saved(model.set_params(n_jobs=4).fit(sparse.csr_array(X), y > 2)) == expected
    assert saved(model.set_params(random_state=1).fit(X, y > 2)) != expected


def test_constant_columns_do_not_use_up_a_nodes_draw():
    X = np.c_[np.zeros((200, 50)), np.arange(200)]
    assert (
        RandomForestClassifier(n_estimators=1, bootstrap=False).fit(X, X[:, -1] % 3).score(X, X[:, -1] % 3)
        == 1
    )
    assert RandomForestRegressor(max_bin=9).fit(X[:, :50], np.ones(200)).predict(X[:1, :50]) == 1


@pytest.mark.gpu
def test_the_gpu_predicts_the_same_bits():
    import cupy

    X, y = numbers(noise=1.0)
    model = RandomForestRegressor(n_estimators=5).fit(X, np.c_[y, -y])
    assert_array_equal(model.predict(cupy.asarray(X)).get(), model.predict(X))


def test_a_datasets_base_margin_is_refused_in_prediction_too():
    X, y = numbers()
    with pytest.raises(ValueError, match="cannot use base_margin"):
        RandomForestRegressor(n_estimators=2).fit(X, y).predict(Dataset(X, y, base_margin=y))
