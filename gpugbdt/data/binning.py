"""Turns a table into dense bins of bytes, and panels of sparse cells, on a device."""

import itertools
from dataclasses import dataclass

import numpy as np

from gpugbdt_kernels.binning.assign_bins import AssignBinsArgs, bin_entries, bin_rows, count_entries
from gpugbdt_kernels.binning.binned_matrix import BinnedMatrix, Column
from gpugbdt_kernels.binning.feature_blocks import BLOCK_LANES
from gpugbdt_kernels.common.constants import SHORT_ROW
from gpugbdt_kernels.common.matrix import as_matrix
from gpugbdt_kernels.runtime.thread_pool import run_serial

from ..collective.row_shard import RowShard
from ..devices import Cpu, Device, to_host
from ..limits import MAX_FEATURES, check_count
from .bin_storage import DENSE_BINS, Storage
from .cut_points import Bins, add_missed, distinct_pairs, find_bins, sample_rows
from .feature_matrix import EVERY, FeatureMatrix, MatrixTable, SparseTable

BINNING_GRAIN = 256
PATCH_CELLS = 1 << 16
UNSAMPLED_VALUE_CAPACITY = 1 << 16
SPARSE_SHARE = 0.1  # a sparse table's fuller columns are stored as dense ones
PANEL_ENTRIES = 2  # the least that a row has in a panel, on average; fewer would not pay for its loop


@dataclass
class SparsityLayout:
    """Which columns are stored how. It never changes the model."""

    is_sparse: np.ndarray  # for each feature
    panel_shift: int = 0


@dataclass
class BinnedTable:
    bins: Bins
    layout: SparsityLayout
    columns: np.ndarray  # of Column, on the host
    data: BinnedMatrix


def _choose_layout(table: FeatureMatrix, row_shard: RowShard) -> SparsityLayout:
    if not all(row_shard.group.gather(isinstance(table, SparseTable))) or not isinstance(table, SparseTable):
        return SparsityLayout(np.zeros(table.n_features, bool))
    column_sizes = row_shard.group.total(table.column_sizes)
    is_sparse = column_sizes <= SPARSE_SHARE * row_shard.n_total
    sizes = column_sizes[is_sparse]
    width = PANEL_ENTRIES * row_shard.n_total * np.count_nonzero(sizes) // max(sizes.sum(), 1)
    return SparsityLayout(is_sparse, max(int(width), BLOCK_LANES - 1).bit_length())


def _sample_of(table: FeatureMatrix, rows: np.ndarray | None, row_shard: RowShard) -> FeatureMatrix:
    if row_shard.group.size == 1:
        return table.gathered(rows)
    # Each column is sorted on its own, so that no row leaves its worker.
    own = np.sort(to_host(table.read(EVERY if rows is None else row_shard.find(rows))).T)
    return MatrixTable(row_shard.group.joined(own).T)


def _allocate(
    device: Device, bins: Bins, layout: SparsityLayout, n_rows: int, storage: Storage
) -> BinnedTable:
    """A column for each feature that varies. Dense ones are ordered by size, so that neighbors are alike."""
    varying = np.flatnonzero(bins.varies)
    check_count(len(varying), MAX_FEATURES, "X gives {} features that vary")
    ranks = np.argsort(np.where(layout.is_sparse, np.inf, bins.n_value_bins)[varying], kind="stable")
    features = varying[ranks]
    n_dense = len(features) - int(layout.is_sparse[features].sum())
    columns = np.zeros(len(features), Column.dtype)
    columns["feature"], columns["rank"] = features, ranks
    columns["n_bins"], columns["is_category"] = bins.n_value_bins[features] + 1, bins.is_category[features]
    columns["default_bin"] = np.minimum(bins.count(bins.cuts < 0)[features] + 1, columns["n_bins"] - 1)
    n_panels = -((n_dense - len(features)) >> layout.panel_shift)
    data = BinnedMatrix(
        columns=device.upload(columns),
        **storage.dense(device, n_dense, n_rows),
        row_starts=device.zeros(n_panels * n_rows + 1, np.int64),
        n_rows=n_rows,
        n_columns=len(columns),
        n_dense=n_dense,
        n_panels=n_panels,
        panel_shift=layout.panel_shift,
    )
    return BinnedTable(bins, layout, columns, data)


def _fill_sparse(device: Device, table: SparseTable, data: BinnedMatrix, args: AssignBinsArgs) -> None:
    args.starts = device.upload(table.matrix.indptr.astype(np.int64, copy=False))
    args.features = device.upload(table.matrix.indices.astype(np.int32, copy=False))
    args.matrix = as_matrix(device.upload(table.matrix.data)[:, None])
    device.run(count_entries, args, table.n_rows, BINNING_GRAIN)
    device.xp.cumsum(data.row_starts, out=data.row_starts)
    data.entries = device.bulk(int(data.row_starts[-1]) + SHORT_ROW, np.int32)
    args.data = data
    device.run(bin_entries, args, table.n_rows, BINNING_GRAIN)


def _fill_patches(device: Cpu, table: FeatureMatrix, args: AssignBinsArgs) -> None:
    """Each thread assembles a small rectangle of the table, and bins it while it is in the cache."""
    height = min(max(table.n_rows, 1), PATCH_CELLS)
    width = PATCH_CELLS // height

    def fill(corner: tuple[int, int]) -> None:
        feature, row = corner
        patch = table.read(slice(row, min(row + height, table.n_rows)), slice(feature, feature + width))
        own = args.copy_with(
            matrix=as_matrix(patch), first_row=row, first_feature=feature, n_features=patch.shape[1]
        )
        run_serial(bin_rows, own, len(patch))

    device.map(fill, itertools.product(range(0, table.n_features, width), range(0, table.n_rows, height)))


def _fill(
    device: Device,
    table: FeatureMatrix,
    bins: Bins,
    layout: SparsityLayout,
    storage: Storage,
    args: AssignBinsArgs,
) -> BinnedTable:
    binned, column_of = _allocate(device, bins, layout, table.n_rows, storage), np.full(table.n_features, -1)
    column_of[binned.columns["feature"]] = range(len(binned.columns))
    args.data, args.n_features, args.column_of = binned.data, table.n_features, device.upload(column_of)
    args.cut_starts, args.cuts, args.coarse = map(device.upload, (bins.starts, bins.cuts, bins.coarse_cuts()))
    if isinstance(table, SparseTable) or layout.is_sparse.any():
        _fill_sparse(device, table.as_sparse(), binned.data, args)
    elif table.is_assembled and isinstance(device, Cpu) and not binned.data.in_blocks:
        _fill_patches(device, table, args)
    else:
        for args.first_row, chunk in table.chunks(device):
            args.matrix = as_matrix(chunk)
            device.run(bin_rows, args, len(chunk), BINNING_GRAIN, table.n_features)
    return binned


def _unseen_zeros(table: SparseTable, bins: Bins) -> np.ndarray:
    """(feature, 0) where zero is a value that the sample missed. It is not stored, so no pass meets it."""
    has_gaps, lacks_zero = table.column_sizes < table.n_rows, bins.count(bins.values == 0) == 0
    features = np.flatnonzero(bins.summaries[:, 1] & has_gaps & lacks_zero)
    return np.column_stack([features, np.zeros(len(features))])


def bin_like(
    device: Device, table: FeatureMatrix, training: BinnedTable, storage: Storage = DENSE_BINS
) -> BinnedTable:
    """Bins a table for evaluation."""
    return _fill(device, table, training.bins, training.layout, storage, AssignBinsArgs(room=0))


def bin_table(
    device: Device,
    table: FeatureMatrix,
    level_counts: np.ndarray,
    max_bin: int,
    storage: Storage = DENSE_BINS,
    row_shard: RowShard | None = None,
) -> BinnedTable:
    """Chooses bins from a sample, and bins the table.

    A sample misses rare values. So where it found few enough values to give each a bin, the pass over the
    table looks out for others. If there are any, they join the sample and the pass is repeated.
    """
    row_shard = row_shard or RowShard.alone(table.n_rows)
    rows = sample_rows(row_shard.n_total)
    sample = _sample_of(table, rows, row_shard)
    bins, layout = find_bins(device, sample, level_counts, max_bin), _choose_layout(table, row_shard)
    watched = bins.summaries[:, 1].copy()
    if rows is None or not watched.any():
        whole = rows is None and row_shard.group.size == 1
        return _fill(device, sample if whole else table, bins, layout, storage, AssignBinsArgs(room=0))
    unseen_zeros = _unseen_zeros(table, bins) if isinstance(table, SparseTable) else np.empty((0, 2))
    bins.values[bins.starts[1:] - 1] = np.where(bins.varies | (bins.summaries[:, 2] == 1), 0.0, np.nan)
    args = AssignBinsArgs(values=device.upload(bins.values), watched=device.upload(watched), room=0)
    n_unsampled_values = UNSAMPLED_VALUE_CAPACITY
    while n_unsampled_values > args.room:
        args.room, args.unsampled_values = (
            n_unsampled_values,
            device.zeros(2 * n_unsampled_values, np.float64),
        )
        args.n_unsampled_values = device.zeros(1, np.int64)
        binned, args.data = None, BinnedMatrix()  # frees the last attempt
        binned = _fill(device, table, bins, layout, storage, args)
        n_unsampled_values = int(args.n_unsampled_values[0])
    missed = np.concatenate(
        [to_host(args.unsampled_values[: 2 * n_unsampled_values]).reshape(-1, 2), unseen_zeros]
    )
    missed = row_shard.group.joined(distinct_pairs(missed).T).T
    if binned and not len(missed):
        return binned
    del binned, args
    bins = add_missed(device, sample, bins, missed)
    return _fill(device, table, bins, layout, storage, AssignBinsArgs(room=0))
