"""Parquet directories, LibSVM, ARFF and aligned tables give the model of the same data in memory."""

import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from gpugbdt import GBDTClassifier, GBDTRanker, GBDTRegressor, load_model
from gpugbdt.readers import libsvm_reader
from gpugbdt.readers.arff_reader import read_arff
from gpugbdt.readers.csv_dialect import detect_dialect

from ..helpers import saved
from .tables import QUICK, flats, load, save

PARAMETERS = {"n_estimators": 8, "learning_rate": 0.5, "device": "cpu"}
OUTPUT = f"--output model.gbdt {QUICK}"
RNG = np.random.default_rng(0)
MATRIX = RNG.random((120, 5)).round(3) * (RNG.random((120, 5)) < 0.6)
TARGET = (MATRIX @ [1, 2, 3, 4, 5]).round(3)


def read_predictions(result):
    return load(io.BytesIO(result.out.encode()))["prediction"].tolist()


def format_libsvm(X, y, **options):
    content = io.BytesIO()
    dump_svmlight_file(X, y, content, **options)
    return content.getvalue()


@pytest.mark.parametrize("data", ["flats", "'flats/*/*.parquet'", "flats --cache-dir ."])
@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_partitioned_directory(writer, data, command):
    frame = flats().sort_values("zip", kind="stable")[["city", "area", "listed", "lift", "rent", "zip"]]
    if writer == "pandas":
        frame.to_parquet("flats", partition_cols=["zip"], index=False)
    else:
        pl.from_pandas(frame).write_parquet("flats", partition_by="zip")
    expected = GBDTRegressor(**PARAMETERS).fit(frame.drop(columns="rent"), frame["rent"])
    assert "3 files" in command(f"train {data} --target rent {OUTPUT}").err
    assert Path("model.gbdt").read_bytes() == saved(expected)
    result = command(f"predict model.gbdt {data.split()[0]}")
    assert read_predictions(result) == expected.predict(frame).tolist()


def test_files_of_a_directory_may_differ_in_types_but_not_in_columns(command, refusal):
    frame = pd.DataFrame({"x": [1, 2, 2.5, 4], "city": [None, None, "Bern", "Cork"], "y": [1.5, 2, 3, 4]})
    Path("data").mkdir()
    frame[:2].astype({"x": "int8", "city": object}).to_parquet("data/a.parquet")
    frame[2:3].astype({"city": "category"}).to_parquet("data/b.parquet")
    frame[3:][["y", "city", "x"]].to_parquet("data/c.parquet")
    train = f"train data --target y {OUTPUT}"
    command(train)
    command("predict model.gbdt data --keep-all --output out.csv")
    pd.testing.assert_frame_equal(load("out.csv")[["x", "city", "y"]], frame, check_dtype=False)
    assert "would overwrite an input" in refusal("predict model.gbdt data --output data/b.parquet")
    frame.assign(y=[1, None, 2, 3]).to_parquet("data/d.parquet")
    assert "d.parquet, row 2, column 'y'" in refusal(train)
    frame.assign(x="a").to_parquet("data/d.parquet")
    assert "d.parquet: the column 'x' has the type" in refusal(train)
    frame.assign(more=1).to_parquet("data/d.parquet")
    assert "d.parquet has the column 'more'" in refusal(train)


@pytest.mark.parametrize(("name", "zero_based"), [("a.libsvm", False), ("a.txt", True), ("a.gz", False)])
def test_libsvm_gives_the_model_of_the_matrix(name, zero_based, command, monkeypatch):
    monkeypatch.setattr(libsvm_reader, "BLOCK_CHARACTERS", 100)
    content = format_libsvm(MATRIX, TARGET, zero_based=zero_based, comment="a comment")
    save(name, gzip.compress(content) if name.endswith(".gz") else content)
    command(f"train {name} --validation {name} {OUTPUT}")
    expected = GBDTRegressor(**PARAMETERS).fit(MATRIX, TARGET)
    assert load_model("model.gbdt").predict(MATRIX).tolist() == expected.predict(MATRIX).tolist()
    rows = MATRIX[:9] * [0, 1, 1, 1, 0]  # neither the first index nor the last occurs
    save("new.libsvm", format_libsvm(rows, np.zeros(9), zero_based=zero_based))
    assert read_predictions(command("predict model.gbdt new.libsvm")) == expected.predict(rows).tolist()
    command("explain model.gbdt new.libsvm --keep label --output shap.csv")
    assert np.array_equal(load("shap.csv").drop(columns="label"), expected.shap_values(rows))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_libsvm_line_ends(line_end):
    data = libsvm_reader.read_libsvm(io.StringIO(f"1 1:2 # a{line_end}0 2:3{line_end}", newline=""))
    assert data.features.toarray().tolist() == [[0, 2, 0], [0, 0, 3]]


def test_libsvm_query_ids_select_ranking(command):
    relevance = np.digitize(TARGET, [3, 6])
    query_ids = np.arange(120) // 10
    save("rank.txt", format_libsvm(MATRIX, relevance, query_id=query_ids))
    command(f"train rank.txt {OUTPUT}")
    expected = GBDTRanker(**PARAMETERS).fit(MATRIX, relevance, qid=query_ids)
    command("predict model.gbdt rank.txt --keep qid --output out.csv")
    assert load("out.csv").values.tolist() == np.c_[query_ids, expected.predict(MATRIX)].tolist()
    assert "ndcg" in command(f"cv rank.txt --folds 3 {QUICK}").out
    assert "accuracy" in command("cv rank.txt --folds 3 --estimator cart --group qid").out


def test_libsvm_classes_and_dropped_features(command):
    labels = np.where(TARGET > 4, 1, -1)
    save("a9a", format_libsvm(MATRIX, labels, zero_based=False).replace(b"\n1 ", b"\n+1 "))
    command(f"train a9a --drop 2 {OUTPUT}")
    kept = MATRIX[:, [0, 2, 3, 4]]
    result = command("predict model.gbdt a9a")
    assert read_predictions(result) == GBDTClassifier(**PARAMETERS).fit(kept, labels).predict(kept).tolist()
    assert result.out.startswith("prediction,probability_-1,probability_1\n")


def test_libsvm_with_hashed_indices_stays_small(command):
    save("a.svm", "".join(f"{row % 2} {7 if row % 2 else 2_000_000_000}:1\n" for row in range(60)))
    command(f"train a.svm {OUTPUT}")
    assert load_model("model.gbdt").n_features_in_ == 2
    assert read_predictions(command("predict model.gbdt a.svm")) == [0, 1] * 30


def test_libsvm_first_index_for_a_model_from_python(command, refusal):
    model = GBDTRegressor(**PARAMETERS).fit(MATRIX, TARGET)
    model.save_model("model.gbdt")
    rows = MATRIX * [0, 1, 1, 1, 0]
    predict = "predict model.gbdt a.svm"
    for first_index in (0, 1):
        save("a.svm", format_libsvm(MATRIX, TARGET, zero_based=not first_index))
        assert read_predictions(command(predict)) == model.predict(MATRIX).tolist()
        save("a.svm", format_libsvm(rows, TARGET, zero_based=not first_index))
        assert "Give --first-index" in refusal(predict)
        assert (
            read_predictions(command(f"{predict} --first-index {first_index}"))
            == model.predict(rows).tolist()
        )


@given(st.integers(0, 1000), st.lists(st.integers(0, 12), min_size=1, unique=True))
def test_libsvm_feature_selection_matches_dense_indexing(seed, indices):
    matrix = sparse.random_array((6, 10), density=0.3, rng=seed).toarray().round(3)
    data = libsvm_reader.read_libsvm(io.StringIO(format_libsvm(matrix, np.zeros(6)).decode()))
    padded = np.pad(matrix, [(0, 0), (0, 3)])
    assert np.array_equal(data.select_features(np.array(indices)).toarray(), padded[:, indices])


ARFF = """% A comment
@RELATION flats in 2024
@attribute 'the city' {Bern, 'Cork, IE', Zürich}
@ATTRIBUTE\tarea\tINTEGER [0, 100]
@attribute floor {1,2}
@attribute note string
@attribute listed date "dd.MM.yyyy'T'HH:mm"
@attribute rent real
@data
Bern,20.5,1,"it's new",31.01.2024T13:30,700.5
% Another comment
'Cork, IE', ?, 2, ?, ?, 800
{0 Zürich, 3 old, 4 01.02.2024T00:00, 5 900}
"""
ARFF_FRAME = pd.DataFrame(
    {
        "the city": pd.Categorical(["Bern", "Cork, IE", "Zürich"]),
        "area": [20.5, np.nan, 0],
        "floor": pd.Categorical(["1", "2", "1"]),
        "note": ["it's new", None, "old"],
        "listed": pd.to_datetime(["2024-01-31 13:30", None, "2024-02-01 00:00"]),
        "rent": [700.5, 800, 900],
    }
)


@pytest.mark.parametrize("name", ["a.arff", "a.txt"])
def test_arff_gives_the_model_of_the_data_frame(name, command):
    pd.testing.assert_frame_equal(read_arff(io.StringIO(ARFF)).to_pandas(), ARFF_FRAME)
    save(name, "\ufeff" + ARFF.replace("\n", "\r\n"))
    command(f"train {name} --target rent --set min_child_samples=1 {OUTPUT}")
    features = ARFF_FRAME.drop(columns="rent")
    expected = GBDTRegressor(min_child_samples=1, **PARAMETERS).fit(features, ARFF_FRAME["rent"])
    assert Path("model.gbdt").read_bytes() == saved(expected)
    assert read_predictions(command(f"predict model.gbdt {name}")) == expected.predict(features).tolist()


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.svm", "1 1:2\n\n# note\n0 2:x\n1 1:3\n", "", "line 4: expected 'label index:value"),
        ("a.svm", "1 2:2 1:3\n", "", "line 1: expected"),
        ("a.txt", "1,2 1:2\n", "", "one numeric label"),
        ("a.svm", "1 qid:1 1:2\n0 1:3\n", "", "only 1 of its 2 rows have a qid"),
        ("a.svm", "# note\n1 1:2\nnan 1:3\n", "", "line 3: the target is missing"),
        ("a.svm", "", "", "no rows"),
        ("a.svm", "1\n0\n", "", "no features"),
        ("a.svm", "1 1:2\n0 1:3\n", "--drop 9", "no feature with the index '9'"),
        ("a.svm", "1 1:2\n0 1:3\n", "--categorical 1", "cannot be --categorical"),
        (
            "a.arff",
            ARFF.replace("\nBern", "\n5%"),
            "-t rent",
            "5% not found in nominal declaration, at line 10",
        ),
        ("a.arff", ARFF.replace(",700.5", ""), "-t rent", "line 10"),
        ("a.arff", ARFF.replace("31.01", "31.02"), "-t rent", "attribute 'listed'"),
        ("a.arff", ARFF.partition("@data")[0], "-t rent", "not valid ARFF"),
        ("a.arff", ARFF.partition("\nBern")[0], "-t rent", "no rows"),
        ("a.txt", "a   b   y\n1   2   3\n4       6\n1   2   3\n", "-t y", "line 3: the row has 2 fields"),
    ],
)
def test_invalid_file_reports_the_cause(name, content, options, message, refusal):
    save(name, content)
    assert message in refusal(f"train {name} {options} {OUTPUT}")


@pytest.mark.parametrize(
    ("text", "expected_width"),
    [
        ("  1.50   2   3.5\n 11.50  12  13.5\n", 3),
        ("1 2 a\n3 4 b\n", 3),
        ('18.0   8   307.0\t"chevrolet malibu"\n15.0   6   350.0\t"buick"\n', 4),
        ("1,5   2,5\n3,5   4,5\n", 2),
        ("New York\nSan Jose\n", 1),
        ("2024-01-31 10:00\n2024-02-01 11:00\n", 1),
        ("1 234;Route 66\n2 345;Route 1\n", 2),
        ("1, 2, 3\n4, 5, 6\n", 3),
    ],
)
def test_whitespace_separates_fields_only_in_aligned_tables(text, expected_width):
    assert len(detect_dialect(text, None, (), has_header=False).names) == expected_width


def test_aligned_table_without_a_header(command):
    np.savetxt("a.data", np.c_[MATRIX, TARGET], "%9.3f", newline=" \r\n")
    assert "whitespace between fields" in command(f"train a.data --no-header --target 5 {OUTPUT}").err
    expected = GBDTRegressor(**PARAMETERS).fit(MATRIX, TARGET).predict(MATRIX)
    assert read_predictions(command("predict model.gbdt a.data --no-header")) == expected.tolist()


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_predict_writes_a_line_for_each_row_of_missing_values(writer, columns, header, command):
    frame = pd.DataFrame(MATRIX[:, : len(columns)], columns=columns)
    model = GBDTRegressor(**PARAMETERS).fit(frame, TARGET)
    model.save_model("model.gbdt")
    frame.loc[[0, 50, 51, 119]] = np.nan
    if writer == "pandas":
        text = frame.to_csv(index=False, header=header)
    else:
        text = pl.from_pandas(frame).write_csv(include_header=header)
    irregular_text = text.replace("\n,\n,\n", "\n,\n  \n,,\n")  # which Arrow's parser rejects
    for content in (text, irregular_text):
        save("new.csv", content)
        result = command(f"predict model.gbdt new.csv {'' if header else '--no-header'}")
        assert read_predictions(result) == model.predict(frame).tolist()
        assert "missing in 4 rows" in result.err
