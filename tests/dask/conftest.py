import pytest
from distributed import Client

from benchmarks.workers import local_cluster


@pytest.fixture(scope="package")
def cluster():
    with local_cluster(3) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(3, timeout=60)
        yield connected
