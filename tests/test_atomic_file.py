"""Atomic writes remove what killed writers left, and nothing else."""

import errno
import fcntl

import pytest

from gpugbdt.atomic_file import open_atomic


def leave_temporary_file(path):
    """Return a file with the name that a killed writer of ``path`` would have left."""
    existing = set(path.parent.iterdir())
    with pytest.raises(KeyboardInterrupt), open_atomic(path):
        (temporary,) = set(path.parent.iterdir()) - existing
        raise KeyboardInterrupt
    temporary.write_bytes(b"partial")
    return temporary


def test_only_abandoned_files_of_the_same_path_are_removed(tmp_path):
    path = tmp_path / ("x" * 255)
    leave_temporary_file(path)
    unrelated = leave_temporary_file(tmp_path / "other")
    with open_atomic(path) as file:
        file.write(b"new")
    assert set(tmp_path.iterdir()) == {path, unrelated}
    assert path.read_bytes() == b"new"


def test_a_running_writer_keeps_its_file(tmp_path):
    path = tmp_path / "model"
    with open_atomic(path) as first:
        first.write(b"first")
        with open_atomic(path) as second:
            second.write(b"second")
        assert path.read_bytes() == b"second"
    assert path.read_bytes() == b"first"
    assert list(tmp_path.iterdir()) == [path]


def test_file_system_without_locks(tmp_path, monkeypatch):
    def reject_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", reject_lock)
    path = tmp_path / "model"
    possibly_in_use = leave_temporary_file(path)
    with open_atomic(path) as file:
        file.write(b"new")
    assert set(tmp_path.iterdir()) == {path, possibly_in_use}
