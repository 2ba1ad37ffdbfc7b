"""One row, in any container, gets the bits that it gets in a batch."""

import copy
import datetime
import enum
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import gpugbdt

from ..helpers import classifier, numbers, regressor

BIG = 2**60


def messy(n_rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "city": random.choice(np.array(["Bern", "Cork", "Graz", f"new {seed}", None]), n_rows),
            "area": np.where(random.random(n_rows) < 0.2, np.nan, random.random(n_rows)).astype(np.float32),
            "street": [f"s{number}" for number in random.integers(400 + 50 * seed, size=n_rows)],
            "owner": BIG + random.integers(4 + seed, size=n_rows),
            "built": pd.to_datetime(random.integers(10**9, size=n_rows), unit="s"),
            "lift": random.random(n_rows) < 0.5,
        }
    )
    X.loc[::7, "street"], X.loc[::5, "built"] = None, None
    y = (X["city"] == "Cork") + X["area"].fillna(2) + X["owner"] % 2 + (X["built"] > "1990") + X["lift"]
    return X, y + X["street"].fillna("").str.len()


MODELS = {
    "boosted": lambda **options: classifier(n_estimators=8, **options),
    "forest": lambda **options: gpugbdt.RandomForestClassifier(n_estimators=5, **options),
    "c4.5": lambda **options: gpugbdt.DecisionTreeClassifier(algorithm="c4.5", **options),
}


@pytest.mark.parametrize("kind", MODELS)
def test_every_form_of_a_messy_row(kind):
    X, y = messy(1500, 0)
    model = MODELS[kind](categorical_features=["owner"]).fit(X, np.digitize(y, [5, 6.5]))
    new = messy(300, 1)[0]
    expected, labels, leaves = model.predict_proba(new), model.predict(new), model.apply(new)
    assert len(np.unique(expected, axis=0)) > 10
    for row, record in enumerate(new[:25].to_dict("records")):
        frame, values = new.iloc[[row]], list(record.values())
        shuffled = {"other": "text", **dict(reversed(record.items()))}
        forms = [frame, frame.iloc[:, ::-1], record, shuffled, values, tuple(values), frame.to_numpy(object)]
        for form in [*forms, pytest.importorskip("polars").from_pandas(frame), pa.table(frame)]:
            assert_array_equal(model.predict_proba(form), expected[row : row + 1])
            assert_array_equal(model.predict(form), labels[row : row + 1])
            assert_array_equal(model.apply(form), leaves[row : row + 1])
        assert all(model.model_.fast_path.predict(form, True) is not None for form in forms)
    for rows in (slice(2), slice(20, 36)):
        assert_array_equal(model.model_.fast_path.predict(new[rows], True), expected[rows])
        assert_array_equal(model.shap_values(new[rows]), model.shap_values(new[:40])[rows])


def test_a_few_sparse_rows_in_any_state():
    X, y = numbers(n_columns=30)
    X[X < 0.6] = 0
    model, plain = regressor(n_estimators=2).fit(X, y), sparse.csr_array(X[:20])
    halves = (np.repeat(plain.data / 2, 2), np.repeat(plain.indices, 2), 2 * plain.indptr)
    for form in (plain, plain[:, ::-1][:, ::-1], sparse.csr_matrix(halves, plain.shape), plain.tocsc()):
        assert_array_equal(model.model_.fast_path.predict(form, True)[:, 0], model.predict(X[:20]))
    assert model.predict(sparse.csr_array((1, 30))) == model.predict(np.zeros((1, 30)))
    for column in (-1, 30):
        plain.indices[-1] = column
        with pytest.raises(ValueError, match="ind"):
            model.predict(plain)


@pytest.mark.parametrize("n_rows", [1, 2, 11, 12, 257])
@pytest.mark.parametrize("objective", ["squared_error", "poisson"])
def test_a_few_rows_of_numbers(n_rows, objective):
    X, y = numbers()
    X = np.round(4 * X)
    model, long = regressor(objective=objective).fit(X, y), gpugbdt.Dataset(X, y)
    assert model.model_.fast_path.predict(long, True) is None
    expected, margins, rows = (
        model.predict(long)[:n_rows],
        model.predict(long, output_margin=True),
        X[:n_rows],
    )
    arrays = [rows.astype(kind) for kind in (np.float32, np.float16, np.int8, np.uint64, ">f8", object)]
    frames = [
        pd.DataFrame(rows),
        pd.DataFrame(rows).iloc[:, ::-1],
        pd.DataFrame(rows).astype({1: "Int64", 2: int}),
    ]
    for form in [rows, np.asfortranarray(rows), rows.tolist(), sparse.coo_array(rows), *arrays, *frames]:
        assert_array_equal(model.predict(form), expected)
    assert_array_equal(model.predict(rows, output_margin=True), margins[:n_rows])


def test_one_row_takes_a_base_margin_and_has_stages():
    X, y = numbers()
    model = regressor().fit(X, y)
    row = X[0].tolist()
    assert model.predict(row, base_margin=[2.0]) == model.predict(X, base_margin=np.full(len(X), 2.0))[0]
    assert [stage[0] for stage in model.staged_predict(row)] == [
        stage[0] for stage in model.staged_predict(X)
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"area": 1.0}, r"lacks the column\(s\) \['city'"),
        (["Bern", 1.0], "X has 2 features"),
        (["Bern", "1.5", "s1", BIG, None, True], "held numbers in training, but now holds '1.5'"),
        (["Bern", 1.5, "s1", BIG, 3.0, True], "held dates in training"),
        (["Bern", datetime.date(2020, 1, 1), "s1", BIG, None, True], "held numbers in training"),
        (["Bern", [1.0, 2.0], "s1", BIG, None, True], "one value for each column"),
        ({"city": ["Bern", "Cork"]}, "one value for each column"),
        (np.zeros(6), "Reshape your data"),
        ({}, "0 feature"),
        ([], "Reshape your data"),
    ],
)
def test_a_bad_row_is_refused(row, message):
    model = regressor(n_estimators=3, categorical_features=["owner"]).fit(*messy(200, 0))
    with pytest.raises((ValueError, TypeError), match=message):
        model.predict(row)


def test_a_level_that_is_an_enumeration_is_found():
    Size = enum.Enum("Size", {"SMALL": "s", "LARGE": "l"}, type=str)
    X = np.array([[Size.SMALL], [Size.LARGE]] * 20, object)
    model = regressor().fit(X, [0, 1] * 20)
    assert [model.predict([size])[0] for size in Size] == model.predict(X)[:2].tolist()


def test_text_is_no_number_in_a_row_of_numbers():
    model = regressor().fit(*numbers())
    assert model.predict([1, None, 0.5, True]) == model.predict(np.array([[1, np.nan, 0.5, 1]]))
    with pytest.raises(ValueError, match="now holds '2'"):
        model.predict([1, "2", 0.5, 1])
    with pytest.raises(ValueError, match="device must be"):
        model.set_params(device="tpu").predict([1, 2, 0.5, 1])


def test_many_threads_share_a_model_from_its_first_call():
    X, y = numbers(400)
    fitted = classifier(n_estimators=200).fit(X, np.digitize(y, [2, 3]))
    expected, model = fitted.predict_proba(X), pickle.loads(pickle.dumps(fitted))
    frame = pd.DataFrame(X)

    def serve(row):
        order = np.roll(range(4), row)
        form = [X[row : row + 1], X[row].tolist(), {int(at): X[row, at] for at in order}, frame[row:]][
            row % 4
        ]
        return model.predict_proba(form)[0]

    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(serve, range(len(X)))), expected)


def test_results_are_the_callers_own():
    X, y = numbers()
    model = regressor().fit(X, y)
    assert_array_equal(
        np.concatenate([model.predict(X[row : row + 1]) for row in range(5)]), model.predict(X)[:5]
    )


def test_refits_and_copies_serve_their_own_trees():
    X, y = numbers()
    model = regressor(warm_start=True).fit(X, y)
    before = model.predict(X[:1])
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    inner = pickle.loads(pickle.dumps(model.model_))
    model.set_params(n_estimators=30).fit(X, -y)
    assert model.predict(X[:1]) == model.predict(X)[0] != before
    assert [each.predict(X[:1]) for each in copies] == [before, before]
    assert inner.fast_path.predict(X[:1], True) == before
    inner.trees = model.model_.trees
    assert inner.fast_path.predict(X[:1], True) == model.predict(X[:1])
