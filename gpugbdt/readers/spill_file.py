"""Columns that wait in a temporary file."""

import bisect
import tempfile
import weakref
from pathlib import Path

import pyarrow as pa

from .base import Column


class SpillFile:
    """The file has no name, so nothing is left however the process ends."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory or tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(dir=directory, buffering=0)
        weakref.finalize(self, self._file.close)

    def put(self, array: pa.Array) -> tuple[int, int]:
        """Returns the array's place and size in the file."""
        content = memoryview(pa.record_batch([array], ["cells"]).serialize())
        place, n_written = self._file.seek(0, 2), 0
        try:
            while n_written < len(content):
                n_written += self._file.write(content[n_written:])
        except OSError as error:
            raise OSError(
                f"The columns of a large file wait in {self._directory}, which cannot hold them:"
                f" {error.strerror}. Give another directory with --cache-dir."
            ) from None
        return place, n_written

    def get(self, place: int, size: int, kind: pa.DataType) -> pa.Array:
        content = pa.allocate_buffer(size)
        self._file.seek(place)
        self._file.readinto(content)
        return pa.ipc.read_record_batch(content, pa.schema([("cells", kind)])).column(0)


class SpilledColumn:
    """One column, of any type but a dictionary."""

    def __init__(self, spool: SpillFile, kind: pa.DataType, piece_rows: int) -> None:
        self._spool, self._kind, self._piece_rows = spool, kind, piece_rows
        self._pieces: list[tuple[int, int]] = []
        self._starts = [0]

    def __len__(self) -> int:
        return self._starts[-1]

    def append(self, column: Column) -> None:
        for chunk in getattr(column, "chunks", [column]):
            for start in range(0, len(chunk), self._piece_rows):
                piece = chunk.slice(start, self._piece_rows)
                self._pieces.append(self._spool.put(piece))
                self._starts.append(len(self) + len(piece))

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        first, last = bisect.bisect_right(self._starts, start) - 1, bisect.bisect_left(self._starts, stop)
        pieces = [self._spool.get(*piece, self._kind) for piece in self._pieces[first:last]]
        return pa.chunked_array(pieces, self._kind).slice(start - self._starts[first], stop - start)
