"""Internal holdouts do not leak, follow ``cv`` and ``groups``, and are not ruled by one row or output."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit

import gpugbdt
from gpugbdt import Dataset, DecisionTreeClassifier, GBDTClassifier, GBDTRanker, GBDTRegressor

from ..helpers import numbers, regressor, saved
from .test_workers import assert_same_shared, stretches

pytestmark = pytest.mark.filterwarnings("ignore:.*like free text or an ID")


def make_noisy_labels(row_count, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(row_count, 6))).add_prefix("x")
    return X, (X["x0"] + random.logistic(size=row_count) > 0).to_numpy()


def make_repeated_entities(noise=0.0):
    X, y = make_noisy_labels(500, seed=0)
    entities = np.repeat(np.arange(500), 4)
    jitter = noise * np.random.default_rng(1).normal(size=(len(entities), 6))
    return X.iloc[entities].reset_index(drop=True) + jitter, y[entities], entities


@pytest.mark.parametrize("noise", [0.0, 0.01])
@pytest.mark.parametrize(
    ("parameters", "id_column"),
    [({}, None), ({}, "row"), ({}, "entity"), ({"early_stopping_rounds": 20}, None)],
)
def test_repeated_entities_do_not_overfit(noise, parameters, id_column):
    X, y, entities = make_repeated_entities(noise)
    X_test, y_test = make_noisy_labels(4000, seed=2)
    baseline = GBDTClassifier(device="cpu").fit(X[::4], y[::4]).predict_proba(X_test)
    if id_column:
        X["id"] = (entities if id_column == "entity" else np.arange(len(X))).astype(str)
        X_test["id"] = "new"
    predicted = GBDTClassifier(device="cpu", **parameters).fit(X, y).predict_proba(X_test)
    assert metrics.log_loss(y_test, predicted) < 1.05 * metrics.log_loss(y_test, baseline)


def test_an_entity_id_does_not_leak_into_a_fixed_round_fit():
    X, y, entities = make_repeated_entities()
    model = GBDTClassifier(n_estimators=5, device="cpu").fit(X.assign(id=entities.astype(str)), y)
    assert model.feature_importances_[-1] < 0.1


def test_cross_validation_and_pruning_keep_copies_together():
    X, y, _ = make_repeated_entities()
    assert gpugbdt.cv(GBDTClassifier(n_estimators=40, device="cpu"), X, y).best_score > 0.55
    assert len(DecisionTreeClassifier(ccp_alpha="cv").fit(X, y).model_.trees.nodes) < 40


def test_copied_queries_are_held_out_together():
    random = np.random.default_rng(0)
    X, grades = np.tile(random.normal(size=(600, 5)), (3, 1)), np.tile(random.integers(4, size=600), 3)
    model = GBDTRanker(n_estimators=40, early_stopping_rounds=40, validation_fraction=0.3, device="cpu")
    assert model.fit(X, grades, qid=np.arange(1800) // 20).best_score_ < 0.75  # the grades are pure noise


def record_training_rows(seen_targets):
    def objective(y, margin):
        seen_targets.add(frozenset(y.astype(int).tolist()))
        return margin - y, np.ones_like(y)

    return objective


@pytest.mark.parametrize("parameters", [{}, {"early_stopping_rounds": 3}, {"cv": GroupKFold(3)}, {"cv": 4}])
def test_no_holdout_divides_a_group(parameters):
    X, _ = numbers(200)
    groups = np.array(list("abcdefghij"))[np.arange(200) % 10]
    training_sets = set()
    model = GBDTRegressor(objective=record_training_rows(training_sets), eval_metric="rmse", **parameters)
    model.fit(X, np.arange(200.0), groups=groups)
    assert min(map(len, training_sets)) < 200
    for rows in training_sets:
        assert len(rows) == 20 * len(set(groups[list(rows)]))


@pytest.mark.parametrize(
    ("parameters", "expected_sizes"), [({}, {50, 100, 150, 200}), ({"early_stopping_rounds": 3}, {150})]
)
def test_a_time_series_splitter_decides_the_holdouts(parameters, expected_sizes):
    training_sets = set()
    objective = record_training_rows(training_sets)
    model = GBDTRegressor(objective=objective, eval_metric="rmse", cv=TimeSeriesSplit(3), **parameters)
    model.fit(numbers(200)[0], np.arange(200.0))
    assert training_sets == {frozenset(range(size)) for size in expected_sizes}


@pytest.mark.parametrize("structure", ["groups", "cv"])
def test_target_encodings_follow_the_structure(structure):
    random = np.random.default_rng(0)
    days = np.arange(1200) // 2
    X = pd.DataFrame({"day": pd.Categorical(days), "x": random.normal(size=1200)})
    y = random.normal(size=600)[days] + 0.1 * random.normal(size=1200)
    assert regressor(n_estimators=2).fit(X, y).feature_importances_[0] > 0.8
    if structure == "groups":
        model = regressor(n_estimators=2).fit(X, y, groups=days)
    else:
        model = regressor(n_estimators=2, cv=KFold(4)).fit(X, y)
    assert model.feature_importances_[0] == 0


@pytest.mark.parametrize(
    ("parameters", "groups", "message"),
    [
        ({"cv": "time"}, None, "cv must be"),
        ({"cv": LeaveOneOut()}, None, "more than 100 splits"),
        ({"cv": [([0, 1], [1, 2])]}, None, "also trains on"),
        ({"cv": GroupKFold()}, None, "groups"),
        ({}, np.zeros(5), "groups has the shape"),
        ({}, np.full(600, np.nan), "groups contains NaN"),
    ],
)
def test_invalid_structure_is_an_error(parameters, groups, message):
    with pytest.raises(ValueError, match=message):
        GBDTRegressor(**parameters).fit(*numbers(), groups=groups)


def test_a_model_with_a_splitter_is_saved(tmp_path):
    X, y = numbers()
    model = GBDTRegressor(cv=TimeSeriesSplit(2), device="cpu").fit(X, y)
    model.save_model(tmp_path / "model.gbdt")
    assert (gpugbdt.load_model(tmp_path / "model.gbdt").predict(X) == model.predict(X)).all()


@pytest.mark.parametrize("parameters", [{}, {"early_stopping_rounds": 20}, {"objective": "poisson"}])
@pytest.mark.parametrize("outlier_row", [0, 1, 2])
def test_one_outlier_does_not_decide_the_rounds(parameters, outlier_row):
    X, y = numbers(3000, noise=0.1)
    y += 1
    corrupted = np.where(np.arange(len(y)) == outlier_row, 1000 * y, y)
    model = GBDTRegressor(device="cpu", **parameters)
    expected_round_count = model.fit(X, y).n_estimators_
    assert model.fit(X, corrupted).n_estimators_ > 0.5 * expected_round_count


@pytest.mark.parametrize("parameters", [{}, {"early_stopping_rounds": 20}])
def test_a_small_output_is_learned_beside_large_noise(parameters):
    X, y = numbers()
    Y = np.column_stack([1e5 * np.random.default_rng(1).normal(size=len(y)), y])
    predicted = GBDTRegressor(device="cpu", **parameters).fit(X, Y).predict(X)
    assert metrics.r2_score(y, predicted[:, 1]) > 0.95


def test_cross_validation_scores_the_parameters_that_fit_chooses():
    X, y = make_noisy_labels(700, seed=3)
    model = GBDTClassifier(device="cpu")
    result = gpugbdt.cv(model, X, y)
    assert result.parameters == model.fit(X, y).parameters_


@pytest.mark.parametrize("structure", ["copies", "groups", "cv"])
def test_every_device_worker_count_and_batch_size_gives_one_model(device_name, structure):
    X, y, entities = make_repeated_entities(noise=0.01)
    X, y, entities = X[:800].assign(store=(entities[:800] % 45).astype(str)), y[:800], entities[:800]
    extras = {"groups": entities % 70} if structure == "groups" else {}
    splitter = TimeSeriesSplit(2) if structure == "cv" else None
    model = GBDTClassifier(n_estimators=3, early_stopping_rounds=2, max_depth=3, cv=splitter, device="cpu")
    expected = assert_same_shared(model, stretches(800, length=70), X, y, device_name, **extras)

    def make_batches():
        for rows in (slice(333), slice(333, None)):
            yield {"X": X[rows], "y": y[rows]} | {name: values[rows] for name, values in extras.items()}

    assert saved(model.set_params(device=device_name).fit(Dataset.from_batches(make_batches))) == saved(
        expected
    )
