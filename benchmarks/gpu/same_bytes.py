"""Checks at full size that the CPU and repeated GPU fits save the same model file."""

import argparse
import functools
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from gpugbdt.devices import to_host

from ..cases import Case, all_cases
from ..libraries import get_estimator_class
from .tables import GpuCase, generate_table, select_cases
from .trainers import make_estimator

ROUND_COUNT = 5
GPU_REPEAT_COUNT = 3
PROCESS_COUNT = 5
CPU_THREAD_COUNT = 4
# Parameters that select other kernels or code paths, each checked on the "tall" table.
VARIANTS: dict[str, dict[str, Any]] = {
    "sampled": {"subsample": 0.6, "colsample_bytree": 0.6, "colsample_bynode": 0.5, "min_child_samples": 20},
    "constrained": {"monotone_constraints": {0: 1, 1: -1}, "reg_alpha": 0.5, "max_delta_step": 1.0},
    "early-stopping": {"early_stopping_rounds": 2, "eval_metric": ["auc", "log_loss"]},
}


def serialize_model(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.gbdt")
        model.save_model(path)
        return path.read_bytes()


def count_mismatches(model: Any, X: Any, y: Any, **fit_options: Any) -> int:
    """The number of GPU fits whose file differs from the CPU's. The last one reads X from the host."""
    host_table = to_host(X), to_host(y)
    model.set_params(device="cpu", n_jobs=CPU_THREAD_COUNT)
    expected = serialize_model(model.fit(*host_table, **fit_options))
    model.set_params(device="cuda")
    tables = [(X, y)] * (GPU_REPEAT_COUNT - 1) + [host_table]
    return sum(serialize_model(model.fit(*table, **fit_options)) != expected for table in tables)


def check_synthetic_case(case: GpuCase) -> int:
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    train, _ = generate_table(case)
    return count_mismatches(make_estimator(case.with_parameters(n_estimators=ROUND_COUNT)), train.X, train.y)


def check_real_case(case: Case) -> int:
    """With default parameters, so that the tuning trials are checked too."""
    train, _ = case.load()
    fit_options = {} if train.qid is None else {"qid": train.qid}
    return count_mismatches(get_estimator_class(case.task)(), train.X, train.y, **fit_options)


def list_checks(scale: float, data_directory: Path | None) -> dict[str, Callable[[], int]]:
    cases = {case.name: case for case in select_cases(["*"], scale) if not case.on_host}
    cases |= {f"tall-{name}": cases["tall"].with_parameters(**changes) for name, changes in VARIANTS.items()}
    cases["medium-quantile"] = cases["medium"].with_parameters(objective="quantile", quantile_alpha=0.9)
    checks: dict[str, Callable[[], int]] = {}
    for name, case in cases.items():
        checks[name] = functools.partial(check_synthetic_case, case)
    for real_case in all_cases(True, data_directory):
        if real_case.group == "real":
            checks[real_case.name] = functools.partial(check_real_case, real_case)
    return checks


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.same_bytes", description=__doc__)
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the synthetic row counts")
    options = parser.parse_args()
    checks = list_checks(options.scale, options.data)
    passed_count = 0
    with ProcessPoolExecutor(PROCESS_COUNT, multiprocessing.get_context("spawn")) as executor:
        names = {executor.submit(check): name for name, check in checks.items()}
        for future in as_completed(names):
            if error := future.exception():
                print(f"{names[future]}: {error!r}", flush=True)
            else:
                print(f"{names[future]}: {future.result()} of {GPU_REPEAT_COUNT} GPU fits differ", flush=True)
                passed_count += future.result() == 0
    print(f"{passed_count} of {len(checks)} cases give the CPU's bytes")
    raise SystemExit(0 if passed_count == len(checks) else 1)


if __name__ == "__main__":
    main()
