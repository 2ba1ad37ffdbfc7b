"""What binning records about float32, and which close values share a bin."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpugbdt import Dataset, load_model
from gpugbdt.data import binning
from gpugbdt.data.binning import bin_table
from gpugbdt.data.feature_matrix import MatrixTable
from gpugbdt.data.float32_rounding import BOTH, RIGHT, is_float32_boundary
from gpugbdt.devices import Cpu

from ..helpers import regressor, saved
from ..training.test_workers import row_shard_of, together

CODES = np.arange(200) % 4
LONGITUDES = np.array([-122.419415, -122.419416])


def find_bins(values, device=None):
    matrix = np.reshape(values, (len(values), -1))
    return bin_table(device or Cpu(), MatrixTable(matrix), np.full(matrix.shape[1], -1), 255).bins


def make_table():
    """Return columns whose only thresholds have the sides BOTH, none and RIGHT."""
    X = np.column_stack([LONGITUDES[CODES % 2], np.zeros(len(CODES)), 2**23 + 1 + CODES // 2])
    return X, 1.0 * CODES


def test_the_record_lists_the_thresholds_with_values_on_the_right(device_name, tmp_path):
    X, y = make_table()
    model = regressor(n_estimators=2, device=device_name).fit(X, y)
    expected = {(0, LONGITUDES.mean()): BOTH, (2, 2**23 + 1.5): RIGHT}
    assert model.model_.float32_sides == expected
    model.save_model(tmp_path / "model.gbdt")
    assert load_model(tmp_path / "model.gbdt").model_.float32_sides == expected
    assert regressor(n_estimators=2).fit(X, CODES // 2).model_.float32_sides.keys() == {(2, 2**23 + 1.5)}


def test_the_record_does_not_depend_on_how_the_fit_runs(tmp_path):
    X, y = make_table()
    expected = saved(regressor(n_estimators=4).fit(X, y))
    batches = Dataset.from_batches(lambda: [(X[:33], y[:33]), (X[33:], y[33:])])
    assert saved(regressor(n_estimators=4, n_jobs=3).fit(batches)) == expected
    assert saved(regressor(n_estimators=4).fit(sparse.csr_array(X), y)) == expected
    warm = regressor(n_estimators=2, warm_start=True).fit(X, y)
    assert saved(warm.set_params(n_estimators=4).fit(X, y)) == expected

    def interrupt_fit(state):
        if state.index == 2:
            raise KeyboardInterrupt

    resumed = regressor(n_estimators=4, checkpoint=tmp_path / "fit", checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        resumed.set_params(callbacks=[interrupt_fit]).fit(X, y)
    assert saved(resumed.set_params(callbacks=None).fit(X, y)) == expected


def test_workers_record_what_one_process_does():
    X, y = make_table()
    row_groups = [np.flatnonzero(CODES % 2 == rank) for rank in range(2)]  # each has one of the longitudes

    def fit_worker(group):
        rows = row_groups[group.rank]
        data = Dataset(X[rows], y[rows])
        data.row_shard = row_shard_of(group, rows)
        return saved(regressor(n_estimators=2, n_jobs=1).fit(data))

    assert together(2, fit_worker) == [saved(regressor(n_estimators=2).fit(X, y))] * 2


def test_a_warm_start_on_other_rows_keeps_the_earlier_record():
    X, y = make_table()
    model = regressor(n_estimators=2, warm_start=True).fit(X, y)
    expected = model.model_.float32_sides
    assert model.set_params(n_estimators=4).fit(X.round(), y).model_.float32_sides == expected


@pytest.mark.parametrize("row_count", [9000, 70_000])
def test_values_that_differ_by_rounding_error_share_a_bin(row_count, monkeypatch):
    monkeypatch.setattr(binning, "add_missed", None)  # the rows outside the sample need no second pass
    hours = np.arange(row_count) % 8760
    bins = find_bins(2 + np.sin(2 * np.pi * hours / 24))
    assert bins.n_value_bins.tolist() == [13]
    assert bins.float32_sides == {}


@pytest.mark.parametrize(
    "values",
    [1 + np.arange(50) * 2.0**-52, 1e15 + np.arange(50), [0, 1.7e9, 1.7e9 + 1e-6], [-9999, *LONGITUDES]],
)
def test_close_values_that_are_data_keep_their_bins(values):
    assert find_bins(np.array(values)).n_value_bins.tolist() == [len(values)]


@pytest.mark.parametrize("row_count", [1000, 30_000])
def test_quantile_cuts_fall_between_float32_numbers(row_count):
    X = np.random.default_rng(0).normal(20, 1, (row_count, 40))
    bins = find_bins(X)
    assert is_float32_boundary(bins.cuts[bins.cuts < np.inf]).all()
    assert bins.n_value_bins.min() > 240


def test_devices_merge_the_same_values(device):
    rows = np.arange(1500)
    X = np.column_stack([np.sin(2 * np.pi * rows / 24), 40.7 + np.random.default_rng(0).random(1500) / 100])
    assert_array_equal(find_bins(X, device).cuts, find_bins(X).cuts)
