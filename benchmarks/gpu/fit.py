"""Times whole fits on the GPU beside XGBoost and Falcata, with each library in its own process."""

import argparse
import contextlib
import gc
import importlib.util
import statistics
from dataclasses import dataclass

from ..libraries import loss_of
from .processes import Worker, WorkerError
from .tables import GpuCase, generate_table, select_cases
from .trainers import TRAINERS, FitTime, time_fit

WARM_UP_ROUND_COUNT = 3
WARM_UP_SCALE = 0.01
MAX_REPEAT_COUNT = 3
REPEAT_SECONDS = 1.5  # a fit is repeated until its runs have taken this long
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Measurement:
    fit_time: FitTime  # the run with the median total
    loss: float


def measure_case(library: str, case: GpuCase) -> Measurement:
    import cupy

    memory_pool = cupy.get_default_memory_pool()
    gc.collect()
    memory_pool.free_all_blocks()
    train, test = generate_table(case)
    memory_pool.free_all_blocks()
    time_fit(library, case.with_parameters(n_estimators=WARM_UP_ROUND_COUNT), train)
    fit_times: list[FitTime] = []
    while len(fit_times) < MAX_REPEAT_COUNT and sum(run.total_seconds for run in fit_times) < REPEAT_SECONDS:
        fit_time, predict = time_fit(library, case, train)
        fit_times.append(fit_time)
    fit_times.sort(key=lambda run: run.total_seconds)
    loss = loss_of(case.task, case.parameters, test, predict(test.X))
    del train, predict
    memory_pool.free_all_blocks()
    return Measurement(fit_times[(len(fit_times) - 1) // 2], loss)


def format_measurement(measurement: Measurement) -> str:
    fit_time = measurement.fit_time
    parts = f"{1e3 * fit_time.setup_seconds:.0f} + {1e3 * fit_time.round_seconds:.2f}"
    return f"{fit_time.total_seconds:.3f} s ({parts}), {measurement.loss:.4f}"


def warm_up_workers(workers: dict[str, Worker], scale: float) -> None:
    """Imports the libraries and loads their kernels concurrently, before anything is timed."""
    case = select_cases(["small"], WARM_UP_SCALE * scale)[0].with_parameters(n_estimators=WARM_UP_ROUND_COUNT)
    futures = {library: worker.submit(measure_case, library, case) for library, worker in workers.items()}
    for library, future in futures.items():
        try:
            workers[library].get_result(future, TIMEOUT_SECONDS)
        except WorkerError as error:
            print(f"{library} failed to warm up: {error}")


def compare_libraries(workers: dict[str, Worker], cases: list[GpuCase]) -> bool:
    """Prints a table, and returns whether gpugbdt completed every case."""
    print("Each cell: whole fit (set-up ms + ms per round), test loss.\n")
    print(f"| Case | {' | '.join(workers)} |\n{'|---' * (len(workers) + 1)}|")
    total_seconds: dict[str, dict[str, float]] = {library: {} for library in workers}
    for case in cases:
        cells = []
        for library, worker in workers.items():
            try:
                measurement = worker.get_result(worker.submit(measure_case, library, case), TIMEOUT_SECONDS)
            except WorkerError as error:
                cells.append(str(error))
            else:
                cells.append(format_measurement(measurement))
                total_seconds[library][case.name] = measurement.fit_time.total_seconds
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)
    own_seconds = total_seconds.pop("gpugbdt")
    for library, seconds in total_seconds.items():
        if ratios := [seconds[name] / own_seconds[name] for name in seconds.keys() & own_seconds.keys()]:
            mean = statistics.geometric_mean(ratios)
            print(f"Speed-up over {library}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    return len(own_seconds) == len(cases)


def main() -> None:
    installed = [name for name in TRAINERS if importlib.util.find_spec(name.partition("-")[0])]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.fit", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of case names")
    parser.add_argument("--peers", nargs="*", choices=list(TRAINERS)[1:], default=installed[1:])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        workers = {library: stack.enter_context(Worker()) for library in ["gpugbdt", *options.peers]}
        warm_up_workers(workers, options.scale)
        completed = compare_libraries(workers, select_cases(options.patterns, options.scale))
    raise SystemExit(0 if completed else 1)


if __name__ == "__main__":
    main()
