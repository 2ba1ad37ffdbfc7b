"""Partitioned Parquet directories give back the columns that were written, with their types."""

import datetime
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from gpugbdt import Dataset
from gpugbdt.readers.parquet_reader import open_parquet_files

from ..helpers import regressor

KEYS = {
    "integer": [-3, 20, 100],
    "float": [1.5, 2.0, 1e21],
    "boolean": [True, False],
    "zero-padded": ["01067", "10115"],
    "version": ["1.10", "1.1"],
    "escaped text": ["a/b c+%", "Zürich", "x=y", None],
    "date": [datetime.date(2024, 1, 31), None],
    "timestamp": [datetime.datetime(2024, 1, 31, 3, 4, 5, 6), datetime.datetime(2024, 2, 1)],
    "zoned timestamp": [datetime.datetime(2024, 1, 31, 3, tzinfo=datetime.UTC)],
    "time": [datetime.time(1, 2), datetime.time(13, 4, 5)],
}
WRITERS = {
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, partition_by="key"),
    "pandas": lambda table, path: table.to_pandas().to_parquet(path, partition_cols=["key"]),
    "pyarrow": lambda table, path: parquet.write_to_dataset(table, path, partition_cols=["key"]),
}


def read_column(paths, name="key"):
    """Return the values of a column in the order of the column ``row``."""
    tables = [table for file in open_parquet_files(paths) for table in file.read_batches(["row", name], 10)]
    return [row[name] for row in sorted((row for table in tables for row in table.to_pylist()), key=get_row)]


def get_row(row):
    return row["row"]


def write_part(path, row):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table({"row": [row]}), path)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("key_type", KEYS)
def test_partition_keys_round_trip(key_type, writer, tmp_path):
    expected = KEYS[key_type]
    WRITERS[writer](pa.table({"key": expected, "row": range(len(expected))}), tmp_path)
    for pattern in ("", "*", "key=*/*.parquet", "**", "**/*.parquet"):
        actual = read_column([tmp_path / pattern])
        assert actual == expected
        assert list(map(type, actual)) == list(map(type, expected))


@pytest.mark.parametrize("writer", ["polars", "pandas"])
@given(keys=st.lists(st.text("01.-eE/% =é", min_size=1, max_size=5), min_size=1, max_size=4))
def test_text_keys_stay_text_if_the_writer_records_their_type(writer, keys):
    with tempfile.TemporaryDirectory() as directory:
        WRITERS[writer](pa.table({"key": keys, "row": range(len(keys))}), Path(directory))
        assert read_column([directory]) == keys


def test_pandas_categorical_and_duration_keys(tmp_path):
    frame = pd.DataFrame(
        {"key": pd.Categorical([5, 7]), "delay": pd.to_timedelta([1, 2], "h"), "row": [0, 1]}
    )
    frame.to_parquet(tmp_path, partition_cols=["key", "delay"])
    assert pa.types.is_dictionary(open_parquet_files([tmp_path])[0].schema.field("key").type)
    assert read_column([tmp_path]) == [5, 7]
    assert read_column([tmp_path], "delay") == frame["delay"].tolist()


def test_spark_directory(tmp_path):
    root = tmp_path / "run=3"
    write_part(root / "at=2024-01-31 03%3A04%3A05/_size=1.0E10/part-0.c000.snappy.parquet", 0)
    write_part(root / "at=__HIVE_DEFAULT_PARTITION__/_size=0.5/part-0.c000.snappy.parquet", 1)
    write_part(root / "_temporary/0/part-1.parquet", 2)
    (root / "_SUCCESS").touch()
    (root / "._SUCCESS.crc").touch()
    for paths in ([root], [root / "*"], [root / "**/*.parquet"], sorted(root.glob("at=*/*/*.parquet"))):
        assert open_parquet_files(paths)[0].schema.names == ["row", "at", "_size"]
        assert read_column(paths, "at") == [datetime.datetime(2024, 1, 31, 3, 4, 5), None]
        assert read_column(paths, "_size") == [1e10, 0.5]


def test_glob_is_relative_to_a_working_directory_with_brackets(tmp_path, monkeypatch):
    write_part(tmp_path / "copy [1]/key=a/part.parquet", 0)
    monkeypatch.chdir(tmp_path / "copy [1]")
    assert read_column(["*/*.parquet"]) == ["a"]


def test_int96_timestamps_outside_the_nanosecond_range(tmp_path):
    dates = [datetime.datetime(year, 12, 31) for year in (1, 2020, 2021, 9999)]
    table = pa.table({"until": dates * 20, "row": np.arange(80) % 4})
    parquet.write_table(
        table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert read_column([tmp_path], "until")[::20] == dates
    model = regressor().fit(Dataset.from_parquet(tmp_path, "row"))
    assert model.predict(table[:4]) == pytest.approx([0, 1, 2, 3], abs=0.05)
