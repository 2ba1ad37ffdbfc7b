"""The command ``gpugbdt``. docs/command-line.md describes it."""

import os
import sys
from collections.abc import Sequence

import typer

from .commands import app
from .startup import configure_process

FAILED, INTERRUPTED = 1, 130


def _describe(error: Exception) -> str:
    if hasattr(error, "format_message"):  # a usage error; Typer does not export their class
        return f"{error.format_message()} See --help."
    if isinstance(error, OSError) and error.filename:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    expected = isinstance(error, ValueError | TypeError | OSError | RuntimeError | MemoryError | ImportError)
    return str(error) if expected and str(error) else f"{type(error).__name__}: {error}"


def run(arguments: Sequence[str]) -> int:
    """Runs one command, and returns its exit status."""
    try:
        status = app(list(arguments) or ["--help"], prog_name="gpugbdt", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    except Exception as error:
        if os.environ.get("GPUGBDT_TRACEBACK"):
            raise
        print("error:", *_describe(error).splitlines(), file=sys.stderr)
        return getattr(error, "exit_code", FAILED)
    if status == INTERRUPTED:
        print("error: interrupted", file=sys.stderr)
    return status


def main() -> int:
    with configure_process():
        return run(sys.argv[1:])
