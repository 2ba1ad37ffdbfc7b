"""A file that is read in batches gives the model, the messages and the errors of one that is held."""

import re
import resource
from pathlib import Path

import numpy as np
import pytest

from gpugbdt.cli import out_of_core
from gpugbdt.data import cut_points
from gpugbdt.readers import base, csv_reader

from .tables import QUICK, flats, save

FRAME = flats(900).assign(nothing=None, w=np.arange(900) % 3)
FRAME.loc[[0, 400, 401, 899], "rent"] = None
TRAIN = f"--target rent --weight w --skip-unlabelled --output model.gbdt {QUICK}"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module, name, value in (
        (csv_reader, "BLOCK_CHARACTERS", 0),
        (csv_reader, "COLUMN_CHARACTERS", 1000),
        (base, "BATCH_CELLS", 0),
        (base, "MIN_BATCH_ROWS", 130),
        (cut_points, "SAMPLE_ROWS", 300),
    ):
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def both_ways(attempt, monkeypatch):
    """Runs a command on a file that is held, and again with the file too large for that."""

    def outcome(line):
        result, model = attempt(line), Path("model.gbdt")
        content = model.read_bytes() if model.exists() else None
        model.unlink(missing_ok=True)
        return result.status, result.out, re.sub(r"in [\d.]+ s", "", result.err), content

    def both_ways(line):
        held, n_large, original = outcome(line), [], out_of_core.LargeFeatures.__init__
        monkeypatch.setattr(out_of_core, "LARGE_BYTES", 20_000)
        monkeypatch.setattr(
            out_of_core.LargeFeatures, "__init__", lambda *a: n_large.append(1) or original(*a)
        )
        assert outcome(line) == held
        assert n_large
        return held

    return both_ways


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_text_whose_last_rows_settle_its_columns(both_ways, encoding):
    late = FRAME.assign(
        code=["7"] * 898 + ["007", "8"],
        day=["01/02/2024", "02/03/2024"] * 448 + ["25/03/2024"] * 4,
        sparse=[None] * 850 + ["a", "b"] * 25,
    )
    save("data.csv", late.to_csv(index=False, sep=";", decimal=",").encode(encoding))
    status, _, said, _ = both_ways(f"train data.csv {TRAIN} --validation data.csv --encoding {encoding}")
    assert status == 0 and "'code' is read as categories" in said and "no values: 'nothing'" in said


def test_parquet_with_columns_to_convert(both_ways):
    frame = FRAME.assign(floor=np.arange(900) % 5, kind=FRAME["city"].astype("category"))
    frame.to_parquet("data.parquet", row_group_size=333)
    options = "--categorical floor --numeric zip --validation data.parquet"
    assert both_ways(f"train data.parquet {TRAIN} {options}")[0] == 0


def test_cross_validation(both_ways):
    save("data.csv", FRAME)
    assert both_ways(f"cv data.csv --target rent --skip-unlabelled --group zip --folds 3 {QUICK}")[0] == 0


def test_a_bad_cell_is_located(both_ways):
    frame = FRAME.astype({"area": object})
    frame.loc[700, "area"] = "large"
    save("data.csv", frame)
    assert "line 702, column 'area'" in both_ways(f"train data.csv {TRAIN}")[2]


def test_a_row_of_totals_is_found(both_ways):
    frame = flats(900)
    frame.loc[899, ["city", "rent"]] = "Total", frame["rent"][:-1].sum()
    save("data.csv", frame)
    assert "row of totals" in both_ways("train data.csv --target rent --output model.gbdt")[2]


def test_a_cache_directory_is_left_empty(command, refusal):
    save("data.csv", FRAME)
    command(f"train data.csv {TRAIN}")
    held = Path("model.gbdt").read_bytes()
    command(f"train data.csv {TRAIN} --cache-dir cache")
    assert Path("model.gbdt").read_bytes() == held
    assert not list(Path("cache").iterdir())
    assert "is for boosting" in refusal(f"train data.csv {TRAIN} --cache-dir cache --estimator forest")


def test_a_directory_without_room(refusal):
    save("data.csv", FRAME)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        error = refusal(f"train data.csv {TRAIN} --cache-dir cache")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "wait in cache, which cannot hold them" in error
    assert not Path("model.gbdt").exists()
