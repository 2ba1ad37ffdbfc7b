"""Examples 8.1 and 8.2 of Li Hang, Statistical Learning Methods, worked without the book's rounding."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone

from ..helpers import classifier, regressor

STUMP = {"max_depth": 1, "learning_rate": 1.0, "reg_lambda": 0.0, "min_child_weight": 0.0}


def test_boosted_stumps(device_name):
    X, y = np.arange(1.0, 11)[:, None], np.array([5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05])
    model = regressor(**STUMP, n_estimators=6, device=device_name).fit(X, y)
    stumps = model.model_.trees.nodes.reshape(6, 3).copy()
    stumps["value"][0] += model.model_.base  # the textbook starts from zero
    assert stumps["threshold"][:, 0].tolist() == [6.5, 3.5, 6.5, 4.5, 6.5, 2.5]
    assert_allclose(
        stumps["value"][:, 1], [6.236667, -0.513333, 0.146667, -0.160833, 0.071481, -0.150648], atol=1e-6
    )
    assert_allclose(stumps["value"][:, 2], [8.9125, 0.22, -0.22, 0.107222, -0.107222, 0.037662], atol=1e-6)
    errors = [((stage - y) ** 2).sum() for stage in model.staged_predict(X)]
    assert_allclose(errors, [1.930008, 0.800675, 0.478008, 0.305559, 0.228915, 0.172178], atol=1e-6)
    final = np.repeat([5.63, 5.818310, 6.551644, 6.819699, 8.950162], [2, 1, 1, 2, 4])
    assert_allclose(model.predict(X), final, atol=1e-6)


def test_adaboost_is_boosting_with_the_exponential_loss(device_name):
    x, y = np.arange(10.0), np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    stump = classifier(**STUMP, objective="exponential", n_estimators=1, device=device_name)

    def grow_root(start_margins, row_weights=None):
        """A warm start fits no intercept, so it starts from exactly these margins."""
        model = clone(stump).set_params(learning_rate=1e-300).fit(x[:, None], y)
        model.set_params(warm_start=True, n_estimators=2)
        return model.fit(x[:, None], y, row_weights, base_margin=start_margins).model_.trees[1][0]

    assert grow_root(np.zeros(10))["threshold"] == 2.5
    rounds = [
        (x < 2.5, 0.423649, [1 / 14, 1 / 14, 1 / 6, 1 / 14], 3),
        (x < 8.5, 0.649641, [1 / 22, 1 / 6, 7 / 66, 1 / 22], 3),
        (x > 5.5, 0.752039, [1 / 8, 11 / 108, 7 / 108, 1 / 8], 0),
    ]
    weights, margins = np.full(10, 0.1), np.zeros(10)
    for says_yes, alpha, next_weights, n_errors in rounds:
        votes = np.where(says_yes, 1, -1)
        # A stump's weight is the best constant for "is it right?".
        found = stump.fit(x[:, None], votes == y, weights).model_.base[0]
        assert_allclose(found, alpha, atol=1e-6)
        margins += found * votes
        # A row's hessian, which is the root's cover when only that row has weight, is its AdaBoost weight.
        covers = [grow_root(margins, 1e-30 + np.eye(10)[row])["cover"] for row in range(10)]
        weights = np.array(covers) / sum(covers)
        assert_allclose(weights, np.repeat(next_weights, [3, 3, 3, 1]), atol=1e-6)
        assert (np.sign(margins) != y).sum() == n_errors
    assert_allclose(margins, np.repeat([0.321252, -0.526046, 0.978031, -0.321252], [3, 3, 3, 1]), atol=1e-6)
