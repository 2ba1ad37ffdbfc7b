import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpugbdt import Dataset
from gpugbdt.data import dataset

from ..helpers import RENT, classifier, flats, numbers, regressor, relative_error, saved

ARRAYS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": lambda X: np.frombuffer(b"x" + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    "masked": np.ma.masked_invalid,
    "list": np.ndarray.tolist,
    "unnamed frame": pd.DataFrame,
    **{str(kind): lambda X, kind=kind: X.astype(kind) for kind in (">f4", ">f8", "f2", "g", "i1", "u8", "O")},
    **{
        kind.__name__: kind
        for kind in (sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix)
    },
}


@pytest.mark.parametrize("convert", ARRAYS.values(), ids=ARRAYS)
def test_every_kind_of_array_gives_one_model(convert):
    X, y = numbers()
    X = np.floor(X * 20)
    expected, model = regressor().fit(X, y), regressor().fit(convert(X), y)
    assert saved(model) == saved(expected)
    assert_array_equal(model.predict(convert(X)), expected.predict(X))


def polars_frame(frame):
    import polars as pl

    return pl.from_pandas(frame).with_columns(pl.col("city").cast(pl.Categorical))


def with_nulls_in_dictionaries(frame):
    chunks = [pa.array(part).dictionary_encode("encode") for part in (frame["city"][:99], frame["city"][99:])]
    return pa.Table.from_pandas(frame).set_column(0, "city", pa.chunked_array(chunks))


FRAMES = {
    "category": lambda X: X.assign(city=pd.Categorical(X["city"], ["Unused", *list(RENT)[::-1]])),
    "object": lambda X: X.astype(object),
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow-backed": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "shuffled index": lambda X: X.set_axis(np.arange(len(X))[::-1]),
    "arrow": pa.Table.from_pandas,
    "chunked arrow": lambda X: pa.concat_tables([pa.Table.from_pandas(X[:99]), pa.Table.from_pandas(X[99:])]),
    "arrow batch": pa.RecordBatch.from_pandas,
    "nulls in dictionaries": with_nulls_in_dictionaries,
    "polars": polars_frame,
}


@pytest.mark.parametrize("convert", FRAMES.values(), ids=FRAMES)
def test_every_kind_of_frame_gives_one_model(convert):
    X, y = flats()
    X["rooms"], X["day"] = (
        np.arange(len(y)) % 4.0,
        pd.Timestamp("2024-01-01") + pd.to_timedelta(y.round(), "D"),
    )
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    expected, model = regressor().fit(X, y), regressor().fit(convert(X), y)
    assert saved(model) == saved(expected)
    assert_array_equal(model.predict(convert(X)), expected.predict(X))


def test_duplicate_and_unsorted_sparse_entries_are_summed_in_a_copy():
    matrix = sparse.csr_array(([1.0, 2, 3, 4], [1, 0, 1, 0], [0, 3, 4]), (2, 2))
    model = regressor().fit(matrix, [0, 1])
    assert matrix.indices.tolist() == [1, 0, 1, 0]
    assert saved(model) == saved(regressor().fit([[2, 4], [4, 0]], [0, 1]))


def test_columns_are_matched_by_name_and_levels_by_value():
    X, y = flats()
    model = regressor().fit(X, y)
    expected = model.predict(X)
    assert relative_error(expected, y) < 0.05
    assert_array_equal(model.predict(X[["area", "city"]].assign(extra=1)), expected)
    assert (
        model.predict(pd.DataFrame([X.iloc[5].to_dict()]))
        == model.predict([X.iloc[5].tolist()])
        == expected[5]
    )
    assert model.predict(X[:0]).shape == (0,)
    assert_array_equal(model.predict(X.assign(city="Aarau")), model.predict(X.assign(city=None)))


def test_missing_values_learn_their_side():
    X, y = flats()
    X.loc[::5, "city"], X.loc[1::5, "area"] = None, np.nan
    y[::5], y[1::5] = 12, -9
    assert relative_error(regressor().fit(X, y).predict(X), y) < 0.05


def test_declared_categories_match_whatever_their_type():
    codes = np.arange(600) % 6
    model = regressor(categorical_features=[0], max_depth=1).fit(codes[:, None], codes % 2)
    for form in (codes, codes.astype(float), codes.astype(str)):
        assert relative_error(model.predict(form[:, None]), codes % 2) < 0.01


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_thousands_of_levels_are_learnt_and_an_id_is_not(n_classes):
    random = np.random.default_rng(0)
    shop = random.integers(0, 2000, 40_000)
    X, effect = (
        pd.DataFrame({"shop": shop.astype(str), "id": np.arange(40_000).astype(str)}),
        random.normal(size=2000),
    )
    y = np.digitize(effect, [0, 1][: n_classes - 1])[shop] if n_classes else effect[shop]
    model = (classifier if n_classes else regressor)().fit(X[:30_000], y[:30_000])
    assert model.score(X[30_000:], y[30_000:]) > 0.93
    assert model.feature_importances_[1] < 0.01


def test_an_instant_is_the_same_in_every_unit_and_zone():
    day = np.arange(600) % 100
    X = pd.DataFrame({"at": (np.datetime64("2024-01-01") + day).astype("M8[s]"), "for": day.astype("m8[h]")})
    model = regressor().fit(X, day // 25 % 2)
    expected = model.predict(X)
    assert relative_error(expected, day // 25 % 2) < 0.01
    zoned = X["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for form in (
        X.astype({"at": "M8[ns]", "for": "m8[ms]"}),
        X.assign(at=zoned),
        X.assign(at=X["at"].dt.date),
    ):
        assert_array_equal(model.predict(form), expected)


LABELS = [
    ["no", "yes"],
    [False, True],
    [-7, 3, 10**12],
    [0.5, 1.5],
    [b"a", b"b"],
    [datetime.date(2020, 1, d) for d in (1, 2)],
]


@pytest.mark.parametrize("classes", LABELS, ids=str)
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
def test_labels_may_be_any_values(classes, container):
    X, _ = numbers()
    labels = [classes[int(value * len(classes))] for value in X[:, 0].round(1) * 0.99]
    model = classifier().fit(X.round(1), container(labels))
    assert model.classes_.tolist() == classes and model.predict(X.round(1)).tolist() == labels


def test_the_callers_data_is_left_alone(device_name):
    X, y = numbers()
    given = [np.asfortranarray(X), y, 1 + y, 2 * y]
    before = [each.copy() for each in given]
    regressor(objective="huber", n_estimators=2, device=device_name).fit(*given[:3], base_margin=given[3])
    for now, then in zip(given, before, strict=True):
        assert np.array_equal(now, then) and now.flags.writeable


def test_a_dataset_is_binned_once_for_each_recipe(monkeypatch):
    calls, original = [], dataset.bin_table
    monkeypatch.setattr(dataset, "bin_table", lambda *arguments: calls.append(1) or original(*arguments))
    X, y = flats()
    data, held = Dataset(X, y, 1 + X["area"]), Dataset(*flats(seed=1))
    for parameters, n_calls in (({}, 1), ({"max_depth": 2, "objective": "huber"}, 0), ({"max_bin": 9}, 1)):
        calls.clear()
        model = regressor(**parameters).fit(data, eval_set=[held])
        assert len(calls) == n_calls
        assert saved(model) == saved(
            regressor(**parameters).fit(X, y, 1 + X["area"], eval_set=[flats(seed=1)])
        )


@pytest.mark.parametrize("container", ["pandas", "polars", "int128", "arrow", "decimal"])
def test_long_ids_with_gaps_keep_every_digit(container):
    import polars

    ids, y = [2**60 + 1, 2**60 + 2, None, 2**60 + 3] * 30, np.tile([0.0, 1, 2, 3], 30)
    table = pa.table({"id": pa.array(ids, pa.decimal128(38) if container == "decimal" else None)})
    X = {
        "pandas": pd.DataFrame({"id": ids}, dtype="Int64"),
        "polars": polars.from_arrow(table),
        "int128": polars.DataFrame({"id": ids}, {"id": polars.Int128}),
    }.get(container, table)
    model = regressor(n_estimators=30, categorical_features=["id"]).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.01)
    assert_allclose(model.predict(pd.DataFrame({"id": [2**60 + 2]})), 1, atol=0.01)
    assert regressor().fit(X, y).model_.schema.inputs[0].kind == "number"


def test_threads_read_a_frame_as_one_does():
    X, y = flats(70_000)
    X = X.assign(floor=pd.array(np.arange(len(y)) % 50, "Int64"), shop=(np.arange(len(y)) % 41).astype(str))
    options = {"n_estimators": 2, "categorical_features": ["floor"], "max_native_levels": 45}
    one, three = (regressor(**options, n_jobs=n_jobs, validation_fraction=0.1).fit(X, y) for n_jobs in (1, 3))
    assert saved(one) == saved(three)
    assert_array_equal(one.predict(X), three.predict(X))


@pytest.mark.parametrize("categorical", [None, ["price"]])
@pytest.mark.parametrize("places", [2, 10])
def test_decimals_are_the_floats_that_they_spell(places, categorical):
    prices, y = [Decimal(cents).scaleb(-2) for cents in range(100, 300)], np.arange(200) % 7
    floats = pd.DataFrame({"price": np.array(prices, float)})
    table = pa.table({"price": pa.array(prices, pa.decimal128(20, places))})
    assert_array_equal(Dataset(table, y).source.column(0).values, floats["price"])
    model = regressor(categorical_features=categorical)
    assert saved(model.fit(table, y)) == saved(model.fit(floats, y))


@pytest.mark.parametrize(
    "container",
    [
        lambda labels: labels,
        lambda labels: pa.chunked_array([labels]),
        lambda labels: pa.table({"y": labels}),
        lambda labels: pd.Series(pd.arrays.ArrowExtensionArray(labels)),
    ],
)
@pytest.mark.parametrize("classes", [["no", "yes"], [3, 5]])
@pytest.mark.filterwarnings("ignore:A column-vector")
def test_a_null_among_encoded_labels_is_not_taken_for_a_class(container, classes):
    X, labels = np.arange(41.0)[:, None], pa.array([*classes * 20, None]).dictionary_encode()
    assert classifier().fit(X[:40], container(labels[:40])).classes_.tolist() == classes
    with pytest.raises(ValueError, match="y contains NaN"):
        classifier().fit(X, container(labels))
