"""Times host tables of increasing size on both devices. The cost model of ``device="auto"`` rests on this."""

import argparse
import functools
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gpugbdt import GBDTRegressor
from gpugbdt.devices import Cpu, open_gpu
from gpugbdt.shap.explainer import shap_values

from ..cases import MATCHED, synthetic

CPU_THREAD_COUNTS = (1, 4, 16)
# Rows, columns and depth.
FIT_SHAPES = [
    (300, 10, 6),
    (3000, 10, 6),
    (3000, 100, 6),
    (30_000, 10, 3),
    (30_000, 10, 6),
    (30_000, 10, 10),
    (30_000, 100, 6),
    (300_000, 28, 6),
]
PREDICTION_ROW_COUNTS = (1000, 10_000, 100_000, 1_000_000)
SHAP_ROW_COUNTS = (10, 100, 1000, 10_000)
REPEAT_COUNT = 2
STARTUP_PROGRAM = """
import time
import numpy as np
from gpugbdt import GBDTRegressor
X = np.random.default_rng(0).random((1000, 5))
for device in ("cpu", "cpu", "cuda", "cuda"):
    start_time = time.perf_counter()
    GBDTRegressor(n_estimators=3, device=device).fit(X, X[:, 0])
    print(f"{device} {time.perf_counter() - start_time:.3f} s", end="; ")
"""


def measure_milliseconds(function: Callable[[], Any]) -> str:
    times = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return f"{1e3 * min(times):.2f}"


def compute_margins(model: Any, device: Any, table: Any) -> Any:
    return model.margins(device, table, None)


def compute_shap_values(model: Any, device: Any, table: Any) -> Any:
    return shap_values(model, device, table, None)


def run_on_device(open_device: Callable[[], Any], compute: Callable[..., Any], model: Any, table: Any) -> Any:
    """Bypasses the estimator, which would choose the device itself."""
    with open_device() as device:
        return device.download(compute(model, device, table))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.device_choice", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    scale = parser.parse_args().scale
    titles = ["Work, in ms", *(f"CPU, {count} thread(s)" for count in CPU_THREAD_COUNTS), "GPU"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    devices: list[dict[str, Any]] = [{"device": "cpu", "n_jobs": count} for count in CPU_THREAD_COUNTS]
    devices.append({"device": "cuda"})
    for row_count, column_count, depth in FIT_SHAPES:
        train, test = synthetic(int(row_count * scale) + 1, column_count, "regression")
        parameters: dict[str, Any] = MATCHED | {"max_depth": depth}
        estimators = [GBDTRegressor(**parameters | device) for device in devices]
        cells = [measure_milliseconds(functools.partial(each.fit, train.X, train.y)) for each in estimators]
        print(f"| fit {len(train.y):,} x {column_count}, depth {depth} | {' | '.join(cells)} |", flush=True)
    estimator = estimators[0]
    openers: list[Callable[[], Any]] = [functools.partial(Cpu, count) for count in CPU_THREAD_COUNTS]
    openers.append(functools.partial(open_gpu, None))
    print(f"| model of {len(estimator.model_.trees)} trees and {estimator.model_.trees.nodes.size} nodes |")
    for compute, row_counts in (
        (compute_margins, PREDICTION_ROW_COUNTS),
        (compute_shap_values, SHAP_ROW_COUNTS),
    ):
        for row_count in row_counts:
            _, table = estimator._read(np.resize(test.X, (int(row_count * scale) + 1, column_count)))
            cells = [
                measure_milliseconds(
                    functools.partial(run_on_device, opener, compute, estimator.model_, table)
                )
                for opener in openers
            ]
            print(f"| {compute.__name__}, {table.n_rows:,} rows | {' | '.join(cells)} |", flush=True)
    print("\nThe first fits of a process, with a warm compile cache:", flush=True)
    subprocess.run([sys.executable, "-c", STARTUP_PROGRAM], check=True)


if __name__ == "__main__":
    main()
