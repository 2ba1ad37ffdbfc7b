import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree as theirs

from gpugbdt import DecisionTreeClassifier, DecisionTreeRegressor
from gpugbdt.model.trees import is_leaf

from ..helpers import flats, numbers, relative_error
from .test_textbook import table

ALGORITHMS = ["cart", "id3", "c4.5"]


def pair(criterion, least, **common):
    common["random_state"] = 0
    if criterion == "squared_error":
        return DecisionTreeRegressor(min_child_samples=least, **common), theirs.DecisionTreeRegressor(
            min_samples_leaf=least, **common
        )
    common["criterion"] = criterion
    return DecisionTreeClassifier(min_child_samples=least, **common), theirs.DecisionTreeClassifier(
        min_samples_leaf=least, **common
    )


def tieless(criterion, n_rows, seed, n_outputs=1, missing=False):
    """Random weights leave no ties, apart from splits that part the rows alike."""
    X, y = numbers(n_rows, seed=seed, noise=1.0)
    random, X = np.random.default_rng(seed), X.astype(np.float32)
    X[:, 2] = (X[:, 2] * 9).round()
    X[random.random(X.shape) < 0.2 * missing] = np.nan
    y = (
        np.digitize(y, [1, 3])
        if criterion != "squared_error"
        else y
        if n_outputs == 1
        else np.c_[y, np.sin(y)]
    )
    return X, y, random.uniform(0.5, 2, n_rows)


CRITERIA = st.sampled_from(["gini", "entropy", "squared_error"])


@given(
    CRITERIA,
    st.sampled_from([30, 97, 700, 5000]),
    st.sampled_from([1, 9]),
    st.integers(1, 2),
    st.booleans(),
    st.integers(0, 99),
)
def test_cart_agrees_with_scikit_learn(criterion, n_rows, least, n_outputs, missing, seed):
    X, y, weights = tieless(criterion, n_rows, seed, n_outputs, missing)
    ours, peer = (model.fit(X, y, weights) for model in pair(criterion, least, max_depth=4))
    method = "predict" if criterion == "squared_error" else "predict_proba"
    assert_allclose(getattr(ours, method)(X), getattr(peer, method)(X), atol=1e-12)
    assert ours.model_.trees.nodes["threshold"][0] == pytest.approx(peer.tree_.threshold[0])


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_pruning_agrees_with_scikit_learn(criterion):
    data = tieless(criterion, 500, 0)
    ours, peer = pair(criterion, 8)
    path, expected = (model.cost_complexity_pruning_path(*data) for model in (ours, peer))
    # By rounding, scikit-learn sometimes splits a pure node, which adds steps of no size.
    n_steps = (expected.ccp_alphas > 1e-12).sum()
    assert_allclose(path.ccp_alphas[1:], expected.ccp_alphas[-n_steps:])
    assert_allclose(path.impurities, expected.impurities[-n_steps - 1 :])
    for model in (ours, peer):
        model.set_params(ccp_alpha=path.ccp_alphas[-9:-7].mean()).fit(*data)
    assert (ours.get_n_leaves(), ours.get_depth()) == (peer.get_n_leaves(), peer.get_depth())
    assert_allclose(ours.feature_importances_, peer.feature_importances_)
    ours.set_params(ccp_alpha=0, max_leaves=11).fit(*data)
    assert_allclose(
        ours.predict(data[0]), peer.set_params(ccp_alpha=0, max_leaf_nodes=11).fit(*data).predict(data[0])
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_step_of_the_path_is_the_cheapest_subtree(algorithm):
    X, y = table("soybean")
    model = DecisionTreeClassifier(algorithm=algorithm)
    path, full = model.cost_complexity_pruning_path(X, y), model.fit(X, y).model_.trees.nodes

    def cheapest(index, alpha):
        node = full[index]
        as_leaf = node["value"] / len(y) + alpha
        if not node["left"]:
            return as_leaf if is_leaf(node) else 0.0
        below = cheapest(node["left"], alpha) + cheapest(node["left"] + 1, alpha)
        return below if node["flags"] & 1 else min(as_leaf, below)

    assert path.n_leaves[0] == model.get_n_leaves() and path.n_leaves[-1] == 1
    for alpha, loss, n_leaves in list(zip(path.ccp_alphas, path.impurities, path.n_leaves, strict=True))[
        1::4
    ]:
        nodes = model.set_params(ccp_alpha=alpha).fit(X, y).model_.trees.nodes
        assert model.get_n_leaves() == n_leaves
        assert nodes["value"][is_leaf(nodes)].sum() / len(y) == pytest.approx(loss)
        assert loss + alpha * n_leaves == pytest.approx(cheapest(0, alpha))


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "regression"])
def test_cross_validation_prunes_the_noise_away(algorithm):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.choice(list("abc"), (1500, 6)))
    y = ((X[0] == "a") & (X[1] == "b")) ^ (random.random(1500) < 0.2)
    model = (
        DecisionTreeRegressor()
        if algorithm == "regression"
        else DecisionTreeClassifier(algorithm=algorithm, confidence=None)
    )
    assert model.fit(X, y).get_n_leaves() > 50
    assert 3 <= model.set_params(ccp_alpha="cv").fit(X, y).get_n_leaves() <= 7
    chosen = model.predict(X)
    assert_array_equal(model.set_params(ccp_alpha=model.ccp_alpha_).fit(X, y).predict(X), chosen)


@given(st.integers(0, 999), st.sampled_from([12, 300]), st.booleans())
def test_cart_finds_the_best_set_of_levels(seed, n_rows, binary):
    random = np.random.default_rng(seed)
    codes = random.integers(0, 6, n_rows)
    y = random.normal(size=6)[codes] + random.normal(size=n_rows)
    y = (y > np.median(y)) * 1.0 if binary else y
    X = pd.DataFrame({"level": np.array([None, *"abcde"])[codes]})
    model = (DecisionTreeClassifier if binary else DecisionTreeRegressor)(max_depth=1).fit(X, y)
    sides = (
        np.isin(codes, chosen) for size in (1, 2, 3) for chosen in itertools.combinations(range(6), size)
    )
    least = min(sum(y[side].var() * side.sum() for side in (left, ~left) if side.any()) for left in sides)
    assert ((y - (model.predict_proba(X)[:, 1] if binary else model.predict(X))) ** 2).sum() == pytest.approx(
        least
    )


def test_exact_thresholds_tell_any_two_values_apart():
    values = np.array([-np.inf, -1e308, 0, 5e-324, 1.8e9, np.nextafter(1.8e9, 2e9), 1e308, np.inf, np.nan])[
        :, None
    ]
    assert_array_equal(
        DecisionTreeRegressor().fit(values, 1e12 + np.arange(9)).predict(values), 1e12 + np.arange(9)
    )
    X, y = np.repeat(values[:-1], 9, axis=0), np.repeat(np.arange(8), 9)
    assert DecisionTreeClassifier(algorithm="c4.5").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("algorithm", ["cart", "id3"])
def test_a_split_that_gains_nothing_may_lead_on(algorithm):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], bool)
    model = DecisionTreeClassifier(algorithm=algorithm)
    assert model.fit(X, [0, 1, 1, 0]).score(X, [0, 1, 1, 0]) == 1
    assert model.set_params(min_gain=0.01).fit(X, [0, 1, 1, 0]).get_n_leaves() == 1


def test_id3_stops_at_its_threshold_and_answers_with_the_majority():
    X, y = table("weather_nominal")
    assert [
        DecisionTreeClassifier(algorithm="id3", min_gain=g).fit(X, y).get_n_leaves() for g in (0.24, 0.25)
    ] == [5, 1]
    model = DecisionTreeClassifier(algorithm="id3").fit(X[["outlook"]], y)
    asked = pd.DataFrame({"outlook": ["sunny", "foggy", None]})
    assert model.predict(asked).tolist() == ["no", "yes", "yes"]
    assert_allclose(model.predict_proba(asked)[:, 1], [2 / 5, 9 / 14, 9 / 14])


def test_c45_blends_the_branches_of_a_missing_value():
    X, y = table("weather_nominal")
    asked = X[:1].assign(outlook=None)  # high humidity says no under sunny, and no wind says yes under rainy
    assert_allclose(
        DecisionTreeClassifier(algorithm="c4.5").fit(X, y).predict_proba(asked), [[5 / 14, 9 / 14]]
    )


def test_a_column_that_id3_cannot_use_is_named():
    X, y = flats()
    with pytest.raises(ValueError, match=r"'area' holds numbers.*categorical_features"):
        DecisionTreeClassifier(algorithm="id3").fit(X, y > 0)
    with pytest.raises(ValueError, match="'area' has 600 levels"):
        DecisionTreeClassifier(algorithm="id3", categorical_features=["area"]).fit(X, y > 0)


def test_a_very_deep_cart_tree():
    X, y = np.arange(4000.0)[:, None], np.arange(4000) % 2
    model = DecisionTreeClassifier(ccp_alpha=1e-9).fit(X, y)
    assert model.get_depth() == 3999 and model.score(X, y) == 1 and len(model.export_rules()) == 4000


def test_a_very_deep_c45_tree():
    X, y = np.arange(33_000.0)[:, None], np.arange(33_000) // 30 % 2
    model = DecisionTreeClassifier(algorithm="c4.5", subtree_raising=False).fit(X, y)
    assert model.get_depth() > 1000 and model.score(X, y) == 1


def test_many_levels_are_learnt():
    shop = np.random.default_rng(0).integers(0, 400, 20_000)
    X = pd.DataFrame({"shop": shop.astype(str)})
    assert relative_error(DecisionTreeRegressor().fit(X, shop % 2).predict(X), shop % 2) < 0.05


@pytest.mark.parametrize(
    ("name", "value"),
    [("algorithm", "c5"), ("criterion", "mse"), ("ccp_alpha", "auto"), ("confidence", 0.9), ("min_gain", -1)],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        DecisionTreeClassifier(**{name: value}).fit(*table("loan"))


@pytest.mark.gpu
@pytest.mark.parametrize("algorithm", ["cart", "c4.5"])
def test_the_gpu_predicts_the_same_bits(algorithm):
    import cupy

    X, y, _ = tieless("gini", 500, 0, missing=True)
    model = DecisionTreeClassifier(algorithm=algorithm).fit(cupy.asarray(X), y)
    assert_array_equal(model.predict_proba(cupy.asarray(X)).get(), model.predict_proba(X))


def test_a_leaf_has_its_share_of_the_weight():
    X, y, weights = tieless("squared_error", 500, 0)
    ours, peer = (
        model.fit(X, y, weights) for model in pair("squared_error", 1, min_weight_fraction_leaf=0.07)
    )
    assert_allclose(ours.predict(X), peer.predict(X))


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
@pytest.mark.parametrize(("heavy", "unit"), [(1e7, 1.0), (1e11, 1.0), (1.0, 1e-29), (1.0, 1e29)])
def test_extreme_weights_do_not_hide_an_obvious_split(criterion, heavy, unit):
    X, _ = numbers(300)
    y, model = X[:, 2] > 0.3, pair(criterion, 1, max_depth=1)[0]
    for row in range(8):
        assert model.fit(X, y, unit * np.where(np.arange(300) == row, heavy, 1 + X[:, 0])).score(
            X, y
        ) == pytest.approx(1)
