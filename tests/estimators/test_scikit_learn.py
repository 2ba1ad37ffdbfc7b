import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpugbdt

from ..helpers import classifier, flats, numbers, ranker, regressor


def excepted(estimator):
    if "DecisionTree" in type(estimator).__name__:
        return {}
    reason = "Sampling, bins and held-out rows count rows, not weights; test_controls.py has what does hold."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


ESTIMATORS = [
    gpugbdt.GBDTClassifier(device="cpu"),
    gpugbdt.GBDTRegressor(device="cpu"),
    gpugbdt.DecisionTreeClassifier(),
    gpugbdt.DecisionTreeClassifier(algorithm="c4.5"),
    gpugbdt.DecisionTreeRegressor(),
    gpugbdt.RandomForestClassifier(n_estimators=10),
    gpugbdt.RandomForestRegressor(n_estimators=10),
]


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=excepted)
def test_check_estimator(estimator, check):
    check(estimator)


def test_a_pipeline_can_be_searched():
    X, y = flats()
    pipeline = make_pipeline(FunctionTransformer(), regressor())
    search = GridSearchCV(pipeline, {"gbdtregressor__learning_rate": [0.001, 0.3]}, cv=2).fit(X, y)
    assert search.best_params_ == {"gbdtregressor__learning_rate": 0.3} and search.score(X, y) > 0.99


def test_a_clone_has_the_parameters_and_not_the_fit():
    X, y = flats()
    model = ranker(monotone_constraints={"area": 1}).fit(X, y > 2, qid=X["city"])
    assert clone(model).get_params() == model.get_params() and not hasattr(clone(model), "n_features_in_")


def test_stages_are_the_shorter_models():
    X, y = flats()
    labels = np.digitize(y, [0, 4])
    model = classifier(n_estimators=4).fit(X, labels)
    stages = list(zip(model.staged_predict(X), model.staged_predict_proba(X), strict=True))
    assert len(stages) == 4
    for rounds, (predicted, probabilities) in enumerate(stages, 1):
        shorter = classifier(n_estimators=rounds).fit(X, labels)
        assert_array_equal(predicted, shorter.predict(X))
        assert_array_equal(probabilities, shorter.predict_proba(X))


def test_apply_names_the_leaves_whose_values_make_the_prediction():
    X, y = numbers()
    model = regressor().fit(X, y)
    nodes = model.model_.trees.nodes[model.apply(X) + model.model_.trees.roots]
    assert not nodes["left"].any()
    assert_allclose(nodes["value"].sum(axis=1) + y.mean(), model.predict(X))


def test_importances():
    X = np.array([[0, 0, 5], [0, 1, 5], [1, 0, 5], [1, 1, 5]])
    model = regressor(n_estimators=1, reg_lambda=0).fit(X, [0, 2, 10, 12])
    assert model.importances("gain") == pytest.approx([100, 4, 0])
    assert model.importances("cover").tolist() == [4, 4, 0] and model.importances("count").tolist() == [
        1,
        2,
        0,
    ]
    assert model.feature_importances_ == pytest.approx([100 / 104, 4 / 104, 0])


@pytest.mark.parametrize(
    "pair",
    [
        ["a", "b"],
        [1.5, 2.5],
        [b"a", b"b"],
        [1, "a"],
        [(1, 2), (3, 4)],
        np.array([1, 2], object),
        np.array([0, 9], "M8[ns]"),
    ],
)
def test_score_takes_every_kind_of_label(pair):
    X, labels = np.arange(40)[:, None] % 2, pd.Series(pair)
    model = classifier().fit(X, labels[X[:, 0]])
    assert model.score(X[:4], labels[[0, 1, 0, 0]]) == 0.75
    assert model.score(X[:4], labels[[0, 1, 0, 0]], [0, 1, 2, 5]) == 3 / 8


def test_score_counts_a_new_label_as_wrong_and_refuses_another_kind():
    X = np.arange(40)[:, None] % 2
    model = classifier().fit(X, X[:, 0])
    assert model.score(X[:2], [0, 7]) == 0.5
    for labels, message in ((["0", "1"], "kind of the classes"), ([0, None], "missing"), ([0], "shape")):
        with pytest.raises(ValueError, match=message):
            model.score(X[:2], labels)
