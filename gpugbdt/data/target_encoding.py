"""Encodes each level of a categorical column as the shrunk mean of a response, such as the target.

A training row gets the mean of other folds. With its own target in the mean, an ID column would look like a
perfect predictor.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gpugbdt_kernels.runtime.host_math import hash_indices

from ..collective.row_shard import RowShard
from ..devices import to_host
from .holdout import TEST, TRAIN
from .targets import Targets

HASHED_FOLD_COUNT = 5
PRIOR_ROWS = 10
FOLD_SEED = 1


class Response(NamedTuple):
    """What the levels average for one output, on the host."""

    values: np.ndarray
    weights: np.ndarray | None


ResponseFunction = Callable[[Targets], Iterable[Response]]


def get_plain_responses(targets: Targets) -> Iterable[Response]:
    """Each output's target, or its class indicator."""
    return (Response(values, to_host(targets.weights)) for values in targets.per_output())


class EncodingFolds:
    """Decides which rows' responses each training row may see.

    A row in the test set of one of the user's splits sees that split's training set. The other rows are
    hashed into folds by their group, and see each other's folds. A table of statistics has a column for each
    hashed fold, then one for each split, and last one of all rows, which serves new data.
    """

    def __init__(self, targets: Targets) -> None:
        self.row_shard = targets.row_shard
        units = self.row_shard.numbers() if targets.groups is None else targets.groups
        self.hashed_folds = (hash_indices(FOLD_SEED, units) % HASHED_FOLD_COUNT).astype(np.int32)
        self.column_of_row = self.hashed_folds.copy()
        self._training_rows: list[np.ndarray] = []
        for roles in () if targets.split_roles is None else targets.split_roles:
            training_rows = np.flatnonzero(roles == TRAIN)
            if self.row_shard.group.total(len(training_rows)):  # a holdout may have taken them all
                self.column_of_row[roles == TEST] = HASHED_FOLD_COUNT + len(self._training_rows)
                self._training_rows.append(training_rows)
        self.column_count = HASHED_FOLD_COUNT + len(self._training_rows) + 1

    def get_cells(self, level_indices: np.ndarray) -> np.ndarray:
        """Each row's index in a flattened table of statistics."""
        return level_indices.astype(np.intp) * self.column_count + self.column_of_row

    def sum_visible_terms(self, cells: np.ndarray, level_count: int, terms: np.ndarray) -> np.ndarray:
        """Shape (level_count, column_count). The terms must be integers whose sums are exact as floats."""
        cell_sums = np.bincount(cells, terms, level_count * self.column_count).astype(float)
        own_sums = cell_sums.reshape(level_count, self.column_count)
        hashed_sums = own_sums[:, :HASHED_FOLD_COUNT]
        sums = np.empty_like(own_sums)
        sums[:, :HASHED_FOLD_COUNT] = hashed_sums.sum(axis=1, keepdims=True) - hashed_sums
        for column, rows in enumerate(self._training_rows, HASHED_FOLD_COUNT):
            sums[:, column] = np.bincount(cells[rows] // self.column_count, terms[rows], level_count)
        sums[:, -1] = own_sums.sum(axis=1)
        return self.row_shard.group.total(sums)

    def count_rows_by_fold(self, level_indices: np.ndarray, level_count: int) -> np.ndarray:
        """Shape (level_count, HASHED_FOLD_COUNT), over all workers."""
        cells = level_indices.astype(np.intp) * HASHED_FOLD_COUNT + self.hashed_folds
        counts = np.bincount(cells, minlength=level_count * HASHED_FOLD_COUNT)
        return self.row_shard.group.total(counts).reshape(level_count, HASHED_FOLD_COUNT)


class _FixedPointTerms:
    """Terms rounded to a grid on which floats add exactly, so that the order of the rows is irrelevant."""

    def __init__(self, row_shard: RowShard, terms: np.ndarray) -> None:
        self._group = row_shard.group
        largest_exponent = math.frexp(self._group.greatest(np.abs(terms)))[1]
        self._exponent = 52 - row_shard.n_total.bit_length() - largest_exponent
        self._integers = np.rint(np.ldexp(terms, self._exponent))

    def compute_total(self) -> float:
        return np.ldexp(self._group.total(self._integers.sum()), -self._exponent)

    def sum_by_level(self, folds: EncodingFolds, cells: np.ndarray, level_count: int) -> np.ndarray:
        return np.ldexp(folds.sum_visible_terms(cells, level_count, self._integers), -self._exponent)


class TargetEncoder:
    """One output's response, ready to be averaged by the levels of any column."""

    def __init__(self, folds: EncodingFolds, response: Response) -> None:
        row_shard = folds.row_shard
        weights = np.ones(len(response.values)) if response.weights is None else response.weights
        weights = weights * (row_shard.n_total / _FixedPointTerms(row_shard, weights).compute_total())
        centered = response.values - row_shard.group.least(response.values)
        centered -= _FixedPointTerms(row_shard, weights * centered).compute_total() / row_shard.n_total
        self._folds = folds
        self._responses = _FixedPointTerms(row_shard, weights * centered)
        self._weights = _FixedPointTerms(row_shard, weights)

    def compute_means(self, cells: np.ndarray, level_count: int) -> np.ndarray:
        """A table of statistics, for the cells that ``EncodingFolds.get_cells`` gives."""
        response_sums = self._responses.sum_by_level(self._folds, cells, level_count)
        return response_sums / (self._weights.sum_by_level(self._folds, cells, level_count) + PRIOR_ROWS)
