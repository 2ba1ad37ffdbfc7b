import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpugbdt.data.binning import bin_table
from gpugbdt.data.feature_matrix import MatrixTable, SparseTable
from gpugbdt.devices import Cpu, to_host

from ..helpers import regressor, relative_error


def binned(device, X, max_bin=255):
    table = (SparseTable if sparse.issparse(X) else MatrixTable)(X)
    return bin_table(device, table, np.full(X.shape[1], -1), max_bin)


def cuts_of(bins, feature):
    return bins.cuts[bins.starts[feature] :][: max(bins.n_value_bins[feature] - 1, 0)]


@given(
    st.sampled_from([np.float32, np.float64]).flatmap(
        lambda kind: arrays(kind, st.tuples(st.integers(1, 80), st.integers(1, 3)))
    ),
    st.sampled_from([2, 5, 256]),
)
def test_bins_match_a_search_and_keep_few_values_apart(device, X, max_bin):
    result = binned(device, X, max_bin)
    packed = binned(Cpu(), sparse.csr_array(X), max_bin).bins
    for feature in range(X.shape[1]):
        assert_array_equal(cuts_of(result.bins, feature), cuts_of(packed, feature))
    for column, column_bins in zip(
        result.columns, to_host(result.data.dense_bins).reshape(-1, len(X)), strict=True
    ):
        values = X[:, column["feature"]].astype(np.float64)
        present, cuts = ~np.isnan(values), cuts_of(result.bins, column["feature"])
        assert_array_equal(column_bins, np.where(present, np.searchsorted(cuts, values) + 1, 0))
        n_values, n_bins = len(np.unique(values[present])), len(np.unique(column_bins[present]))
        assert n_bins == n_values if n_values <= max_bin else n_bins <= max_bin


def test_bins_are_even_and_a_common_value_does_not_waste_them(device):
    x = np.random.default_rng(0).lognormal(0, 3, (20_000, 2))
    x[:15_000, 1] = 1.0
    smooth, spiked = (
        np.bincount(each)[1:] for each in to_host(binned(device, x).data.dense_bins).reshape(2, -1)
    )
    for sizes in (smooth, spiked):
        assert len(sizes) >= 250 and np.sort(sizes)[-2] < 1.1 * np.median(sizes)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_values_that_the_sample_misses_get_their_own_bins(device, container):
    n_rows = 200_000
    X = np.zeros((n_rows, 3), np.float32)
    X[:, 2] = 5
    for row in range(1, 9):
        X[row * 20_001, 0] = row
    X[77, 1], X[78, 2] = np.nan, 0
    bins = binned(device, container(X)).bins
    assert bins.n_value_bins.tolist() == [9, 1, 2] and bins.varies.all()


def test_a_sorted_table_is_covered_to_its_end():
    time = np.linspace(0, 1, 300_000)[:, None]
    model = regressor(n_estimators=3, learning_rate=1.0).fit(time, time[:, 0] > 0.9)
    assert_allclose(model.predict([[0.1], [0.89], [0.91], [1.0]]), [0, 0, 1, 1], atol=0.05)


def test_float64_values_and_infinities_stay_distinct():
    values = np.tile([-np.inf, 1.8e9, 1.8e9 + 1, np.nextafter(1.8e9 + 1, np.inf), np.inf, np.nan], 50)[
        :, None
    ]
    y = np.tile([-6.0, 1, 0, -1, 6, 3], 50)
    assert relative_error(regressor(n_estimators=40).fit(values, y).predict(values), y) < 0.001
