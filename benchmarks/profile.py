"""Shows where a fit's time goes, kernel by kernel. A GPU runs without graphs here, so its host is slower."""

import argparse
import collections
import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from gpugbdt.devices.cpu import count_threads

from .cases import all_cases
from .libraries import gpugbdt_runner
from .steps import Timings, timed_steps


@contextlib.contextmanager
def timed_launches() -> Iterator[Timings]:
    import cupy

    from gpugbdt.devices.cuda import Cuda

    timings: Timings = collections.defaultdict(lambda: np.zeros(3, np.int64))
    original, launches = Cuda.launch, []

    def launch(gpu: Cuda, function: Any, *arguments: Any) -> None:
        before, after = cupy.cuda.Event(), cupy.cuda.Event()
        before.record()
        original(gpu, function, *arguments)
        after.record()
        launches.append((function.name, before, after))

    with (
        mock.patch.object(Cuda, "launch", launch),
        mock.patch.object(Cuda, "repeat", lambda gpu, recording, steps: steps()),
    ):
        yield timings
    for name, before, after in launches:
        timings[name] += 0, round(1e6 * cupy.cuda.get_elapsed_time(before, after)), 1


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    parser.add_argument("--threads", type=int, default=count_threads(None))
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the rows of the synthetic tables"
    )
    options = parser.parse_args()
    if options.device != "cpu" and "GPU_EMULATOR" in os.environ:
        print("These are the emulator's times, and say nothing of a GPU's.")
    cases = {case.name: case for case in all_cases(options.device != "cpu", options.data, options.scale)}
    for case in (cases[name] for name in options.cases):
        parts, brief = case.load(), dataclasses.replace(case, changes=case.changes | {"n_estimators": 1})
        timed = timed_steps if options.device == "cpu" else timed_launches
        with timed():
            gpugbdt_runner(brief, *parts, options.device, options.threads)()
        run = gpugbdt_runner(case, *parts, options.device, options.threads)
        with timed() as timings:
            start = time.perf_counter()
            run()
            whole = time.perf_counter() - start
        totals = {name: (alone + shared) / 1e9 for name, (alone, shared, _) in timings.items()}
        print(f"\n{case.name}: {whole:.3f} s, with {whole - sum(totals.values()):.3f} s outside the kernels")
        for name, seconds in collections.Counter(totals).most_common(12):
            print(f"  {name:28}{timings[name][2]:7} calls {seconds * 1000:10.1f} ms {seconds / whole:5.0%}")


if __name__ == "__main__":
    main()
