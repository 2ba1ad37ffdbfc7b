"""Counts the bytes that a GPU's kernels touch for one tree, beside the least that the algorithm needs.

Run it as ``tests/emulator/run --quiet --sms 26 -- python -m benchmarks.traffic``. That is a fifth of an
H100, so each block has as many rows as it would have there of ten million.
"""

import argparse
import collections
from typing import Any

import gpu_emulator
import numpy as np

from gpugbdt import Dataset, GBDTRegressor

from .cases import MATCHED, synthetic

SECTOR_BYTES = 32
PAIR_BYTES, ROW_BYTES, FLOAT_BYTES, CELL_BYTES = 8, 4, 8, 16
N_BINS = 256
STAGES = {
    "quantize": "Gradients",
    "partition": "Partition",
    "build": "Histograms and search",
    "search": "Histograms and search",
    "add_": "Margins",
}


def least_bytes(nodes: np.ndarray, n_columns: int, max_depth: int, unit: int) -> dict[str, float]:
    """What each step needs, once, from a memory that gives ``unit`` bytes at a time.

    A node's cover is its number of rows here, and they are taken to lie at random.
    """
    counts, depths, n_rows = nodes["cover"], np.zeros(len(nodes), int), nodes["cover"][0]

    def gathered(count: float, size: int) -> float:
        if size >= unit:
            return count * -(-size // unit) * unit
        return n_rows * size * (1 - (1 - min(count / n_rows, 1)) ** (unit // size))

    row_bytes = -(-n_columns // unit) * unit
    summed, moved, tests = n_rows * (row_bytes + PAIR_BYTES), 0.0, np.zeros(n_columns)
    for index in np.flatnonzero(nodes["left"]):
        children = slice(nodes["left"][index], nodes["left"][index] + 2)
        depths[children], smaller = depths[index] + 1, counts[children].min()
        tests[nodes["feature"][index]] += counts[index]
        if depths[index] + 1 < max_depth:
            moved += gathered(counts[index], 1) + counts[index] * ROW_BYTES * (2 if index else 1)
            summed += gathered(smaller, PAIR_BYTES) + smaller * (row_bytes + ROW_BYTES)
            summed += 2 * n_columns * N_BINS * CELL_BYTES  # the parent's table is written, and read again
    return {
        "Gradients": n_rows * (2 * FLOAT_BYTES + PAIR_BYTES),
        "Histograms and search": summed,
        "Partition": moved,
        "Margins": n_rows * 2 * FLOAT_BYTES + sum(gathered(count, 1) for count in tests),
    }


def count(data: Dataset, n_rounds: int, max_depth: int) -> tuple[collections.Counter[Any], GBDTRegressor]:
    settings: dict[str, Any] = MATCHED | {"n_estimators": n_rounds, "max_depth": max_depth}
    with gpu_emulator.counting() as report:
        model = GBDTRegressor(**settings, device="cuda").fit(data)
    totals: collections.Counter[Any] = collections.Counter()
    for kernel, counters in report["kernels"].items():
        stage = next((stage for start, stage in STAGES.items() if kernel.startswith(start)), None)
        totals[stage] += SECTOR_BYTES * counters.get("global_sectors", 0)
        if kernel.startswith("build"):
            totals.update({name: counters[name] for name in ("shared_wavefronts", "shared_requests")})
    return totals, model


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--columns", type=int, default=28)
    parser.add_argument("--depth", type=int, default=6)
    options = parser.parse_args()
    train, _ = synthetic(options.rows, options.columns, "regression")
    data = Dataset(train.X, train.y)
    first, (touched, model) = count(data, 1, options.depth)[0], count(data, 2, options.depth)
    touched.subtract(first)  # which leaves the second tree
    nodes = model.model_.trees.between(1, 2).nodes
    bounds = [least_bytes(nodes, options.columns, options.depth, unit) for unit in (SECTOR_BYTES, 1)]
    table = {stage: np.array([touched[stage], *(each[stage] for each in bounds)]) for stage in bounds[0]}
    table["All"] = np.sum(list(table.values()), axis=0)
    print("| Stage | Touched | Least in sectors | Least in bytes |\n|---|---|---|---|")
    for stage, sizes in table.items():
        print(f"| {stage} | " + " | ".join(f"{size / options.rows:.0f}" for size in sizes) + " |")
    turns = touched["shared_wavefronts"] / touched["shared_requests"]
    print(f"\nA request to shared memory takes {turns:.3f} turns in the histogram kernel.")


if __name__ == "__main__":
    main()
