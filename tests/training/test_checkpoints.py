"""A fit that is cut off goes on to the model that it would have made."""

import errno

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from gpugbdt import CheckpointError, GBDTClassifier, load_model

from ..helpers import classifier, flats, numbers, ranker, regressor, saved
from ..processes import run_python
from .test_workers import part_of, stretches, together


class Cut(Exception):
    pass


def cut_at(index):
    def callback(state):
        if state.index == index:
            raise Cut

    return [callback]


def interrupted(model, path, index, *data, **options):
    model = clone(model).set_params(checkpoint=path, checkpoint_seconds=0, callbacks=cut_at(index))
    with pytest.raises(Cut):
        model.fit(*data, **options)
    return model.set_params(callbacks=None)


def assert_resumes(model, path, index, *data, device="cpu", **options):
    rounds = []
    resumed = interrupted(model, path, index, *data, **options)
    assert load_model(path).n_estimators_ == index
    resumed.set_params(device=device, callbacks=[lambda state: rounds.append(state.index)])
    assert (
        saved(resumed.fit(*data, **options)) == saved(model.fit(*data, **options)) == saved(load_model(path))
    )
    assert rounds[0] == index


@settings(max_examples=12)
@given(st.integers(1, 11), st.sampled_from([0.3, 1.5]))
def test_early_stopping_remembers_its_best_round(tmp_path_factory, index, rate):
    model = regressor(n_estimators=99, early_stopping_rounds=11, subsample=0.7, learning_rate=rate)
    assert_resumes(model, tmp_path_factory.mktemp("fit") / "fit.gbdt", index, *numbers(300, noise=1.0))


def test_level_means_weights_and_another_device(tmp_path, device_name):
    X, y = flats()
    labels, weights = np.array(["low", "mid", "top"])[np.digitize(y, [0, 4])], np.arange(600) % 4
    model = classifier(n_estimators=4, max_native_levels=2, colsample_bynode=0.5)
    assert_resumes(model, tmp_path / "fit", 2, X, labels, weights, eval_set=[(X, labels)], device=device_name)


def test_ranking_and_sparse_tables(tmp_path):
    X, y = numbers(600, 30)
    X = sparse.csr_array(X * (X > 0.92))
    assert_resumes(ranker(), tmp_path / "fit", 5, X, np.digitize(y, [1, 3]), qid=np.arange(600) % 20)


def test_a_resumed_fit_does_not_tune_itself_again(tmp_path, monkeypatch):
    X, y = numbers(200, noise=1.0)
    expected = GBDTClassifier(device="cpu").fit(X, y > 2)
    model = interrupted(expected, tmp_path / "fit", 9, X, y > 2)
    monkeypatch.delattr("gpugbdt.training.defaults.tune")
    assert saved(model.fit(X, y > 2)) == saved(expected)


def test_a_warm_start(tmp_path):
    X, y = numbers(noise=1.0)
    model = regressor(n_estimators=3, warm_start=True, checkpoint=tmp_path / "fit", checkpoint_seconds=0)
    with pytest.raises(Cut):
        model.fit(X, y).set_params(n_estimators=9, callbacks=cut_at(6)).fit(X, y)
    assert saved(model.set_params(callbacks=None).fit(X, y)) == saved(regressor(n_estimators=9).fit(X, y))


def test_other_workers_can_take_over(tmp_path):
    X, y = numbers(noise=1.0)
    model = interrupted(regressor(subsample=0.5), tmp_path / "fit", 7, X, y)
    model.set_params(callbacks=cut_at(0))
    results = together(2, lambda group: saved(clone(model).fit(part_of(group, stretches(600), X, y))))
    assert set(results) == {saved(regressor(subsample=0.5).fit(X, y))}


def test_a_killed_process(tmp_path):
    code = f"""
        import multiprocessing, os, signal
        from tests.helpers import *
        model = regressor(checkpoint={str(tmp_path / "fit")!r}, checkpoint_seconds=0)
        model.callbacks = [lambda state: state.index == 12 and os.kill(os.getpid(), signal.SIGKILL)]
        child = multiprocessing.get_context("fork").Process(target=model.fit, args=numbers())
        child.start(), child.join()
        print(child.exitcode)
    """
    assert run_python(code) == "-9"
    model = regressor(checkpoint=tmp_path / "fit", callbacks=cut_at(11))
    assert saved(model.fit(*numbers())) == saved(regressor().fit(*numbers()))


def test_another_fit_is_refused_and_the_file_kept(tmp_path):
    (X, y), path = numbers(noise=1.0), tmp_path / "fit"
    model, swapped = interrupted(regressor(), path, 3, X, y), X.copy()
    swapped[[0, 1], 3], before = X[[1, 0], 3], path.read_bytes()
    for data in ((swapped, y), (X, np.append(y[:-1], 0)), (X[:, :3], y), (X, y, 1 + np.arange(600) % 2)):
        with pytest.raises(CheckpointError, match="other data"):
            model.fit(*data)
    with pytest.raises(CheckpointError, match="max_depth=4"):
        clone(model).set_params(max_depth=5).fit(X, y)
    with pytest.raises(CheckpointError, match="from a GBDTRegressor"):
        classifier(checkpoint=path).fit(X, y > 2)
    assert path.read_bytes() == before


def test_only_a_checkpoint_is_ever_replaced(tmp_path):
    (X, y), path = numbers(), tmp_path / "fit"
    for depth in (2, 3):
        model = regressor(max_depth=depth, checkpoint=path).fit(X, y)
        assert_array_equal(load_model(path).predict(X), model.predict(X))
    load_model(path).save_model(path)
    with pytest.raises(CheckpointError, match="saved model"):
        model.fit(X, y)
    path.write_text("notes")
    with pytest.raises(CheckpointError, match="not a gpugbdt model"):
        model.fit(X, y)
    with pytest.raises(FileNotFoundError, match="absent"):
        regressor(checkpoint=tmp_path / "absent" / "fit", callbacks=cut_at(1)).fit(X, y)


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = regressor(checkpoint=tmp_path / "fit", checkpoint_seconds=0)
    model.callbacks = [lambda state: state.index == 4 and monkeypatch.setattr("os.fsync", full)]
    with pytest.raises(OSError, match=r"No space.*fit"):
        model.fit(*numbers())
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]
    assert load_model(tmp_path / "fit").n_estimators_ == 4


def test_a_later_fit_removes_the_temporary_file_of_a_killed_one(tmp_path):
    path = tmp_path / "fit"
    run_python(
        f"""
        import os
        from tests.helpers import numbers, regressor

        def exit_while_saving(state):
            if state.index == 4:
                os.fsync = lambda descriptor: os._exit(0)  # no clean-up runs, as after SIGKILL

        model = regressor(checkpoint={str(path)!r}, checkpoint_seconds=0, callbacks=[exit_while_saving])
        model.fit(*numbers())
        """,
        emulator=False,
    )
    assert len(list(tmp_path.iterdir())) == 2
    assert saved(regressor(checkpoint=path).fit(*numbers())) == saved(regressor().fit(*numbers()))
    assert list(tmp_path.iterdir()) == [path]
