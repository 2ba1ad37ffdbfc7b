"""The CPU."""

import functools
import math
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from gpugbdt_kernels.language.structs import KernelArgs, get_dtype
from gpugbdt_kernels.runtime.command_buffer import ClearBytesArgs, CommandBuffer, clear
from gpugbdt_kernels.runtime.memory import aligned_zeros
from gpugbdt_kernels.runtime.thread_pool import ThreadPool, acquire_pool

from .base import Array, Device, GraphCache, Kernel, to_host

UNCHECKED_BYTES = 1 << 26
START_CYCLES = 200_000  # of a thread
CLEARING_GRAIN = 1 << 17
LONGEST_GRAINS = 8  # of a recorded task
MIN_SORT_CELLS = 1 << 16  # fewer are not worth a thread

# Reading the container's quota takes longer than a small prediction.
_quota = functools.cache(joblib.cpu_count)


def count_threads(n_jobs: int | None) -> int:
    """``None`` and -1 mean every core that the process may use, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = min(_quota(), len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else _quota()
    # joblib sets this in its workers, so that a parallel search does not oversubscribe the machine.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if n_jobs is None and limit.isdigit():
        cores = min(cores, int(limit))
    return max(cores + 1 + (n_jobs or -1), 1)


def free_memory() -> float:
    """What the machine and the container can still give, counting swap and the file cache. Linux only."""

    def read(path: str) -> dict[str, int]:
        text = Path(path).read_text() if os.access(path, os.R_OK) else ""
        return {
            name: int(number) for name, number in re.findall(r"^(\w*?):? *(\d+)(?: kB)?$", text, re.MULTILINE)
        }

    machine, group = read("/proc/meminfo"), read("/sys/fs/cgroup/memory.stat")
    limit = read("/sys/fs/cgroup/memory.max").get("", math.inf)
    swap = 1024 * machine.get("SwapFree", 0)
    return min(1024 * machine.get("MemAvailable", math.inf), limit - group.get("anon", 0)) + swap


class Cpu(Device):
    name = "cpu"
    xp = np

    def __init__(self, n_jobs: int | None = 1) -> None:
        self.n_threads = count_threads(n_jobs)
        self.chunk_bytes = min(self.n_threads, 8) << 22
        self._thread_pool, self._lingers = ThreadPool(self.n_threads), False
        self._program: CommandBuffer | None = None  # being recorded

    def expect_more_calls(self) -> None:
        """Takes over the threads of the last device that said this, and leaves them for the next."""
        self._thread_pool.close()
        self._thread_pool, self._lingers = acquire_pool(self.n_threads), True

    def run(self, kernel: Kernel, args: KernelArgs, n_items: int, grain: int = 1, n_layers: int = 1) -> None:
        if self._program is None:
            self._thread_pool.run(kernel, args, n_items, grain)
        else:
            self._program.add(kernel, args, n_items, grain, LONGEST_GRAINS * grain)

    def run_sized(self, kernel: Kernel, args: KernelArgs, n_items: int, grain: int, **sizes: Any) -> None:
        """``run``, with the other sizes of a ``Step``. A work list is read when the step is reached."""
        if self._program is None:
            return self._record(lambda: self.run_sized(kernel, args, n_items, grain, **sizes)).play()
        self._program.add(kernel, args, n_items, grain, **sizes)

    def repeat_while(self, queue_size: np.ndarray, steps: Callable[[], None]) -> None:
        """Run ``steps`` until ``queue_size[0]`` is 0. When recorded, they run at least once."""
        if self._program is None:
            while queue_size[0]:
                steps()
        else:
            start = len(self._program)
            steps()
            self._program.add_loop(start, queue_size)

    def run_once(
        self, kernel: Kernel, args: KernelArgs, n_items: int, grain: int, item_cycles: float
    ) -> None:
        """For a call's only large step. A thread takes time to start, so a little work starts only a few."""
        self._thread_pool.run(
            kernel, args, n_items, grain, int(math.sqrt(n_items * item_cycles / START_CYCLES))
        )

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        items = list(items)
        if self.n_threads == 1 or len(items) < 2:
            return list(map(function, items))
        with ThreadPoolExecutor(self.n_threads) as pool:
            return list(pool.map(function, items))

    def upload(self, array: Array) -> Array:
        return to_host(array)

    def zeros(self, size: int, kind: type) -> Array:
        return aligned_zeros(size, get_dtype(kind))

    def reserve(self, n_bytes: int) -> None:
        # Linux grants any request, and kills the process when it uses more than there is.
        if n_bytes > UNCHECKED_BYTES and n_bytes > (free := free_memory()):
            raise MemoryError(
                f"training needs about {n_bytes / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free."
            )

    def clear(self, buffer: Array) -> None:
        if self._program is None:
            buffer.fill(0)
        else:
            self.run(clear, ClearBytesArgs(buffer=buffer.view(np.uint8)), buffer.nbytes, CLEARING_GRAIN)

    def sort_features(self, n_features: int, n_rows: int, neighbors: int) -> int:
        return max(min(-(-n_features // self.n_threads), neighbors), MIN_SORT_CELLS // n_rows)

    def mirror(self, buffer: Array, kind: type) -> np.ndarray:
        return buffer

    def refresh(self, mirror: np.ndarray, buffer: Array) -> None:
        """The mirror is the buffer."""

    def wait(self) -> None:
        """Every call has finished by the time that it returns."""

    def repeat(self, recording: GraphCache, steps: Callable[[], None]) -> None:
        """The first call records a program, and every call plays it."""
        if self._program is not None or self.group.size > 1:  # workers wait for each other within the steps
            return steps()
        if recording.graph is None:
            recording.graph = self._record(steps)
        recording.graph.play()

    def _record(self, steps: Callable[[], None]) -> CommandBuffer:
        self._program = program = CommandBuffer(self._thread_pool)
        try:
            steps()
        finally:
            self._program = None
        return program

    def __exit__(self, *error: object) -> None:
        if self._lingers and not any(error):
            self._thread_pool.linger()
        else:
            self._thread_pool.close()
