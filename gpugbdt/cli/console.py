"""What the command says. Results go to standard output, and all else to standard error."""

import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..readers.messages import format_count

QUIET_SECONDS = 1.0

tqdm.set_lock(threading.RLock())  # its own is shared between processes, and starts one to watch it


@dataclass(frozen=True)
class Console:
    quiet: bool = False
    progress: bool | None = None

    @property
    def verbose(self) -> bool | None:
        """As the estimators' parameter."""
        return False if self.quiet and self.progress is None else self.progress

    def say(self, text: str) -> None:
        if not self.quiet:
            tqdm.write(text, sys.stderr)

    def report_reading(self, path: Path, row_count: int, remarks: Iterable[str]) -> None:
        details = "; ".join(remarks)
        summary = f"Read {format_count(row_count, 'row')} from {path}"
        self.say(f"{summary} ({details})" if details else summary)

    def warn(self, text: str) -> None:
        tqdm.write(f"warning: {text}", sys.stderr)

    def bar(self, label: str, n_rows: int | None) -> tqdm:
        return tqdm(
            desc=label,
            total=n_rows,
            unit=" rows",
            unit_scale=True,
            leave=False,
            disable=None if self.verbose is None else not self.verbose,
            delay=0 if self.verbose else QUIET_SECONDS,
        )


def escape_unprintable(value: Any) -> str:
    text = str(value)
    return text if text.isprintable() else repr(text)


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [
        [f"{cell:.6g}" if isinstance(cell, float) else escape_unprintable(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    sys.stdout.flush()  # while Typer can still end quietly if the pipe has closed
