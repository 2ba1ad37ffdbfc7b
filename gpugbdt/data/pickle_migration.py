"""Converts a ``Dataset`` that was pickled in format 1.

Its cached columns are discarded, and its input is read again from the table, function or files it refers to.
"""

from pathlib import Path
from typing import Any

import pyarrow as pa

from ..readers.parquet_reader import ParquetFile
from .bin_storage import Storage
from .input_adapter import InputAdapter
from .iterator_source import read_batches
from .parquet import ParquetSource


def migrate_dataset_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the current attributes of the ``Dataset`` whose format 1 attributes are ``state``."""
    return state | {"source": _migrate_source(vars(state["source"])), "target_names": None, "groups": None}


def _migrate_source(state: dict[str, Any]) -> InputAdapter:
    storage = Storage(state["storage"].cache_dir) if "storage" in state else InputAdapter.storage
    if "_make_iterator" in state:
        return read_batches(state["_make_iterator"], storage)[0]
    if "_files" in state:
        return ParquetSource([_migrate_file(file) for file in state["_files"]], {}, state["names"], storage)
    source = InputAdapter(state["_array"] if state["_frame"] is None else state["_frame"].to_native())
    source.storage = storage
    return source


def _migrate_file(file: Any) -> ParquetFile:
    partition_values = {
        name: pa.array([value], file.schema.field(name).type) for name, value in file.partition.items()
    }
    return ParquetFile(Path(file.path), file.stamp, file.n_rows, file.schema, partition_values)
