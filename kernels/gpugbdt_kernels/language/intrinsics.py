"""The subset of Python that both compilers take, and the primitives that each supplies.

Integers are int64 and floats are float64: a load widens and a store narrows. A variable keeps its type.
``buffer[start:]`` is the buffer from there on. There are no tuples, and no negative indices.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
uint64: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
float64: Callable[[Any], float] = np.float64

# Each function that kernels call, and whether it is always inlined. The CPU's compiler takes them from here.
MARKED: list[tuple[Callable[..., Any], bool]] = []


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Marks a small function that kernels call, on either device."""
    MARKED.append((function, True))
    return function


def device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Marks a larger function that kernels call, on either device."""
    MARKED.append((function, False))
    return function


def name_specialization[Function: Callable[..., Any]](name: str) -> Callable[[Function], Function]:
    """Tells one closure from its siblings, in errors and in profiles."""

    def rename(function: Function) -> Function:
        function.__name__ = function.__qualname__ = f"{function.__name__}_{name}"
        return function

    return rename


def primitive(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function that has no Python body, because each compiler implements it."""
    return function


@primitive
def thread_range(first: int, stop: int) -> None:
    """This thread's part of a portable kernel's items, as a range."""


@primitive
def thread_range_start(first: int) -> None:
    """Where ``thread_range`` starts."""


@primitive
def thread_range_step() -> None:
    """From one item of ``thread_range`` to the next."""


@primitive
def grid_y_range(count: int) -> None:
    """A range of independent iterations around ``thread_range``. A GPU may run several concurrently."""


@primitive
def float_to_bits(value: float) -> None:
    """A float's bits as an integer. For floats that are not negative, this keeps their order."""


@primitive
def bits_to_float(bits: int) -> None:
    """The float that has these bits."""


@primitive
def count_below(values: Any, value: float) -> None:
    """How many of 16 sorted floats are below a value. The last must not be."""


@primitive
def find_entry(entries: Any, length: int, column: int) -> None:
    """The entry that has ``entry >> 8 == column``, or -1. Of 16 int32s, the first ``length`` count."""


@primitive
def atomic_add(place: Any, value: int) -> None:
    """Adds to ``place[0]``, and returns what was there."""


@primitive
def atomic_swap(place: Any, value: int) -> None:
    """Sets ``place[0]``, and returns what was there."""


@primitive
def accumulate_into(place: Any, value: int) -> None:
    """Adds to ``place[0]``, which GPU threads may share and CPU threads may not."""


@primitive
def get_field_pointer(record: Any, name: str) -> None:
    """A field as a buffer of one element, for the atomic operations."""


@primitive
def reduce_add(place: Any, value: int) -> None:
    """Adds to ``place[0]``. Every thread of the kernel must make the call."""


@primitive
def reduce_max(place: Any, value: int) -> None:
    """Raises ``place[0]`` to at least this value. Every thread of the kernel must make the call."""
