"""The choice of GPUs, and the NCCL group against a stand-in for the library."""

import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from gpugbdt.collective.communicator import LOCAL_COMMUNICATOR, Communicator
from gpugbdt.collective.nccl import NcclCommunicator, NcclStartupError
from gpugbdt.dask import device_assignment
from gpugbdt.dask.device_assignment import GpuInventory, assign_gpus, can_use_nccl
from gpugbdt.dask.query_repartition import choose_owners

from ..processes import run_python

PATIENCE = 10


def offer(gpus, machine="one", nccl=True):
    return GpuInventory(dict(enumerate(gpus)), machine, nccl)


def test_each_worker_gets_a_gpu_of_its_own_while_they_last():
    assert assign_gpus([offer("abc")] * 4) == [0, 1, 2, 0]
    assert assign_gpus([offer("abc"), offer("bca"), offer("cab")]) == [0, 0, 0]
    assert assign_gpus([offer("ab"), offer("a"), offer("cd"), offer("cd")]) == [1, 0, 0, 1]


def test_when_nccl_is_used():
    assert can_use_nccl([offer("ab")] * 2, [0, 1], encrypted=True)
    assert not can_use_nccl([offer("a")] * 2, [0, 0], encrypted=False)
    assert not can_use_nccl([offer("a"), offer("b", nccl=False)], [0, 0], encrypted=False)
    apart = [offer("a"), offer("b", "another")]
    assert can_use_nccl(apart, [0, 0], encrypted=False) and not can_use_nccl(apart, [0, 0], encrypted=True)


def test_a_query_goes_to_the_worker_with_most_of_it():
    owners = choose_owners([(np.array([1, 5]), np.array([9, 2])), (np.array([5, 7]), np.array([3, 1]))])
    assert [each.tolist() for each in owners] == [[0, 1], [1, 1]]


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "suits"), [(b"NVIDIA A100", True), (b"NVIDIA A100 MIG 1g.5gb", False)])
def test_a_slice_of_a_gpu_does_without_nccl(monkeypatch, name, suits):
    from cupy.cuda import runtime

    properties = runtime.getDeviceProperties(0) | {"name": name}
    monkeypatch.setattr(runtime, "getDeviceProperties", lambda number: properties)
    monkeypatch.setattr(device_assignment, "has_nccl", lambda: True)
    assert device_assignment._list_gpus(0).nccl == suits


@pytest.fixture
def library(monkeypatch):
    """As in NCCL, a worker that leaves waits for its peers. These never come."""
    import cupy

    calls, leaving, ended = [], threading.Event(), threading.Event()

    class FakeCommunicator:
        def __init__(self, *arguments):
            calls.append((*arguments, os.environ.get("NCCL_RUNTIME_CONNECT")))

        def __getattr__(self, name):
            def call(*arguments):
                calls.append(name)
                if name in ("abort", "destroy"):
                    leaving.set()
                    ended.wait(PATIENCE)
                    calls.append("left")

            return call

    stand_in = types.SimpleNamespace(
        get_unique_id=lambda: b"name", NcclCommunicator=FakeCommunicator, NCCL_INT64=4, NCCL_SUM=0
    )
    stream = types.SimpleNamespace(ptr=0, done=True)
    monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", stand_in)
    monkeypatch.setitem(vars(cupy.cuda), "nccl", stand_in)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: stream)
    with mock.patch.dict(os.environ):
        os.environ.pop("NCCL_RUNTIME_CONNECT", None)
        yield types.SimpleNamespace(calls=calls, stream=stream, leaving=leaving)
    ended.set()


def failing_after(call, library):
    def check():
        if call in library.calls:
            raise ConnectionError

    return check


@pytest.mark.gpu
def test_nccl_is_aborted_once_when_a_peer_is_lost(library):
    import cupy

    with pytest.raises(ConnectionError):
        with NcclCommunicator(LOCAL_COMMUNICATOR, 0, failing_after("check_async_error", library)) as group:
            library.stream.done = False
            group.add(cupy.ones(3, np.int64))
    assert library.leaving.wait(PATIENCE)
    assert library.calls == [(1, b"name", 0, "0"), "allReduce", "allReduce", "check_async_error", "abort"]


@pytest.mark.gpu
def test_a_workers_own_error_does_not_wait_for_its_peers_to_abort(library):
    with pytest.raises(ZeroDivisionError), NcclCommunicator(LOCAL_COMMUNICATOR, 0):
        raise ZeroDivisionError
    assert library.leaving.wait(PATIENCE) and library.calls[-1] == "abort"


@pytest.mark.gpu
def test_a_peer_that_is_lost_at_the_very_end_is_not_waited_for(library):
    with (
        pytest.raises(ConnectionError),
        NcclCommunicator(LOCAL_COMMUNICATOR, 0, failing_after("destroy", library)),
    ):
        pass
    assert library.calls[-1] == "destroy"


class ThreadGroup(Communicator):
    """One of two workers that are threads of this process."""

    size = 2

    def __init__(self, rank, barrier, values):
        self.rank = rank
        self.barrier = barrier
        self.values = values

    def gather(self, value):
        self.values[self.rank] = value
        self.barrier.wait(PATIENCE)
        gathered = list(self.values)
        self.barrier.wait(PATIENCE)
        return gathered


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["unique id", "one worker", "hang", "wrong sum"])
def test_every_worker_learns_that_nccl_cannot_start(library, monkeypatch, fault):
    nccl = sys.modules["cupy.cuda.nccl"]
    released = threading.Event()

    def raise_system_error(*arguments):
        raise RuntimeError("NCCL_ERROR_SYSTEM_ERROR")

    def join_communicator(size, unique_id, rank):
        if fault == "one worker" and rank == 1:
            raise_system_error()
        released.wait(PATIENCE)
        raise_system_error()

    if fault == "unique id":
        nccl.get_unique_id = raise_system_error
    elif fault != "wrong sum":
        nccl.NcclCommunicator = join_communicator
    if fault == "hang":
        monkeypatch.setattr("gpugbdt.collective.nccl.STARTUP_TIMEOUT_SECONDS", 0.1)
    shared_state = threading.Barrier(2), [None, None]
    with ThreadPoolExecutor(2) as executor:
        futures = [
            executor.submit(NcclCommunicator, ThreadGroup(rank, *shared_state), 0) for rank in range(2)
        ]
        errors = [future.exception() for future in futures]
    released.set()
    expected = {"hang": "no connection", "wrong sum": "counted 1 workers"}.get(fault, "SYSTEM_ERROR")
    assert all(isinstance(error, NcclStartupError) and expected in str(error) for error in errors)


def test_the_nccl_group_imports_neither_dask_nor_cupy():
    code = "import sys, gpugbdt.collective.nccl; print({'dask', 'cupy'} & sys.modules.keys())"
    assert run_python(code, emulator=False) == "set()"
