"""Runs the GPU tests and benchmarks in two parts, each within a time limit.

Every step is a process group with its own timeout, so a step that fails or hangs costs only its own time.
The output of a part is written to one log file as it is produced.
"""

import argparse
import importlib.util
import sys
import time
from pathlib import Path

from .processes import Step, run_steps

DEFAULT_SECONDS = 540
TAIL_LINE_COUNT = 14
TEST_PROCESS_COUNT = 10
# Test paths, and the package that each needs beyond the core dependencies.
OPTIONAL_TESTS = {
    "tests/dask": "distributed",
    "tests/export": "xgboost",
    "tests/explanation/test_against_xgboost.py": "xgboost",
    "tests/test_plot.py": "matplotlib",
}


def make_test_arguments() -> list[str]:
    arguments = ["pytest", "-q", "--tb=short", "-m", "gpu and not emulator"]
    arguments += ["--numprocesses=auto", f"--maxprocesses={TEST_PROCESS_COUNT}"]
    arguments += ["-k", "not every_kernel_compiles", "--continue-on-collection-errors"]
    for path, package in OPTIONAL_TESTS.items():
        if importlib.util.find_spec(package) is None:
            arguments.append(f"--ignore={path}")
    return arguments


def make_schedule(scale: float, data_directory: Path | None) -> dict[int, list[list[Step]]]:
    """For each part, its stages. The steps of one stage run concurrently, so none of them measures time."""
    scaled = ["--scale", str(scale)]
    data = ["--data", str(data_directory.resolve())] if data_directory else []
    on_gpu = ["--device", "cuda"]
    first_part = [
        [
            Step("tests", make_test_arguments(), 150),
            Step("same-bytes", ["benchmarks.gpu.same_bytes", *scaled, *data], 150),
        ],
        [Step("fit", ["benchmarks.gpu.fit", *scaled], 260)],
        [Step("timeline", ["benchmarks.gpu.timeline", *scaled], 70)],
        [Step("hardware", ["benchmarks.gpu.hardware", *scaled], 20)],
        [Step("real-tables", ["benchmarks.fit", "real", *on_gpu, *data], 60)],
    ]
    second_part = [
        [Step("predict", ["benchmarks.predict", *on_gpu], 70)],
        [Step("explain", ["benchmarks.explain", *on_gpu, *scaled], 50)],
        [Step("device-choice", ["benchmarks.gpu.device_choice", *scaled], 70)],
        [Step("startup", ["benchmarks.startup", "large", *on_gpu], 60)],
        [Step("sweep", ["benchmarks.gpu.sweep", *scaled], 150)],
        [Step("cpu-scaling", ["benchmarks.scaling", *scaled], 120)],
        [Step("features", ["benchmarks.fit", "*-large", "--repeats", "1", *on_gpu, *scaled], 200)],
    ]
    return {1: first_part, 2: second_part}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--part", type=int, choices=[1, 2], default=1)
    parser.add_argument("--steps", nargs="+", help="step names from either part, in place of --part")
    parser.add_argument("--output", type=Path, default=Path("results"), help="the output directory")
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the synthetic row counts")
    parser.add_argument("--seconds", type=float, default=DEFAULT_SECONDS, help="the timeout of the part")
    options = parser.parse_args()
    schedule = make_schedule(options.scale, options.data)
    stages = schedule[options.part]
    if options.steps:
        all_stages = schedule[1] + schedule[2]
        step_names = [step.name for stage in all_stages for step in stage]
        if unknown_names := set(options.steps) - set(step_names):
            parser.error(f"--steps has {sorted(unknown_names)}, but the steps are {step_names}")
        stages = [[step for step in stage if step.name in options.steps] for stage in all_stages]
    options.output.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + options.seconds
    succeeded = True
    with (options.output / f"part-{options.part}.txt").open("w") as log:
        for stage in stages:
            for result in run_steps(stage, deadline):
                heading = f"== {result.name}: {result.status} after {result.seconds:.0f} s"
                print(heading, result.output, sep="\n", file=log, flush=True)
                print(heading, *result.output.splitlines()[-TAIL_LINE_COUNT:], sep="\n", flush=True)
                succeeded &= result.status == "passed"
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
