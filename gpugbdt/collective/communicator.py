"""The workers that train one model together."""

import math
from typing import Any

import numpy as np

from gpugbdt_kernels.language.structs import Struct

from ..devices.arrays import Array, get_array_module, to_host


class Communicator:
    """A worker that is alone. A transport overrides ``gather`` and ``add``.

    All workers make the same calls in the same order. If one fails or is lost, the others' calls must raise
    and not wait.
    """

    rank = 0
    size = 1

    def gather[Value](self, value: Value) -> list[Value]:
        """Every worker's value, in the order of their ranks."""
        return [value]

    def add(self, array: Any) -> None:
        """Replaces a contiguous int64 array, of NumPy or CuPy, with its sum over the workers."""

    def total(self, value: Any) -> Any:
        """Of integers or of host arrays."""
        return sum(self.gather(value))

    def least(self, array: Array) -> float:
        return min(self.gather(float(array.min()) if array.size else math.inf))

    def greatest(self, array: Array) -> float:
        return max(self.gather(float(array.max()) if array.size else -math.inf))

    def joined(self, array: Array) -> Array:
        """The workers' arrays end to end along their last axis, where this one is."""
        if self.size == 1:
            return array
        return get_array_module(array).asarray(np.concatenate(self.gather(to_host(array)), axis=-1))

    def combine(self, records: Array, kind: type[Struct], peaks: list[str], sums: list[str]) -> None:
        """Gives some fields of each record their greatest value among the workers, and others their sum."""
        if self.size > 1:
            words = words_of(records, kind)
            stack = get_array_module(words).zeros((self.size, *words.shape), np.int64)
            stack[self.rank] = words
            self.add(stack)
            for names, results in ((peaks, stack.max(axis=0)), (sums, stack.sum(axis=0))):
                for name in names:
                    words[:, word_of(kind, name)] = results[:, word_of(kind, name)]


LOCAL_COMMUNICATOR = Communicator()


def words_of(records: Array, kind: type[Struct]) -> Array:
    """A view with a row of int64s for each record, since CuPy has no arrays of records."""
    return records.view(np.int64).reshape(-1, kind.dtype.itemsize // 8)


def word_of(kind: type[Struct], name: str) -> int:
    """The column of ``words_of`` that holds a field. A dot leads into a record within the record."""
    field, _, rest = name.partition(".")
    return kind.offsets[field] // 8 + (word_of(kind.fields[field].element, rest) if rest else 0)
