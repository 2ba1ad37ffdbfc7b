"""Where a table's bins are kept."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..devices import Device


@dataclass(frozen=True)
class Storage:
    cache_dir: str | os.PathLike[str] | None = None

    def plan(self, device: Device, working_bytes: int, n_cells: int) -> None:
        """Raises ``MemoryError`` if a fit cannot have the memory that it needs."""
        device.plan(working_bytes, 2 * n_cells)

    def dense(self, device: Device, n_columns: int, n_rows: int) -> dict[str, Any]:
        """The fields of ``Binned`` that hold its dense columns."""
        return {"stripes": device.bulk(n_columns * n_rows, np.uint8)}


STRIPES = Storage()
