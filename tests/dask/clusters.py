"""Collections whose partitions lie where a test wants them, and work for a group of workers."""

import itertools
import uuid

import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import get_worker

from gpugbdt.dask import from_local
from gpugbdt.dask.collectives import DaskCommunicator
from gpugbdt.dask.connections import PeerConnections, install
from gpugbdt.dask.tasks import gather_results, submit_to

from ..helpers import saved


def spread(client, values, cuts, homes=None):
    """Cuts the rows at these places. Partition i is made on the worker homes[i], and by default in turn."""
    addresses, edges = sorted(client.nthreads()), [0, *cuts, values.shape[0]]
    is_frame = hasattr(values, "iloc")
    blocks = [(values.iloc if is_frame else values)[a:b] for a, b in itertools.pairwise(edges)]
    futures = [
        submit_to(client, addresses[(homes[place] if homes else place) % len(addresses)], block.copy)
        for place, block in enumerate(blocks)
    ]
    if is_frame:
        return dd.from_delayed(futures, meta=values.iloc[:0], verify_meta=False).persist()
    return da.concatenate(
        [da.from_delayed(each, (np.nan, *values.shape[1:]), values.dtype) for each in futures]
    )


def assert_same_model(estimator, on_cluster, in_memory):
    """Each of the others is (X, y, fit's options). Returns the fitted Dask estimator."""
    model = from_local(estimator).fit(*on_cluster[:2], **on_cluster[2])
    assert saved(model) == saved(estimator.set_params(device="cpu").fit(*in_memory[:2], **in_memory[2]))
    return model


def _as_member(work, fit, addresses, rank):
    links = PeerConnections(get_worker(), fit, addresses, rank)
    try:
        return work(DaskCommunicator(links), links)
    finally:
        links.close()


def together(client, work, n_workers=None):
    """The results of ``work(group, links)`` on several workers."""
    addresses, fit = sorted(client.nthreads())[:n_workers], uuid.uuid4().hex
    client.run(install)
    futures = {
        address: submit_to(client, address, _as_member, work, fit, addresses, rank)
        for rank, address in enumerate(addresses)
    }
    return list(gather_results(client, futures).values())
