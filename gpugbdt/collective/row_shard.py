"""Which rows of a table this worker holds. Hashes of a row use its number in the whole table."""

import numpy as np

from ..devices import Array, get_array_module
from ..limits import MAX_ROWS, check_count
from .communicator import LOCAL_COMMUNICATOR, Communicator


class RowShard:
    """Runs of consecutive rows, in order. All of a group's workers must make theirs at the same step."""

    def __init__(self, group: Communicator, starts: Array, sizes: Array) -> None:
        starts, sizes = np.asarray(starts, np.int64), np.asarray(sizes, np.int64)
        self.group, self._starts, self._sizes = group, starts[sizes > 0], sizes[sizes > 0]
        self.n_total: int = group.total(int(sizes.sum()))
        check_count(self.n_total, MAX_ROWS, "X has {} rows")

    @classmethod
    def alone(cls, n_rows: int) -> "RowShard":
        return cls(LOCAL_COMMUNICATOR, [0], [n_rows])

    def numbers(self) -> np.ndarray:
        """Of this worker's rows, in the whole table."""
        shifts = self._starts - (np.cumsum(self._sizes) - self._sizes)
        return np.repeat(shifts, self._sizes) + np.arange(self._sizes.sum())

    def find(self, numbers: np.ndarray) -> np.ndarray:
        """The places, among this worker's rows, of those of some sorted numbers that it holds."""
        firsts, stops = np.searchsorted(numbers, [self._starts, self._starts + self._sizes])
        shifts, counts = self._starts - (np.cumsum(self._sizes) - self._sizes), stops - firsts
        held = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        return numbers[held] - np.repeat(shifts, counts)

    def subset(self, places: np.ndarray | None) -> "RowShard":
        """Numbers the rows anew, once each worker has kept these of its own, in order, or all."""
        if self.group.size == 1:
            return self if places is None else RowShard.alone(len(places))
        sizes = self._sizes
        if places is not None:
            sizes = np.diff(np.searchsorted(places, np.cumsum(sizes)), prepend=0)
        all_starts, all_sizes = self.group.joined(np.stack([self._starts, sizes]))
        order = np.argsort(all_starts)
        before = np.cumsum(all_sizes[order]) - all_sizes[order]
        return RowShard(self.group, before[np.searchsorted(all_starts[order], self._starts)], sizes)

    def whole(self, array: Array) -> Array:
        """Every worker's part of an array whose last axis is the rows, in the table's order."""
        if self.group.size == 1:
            return array
        order = np.argsort(self.group.joined(self.numbers()), kind="stable")
        return self.group.joined(array)[..., get_array_module(array).asarray(order)]
