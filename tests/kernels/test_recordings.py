"""The CPU's recorded programs do what their steps would do."""

import time

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpugbdt.devices import Cpu, GraphCache
from gpugbdt_kernels.common.constants import ROW_BITS
from gpugbdt_kernels.growth.state import NodeQueue
from gpugbdt_kernels.language.intrinsics import atomic_add
from gpugbdt_kernels.language.structs import Int64s, KernelArgs

from ..helpers import numbers, regressor, saved


class Adding(KernelArgs):
    totals: Int64s
    amount: int


def add(args: Adding, first: int, stop: int) -> None:
    for item in range(first, stop):
        atomic_add(args.totals[item:], args.amount)


def test_a_step_keeps_its_recorded_arguments():
    args, recording, calls = Adding(totals=np.zeros(3, np.int64)), GraphCache(), []

    def steps():
        calls.append(cpu.clear(args.totals[2:]))
        for args.amount in (1, 10):
            cpu.run(add, args, 3)

    with Cpu(2) as cpu:
        for _ in range(4):
            cpu.repeat(recording, steps)
    assert args.totals.tolist() == [44, 44, 11] and len(calls) == 1


@given(st.integers(1, 5), st.integers(0, 9), st.integers(0, 3000), st.integers(1, 700), st.integers(0, 900))
def test_a_list_gives_each_of_its_items_once(n_threads, n_entries, n_rows, grain, longest):
    args, work = (
        Adding(totals=np.zeros(7000, np.int64), amount=1),
        NodeQueue(packed_counts=np.zeros(1, np.int64)),
    )
    sizes, recording = (
        {"longest": longest, "queue_size": work.packed_counts, "per_entry": 3, "per_row": 2},
        GraphCache(),
    )
    with Cpu(n_threads) as cpu:
        for work.packed_counts[0] in (0, (n_entries << ROW_BITS) + n_rows):
            cpu.repeat(recording, lambda: cpu.run_sized(add, args, 0, grain, **sizes))
    assert np.array_equal(args.totals, np.arange(7000) < 3 * n_entries + 2 * n_rows)


def test_steps_repeat_until_the_list_is_empty():
    work, count = NodeQueue(packed_counts=np.array([5])), Adding(totals=np.zeros(1, np.int64), amount=1)

    def level():
        cpu.run(add, Adding(totals=work.packed_counts, amount=-1), 1)
        cpu.run(add, count, 1)

    with Cpu() as cpu:
        cpu.repeat(GraphCache(), lambda: cpu.repeat_while(work.packed_counts, level))
        work.packed_counts[0] = 3
        cpu.repeat_while(work.packed_counts, level)
    assert count.totals[0] == 8


def test_helpers_that_fall_asleep_between_rounds_change_nothing():
    X, y = numbers(20_000, 8)
    slow = regressor(n_estimators=4, n_jobs=3, callbacks=[lambda _: time.sleep(0.05)]).fit(X, y)
    assert saved(slow.set_params(callbacks=None)) == saved(regressor(n_estimators=4, n_jobs=1).fit(X, y))
