"""One planted bug of each class."""

import cupy as cp
import numpy as np
from cupyx import jit

from . import cuda, fails, rng, same
from .kernels import run_partition


def launch(body, x=None, threads=64, blocks=1, **options):
    x = cp.zeros(64, "i") if x is None else x
    cuda("int *x", body)((blocks,), (threads,), (x,), **options)
    return x


@jit.rawkernel()
def off_by_one(unused, x):
    if jit.grid(1) <= x.size:
        x[jit.grid(1)] = 1


def check_global_out_of_bounds():
    with fails(
        r"out-of-bounds global write of 4 bytes at offset 280 of a 280-byte allocation "
        r"\[kernel off_by_one, block \(2, 0, 0\), thread \(6, 0, 0\), address 0x\w+, argument 1"
    ):
        off_by_one[3, 32](cp.empty(1), cp.empty(70, "i"))
    with fails("out-of-bounds global read of 4 bytes at offset -4 "):
        launch("x[t] = x[t - 1];")
    with fails("out-of-bounds range"):
        (x := cp.empty(3, "B")).data.copy_from_host(np.zeros(4, "B").ctypes.data, x.size + 1)


def check_shared_and_local_out_of_bounds():
    with fails("out-of-bounds shared write .* offset 252 of a 252-byte array.*thread .63,"):
        launch("__shared__ int a[63], b[64]; a[t] = b[t] = t; __syncthreads(); x[t] = a[t / 2] + b[t / 2];")
    with fails("out-of-bounds shared write .* of a 128-byte array"):
        launch("extern __shared__ int a[]; a[t] = t;", shared_mem=128)
    with fails("out-of-bounds local"):
        launch("int a[16]; for (int i = 0; i < 16; i++) a[i] = x[i]; x[t] = a[t];", threads=32)


def check_misaligned():
    with fails("misaligned global"):
        launch("*(long long *)(x + 1) = t;")
    with fails("misaligned shared"):
        launch("extern __shared__ int a[]; *(long long *)(a + 1 + x[0]) = t;", shared_mem=128)


def check_bad_pointers():
    with fails("host or wild pointer"):
        launch("x[t] = 1;", np.zeros(64, "i").ctypes.data)
    with fails("null pointer"):
        launch("x[t] = 1;", 0)
    with fails("freed memory"):
        launch("x[t] = 1;", cp.zeros(64, "i").data.ptr)


def check_uninitialised():
    cp.ones(64, "i")  # leaves valid-looking values in the pool
    with fails("atomic of uninitialised global"):
        launch("atomicAdd(x + t, 1);", cp.empty(64, "i"))
    with fails("read of uninitialised global"):
        cp.empty(64).copy().sum()
    with fails("read of uninitialised shared"):
        launch("__shared__ int a[64]; if (t) a[t] = t; __syncthreads(); x[t] = a[63 - t];")
    with fails("sort of uninitialised"):
        cp.empty(64).sort()
    same(cp.empty(64, "i"), 0x7F7F7F7F)


def check_barrier_divergence():
    with fails("different barrier"):
        launch(
            'if (t < 32) { x[t] = 1; __syncthreads(); x[t] += x[t ^ 1]; } else { atomicAdd(x + t, 1); asm volatile("bar.sync 0; // other"); }'
        )
    with fails("24 of 64 threads exited without reaching the barrier"):
        launch("if (t >= 40) return; __syncthreads(); x[t] = 1;")
    with fails("deadlock: lanes named in the warp mask"):
        launch("if (t < 16) x[t] = __shfl_sync(~0u, t, 0); __syncthreads();")
    with fails("missing from its own warp mask"):
        launch("x[t] = __shfl_sync(0xffff, t, 0);")


@jit.rawkernel()
def count(keys, out, barriers):
    cells = jit.shared_memory(np.int32, 64)
    t = jit.threadIdx.x
    cells[t] = 0
    if barriers & 1:
        jit.syncthreads()
    jit.atomic_add(cells, keys[t], 1)
    if barriers & 2:
        jit.syncthreads()
    out[t] = cells[t]


def check_shared_races():
    keys, out = rng.integers(0, 64, 64), cp.empty(64, "i")
    for _ in range(20):  # in every schedule
        for barriers in (1, 2):
            with fails("shared-memory race|uninitialised shared"):
                count[1, 64](cp.asarray(keys), out, barriers)
    count[1, 64](cp.asarray(keys), out, 3)
    same(out, np.bincount(keys, minlength=64))
    neighbours = "__shared__ int a[64]; a[t] = t; %s x[t] = a[t ^ 1];"
    with fails("race: read after a write"):
        launch(neighbours % "")
    same(launch(neighbours % "__syncwarp();"), np.arange(64) ^ 1)
    with fails("race: write after a (read|write)|race: read after a write"):
        launch(
            "__shared__ int a[64]; a[t] = t; __syncthreads(); int v = a[63 - t]; a[t] = -1; __syncthreads(); x[t] = v + a[0];"
        )
    launch("__shared__ char a[64], flag; a[t] = t; flag = 1; __syncthreads(); x[t] = a[63 - t] + flag;")


def check_order_dependence():
    x = rng.random(5000, "f")
    assert (run_partition(x)[1] != run_partition(x)[1]).any()
    last_writer = {int(launch("if (!t) x[0] = blockIdx.x;", blocks=50)[0]) for _ in range(5)}
    values, sums = cp.asarray(rng.normal(size=1024)), cp.zeros(5)
    for i in range(5):
        cuda("double *x, double *sum", "atomicAdd(sum, x[t]);")((1,), (1024,), (values, sums[i:]))
    assert len(last_writer) > 1 and len(set(sums.tolist())) > 1


def check_launch_limits():
    kernel, x = cuda("int *x", "extern __shared__ int a[]; if (!t) a[0] = 1;"), cp.zeros(1, "i")
    for grid, block in (
        ((1,), (1025,)),
        ((1,), (64, 32)),
        ((1,), (1, 1, 65)),
        ((1, 65536), (1,)),
        ((1, 1, 65536), (1,)),
    ):
        with fails("INVALID_VALUE.*(grid|block)"):
            kernel(grid, block, (x,))
    with fails(r"grid \(0, 1, 1\)"):
        cp.cuda.driver.launchKernel(kernel.kernel.ptr, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0)
    with fails("exceed its max_dynamic_shared_size_bytes"):
        kernel((1,), (1,), (x,), shared_mem=(48 << 10) + 1)
    with fails("INVALID_VALUE"):
        kernel.max_dynamic_shared_size_bytes = (227 << 10) + 1
    kernel.max_dynamic_shared_size_bytes = 227 << 10
    kernel((1,), (1,), (x,), shared_mem=227 << 10)


def check_assertion():
    with fails("failed assertion.*thread .5,"):
        launch("assert(t != 5);")


def check_out_of_memory():
    with fails("Out of memory"):
        cp.empty(cp.cuda.runtime.memGetInfo()[1] + 1, "B")


def check_illegal_during_capture():
    x = cp.ones(4)
    with cp.cuda.Stream() as stream:
        stream.begin_capture()
        with fails("capturing, so D2H transfers are disallowed"):
            x.get()
        stream.end_capture()
    for action in (
        x.sort,
        lambda: stream.synchronize(),
        cp.cuda.Device().synchronize,
        lambda: stream.record().synchronize(),
        lambda: cp.cuda.runtime.memset(x.data.ptr, 0, 8),
    ):
        with cp.cuda.Stream() as stream:
            stream.begin_capture()
            with fails("not permitted while a stream is capturing"):
                action()
            with fails("StreamCaptureInvalidated"):
                stream.end_capture()


def check_graph_outlives_its_array():
    with cp.cuda.Stream() as stream:
        x = cp.ones(4)
        stream.begin_capture()
        x += 1
        graph = stream.end_capture()
        del x
        with fails("freed memory"):
            graph.launch()
