import copy
import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes

from gpugbdt import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor, load_model
from gpugbdt.export.float32_inference import infer_float32_sides
from gpugbdt.export.float32_thresholds import convert_thresholds

from ..helpers import classifier, numbers, regressor
from .cases import CASES, answers, beside_thresholds, fitted, id3, messy

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*register_random")  # a false alarm of Hypothesis's


@pytest.fixture
def exported(tmp_path):
    def load(model, name="model.json"):
        model.export_xgboost(tmp_path / name)
        return xgboost.Booster({"nthread": 1}, model_file=tmp_path / name)

    return load


def assert_same(booster, model, X, given=None):
    expected = answers(model, X)
    found = booster.inplace_predict(X if given is None else given).reshape(len(X), -1)
    np.testing.assert_allclose(found, expected[:, -found.shape[1] :], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
@pytest.mark.parametrize("case", CASES)
def test_frames_get_the_same_predictions(exported, case, name):
    model, (X, _) = fitted(case), messy()
    booster = exported(model, name)
    assert_same(booster, model, X)
    # Other categories in another order, in other rows.
    new = X.apply(lambda column: column.sample(200, random_state=len(column.name)).array)
    new["city"] = new["city"].cat.set_categories(["Oslo", "Bern", "Graz"])
    new["shop"] = new["shop"].cat.remove_unused_categories()
    assert_same(booster, model, new)
    matrix = xgboost.DMatrix(new, enable_categorical=True)
    np.testing.assert_array_equal(booster.predict(matrix), booster.inplace_predict(new))


@pytest.mark.parametrize("case", ["squared_error", "three classes", "cart", "forest"])
def test_arrays_hold_codes_and_any_other_code_is_unseen(exported, case):
    model, X = fitted(case), messy()[0].astype({"city": object, "shop": object, "floor": float})
    X.loc[::3, "city"], X.loc[::4, "shop"], X.loc[::5, "floor"] = "Rome", "shop new", 4
    codes = X.copy()
    for place in (1, 3):
        places = model.model_.schema.inputs[place].places | {"Rome": 77, "shop new": 900}
        codes[X.columns[place]] = X.iloc[:, place].map(places)
    assert_same(exported(model), model, X, codes.to_numpy(float))


@pytest.mark.parametrize("case", ["squared_error", "forest"])
def test_a_frames_unseen_levels_are_never_taken_for_others(exported, case):
    X = messy()[0].copy()
    for name, levels in {
        "city": ["", "A", "Berm", "Ber", "Berna", "Osln", "~"],
        "shop": ["shop 1 ", "shop", "zz"],
        "floor": [-7, -1, 1, 40, 10**12],
    }.items():
        X[name] = X[name].cat.add_categories(levels)
        X.loc[::2, name] = np.random.default_rng(0).choice(levels, len(X) // 2)
    try:
        assert_same(exported(fitted(case)), fitted(case), X)
    except xgboost.core.XGBoostError as error:
        assert "not in the training set" in str(error)
        assert xgboost.__version__ >= "3.3"


def test_id3_has_a_branch_for_each_level(exported):
    model, X = id3()
    assert_same(exported(model), model, X)


def test_levels_that_are_numbers_are_their_own_codes(exported):
    X = np.random.default_rng(0).choice([0, 2, 10, 11, 100, 90210], (500, 1)).astype(float)
    model = regressor(categorical_features=[0]).fit(X, X[:, 0] % 7)
    assert_same(exported(model), model, np.vstack([X, [[1], [5], [np.nan], [-3], [1e9]]]))


@pytest.mark.parametrize("level", [-1, 0.5, 10**9])
def test_a_level_that_cannot_be_a_code_is_refused(exported, level):
    X = np.array([[1], [2], [level]] * 20)
    with pytest.raises(ValueError, match=f"column 0 has the level {level}"):
        exported(regressor(categorical_features=[0]).fit(X, X[:, 0] == 2))


def test_a_split_of_missing_from_all_the_many_levels(exported):
    X = pd.DataFrame({"id": pd.Categorical([None] * 300 + [f"n{n}" for n in range(300)] * 2)})
    for sign in (1, -1):
        model = DecisionTreeRegressor(max_depth=1).fit(X, sign * X["id"].isna())
        assert_same(exported(model), model, X)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_names_in_any_script(exported, name):
    import polars

    levels = ["東京", "Zürich", "zebra", "Ωμέγα", "", "a\\b\n"]
    X = pd.DataFrame({'城市 "$"\\\n': pd.Categorical(levels * 20)})
    model = regressor().fit(X, np.arange(120) % 6)
    with pytest.warns(UserWarning, match="3.5 or later"):
        booster = exported(model, name)
    assert booster.feature_names == list(X.columns)
    assert_same(booster, model, polars.DataFrame({X.columns[0]: levels}, {X.columns[0]: polars.Enum(levels)}))
    assert_same(booster, model, X)


def test_a_name_that_json_would_change_needs_the_binary_form(exported):
    model = regressor().fit(pd.DataFrame({"a\x08": np.arange(20.0)}), np.arange(20))
    with pytest.raises(ValueError, match=r"\.ubj"):
        exported(model)
    assert exported(model, "model.ubj").feature_names == ["a\x08"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("make", [regressor, lambda: RandomForestRegressor(n_estimators=3, random_state=0)])
def test_float32_values_on_and_beside_thresholds(exported, make, dtype):
    X, y = numbers(noise=0.3)
    X = ((X - 0.4) * [1, 1e-20, 1e4, 1e12 if dtype == np.float32 else 1]).astype(dtype)
    model = make().fit(X, y)
    assert_same(exported(model), model, beside_thresholds(model, X, np.float32))


@pytest.mark.parametrize("unit", [0.1, 0.001, 1, 1e6])
def test_decimals_on_thresholds_go_the_way_that_they_do_in_float64(exported, unit):
    random = np.random.default_rng(0)
    X, new = (np.round(random.integers(-300, 300, (n, 2)) * unit, 3) for n in (200, 5000))
    model = RandomForestRegressor(n_estimators=5, random_state=0).fit(X, random.normal(size=200))
    assert np.isin(new[:, 0], model.model_.trees.nodes["threshold"]).sum() > 100
    assert_same(exported(model), model, new)


@settings(max_examples=300)
@given(st.floats(allow_nan=False, allow_infinity=False, width=32), st.integers(1, 3))
@example(16777226.0, 1)
def test_a_cut_parts_neighbouring_float32_numbers_as_the_threshold_does(value, distance):
    values = [np.float32(value)]
    for _ in range(distance):
        values.append(np.nextafter(values[-1], np.float32(-np.inf if value > 0 else np.inf)))
    threshold = (float(values[0]) + float(values[-1])) / 2
    split = np.array([threshold]), np.zeros(1, int)
    cut = convert_thresholds(*split, infer_float32_sides(*split), str)[0]
    assert [each < cut for each in values] == [float(each) <= threshold for each in values]


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_infinities_and_a_split_on_presence(exported, tmp_path, name):
    X = np.array([-np.inf, -1.0, 0.0, 1.0, np.inf, np.nan] * 10)[:, None]
    for y in (np.arange(60) % 6, np.isnan(X[:, 0])):
        model = DecisionTreeRegressor().fit(X, y)
        assert_same(exported(model, name), model, np.vstack([X, [[3e38], [-3e38]]]))
    exported(model)
    json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)


FINE = {
    "seconds of a day": lambda u: 1.7e9 + np.floor(86400 * u),
    "seconds of ten years": lambda u: 1.4e9 + np.floor(3e8 * u),
    "dates": lambda u: pd.to_datetime(1.7e9 + np.floor(1e5 * u), unit="s"),
    "a sentinel beside timestamps": lambda u: np.where(u < 0.2, 0, 1.7e9 + 999 * u),
    "IDs": lambda u: 2**26 + (600 * u).astype(int),
    "long IDs": lambda u: 10**15 + (1e6 * u).astype(int),
    "close to one": lambda u: 1 - 1e-7 * u,
    "huge": lambda u: 1e60 * u,
    "tiny": lambda u: 1e-60 * u,
}


@pytest.mark.parametrize("steps", [1, 9])
@pytest.mark.parametrize("kind", FINE)
def test_a_column_too_fine_for_float32_is_refused(tmp_path, kind, steps):
    u, path = np.random.default_rng(0).random(250), tmp_path / "model.json"
    model = regressor().fit(pd.DataFrame({"when": FINE[kind](u)}), np.floor(u * (steps + 1)))
    path.write_text("earlier")
    with pytest.raises(ValueError, match=r"float32.*'when'.*export_onnx"):
        model.export_xgboost(path)
    assert path.read_text() == "earlier"


def test_positions_in_one_town_are_refused_until_they_are_float32(exported):
    X, y = numbers()
    X = 40.7 + X / 1e4
    with pytest.raises(ValueError, match="cannot keep apart the values of column"):
        exported(regressor().fit(X, y))
    model = regressor().fit(X.astype(np.float32), y)
    assert_same(exported(model), model, X.astype(np.float32))


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    "values", [(-122.419415, -122.419416), (1234.56783, 1234.56785), (2**30 + 3, 2**30 + 4), (0, 1e-60)]
)
def test_one_split_between_values_with_the_same_float32_is_refused(exported, values, has_record):
    X = np.array(values * 20, float)[:, None]
    model = regressor().fit(X, np.arange(40) % 2)
    if not has_record:
        model.model_.float32_sides = None
    with pytest.raises(ValueError, match="float32"):
        exported(model)


@pytest.mark.parametrize("values", [(0.3, 0.1 + 0.2), (1.0, 1 + 2.0**-30), (2.0**24 + 3, 2.0**24 + 4)])
def test_a_round_threshold_between_values_with_the_same_float32_is_refused(exported, values):
    with pytest.raises(ValueError, match="float32"):
        exported(regressor().fit(np.array(values * 20)[:, None], np.arange(40) % 2))


def test_close_values_that_no_split_separates_are_exported(exported):
    X = np.array([-122.419415, -122.419416, 7.0] * 20)[:, None]
    model = regressor().fit(X, X[:, 0] > 0)
    assert_same(exported(model), model, X)


@pytest.mark.parametrize("period", [7, 12, 24, 365])
def test_sine_and_cosine_features(exported, period):
    steps = np.arange(3000)
    X = np.column_stack([np.sin(2 * np.pi * steps / period), np.cos(2 * np.pi * steps / period)])
    model = regressor().fit(X[:2000], np.random.default_rng(0).normal(size=period)[steps[:2000] % period])
    assert_same(exported(model), model, X)


@pytest.mark.parametrize(
    "model", [DecisionTreeRegressor(), RandomForestRegressor(n_estimators=3, random_state=0)]
)
def test_classic_trees_are_exported_from_their_training_values(exported, model):
    hours = np.arange(480) % 24
    X = np.column_stack([np.sin(2 * np.pi * hours / 24), np.cos(2 * np.pi * hours / 24)])
    assert_same(exported(model.fit(X, np.random.default_rng(0).normal(size=24)[hours])), model, X)
    with pytest.raises(ValueError, match="float32"):
        exported(model.fit(np.array([0.3, 0.1 + 0.2])[hours % 2, None], hours % 2))


def test_a_large_float64_table_is_right_beside_every_threshold(exported):
    X, y = numbers(70_000, noise=1)
    model = regressor(max_depth=6).fit(X + 20, y)
    assert_same(exported(model), model, beside_thresholds(model, X + 20, np.float64))


@settings(max_examples=150)
@given(
    st.sampled_from([0, 1, 0.3, -122.4, 2**23, 2**24, -(2**24), 1.7e9, 1e15, 3e38, 1e-38]),
    st.sampled_from([1e-45, 1e-16, 1e-9, 1e-6, 0.1, 0.5, 1, 2, 60, 3600, 1e37]),
    st.lists(st.integers(-9, 9), min_size=2, max_size=6),
)
def test_every_training_value_keeps_its_side_or_export_is_refused(offset, scale, multiples):
    values = offset + scale * np.array(multiples, float)
    model = regressor(n_estimators=1, reg_lambda=0.0).fit(values[:, None], np.arange(len(values))).model_
    splits = model.trees.nodes[model.trees.nodes["left"] != 0]
    try:
        cuts = convert_thresholds(splits["threshold"], splits["feature"], model.float32_sides, str)
    except ValueError as error:
        assert "float32" in str(error)
        return
    with np.errstate(over="ignore"):
        singles = values.astype(np.float32)
    np.testing.assert_array_equal(singles[:, None] < cuts, values[:, None] <= splits["threshold"])


@pytest.mark.parametrize("case", ["squared_error", "forest"])
def test_a_model_without_a_record_is_exported_from_its_thresholds(exported, case):
    model = copy.deepcopy(fitted(case))
    model.model_.float32_sides = None
    assert_same(exported(model), model, messy()[0])


@pytest.mark.parametrize("levels", [["0", "7", "10", "2108"], ["-1", "0.5", "7", "4900000000"], ["007", "7"]])
def test_digit_strings_are_matched_by_name(exported, levels):
    X = pd.DataFrame({"zip": pd.Categorical(levels * 20, levels[::-1])})
    model = regressor().fit(X, np.arange(len(X)) % len(levels))
    assert_same(exported(model), model, X)


def test_digit_strings_are_their_own_codes_in_an_array(exported):
    X = np.array(["2", "10", "300"] * 20)[:, None]
    model = regressor().fit(X, np.arange(60) % 3)
    X = np.vstack([X, [["0"], ["301"]]])
    assert_same(exported(model), model, X, X.astype(float))


def test_a_category_of_dates_takes_the_index_of_its_level(exported):
    codes = np.arange(60) % 3
    X = pd.DataFrame({"day": pd.Categorical(pd.date_range("2024-01-01", periods=3)[codes])})
    model = regressor().fit(X, codes)
    assert_same(exported(model), model, X, codes[:, None])


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_names_with_brackets_work_in_frames_and_matrices(exported, name):
    X, y = numbers()
    frame = pd.DataFrame(X, columns=["area[m2]", "age<5", "c]", "d"])
    model = regressor().fit(frame, y)
    booster = exported(model, name)
    assert_same(booster, model, frame)
    np.testing.assert_array_equal(booster.predict(xgboost.DMatrix(X)), booster.inplace_predict(frame))
    assert json.loads(booster.attr("columns")) == list(frame.columns)


@pytest.mark.parametrize("scale", [lambda k: k / 29, lambda k: k * 0.1, lambda k: (k - 14.3) / 8.7])
@pytest.mark.parametrize("make", [regressor, lambda: RandomForestRegressor(n_estimators=3, random_state=0)])
def test_values_midway_between_training_values_keep_their_side(exported, make, scale):
    random = np.random.default_rng(0)
    X, new = (scale(random.integers(0, 90, (n_rows, 3))) for n_rows in (60, 3000))
    model = make().fit(X, random.normal(size=60))
    assert_same(exported(model), model, np.vstack([new, beside_thresholds(model, X, np.float64)]))


def test_held_out_rows_of_a_scaled_table(exported):
    X, y = load_diabetes(return_X_y=True)
    for model in (regressor(), DecisionTreeRegressor()):
        assert_same(exported(model.fit(X[::2], y[::2])), model, X)


def test_two_spellings_of_a_decimal_are_one_value(exported):
    X = np.array([[0.1], [0.2], [0.3], [0.1 + 0.2], [0.5]] * 10)
    model = regressor().fit(X, np.arange(50) % 5)
    assert model.predict([0.3]) == model.predict([0.1 + 0.2])
    assert_same(exported(model), model, X)


@pytest.mark.parametrize("unit", ["D", "h"])
def test_days_and_hours_are_coarse_enough(exported, unit):
    random = np.random.default_rng(0)
    every = pd.DataFrame({"when": pd.date_range("2030-01-01", periods=5000, freq=unit, unit="s")})
    model = DecisionTreeRegressor().fit(every.sample(300, random_state=0), random.normal(size=300))
    assert_same(exported(model), model, every, every.astype("int64"))


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 100), (0, 1e60), (0, 1e-60)])
def test_predictions_that_float32_cannot_hold_are_refused(exported, offset, scale):
    X, y = numbers()
    with pytest.raises(ValueError, match="adds in float32"):
        exported(regressor().fit(X, offset + scale * y))


def test_c45_is_refused(exported):
    X, y = numbers()
    with pytest.raises(ValueError, match="every branch"):
        exported(DecisionTreeClassifier(algorithm="c4.5").fit(X, y > 2))


def test_xgboosts_estimators_and_explanations_work(tmp_path):
    X, y = numbers()
    model, path = classifier().fit(X, np.array(["b", "a", "c"])[y.astype(int) % 3]), tmp_path / "model.ubj"
    model.export_xgboost(path)
    theirs = xgboost.XGBClassifier(n_jobs=1)
    theirs.load_model(path)
    booster = theirs.get_booster()
    assert np.array(json.loads(booster.attr("classes")))[theirs.predict(X)].tolist() == list(model.predict(X))
    contributions = booster.predict(xgboost.DMatrix(X), pred_contribs=True)
    np.testing.assert_allclose(contributions.sum(axis=2), model.decision_function(X), atol=1e-4)
    gains = booster.get_score(importance_type="total_gain")
    np.testing.assert_allclose([gains.get(f"f{n}", 0) for n in range(4)], model.importances(), rtol=1e-4)


def test_a_loaded_model_gives_the_same_file_and_is_not_changed(tmp_path):
    model = fitted("three classes")
    model.save_model(tmp_path / "before")
    model.export_xgboost(tmp_path / "first.json")
    model.save_model(tmp_path / "after")
    load_model(tmp_path / "after").export_xgboost(tmp_path / "second.json")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()
