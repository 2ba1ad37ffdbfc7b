"""Sums over workers that each have a GPU of their own, by NCCL. It does not need Dask."""

import os
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Self

import numpy as np

from ..devices.arrays import is_on_gpu
from .communicator import Communicator

SPIN_SECONDS = 0.002  # most sums end sooner, and a sleep would be longer than they are
POLL_SECONDS = 0.0002
STARTUP_POLL_SECONDS = 0.02
STARTUP_TIMEOUT_SECONDS = 60.0


class NcclStartupError(RuntimeError):
    """NCCL could not connect the workers. Every worker raises it, so all can use another transport."""


def has_nccl() -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # CuPy warns when the library is absent
        from cupy.cuda import nccl
    return bool(nccl.available)


class NcclCommunicator(Communicator):
    """Leaves everything but the sums of GPU arrays to the ``host`` group.

    NCCL waits for ever for a peer that is gone, so every wait here calls ``check``, which must raise if so.
    """

    def __init__(self, host: Communicator, gpu: int, check: Callable[[], None] = lambda: None) -> None:
        import cupy
        from cupy.cuda import nccl

        self.rank, self.size, self.bytes_sent = host.rank, host.size, 0
        self._host, self._gpu, self._check, self._cuda, self._nccl = host, gpu, check, cupy.cuda, nccl
        # Or the first sum of each algorithm would connect to the peers, and block where nothing can check.
        os.environ.setdefault("NCCL_RUNTIME_CONNECT", "0")
        self._communicator: Any = None
        self._startup_cancelled = threading.Event()
        unique_id = self._share_unique_id()
        connecting = self._start(lambda: self._connect(unique_id))
        try:
            self._wait_for_all_workers(connecting)
        except BaseException:
            self._startup_cancelled.set()
            connecting.add_done_callback(lambda _: self._abort())
            raise

    def _share_unique_id(self) -> Any:
        unique_id = None
        failure = None
        if self.rank == 0:
            try:
                unique_id = self._nccl.get_unique_id()
            except Exception as error:  # a missing library, symbol or network interface has no one type
                failure = repr(error)
        unique_id, failure = self._host.gather((unique_id, failure))[0]
        if failure:
            raise NcclStartupError(failure)
        return unique_id

    def _connect(self, unique_id: Any) -> None:
        """Joins the communicator, and tests it with one sum, so that a fault shows before training."""
        import cupy

        def check_cancelled() -> None:
            if self._startup_cancelled.is_set():
                raise NcclStartupError("another worker failed")

        self._communicator = self._nccl.NcclCommunicator(self.size, unique_id, self.rank)
        ones = cupy.ones(1, np.int64)
        self._reduce(ones, check_cancelled)
        if int(ones[0]) != self.size:
            raise NcclStartupError(f"NCCL counted {int(ones[0])} workers instead of {self.size}")

    def _wait_for_all_workers(self, connecting: Future[None]) -> None:
        """The workers exchange their states, since one that failed leaves the others blocked inside NCCL."""
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while True:
            self._check()
            is_done = bool(wait([connecting], STARTUP_POLL_SECONDS).done)
            failure = None
            if is_done and connecting.exception():
                failure = repr(connecting.exception())
            elif not is_done and time.monotonic() > deadline:
                failure = f"no connection within {STARTUP_TIMEOUT_SECONDS:.0f} seconds"
            done_flags, failures = zip(*self._host.gather((is_done, failure)), strict=True)
            if any(failures):
                raise NcclStartupError(next(filter(None, failures)))
            if all(done_flags):
                return

    def _start(self, call: Callable[[], Any]) -> Future[Any]:
        """Joining and leaving wait for the peers and cannot be interrupted, so they get a thread."""
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                self._cuda.Device(self._gpu).use()
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="gpugbdt-nccl", daemon=True).start()
        return outcome

    def _result_of(self, outcome: Future[Any]) -> Any:
        while not wait([outcome], SPIN_SECONDS).done:
            self._check()
        return outcome.result()

    def _abort(self) -> None:
        """Does not wait: it may end only when the peers abort too, and they must first hear of the error."""
        communicator, self._communicator = self._communicator, None
        if communicator is not None:
            self._start(communicator.abort)

    def gather[Value](self, value: Value) -> list[Value]:
        return self._host.gather(value)

    def add(self, array: Any) -> None:
        """Waits for the sum: after an abort the array would hold a part of it, which nothing may read."""
        if not is_on_gpu(array) or not array.size:
            return self._host.add(array)
        self._reduce(array, self._check)

    def _reduce(self, array: Any, check: Callable[[], None]) -> None:
        stream, address = self._cuda.get_current_stream(), array.data.ptr
        try:
            check()
            self._communicator.allReduce(
                address, address, array.size, self._nccl.NCCL_INT64, self._nccl.NCCL_SUM, stream.ptr
            )
            start = time.perf_counter()
            while not stream.done:
                if time.perf_counter() - start > SPIN_SECONDS:
                    check()
                    self._communicator.check_async_error()
                    time.sleep(POLL_SECONDS)
        except BaseException:
            self._abort()  # ends the kernel, or any later wait for the GPU would hang
            raise
        self.bytes_sent += 2 * array.nbytes * (self.size - 1) // self.size  # as in a ring

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        if kind is None:
            self._result_of(self._start(self._communicator.destroy))
        else:
            self._abort()
