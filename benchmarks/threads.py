"""Times CPU fits on more and more threads, beside the most that the machine's cores can give."""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from gpugbdt.devices.cpu import Cpu, count_threads
from gpugbdt.training import trainer

from .cases import all_cases
from .libraries import gpugbdt_runner
from .steps import timed_steps

LEAST_SECONDS = 5.0  # of one case's fits on one thread


def _seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def fits_a_second(run: Callable[[], Any], count: int) -> float:
    """Of so many processes at once, each with one thread. They share nothing, so no fit can scale better."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(count), context.SimpleQueue()

    def work() -> None:
        run()  # or the time would include copying the parent's pages
        barrier.wait()
        results.put(1 / _seconds(run))

    processes = [context.Process(target=work) for _ in range(count)]
    for process in processes:
        process.start()
    rate = sum(results.get() for _ in processes)
    for process in processes:
        process.join()
    return rate


def serial_shares(run: Callable[[], Any]) -> list[float]:
    """Of the set-up and the rounds: the time outside steps that have several tasks, over the whole fit's."""
    mapping, rounds = [0.0], [0.0]
    original_map, original_rounds = Cpu.map, trainer.run_rounds

    def shared_seconds() -> float:
        return mapping[0] + sum(int(totals[1]) for totals in timings.values()) / 1e9

    def timed_map(*arguments: Any) -> Any:
        start, before = time.perf_counter(), shared_seconds()
        result = original_map(*arguments)
        mapping[0] += time.perf_counter() - start - (shared_seconds() - before)
        return result

    def timed_rounds(*arguments: Any, **options: Any) -> Any:
        start, before = time.perf_counter(), shared_seconds()
        result = original_rounds(*arguments, **options)
        rounds[0] += time.perf_counter() - start - (shared_seconds() - before)
        return result

    with (
        timed_steps() as timings,
        mock.patch.object(Cpu, "map", timed_map),
        mock.patch.object(trainer, "run_rounds", timed_rounds),
    ):
        whole = _seconds(run)
    return [(whole - shared_seconds() - rounds[0]) / whole, rounds[0] / whole]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.threads", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["core"], help="names, patterns or groups")
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    counts = [1 << power for power in range(max(count_threads(None).bit_length(), 2))]
    columns = ["Case", "One thread", *(f"{count} threads" for count in counts[1:])]
    columns += [f"{counts[-1]} separate fits", "Serial set-up", "Serial rounds"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for case in all_cases(False, options.data):
        if case.matches(options.cases):
            parts = case.load()
            runs = [gpugbdt_runner(case, *parts, "cpu", count) for count in counts]
            serial_shares(runs[1])  # compiles
            shares, times = serial_shares(runs[1]), np.empty((0, len(counts) + 1))
            while len(times) < options.repeats or times[:, 0].sum() < LEAST_SECONDS:
                times = np.vstack([times, [*map(_seconds, runs), 1 / fits_a_second(runs[0], counts[-1])]])
            gains = np.median(times[:, :1] / times[:, 1:], axis=0)
            cells = [case.name, f"{np.median(times[:, 0]):.3f} s", *(f"{gain:.2f}x" for gain in gains)]
            print(f"| {' | '.join(cells + [f'{share:.1%}' for share in shares])} |", flush=True)


if __name__ == "__main__":
    main()
