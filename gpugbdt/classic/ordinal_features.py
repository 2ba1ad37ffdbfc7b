"""A table as the classic builders read it: each value's rank in its column, or its bin."""

from dataclasses import dataclass

import numpy as np

from gpugbdt_kernels.binning.binned_matrix import MAX_BINS
from gpugbdt_kernels.classic.sorting import MAX_DIGIT_BITS, Item, RankColumnsArgs, Sorter, rank_columns
from gpugbdt_kernels.classic.split_evaluation import Scanner, Search
from gpugbdt_kernels.runtime.thread_pool import run_serial

from ..data.binning import bin_table
from ..data.feature_matrix import FeatureMatrix, RowSubset, SparseTable
from ..devices import Cpu

SORT_CELLS = 1 << 20


@dataclass
class OrdinalFeatures:
    """A column for each feature, or if binned for each that varies. A level's code is one above it."""

    codes: np.ndarray  # (n_columns, n_rows), int32 ranks or byte bins
    features: np.ndarray
    n_codes: np.ndarray
    is_category: np.ndarray
    values: np.ndarray  # for each column, the value of each rank or the top of each bin
    is_round: np.ndarray  # for each column of ranks

    def scanner(self, n_slots: int, items_a_row: int, by_entropy: bool) -> Scanner:
        """With its own scratch, for one thread."""
        n_rows, n_cells = self.codes.shape[1], MAX_BINS * n_slots
        room, narrow = n_rows * items_a_row, self.codes.dtype == np.uint8
        keys = np.empty((2, room + n_cells + 1), np.int64)
        sorter = Sorter(
            **{"narrow" if narrow else "wide": self.codes},
            is_narrow=narrow,
            n_rows=n_rows,
            n_codes=self.n_codes,
            is_category=self.is_category,
            is_round=self.is_round,
            n_slots=n_slots,
            rows=np.empty(room, np.int32),
            items=np.empty(room + n_cells + 1, Item.dtype),
            room=room,
            cells=np.zeros(n_cells, Item.dtype),
            keys=keys[0],
            spare_keys=keys[1],
            digit_starts=np.empty(1 << MAX_DIGIT_BITS, np.int32),
        )
        sums = np.empty((4, n_slots))
        return Scanner(
            sorter=sorter,
            search=np.zeros(1, Search.dtype),
            by_entropy=by_entropy,
            totals=sums[0],
            left=sums[1:],
        )


def compute_exact_codes(cpu: Cpu, table: FeatureMatrix, level_counts: np.ndarray) -> OrdinalFeatures:
    n_rows, n_features = table.n_rows, table.n_features
    cpu.reserve(12 * n_rows * n_features)
    result = OrdinalFeatures(
        np.empty((n_features, n_rows), np.int32),
        np.arange(n_features),
        np.empty(n_features, np.int64),
        (level_counts >= 0).astype(np.int64),
        np.empty((n_features, n_rows + 1)),
        np.empty(n_features, np.int64),
    )

    def rank(group: slice) -> None:
        values = np.ascontiguousarray(cpu.upload(table.read(slice(None), group)).T, np.float64)
        args = RankColumnsArgs(
            values=values,
            order=values.argsort(),
            n_rows=n_rows,
            codes=result.codes[group],
            distinct=result.values[group],
            n_codes=result.n_codes[group],
            is_round=result.is_round[group],
        )
        run_serial(rank_columns, args, len(values))
        for place in result.is_category[group].nonzero()[0]:
            args.codes[place] = np.nan_to_num(values[place], nan=-1) + 1
            args.n_codes[place] = level_counts[group][place] + 1

    step = max(SORT_CELLS // n_rows, 1)
    cpu.map(rank, [slice(start, start + step) for start in range(0, n_features, step)])
    return result


def compute_binned_codes(
    cpu: Cpu, table: FeatureMatrix, level_counts: np.ndarray, max_bin: int
) -> OrdinalFeatures:
    cpu.reserve(table.n_rows * table.n_features)
    dense = RowSubset(table, np.arange(table.n_rows)) if isinstance(table, SparseTable) else table
    binned = bin_table(cpu, dense, level_counts, max_bin)
    features, n_codes, is_category = (
        binned.columns[name].copy() for name in ("feature", "n_bins", "is_category")
    )
    return OrdinalFeatures(
        binned.data.dense_bins.reshape(-1, table.n_rows),
        features,
        n_codes,
        is_category,
        binned.bins.cuts.reshape(table.n_features, -1)[features],
        np.empty(0, np.int64),
    )
