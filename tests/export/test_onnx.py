import datetime
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpugbdt import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor

from ..helpers import classifier, numbers, regressor
from .cases import CASES, answers, beside_thresholds, fitted, id3, messy

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path, options = tmp_path_factory.mktemp("onnx") / "model.onnx", onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1

    def load(model):
        model.export_onnx(path)
        onnx.checker.check_model(path, full_check=True)
        return onnxruntime.InferenceSession(path, options)

    return load


def run(session, X):
    inputs = session.get_inputs()
    if inputs[0].name == "X":
        return session.run(None, {"X": np.asarray(X, float)})
    types = {"tensor(string)": object, "tensor(double)": float}
    return session.run(
        None, {each.name: X.iloc[:, [n]].to_numpy(types[each.type]) for n, each in enumerate(inputs)}
    )


def assert_same(session, model, X):
    *labels, found = run(session, X)
    np.testing.assert_allclose(found, answers(model, X), rtol=1e-6, atol=1e-7)
    if labels:
        clear = np.diff(np.sort(found)[:, -2:])[:, 0] > 1e-6
        np.testing.assert_array_equal(labels[0][clear], model.predict(X)[clear])


def with_unseen_levels():
    X = messy(seed=1)[0].astype({"city": object, "shop": object, "floor": float})
    X.loc[::3, "city"], X.loc[::4, "shop"], X.loc[::5, "floor"] = "Rome", "shop new", 4.5
    X.loc[::7, "shop"] = None
    return X


@pytest.mark.parametrize("case", CASES)
def test_frames_get_the_same_predictions(exported, case):
    session = exported(fitted(case))
    assert [each.name for each in session.get_inputs()] == list(messy()[0].columns)
    assert_same(session, fitted(case), messy()[0])
    assert_same(session, fitted(case), with_unseen_levels())
    assert_same(session, fitted(case), with_unseen_levels()[:1])


def test_id3_has_a_branch_for_each_level(exported):
    model, X = id3()
    assert_same(exported(model), model, X)


@pytest.mark.parametrize("confidence", [None, 0.25])
def test_c45_blends_the_branches_for_missing_and_unseen_values(exported, confidence):
    X, y = messy()
    model = DecisionTreeClassifier(algorithm="c4.5", confidence=confidence).fit(X, np.digitize(y, [1, 3]))
    assert model.get_depth() > 4
    assert_same(exported(model), model, pd.concat([X, with_unseen_levels()]))


@pytest.mark.parametrize(
    "make",
    [
        regressor,
        lambda: RandomForestRegressor(n_estimators=3, random_state=0),
        lambda: DecisionTreeClassifier(algorithm="c4.5"),
    ],
)
def test_float64_values_on_and_beside_thresholds(exported, make):
    X, y = numbers(noise=0.3)
    y = np.rint(y + 2 * X[:, 2] + np.isin(np.arange(600) % 10, [0, 1, 2]) * 3)
    X = X * [1e3, 1e-200, 1e200, 1] + [1.7e9, 0, 0, 0]
    X[::10, 3], X[1::10, 3], X[2::10, 2] = np.inf, -np.inf, np.nan
    model = make().fit(X, y)
    assert_same(exported(model), model, np.vstack([X, beside_thresholds(model, X, np.float64)]))


def test_dates_are_seconds(exported):
    X = pd.DataFrame({"when": pd.date_range("2030-01-01", periods=200, freq="s", unit="s")})
    model = DecisionTreeRegressor().fit(X, np.arange(200) % 3)
    assert run(exported(model), X.astype("int64"))[0][:, 0].tolist() == (np.arange(200) % 3).tolist()


@given(st.lists(st.booleans(), min_size=2, max_size=254), st.booleans())
def test_any_set_of_levels(exported, chosen, missing_is_chosen):
    X = pd.DataFrame({"level": [*(f"n{n:03}" for n in range(len(chosen))), None]})
    model = DecisionTreeRegressor().fit(X, np.array([*chosen, missing_is_chosen], float))
    assert_same(exported(model), model, pd.concat([X, pd.DataFrame({"level": ["new"]})]))


@pytest.mark.parametrize("n_levels", [9, 400])
def test_levels_that_are_numbers_stay_in_the_matrix(exported, n_levels):
    X, y = numbers(3000)
    X[:, 2] = (np.floor(X[:, 2] * n_levels) - 3) / 2
    X[::9, 2] = np.nan
    model = regressor(categorical_features=[2]).fit(X, y + np.nan_to_num(X[:, 2] % 2, nan=-4))
    X[::5, 2], X[1::5, 2] = 0.25, -0.0
    assert_same(exported(model), model, X)


def test_text_that_looks_missing_or_numeric_is_a_level(exported):
    levels = ["", "None", "007", "7", "東京", *(f"n{n}" for n in range(300)), np.nan]
    X = pd.DataFrame({"code": np.array(levels * 10, object)})
    model = regressor().fit(X, np.tile(np.arange(len(levels)) % 7, 10))
    assert_same(exported(model), model, X)


def test_digit_strings_are_a_text_input(exported):
    X = pd.DataFrame({"zip[5]": ["10115", "20095", "50667"] * 20})
    model = regressor().fit(X, np.arange(60) % 3)
    session = exported(model)
    assert [(each.name, each.type) for each in session.get_inputs()] == [("zip[5]", "tensor(string)")]
    assert_same(session, model, X)


@pytest.mark.parametrize("is_category", [False, True])
@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        (pd.to_datetime([0, 86400, 1.7e9 + 0.25], unit="s"), [0, 86400, 1.7e9 + 0.25]),
        (pd.period_range("1970-01", periods=3, freq="M"), [0, 31 * 86400, 59 * 86400]),
        (pd.to_timedelta([-1, 0.1, 90], unit="s"), [-1, 0.1, 90]),
        ([datetime.time(0), datetime.time(1), datetime.time(1, 0, 1, 100_000)], [0, 3600, 3601.1]),
    ],
)
def test_temporal_values_are_seconds(exported, values, seconds, is_category):
    model = DecisionTreeRegressor(categorical_features=[0] if is_category else None)
    model.fit(pd.DataFrame({"x": values}), [0, 1, 2])
    assert run(exported(model), np.array(seconds)[:, None])[0][:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("training_dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_levels_match_across_widths(exported, training_dtype, dtype):
    X = np.array([0.1, 0.1 * 3, 1 / 3, 2.5, 7, np.nan, 0.7])[:, None]
    model = DecisionTreeRegressor(categorical_features=[0]).fit(X[:6].astype(training_dtype), np.arange(6))
    assert run(exported(model), X.astype(dtype))[0][:, 0].tolist() == [0, 1, 2, 3, 4, 5, 5]


@pytest.mark.parametrize(("categorical", "versions"), [(None, (3, 8)), ([0], (4, 9))])
def test_the_ir_version_allows_the_opsets(tmp_path, categorical, versions):
    X = np.arange(40.0)[:, None] % 4
    regressor(categorical_features=categorical).fit(X, X[:, 0]).export_onnx(tmp_path / "model.onnx")
    file = onnx.load(tmp_path / "model.onnx")
    opsets = {opset.domain: opset.version for opset in file.opset_import}
    assert (opsets["ai.onnx.ml"], file.ir_version) == versions


def test_names_that_the_graph_needs_get_an_underscore(exported):
    X, y = messy()
    X = X.set_axis(["label", "", "Concat5", "constant0", "階"], axis=1)
    model = classifier().fit(X, y > 1)
    session = exported(model)
    assert [each.name for each in session.get_inputs()] == ["label_", "_", "Concat5", "constant0", "階"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == list(X.columns)
    assert_same(session, model, X)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([-5, 7]), [-5, 7]),
        (np.array([-5, 7], object), [-5, 7]),
        (np.array([False, True]), [False, True]),
        (np.array([1.0, 2.0]), [1.0, 2.0]),
        (np.array(["nej", "はい"]), ["nej", "はい"]),
        (np.array([datetime.date(2030, 1, 1), datetime.date(2030, 1, 2)]), ["2030-01-01", "2030-01-02"]),
    ],
)
def test_labels_keep_their_type_or_become_text(exported, labels, expected):
    X = np.arange(40.0)[:, None] % 2
    model = classifier().fit(X, np.tile(labels, 20))
    found = run(exported(model), X[:2])[0].tolist()
    assert (found, type(found[0])) == (expected, type(expected[0]))


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e60), (0, 1e-60)])
@pytest.mark.parametrize("make", [regressor, DecisionTreeRegressor])
def test_targets_beyond_float32(exported, make, offset, scale):
    X, y = numbers()
    model = make().fit(X, offset + scale * y)
    found = run(exported(model), X)[0][:, 0]
    np.testing.assert_allclose(found, model.predict(X), rtol=0, atol=1e-5 * scale)
