"""Recorded kernel calls that a thread pool replays without Python: the CPU's equivalent of a CUDA graph."""

from typing import Annotated, Any

import numpy as np

from ..common.constants import ROW_BITS, ROW_MASK, UNLIMITED
from ..compiler.cpu import compile_kernel
from ..cpu_intrinsics.scalar import load_word
from ..language.intrinsics import atomic_swap, get_field_pointer
from ..language.structs import Bytes, KernelArgs, Struct, get_address
from .interrupts import call_task, is_cancelled, poll_signals
from .thread_pool import Kernel, PoolState, ThreadPool, as_function, dispatch_tasks

MIN_POLLED_ITEMS = 1024  # a serial step with fewer items is not worth reading the clock
# Bookkeeping has fewer. The split search has an item for each feature group, which may read every row.
MIN_POLLED_ITEMS_PER_ENTRY = 3


class Command(Struct):
    kernel: int  # or 0, to go back to step ``n_items`` unless the list is empty
    args: int
    n_items: int
    grain: int
    longest: int  # if not 0, each thread gets equally many tasks, of ``grain`` to this many items
    packed_counts: int  # the address of a work list's packed counts, or 0
    per_entry: int  # the items that the list adds
    per_row: int


class ReplayArgs(KernelArgs):
    pool_state: Annotated[Any, PoolState]
    steps: Annotated[Any, Command]
    n_threads: int


def _replay_commands(args: ReplayArgs, n_steps: int) -> None:
    pool_state, place = args.pool_state[0], 0
    while place < n_steps and not is_cancelled(pool_state.interrupt_state):
        step = args.steps[place]
        place += 1
        packed_counts = load_word(step.packed_counts) if step.packed_counts else 0
        if step.kernel == 0:
            place = step.n_items if packed_counts else place
            poll_signals(pool_state.interrupt_state, 0)
            continue
        n_items = (
            step.n_items
            + (packed_counts >> ROW_BITS) * step.per_entry
            + (packed_counts & ROW_MASK) * step.per_row
        )
        grain = step.grain
        if step.longest and n_items:
            n_tasks = args.n_threads * ((n_items - 1) // (step.longest * args.n_threads) + 1)
            grain = max((n_items - 1) // n_tasks + 1, grain)
        if n_items > grain and args.n_threads > 1:
            dispatch_tasks(pool_state, step.kernel, step.args, n_items, grain)
        elif step.per_entry >= MIN_POLLED_ITEMS_PER_ENTRY:
            for item in range(n_items):
                poll_signals(pool_state.interrupt_state, 0)
                if not is_cancelled(pool_state.interrupt_state):
                    call_task(step.kernel, step.args, item, item + 1, 0, pool_state.interrupt_state)
        elif n_items:
            call_task(step.kernel, step.args, 0, n_items, 0, pool_state.interrupt_state)
            if n_items >= MIN_POLLED_ITEMS:
                poll_signals(pool_state.interrupt_state, 0)
    atomic_swap(get_field_pointer(pool_state, "expected"), 0)


class ClearBytesArgs(KernelArgs):
    buffer: Bytes


def clear(args: ClearBytesArgs, first: int, stop: int) -> None:
    for place in range(first, stop):
        args.buffer[place] = 0


class CommandBuffer:
    """It holds each argument struct as it was when its step was added."""

    def __init__(self, thread_pool: ThreadPool) -> None:
        self._thread_pool, self._n_helpers = thread_pool, 0
        self._steps: list[tuple[int, ...]] = []
        self._kept: list[KernelArgs | np.ndarray | None] = []  # owners of the recorded addresses
        self._playing: ReplayArgs | None = None

    def __len__(self) -> int:
        return len(self._steps)

    def add(
        self,
        kernel: Kernel,
        args: KernelArgs,
        n_items: int,
        grain: int,
        longest: int = 0,
        queue_size: np.ndarray | None = None,
        per_entry: int = 0,
        per_row: int = 0,
    ) -> None:
        """The arguments are those of a ``Command``."""
        args = args.copy_with()
        packed_counts = 0 if queue_size is None else queue_size.ctypes.data
        self._kept += args, queue_size
        self._n_helpers = max(self._n_helpers, ((UNLIMITED if packed_counts else n_items) - 1) // grain)
        addresses = compile_kernel(kernel).address, get_address(args)
        self._steps.append((*addresses, n_items, grain, longest, packed_counts, per_entry, per_row))

    def add_loop(self, place: int, queue_size: np.ndarray) -> None:
        """Repeats the steps from a place on, until they leave the list empty."""
        self._kept.append(queue_size)
        self._steps.append((0, 0, place, 0, 0, queue_size.ctypes.data, 0, 0))

    def play(self) -> None:
        thread_pool, play = self._thread_pool, as_function(_replay_commands, 2)
        if self._playing is None:
            steps = np.array(self._steps, Command.dtype)
            self._playing = ReplayArgs(
                pool_state=thread_pool.pool_args.pool_state, steps=steps, n_threads=thread_pool.size
            )
        if self._n_helpers > 0:
            thread_pool.expect(self._n_helpers)
        play(get_address(self._playing), len(self._steps))
        thread_pool.interrupt_state.raise_pending()
