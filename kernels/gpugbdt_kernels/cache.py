"""Keeps compiled kernels on disk.

A directory holds one *generation*: the code made from one state of all the kernels' sources, by one compiler,
for one processor. So nothing in it can be stale. A file appears whole or not at all, and starts with a
checksum. The cache only saves time: whatever goes wrong with it, the kernel is compiled again.

An entry is machine code, so it is loaded only if no other user could have written it.
"""

import dataclasses
import hashlib
import json
import os
import shutil
import stat
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from types import FunctionType
from typing import Any

PACKAGE = Path(__file__).parent
GENERATIONS_KEPT = 12  # in each place; those used last stay
GENERATION_PATTERN = "kernels-" + "[0-9a-f]" * 20
CHECKSUM_BYTES = 32
DIRECTORY_MODE = 0o755
FILE_MODE = 0o644


def _plain(value: Any) -> Any:
    """What JSON lacks. A closure is its function and the values that it closes over."""
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__module__, value.__qualname__, value.__code__.co_firstlineno, cells]
    if isinstance(value, type):
        return [value.__module__, value.__qualname__]
    return vars(value) if dataclasses.is_dataclass(value) else value.tolist()


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=_plain).encode()).hexdigest()[:20]


def get_cache_name(kernel: Callable[..., None]) -> str:
    """The same in every process, and different for each of a function's closures."""
    return f"{kernel.__name__}_{_digest(kernel)}"


def _hash_sources(directory: Traversable) -> Iterator[str]:
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield hashlib.sha256(entry.read_bytes()).hexdigest()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _hash_sources(entry)


def _read_sources() -> list[str]:
    """The hashes of the package's source files, in a directory or a zip archive."""
    return list(_hash_sources(resources.files(__package__)))


_SOURCES = _read_sources()  # now, while they are the ones that are being imported


def _list_cache_directories() -> list[Path]:
    """As for Numba's own cache: the user's choice, or else beside the sources, or else the home."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "gpugbdt")]
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpugbdt")
    return [PACKAGE / "__pycache__", *[home] * home.is_absolute()]


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + content).digest()


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user, root or the package's owner, who controls its code anyway, can write it."""
    if not hasattr(os, "geteuid"):  # Windows reports no owner or mode
        return True
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):  # a symbolic link has these bits too
        return False
    return status.st_uid in (0, os.geteuid()) or status.st_uid == PACKAGE.stat().st_uid


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        if not _is_trusted(path.parent.lstat()):
            return None
        with path.open("rb") as file:
            # The open file is checked too, since its directory could have been replaced in the meantime.
            stored = file.read() if _is_trusted(os.fstat(file.fileno())) else b""
        checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
        if checksum == _checksum(path, content):
            return content
    return None


def _write(path: Path, content: bytes) -> bool:
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
        if not _is_trusted(path.parent.lstat()):
            return False
        draft.touch(FILE_MODE, exist_ok=False)
        draft.write_bytes(_checksum(path, content) + content)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True


def _prune(place: Path) -> None:
    with suppress(OSError):  # another process is pruning too
        for directory in sorted(place.glob(GENERATION_PATTERN), key=os.path.getmtime)[:-GENERATIONS_KEPT]:
            shutil.rmtree(directory, ignore_errors=True)


class Cache:
    def __init__(self, compiler: Sequence[Any]) -> None:
        """``compiler`` is all that decides the code, besides the sources."""
        generation = f"kernels-{_digest([_SOURCES, sys.implementation.cache_tag, compiler])}"
        self._directories, self._has_warned = (
            [place / generation for place in _list_cache_directories()],
            False,
        )
        for directory in self._directories:
            with suppress(OSError):
                os.utime(directory)

    def get(self, kernel: Callable[..., None], make: Callable[[], bytes], *options: int) -> bytes:
        """What ``make`` gives for this kernel with these options."""
        if not _SOURCES or not kernel.__module__.startswith(f"{__package__}."):  # its source is not hashed
            return make()
        paths = [
            directory / "-".join(map(str, [get_cache_name(kernel), *options]))
            for directory in self._directories
        ]
        if content := next(filter(None, map(_read, paths)), None):
            return content
        content = make()
        # After an upgrade under a running process, its modules may be a mix of old and new.
        with suppress(OSError):
            if _read_sources() == _SOURCES:
                self._keep(paths, content)
        return content

    def _keep(self, paths: list[Path], content: bytes) -> None:
        if written := next((path for path in paths if _write(path, content)), None):
            _prune(written.parent.parent)
        elif not self._has_warned:
            self._has_warned = True
            places = " or ".join(str(directory.parent) for directory in self._directories)
            warnings.warn(
                f"gpugbdt cannot keep its compiled kernels in {places}, so every process compiles them"
                " again. Set NUMBA_CACHE_DIR to a directory that only this user can write to.",
                stacklevel=1,
            )
