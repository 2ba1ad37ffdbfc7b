"""A value means the same in CSV as in Parquet: as a feature, as a declared category and as a target."""

import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpugbdt import load_model
from gpugbdt.readers.format_options import FormatOptions
from gpugbdt.readers.number_parser import CellError, ParseOptions
from gpugbdt.readers.type_inference import infer_column

from ..processes import run_python
from .tables import QUICK, load, save

CODES = np.arange(80) % 4
TARGET = 10.0 * CODES + 0.5
TRAIN = f"--target y --output model.gbdt {QUICK}"
DAYS = pd.to_datetime(["2024-01-31", "2023-12-01", "2024-02-13", "1949-05-20"])
COLUMNS = {
    "date": DAYS.date,
    "timestamp": (DAYS + pd.Timedelta("3h 250ms")).as_unit("ns"),
    "zoned timestamp": DAYS.tz_localize("Asia/Tokyo"),
    "month": DAYS.to_period("M"),
    "quarter": pd.period_range("1999Q3", periods=4, freq="Q"),
    "week": DAYS.to_period("W"),
    "time": np.array([datetime.time(hour, 30) for hour in (9, 0, 23, 12)]),
    "duration": pd.to_timedelta([1, 50, 3, 24], "h"),
    "float": np.array([0.1, 2.0, 1e-7, 1234.5]),
    "float32": np.array([0.1, 2.0, 1e-7, 1234.5], np.float32),
    "integer": np.array([7, -1, 2**60, 2**60 + 1]),
    "boolean": np.array([True, False, False, True]),
}


def infer_text(values, **options):
    kind, converted = infer_column(
        pa.chunked_array([values], pa.string()), ParseOptions(FormatOptions(**options))
    )
    return kind, converted.to_pylist()


def save_both_formats(frame):
    save("data.csv", frame)
    frame.to_parquet("data.parquet")


@pytest.mark.parametrize(
    "text",
    ["1949-04", "1949/4", "1949M04", "04/1949", "Apr 1949", "APRIL-1949", "1949 Apr", "1949Q2", "Q2 1949"],
)
def test_period_is_read_as_its_first_day(text):
    assert infer_text([text, "NA"]) == ("date", [datetime.datetime(1949, 4, 1), None])


@given(st.lists(st.times(), min_size=1), st.sampled_from(["%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M%p"]))
def test_times_of_day_match_strptime(times, time_format):
    text = [time.strftime(time_format) for time in times]
    expected = [datetime.datetime.strptime(each, time_format).time() for each in text]
    assert infer_text([*text, None]) == ("time", [*expected, None])


def test_clock_values_beyond_a_day_are_durations():
    assert infer_text(["9:30", "24:00"]) == ("duration", [datetime.timedelta(hours=h) for h in (9.5, 24)])


@pytest.mark.parametrize(
    "values", [["2008-09", "2009-10", "2012-13"], ["1234-05", "8810-44"], ["1/250", "1/2000"]]
)
def test_seasons_and_codes_stay_categories(values):
    assert infer_text(values) == ("category", values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["2024-01", "2024-02", "2024-13"], "'2024-13' is not a date"),
        (["10:00", "11:00", "noon"], "'noon' is not a time of day"),
        (["31.01.72", "31.01.55"], "'31.01.55' may be in the 1900s or the 2000s"),
        (["Jan-24", "Feb-24"], "--date-format %b-%y"),
    ],
)
def test_invalid_or_ambiguous_value_reports_error(values, message):
    with pytest.raises(CellError, match=message):
        infer_text(values)


def test_date_format_resolves_two_digit_years():
    assert infer_text(["31.01.55"], date_format="%d.%m.%y") == ("date", [datetime.datetime(2055, 1, 31)])
    assert infer_text(["Feb-24"], date_format="%b-%y") == ("date", [datetime.datetime(2024, 2, 1)])


@pytest.mark.parametrize("options", ["", "--categorical x", "--categorical x --cache-dir ."])
@pytest.mark.parametrize("name", COLUMNS)
def test_csv_and_parquet_give_one_model(name, options, command):
    frame = pd.DataFrame({"x": COLUMNS[name][CODES], "y": TARGET})
    save_both_formats(frame)
    models = []
    for training, other in (("data.csv", "data.parquet"), ("data.parquet", "data.csv")):
        trained = command(f"train {training} --validation {other} {TRAIN} {options} --quiet")
        predicted = command(f"predict model.gbdt {other} --output out.csv --quiet")
        assert trained.err == predicted.err == ""
        assert load("out.csv")["prediction"].tolist() == load_model("model.gbdt").predict(frame).tolist()
        models.append(Path("model.gbdt").read_bytes())
    if options or name != "float32":  # whose thresholds differ from those of its shortest decimals
        assert models[0] == models[1]
    assert (load_model("model.gbdt").model_.schema.inputs[0].kind == "category") == bool(options)


def test_parquet_periods_are_dates_in_a_process_without_pandas(command):
    save_both_formats(pd.DataFrame({"x": COLUMNS["month"][CODES], "y": TARGET}))
    command(f"train data.csv {TRAIN}")
    code = """
        import sys, gpugbdt.cli
        sys.argv[1:] = "predict model.gbdt data.parquet".split()
        gpugbdt.cli.main()
        """
    assert run_python(code, emulator=False) == command("predict model.gbdt data.csv").out.strip()


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("date", ["31.01.2024", "01.12.2023", "13.02.2024", "20.05.1949"]),
        ("time", ["9:30 AM", "12:30 AM", "11:30 PM", "12:30 PM"]),
        ("float", ["0,10", "2,00", "1,0E-07", "1.234,50"]),
        ("boolean", ["TRUE", "false", "0", "1"]),
    ],
)
def test_declared_category_matches_other_spellings(name, spellings, command):
    frame = pd.DataFrame({"x": COLUMNS[name][CODES], "y": TARGET})
    frame.to_parquet("data.parquet")
    save("new.csv", frame.assign(x=np.array(spellings)[CODES]).to_csv(index=False, sep=";", decimal=","))
    scores = [
        command(f"train data.parquet --validation {validation} {TRAIN} --categorical x").out
        for validation in ("data.parquet", "new.csv")
    ]
    assert scores[0] == scores[1]
    assert command("predict model.gbdt new.csv --output out.csv --quiet").err == ""
    assert load("out.csv")["prediction"].tolist() == load_model("model.gbdt").predict(frame).tolist()


@pytest.mark.parametrize(
    "values", [["1.1", "1.10"], ["038.9", "250.1"], ["01/02/2024", "03/04/2024"], ["1", "?"]]
)
def test_declared_category_keeps_text_that_conversion_would_change(values, command):
    save("data.csv", pd.DataFrame({"x": np.array(values)[CODES % 2], "y": TARGET}))
    command(f"train data.csv {TRAIN} --categorical x")
    assert load_model("model.gbdt").model_.schema.inputs[0].levels == values


@pytest.mark.parametrize("name", ["date", "time", "float"])
def test_unseen_declared_category_gets_the_same_warning(name, command):
    frame = pd.DataFrame({"x": COLUMNS[name][CODES], "y": TARGET})
    save("train.csv", frame[CODES > 0])
    command(f"train train.csv {TRAIN} --categorical x")
    save_both_formats(frame)
    warnings = [command(f"predict model.gbdt {data} --quiet").err for data in ("data.csv", "data.parquet")]
    assert warnings[0] == warnings[1]
    assert "training lacked in 20 rows" in warnings[0]


@pytest.mark.parametrize("name", ["date", "time", "boolean"])
def test_target_gives_the_same_classes(name, command, refusal):
    save_both_formats(pd.DataFrame({"x": CODES, "y": COLUMNS[name][CODES]}))
    models = []
    for data in ("data.csv", "data.parquet"):
        command(f"train {data} {TRAIN}")
        models.append(Path("model.gbdt").read_bytes())
        if name != "boolean":
            assert "number" in refusal(f"train {data} {TRAIN} --task regression")
    assert models[0] == models[1]


@pytest.mark.parametrize("data", ["data.csv", "data.parquet", "data.csv --cache-dir ."])
def test_categories_that_differ_only_in_case_are_reported(data, command):
    cities = np.array(["Zürich", "ZÜRICH", "Bern", "Cork"])
    save_both_formats(pd.DataFrame({"city": cities[CODES], "y": TARGET}))
    warning = command(f"train {data} {TRAIN} --quiet").err
    assert "'city' has categories that differ only in letter case" in warning
    assert warning.endswith(": 'ZÜRICH', 'Zürich'.\n")
    save("new.csv", "city\nbern\n")
    assert "differs only in case from 'Bern'" in command("predict model.gbdt new.csv").err
