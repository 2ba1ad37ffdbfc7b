import datetime
import enum
import json
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpugbdt import DecisionTreeClassifier, GBDTRegressor, ModelFileError, RandomForestRegressor, load_model
from gpugbdt.serialization import model_file

from ..helpers import classifier, flats, ranker, regressor, saved
from .test_format import MODELS, shops


def fitted_models():
    (X, y), (table, labels) = flats(), shops()
    yield (
        X,
        regressor(monotone_constraints={1: 1}, random_state=np.random.default_rng(0), objective="huber").fit(
            X, np.c_[y, -y]
        ),
    )
    yield X, ranker().fit(X, y.clip(0), qid=np.arange(len(y)) % 9)
    yield table, classifier(class_weight={"low": 2}, early_stopping_rounds=2).fit(table, labels)
    yield X, RandomForestRegressor(n_estimators=3, oob_score=True).fit(X, np.c_[y, -y])
    yield table, DecisionTreeClassifier(algorithm="c4.5", ccp_alpha="cv").fit(table, labels == "low")
    for pair in (
        [1.5, 2.5],
        [False, True],
        [b"a", b"b"],
        [1, "a"],
        np.array([0, 9], "M8[ns]"),
        [datetime.date.min, datetime.date.max],
    ):
        yield X, classifier().fit(X, pd.Series(pair)[(y > 2).astype(int)])
    pair = [(1, ("a", 2)), (2, ("b", 3))]
    yield X, classifier(class_weight={pair[0]: 2}).fit(X, pd.Series(pair)[(y > 2).astype(int)])


def test_a_saved_or_pickled_model_is_complete(tmp_path):
    for X, model in fitted_models():
        model.save_model(tmp_path / "model")
        for copy in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert type(copy) is type(model) and saved(copy) == saved(model)
            assert_array_equal(copy.predict(X), model.predict(X), strict=True)
            for name in ("evals_result_", "parameters_", "oob_score_", "ccp_alpha_"):
                assert getattr(copy, name, None) == getattr(model, name, None)
    assert os.listdir(tmp_path) == ["model"]


class Shallow(GBDTRegressor):
    def __init__(self, levels):
        super().__init__(n_estimators=3, max_depth=levels, device="cpu")
        self.levels = levels


def test_a_subclass_is_pickled_as_itself():
    X, y = flats()
    copy = pickle.loads(pickle.dumps(model := Shallow(2).fit(X, y)))
    assert type(copy) is Shallow and copy.levels == 2
    assert_array_equal(copy.predict(X), model.predict(X))


def test_a_subclass_is_saved_as_its_base(tmp_path):
    X, y = flats()
    (model := Shallow(2).fit(X, y)).save_model(tmp_path / "model")
    copy = load_model(tmp_path / "model")
    assert type(copy) is GBDTRegressor and copy.max_depth == 2
    assert_array_equal(copy.predict(X), model.predict(X))


def test_the_header_is_strict_json_whatever_a_metric_returns():
    X, y = flats()
    content = saved(regressor(eval_metric=lambda y, predicted: np.inf).fit(X, y, eval_set=[(X, y)]))
    size = model_file.PREAMBLE.size
    assert json.loads(
        content[size:][: model_file.PREAMBLE.unpack_from(content)[3]], parse_constant=pytest.fail
    )


def test_a_model_can_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, (MODELS / "format-1-checkpoint.gbdt").read_bytes())
    os.close(writing)
    assert load_model(f"/dev/fd/{reading}").n_estimators_ == 3
    os.close(reading)


class Answer(enum.Enum):
    NO, YES = range(2)


def test_a_file_holds_no_code(tmp_path):
    X, y = flats()
    model = regressor(
        objective=lambda y, margin: (margin - y, y * 0 + 1), callbacks=[lambda state: None]
    ).fit(X, y)
    model.save_model(tmp_path / "model")
    assert_array_equal(load_model(tmp_path / "model").predict(X), model.predict(X))
    with pytest.raises(ValueError, match="objective must be"):
        load_model(tmp_path / "model").fit(X, y)
    model = classifier().fit(X, [Answer(int(value > 2)) for value in y])
    with pytest.raises(ValueError, match="cannot hold"):
        model.save_model(tmp_path / "model")
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model"):
        regressor().fit(*flats()).save_model(path)
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["model"]


def test_saving_keeps_a_files_permissions_and_follows_a_link(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (tmp_path / "link").symlink_to(path)
    regressor().fit(*flats()).save_model(tmp_path / "link")
    assert path.stat().st_mode & 0o777 == 0o600 and load_model(path).n_estimators_ == 20


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "not a gpugbdt model"),
        (lambda content: content[:20], "cut short"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: content + b"\n", "1 bytes follow its end"),
        (lambda content: content[:-1] + b"?", "checksum"),
        (lambda content: content[:8] + b"\x63" + content[9:], "format version 99"),
    ],
)
def test_a_damaged_file_is_a_clear_error(tmp_path, damage, message):
    (tmp_path / "model").write_bytes(damage((MODELS / "format-1.gbdt").read_bytes()))
    with pytest.raises(ModelFileError, match=message):
        load_model(tmp_path / "model")
