import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ..helpers import classifier, flats, numbers, regressor, relative_error, saved

OBJECTIVES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


def paths(tree, index=0, used=frozenset()):
    """The features on the way to each leaf."""
    node = tree[index]
    if not node["left"]:
        return [used]
    return [
        path for side in (0, 1) for path in paths(tree, node["left"] + side, used | {int(node["feature"])})
    ]


@given(st.sampled_from(OBJECTIVES), st.sampled_from([-1, 1]), st.sampled_from([0, 9]), st.integers(0, 99))
def test_monotone_holds_against_the_data(objective, direction, max_leaves, seed):
    X, y = numbers(seed=seed, noise=1.0)
    y = np.exp(0.3 * (direction * y + np.sin(14 * X[:, 0])))
    X[::9, 0] = np.nan
    model = regressor(
        objective=objective, monotone_constraints={0: direction}, max_leaves=max_leaves, subsample=0.8
    )
    grid = np.repeat(X[:20], 80, axis=0)
    grid[:, 0] = np.tile(np.linspace(-0.1, 1.1, 80), 20)
    curves = direction * model.fit(X, y).predict(grid).reshape(20, 80)
    assert np.diff(curves).min() >= 0
    assert (curves[:, -1] > curves[:, 0]).mean() > 0.8


def test_constraints_by_name_equal_those_by_position():
    X, y = flats()
    by_name = regressor(monotone_constraints={"area": -1}, interaction_constraints=[["city"], ["area"]])
    by_place = regressor(monotone_constraints=np.array([0, -1]), interaction_constraints=[[0], [1]])
    assert_array_equal(by_name.fit(X, y).predict(X), by_place.fit(X, y).predict(X))


@pytest.mark.parametrize("n_columns", [6, 80])
def test_a_branch_stays_within_one_interaction_group(n_columns):
    X, _ = numbers(n_columns=n_columns)
    groups = [{0, 1}, {1, 2, 3}]
    trees = (
        regressor(interaction_constraints=groups).fit(X, X[:, :6].prod(axis=1) + X[:, -1] / 9).model_.trees
    )
    used = {path for tree in range(len(trees)) for path in paths(trees[tree])}
    assert all(len(path) == 1 or any(path <= group for group in groups) for path in used)
    assert {frozenset(group) for group in [*groups, {n_columns - 1}]} <= used


def test_sampling_takes_the_right_share_and_follows_the_seed():
    X, _ = numbers(4000, 10)
    y = X.sum(axis=1)
    model = regressor(subsample=0.25, colsample_bytree=0.3, max_depth=6).fit(X, y)
    trees = model.model_.trees
    assert_allclose(trees.nodes["cover"][trees.roots], 1000, rtol=0.1)
    used = [frozenset().union(*paths(trees[tree])) for tree in range(len(trees))]
    assert {len(each) for each in used} == {3} and len(set(used)) > 10
    assert saved(model) == saved(regressor(**model.get_params()).fit(X, y))
    assert not np.array_equal(model.predict(X), model.set_params(random_state=1).fit(X, y).predict(X))
    by_node = regressor(colsample_bynode=0.1, n_estimators=100, learning_rate=1e-6).fit(X, y).model_.trees
    assert len(set(by_node.nodes["feature"][by_node.roots])) == 10


def test_min_child_samples_counts_rows_whatever_their_weights():
    X, y = numbers(1500)
    model = regressor(min_child_samples=100, max_depth=0).fit(X, y, np.where(X[:, 0] > 0.97, 200.0, 1.0))
    assert min(np.unique(leaves, return_counts=True)[1].min() for leaves in model.apply(X).T) == 100


def test_class_weights_are_sample_weights():
    X, y = numbers(noise=1.0)
    labels = np.where(y > 4, "rare", "usual")
    by_class = classifier(class_weight={"rare": 3}).fit(X, labels).predict_proba(X)
    assert_array_equal(by_class, classifier().fit(X, labels, np.where(y > 4, 3, 1)).predict_proba(X))
    assert classifier(class_weight="balanced").fit(X, labels).model_.base == pytest.approx(0, abs=1e-12)


def test_a_weight_equals_repeated_rows_where_each_value_has_a_bin():
    X, y = numbers(200, noise=0.3)
    weights = np.arange(200) % 4
    weighted, repeated = (
        regressor().fit(X, y, weights),
        regressor().fit(X.repeat(weights, 0), y.repeat(weights)),
    )
    assert_allclose(weighted.predict(X[weights > 0]), repeated.predict(X[weights > 0]), atol=1e-5)


def test_rows_without_weight_leave_no_trace():
    X, y = flats()
    kept = np.arange(len(y)) % 3 == 0
    junk = X.assign(city=X["city"].where(kept, "Nowhere"), area=X["area"].where(kept, 99.0))
    with_junk = regressor(max_bin=16).fit(junk, np.where(kept, y, np.nan), kept)
    assert saved(with_junk) == saved(regressor(max_bin=16).fit(X[kept], y[kept]))


def test_a_warm_start_equals_one_long_fit(device_name):
    X, y = flats(900)
    X["shop"] = [f"s{row % 300}" for row in range(900)]
    labels, options = (
        np.digitize(y, [0, 4]),
        {"subsample": 0.7, "colsample_bynode": 0.7, "device": device_name},
    )
    model = classifier(n_estimators=3, warm_start=True, **options).fit(X, labels, eval_set=[(X, labels)])
    model.set_params(n_estimators=6).fit(X, labels, eval_set=[(X, labels)])
    assert saved(model) == saved(classifier(n_estimators=6, **options).fit(X, labels, eval_set=[(X, labels)]))


def test_a_warm_start_can_go_on_with_new_rows():
    (X, y), (new_X, new_y) = flats(), flats(seed=1)
    model = regressor(n_estimators=2, warm_start=True).fit(X, y).set_params(n_estimators=30).fit(new_X, new_y)
    assert relative_error(model.predict(X), y) < 0.05
    with pytest.raises(ValueError, match="at least the 30 rounds"):
        model.set_params(n_estimators=5).fit(X, y)


def test_callbacks_see_each_round_and_can_stop():
    seen = []

    def watch(state):
        seen.append((state.index, len(state.evals_result["validation_0"]["rmse"])))
        return state.index == 2

    X, y = numbers()
    assert regressor(callbacks=[watch]).fit(X, y, eval_set=[(X, y)]).n_estimators_ == 3
    assert seen == [(0, 1), (1, 2), (2, 3)]


def test_the_progress_bar_shows_only_when_asked_or_watched(capsys):
    X, y = numbers()
    regressor().fit(X, y)
    assert capsys.readouterr() == ("", "")
    regressor(verbose=True).fit(X, y, eval_set=[(X, y)])
    assert "20/20" in (shown := capsys.readouterr().err) and "rmse" in shown


def test_a_warm_start_that_only_does_harm_keeps_the_earlier_model():
    X, y = numbers(noise=2.0)
    model = (
        regressor(n_estimators=30, warm_start=True)
        .fit(X, y)
        .set_params(n_estimators=99, early_stopping_rounds=3)
    )
    assert model.fit(X, -y, eval_set=[numbers(seed=1)]).n_estimators_ == 30
