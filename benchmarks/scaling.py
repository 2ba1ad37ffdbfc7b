"""Times CPU fits from one thread to all, beside XGBoost and LightGBM on as many threads."""

import argparse
import dataclasses
import functools
import importlib.util

from gpugbdt.devices.cpu import count_threads

from .cases import all_cases
from .fit import measure

ROUND_COUNT = 30
PEERS = ("xgboost", "lightgbm")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["tall", "deep", "multiclass"], help="names or patterns")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    options = parser.parse_args()
    libraries = ["gpugbdt", *(peer for peer in PEERS if importlib.util.find_spec(peer))]
    thread_counts = [1 << power for power in range(count_threads(None).bit_length())]
    print(f"Each cell: seconds for {ROUND_COUNT} rounds, and the speed-up over the library on one thread.\n")
    print(f"| Case | Threads | {' | '.join(libraries)} |\n{'|---' * (len(libraries) + 2)}|")
    for case in all_cases(False, None, options.scale):
        if not case.matches(options.cases):
            continue
        changes = case.changes | {"n_estimators": ROUND_COUNT}
        short_case = dataclasses.replace(case, changes=changes, load=functools.cache(case.load))
        serial_seconds: dict[str, float] = {}
        for thread_count in thread_counts:
            seconds = measure(short_case, libraries, "cpu", thread_count, repeats=1)["seconds"]
            serial_seconds = serial_seconds or seconds
            cells = [
                f"{seconds[name]:.3f} s, {serial_seconds[name] / seconds[name]:.1f}x" for name in libraries
            ]
            print(f"| {case.name} | {thread_count} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
