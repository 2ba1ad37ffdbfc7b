"""Connections between the workers of one fit.

They go to each worker's own port, through Dask's handshake and with its security settings. So nothing new
listens, and the cluster's protocol, encryption and firewall rules all hold.
"""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Status, Worker
from distributed.comm import Comm, connect

from .transport import CHECK_SECONDS, CommTransport, ConnectionLostError, SocketTransport

NAME = "gpugbdt"  # of the worker's extension and of its handler
ARRIVAL_SECONDS = 0.002
CLOSED_STATUSES = Status.closing, Status.closed, Status.failed


class WorkerLostError(RuntimeError):
    """A worker died, left the cluster or could not be reached during a fit."""


class ConnectionRegistry:
    """What a worker keeps between fits."""

    def __init__(self) -> None:
        self.turn = threading.Lock()  # held by the fit that is training
        self.callers: dict[tuple[str, int], Comm] = {}

    async def answer(self, comm: Comm, fit: str, rank: int) -> None:
        """Keeps a peer's call from Dask until it ends. It may come before this worker's task has started."""
        self.callers[fit, rank] = comm
        try:
            while not comm.closed():
                await asyncio.sleep(CHECK_SECONDS)
        finally:
            del self.callers[fit, rank]


def install(dask_worker: Worker) -> None:
    if NAME not in dask_worker.extensions:
        registry = dask_worker.extensions[NAME] = ConnectionRegistry()
        dask_worker.handlers[NAME] = registry.answer


class PeerConnections:
    """A worker's connections to its peers, for the length of one task."""

    def __init__(self, worker: Worker, fit: str, addresses: list[str], rank: int) -> None:
        if NAME not in worker.extensions:
            raise WorkerLostError(f"The worker {addresses[rank]} was restarted during the fit.")
        self.registry: ConnectionRegistry = worker.extensions[NAME]
        self.rank, self.size, self.bytes_sent = rank, len(addresses), 0
        self._worker, self._fit, self._addresses = worker, fit, addresses
        self._task = worker.state.tasks[worker.get_current_task()]
        sockets = all(address.startswith(("tcp:", "tls:")) for address in addresses)
        loop: Any = worker.loop
        self._wires = (SocketTransport if sockets else CommTransport)(loop.asyncio_loop, self.check)
        self._comms: dict[int, Comm] = {}

    def check(self) -> None:
        """Raises if the fit is to stop. A task is cancelled when its client gives up or goes away."""
        if self._task.state == "cancelled" or self._worker.status in CLOSED_STATUSES:
            raise WorkerLostError(f"The fit was stopped on the worker {self._addresses[self.rank]}.")

    def open(self, peers: set[int]) -> None:
        """The lower rank of each pair calls, and sends nothing more until the higher has greeted it."""
        lower, higher = [p for p in peers if p < self.rank], [p for p in peers if p > self.rank]
        with self._naming_the_lost():
            for peer in higher:
                self._wires.run(self._call(peer))
            for peer in lower:
                while (comm := self.registry.callers.get((self._fit, peer))) is None:
                    self.check()
                    time.sleep(ARRIVAL_SECONDS)
                self._comms[peer] = comm
                self._wires.run(self._accept(comm))
                self._wires.send(comm, 0, memoryview(b""))
            for peer in higher:
                self._wires.receive(self._comms[peer])

    async def _call(self, peer: int) -> None:
        try:
            comm = self._comms[peer] = await connect(self._addresses[peer], **self._worker.connection_args)
            await comm.write({"op": NAME, "fit": self._fit, "rank": self.rank, "reply": False})
        except OSError as error:
            raise WorkerLostError(f"The worker {self._addresses[peer]} cannot be reached: {error}") from error
        self._wires.adopt(comm)

    async def _accept(self, comm: Comm) -> None:
        self._wires.adopt(comm)

    @contextmanager
    def _naming_the_lost(self) -> Iterator[None]:
        try:
            yield
        except ConnectionLostError as error:
            address = self._addresses[{id(comm): peer for peer, comm in self._comms.items()}[error.args[0]]]
            raise WorkerLostError(f"The connection to the worker {address} broke during the fit.") from None

    def shift(self, distance: int, tag: int, payload: memoryview) -> Any:
        """Sends to the rank this far on, and returns what the rank as far back sent, until the next call."""
        target, source = (self.rank + distance) % self.size, (self.rank - distance) % self.size
        with self._naming_the_lost():
            received_tag, received = self._wires.swap(self._comms[target], tag, payload, self._comms[source])
        if received_tag != tag:
            raise RuntimeError(
                f"The workers {self._addresses[self.rank]} and {self._addresses[source]} are out of step."
                " Check that all have the same version of gpugbdt."
            )
        self.bytes_sent += len(payload)
        return received

    def close(self) -> None:
        """Peers that still expect something fail in their turn."""
        for comm in list(self._comms.values()):
            self._worker.loop.add_callback(self._wires.close, comm)
