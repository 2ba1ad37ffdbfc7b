"""Kernels of the kind that the library has, written with cupyx.jit."""

import time

import cupy as cp
import cupyx
import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types

from . import cuda, rng, same

HEADERS = '#include "cupy/carray.cuh"\n#include "cupy/atomics.cuh"\n#include "cupy/math_constants.h"\n'


def build(function, arguments):
    """Compiles a plain function with options of our own."""
    types = [
        _cuda_types.CArray.from_ndarray(a) if isinstance(a, cp.ndarray) else _cuda_types.Scalar(a.dtype)
        for a in arguments
    ]
    result = _compile.transpile(function, ['extern "C"', "__global__"], "cuda", types, _cuda_types.void)
    return cp.RawKernel(HEADERS + result.code, result.func_name, options=(*result.options, "--fmad=false"))


def histogram(words, rows, g, h, out, n):
    """32 features in 8 words per row. Each lane works on its own bank, so there are no conflicts."""
    cells = jit.shared_memory(np.int32, None)
    t = np.int32(jit.threadIdx.x)
    for j in range(t, 16384, 1024):
        cells[j] = 0
    jit.syncthreads()
    for i in range(np.int32(jit.blockIdx.x) * 128 + (t >> 3), n, np.int32(jit.gridDim.x) * 128):
        row = rows[i]
        word = words[row, t & 7]
        gradient = g[row]
        hessian = h[row]
        for k in jit.range(4, unroll=True):
            byte = (k + (t >> 3)) & 3
            cell = np.int32((word >> np.uint32(byte * 8)) & np.uint32(255)) * 32 + (t & 7) * 4 + byte
            jit.atomic_add(cells, cell, gradient)
            jit.atomic_add(cells, cell + 8192, hessian)
    jit.syncthreads()
    for j in range(t, 16384, 1024):
        jit.atomic_add(out, j, np.uint64(np.int64(cells[j])))


def run_histogram(n):
    bins, rows = rng.integers(0, 256, (n, 32), dtype="B"), rng.permutation(n).astype("i")
    g, h = rng.integers(-999, 999, (2, n), dtype="i")
    arguments = (*map(cp.asarray, (bins.view("I"), rows, g, h)), cp.zeros(16384, "Q"), np.int32(n))
    kernel = build(histogram, arguments)
    kernel.max_dynamic_shared_size_bytes = 65536
    start = time.perf_counter()
    kernel((4,), (1024,), arguments, shared_mem=65536)
    seconds = time.perf_counter() - start
    expected = [
        np.bincount((bins.astype("i") * 32 + np.arange(32)).ravel(), np.repeat(w, 32), 8192) for w in (g, h)
    ]
    same(arguments[4].view("q"), np.concatenate(expected))
    return seconds


def check_histogram():
    print(f"     100,000 rows x 32 features took {run_histogram(100_000):.3f} s")


def describe(a, out):
    out[0] = a.size
    out[1] = a.shape[1]
    out[2] = a[2, 1]


def check_raw_kernel_receives_whole_arrays():
    a, out = cp.arange(60).reshape(6, 10)[::2, 1::3], cp.zeros(3, "q")
    build(describe, (a, out))((1,), (1,), (a, out))
    same(out, [9, 3, 44])


def multiply_add(a, b, c, out):
    i = jit.grid(1)
    out[i] = a[i] * b[i] + c[i] / (a[i] * a[i] + b[i])


def check_bit_identical_without_fma():
    a, b, c = rng.normal(size=(3, 512))
    arguments = (*map(cp.asarray, (a, b, c)), cp.empty(512))
    build(multiply_add, arguments)((2,), (256,), arguments)
    same(arguments[3], a * b + c / (a * a + b))
    jit.rawkernel()(multiply_add)[2, 256](*arguments)
    assert (arguments[3].get() != a * b + c / (a * a + b)).any(), "the default options fuse"


@jit.rawkernel(device=True)
def warp_scan(value):
    for step in jit.range(5, unroll=True):
        below = jit.shfl_up_sync(0xFFFFFFFF, value, np.uint32(1 << step))
        if jit.laneid() >= (1 << step):
            value += below
    return value


@jit.rawkernel()
def block_scan(x, out):
    totals = jit.shared_memory(np.int64, 32)
    t = np.int32(jit.threadIdx.x)
    value = warp_scan(x[jit.blockIdx.x, t])
    if t & 31 == 31:
        totals[t >> 5] = value
    jit.syncthreads()
    for warp in range(t >> 5):
        value += totals[warp]
    out[jit.blockIdx.x, t] = value


def check_scan_with_shuffles():
    x, out = rng.integers(-(2**40), 2**40, (9, 256)), cp.empty((9, 256), "q")
    block_scan[9, 256](cp.asarray(x), out)
    same(out, x.cumsum(1))


@jit.rawkernel()
def partition(x, threshold, counts, out):
    for i in range(jit.grid(1), x.size, jit.gridsize(1)):
        if x[i] < threshold:
            out[jit.atomic_add(counts, 0, 1)] = i
        else:
            out[x.size - 1 - jit.atomic_add(counts, 1, 1)] = i


def run_partition(x):
    counts, out = cp.zeros(2, "i"), cp.empty(x.size, "i")
    partition[7, 96](cp.asarray(x), np.float32(0.25), counts, out)
    return int(counts[0]), out.get()


def check_partition_with_atomics():
    x = rng.random(5000, "f")
    n_left, order = run_partition(x)
    same(np.sort(order[:n_left]), np.flatnonzero(x < 0.25))
    same(np.sort(order[n_left:]), np.flatnonzero(x >= 0.25))


@jit.rawkernel()
def add_scalar(x, amount):
    x[jit.grid(1)] += amount[0]


def check_graph_replay():
    x, amount, host = cp.zeros(64), cp.ones(1), cupyx.zeros_pinned(64)
    factor, stream, side = (
        np.array([2.0]),
        cp.cuda.Stream(non_blocking=True),
        cp.cuda.Stream(non_blocking=True),
    )
    scale = cuda("double *x, double factor", "x[t] *= factor;")
    with stream:
        stream.begin_capture()
        add_scalar[2, 32](x, amount)
        side.wait_event(stream.record())
        scale((1,), (64,), (x, factor), stream=side)
        stream.wait_event(side.record())
        cp.cuda.runtime.memcpyAsync(
            host.ctypes.data, x.data.ptr, x.nbytes, cp.cuda.runtime.memcpyDeviceToHost, stream.ptr
        )
        graph = stream.end_capture()
    same(x, 0)  # capturing runs nothing
    factor[0] = 100  # arguments are frozen, but memory is read afresh
    graph.launch(stream)
    stream.synchronize()
    amount[0] = 3
    graph.launch()
    cp.cuda.Device().synchronize()
    same(host, ((0 + 1) * 2 + 3) * 2)


def check_blocks_that_wait_for_each_other():
    arrived, out = cp.zeros(1, "i"), cp.zeros(8, "i")
    cuda(
        "int *n, int *out",
        "if (!t) { atomicAdd(n, 1); while (*(volatile int *)n < gridDim.x); out[blockIdx.x] = *n; }",
    )((8,), (64,), (arrived, out))
    same(out, 8)
