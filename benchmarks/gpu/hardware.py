"""Measures the GPU's throughputs and latencies, which the emulator's time model is built on."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import numpy as np

from gpugbdt.devices import GraphCache
from gpugbdt.devices.cuda import Cuda
from gpugbdt_kernels.compiler.cuda.transpiler import compile_kernel
from gpugbdt_kernels.language.cuda_intrinsics import (
    add_word,
    int32,
    shared_address,
    shared_memory,
    short_range,
    sync_block,
    thread_index,
    unrolled,
)
from gpugbdt_kernels.language.intrinsics import accumulate_into, int64, thread_range
from gpugbdt_kernels.language.structs import Int64s, KernelArgs

REPEAT_COUNT = 7
COPY_BYTES = 1 << 30
LAUNCH_COUNT = 500
GLOBAL_ATOMIC_COUNT = 1 << 27
COUNTER_COUNT = 1 << 14  # the size of one histogram tile, which stays in the L2 cache
THREAD_COUNT = 512
SHARED_LOOP_COUNT = 4096
SHARED_ATOMICS_PER_LOOP = 8


class Counters(KernelArgs):
    values: Int64s
    loop_count: int


def add_to_global_counters(args: Counters, first: int, stop: int) -> None:
    for index in thread_range(first, stop):
        accumulate_into(args.values[index & (COUNTER_COUNT - 1) :], int64(1))


def add_to_shared_counters(args: Counters, first: int, stop: int) -> None:
    """Conflict-free 32-bit atomic additions that return the old value, as in the histogram kernel."""
    table = shared_memory(SHARED_ATOMICS_PER_LOOP * THREAD_COUNT, np.int32)
    for row in unrolled(SHARED_ATOMICS_PER_LOOP):
        table[row * THREAD_COUNT + thread_index()] = 0
    sync_block()
    address = shared_address(table) + 4 * int32(thread_index())
    checksum = int32(0)
    for increment in short_range(0, args.loop_count, 1):
        for row in unrolled(SHARED_ATOMICS_PER_LOOP):
            checksum ^= add_word(address + 4 * THREAD_COUNT * row, increment)
    args.values[thread_index()] = checksum


def measure_seconds(function: Callable[[], Any]) -> float:
    """The median time of a call and the wait for its work."""
    times = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        function()
        cupy.cuda.get_current_stream().synchronize()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def print_bandwidths(byte_count: int) -> None:
    source = cupy.arange(byte_count // 8)
    target = cupy.empty_like(source)
    pinned = cupyx.empty_pinned(source.shape, source.dtype)
    pageable = source.get()
    seconds = measure_seconds(lambda: target.data.copy_from_device_async(source.data, byte_count))
    print(f"Device copy, bytes read and written: {2 * byte_count / seconds / 1e9:.0f} GB/s")
    seconds = measure_seconds(lambda: target.set(pinned))
    print(f"Upload from pinned memory: {byte_count / seconds / 1e9:.1f} GB/s")
    seconds = measure_seconds(lambda: target.set(pageable))
    print(f"Upload from pageable memory: {byte_count / seconds / 1e9:.1f} GB/s")


def print_atomic_rates(gpu: Cuda, scale: float) -> None:
    args = Counters(values=gpu.zeros(COUNTER_COUNT, np.int64), loop_count=int(SHARED_LOOP_COUNT * scale) + 1)
    count = int(GLOBAL_ATOMIC_COUNT * scale) + 1
    seconds = measure_seconds(lambda: gpu.run(add_to_global_counters, args, count))
    print(f"Global 64-bit atomics: {count / seconds / 1e9:.0f} G/s")
    kernel = compile_kernel(add_to_shared_counters, THREAD_COUNT)
    block_count = gpu.resident_blocks(kernel, THREAD_COUNT)
    seconds = measure_seconds(lambda: gpu.launch(kernel, args, 0, (block_count,), THREAD_COUNT))
    count = block_count * THREAD_COUNT * args.loop_count * SHARED_ATOMICS_PER_LOOP
    print(f"Shared 32-bit atomics: {count / seconds / 1e9:.0f} G/s")


def print_latencies(gpu: Cuda) -> None:
    args = Counters(values=gpu.zeros(COUNTER_COUNT, np.int64))

    def launch_kernels() -> None:
        for _ in range(LAUNCH_COUNT):
            gpu.run(add_to_global_counters, args, 1)

    print(f"Kernel launch from Python: {1e6 * measure_seconds(launch_kernels) / LAUNCH_COUNT:.1f} us")
    seconds = measure_seconds(lambda: gpu.run(add_to_global_counters, args, 1))
    print(f"One launch and its synchronization: {1e6 * seconds:.1f} us")
    recording = GraphCache()
    seconds = measure_seconds(lambda: gpu.repeat(recording, launch_kernels))
    print(f"Kernel in a graph replay: {1e6 * seconds / LAUNCH_COUNT:.2f} us")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.hardware", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of work")
    options = parser.parse_args()
    with Cuda(None) as gpu:
        name = cupy.cuda.runtime.getDeviceProperties(gpu.index)["name"].decode()
        clock_mhz = cupy.cuda.Device(gpu.index).attributes["ClockRate"] // 1000
        print(f"{name}, {gpu.n_processors} multiprocessors at {clock_mhz} MHz, CuPy {cupy.__version__}")
        print_bandwidths(int(COPY_BYTES * options.scale) // 8 * 8)
        print_atomic_rates(gpu, options.scale)
        print_latencies(gpu)


if __name__ == "__main__":
    main()
