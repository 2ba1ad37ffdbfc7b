"""Parquet files give the model of the frame that they were written from."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from benchmarks import batches
from gpugbdt import Dataset
from gpugbdt.data import cut_points
from gpugbdt.data import parquet as reader

from ..helpers import classifier, ranker, regressor, saved
from .test_batches import mixed


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(reader, "BATCH_CELLS", 0)
    monkeypatch.setattr(reader, "MIN_BATCH_ROWS", 170)
    monkeypatch.setattr(cut_points, "SAMPLE_ROWS", 300)


def written(directory, frame, cuts=(0, 30, 30, 400, 700)):
    """The first file has only gaps in two columns, which gives them Arrow's null type."""
    paths = [directory / f"part-{number}.parquet" for number in range(len(cuts) - 1)]
    for path, start, stop in zip(paths, cuts, cuts[1:], strict=False):
        frame[start:stop].to_parquet(path, row_group_size=250, index=True)
    return paths


def test_files_a_directory_and_a_pattern(tmp_path):
    X, y = mixed()
    weights = np.arange(700) % 3
    paths = written(tmp_path, X.assign(y=y, w=weights))
    (tmp_path / "_SUCCESS").touch()
    parameters = {"categorical_features": ["floor"], "max_native_levels": 20, "early_stopping_rounds": 2}
    expected = saved(regressor(**parameters).fit(X, y, weights))
    for given in (paths, tmp_path, str(tmp_path / "*.parquet")):
        data = Dataset.from_parquet(given, target="y", sample_weight="w")
        assert saved(regressor(**parameters).fit(data)) == expected


def test_chosen_columns_labels_and_queries(tmp_path):
    X, y = mixed()
    frame = X.assign(grade=np.digitize(y, [2, 3]), query=(np.arange(700) // 9).astype(str))
    paths, columns = written(tmp_path, frame), ["floor", "built", "area"]
    data = Dataset.from_parquet(paths, "grade", qid="query", columns=columns)
    assert saved(ranker().fit(data)) == saved(ranker().fit(X[columns], frame["grade"], qid=frame["query"]))
    data = Dataset.from_parquet(paths, "city", columns=columns)
    model = classifier().fit(data)
    assert saved(model) == saved(classifier().fit(X[columns], X["city"]))
    np.testing.assert_array_equal(model.predict(data), model.predict(X))


def test_files_may_differ_in_order_and_width(tmp_path):
    X, y = mixed()
    frame = X.assign(y=y)
    paths = written(tmp_path, frame)
    frame[400:][frame.columns[::-1]].astype({"floor": "float32"}).to_parquet(paths[-1])
    assert saved(regressor().fit(Dataset.from_parquet(paths, "y"))) == saved(regressor().fit(X, y))


def test_the_directorys_of_a_partition_are_columns(tmp_path):
    X, y = mixed()
    X[["area", "floor", "city"]].assign(y=y).to_parquet(tmp_path, partition_cols=["city"])
    frame = pd.read_parquet(tmp_path)
    expected = regressor().fit(frame.drop(columns="y"), frame["y"])
    assert saved(regressor().fit(Dataset.from_parquet(tmp_path, "y"))) == saved(expected)


def test_a_pass_reads_only_the_columns_that_it_needs(tmp_path, monkeypatch):
    X, y = mixed()
    paths = written(tmp_path, X[["area", "city"]].assign(y=y), (0, 700))
    asked, original = [], reader._read_batches
    monkeypatch.setattr(
        reader, "_read_batches", lambda file, names: asked.append(names) or original(file, names)
    )
    regressor().fit(Dataset.from_parquet(paths, "y"))
    assert asked == [["y", "city"], ["area"], ["area"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="area"), r"part-3.parquet lacks the column\(s\) \['area'\]"),
        (lambda frame: frame.assign(more=1), r"part-3.parquet has the column\(s\) \['more'\]"),
        (lambda frame: frame.assign(floor="top"), "part-3.parquet: Column 'floor' changes from numbers"),
    ],
)
def test_a_changed_schema_names_the_file(tmp_path, change, message):
    X, y = mixed()
    paths = written(tmp_path, X.assign(y=y))
    change(X.assign(y=y)).to_parquet(paths[-1])
    with pytest.raises(ValueError, match=message):
        Dataset.from_parquet(paths, "y")


def test_a_file_that_changes_or_is_damaged(tmp_path):
    path = tmp_path / "table.parquet"
    parquet.write_table(pa.table({"x": [1.0, 2.0], "y": [1, 2]}), path)
    data = Dataset.from_parquet(path, "y")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="has changed since"):
        regressor().fit(data)
    with pytest.raises(ValueError, match=r"table\.parquet cannot be read as Parquet"):
        Dataset.from_parquet(path, "y")


def test_the_benchmark_runs(capsys):
    batches.main(["--rows", "2000", "--rounds", "3", "--ways", "cache"])
    assert float(capsys.readouterr().out.split()[-2]) < np.log(2)


def test_wrong_arguments(tmp_path):
    paths = written(tmp_path, mixed()[0])
    with pytest.raises(FileNotFoundError, match="No file or directory matches"):
        Dataset.from_parquet(tmp_path / "absent", "area")
    with pytest.raises(ValueError, match=r"lacks the column\(s\) \['rent'\]"):
        Dataset.from_parquet(paths, "rent")
    with pytest.raises(ValueError, match="cannot also be one of the features"):
        Dataset.from_parquet(paths, "area", columns=["area", "floor"])
    with pytest.raises(ValueError, match="0 rows"):
        Dataset.from_parquet(paths[1], "area")
