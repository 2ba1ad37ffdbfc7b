"""Chooses each feature's bins from a sample of the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gpugbdt_kernels.binning.assign_bins import FANOUT
from gpugbdt_kernels.binning.binned_matrix import MAX_BINS
from gpugbdt_kernels.binning.cut_points import FindCutsArgs, SampleSegment, find_cuts
from gpugbdt_kernels.common.matrix import as_matrix
from gpugbdt_kernels.runtime.host_math import hash_indices

from ..devices import Array, Device, to_host
from .feature_matrix import EVERY, FeatureMatrix, SparseTable
from .float32_rounding import Float32Sides, find_float32_sides

SAMPLE_ROWS = 1 << 16
SAMPLE_KEY = 0
CUTTING_GRAIN = 64
TURNED_ROWS = 8192
NEIGHBORS = 8  # a row of a matrix gives this many values for about the price of one


@dataclass
class Bins:
    """Each feature's bins. A category's level ``c`` is the value ``c``, so its cuts are at ``c + 0.5``."""

    max_bin: int
    starts: (
        np.ndarray
    )  # these five are as ``FindCutsArgs`` has them; a dense table's features have MAX_BINS each
    cuts: np.ndarray
    values: np.ndarray
    next_values: np.ndarray
    summaries: np.ndarray
    is_category: np.ndarray

    @property
    def n_value_bins(self) -> np.ndarray:
        return self.summaries[:, 0]

    @property
    def varies(self) -> np.ndarray:
        return self.n_value_bins + self.summaries[:, 2] > 1

    @cached_property
    def float32_sides(self) -> Float32Sides:
        """Of every cut of the numeric features. Read it only when the cuts are final."""
        indices = np.flatnonzero(self.cuts < np.inf)
        features = np.searchsorted(self.starts, indices, "right") - 1
        is_numeric = ~self.is_category[features]
        indices = indices[is_numeric]

        def get_values(feature: int) -> np.ndarray:
            cuts = slice(self.starts[feature], self.starts[feature] + self.n_value_bins[feature] - 1)
            return np.append(self.values[cuts], self.next_values[cuts])

        return find_float32_sides(
            features[is_numeric],
            self.cuts[indices],
            self.values[indices],
            self.next_values[indices],
            get_values,
        )

    def count(self, flags: np.ndarray) -> np.ndarray:
        """For each feature, of flags that are laid out as ``cuts`` is."""
        return np.add.reduceat(flags, self.starts[:-1], dtype=np.int16).astype(np.int64)

    def coarse_cuts(self) -> np.ndarray:
        coarse = np.full((len(self.summaries), FANOUT), np.inf)
        coarse[np.arange(0, MAX_BINS, FANOUT) < np.diff(self.starts)[:, None]] = self.cuts[
            FANOUT - 1 :: FANOUT
        ]
        return coarse


def _room_for(most_values: np.ndarray, is_category: np.ndarray, max_bin: int) -> Bins:
    """Bins that are yet to be cut. A very wide sparse table has few values in most columns."""
    starts = np.append(0, np.cumsum(np.minimum((most_values + FANOUT) & -FANOUT, MAX_BINS)))
    summaries = np.empty((len(most_values), 3), np.int64)
    cuts, values, next_values = np.empty((3, starts[-1]))
    return Bins(max_bin, starts, cuts, values, next_values, summaries, is_category)


def sample_rows(n_rows: int) -> np.ndarray | None:
    """One row from each of equal stretches, so that a sorted table is covered evenly. None is all."""
    if n_rows <= SAMPLE_ROWS:
        return None
    edges = np.arange(SAMPLE_ROWS + 1) * n_rows // SAMPLE_ROWS
    return edges[:-1] + hash_indices(SAMPLE_KEY, SAMPLE_ROWS) % np.diff(edges)


def _cut(
    device: Device, bins: Bins, features: slice, sample: Array, stretches: np.ndarray, grain: int
) -> None:
    first = features.start or 0
    starts = bins.starts[first : first + len(stretches) + 1]
    room = slice(starts[0], starts[-1])
    results = {
        "cuts": bins.cuts[room],
        "values": bins.values[room],
        "next_values": bins.next_values[room],
        "summaries": bins.summaries[features],
    }
    args = FindCutsArgs(
        sample=as_matrix(sample.reshape(-1, 1)),
        stretches=device.upload(stretches),
        max_bins=min(bins.max_bin, MAX_BINS - 1),
        starts=device.upload(starts - starts[0]),
        **{name: device.upload(array) for name, array in results.items()},
    )
    device.run(find_cuts, args, len(stretches), grain)
    for name, array in results.items():  # the CPU has written in place, and NumPy skips such a copy
        array[:] = to_host(getattr(args, name))


def _cut_dense(device: Device, bins: Bins, features: slice, columns: Array) -> None:
    """Sorts the columns, of shape (features, rows), in place. Several threads may call this at once."""
    n_features, n_rows = columns.shape
    stretches = np.zeros(n_features, SampleSegment.dtype)
    stretches["start"], stretches["size"] = np.arange(n_features) * n_rows, n_rows
    columns.sort()
    _cut(device, bins, features, columns, stretches, n_features)


def _columns_of(device: Device, table: FeatureMatrix, features: slice) -> Array:
    """A copy, of shape (features, rows). A matrix is turned in pieces, which stay in the CPU's cache."""
    step = table.n_rows if table.is_assembled or device.xp is not np else TURNED_ROWS
    first = device.upload(table.read(slice(0, step), features))
    columns = device.xp.empty((first.shape[1], table.n_rows), first.dtype)
    columns[:, :step] = first.T
    for start in range(step, table.n_rows, step):
        columns[:, start : start + step] = table.read(slice(start, start + step), features).T
    return columns


def _sparse_bins(
    device: Device, table: SparseTable, max_bin: int, extra_features: Array, extra_values: Array
) -> Bins:
    sample = table.matrix
    features, values = np.append(sample.indices, extra_features), np.append(sample.data, extra_values)
    order = np.argsort(values)
    # With a row for each value, in order, the conversion to columns is a counting sort.
    shape = len(order), table.n_features
    columns = sparse.csr_array((values[order], features[order], np.arange(len(order) + 1)), shape).tocsc()
    stretches = np.zeros(table.n_features, SampleSegment.dtype)
    stretches["n_zeros"] = sample.shape[0] - np.bincount(sample.indices, minlength=table.n_features)
    stretches["start"], stretches["size"] = (
        columns.indptr[:-1],
        np.diff(columns.indptr) + stretches["n_zeros"],
    )
    stretches["first_zero"] = np.bincount(features[values < 0], minlength=table.n_features)
    bins = _room_for(np.diff(columns.indptr) + 1, np.zeros(table.n_features, bool), max_bin)
    _cut(device, bins, slice(None), device.upload(columns.data), stretches, CUTTING_GRAIN)
    return bins


def find_bins(device: Device, table: FeatureMatrix, level_counts: np.ndarray, max_bin: int) -> Bins:
    """The table is the sample."""
    # Cutting is serial within a feature, so it is not worth moving a sample to a GPU for.
    device = device.nearest(table.read(slice(0, 1), slice(0, 1)))
    if isinstance(table, SparseTable):
        return _sparse_bins(device, table, max_bin, table.matrix.indices[:0], table.matrix.data[:0])
    bins = _room_for(np.full(table.n_features, MAX_BINS), level_counts >= 0, max_bin)
    step = device.sort_features(table.n_features, table.n_rows, 1 if table.is_assembled else NEIGHBORS)
    groups = [slice(start, start + step) for start in range(0, table.n_features, step)]
    device.map(lambda group: _cut_dense(device, bins, group, _columns_of(device, table, group)), groups)
    for feature in np.flatnonzero(bins.is_category):
        n_levels = level_counts[feature]
        levels = np.arange(MAX_BINS)
        bins.cuts[bins.starts[feature] + levels] = np.where(levels < n_levels - 1, levels + 0.5, np.inf)
        bins.summaries[feature] = n_levels, False, True
    return bins


def distinct_pairs(missed: np.ndarray) -> np.ndarray:
    """Each (feature, value) once, in order."""
    order = np.argsort(missed[:, 1])
    missed = missed[order[np.argsort(missed[order, 0].astype(np.int32), kind="stable")]]
    (features, values), repeated = missed.T, np.zeros(len(missed), bool)
    repeated[1:] = (features[1:] == features[:-1]) & ((values[1:] == values[:-1]) | np.isnan(values[:-1]))
    return missed[~repeated]


def add_missed(device: Device, table: FeatureMatrix, bins: Bins, missed: np.ndarray) -> Bins:
    """Cuts again, with each distinct (feature, value) of ``missed`` joining the table, the sample, once."""
    device, (features, values) = device.nearest(missed), distinct_pairs(missed).T
    features = features.astype(np.int32)
    if isinstance(table, SparseTable):
        return _sparse_bins(device, table, bins.max_bin, features, values)
    touched, starts = np.unique(features, return_index=True)
    for feature, extra in zip(touched, np.split(values, starts[1:]), strict=True):
        one = slice(feature, feature + 1)
        _cut_dense(device, bins, one, np.append(to_host(table.read(EVERY, one)), extra)[None])
    return bins
