"""Child processes with timeouts, so that a crash or a hang loses one result and not the whole run."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

REPOSITORY_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Step:
    name: str
    arguments: Sequence[str]  # follow ``python -m``
    timeout_seconds: float


@dataclass(frozen=True)
class StepResult:
    name: str
    status: str  # "passed", "failed", "timed out" or "skipped"
    seconds: float
    output: str


def run_step(step: Step, deadline: float) -> StepResult:
    """Runs a step until its timeout or ``deadline``, a ``time.monotonic`` value, whichever is earlier."""
    start_time = time.monotonic()
    timeout = min(step.timeout_seconds, deadline - start_time)
    if timeout <= 0:
        return StepResult(step.name, "skipped", 0.0, "")
    paths = [os.environ.get("PYTHONPATH"), str(REPOSITORY_ROOT), str(REPOSITORY_ROOT / "kernels")]
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", *step.arguments],
            cwd=REPOSITORY_ROOT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        try:
            status = "failed" if process.wait(timeout) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            # A surviving descendant would share the GPU with the next step's measurements.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return StepResult(step.name, status, time.monotonic() - start_time, output.read())


def run_steps(steps: Sequence[Step], deadline: float) -> list[StepResult]:
    """Runs steps concurrently."""
    with ThreadPoolExecutor() as executor:
        return list(executor.map(lambda step: run_step(step, deadline), steps))


class WorkerError(RuntimeError):
    """A call in a ``Worker`` raised an exception, crashed or timed out."""


class Worker:
    """A process that keeps its imports and CUDA context between calls, and is replaced after a failure."""

    def __init__(self) -> None:
        self._start_process()

    def _start_process(self) -> None:
        self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process_id = self._executor.submit(os.getpid)

    def _kill_process(self) -> None:
        with suppress(ProcessLookupError, BrokenProcessPool):
            os.kill(self._process_id.result(), signal.SIGKILL)
        self._executor.shutdown(cancel_futures=True)

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        return self._executor.submit(function, *arguments)

    def get_result[Result](self, future: Future[Result], timeout_seconds: float) -> Result:
        """Raises ``WorkerError`` on any failure, since a CUDA error can leave the context unusable."""
        try:
            return future.result(timeout_seconds)
        except Exception as error:
            self._kill_process()
            self._start_process()
            raise WorkerError(f"{type(error).__name__}: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._kill_process()
