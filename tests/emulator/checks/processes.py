"""`run` itself: options, child processes, the report and the exit status."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

RUN = Path(__file__).resolve().parents[1] / "run"
KERNEL = """import cupy as cp
def launch(body, x):
    cp.RawKernel('extern "C" __global__ void k(int *x) { %s }' % body, 'k')((9,), (64,), (x,))
    return x.get()
"""


def run(code, *options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        result = subprocess.run(
            [sys.executable, RUN, "--report", path, *options, "--", sys.executable, "-B", "-c", code],
            capture_output=True,
            text=True,
        )
        return result, json.loads(path.read_text())


def check_other_programs_are_untouched():
    result, report = run("import sys; sys.exit(7 + ('gpu_emulator' in sys.modules))")
    assert result.returncode == 7 and not report["kernels"]


def check_children_are_counted():
    child = "import cupy; cupy.arange(5)"
    result, report = run(
        f"{child}; import subprocess, sys; subprocess.run([sys.executable, '-B', '-c', {child!r}])"
    )
    assert report["total"]["launches"] == 2 and "MODEL, not a measurement" in result.stderr, result.stderr


def check_fork_after_use_fails():
    result, _ = run("import cupy, os; cupy.zeros(1)\nos.wait() if os.fork() else cupy.zeros(1000)")
    assert "forked after its parent" in result.stderr, result.stderr


def check_sms_and_memory():
    result, report = run(
        "import cupy; print(cupy.cuda.Device().attributes['MultiProcessorCount']);"
        "a = cupy.empty(600_000, 'B'); b = cupy.empty(600_000, 'B')",
        "--sms",
        "132",
        "--memory",
        "1M",
    )
    assert result.stdout == "132\n" and "OutOfMemoryError" in result.stderr, result.stderr
    assert report["total"]["peak_array_bytes"] == 600_000


def check_seed():
    code = (
        KERNEL
        + "print(launch('x[1 + atomicAdd(x, 1)] = blockIdx.x * 64 + threadIdx.x;', cp.zeros(577, 'i')))"
    )
    first, again, other = (run(code, "--seed", seed)[0].stdout for seed in "112")
    assert first == again != other


def check_timeout_and_allow():
    result, report = run(
        KERNEL + "launch('while (!*(volatile int *)x);', cp.zeros(1, 'i'))", "--timeout", "1"
    )
    assert result.returncode == 1 and "still running after 1 s" in report["faults"][0]
    result, _ = run(KERNEL + "print(hex(launch('x[0] = x[1];', cp.empty(2, 'i'))[0]))", "--allow", "uninit")
    assert result.stdout == "0x7f7f7f7f\n", result.stderr


def check_smaller_shared_memory():
    result, _ = run(
        "import cupy as cp; print(cp.cuda.Device().attributes['MaxSharedMemoryPerBlockOptin']);"
        "k = cp.RawKernel('extern \"C\" __global__ void k() {}', 'k'); k.max_dynamic_shared_size_bytes = 65536;"
        "k.max_dynamic_shared_size_bytes = 65537",
        "--shared",
        "64K",
    )
    assert result.stdout == "65536\n" and "cannot be 65537" in result.stderr, result.stderr


WAITS = """import cupy as cp, cupyx
def attempt(skip):
    upload, compute = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    staging, result, x = cupyx.zeros_pinned(2), cupyx.zeros_pinned(2), cp.zeros(2)
    cp.cuda.Device().synchronize()
    for i in range(2):
        if i and skip != "reuse":
            uploaded.synchronize()
        staging[0] = i + 1
        x[i:i + 1].set(staging[:1], stream=upload)
        uploaded = upload.record()
    with compute:
        if skip != "join":
            compute.wait_event(uploaded)
        (x * 5 + 5).get(out=result, blocking=False)
    if skip != "read":
        compute.synchronize()
    print(*result.astype(int))
    cp.cuda.Device().synchronize()
for skip in (None, "reuse", "join", "read"):
    attempt(skip)
"""


def check_lazy_exposes_missing_waits():
    assert run(WAITS)[0].stdout.splitlines() == ["10 15"] * 4
    result, _ = run(WAITS, "--lazy")
    assert result.stdout.splitlines() == ["10 15", "15 15", "10 5", "0 0"], result


def check_lazy_keeps_the_order_that_cuda_promises():
    result, report = run(
        """import cupy as cp, gpu_emulator, numpy as np
x = cp.arange(3)
with cp.cuda.Stream() as blocking:
    x *= 2
x += 1
print(x.get())
with cp.cuda.Stream(non_blocking=True) as stream, gpu_emulator.counting() as counted:
    x.set(pageable := np.arange(3))
    pageable[:] = 9
    stream.begin_capture()
    x += 1
    graph = stream.end_capture()
    for _ in range(5000):
        graph.launch()
print(x.get(), counted["total"]["graph_kernel_launches"])
cp.empty(3).sum()""",
        "--lazy",
    )
    assert result.stdout == "[1 3 5]\n[5000 5001 5002] 5000\n", result
    assert "uninitialised" in report["faults"][0]
