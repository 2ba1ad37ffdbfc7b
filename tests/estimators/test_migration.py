"""Format 1 files, pickles and checkpoints keep their predictions. Never regenerate the stored files."""

import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpugbdt import Dataset, load_model

from ..helpers import regressor, saved
from .format_1_datasets import make_datasets, write_partitions
from .format_1_tables import CODES, make_category_table
from .test_format import MODELS, asked, predictions, shops

CATEGORY_MODELS = MODELS / "format-1-categories"
TABLE = make_category_table()


def load_category_model(name):
    return load_model(CATEGORY_MODELS / f"{name}.gbdt"), np.loadtxt(CATEGORY_MODELS / f"{name}.txt")


@pytest.mark.parametrize("name", TABLE)
def test_levels_with_format_1_names_predict_the_same_bits(name, tmp_path):
    original, expected = load_category_model(name)
    original.save_model(tmp_path / "migrated.gbdt")
    frame = TABLE[[name]]
    for model in (original, load_model(tmp_path / "migrated.gbdt")):
        for X in (frame, frame[:5], pa.table(frame)):
            assert_array_equal(model.predict(X)[:5], expected)
        assert_array_equal([model.predict([value])[0] for value in frame[name][:5]], expected)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("datetime64", TABLE["zoned"]),
        ("zoned", TABLE["datetime64"]),
        ("date", TABLE["date"].astype("M8[ns]")),
        ("timedelta64", TABLE["timedelta"]),
        ("timedelta", TABLE["timedelta64"]),
        ("month", TABLE["month"].dt.to_timestamp()),
        ("float32", np.array([0.1, 0.2, 1 / 3, 0.4, 2.5])[CODES]),
    ],
)
def test_format_1_levels_match_other_containers(name, values):
    model, expected = load_category_model(name)
    assert_array_equal(model.predict(pa.table({name: values}))[:5], expected)


@pytest.mark.parametrize("name", ["boosted", "forest"])
def test_a_format_1_pickle_predicts_the_same_bits(name):
    model = pickle.loads((MODELS / f"format-1-pickled-{name}.pickle").read_bytes())
    expected = np.loadtxt(MODELS / f"format-1-pickled-{name}.txt")
    assert_array_equal(predictions(model, asked(model))[: len(expected)], expected)
    assert model.classes_.tolist() == ["high", "low", "mid"]


def test_a_fit_resumes_from_a_format_1_checkpoint(tmp_path):
    path = shutil.copy(MODELS / "format-1-unfinished.checkpoint", tmp_path)
    X, labels = shops()
    X = X[["city", "area"]]
    y = 1.0 * (labels == "low")
    round_indices = []
    resumed = regressor(
        n_estimators=5,
        max_depth=2,
        checkpoint=path,
        callbacks=[lambda state: round_indices.append(state.index)],
    ).fit(X, y)
    assert round_indices == [2, 3, 4]
    assert_array_equal(resumed.predict(X), regressor(n_estimators=5, max_depth=2).fit(X, y).predict(X))


def test_a_warm_start_continues_a_format_1_model():
    model, _ = load_category_model("datetime64")
    model.set_params(warm_start=True, n_estimators=9).fit(TABLE[["datetime64"]], 10.0 * CODES)
    assert model.predict(TABLE[["datetime64"]]) == pytest.approx(10.0 * CODES, abs=0.01)
    assert model.model_.float32_sides is None


def test_pickled_datasets_train_the_same_model(tmp_path, monkeypatch):
    """The pickle has relative paths, and the size and modification time of its Parquet files are mocked."""
    monkeypatch.chdir(tmp_path)
    write_partitions(tmp_path / "table")
    monkeypatch.setattr("gpugbdt.readers.parquet_reader.get_file_signature", lambda path: (0, 0))
    loaded = pickle.loads((MODELS / "format-1-datasets.pickle").read_bytes())
    for dataset, expected in zip(loaded, make_datasets(Dataset, "table"), strict=True):
        assert saved(regressor().fit(dataset)) == saved(regressor().fit(expected))
