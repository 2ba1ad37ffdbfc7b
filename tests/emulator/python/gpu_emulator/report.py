"""Counters, the H100 time model, and the printed table."""

import contextlib
import copy
import json
import os

from .settings import settings

# The model. These are round figures for an H100 SXM, not fitted to any kernel.
SMS, CLOCK, BANDWIDTH, PCIE = 132, 1.7e9, 3.0e12, 25e9
ISSUE_PER_CLOCK, CLOCKS_PER_DEPENDENT_INSTRUCTION, GLOBAL_ATOMICS_PER_CLOCK = 4, 5, 64
LAUNCH_US, GRAPH_NODE_US, SYNC_US = 4, 1, 5
NOTE = "model_us is a rough model of an H100, computed from the counters. It is not a measurement."

MAXIMA = ("longest_warp", "max_threads", "peak_device_bytes", "peak_array_bytes")
HOST = (
    "launches",
    "graph_launches",
    "graph_kernel_launches",
    "host_syncs",
    "h2d_bytes",
    "d2h_bytes",
    "d2d_bytes",
    "memset_bytes",
    "device_mallocs",
    "peak_device_bytes",
    "peak_array_bytes",
    "sorts",
    "sorted_items",
)

_in_graph = False


def finish_work():
    """Runs what --lazy has put off. Replaced once the device is in use."""


def empty():
    return {"host": dict.fromkeys(HOST, 0), "kernels": {}, "faults": []}


def _accumulate(into, counters):
    for name, value in counters.items():
        into[name] = max(into.get(name, 0), value) if name in MAXIMA else into.get(name, 0) + value


_state, _watchers = empty(), []


def _record(change):
    for state in (_state, *_watchers):
        merge(state, change)


def merge(into, other):
    _accumulate(into["host"], other.get("host", {}))
    into["faults"] += other.get("faults", [])
    for name, counters in other.get("kernels", {}).items():
        _accumulate(into["kernels"].setdefault(name, {}), counters)


def add(name, amount=1):
    _record({"host": {name: amount}})


peak = add


def fault(message):
    _record({"faults": [message]})


def sort(items, item_bytes):
    """Modelled as a radix sort: one read and one write of keys and indices per key byte."""
    _record(
        {"host": {"sorts": 1, "sorted_items": items, "sort_bytes": 2 * items * (item_bytes + 4) * item_bytes}}
    )


@contextlib.contextmanager
def graph_launch():
    global _in_graph
    add("graph_launches")
    _in_graph = True
    try:
        yield
    finally:
        _in_graph = False


def launch(name, blocks, threads, counters):
    sms = min(blocks, SMS)
    seconds = {
        "memory": counters["global_sectors"] * 32 / BANDWIDTH,
        "issue": counters["warp_instructions"] / (sms * ISSUE_PER_CLOCK * CLOCK),
        "shared": counters["shared_wavefronts"] / (sms * CLOCK),
        "atomics": counters["global_atomics"] / (GLOBAL_ATOMICS_PER_CLOCK * CLOCK),
        "serial": counters["longest_warp"] * CLOCKS_PER_DEPENDENT_INSTRUCTION / CLOCK,
    }
    model = {f"model_{bound}_us": value * 1e6 for bound, value in seconds.items()}
    counters = {
        "launches": 1,
        "threads": blocks * threads,
        "max_threads": blocks * threads,
        **counters,
        **model,
        "model_us": max(model.values()),
    }
    _record({"host": {"graph_kernel_launches" if _in_graph else "launches": 1}, "kernels": {name: counters}})


def summary(state):
    """The report: `total`, `kernels` by name, `model_us` by cause, and `faults`."""
    host, total = state["host"], {}
    for counters in state["kernels"].values():
        _accumulate(total, {name: value for name, value in counters.items() if not name.startswith("model")})
    model = {
        "kernels": sum(counters["model_us"] for counters in state["kernels"].values()),
        "launches": (host["launches"] + host["graph_launches"]) * LAUNCH_US
        + host["graph_kernel_launches"] * GRAPH_NODE_US,
        "syncs": host["host_syncs"] * SYNC_US,
        "transfers": (host["h2d_bytes"] + host["d2h_bytes"]) / PCIE * 1e6,
        "copies_and_sorts": (2 * host["d2d_bytes"] + host["memset_bytes"] + host.get("sort_bytes", 0))
        / BANDWIDTH
        * 1e6,
    }
    return {
        "note": NOTE,
        "total": {**total, **host},
        "model_us": {**model, "total": sum(model.values())},
        "kernels": copy.deepcopy(state["kernels"]),
        "faults": list(state["faults"]),
    }


@contextlib.contextmanager
def counting():
    """Yields a dict that, once the block ends, holds the report for the work done inside it."""
    finish_work()
    state, result = empty(), {}
    _watchers.append(state)
    try:
        yield result
        finish_work()
    finally:
        _watchers[:] = [other for other in _watchers if other is not state]
        result.update(summary(state))


def save():
    """Leaves this process's counters where `run` collects them."""
    if settings.counters:
        with contextlib.suppress(FileNotFoundError):  # a process that outlived `run`
            path = os.path.join(settings.counters, os.urandom(8).hex())
            with open(path, "w") as file:
                json.dump(_state, file)
            os.replace(path, path + ".json")
    _state.update(empty())


def _short(n):
    for limit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if n >= 10 * limit:
            return f"{n / limit:.0f}{suffix}"
    return f"{n:.0f}"


def table(report, rows=12):
    total, model = report["total"], report["model_us"]
    kernels = sorted(report["kernels"].items(), key=lambda item: -item[1]["model_us"])
    layout = "{:<30.30} {:>8} {:>8} {:>8} {:>8} {:>8} {:>8} {:>8} {:>8} {:>9}  {}"
    lines = [
        layout.format(
            "kernel",
            "launches",
            "threads",
            "warp-ins",
            "longest",
            "sectors",
            "sec/req",
            "atomics",
            "wave/req",
            "model us",
            "bound by",
        )
    ]
    for name, k in kernels[:rows]:
        bound = max(("memory", "issue", "shared", "atomics", "serial"), key=lambda b: k[f"model_{b}_us"])
        lines.append(
            layout.format(
                name,
                k["launches"],
                _short(k["threads"] / k["launches"]),
                _short(k["warp_instructions"]),
                _short(k["longest_warp"]),
                _short(k["global_sectors"]),
                f"{k['global_sectors'] / max(k['global_requests'], 1):.1f}",
                _short(k["global_atomics"]),
                f"{k['shared_wavefronts'] / max(k['shared_requests'], 1):.1f}",
                f"{k['model_us']:.1f}",
                bound,
            )
        )
    if kernels[rows:]:
        lines.append(f"... and {len(kernels) - rows} more kernels (see --report)")
    for names in (
        ("launches", "graph_launches", "host_syncs", "h2d_bytes", "d2h_bytes", "peak_device_bytes"),
        ("warp_instructions", "contractible", "fused", "approximate"),
    ):
        lines.append(", ".join(f"{name} {_short(total.get(name, 0))}" for name in names))
    lines.append(
        "H100 time by a rough MODEL, not a measurement (us): "
        + ", ".join(f"{k} {v:.0f}" for k, v in model.items())
    )
    if report["settings"]["sms"] != SMS:
        lines.append(f"Grids sized by the number of SMs are modelled properly only with --sms {SMS}.")
    if report["faults"]:
        lines.append(f"{len(report['faults'])} kernel faults; the first: {report['faults'][0]}")
    return "\n".join(lines)
