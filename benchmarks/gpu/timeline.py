"""Lists a GPU fit's kernels with their durations, graph replays included. It needs PyTorch's profiler."""

import argparse
import collections
import itertools
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .tables import GpuCase, generate_table, select_cases
from .trainers import time_fit

ROUND_COUNT = 12
ROUND_END_KERNEL = "next_round"
DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")
MAX_LISTED_KERNELS = 16
MAX_LISTED_CALLS = 12
NAME_WIDTH = 30


@dataclass(frozen=True)
class Activity:
    """A kernel, copy or memset on the GPU. Times are in microseconds."""

    name: str
    start: float
    duration: float


def record_activities(function: Callable[[], Any]) -> list[Activity]:
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        function()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "trace.json")
        profile.export_chrome_trace(str(path))
        events = json.loads(path.read_text())["traceEvents"]
    activities = [
        Activity(event["name"], event["ts"], event["dur"])
        for event in events
        if event.get("cat") in DEVICE_CATEGORIES
    ]
    return sorted(activities, key=lambda activity: activity.start)


def print_activities(title: str, activities: Sequence[Activity]) -> None:
    """One line for each kernel: its total, its call count, and the durations of its first calls."""
    durations = collections.defaultdict(list)
    for activity in activities:
        durations[activity.name[:NAME_WIDTH]].append(activity.duration)
    elapsed = activities[-1].start + activities[-1].duration - activities[0].start
    busy = sum(activity.duration for activity in activities)
    print(f"  {title}: {elapsed:.0f} us, of which {elapsed - busy:.0f} idle, in {len(activities)} activities")
    by_total = sorted(durations.items(), key=lambda item: sum(item[1]), reverse=True)
    for name, calls in by_total[:MAX_LISTED_KERNELS]:
        listed = " ".join(f"{duration:.0f}" for duration in calls[:MAX_LISTED_CALLS])
        print(f"    {name:{NAME_WIDTH}} {sum(calls):8.0f} us {len(calls):4} calls: {listed}")


def print_timeline(case: GpuCase) -> None:
    train, _ = generate_table(case)
    case = case.with_parameters(n_estimators=ROUND_COUNT)
    time_fit("gpugbdt", case, train)
    activities = record_activities(lambda: time_fit("gpugbdt", case, train))
    round_ends = [index + 1 for index, activity in enumerate(activities) if activity.name == ROUND_END_KERNEL]
    rounds = [activities[start:stop] for start, stop in itertools.pairwise([0, *round_ends])]
    print(f"{case.name}: {case.row_count:,} x {case.column_count:,}")
    print_activities("set-up and the first round", rounds[0])
    print_activities("the last round", rounds[-1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.timeline", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of case names")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts")
    options = parser.parse_args()
    for case in select_cases(options.patterns, options.scale):
        print_timeline(case)


if __name__ == "__main__":
    main()
