"""A Dataset's batches from Parquet files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..readers.parquet_reader import ParquetFile
from ..serialization.format_1_state import Format1State
from .arrow_batches import ArrowSource
from .batch_scan import BatchScan
from .bin_storage import Storage
from .columns import NumericColumn
from .input_adapter import NAMES_SHOWN, InputAdapter

BATCH_CELLS = 1 << 22
MIN_BATCH_ROWS = 1024

File = Format1State  # named by format 1 pickles of a Dataset


def _read_batches(file: ParquetFile, names: list[str]) -> Iterator[pa.Table]:
    return file.read_batches(names, max(BATCH_CELLS // len(names), MIN_BATCH_ROWS))


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _check_names(files: list[ParquetFile], wanted: list[str], exactly: bool) -> None:
    for file in files:
        present = set(file.schema.names)
        if absent := [name for name in wanted if name not in present]:
            shown = f"{file.schema.names[: 4 * NAMES_SHOWN]}{' and more' * (len(present) > 4 * NAMES_SHOWN)}"
            raise ValueError(f"{file.path} lacks the column(s) {absent[:NAMES_SHOWN]}. It has {shown}.")
        if exactly and (extra := sorted(present - set(wanted) - set(file.index_names))):
            raise ValueError(
                f"{file.path} has the column(s) {extra[:NAMES_SHOWN]}, which {files[0].path} lacks. Choose"
                " the features with columns=."
            )
        if repeated := [name for name in wanted if len(file.schema.get_all_field_indices(name)) > 1]:
            raise ValueError(f"{file.path} has several columns named {repeated[0]!r}")


class ParquetSource(ArrowSource):
    def __init__(
        self,
        files: Sequence[ParquetFile],
        roles: dict[str, Any],
        features: Sequence[str] | None,
        storage: Storage,
    ) -> None:
        """``roles`` has the column or columns for each of ``Dataset``'s parameters, such as y."""
        self._files = [file for file in files if file.n_rows]
        if not self._files:
            raise ValueError("The Parquet files have 0 rows while a minimum of 1 is required.")
        others = list(dict.fromkeys(name for names in roles.values() for name in _listed(names)))
        excluded = {*others, *self._files[0].index_names}
        names = [name for name in self._files[0].schema.names if name not in excluded]
        names = names if features is None else _listed(features)
        if leaked := [name for name in _listed(roles.get("y", [])) if name in names]:
            raise ValueError(f"The target {leaked[0]!r} cannot also be one of the features in columns")
        if not names or len(set(names)) < len(names):
            raise ValueError(f"There must be at least one feature, and each only once, but they are {names}")
        _check_names(self._files, names + others, exactly=features is None)
        super().__init__(names, len(names), storage)
        self.vectors = self._scan_files(roles, others)

    def _typed_kinds(self) -> dict[int, str]:
        """The columns that every file stores as one kind of number. The first pass need not read them."""
        kinds: list[set[str | None]] = [set() for _ in self.names]
        for schema in {file.schema.remove_metadata() for file in self._files}:
            empty = InputAdapter(schema.empty_table().select(self.names))
            for index, seen in enumerate(kinds):
                column = empty.column(index)
                seen.add(column.kind if isinstance(column, NumericColumn) else None)
        return {index: kind for index, (kind, *rest) in enumerate(kinds) if kind and not rest}

    def _scan_files(self, roles: dict[str, Any], others: list[str]) -> dict[str, np.ndarray]:
        batch_scan, typed = BatchScan(self.n_columns), self._typed_kinds()
        indices = [index for index in range(self.n_columns) if index not in typed]
        names = list(dict.fromkeys([*others, *(self.names[index] for index in indices)]))
        names = names or self.names[:1]  # to count the rows
        for file in self._files:
            for table in _read_batches(file, names):
                vectors = {
                    role: table[own] if isinstance(own, str) else table.select(list(own))
                    for role, own in roles.items()
                }
                try:
                    batch_scan.add(self._batch(table), indices, vectors)
                except ValueError as error:
                    raise ValueError(f"{file.path}: {error}") from None
        self._learn(batch_scan, typed)
        return batch_scan.vectors()

    def _tables(self, names: list[str]) -> Iterator[pa.Table]:
        return (table for file in self._files for table in _read_batches(file, names))
