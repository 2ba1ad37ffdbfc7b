"""Brings each query together on one worker, by moving just the rows of those that straddle workers."""

import operator

import numpy as np
from distributed import Client, Future

from ..data.targets import find_unique, one_column
from ..devices import Cpu, to_host
from .partitions import Part, PartitionsByWorker, companions_of, concatenate_partitions, take
from .tasks import gather_results, submit_to


def number_queries(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, and each row's place among them."""
    with Cpu() as cpu:
        values, places = find_unique(one_column(to_host(ids), "qid"), "qid", cpu)
    return values, places.astype(np.int64)


def _census(parts: list[Part]) -> tuple[np.ndarray, np.ndarray]:
    ids, places = number_queries(concatenate_partitions(parts, "qid"))
    return ids, np.bincount(places)


def choose_owners(censuses: list[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """For each worker's queries, the worker that has the most of its rows. Ties go round the workers."""
    ids, counts = map(np.concatenate, zip(*censuses, strict=True))
    sizes = [len(each) for each, _ in censuses]
    queries, workers = number_queries(ids)[1], np.repeat(np.arange(len(sizes)), sizes)
    order = np.lexsort(((workers - queries) % len(sizes), -counts, queries))
    owners = workers[order[np.diff(queries[order], prepend=-1) > 0]]
    return np.split(owners[queries], np.cumsum(sizes)[:-1])


def _some_rows(part: Part, places: np.ndarray) -> Part:
    rows: slice | np.ndarray = places
    if places[-1] - places[0] + 1 == len(places):  # as with sorted queries; a slice copies nothing
        rows = slice(int(places[0]), int(places[-1]) + 1)
    numbers = part["rows"][rows] if isinstance(rows, slice) else part["rows"].start + places
    pieces = {name: [concatenate_partitions([part], name)[rows]] for name in companions_of(part)}
    return pieces | {"X": take(part["X"], rows), "rows": numbers}


def _sort_out(parts: list[Part], owners: np.ndarray) -> dict[int, list[Part]]:
    """The rows by their new worker."""
    destinations = owners[number_queries(concatenate_partitions(parts, "qid"))[1]]
    ends = np.cumsum([len(part["rows"]) for part in parts])
    sorted_out: dict[int, list[Part]] = {}
    for part, bound in zip(parts, np.split(destinations, ends[:-1]), strict=True):
        for worker in np.flatnonzero(np.bincount(bound)).tolist():
            sorted_out.setdefault(worker, []).append(_some_rows(part, np.flatnonzero(bound == worker)))
    return sorted_out


def _in_order(bundles: list[list[Part]]) -> list[Part]:
    return sorted((part for bundle in bundles for part in bundle), key=lambda part: part["rows"][0])


def unite_queries(client: Client, holdings: PartitionsByWorker) -> dict[str, list[Part] | Future]:
    if len(holdings) == 1:
        return dict(holdings)
    addresses = list(holdings)
    censuses = gather_results(
        client, {each: submit_to(client, each, _census, holdings[each]) for each in addresses}
    )
    bundles: dict[str, list[list[Part] | Future]] = {}
    for address, owners in zip(addresses, choose_owners([censuses[each] for each in addresses]), strict=True):
        workers = np.unique(owners).tolist()
        if [addresses[worker] for worker in workers] == [address]:
            bundles.setdefault(address, []).append(holdings[address])
            continue
        sorted_out = submit_to(client, address, _sort_out, holdings[address], owners)
        for worker in workers:
            bundle = submit_to(client, address, operator.getitem, sorted_out, worker)
            bundles.setdefault(addresses[worker], []).append(bundle)
    united = {address: submit_to(client, address, _in_order, each) for address, each in bundles.items()}
    # Every worker that gives or takes rows must stay until they have all arrived.
    arrived = {each: submit_to(client, each, bool, united.get(each, [])) for each in addresses}
    gather_results(client, arrived)
    return dict(united)
