"""A value is the same number or category in every container, unit, time zone and width."""

import datetime
import sys
import types

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpugbdt import Dataset, DecisionTreeRegressor
from gpugbdt.data.columns import level_name, number_of
from gpugbdt.data.input_adapter import InputAdapter
from gpugbdt.data.temporal import DATE, DURATION, TIME, parse_seconds

from ..helpers import flats, regressor, saved

CODES = np.arange(40) % 4
TARGET = 10.0 * CODES
DAYS = pd.date_range("2024-01-30", periods=4)
INSTANTS = pd.date_range("2024-03-30 22:30:00.250", periods=4, freq="7h")
MONTHS = pd.period_range("1969-11", periods=4, freq="M")
DURATIONS = pd.to_timedelta([-90, 0.5, 3600, 200_000], unit="s")
TIMES = [datetime.time(0), datetime.time(6, 30), datetime.time(12, 0, 1), datetime.time(23, 59, 59)]
FLOATS = np.array([0.1, 0.1 * 3, 1 / 3, 2.5])


def make_pandas(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype).iloc[CODES].reset_index(drop=True)})


def make_arrow(values, arrow_type=None):
    return pa.table({"x": pa.array(values, arrow_type).take(CODES)})


def make_unregistered_periods(periods):
    """Return the table that Arrow reads from Parquet before pandas has registered its extension types."""
    metadata = {
        "ARROW:extension:name": "pandas.period",
        "ARROW:extension:metadata": f'{{"freq": "{periods.freqstr}"}}',
    }
    return pa.table([periods.asi8[CODES]], schema=pa.schema([pa.field("x", pa.int64(), metadata=metadata)]))


def list_containers(values):
    frame = make_pandas(values)
    table = pa.table(frame)
    return [frame, frame.astype(object), table, pl.from_arrow(table)]


CONTAINERS = {
    "days": [
        *list_containers(DAYS),
        *list_containers(DAYS.date),
        *list_containers(DAYS.to_period("D")),
        make_arrow(DAYS.date, pa.date64()),
        DAYS.to_numpy().astype("M8[D]")[CODES, None],
        [[day] for day in DAYS.date[CODES]],
    ],
    "instants": [
        *list_containers(INSTANTS.as_unit("ns")),
        *list_containers(INSTANTS.as_unit("ms").tz_localize("UTC").tz_convert("Europe/Berlin")),
        make_pandas(INSTANTS.tz_localize("UTC").tz_convert("Asia/Tokyo"), "timestamp[us, tz=UTC][pyarrow]"),
    ],
    "months": [
        *list_containers(MONTHS),
        make_unregistered_periods(MONTHS),
        pa.table(make_pandas(MONTHS)).to_pandas(types_mapper=pd.ArrowDtype),
        make_pandas(MONTHS.to_timestamp()),
    ],
    "durations": [*list_containers(DURATIONS), make_arrow(DURATIONS.to_pytimedelta(), pa.duration("ms"))],
    "times": [
        *list_containers(TIMES),
        make_arrow(TIMES, pa.time32("s")),
        make_arrow(TIMES, pa.time32("ms")),
        make_arrow(TIMES, pa.time64("ns")),
        make_pandas(TIMES, "time64[us][pyarrow]"),
    ],
}


def fit_model(X, is_category=True):
    return DecisionTreeRegressor(categorical_features=[0] if is_category else None).fit(X, TARGET)


def assert_predicts_target(model, X):
    """Check the batch path, which ``base_margin`` and ``apply`` use, and the few-row path."""
    assert_allclose(model.predict(X), TARGET)
    for index in range(4):
        row = X[index : index + 1]
        assert_allclose(model.predict(row), TARGET[index])
        assert model.apply(row) == model.apply(X)[index]


@pytest.mark.parametrize("is_category", [False, True])
@pytest.mark.parametrize("name", CONTAINERS)
def test_temporal_values_give_one_model_in_every_container(name, is_category):
    reference = fit_model(CONTAINERS[name][0], is_category)
    assert (reference.model_.schema.inputs[0].kind == "category") == is_category
    for X in CONTAINERS[name]:
        assert_predicts_target(reference, X)
        model = fit_model(X, is_category)
        assert model.model_.schema.inputs == reference.model_.schema.inputs
        assert_array_equal(model.model_.trees.nodes, reference.model_.trees.nodes)


@pytest.mark.parametrize("values", [DAYS, INSTANTS, MONTHS, DURATIONS, TIMES, FLOATS.astype(np.float32)])
def test_dictionary_encoding_does_not_change_a_category(values):
    plain = make_pandas(values)
    for encoded in (plain.astype("category"), pa.table(plain.astype("category"))):
        assert saved(fit_model(encoded)) == saved(fit_model(plain))
        assert_predicts_target(fit_model(plain), encoded)


@pytest.mark.parametrize("is_category", [False, True])
@pytest.mark.parametrize("values", [DAYS.date, INSTANTS, MONTHS, DURATIONS, TIMES, FLOATS.astype(np.float32)])
def test_parquet_and_batches_give_the_model_of_the_frame(values, is_category, tmp_path):
    frame = make_pandas(values)
    frame.loc[::7, "x"] = None
    table = pa.table(frame)
    pq.write_table(table.append_column("y", pa.array(TARGET)), tmp_path / "a.parquet", row_group_size=9)
    batches = [(frame[:11], TARGET[:11]), (pl.from_arrow(table[11:]), TARGET[11:])]
    model = regressor(n_estimators=2, categorical_features=["x"] if is_category else None)
    expected = saved(model.fit(frame, TARGET))
    assert saved(model.fit(Dataset.from_parquet(tmp_path, "y"))) == expected
    assert saved(model.fit(Dataset.from_batches(lambda: batches))) == expected


@pytest.mark.parametrize("training_dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_match_in_any_width(training_dtype, dtype):
    model = fit_model(make_pandas(FLOATS.astype(training_dtype)))
    values = FLOATS.astype(dtype)
    for X in (make_pandas(values), make_arrow(values), values[CODES, None]):
        assert_predicts_target(model, X)
    assert model.predict([0.7]) == model.predict([None])


def test_widened_float32_values_keep_their_category():
    assert_predicts_target(fit_model(make_pandas(FLOATS)), make_pandas(FLOATS.astype(np.float32).tolist()))


def test_close_floats_and_ids_remain_distinct():
    ids = 2.0**24 + np.array([0, 1, 3, 4])
    for values, unseen in ((ids, 2.0**24 + 5), (-122.419415 - np.arange(4) * 1e-7, -122.4194155)):
        model = fit_model(make_pandas(values))
        assert_predicts_target(model, make_pandas(values))
        assert model.predict([unseen]) == model.predict([None])
        with pytest.raises(ValueError, match=r"'x' holds .* matches several"):
            model.predict(make_pandas(values.astype(np.float32)))


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (DAYS, DAYS.astype(str)),
        (DAYS.date, DAYS.strftime("%Y-%m-%d 00:00:00")),
        (INSTANTS, INSTANTS.tz_localize("UTC").tz_convert("America/St_Johns").astype(str)),
        (MONTHS, MONTHS.astype(str)),
        (DURATIONS, DURATIONS.astype(str)),
        (DURATIONS, list(map(str, DURATIONS.to_pytimedelta()))),
        (TIMES, ["00:00", "6:30", "12:00:01", "23:59:59.000"]),
        ([1067, 2108, 10115, 80331], ["01067", "02108", "10115", "80331"]),
        (np.array([0.1, 1.5, 2, 1e-3], np.float32), ["0.10", "1.50", "2.0", "1e-3"]),
    ],
)
def test_text_and_typed_values_convert_in_both_directions(values, texts):
    assert_predicts_target(fit_model(make_pandas(values)), make_pandas(texts))
    assert_predicts_target(fit_model(make_pandas(texts)), make_pandas(values))


def test_booleans_match_their_text():
    flags = pd.DataFrame({"x": CODES % 2 == 1})
    assert_array_equal(
        fit_model(flags.astype(str)).predict(flags), fit_model(flags).predict(flags.astype(str))
    )
    assert_allclose(fit_model(flags.astype(str)).predict(flags[:2]), [10, 20])


@pytest.mark.parametrize("is_category", [False, True])
@pytest.mark.parametrize(
    ("training_values", "values"),
    [
        (list("abcd"), [0, 1, 2, 3]),
        (["1st", "2nd", "3rd", "4th"], [1, 2, 3, 4]),
        (DAYS.strftime("%d/%m/%Y"), DAYS),
        (DAYS.astype(str), DAYS.asi8),
        (["07", "007", "8", "9"], [7, 7, 8, 9]),
        ([0, 1, 2, 3], list("abcd")),
        ([20240130, 20240131, 20240201, 20240202], DAYS),
        (DAYS, DAYS.asi8),
        (DAYS, DAYS.strftime("%d/%m/%Y")),
        (DAYS, TIMES),
        (TIMES, DURATIONS),
        (DURATIONS, DURATIONS.asi8),
    ],
)
def test_a_type_that_cannot_be_converted_is_refused(training_values, values, is_category):
    model = fit_model(make_pandas(training_values), is_category)
    frame = make_pandas(values)
    for X in (frame, frame[:1], frame.astype(object), pa.table(frame)[:1], frame.iloc[0].to_dict()):
        with pytest.raises(ValueError, match="Column 'x'"):
            model.predict(X)


@pytest.mark.parametrize(
    ("training_values", "unseen"),
    [(DAYS, "1999-01-01"), (DAYS, DAYS[0] + pd.Timedelta("1s")), (list("1234"), 5), ([1, 2, 3, 4], "5")],
)
def test_new_values_and_missing_columns_are_not_type_changes(training_values, unseen):
    model = fit_model(make_pandas(training_values))
    expected = model.predict([None])[0]
    for X in (make_pandas([unseen] * 4), make_pandas([np.nan] * 4), make_pandas([pd.NaT] * 4)):
        assert_array_equal(model.predict(X), expected)
        assert_array_equal(model.predict(X[:1]), expected)


@pytest.mark.filterwarnings("ignore:.*(BDay|PeriodDtype).*")
@pytest.mark.parametrize(
    "frequency",
    ["Y", "Y-JUN", "Q", "Q-FEB", "M", "3M", "W", "W-WED", "W-SAT", "B", "D", "h", "5min", "s", "ms"],
)
def test_a_period_is_its_start(frequency):
    periods = pd.period_range("1969-12-20", periods=30, freq=frequency).insert(3, pd.NaT)
    expected = InputAdapter(pd.DataFrame({"x": periods.to_timestamp()})).column(0).values
    frame = pd.DataFrame({"x": periods})
    for X in (frame, pa.table(frame)):
        assert_array_equal(InputAdapter(X).column(0).values, expected)
    assert number_of(periods[-1]) == expected[-1]


def test_rules_show_times_of_day():
    assert "x <= 09:15:00.5" in str(fit_model(make_pandas(TIMES), is_category=False).export_rules())


@given(st.datetimes(), st.times(), st.timedeltas(datetime.timedelta(-9999), datetime.timedelta(9999)))
def test_printed_values_and_level_names_parse_to_the_same_seconds(instant, time, duration):
    for kind, value in ((DATE, instant), (TIME, time), (DURATION, duration)):
        assert parse_seconds(kind, str(value)) == number_of(value)
    for kind, value in ((DATE, instant), (TIME, time)):
        assert parse_seconds(kind, level_name(value)) == number_of(value)


@given(st.integers(-999_999, 999_999), st.integers(1, 12))
def test_a_short_decimal_has_one_name_in_both_widths(digits, exponent):
    value = float(f"{digits}e-{exponent}")
    assert level_name(np.float32(value)) == level_name(value)
    assert float(level_name(value)) == value


def test_one_row_in_any_container_predicts_like_the_batch():
    X, y = flats()
    X = X.assign(day=DAYS[np.arange(len(X)) % 4], id=2**60 + np.arange(len(X)) % 3)
    y += X["id"] % 3 + X["day"].dt.day % 4
    for columns in (list(X), ["city", "area"], ["area"]):
        frame = X[columns]
        model = regressor(categorical_features=["id"] if "id" in columns else None).fit(frame, y)
        polars_frame = pl.from_pandas(frame)
        views = pa.table(polars_frame.with_columns(pl.col(pl.String).cast(pl.Categorical)))
        series = frame.iloc[3]
        for row in (series, series[::-1], series.to_dict(), pa.table(polars_frame)[3:4], views[3:4]):
            assert_array_equal(model.predict(row), model.predict(frame)[3:4])
            assert_array_equal(model.apply(row), model.apply(frame)[3:4])
            assert_array_equal(model.shap_values(row), model.shap_values(frame[3:4]))


def test_a_column_is_not_read_as_one_row():
    X, y = flats()
    with pytest.raises(ValueError, match="600 features"):
        regressor().fit(X[["area"]], y).predict(X["area"])


class CudfStandIn:
    """Wraps a pandas object and, like cuDF, forbids iteration over its values."""

    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __getattr__(self, name):
        if name in ("itertuples", "iterrows", "tolist", "to_list"):
            raise TypeError("cuDF does not support iteration")
        return getattr(self.wrapped, name)

    def __iter__(self):
        raise TypeError("cuDF does not support iteration")

    def __len__(self):
        return len(self.wrapped)


class CudfSeries(CudfStandIn):
    def to_arrow(self):
        return pa.array(self.wrapped)


class CudfFrame(CudfStandIn):
    @property
    def iloc(self):
        raise TypeError("Reading by row copies each value from the device")

    def __getitem__(self, name):
        return CudfSeries(self.wrapped[name])


def test_a_one_row_cudf_frame_is_read_by_column(monkeypatch):
    X, y = flats()
    model = regressor().fit(X, y)
    expected = model.predict(X)[:1]
    cudf = types.ModuleType("cudf")
    vars(cudf).update(DataFrame=CudfFrame, Series=CudfSeries, __version__="26.10.0")
    monkeypatch.setitem(sys.modules, "cudf", cudf)
    assert_array_equal(model.predict(CudfFrame(X[:1])), expected)
