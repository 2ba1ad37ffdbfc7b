"""Each device's histogram and row kernels, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpugbdt import Dataset
from gpugbdt.devices import to_host
from gpugbdt.training.booster import Booster
from gpugbdt.training.trainer import Trainer
from gpugbdt_kernels.growth.state import GrowingNode

from ..data.test_binning import cuts_of
from ..helpers import regressor


def make_booster(device, X, y, **parameters):
    training = Trainer(device, "regression", regressor(**parameters), Dataset(X, y, 1 + np.sin(y) ** 2), None)
    prepared = training.datasets.prepare_all_rows(training.parameters)
    booster = Booster(device, training.parameters, training.objective, prepared, [])
    return booster, prepared.binned


def table(n_rows, n_columns):
    random = np.random.default_rng(n_columns)
    X = random.integers(1, random.choice([3, 4, 9, 200], n_columns), (n_rows, n_columns)).astype(np.float32)
    return X, 100 * (X[:, 0] > 1) + random.normal(size=n_rows)


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "filled"), [(70_000, 3, 1), (4100, 13, 1), (4100, 75, 1), (9000, 40, 0.05)]
)
@pytest.mark.parametrize("min_child_samples", [1, 2])
def test_the_roots_histogram(device, monkeypatch, n_rows, n_columns, filled, min_child_samples):
    X, y = table(n_rows, n_columns)
    X *= np.random.default_rng(0).random(X.shape) < filled
    booster, binned = make_booster(
        device, X if filled == 1 else sparse.csr_array(X), y, min_child_samples=min_child_samples
    )
    grower = booster._grower
    monkeypatch.setattr(grower, "repeat_levels", lambda level: None)
    monkeypatch.setattr(grower, "finish_trees", lambda: None)
    booster.step()
    growth = grower.growth
    root = to_host(growth.nodes).view(GrowingNode.dtype)[0]
    histogram = to_host(growth.histograms)[root["slot"] * growth.histogram_size :]
    planes = [*to_host(growth.pairs).view(np.int32).reshape(-1, 2).T, np.ones(n_rows)][: grower.n_planes]
    for column in grower.columns:
        bins, n_bins = (
            np.searchsorted(cuts_of(binned.bins, column["feature"]), X[:, column["feature"]]) + 1,
            column["n_bins"],
        )
        for plane, values in enumerate(planes):
            places = (
                plane * n_bins + np.arange(n_bins)
                if device.xp is np
                else 32 * (np.arange(n_bins) * len(planes) + plane)
            )
            assert_array_equal(histogram[column["cell"] + places], np.bincount(bins, values, n_bins).cumsum())


@pytest.mark.parametrize("n_rows", [33, 1025, 20_000])
def test_every_node_holds_the_rows_that_reach_it(device, n_rows):
    X, y = table(n_rows, 4)
    booster, binned = make_booster(device, X, y, max_depth=3)
    booster.step()
    growth = booster._grower.growth
    nodes, rows = to_host(growth.nodes).view(GrowingNode.dtype), to_host(growth.rows)
    dense_bins, waiting, n_checked = (
        to_host(binned.data.dense_bins).reshape(-1, n_rows),
        [(nodes[0], np.arange(n_rows))],
        0,
    )
    while waiting:
        node, expected = waiting.pop()
        assert node["count"] == len(expected)
        if node["left"] and node["depth"] < 2:
            left = dense_bins[node["split"]["column"], expected] <= node["split"]["bin"]
            waiting += [(nodes[node["left"]], expected[left]), (nodes[node["left"] + 1], expected[~left])]
        else:
            assert_array_equal(np.sort(rows[node["start"] :][: node["count"]]), expected)
            n_checked += 1
    assert n_checked >= 2
