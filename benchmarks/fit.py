"""Times the whole of training, interleaved with the peers, and shows the test loss beside each time."""

import argparse
import dataclasses
import importlib.util
import json
import statistics
import time
from pathlib import Path
from typing import Any

from gpugbdt.devices.cpu import count_threads

from .cases import Case, Part, all_cases
from .libraries import RUNNERS, Unsupported, loss_of

WARM_UP_ROWS = 3000
ENOUGH_SECONDS = 1.5  # quick cases are repeated until they have had this long


def warm_up(case: Case, train: Part, test: Part, library: str, device: str, threads: int) -> None:
    """Compilation and the start of CUDA happen once a machine or a process, and are timed elsewhere."""
    brief = dataclasses.replace(case, changes=case.changes | {"n_estimators": 3})
    rows = slice(WARM_UP_ROWS)
    head = Part(train.X[rows], train.y[rows], None if train.qid is None else train.qid[rows])
    # gpugbdt's kernels depend on the table's size, and on a GPU all gain from a warm pool of memory.
    whole = library == "gpugbdt" or device != "cpu"
    RUNNERS[library](brief, train if whole else head, test, device, threads)()


def measure(case: Case, libraries: list[str], device: str, threads: int, repeats: int) -> dict[str, Any]:
    """Each library's median time and its test loss."""
    train, test = case.load()
    runners = {}
    for library in libraries:
        try:
            warm_up(case, train, test, library, device, threads)
        except Unsupported:
            continue
        runners[library] = RUNNERS[library](case, train, test, device, threads)
    times: dict[str, list[float]] = {library: [] for library in runners}
    predictors = {}
    while len(times[libraries[0]]) < repeats or (
        repeats > 1 and sum(map(sum, times.values())) < ENOUGH_SECONDS
    ):
        for library, run in runners.items():
            start = time.perf_counter()
            predictors[library] = run()
            times[library].append(time.perf_counter() - start)
    result: dict[str, Any] = {
        "case": case.name,
        "group": case.group,
        "shape": train.X.shape,
        "device": device,
    }
    result["threads"] = threads
    result["seconds"] = seconds = {library: statistics.median(each) for library, each in times.items()}
    result["loss"] = {
        library: loss_of(case.task, case.parameters, test, predict(test.X))
        for library, predict in predictors.items()
        if predict
    }
    peers = [value for library, value in seconds.items() if library != "gpugbdt"]
    result["speed_up"] = min(peers) / seconds["gpugbdt"] if peers else None
    return result


def _row(result: dict[str, Any], libraries: list[str]) -> str:
    cells = [result["case"], "{:,} x {:,}".format(*result["shape"])]
    for library in libraries:
        seconds, loss = result["seconds"].get(library), result["loss"].get(library)
        cells.append(
            ("" if seconds is None else f"{seconds:.3f} s") + ("" if loss is None else f", {loss:.4f}")
        )
    return "| " + " | ".join([*cells, f"{result['speed_up']:.2f}x" if result["speed_up"] else ""]) + " |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=["core", "real"], help="names, patterns, or core, real, shape, feature"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    parser.add_argument("--threads", type=int, default=count_threads(None))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the rows of the synthetic tables"
    )
    parser.add_argument(
        "--peers", nargs="*", choices=["xgboost", "lightgbm"], help="by default, all that are installed"
    )
    parser.add_argument("--output", type=Path, help="gains a line of JSON as each case ends")
    options = parser.parse_args(arguments)
    usual = ["xgboost", "lightgbm"] if options.device == "cpu" else ["xgboost"]
    peers = (
        [name for name in usual if importlib.util.find_spec(name)] if options.peers is None else options.peers
    )
    libraries, speed_ups = ["gpugbdt", *peers], []
    print(
        "| Case | Shape | " + " | ".join(libraries) + " | Speed-up |\n" + "|---" * (len(libraries) + 3) + "|"
    )
    for case in all_cases(options.device != "cpu", options.data, options.scale):
        if not case.matches(options.cases):
            continue
        result = measure(case, libraries, options.device, options.threads, options.repeats)
        print(_row(result, libraries), flush=True)
        speed_ups += [result["speed_up"]] if result["speed_up"] else []
        if options.output:
            with options.output.open("a") as file:
                print(json.dumps(result), file=file)
    if speed_ups:
        print(f"\nGeometric mean {statistics.geometric_mean(speed_ups):.2f}x, least {min(speed_ups):.2f}x")


if __name__ == "__main__":
    main()
