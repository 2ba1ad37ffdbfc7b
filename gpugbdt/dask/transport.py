"""Moves messages over connections that Dask has opened, from the training thread.

A round has many small exchanges, and every worker waits for each. Through the worker's event loop and Dask's
framing one takes ten times as long as on the bare socket, so TCP and TLS connections are taken off the loop.
Other protocols keep Dask's messages.
"""

import asyncio
import os
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from typing import Any

import numpy as np
from distributed.comm import Comm
from distributed.comm.tcp import TCP

CHECK_SECONDS = 0.05
SPIN_SECONDS = 0.01  # a worker that sleeps at every level makes a round a tenth slower
JOINED_BYTES = 1 << 14  # a smaller payload is copied behind its header, to leave in one packet
HEADER = struct.Struct("<qq")  # the tag, and the length of the payload
NOT_READY = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
give_way = getattr(os, "sched_yield", lambda: None)
Selector: Any = getattr(selectors, "PollSelector", selectors.SelectSelector)


class ConnectionLostError(Exception):
    """Its argument is the connection's ``id``. Dask pickles an error's causes, and a connection cannot be."""


class CommTransport:
    """Every wait calls ``check``, which raises if the fit is to stop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, check: Callable[[], None]) -> None:
        self._loop, self._check = loop, check

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """On the worker's event loop."""
        running = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            while not wait([running], CHECK_SECONDS).done:
                self._check()
            return running.result()
        finally:
            running.cancel()

    def adopt(self, comm: Comm) -> None:
        """Call it on the event loop, when nothing is on its way over the connection."""

    def send(self, comm: Comm, tag: int, payload: memoryview) -> None:
        self.run(self._guarded(comm, comm.write((tag, bytes(payload)))))

    def receive(self, comm: Comm) -> tuple[int, Any]:
        return self.run(self._guarded(comm, comm.read()))

    def swap(self, target: Comm, tag: int, payload: memoryview, source: Comm) -> tuple[int, Any]:
        """Sends and receives at once. What it returns is valid until the next call."""

        async def both() -> Any:
            writing = self._guarded(target, target.write((tag, bytes(payload))))
            return (await asyncio.gather(writing, self._guarded(source, source.read())))[1]

        return self.run(both())

    @staticmethod
    async def _guarded(comm: Comm, step: Any) -> Any:
        try:
            return await step
        except OSError as error:
            raise ConnectionLostError(id(comm)) from error

    async def close(self, comm: Comm) -> None:
        await comm.close()


class SocketTransport(CommTransport):
    def __init__(self, loop: asyncio.AbstractEventLoop, check: Callable[[], None]) -> None:
        super().__init__(loop, check)
        self._sockets: dict[Comm, Any] = {}
        self._header = memoryview(bytearray(HEADER.size))
        self._buffer = memoryview(b"")  # kept, since a worker's allocator gives freed pages back at once

    def adopt(self, comm: Comm) -> None:
        """The connection still owns the socket, with its keep-alive probes, and closes it."""
        assert isinstance(comm, TCP)
        if comm.stream is None or comm.stream.closed() or comm.stream.writing():
            raise ConnectionLostError(id(comm))
        self._sockets[comm] = comm.stream.socket
        comm.stream.io_loop.remove_handler(comm.stream.socket)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Dask has Linux drop a peer that leaves its buffer full for 30 s, as one that is still busy does.
            comm.stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)

    def send(self, comm: Comm, tag: int, payload: memoryview) -> None:
        self.swap(comm, tag, payload, None)

    def receive(self, comm: Comm) -> tuple[int, Any]:
        return self.swap(None, 0, memoryview(b""), comm)

    def swap(self, target: Any, tag: int, payload: memoryview, source: Any) -> tuple[int, Any]:
        header = HEADER.pack(tag, len(payload))
        outgoing: list[Any] = [header + payload] if len(payload) < JOINED_BYTES else [header, payload]
        outgoing, incoming = outgoing if target else [], [self._header] if source else []
        size = None
        while outgoing or incoming:
            moved = bool(outgoing) and self._move(target, "send", outgoing)
            moved |= bool(incoming) and self._move(source, "recv_into", incoming)
            if source and not incoming and size is None:
                tag, size = HEADER.unpack(self._header)
                if size > len(self._buffer):
                    self._buffer = np.empty(size, np.uint8).data
                incoming = [self._buffer[:size]] if size else []
            elif not moved:
                self._wait(target if outgoing else None, source if incoming else None)
        return tag, self._buffer[: size or 0]

    def _move(self, comm: Comm, method: str, buffers: list[Any]) -> bool:
        """Sends or fills as much of the first buffer as can be without waiting, and drops that much."""
        try:
            count = getattr(self._sockets[comm], method)(buffers[0])
        except NOT_READY:
            return False
        except (OSError, ValueError) as error:
            raise ConnectionLostError(id(comm)) from error
        if not count:
            raise ConnectionLostError(id(comm))
        buffers[:1] = [buffers[0][count:]] if count < len(buffers[0]) else []
        return True

    def _wait(self, target: Comm | None, source: Comm | None) -> None:
        with Selector() as selector:
            for comm in filter(None, {target, source}):
                events = selectors.EVENT_WRITE * (comm is target) | selectors.EVENT_READ * (comm is source)
                try:
                    selector.register(self._sockets[comm], events)
                except ValueError as error:  # the worker is closing
                    raise ConnectionLostError(id(comm)) from error
            deadline = time.perf_counter() + SPIN_SECONDS
            while time.perf_counter() < deadline:
                if selector.select(0):
                    return
                give_way()
            if not selector.select(CHECK_SECONDS):
                self._check()

    async def close(self, comm: Comm) -> None:
        comm.abort()  # what was sent is with the kernel, which still delivers it
