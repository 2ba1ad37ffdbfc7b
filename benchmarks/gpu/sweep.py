"""Times GPU fits with other values of each tuning constant. No constant changes the model."""

import argparse
import contextlib
import fnmatch
from dataclasses import dataclass
from typing import Any
from unittest import mock

from .processes import Worker, WorkerError
from .tables import GpuCase, generate_table, select_cases
from .trainers import time_fit

ROUND_COUNT = 12
REPEAT_COUNT = 2
TIMEOUT_SECONDS = 60
WARM_UP_SCALE = 0.01
GROWER = "gpugbdt.training.cuda.grower"
KERNELS = "gpugbdt_kernels.growth.cuda"
TREE_CASES = ("tall", "tall-depth-10", "wide", "multiclass", "medium", "medium-depth-10", "small")


@dataclass(frozen=True)
class Sweep:
    constant: str  # a dotted path
    values: tuple[Any, ...]
    case_names: tuple[str, ...] = TREE_CASES
    times_setup: bool = False  # otherwise the time per round

    @property
    def needs_compilation(self) -> bool:
        return self.constant.startswith(KERNELS)


SWEEPS = [
    Sweep(f"{GROWER}.NARROW_ITEMS", (0, 2, 20)),
    Sweep(f"{GROWER}.KEEP_ROWS", (512, 1024, 16384)),
    Sweep(f"{GROWER}.NARROW_KEEP_ROWS", (128, 2048)),
    Sweep(f"{GROWER}.PREBUILD_ROWS", (1024, 2048, 16384)),
    Sweep("gpugbdt.devices.transfers.MAX_THREADS", (2, 4, 16), ("tall-from-host",), times_setup=True),
    Sweep("gpugbdt.devices.transfers.PIECE_BYTES", (1 << 20, 1 << 23), ("tall-from-host",), times_setup=True),
    Sweep(f"{KERNELS}.histograms.AHEAD", (2, 6)),
    Sweep(f"{KERNELS}.histograms.MIN_BLOCK_ROWS", (512, 2048)),
    Sweep(f"{KERNELS}.row_partition.AHEAD", (8, 24)),
    Sweep(f"{KERNELS}.split_evaluation.AHEAD", (2, 8)),
]


def measure_seconds(sweep: Sweep, value: Any, cases: list[GpuCase]) -> list[float]:
    """The least time of each case, with the constant set to ``value``, or unchanged for None."""
    import cupy

    from gpugbdt_kernels.compiler.cuda.transpiler import TRANSLATIONS

    seconds = []
    with contextlib.ExitStack() as patches:
        if value is not None:
            patches.enter_context(mock.patch(sweep.constant, value))
        if value is not None and sweep.needs_compilation:
            # The cache is keyed by the source files, which a patch does not change.
            patches.enter_context(mock.patch.object(TRANSLATIONS, "get", lambda kernel, make, *_: make()))
        for case in cases:
            train, _ = generate_table(case)
            short_case = case.with_parameters(n_estimators=ROUND_COUNT)
            runs = [time_fit("gpugbdt", short_case, train)[0] for _ in range(REPEAT_COUNT)]
            seconds.append(min(run.setup_seconds if sweep.times_setup else run.round_seconds for run in runs))
    del train
    cupy.get_default_memory_pool().free_all_blocks()
    return seconds


def print_sweep(sweep: Sweep, workers: dict[Any, Worker], scale: float) -> None:
    """``workers`` has a worker for each value, and for None."""
    cases = select_cases(sweep.case_names, scale)
    print(f"\n{sweep.constant}: ms {'of set-up' if sweep.times_setup else 'per round'}\n")
    print(f"| Value | {' | '.join(case.name for case in cases)} |\n{'|---' * (len(cases) + 1)}|")
    for value, worker in workers.items():
        try:
            seconds = worker.get_result(worker.submit(measure_seconds, sweep, value, cases), TIMEOUT_SECONDS)
            cells = [f"{1e3 * each:.3f}" for each in seconds]
        except WorkerError as error:
            cells = [str(error)]
        print(f"| {'current' if value is None else value} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.sweep", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the constants' dotted paths")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    options = parser.parse_args()
    sweeps = [
        sweep
        for sweep in SWEEPS
        if any(fnmatch.fnmatch(sweep.constant, pattern) for pattern in options.patterns)
    ]
    warm_up_cases = select_cases(["small"], WARM_UP_SCALE * options.scale)
    with contextlib.ExitStack() as stack:
        shared_worker = stack.enter_context(Worker())
        workers = {sweep: dict.fromkeys((None, *sweep.values), shared_worker) for sweep in sweeps}
        warm_ups = [(shared_worker, shared_worker.submit(measure_seconds, sweeps[0], None, warm_up_cases))]
        # A process compiles a kernel once, so each variant has its own. They compile concurrently.
        for sweep in sweeps:
            for value in sweep.values if sweep.needs_compilation else ():
                worker = workers[sweep][value] = stack.enter_context(Worker())
                warm_ups.append((worker, worker.submit(measure_seconds, sweep, value, warm_up_cases)))
        for worker, future in warm_ups:
            with contextlib.suppress(WorkerError):  # the measurement reports it
                worker.get_result(future, TIMEOUT_SECONDS)
        for sweep in sweeps:
            print_sweep(sweep, workers[sweep], options.scale)


if __name__ == "__main__":
    main()
