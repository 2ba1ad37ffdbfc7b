"""predict, explain and info."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpugbdt
from gpugbdt.cli import inference
from gpugbdt.readers import csv_reader

from ..helpers import classifier, numbers, regressor
from .tables import flats, load, save, text_of

FRAME = flats(120)
X, RENT = FRAME.drop(columns="rent"), FRAME["rent"]
LABELS = np.array(["007", "=cmd()", "-1"], object)[np.digitize(RENT, [1400, 1900])]
PREDICT = "predict model.gbdt data.csv"


@pytest.fixture(scope="module")
def trained():
    return classifier().fit(X, LABELS)


@pytest.fixture
def model(trained, attempt):
    trained.save_model("model.gbdt")
    save("data.csv", FRAME)
    return trained


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.csv.gz", "out.parquet"])
def test_every_format_holds_the_labels_and_exact_probabilities(name, model, command):
    command(f"{PREDICT} --keep ZIP --keep city --output {name}")
    if name.endswith("parquet"):
        found, labels = pd.read_parquet(name), model.predict(X)
    else:
        found = pd.read_csv(name, sep="\t" if "TSV" in name else ",", dtype=str)
        labels = [each.replace("=", "'=") for each in model.predict(X)]
    probabilities = ["probability_-1", "probability_007", "probability_=cmd()"]
    assert list(found) == ["zip", "city", "prediction", *probabilities]
    assert found[["zip", "city"]].fillna("").values.tolist() == X[["zip", "city"]].fillna("").values.tolist()
    assert list(found["prediction"]) == list(labels)
    assert np.array_equal(found[probabilities].astype(float), model.predict_proba(X))


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_kept_text_is_unchanged_unless_a_spreadsheet_would_run_it(name, model, command):
    harmless = ["007", "1.50", "-5", "+1e3", "-1,5", "NA", " x ", "-", 'a "b", c', "two\nlines", "a;=b", "é"]
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\N{FULLWIDTH EQUALS SIGN}1"]
    frame = X[:19].assign(**{"=note": harmless + formulas})
    save(name, frame if name.endswith("csv") else frame.astype({"=note": "category"}).to_parquet())
    result = command(f"predict model.gbdt {name} --keep =note")
    kept = [row[0] for row in csv.reader(io.StringIO(result.out))]
    assert kept == ["'=note", *harmless, *(f"'{each}" for each in formulas)]
    assert '"a;=b"' in result.out and "formula" in result.err


def test_parquet_columns_keep_their_types(model, command):
    frame = FRAME.assign(tags=[[1, 2]] * 120, id=np.arange(120, dtype=np.int16))
    frame.to_parquet("data.parquet")
    command("predict model.gbdt data.parquet --keep-all --output out.parquet")
    found = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(found[frame.columns], pd.read_parquet("data.parquet"))
    assert list(found["prediction"]) == list(model.predict(X))


def test_a_model_from_python_reads_each_column_as_it_was_trained(command):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            " Floor": pd.Categorical(random.choice([1, 2, 3, np.nan], 300)),
            "region": random.choice(["NA", " EU", "AS"], 300),
            "new": pd.Categorical(random.random(300) < 0.5),
            "wait": pd.to_timedelta(random.integers(-(10**9), 10**9, 300), "ms"),
            "seen": pd.to_datetime(random.integers(10**9, size=300), unit="s", utc=True).tz_convert(
                "Asia/Tokyo"
            ),
        }
    )
    model = regressor(max_depth=8).fit(frame, random.random(300))
    assert model.importances("count").all()
    model.save_model("model.gbdt")
    save("data.csv", frame)
    frame.to_parquet("data.parquet")
    for name in ("data.csv", "data.parquet"):
        assert "warning" not in command(f"predict model.gbdt {name} --output out.csv").err
        assert load("out.csv")["prediction"].tolist() == model.predict(frame).tolist()


def test_a_model_without_names_takes_columns_in_order(command, refusal):
    matrix, y = numbers(50, 2)
    model = gpugbdt.RandomForestClassifier(n_estimators=3).fit(matrix, y > 2)
    model.save_model("model.gbdt")
    frame = pd.DataFrame(matrix)
    forms = {"": frame.to_csv(), "--no-header": text_of(matrix.tolist())}
    for options, content in (forms | {"--keep id": frame.add_prefix("x").to_csv(index_label="id")}).items():
        save("data.csv", content)
        command(f"{PREDICT} --output out.csv {options}")
        assert load("out.csv")["prediction"].tolist() == model.predict(matrix).tolist()
    assert "just the model's 2 columns" in refusal(PREDICT)
    save("data.csv", forms["--no-header"])
    assert "Give --header or --no-header" in refusal(PREDICT)


def test_one_column_with_decimal_commas(command):
    model = regressor().fit(X[["area"]], RENT)
    model.save_model("model.gbdt")
    save("data.csv", "area\n30,5\n80,25\n")
    expected = model.predict(pd.DataFrame({"area": [30.5, 80.25]}))
    assert list(map(float, command(PREDICT).out.split()[1:])) == expected.tolist()


def test_a_header_alone_gives_a_header(model, command):
    save("data.csv", X[:0])
    X[:0].to_parquet("data.parquet")
    for name in ("data.csv", "data.parquet"):
        assert len(command(f"predict model.gbdt {name} --keep city").out.splitlines()) == 1


def test_unseen_levels_and_empty_rows_are_reported(model, command):
    save("data.csv", "city,area,zip,listed,lift,id\nBern,30,7,,,1\n,-,,,,2\n")
    said = command(f"{PREDICT} --quiet").err
    assert (
        "'zip' has a level that training lacked in 1 row, such as '7'" in said and "missing in 1 row" in said
    )


@pytest.fixture
def long_file(model, monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 1)
    frame = flats(8000)
    frame.loc[:5000, ["zip", "area", "city"]] = "100", 50.0, None  # which alone would suggest other kinds
    save("data.csv", frame)
    save("out.csv", "old")
    return frame


def test_a_long_file_is_streamed(long_file, model, command, monkeypatch):
    sizes, predict = [], type(model).predict_proba
    expected = model.predict_proba(long_file)[:, 0]
    monkeypatch.setattr(
        type(model), "predict_proba", lambda self, X: sizes.append(len(X)) or predict(self, X)
    )
    command(f"{PREDICT} --output out.csv")
    assert load("out.csv")["probability_-1"].tolist() == expected.tolist() and max(sizes) < 4000


def test_a_late_fault_is_located_and_leaves_the_old_output(long_file, refusal):
    save(
        "data.csv",
        long_file.assign(area=long_file["area"].astype(object).mask(long_file.index == 7000, "big")),
    )
    assert "line 7,002, column 'area': 'big' is not a number" in refusal(f"{PREDICT} --output out.csv")
    assert Path("out.csv").read_text() == "old" and len(list(Path().iterdir())) == 3


def test_an_interruption_leaves_the_old_output(long_file, attempt, monkeypatch):
    calls = iter([0])

    def interrupt(X):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return 0

    monkeypatch.setattr(inference, "_count_empty_rows", interrupt)
    result = attempt(f"{PREDICT} --output out.csv")
    assert (result.status, result.err) == (130, "error: interrupted\n")
    assert Path("out.csv").read_text() == "old" and len(list(Path().iterdir())) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PREDICT} --output data.csv", "would overwrite an input"),
        (f"{PREDICT} --output link.csv", "would overwrite an input"),
        (f"{PREDICT} --output model.gbdt", "would overwrite an input"),
        (f"{PREDICT} --output out.xlsx", "the formats are"),
        (f"{PREDICT} --keep prediction", "two columns named 'prediction'"),
        (f"{PREDICT} --device gpu", "device must be"),
        ("predict data.csv model.gbdt", "not a gpugbdt model"),
        ("predict model.gbdt model.gbdt", "where a table should be"),
        ("predict model.gbdt less.csv", "no column 'area', 'lift'"),
        ("explain model.gbdt --output out.csv", "give a DATA file"),
    ],
)
def test_mistakes(line, message, model, refusal):
    save("data.csv", FRAME.assign(prediction=1))
    save("less.csv", FRAME.drop(columns=["area", "lift"]))
    Path("link.csv").symlink_to("data.csv")
    assert message in refusal(line)


def test_explain_ranks_the_columns_by_gain(model, command):
    rows = [line.split() for line in command("explain model.gbdt").out.splitlines()[1:]]
    shares = dict(zip(X, model.feature_importances_, strict=True))
    assert [row[0] for row in rows] == sorted(shares, key=shares.get, reverse=True)
    assert {row[0]: float(row[1]) for row in rows} == pytest.approx(shares, rel=1e-5)


def test_info_describes_a_model(model, command):
    lines = {" ".join(line.split()) for line in command("info model.gbdt").out.splitlines()}
    assert {
        "model GBDTClassifier with 60 trees",
        "zip category, 3 levels",
        "listed date",
        "max_depth 4",
    } <= lines


@pytest.mark.gpu
def test_info_names_the_gpu(command):
    out = " ".join(command("info").out.split())
    assert (
        f"gpugbdt {gpugbdt.__version__}" in out
        and "device auto cuda:0" in out
        and "GiB, compute capability" in out
    )


def test_explain_writes_each_rows_shap_values(model, command):
    out = command("explain model.gbdt data.csv --keep zip --output out.parquet").out
    found, expected = pd.read_parquet("out.parquet"), model.shap_values(X)
    assert list(found)[:3] == ["zip", "shap_city[-1]", "shap_area[-1]"] and list(found)[-1] == "bias[=cmd()]"
    assert np.array_equal(found.iloc[:, 1:], expected.reshape(len(X), -1))
    means = dict(zip(X, np.abs(expected).mean(axis=(0, 1)), strict=False))
    assert {line.split()[0]: float(line.split()[1]) for line in out.splitlines()[1:]} == pytest.approx(
        means, 1e-5
    )
    assert command("explain model.gbdt data.csv").out == out


@pytest.mark.parametrize(
    ("estimator", "y", "bias"),
    [
        (regressor(), RENT, "bias"),
        (classifier(), RENT > 1500, "bias"),
        (gpugbdt.RandomForestClassifier(n_estimators=3), RENT > 1500, "bias[true]"),
    ],
    ids=["regressor", "two classes", "forest"],
)
def test_explain_suits_every_shape_of_model(estimator, y, bias, command):
    estimator.fit(X, y).save_model("model.gbdt")
    save("data.csv", FRAME)
    save("out.csv", command("explain model.gbdt data.csv --output -").out)
    found = load("out.csv")
    assert list(found)[-1] == bias and np.array_equal(found, estimator.shap_values(X).reshape(len(X), -1))


def test_the_words_for_no_value_stay_with_the_model(command):
    rows = [(-999, 50)] * 20 + [(x, x) for x in range(40)]
    Path("sentinel.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows))
    command(
        "train sentinel.csv --target y --task regression --missing -999 --n-estimators 60 --output m.gbdt"
    )
    predictions = command("predict m.gbdt sentinel.csv").out.split()
    assert abs(float(predictions[1]) - 50) < 1
    assert float(command("predict m.gbdt sentinel.csv --missing NA").out.split()[1]) < 5
