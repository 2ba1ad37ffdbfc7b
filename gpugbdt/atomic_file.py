"""Replaces a file only once all of its new content is on disk."""

import contextlib
import hashlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

TEMPORARY_SUFFIX = ".tmp"
NAME_BYTES = 8  # of the hash and of the random token in a temporary file's name


def _get_temporary_prefix(target: Path) -> str:
    """The name is hashed because it may already have the maximum length."""
    return f".gpugbdt-{hashlib.blake2s(os.fsencode(target.name), digest_size=NAME_BYTES).hexdigest()}-"


def _lock_file(file: BinaryIO, blocking: bool) -> None:
    """The system releases the lock when the process ends, however it ends."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned_files(target: Path) -> None:
    """Remove the temporary files of killed writers of ``target``. A running writer keeps its file locked."""
    for path in target.parent.glob(f"{_get_temporary_prefix(target)}*{TEMPORARY_SUFFIX}"):
        with contextlib.suppress(OSError), open(path, "r+b") as file:
            _lock_file(file, blocking=False)
            path.unlink()


@contextlib.contextmanager
def _create_locked(path: Path) -> Iterator[BinaryIO]:
    while True:
        with open(path, "xb") as file:
            with contextlib.suppress(OSError):  # on a file system without locks, no file counts as abandoned
                _lock_file(file, blocking=True)
            if path.exists():  # unless another writer removed it before it was locked
                yield file
                return


@contextlib.contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file for writing. Whatever happens, ``path`` has either its old content or all of the new."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {os.fspath(path)}: it is not an ordinary file")
    _remove_abandoned_files(target)
    token = secrets.token_hex(NAME_BYTES)
    temporary = target.with_name(f"{_get_temporary_prefix(target)}{token}{TEMPORARY_SUFFIX}")
    try:
        with _create_locked(temporary) as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # which cannot rename an open file
                file.close()
            os.replace(temporary, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, os.fspath(temporary)):
            raise  # it is about another file
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()
