"""Holding the bins once, in memory or in a cache directory, changes no model."""

import errno
import os
import shutil

import numpy as np
import pytest
from scipy import sparse

from gpugbdt import Dataset
from gpugbdt.data import bin_storage

from ..helpers import classifier, numbers, regressor, saved
from .test_batches import in_batches, mixed


def stored(data):
    return data._kept["whole"][1].binned.data


@pytest.mark.parametrize("n_columns", [1, 9, 20, 28, 33, 75])
@pytest.mark.parametrize("parameters", [{}, {"subsample": 0.6, "max_leaves": 9, "objective": "quantile"}])
def test_bins_that_are_held_once(n_columns, parameters):
    X, _ = numbers(5000, n_columns)
    X[:, 1::2] = np.rint(3 * X[:, 1::2])  # these would share lanes
    X[::7, ::3] = np.nan
    y, parameters = np.nansum(X, axis=1), parameters | {"n_estimators": 5, "n_jobs": 2}
    data = in_batches(X, y)
    data.source.storage.copied_cells = 0
    assert saved(regressor(**parameters).fit(data)) == saved(regressor(**parameters).fit(X, y))
    assert stored(data).in_blocks


def test_a_table_in_memory_is_binned_once_if_twice_would_not_fit(monkeypatch):
    X, y = numbers()
    roomy, tight = Dataset(X, y), Dataset(X, y)
    expected = saved(regressor().fit(roomy))
    monkeypatch.setattr(bin_storage, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(bin_storage, "free_memory", lambda: 42 * len(y))
    assert saved(regressor().fit(tight)) == expected
    assert stored(tight).in_blocks and not stored(roomy).in_blocks


def test_a_cache_directory(tmp_path, device_name):
    (X, y), (other, truth), directory = mixed(), mixed(seed=1), tmp_path / "new" / "cache"
    y, truth = np.digitize(y, [2, 3]), np.digitize(truth, [2, 3])
    data, valid = in_batches(X, y, cache_dir=directory), in_batches(other, truth, cache_dir=directory)
    model = classifier(n_estimators=3, device=device_name)
    assert saved(model.fit(data, eval_set=[valid])) == saved(model.fit(X, y, eval_set=[(other, truth)]))
    assert not list(directory.iterdir())
    if device_name == "cpu":
        assert isinstance(stored(data).dense_bins.base, memoryview)  # of the file's mapping


def test_sparse_batches_with_full_columns_in_a_cache_directory(tmp_path):
    X = sparse.hstack([sparse.random_array((700, 9), density=d, rng=0) for d in (0.05, 0.6)], "csr")
    y = X @ np.arange(18.0)
    assert saved(regressor().fit(in_batches(X, y, cache_dir=tmp_path))) == saved(regressor().fit(X, y))


@pytest.mark.parametrize("foreseen", [True, False])
def test_a_full_disk_is_reported_and_the_dataset_still_serves(tmp_path, monkeypatch, foreseen):
    X, y = numbers(5000)
    data, usage = in_batches(X, y, cache_dir=tmp_path), shutil.disk_usage(tmp_path)

    def refuse(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        if foreseen:
            patch.setattr(shutil, "disk_usage", lambda directory: usage._replace(free=100))
        else:
            patch.setattr(os, "posix_fallocate", refuse, raising=False)
        with pytest.raises(
            OSError, match=r"cache directory .* cannot hold the bins: No space left"
        ) as caught:
            regressor().fit(data)
    assert caught.value.errno == errno.ENOSPC and not list(tmp_path.iterdir())
    assert saved(regressor().fit(data)) == saved(regressor().fit(X, y))


def test_a_file_is_no_cache_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        in_batches(*numbers(), cache_dir=tmp_path / "file")
