"""Where a table's bins are kept, and whether once or twice.

Routing is quickest from dense bins and histograms from blocks, so a fit usually has both. To save memory, the
CPU can bin straight into blocks and route from those. No choice here changes the model.
"""

import errno
import math
import mmap
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpugbdt_kernels.binning.feature_blocks import BLOCK_LANES, block_widths, even_lanes

from ..devices import Cpu, Device
from ..devices.cpu import UNCHECKED_BYTES, free_memory

COPIED_CELLS = 1 << 30
WORKING_BYTES = 32  # of a row, with one output
ZEROS_BYTES = 1 << 20


def _file_zeros(directory: Path, size: int) -> np.ndarray:
    """Backed by a file that has no name, so that nothing is left however the process ends."""
    free = shutil.disk_usage(directory).free
    try:
        if size > free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with tempfile.TemporaryFile(dir=directory) as file:
            # The room is claimed now: a full disk would kill the process at some write to the mapping.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.writelines([bytes(ZEROS_BYTES)] * -(-size // ZEROS_BYTES))
                file.flush()
            return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
    except OSError as error:
        raise OSError(
            error.errno,
            f"The cache directory {directory} cannot hold the bins: {error.strerror}. They need"
            f" {size / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB is free.",
        ) from None


@dataclass
class Storage:
    """Where there are more than ``copied_cells``, or too many for memory, they are held once."""

    cache_dir: str | os.PathLike[str] | None = None
    copied_cells: float = COPIED_CELLS
    always_dense_bins: bool = False

    def __post_init__(self) -> None:
        if self.cache_dir is not None:
            # A directory that cannot be written is better found before the batches are read.
            self.cache_dir = Path(self.cache_dir).expanduser().absolute()
            self.cache_dir.mkdir(parents=True, exist_ok=True)
            _file_zeros(self.cache_dir, 1)

    def plan(self, device: Device, working_bytes: int, n_cells: int) -> None:
        """Raises ``MemoryError`` if a fit cannot have the least memory that it needs."""
        copies = 2 if not isinstance(device, Cpu) else 0 if self.cache_dir else 1
        device.plan(working_bytes, copies * n_cells)

    def _keeps_dense_bins(self, n_columns: int, n_rows: int, block_bytes: int) -> bool:
        n_cells = n_columns * n_rows
        if self.always_dense_bins or not n_cells:
            return True
        if self.cache_dir or n_cells > self.copied_cells:
            return False
        return n_cells <= UNCHECKED_BYTES or n_cells + block_bytes + WORKING_BYTES * n_rows < free_memory()

    def dense(self, device: Device, n_columns: int, n_rows: int) -> dict[str, Any]:
        """The fields of ``BinnedMatrix`` that hold its dense columns."""
        lanes = even_lanes(n_columns)
        row_bytes = 8 * block_widths(lanes)
        size = int(row_bytes.sum()) * n_rows
        if not isinstance(device, Cpu) or self._keeps_dense_bins(n_columns, n_rows, size):
            return {"dense_bins": device.bulk(n_columns * n_rows, np.uint8), "in_blocks": False}
        blocks, places = np.divmod(lanes, BLOCK_LANES)
        return {
            "dense_bins": _file_zeros(Path(self.cache_dir), size)
            if self.cache_dir
            else device.bulk(size, np.uint8),
            "in_blocks": True,
            "places": np.column_stack([blocks * BLOCK_LANES * n_rows + places, row_bytes[blocks]]),
        }


DENSE_BINS = Storage(always_dense_bins=True)
# Beside a raw table in memory the second copy is small, so it is kept while there is room.
FASTEST = Storage(copied_cells=math.inf)
