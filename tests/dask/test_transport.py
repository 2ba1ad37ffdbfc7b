"""Gathers and sums over real connections."""

import asyncio
import queue
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, Security
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.workers import local_cluster
from gpugbdt.dask.collectives import DaskCommunicator
from gpugbdt.dask.transport import CommTransport

from .clusters import together

SIZES = 0, 1, 7, 5000, 40_001, 1_500_000


def values_of(rank, size):
    return np.random.default_rng([rank, size]).integers(-(2**55), 2**55, size)


def exchange(group, links=None, sizes=SIZES):
    for size in sizes:
        array = values_of(group.rank, size)
        group.add(array)
        assert np.array_equal(array, sum(values_of(rank, size) for rank in range(group.size)))
    return group.gather({"rank": group.rank})


def everyone(size):
    return [[{"rank": rank} for rank in range(size)]] * size


class QueueLinks:
    """Stands in for the connections, so that a group can be larger than a test's cluster."""

    def __init__(self, rank, size, queues):
        self.rank, self.size, self.queues, self.bytes_sent = rank, size, queues, 0

    def open(self, peers):
        self.peers = peers

    def check(self):
        pass

    def shift(self, distance, tag, payload):
        target, source = (self.rank + distance) % self.size, (self.rank - distance) % self.size
        assert {target, source} <= self.peers
        self.bytes_sent += len(payload)
        self.queues[self.rank][target].put(bytes(payload))
        return self.queues[source][self.rank].get(timeout=30)


def in_threads(n_workers, sizes):
    queues = [[queue.SimpleQueue() for _ in range(n_workers)] for _ in range(n_workers)]
    links = [QueueLinks(rank, n_workers, queues) for rank in range(n_workers)]
    with ThreadPoolExecutor(n_workers) as pool:
        assert list(pool.map(lambda each: exchange(DaskCommunicator(each), sizes=sizes), links)) == everyone(
            n_workers
        )
    return links


@given(st.integers(1, 13), st.integers(0, 20_000))
def test_any_number_of_workers_agree(n_workers, size):
    in_threads(n_workers, [size])


def test_the_traffic_and_the_connections_of_a_worker_stay_small_in_a_large_group():
    for links in in_threads(64, [6400]):
        assert links.bytes_sent < 2 * 8 * 6400
        assert len(links.peers) == 11


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_processes(client, n_workers):
    assert together(client, exchange, n_workers) == everyone(n_workers)


def test_no_port_is_opened_and_no_connection_is_left(client):
    def listening(group=None, links=None):
        import psutil

        return sorted(
            tuple(each.laddr) for each in psutil.Process().net_connections() if each.status == "LISTEN"
        )

    assert sorted(together(client, listening)) == sorted(client.run(listening).values())
    deadline = time.monotonic() + 10
    while any(client.run(lambda dask_worker: len(dask_worker.extensions["gpugbdt"].callers)).values()):
        assert time.monotonic() < deadline


def test_workers_that_are_out_of_step_raise(client):
    with pytest.raises(RuntimeError, match="out of step"):
        together(client, lambda group, links: group.add(np.zeros(1 + group.rank, np.int64)), 2)


def test_a_peer_may_be_busy_for_longer_than_dasks_time_out(client):
    """The time-out is never under 11 s, so this reads it from the sockets."""

    def time_outs(group, links):
        return {
            (
                each.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT),
                each.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE),
            )
            for each in links._wires._sockets.values()
        }

    assert together(client, time_outs) == [{(0, 1)}] * 3


def test_a_long_wait_leaves_nothing_on_the_clients_loop(client, monkeypatch):
    async def count_tasks():
        return len(asyncio.all_tasks())

    def note_tasks(**options):
        counts.append(client.sync(count_tasks))
        return present

    counts, present = [], client.scheduler_info(n_workers=-1)
    monkeypatch.setattr("gpugbdt.dask.tasks.POLL_SECONDS", 0.002)
    monkeypatch.setattr(client, "scheduler_info", note_tasks)
    together(client, lambda group, links: time.sleep(0.5))
    assert len(counts) > 10 and max(counts) < counts[0] + 25


def test_the_way_of_protocols_that_have_no_socket(monkeypatch):
    monkeypatch.setattr("gpugbdt.dask.connections.SocketTransport", CommTransport)
    with local_cluster(3, processes=False, protocol="tcp://") as cluster, Client(cluster) as client:
        assert together(client, exchange) == everyone(3)


def test_an_encrypted_cluster_stays_encrypted(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "certificate.pem")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test".split()
    )
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    files = {
        f"tls_{role}_{kind}": path
        for role in ("client", "scheduler", "worker")
        for kind, path in (("key", key), ("cert", certificate))
    }
    security = Security(require_encryption=True, tls_ca_file=certificate, **files)

    def work(group, links):
        return exchange(group), {each.version()[:3] for each in links._wires._sockets.values()}

    with (
        local_cluster(3, processes=False, protocol="tls://", security=security) as cluster,
        Client(cluster) as client,
    ):
        assert together(client, work) == [(each, {"TLS"}) for each in everyone(3)]
