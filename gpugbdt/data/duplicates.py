"""Finds rows that are copies of one another, so that a holdout never separates them.

Copies come from joins, resampling, augmentation and repeated measurements of one entity. They may differ by
small noise, and in columns such as a row ID. Three steps find them, all from ranks and hashes, so the result
is the same on every device and for any number of workers:

1. In a sample, pair each row with its nearest neighbor, and learn from the closest pairs which columns copies
   agree in, and how closely.
2. Accept the pairs within those tolerances as copies only if they are numerous, are too close for chance, and
   share their target. Rows that merely repeat a common combination of values do not.
3. Hash every row's stable columns, and join the rows whose hashes collide.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpugbdt_kernels.runtime.host_math import hash_indices

from ..devices import to_host
from .feature_matrix import FeatureMatrix
from .row_summary import hash_floats, summarize_rows
from .targets import Targets

MIN_ROW_COUNT = 20
MIN_SAMPLE_SIZE = 2048
MAX_SAMPLE_SIZE = 1 << 16
SAMPLE_SIZE_FACTOR = 40  # of the square root of the row count: a doubled table then has 800 pairs in it
SAMPLE_SEED = 2
SORT_COUNT = 6
SORT_KEY_BITS = 3  # for each column
SORT_KEY_COLUMNS = 63 // SORT_KEY_BITS

MIN_COPY_FRACTION = 0.05  # of the table's rows
MIN_COPY_COUNT = 10  # in the sample
MAX_TOLERANCE = 0.05  # as a fraction of the rows; a column in which copies differ more is unstable
TOLERANCE_MARGIN = 4
MAX_UNSTABLE_FRACTION = 0.34  # of the columns
EVIDENCE_FRACTION = 0.25  # of the copies
MAX_CHANCE_RATIO = 0.5
TARGET_TOLERANCE = 0.01  # as a fraction of the rows
MAX_DISAGREEMENT_RATIO = 0.2  # between copies' targets, over that between unrelated rows'

HASH_COUNT = 8
CELL_WIDTH_FACTOR = 8  # of the tolerance
MAX_CELL_WIDTH = 0.25
CELLS_PER_ROW = 64
MAX_GROUP_FRACTION = 0.1


@dataclass
class _Ranks:
    """Arrays of shape (columns, rows): the range of sorted positions that each value's ties occupy."""

    first: np.ndarray
    stop: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray) -> "_Ranks":
        first = np.empty(values.shape, np.int32)
        stop = np.empty(values.shape, np.int32)
        for index, column in enumerate(values):
            _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
            stop[index] = np.cumsum(counts)[codes]
            first[index] = stop[index] - counts[codes]
        return cls(first, stop)

    def shuffle_columns(self) -> "_Ranks":
        """Permutes each column on its own, which leaves only coincidences."""
        orders = np.argsort(hash_indices(SAMPLE_SEED, self.first.size).reshape(self.first.shape))
        return _Ranks(np.take_along_axis(self.first, orders, 1), np.take_along_axis(self.stop, orders, 1))

    def get_gaps(self, partners: np.ndarray) -> np.ndarray:
        """For each column and row, the distance to its partner's rank, as a fraction of the rows."""
        doubled_ranks = self.first + self.stop
        return np.abs(doubled_ranks - doubled_ranks[:, partners]) / (2 * len(partners))

    def get_chances(self, partners: np.ndarray) -> np.ndarray:
        """For each column and row, the fraction of the rows that are as close to it as its partner is."""
        stop = np.maximum(self.stop, self.stop[:, partners])
        return (stop - np.minimum(self.first, self.first[:, partners])) / len(partners)

    def find_neighbors(self) -> np.ndarray:
        """Each row's closest partner among those next to it in several lexicographic sorts."""
        column_count, row_count = self.first.shape
        coarse_ranks = (self.first.astype(np.int64) << SORT_KEY_BITS) // row_count
        digit_values = 1 << SORT_KEY_BITS * np.arange(SORT_KEY_COLUMNS)[::-1]
        neighbors = np.zeros(row_count, np.intp)
        best_chances = np.full(row_count, np.inf)
        for leading_column in np.unique(np.arange(SORT_COUNT) * column_count // SORT_COUNT):
            rotated = np.roll(coarse_ranks, -leading_column, axis=0)
            blocks = np.split(rotated, range(SORT_KEY_COLUMNS, column_count, SORT_KEY_COLUMNS))
            keys = [digit_values[: len(block)] @ block for block in blocks]
            order = np.lexsort([self.first[leading_column], *keys[::-1]])
            successors = np.empty_like(order)
            successors[order] = np.roll(order, -1)
            predecessors = np.argsort(successors)
            chances = self.get_chances(successors).prod(axis=0)
            for partners, pair_chances in ((successors, chances), (predecessors, chances[predecessors])):
                is_closer = pair_chances < best_chances
                neighbors[is_closer] = partners[is_closer]
                best_chances[is_closer] = pair_chances[is_closer]
        return neighbors


def _mark_copies(gaps: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    return (gaps <= TOLERANCE_MARGIN * tolerances[:, None]).all(axis=0)


def _grow_tolerances(gaps: np.ndarray, seed_rows: np.ndarray) -> np.ndarray:
    """Widens each column's tolerance until it covers the gaps between the copies that it admits.

    Real copies are far closer than other rows, so their tolerances settle. Otherwise each widening admits
    more distant pairs, until the column counts as unstable and gets an infinite tolerance.
    """
    tolerances = np.zeros(len(gaps))
    rows = seed_rows
    while len(rows):
        upper_quartiles = np.sort(gaps[:, rows])[:, 3 * len(rows) // 4]
        if (upper_quartiles <= tolerances).all():
            break
        tolerances = np.maximum(tolerances, upper_quartiles)
        tolerances[tolerances > MAX_TOLERANCE] = np.inf
        rows = np.flatnonzero(_mark_copies(gaps, tolerances))
    return tolerances


def _sample_row_numbers(row_count: int) -> np.ndarray:
    """Independent draws, since a stratified sample would miss copies that are adjacent."""
    sample_size = min(max(SAMPLE_SIZE_FACTOR * math.isqrt(row_count), MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE)
    if sample_size >= row_count:
        return np.arange(row_count)
    return np.unique(hash_indices(SAMPLE_SEED, sample_size) % row_count)


def _share_targets(targets: np.ndarray, are_classes: bool, rows: np.ndarray, partners: np.ndarray) -> bool:
    """Whether pairs of rows agree on their target far more often than unrelated rows do."""
    ranks = _Ranks.from_values(targets).first

    max_gap = 0 if are_classes else TARGET_TOLERANCE * targets.shape[1]

    def measure_disagreement(first_rows: np.ndarray, second_rows: np.ndarray) -> float:
        return np.count_nonzero(np.abs(ranks[:, first_rows] - ranks[:, second_rows]) > max_gap) / len(
            first_rows
        )

    shuffled_rows = np.argsort(hash_indices(SAMPLE_SEED, targets.shape[1]))
    unrelated_disagreement = measure_disagreement(shuffled_rows, np.roll(shuffled_rows, 1))
    return measure_disagreement(rows, partners) < MAX_DISAGREEMENT_RATIO * unrelated_disagreement


class _SampleAnalysis:
    """Tests hypotheses about how copies differ, on a sample of shape (columns, rows)."""

    def __init__(
        self, sample: np.ndarray, targets: np.ndarray, are_classes: bool, total_row_count: int
    ) -> None:
        self._targets = targets
        self._are_classes = are_classes
        # A row's copy is in the sample with probability sample_size / total_row_count.
        expected_count = MIN_COPY_FRACTION * sample.shape[1] ** 2 / total_row_count
        self._min_copy_count = max(int(expected_count), MIN_COPY_COUNT)
        self._ranks = _Ranks.from_values(sample)
        self._neighbors = self._ranks.find_neighbors()
        self._gaps = self._ranks.get_gaps(self._neighbors)
        self._chances = self._ranks.get_chances(self._neighbors)

    def find_tolerances(self) -> np.ndarray | None:
        """For each column, the rank distance between copies, or infinity. None if there are no copies."""
        candidates = sorted(
            self._propose_tolerances(), key=lambda each: -_mark_copies(self._gaps, each).sum()
        )
        return next(filter(self._finds_copies, candidates), None)

    def _propose_tolerances(self) -> Iterator[np.ndarray]:
        """For noisy copies, exact copies apart from one column such as an ID, and exact copies."""
        # Without each pair's worst column, or the closest pairs would be those whose IDs happen to be close.
        chances = self._chances.prod(axis=0) / self._chances.max(axis=0)
        closest_rows = np.argsort(chances, kind="stable")[: self._min_copy_count]
        yield _grow_tolerances(self._gaps, closest_rows)
        differs = self._gaps > 0
        sole_differences = differs[:, differs.sum(axis=0) == 1].sum(axis=1)
        yield np.where(np.arange(len(differs)) == sole_differences.argmax(), np.inf, 0.0)
        yield np.zeros(len(differs))

    def _finds_copies(self, tolerances: np.ndarray) -> bool:
        is_stable = tolerances < np.inf
        copies = np.flatnonzero(_mark_copies(self._gaps, tolerances))
        max_unstable_count = max(MAX_UNSTABLE_FRACTION * len(tolerances), 1)
        if len(copies) < self._min_copy_count or (~is_stable).sum() > max_unstable_count:
            return False
        # Copies of unusual rows are the evidence: common rows also repeat by chance, with unrelated targets.
        copy_chances = self._chances[:, copies][is_stable].prod(axis=0)
        evidence_count = max(int(EVIDENCE_FRACTION * len(copies)), self._min_copy_count)
        chance_limit = np.sort(copy_chances)[evidence_count - 1]
        evidence = copies[copy_chances <= chance_limit]
        if not _share_targets(self._targets, self._are_classes, evidence, self._neighbors[evidence]):
            return False
        shuffled = self._ranks.shuffle_columns()
        neighbors = shuffled.find_neighbors()
        is_coincidence = _mark_copies(shuffled.get_gaps(neighbors), tolerances)
        is_coincidence &= shuffled.get_chances(neighbors)[is_stable].prod(axis=0) <= chance_limit
        return bool(is_coincidence.sum() < MAX_CHANCE_RATIO * len(evidence))


def _hash_stable_columns(
    summary: np.ndarray, sorted_sample: np.ndarray, tolerances: np.ndarray, total_row_count: int
) -> np.ndarray:
    """Shape (hashes, rows). Copies very likely collide in at least one hash, and other rows in none.

    Exact columns are hashed by value. Noisy ones are hashed by their cell in a grid, which each hash shifts
    differently, and each hash takes only as many of them as it needs to tell the rows apart.
    """
    exact_hash = np.zeros(summary.shape[1], np.int64)
    for column in np.flatnonzero(tolerances == 0):
        exact_hash ^= hash_floats(int(column), summary[column])
    noisy_columns = np.flatnonzero((tolerances > 0) & (tolerances < np.inf))
    if not len(noisy_columns):
        return exact_hash[None]
    widths = np.minimum(CELL_WIDTH_FACTOR * tolerances, MAX_CELL_WIDTH)
    ranks = {
        column: np.searchsorted(sorted_sample[column], summary[column]) / sorted_sample.shape[1]
        for column in noisy_columns
    }
    hashes = np.tile(exact_hash, (HASH_COUNT, 1))
    for hash_index in range(HASH_COUNT):
        cell_count = 1.0
        for column in noisy_columns[np.argsort(hash_indices(hash_index, noisy_columns))]:
            cells = np.floor(ranks[column] / widths[column] + hash_index / HASH_COUNT)
            hashes[hash_index] ^= hash_floats(int(column), cells)
            cell_count /= widths[column]
            if cell_count > CELLS_PER_ROW * total_row_count:
                break
    return hashes


def _get_first_occurrences(values: np.ndarray) -> np.ndarray:
    """For each element, the lowest index that has the same value."""
    _, first_indices, codes = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[codes]


def _join_collisions(hashes: np.ndarray) -> np.ndarray:
    """For each row, the first row of its group. A group too large to hold out is divided again."""
    from scipy.sparse import coo_array, csgraph

    row_count = hashes.shape[1]
    rows = np.arange(row_count)
    first_rows = [_get_first_occurrences(each) for each in hashes]
    edges = np.tile(rows, len(hashes)), np.concatenate(first_rows)
    graph = coo_array((np.ones(hashes.size, bool), edges), (row_count, row_count))
    groups = _get_first_occurrences(csgraph.connected_components(graph, directed=False)[1])
    for finer_groups in (first_rows[0], rows):
        is_too_large = np.bincount(groups)[groups] > MAX_GROUP_FRACTION * row_count
        groups = np.where(is_too_large, finer_groups, groups)
    return groups


def find_duplicate_groups(table: FeatureMatrix, targets: Targets) -> np.ndarray | None:
    """For each of this worker's rows, a number that its copies on all workers share. None without copies.

    ``table`` must not contain target encodings.
    """
    row_shard = targets.row_shard
    if row_shard.n_total < MIN_ROW_COUNT:
        return None
    local_rows = row_shard.find(_sample_row_numbers(row_shard.n_total))
    sample_row_shard = row_shard.subset(local_rows)
    sample = sample_row_shard.whole(np.hstack(list(summarize_rows(table.subset(local_rows)))))
    sample_targets = sample_row_shard.whole(to_host(targets.subset(local_rows).values))
    analysis = _SampleAnalysis(sample, sample_targets, targets.classes is not None, row_shard.n_total)
    tolerances = analysis.find_tolerances()
    if tolerances is None:
        return None
    sample.sort()
    hashes = [
        _hash_stable_columns(each, sample, tolerances, row_shard.n_total) for each in summarize_rows(table)
    ]
    return _join_collisions(row_shard.whole(np.hstack(hashes)))[row_shard.numbers()]
