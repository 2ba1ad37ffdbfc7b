"""The command, run in this process in a directory of its own."""

import shlex
from dataclasses import dataclass

import pytest

from gpugbdt.cli import run


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def attempt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def attempt(line):
        arguments = shlex.split(line)
        on_cpu = arguments[:1] in (["train"], ["cv"]) and "--device" not in arguments
        return Result(run(arguments + ["--device", "cpu"] * on_cpu), *capsys.readouterr())

    return attempt


@pytest.fixture
def command(attempt):
    def command(line):
        result = attempt(line)
        assert result.status == 0, result.err
        return result

    return command


@pytest.fixture
def refusal(attempt):
    """Runs a command that must fail, and returns its error, which must be one line."""

    def refusal(line):
        result = attempt(line)
        *before, last = result.err.splitlines()
        assert result.status and last.startswith("error: ") and "Error:" not in last
        assert not any("Traceback" in line or line.startswith("error") for line in before)
        return last

    return refusal
