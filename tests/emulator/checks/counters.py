"""Counters against values that can be worked out by hand."""

import cupy as cp
import gpu_emulator
import numpy as np

from . import cuda
from .kernels import run_histogram


def counted(body, threads=32, options=()):
    x = cp.ones(4096, "f")
    with gpu_emulator.counting() as report:
        cp.RawKernel(
            f'extern "C" __global__ void k(float *x) {{ int t = threadIdx.x; {body} }}', "k", options
        )((1,), (threads,), (x,))
    return report["kernels"]["k"]


def check_sectors():
    for index, sectors in (("t", 4), ("t + 1", 5), ("31 - t", 4), ("t * 8", 32), ("t % 2 * 64", 2), ("0", 1)):
        assert counted(f"x[{index}] = t;")["global_sectors"] == sectors, index
    assert counted("atomicAdd(x + t % 3, 1);", 100)["global_atomics"] == 100


def check_wavefronts():
    for statement, wavefronts in (
        ("a[t] = 1", 1),
        ("a[t * 2] = 1", 2),
        ("a[t * 32] = 1", 32),
        ("a[t * 33] = 1", 1),
        ("a[0] = 1", 1),
        ("((volatile double *)a)[t] = 1", 2),
        ("a[t] = 0; __syncwarp(); atomicAdd((int *)a + t / 8, t)", 1 + 8),
    ):
        assert (
            counted(f"__shared__ __align__(8) volatile int a[1056]; {statement};")["shared_wavefronts"]
            == wavefronts
        ), statement
    with gpu_emulator.counting() as report:
        run_histogram(4096)
    histogram = report["kernels"]["histogram"]
    assert histogram["shared_wavefronts"] == histogram["shared_requests"] == 4096 // 4 * 8 + 4 * 2 * 512


def check_floating_point_tallies():
    body = "x[t] = x[t] * x[t + 32] + x[t + 64]; x[t + 99] *= x[t];"
    default, strict = counted(body), counted(body, options=("--fmad=false",))
    assert (default["fused"], default["contractible"], strict["fused"], strict["contractible"]) == (
        1,
        1,
        0,
        0,
    )
    assert counted("x[t] = __expf(x[t]);")["approximate"] == 1


def check_serial_kernel_stands_out():
    k = counted("if (t == 0) for (int i = 1; i < 4096; i++) x[i] += x[i - 1];", 1024)
    assert k["longest_warp"] > 0.9 * k["warp_instructions"] > 8000 and k["model_us"] == k["model_serial_us"]


def check_host_counters():
    kernel = cuda("double *x", "x[t] += 1;")
    with gpu_emulator.counting() as report, cp.cuda.Stream() as stream:
        x = cp.asarray(np.zeros(100))
        kernel((1,), (100,), (x,))
        stream.begin_capture()
        kernel((1,), (100,), (x,))
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        x[:10].get()
    names = (
        "launches",
        "graph_launches",
        "graph_kernel_launches",
        "host_syncs",
        "h2d_bytes",
        "d2h_bytes",
        "threads",
    )
    assert [report["total"][name] for name in names] == [1, 2, 2, 1, 800, 80, 300], report["total"]
