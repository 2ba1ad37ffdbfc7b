"""Runs Python's signal handlers from compiled code, so that Ctrl-C cancels a long call.

The thread that made the call polls between units of work. If a handler raises, the exception is stored in the
call's interrupt state, every thread skips its remaining work, and ``InterruptState.raise_pending`` raises it.
Kernels refer to the state by address. It is two int64 words: the exception, and the time of the next poll.
"""

import ctypes
import sys
import time
from typing import Any

from llvmlite import ir

from ..compiler.cpu import INT32, INT64, call_external, register_lowering
from ..cpu_intrinsics.scalar import load_word
from ..language.intrinsics import inline, primitive

NO_INTERRUPT_STATE = 0  # the address for a call that cannot be cancelled
NEXT_POLL_OFFSET = 8  # in bytes
POLL_INTERVAL_NANOSECONDS = 200_000_000  # each poll takes the GIL
NANOSECONDS_PER_SECOND = 10**9

# It takes over the reference, and ctypes raises any exception that a PYFUNCTYPE function leaves set.
_raise_exception = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyErr_SetRaisedException", ctypes.pythonapi))


@primitive
def _read_clock() -> None:
    """Return the monotonic time in nanoseconds."""


@register_lowering(_read_clock, int)
def _emit_read_clock(context: Any, builder: Any, types: Any, values: Any) -> Any:
    if sys.platform == "win32":
        milliseconds = call_external(builder, "GetTickCount64", INT64)
        return builder.mul(milliseconds, INT64(NANOSECONDS_PER_SECOND // 1000))
    with builder.goto_entry_block():
        timespec = builder.alloca(INT64, 2)
    call_external(builder, "clock_gettime", INT32, INT32(time.CLOCK_MONOTONIC), timespec)
    seconds = builder.load(timespec)
    nanoseconds = builder.load(builder.gep(timespec, [INT32(1)]))
    return builder.add(builder.mul(seconds, INT64(NANOSECONDS_PER_SECOND)), nanoseconds)


@primitive
def _run_signal_handlers() -> None:
    """Return a new reference to the exception that a handler raised, or 0. Only the main thread has any."""


@register_lowering(_run_signal_handlers, int)
def _emit_run_signal_handlers(context: Any, builder: Any, types: Any, values: Any) -> Any:
    gil_state = call_external(builder, "PyGILState_Ensure", INT32)
    call_external(builder, "PyErr_CheckSignals", INT32)
    exception = call_external(builder, "PyErr_GetRaisedException", INT64)
    call_external(builder, "PyGILState_Release", ir.VoidType(), gil_state)
    return exception


@primitive
def _store_word(address: int, value: int) -> None:
    """Write the int64 ``value`` at ``address``."""


@register_lowering(_store_word, None)
def _emit_store_word(context: Any, builder: Any, types: Any, values: Any) -> None:
    builder.store_atomic(values[1], builder.inttoptr(values[0], INT64.as_pointer()), "monotonic", 8)


@primitive
def call_task(kernel: int, args: int, first: int, stop: int, thread: int, interrupt_state: int) -> None:
    """Call the compiled kernel at an address. It need not declare the last two parameters."""


@register_lowering(call_task, None)
def _emit_call_task(context: Any, builder: Any, types: Any, values: Any) -> None:
    kernel, *arguments = values
    signature = ir.FunctionType(ir.VoidType(), [INT64] * len(arguments))
    builder.call(builder.inttoptr(kernel, signature.as_pointer()), arguments)


@inline
def is_cancelled(interrupt_state: int) -> bool:
    return interrupt_state != NO_INTERRUPT_STATE and load_word(interrupt_state) != 0


@inline
def poll_signals(interrupt_state: int, thread: int) -> None:
    """Run pending signal handlers, if ``thread`` is the calling thread and the poll interval has elapsed."""
    if thread != 0 or interrupt_state == NO_INTERRUPT_STATE or is_cancelled(interrupt_state):
        return
    now = _read_clock()
    next_poll = load_word(interrupt_state + NEXT_POLL_OFFSET)
    if now >= next_poll:
        _store_word(interrupt_state + NEXT_POLL_OFFSET, now + POLL_INTERVAL_NANOSECONDS)
        if next_poll:  # the first poll only starts the timer, so a short call never waits for the GIL
            _store_word(interrupt_state, _run_signal_handlers())


class InterruptState:
    """The state of one thread pool, which serves one call at a time."""

    def __init__(self) -> None:
        self._words = (ctypes.c_int64 * 2)()
        self.address = ctypes.addressof(self._words)

    def raise_pending(self) -> None:
        """Raise the exception that cancelled the last call, if any. That call's outputs are incomplete."""
        if exception := self._words[0]:
            self._words[0] = 0
            _raise_exception(exception)
