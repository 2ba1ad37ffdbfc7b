"""Gathers and sums among any number of workers, each linked to about 2 log2(n) others.

Both follow Bruck's scheme. A worker lists the blocks from its own rank onwards, round the circle. In the step
of distance d = 1, 2, 4, ... it sends the first d of them to the rank d before it, and so gets the next d from
the rank d after. Run backwards with additions, the same steps leave each worker the total of its own block.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..collective.communicator import Communicator
from ..devices import is_on_gpu, to_host
from .connections import PeerConnections
from .transport import CHECK_SECONDS

WHOLE_BYTES = 1 << 18  # the most to receive for the sake of half as many steps
GATHER = -1  # the tag of a sum is its length


class DaskCommunicator(Communicator):
    """Arrays on a GPU pass through the host."""

    def __init__(self, links: PeerConnections) -> None:
        self.rank, self.size, self._links = links.rank, links.size, links
        distances = [1 << step for step in range((self.size - 1).bit_length())]
        self._steps = [(distance, min(distance, self.size - distance)) for distance in distances]
        self._scratch = np.empty(0, np.int64)
        links.open({(self.rank + sign * distance) % self.size for distance in distances for sign in (1, -1)})

    def gather[Value](self, value: Value) -> list[Value]:
        self._links.check()
        values = [value]
        for distance, count in self._steps:
            sent = memoryview(pickle.dumps(values[:count]))
            values += pickle.loads(self._links.shift(-distance, GATHER, sent))
        return values[-self.rank :] + values[: -self.rank]

    def add(self, array: Any) -> None:
        self._links.check()
        if self.size == 1 or not array.size:
            return
        values = to_host(array).reshape(-1)
        if self.size == 2:
            values += self._shift(1, values.size, values)
        elif values.nbytes * (self.size - 1) <= WHOLE_BYTES:
            self._add_whole(values)
        else:
            self._add_in_blocks(values)
        if is_on_gpu(array):
            array.set(values.reshape(array.shape))

    def _shift(self, distance: int, tag: int, values: np.ndarray) -> np.ndarray:
        return np.frombuffer(self._links.shift(distance, tag, values.view(np.uint8).data), np.int64)

    def _room(self, size: int) -> np.ndarray:
        if size > self._scratch.size:
            self._scratch = np.empty(size, np.int64)
        return self._scratch[:size]

    def _add_whole(self, values: np.ndarray) -> None:
        n, copies = values.size, self._room(self.size * values.size)
        copies[:n] = values
        for distance, count in self._steps:
            copies[distance * n : (distance + count) * n] = self._shift(-distance, n, copies[: count * n])
        copies.reshape(self.size, n).sum(axis=0, out=values)

    def _add_in_blocks(self, values: np.ndarray) -> None:
        """A worker sends less than twice the array, however many workers there are."""
        n, turned = values.size, self._room(values.size)
        edges = [(self.rank + block) * n // self.size for block in range(self.size + 1)]
        own = edges[0]
        turned[: n - own], turned[n - own :] = values[own:], values[:own]

        def blocks(first: int, count: int) -> np.ndarray:
            return turned[edges[first] - own : edges[first + count] - own]

        for distance, count in reversed(self._steps):
            blocks(0, count)[:] += self._shift(distance, n, blocks(distance, count))
        for distance, count in self._steps:
            blocks(distance, count)[:] = self._shift(-distance, n, blocks(0, count))
        values[own:], values[:own] = turned[: n - own], turned[n - own :]

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other fits off these workers. All take the locks in the order of the ranks: no deadlock."""
        lock, held = self._links.registry.turn, False
        try:
            for rank in range(self.size):
                while rank == self.rank and not (held := lock.acquire(timeout=CHECK_SECONDS)):
                    self._links.check()
                self.gather(None)
            yield
        finally:
            if held:
                lock.release()
