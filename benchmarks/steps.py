"""Times each kernel that the CPU runs, also inside recorded programs."""

import collections
import contextlib
import time
from collections.abc import Iterator
from typing import Annotated, Any
from unittest import mock

import numpy as np
from llvmlite import ir

from gpugbdt_kernels.compiler.cpu import INT32, INT64, call_external, first_word, register_lowering
from gpugbdt_kernels.language.intrinsics import primitive
from gpugbdt_kernels.language.structs import Int64s, KernelArgs
from gpugbdt_kernels.runtime.command_buffer import CommandBuffer
from gpugbdt_kernels.runtime.thread_pool import PoolState, ThreadPool


@primitive
def read_clock(time: Int64s) -> None:
    """Writes the seconds and the nanoseconds."""


@register_lowering(read_clock, None)
def _read_clock(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    place = builder.ptrtoint(first_word(context, builder, kinds, values), INT64)
    call_external(builder, "clock_gettime", ir.VoidType(), INT32(time.CLOCK_MONOTONIC), place)


class Stamp(KernelArgs):
    pool_state: Annotated[Any, PoolState]
    clock: Int64s  # (3,): the time, and that of the last stamp in nanoseconds
    totals: Int64s  # (3,): nanoseconds alone, nanoseconds shared, and calls


def stamp(args: Stamp, first: int, stop: int) -> None:
    read_clock(args.clock)
    now, pool_state = args.clock[0] * 1_000_000_000 + args.clock[1], args.pool_state[0]
    args.totals[1 if pool_state.n_tasks else 0] += now - args.clock[2]
    args.totals[2] += 1
    args.clock[2], pool_state.n_tasks = now, 0


# For each kernel: its nanoseconds as one task, its nanoseconds as several, and its calls.
Timings = dict[str, np.ndarray]


@contextlib.contextmanager
def timed_steps() -> Iterator[Timings]:
    timings: Timings = collections.defaultdict(lambda: np.zeros(3, np.int64))
    run, add = ThreadPool.run, CommandBuffer.add
    clock, between = np.zeros((2, 3), np.int64)

    def timed_run(
        thread_pool: ThreadPool, kernel: Any, args: KernelArgs, n_items: int, grain: int = 1, *more: Any
    ) -> None:
        start = time.perf_counter_ns()
        run(thread_pool, kernel, args, n_items, grain, *more)
        totals = timings[kernel.__name__]
        totals[int(n_items > grain)] += time.perf_counter_ns() - start
        totals[2] += 1

    def timed_add(program: CommandBuffer, kernel: Any, *sizes: Any, **more: Any) -> None:
        before = Stamp(pool_state=program._thread_pool.pool_args.pool_state, clock=clock, totals=between)
        add(program, stamp, before, 1, 1)
        add(program, kernel, *sizes, **more)
        add(program, stamp, before.copy_with(totals=timings[kernel.__name__]), 1, 1)

    with mock.patch.object(ThreadPool, "run", timed_run), mock.patch.object(CommandBuffer, "add", timed_add):
        yield timings
