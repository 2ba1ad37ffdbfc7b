"""Batches of named Arrow columns, of which a pass reads only those that it needs."""

from abc import abstractmethod
from collections.abc import Iterator

import pyarrow as pa

from .batches import BatchSource
from .input_adapter import InputAdapter


class ArrowSource(BatchSource):
    names: list[str]

    @abstractmethod
    def _tables(self, names: list[str]) -> Iterator[pa.Table]:
        """Batches of these columns. None is empty."""

    def _batch(self, table: pa.Table) -> InputAdapter:
        """A source finds its columns by name, so with all the names it keeps the whole table's numbering."""
        batch = InputAdapter(table)
        batch.names, batch.n_columns = self.names, self.n_columns
        return batch

    def batches(self, indices: list[int]) -> Iterator[tuple[slice, InputAdapter]]:
        stop = 0
        for table in self._tables([self.names[index] for index in indices or [0]]):
            yield slice(stop, stop := stop + table.num_rows), self._batch(table)
        pa.default_memory_pool().release_unused()
