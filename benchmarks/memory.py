"""Measures a CPU fit's peak memory beyond its input, each in a new process. Linux only."""

import argparse
import ctypes
import dataclasses
import gc
import importlib.util
import multiprocessing
import re
from pathlib import Path

from gpugbdt.devices.cpu import count_threads

from .cases import all_cases
from .fit import warm_up
from .libraries import RUNNERS, Unsupported

ROUNDS = 10


def _resident(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _peak(name: str, library: str, data: Path | None) -> int | None:
    case = next(case for case in all_cases(False, data) if case.name == name)
    case = dataclasses.replace(case, changes=case.changes | {"n_estimators": ROUNDS})
    threads, (train, test) = count_threads(None), case.load()
    try:
        warm_up(case, train, test, library, "cpu", threads)
    except Unsupported:
        return None
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the fit would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    RUNNERS[library](case, train, test, "cpu", threads)()
    return _resident("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=["core", "real", "shape"], help="names, patterns or groups"
    )
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    options = parser.parse_args()
    libraries = [library for library in RUNNERS if importlib.util.find_spec(library)]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.fit", "gpugbdt.estimators.boosting", "pandas", *libraries])
    print("| Case | " + " | ".join(libraries) + " |\n" + "|---" * (len(libraries) + 1) + "|")
    for case in all_cases(False, options.data):
        if case.matches(options.cases):
            with context.Pool(1, maxtasksperchild=1) as pool:
                peaks = [pool.apply(_peak, (case.name, library, options.data)) for library in libraries]
            sizes = ("" if peak is None else f"{peak / 1e6:.1f} MB" for peak in peaks)
            print(f"| {case.name} | " + " | ".join(sizes) + " |", flush=True)


if __name__ == "__main__":
    main()
