"""Runs a kernel's items on several threads.

A tree needs dozens of short parallel steps, and waking a Python thread costs as much as one of them.
So helpers wait in compiled code, where they see new work within a microsecond, and go to sleep only after
a quiet spell. A thread pool belongs to one call of ``fit`` or ``predict`` at a time, which makes it safe from
several Python threads. Starting a helper takes as long as predicting a thousand rows, so a prediction's
thread pool lingers for the next one. It ends after a moment, and before a ``fork``.
"""

import atexit
import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np

from ..compiler.cpu import compile_kernel
from ..cpu_intrinsics.scalar import atomic_read, yield_processor
from ..language.intrinsics import atomic_add, atomic_swap, get_field_pointer, inline
from ..language.structs import KernelArgs, Struct, get_address
from .interrupts import NO_INTERRUPT_STATE, InterruptState, call_task, is_cancelled, poll_signals

Kernel = Callable[..., None]

MAX_IDLE_YIELDS = 4000  # times that an idle helper yields before it sleeps: a millisecond or two
POLLS_PER_YIELD = 200
IDLE_TIMEOUT_SECONDS = 0.25


class PoolState(Struct):
    """The work in progress."""

    unclaimed: int  # tasks; a thread claims one by subtracting 1, so it may be negative
    unfinished: int
    dismissed: int
    expected: int  # more steps are coming from compiled code, which could not wake a sleeper
    kernel: int
    args: int
    n_tasks: int
    n_items: int
    grain: int
    interrupt_state: int  # an address


class PoolArgs(KernelArgs):
    pool_state: Annotated[Any, PoolState]


@inline
def _work(pool_state: PoolState, thread: int) -> None:
    while True:
        ticket = atomic_add(get_field_pointer(pool_state, "unclaimed"), -1)
        if ticket <= 0:
            return
        # The pool state cannot change now: its owner is waiting for this task.
        first = (pool_state.n_tasks - ticket) * pool_state.grain
        stop = min(first + pool_state.grain, pool_state.n_items)
        poll_signals(pool_state.interrupt_state, thread)
        if not is_cancelled(pool_state.interrupt_state):
            call_task(pool_state.kernel, pool_state.args, first, stop, thread, pool_state.interrupt_state)
        atomic_add(get_field_pointer(pool_state, "unfinished"), -1)


@inline
def dispatch_tasks(pool_state: PoolState, kernel: int, args: int, n_items: int, grain: int) -> None:
    """Posts a kernel's tasks, works on them, and returns when all are done."""
    pool_state.kernel, pool_state.args, pool_state.n_items, pool_state.grain = kernel, args, n_items, grain
    pool_state.n_tasks = pool_state.unfinished = (n_items + grain - 1) // grain
    atomic_swap(get_field_pointer(pool_state, "unclaimed"), pool_state.n_tasks)
    _work(pool_state, 0)
    polls = 0
    while atomic_read(get_field_pointer(pool_state, "unfinished")):
        polls += 1
        if polls % POLLS_PER_YIELD == 0:
            poll_signals(pool_state.interrupt_state, 0)
            yield_processor()


def _dispatch_tasks(pool_args: PoolArgs, kernel: int, args: int, n_items: int, grain: int) -> None:
    dispatch_tasks(pool_args.pool_state[0], kernel, args, n_items, grain)


def _run_worker_loop(pool_args: PoolArgs, thread: int) -> None:
    pool_state = pool_args.pool_state[0]
    polls = 0
    while not atomic_read(get_field_pointer(pool_state, "dismissed")):
        if polls >= MAX_IDLE_YIELDS * POLLS_PER_YIELD and not atomic_read(
            get_field_pointer(pool_state, "expected")
        ):
            return
        polls += 1
        if atomic_read(get_field_pointer(pool_state, "unclaimed")) > 0:
            _work(pool_state, thread)
            polls = 0
        elif polls % POLLS_PER_YIELD == 0:
            yield_processor()


@functools.cache
def as_function(kernel: Kernel, n_arguments: int) -> Callable[..., None]:
    """The kernel as a foreign function, which releases the interpreter lock while it runs."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * n_arguments)(compile_kernel(kernel).address)


def run_serial(kernel: Kernel, args: KernelArgs, n_items: int) -> None:
    """Runs ``kernel(args, 0, n_items)`` on the calling thread."""
    as_function(kernel, 5)(get_address(args), 0, n_items, 0, NO_INTERRUPT_STATE)


class ThreadPool:
    """The calling thread and ``size - 1`` helpers, which start when first needed and end with ``close``."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.interrupt_state = InterruptState()
        self._helpers: list[threading.Thread] = []
        self._sleepers: list[threading.Semaphore] = []

    @functools.cached_property
    def pool_args(self) -> PoolArgs:
        pool_state = np.zeros(1, PoolState.dtype)
        pool_state["interrupt_state"] = self.interrupt_state.address
        return PoolArgs(pool_state=pool_state)

    @functools.cached_property
    def _expected(self) -> memoryview:
        """Between a fit's rounds the caches are cold, and NumPy would take ten times as long."""
        return self.pool_args.pool_state["expected"].data

    def run(
        self, kernel: Kernel, args: KernelArgs, n_items: int, grain: int = 1, worth: int | None = None
    ) -> None:
        """Calls ``kernel(args, first, stop, thread)`` on runs of ``grain`` items, and waits for them all.

        ``worth`` is the most new helpers that it pays to start for this work. An exception from a signal
        handler, such as ``KeyboardInterrupt``, cancels the tasks that have not started.
        """
        worth = self.size if worth is None else worth
        if n_items <= grain or not (worth or self._helpers):
            return run_serial(kernel, args, n_items)
        start, address = as_function(_dispatch_tasks, 5), compile_kernel(kernel).address
        pool_args = self.start_threads(min(len(self._helpers) + worth, (n_items - 1) // grain))
        start(pool_args, address, get_address(args), n_items, grain)
        self.interrupt_state.raise_pending()

    def start_threads(self, n_helpers: int) -> int:
        """Wake the threads, start any that are missing, and return the address of ``pool_args``."""
        pool_args = get_address(self.pool_args)  # made here, before any helper can ask for it
        while len(self._helpers) < min(n_helpers, self.size - 1):
            helper = threading.Thread(
                target=self._serve,
                args=(as_function(_run_worker_loop, 2), len(self._helpers) + 1),
                daemon=True,
            )
            helper.start()
            self._helpers.append(helper)
        while self._sleepers:
            self._sleepers.pop().release()
        return pool_args

    def expect(self, n_helpers: int) -> None:
        """``start_threads`` for a program. They stay awake until it ends."""
        self._expected[0] = 1
        self.start_threads(n_helpers)

    def _serve(self, help_out: Callable[..., None], thread: int) -> None:
        alarm = threading.Semaphore(0)
        while True:
            help_out(get_address(self.pool_args), thread)
            if self._expected[0] and not self.pool_args.pool_state["dismissed"][0]:
                continue  # a program began while this thread waited for the interpreter
            self._sleepers.append(alarm)
            if self.pool_args.pool_state["dismissed"][0]:
                return
            while not alarm.acquire(timeout=IDLE_TIMEOUT_SECONDS):
                if _claim(self):
                    return self._dismiss()

    def _dismiss(self) -> None:
        if self._helpers:
            self.pool_args.pool_state["dismissed"] = 1
        while self._sleepers:
            self._sleepers.pop().release()

    def linger(self) -> None:
        """Release the pool without closing it, so that ``acquire_pool`` can return it to another caller."""
        if self._helpers:
            _lingering.append(self)

    def close(self) -> None:
        self._dismiss()
        for helper in self._helpers:
            helper.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


_lingering: list[ThreadPool] = []


def _claim(thread_pool: ThreadPool) -> bool:
    """Of the threads that want a lingering thread pool, only one can take it from the list."""
    try:
        _lingering.remove(thread_pool)
    except ValueError:
        return False
    return True


def acquire_pool(size: int) -> ThreadPool:
    """A lingering thread pool, or a new one."""
    return next(
        (thread_pool for thread_pool in _lingering[::-1] if thread_pool.size == size and _claim(thread_pool)),
        None,
    ) or ThreadPool(size)


@atexit.register
def _close_cached_pool() -> None:
    for thread_pool in filter(_claim, _lingering[:]):
        thread_pool.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_cached_pool, after_in_child=_lingering.clear)
