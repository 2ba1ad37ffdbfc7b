"""What the rest of the package asks of a processor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from gpugbdt_kernels.language.structs import KernelArgs

from ..collective.communicator import LOCAL_COMMUNICATOR
from .arrays import Array, to_host

Kernel = Callable[..., None]

INSTALL_ADVICE = "Install gpugbdt with its extra cuda13, or cuda12 for an NVIDIA driver older than 580."


class GraphCache:
    """What a device keeps of steps that it will repeat."""

    graph: Any = None


class Device(ABC):
    """The CPU or one GPU, for the length of one ``with`` block on one thread."""

    name: str
    group = LOCAL_COMMUNICATOR  # whose rows a sum over rows covers
    n_threads = 1  # of the host
    xp: Any  # the module of its arrays
    chunk_bytes: int  # how much of a raw table to handle at once

    @abstractmethod
    def run(self, kernel: Kernel, args: KernelArgs, n_items: int, grain: int = 1, n_layers: int = 1) -> None:
        """Runs a portable kernel. A CPU thread takes at least ``grain`` items at a time, or the rest.

        ``n_layers`` bounds the turns of the kernel's ``layers`` loop, and must be 1 if it has none.
        """

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """An array from anywhere, on this device. It is not copied if it is there already."""

    @abstractmethod
    def zeros(self, size: int, kind: type) -> Array:
        """A buffer of a NumPy scalar type or of a record class."""

    @abstractmethod
    def reserve(self, n_bytes: int) -> None:
        """Raises ``MemoryError`` if this much more memory cannot be had."""

    @abstractmethod
    def clear(self, buffer: Array) -> None: ...

    @abstractmethod
    def sort_features(self, n_features: int, n_rows: int, neighbors: int) -> int:
        """How many features' samples to sort at once."""

    @abstractmethod
    def mirror(self, buffer: Array, kind: type) -> np.ndarray:
        """A host array that holds the buffer's records after each ``refresh`` and ``wait``."""

    @abstractmethod
    def refresh(self, mirror: np.ndarray, buffer: Array) -> None: ...

    @abstractmethod
    def wait(self) -> None:
        """Returns when all work so far is done."""

    @abstractmethod
    def repeat(self, recording: GraphCache, steps: Callable[[], None]) -> None:
        """Runs steps that are the same on every call with this recording.

        ``steps`` is called once, and only its kernel launches and calls of ``clear`` are replayed.
        """

    @abstractmethod
    def __exit__(self, *error: object) -> None: ...

    def __enter__(self) -> Self:
        return self

    def plan(self, working_bytes: int, bulk_bytes: int) -> None:
        """``reserve`` for a fit, which will ask for its binned cells through ``bulk``."""
        self.reserve(working_bytes + bulk_bytes)

    def bulk(self, size: int, kind: type) -> Array:
        """``zeros`` for binned cells. They go to slower memory if they would crowd out the rest of a fit."""
        return self.zeros(size, kind)

    def mark(self) -> Callable[[], None]:
        """A function that waits for the work so far, and not for any later work."""
        return self.wait

    def download(self, array: Array) -> np.ndarray:
        """``to_host``, and faster for a large array."""
        return to_host(array)

    def nearest(self, array: Array) -> "Device":
        """This device or its host, whichever holds the array."""
        return self

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Calls a function of array operations on each item, from several threads where that helps."""
        return list(map(function, items))

    def doubles(self, matrix: Array) -> Array:
        """A matrix that is on this device, as contiguous float64."""
        return self.xp.ascontiguousarray(matrix, np.float64)
