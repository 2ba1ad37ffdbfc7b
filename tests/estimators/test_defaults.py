import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpugbdt import GBDTClassifier, GBDTRanker, GBDTRegressor

from ..helpers import numbers, relative_error, saved


def test_thirty_rows_are_enough_to_learn():
    (X, y), (new_X, new_y) = numbers(30), numbers(seed=1)
    assert GBDTRegressor(device="cpu").fit(X, y).score(new_X, new_y) > 0.8
    assert GBDTClassifier(device="cpu").fit(X, X[:, 0] > 0.5).score(new_X, new_X[:, 0] > 0.5) > 0.9


@pytest.mark.parametrize("n_rows", [2, 3, 6])
def test_the_smallest_tables_fit(n_rows):
    X, y = numbers(n_rows)
    labels = np.arange(n_rows) % 3
    assert GBDTRegressor(device="cpu").fit(X[:1], y[:1]).predict(X) == pytest.approx(y[0])
    assert GBDTClassifier(device="cpu").fit(X, labels).predict_proba(X).sum(axis=1) == pytest.approx(1)
    assert GBDTRanker(device="cpu").fit(X, labels, qid=np.zeros(n_rows)).predict(X).shape == (n_rows,)


def test_noise_gets_a_small_model_and_a_clean_signal_a_large_one():
    X, _ = numbers(3000)
    noisy = GBDTRegressor(device="cpu").fit(X, np.random.default_rng(0).normal(size=3000))
    clean = GBDTRegressor(device="cpu").fit(X, np.sin(6 * X[:, :3].prod(axis=1)))
    assert noisy.predict(X).std() < 0.2
    assert clean.n_estimators_ > 5 * noisy.n_estimators_ and clean.parameters_["max_depth"] == 6


def test_the_resolved_parameters_give_the_same_trees():
    X, y = numbers(noise=0.5)
    frame = pd.DataFrame(X).assign(shop=(np.arange(600) % 60).astype(str))
    model = GBDTRegressor(device="cpu", objective="huber").fit(frame, y)
    assert model.n_estimators is None and None not in model.parameters_.values()
    again = GBDTRegressor(device="cpu", objective="huber", **model.parameters_).fit(frame, y)
    assert_array_equal(again.model_.trees.nodes, model.model_.trees.nodes)
    model.set_params(warm_start=True, n_estimators=model.n_estimators_ + 5).fit(frame, y)
    assert_array_equal(
        again.set_params(n_estimators=model.n_estimators).fit(frame, y).predict(frame), model.predict(frame)
    )


def test_what_the_user_sets_is_kept():
    given = {"learning_rate": 0.07, "max_depth": 5, "subsample": 1.0, "min_child_samples": 2}
    assert GBDTRegressor(device="cpu", **given).fit(*numbers(noise=2.0)).parameters_.items() >= given.items()


def test_an_evaluation_set_does_not_steer_the_defaults():
    X, y = numbers(noise=1.0)
    watched = GBDTRegressor(device="cpu").fit(X, y, eval_set=[numbers(seed=1)])
    assert_array_equal(watched.predict(X), GBDTRegressor(device="cpu").fit(X, y).predict(X))


@pytest.mark.parametrize("n_estimators", [None, 100])
def test_the_unit_of_weights_and_counts_does_not_stop_learning(n_estimators):
    X, y = numbers()
    model = GBDTRegressor(device="cpu", n_estimators=n_estimators)
    assert relative_error(model.fit(X, y, np.full(600, 1e-8)).predict(X), y) < 0.1
    assert relative_error(model.set_params(objective="poisson").fit(X, y * 1e-9).predict(X), y * 1e-9) < 0.2


@pytest.mark.gpu
def test_both_devices_tune_alike():
    X, y = numbers(40, 2, noise=3.0)
    assert saved(GBDTRegressor(device="cuda").fit(X, y)) == saved(GBDTRegressor(device="cpu").fit(X, y))
