"""Cells that lie over 2^32 places into their buffers, at the cost of only the pages in use."""

import ctypes
import dataclasses

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from gpugbdt import RandomForestRegressor
from gpugbdt.devices import to_host
from gpugbdt.training import feature_blocks
from gpugbdt_kernels.binning.assign_bins import FANOUT, AssignBinsArgs, bin_rows
from gpugbdt_kernels.binning.binned_matrix import MAX_BINS, BinnedMatrix
from gpugbdt_kernels.binning.feature_blocks import PackBlocksArgs, Word, pack_blocks
from gpugbdt_kernels.common.matrix import as_matrix

from .helpers import numbers, regressor, saved

FAR = 5 << 30  # any 32-bit product, signed or not, would wrap


def behind(array, shape, strides):
    """A view that starts ``FAR`` elements before an array. Nothing is there, so a wrapped offset faults."""
    shift = FAR * array.itemsize
    if isinstance(array, np.ndarray):
        memory = (ctypes.c_char * (shift + array.nbytes)).from_address(array.ctypes.data - shift)
        memory.owner = array
        return np.ndarray(shape, array.dtype, memory, strides=strides)
    from cupy import cuda

    memory = cuda.UnownedMemory(array.data.ptr - shift, shift + array.nbytes, array, array.device.id)
    return type(array)(shape, array.dtype, cuda.MemoryPointer(memory, 0), strides)


def far_buffer(array):
    return behind(array, (FAR + array.size,), (array.itemsize,))


@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_table_that_is_spread_over_twenty_gigabytes(tmp_path, layout):
    X, y = numbers(1000, 5)
    X, cells = X.astype(np.float32), np.memmap(tmp_path / "holes", np.float32, "w+", shape=FAR + 1000)
    (tmp_path / "holes").unlink()
    spread = as_strided(cells, X.shape, (4 * (FAR // 999), 4) if layout == "rows" else (4, FAR))
    spread[:] = X[:, ::-1]
    X = np.ascontiguousarray(spread)
    for model in (
        regressor(n_estimators=1),
        regressor(n_estimators=300),
        RandomForestRegressor(n_estimators=3),
    ):
        assert saved(model.fit(spread, y)) == saved(model.fit(X, y))
        for method in (model.predict, model.apply, model.shap_values):
            assert_array_equal(method(spread), method(X))


@pytest.mark.parametrize("n_trees", [1, 8])
def test_prediction_from_a_far_column(device, n_trees):
    column, y = numbers(300, 1)
    X = np.c_[np.zeros((300, 5)), column]
    model = regressor(n_estimators=n_trees).fit(X, y)
    table = model._read(behind(device.upload(column.ravel()), X.shape, (8, 8 * FAR // 5)))[1]
    assert_array_equal(to_host(model.model_.margins(device, table))[:, 0], model.predict(X))
    assert_array_equal(to_host(model.model_.leaves(device, table)), model.apply(X))


def test_binning_and_packing_a_far_column(device):
    values, cuts = np.arange(200.0), np.arange(MAX_BINS) + 0.5
    column_bins, words = device.zeros(200, np.uint8), device.zeros(200, np.int64)
    data = BinnedMatrix(dense_bins=far_buffer(column_bins), n_rows=FAR // 5)
    binning = AssignBinsArgs(
        matrix=as_matrix(device.upload(values[:, None])),
        data=data,
        n_features=1,
        column_of=device.upload(np.array([5])),
        cut_starts=device.upload(np.array([0, MAX_BINS])),
        cuts=device.upload(cuts),
        coarse=device.upload(cuts[FANOUT - 1 :: FANOUT].copy()),
    )
    device.run(bin_rows, binning, 200)
    layout = np.zeros(1, Word.dtype)
    layout["first"], layout["stop"], layout["start"], layout["width"] = 5, 6, FAR, 1
    factors = device.upload(np.arange(6))
    packing = PackBlocksArgs(
        data=data, layout=device.upload(layout), n_words=1, factors=factors, blocks=far_buffer(words)
    )
    device.run(pack_blocks, packing, 200)
    assert_array_equal(to_host(column_bins), values + 1)
    assert_array_equal(to_host(words), 5 * (values + 1))


def test_training_from_far_blocks(device_name, monkeypatch):
    def far_blocks(*arguments):
        shifted.append(near := dataclass(*arguments))
        return dataclasses.replace(near, words=far_buffer(near.words), starts=near.starts + FAR)

    (X, y), dataclass, shifted = numbers(5000, 36), feature_blocks.Blocks, []
    expected = saved(regressor(n_estimators=2).fit(X, y))
    monkeypatch.setattr(feature_blocks, "Blocks", far_blocks)
    assert saved(regressor(n_estimators=2, device=device_name).fit(X, y)) == expected and shifted
