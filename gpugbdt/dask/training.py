"""One fit: a task on each worker that has rows, each of which runs the ordinary estimator."""

import uuid
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from distributed import Client, get_worker, secede
from distributed.protocol import pickle

from ..collective.communicator import Communicator
from ..collective.nccl import NcclCommunicator, NcclStartupError
from ..collective.row_shard import RowShard
from ..data.dataset import RANKING, Dataset
from ..data.input_adapter import InputAdapter
from ..data.target_columns import attach_target_names, get_target_names
from ..devices import is_on_gpu
from ..devices.selection import is_gpu_worth_opening, warn_about_fallback
from ..estimators.boosting import BoostedTrees
from ..training.workload import estimate_fit
from . import device_assignment
from .collectives import DaskCommunicator
from .connections import PeerConnections, install
from .partitions import Columns, Part, companions_of, concatenate_partitions, locate, runs_of, without_rows
from .query_repartition import unite_queries
from .tasks import gather_results, lost, submit_to


@dataclass(frozen=True)
class WorkerReport:
    """What one worker did in a fit."""

    address: str
    device: str
    transport: str  # "nccl" or "dask"
    n_rows: int  # of the training set
    bytes_sent: int


@dataclass
class _Fallbacks:
    """Why the workers used a slower device or transport. The client warns, since their logs go unread."""

    gpu_failure: str | None = None
    nccl_failure: str | None = None

    def warn(self) -> None:
        if self.gpu_failure:
            warn_about_fallback(self.gpu_failure)
        if self.nccl_failure:
            warnings.warn(
                f"NCCL could not start ({self.nccl_failure}), so the workers used Dask's connections."
                " The model is the same, but training is slower.",
                RuntimeWarning,
                stacklevel=2,
            )


class GpuMemoryError(MemoryError):
    """A worker's GPU has too little memory."""


def make_dataset(parts: list[Part]) -> Dataset:
    batches = [
        {"X": part["X"]} | {name: concatenate_partitions([part], name) for name in companions_of(part)}
        for part in parts
    ]
    for batch, part in zip(batches, parts, strict=True):
        batch["y"] = attach_target_names(batch["y"], get_target_names(part["y"][0]))
    return Dataset(**batches[0]) if len(batches) == 1 else Dataset.from_batches(lambda: batches)


def _placed(parts: list[Part], group: Communicator) -> Dataset:
    dataset = make_dataset(parts)
    dataset.row_shard = RowShard(group, *runs_of(parts))
    return dataset


def _prefers_gpu(estimator: BoostedTrees, parts: list[Part], n_jobs: int) -> bool:
    """Whether a GPU would train faster than the CPU on this worker's rows."""
    tables = [InputAdapter(part["X"]) for part in parts]
    if tables[0].gpu is not None:
        return True
    workload = estimate_fit(estimator.task, estimator, tables, concatenate_partitions(parts, "y"))
    return is_gpu_worth_opening(workload, n_jobs)


def _callbacks(given: Any, links: PeerConnections) -> Any:
    """The user's run on the first worker alone. All must have some or none, since they share the answer."""
    if links.size == 1:  # it exchanges nothing, and so would not notice that it is cancelled
        return [*(given or ()), lambda state: links.check()]
    return [lambda state: False] if given and links.rank else given


def _train(pickled: bytes, fit: str, addresses: list[str], rank: int, sets: list[list[Part]]) -> Any:
    worker = get_worker()
    secede()  # or two fits could each hold a thread that the other is waiting for
    with ExitStack() as stack:
        links = PeerConnections(worker, fit, addresses, rank)
        stack.callback(links.close)
        linked = DaskCommunicator(links)
        stack.enter_context(linked.turn())
        estimator, first = pickle.loads(pickled), sets[0][0]["X"]
        data_gpu = first.device.id if is_on_gpu(first) else None
        encrypted = worker.address.startswith(("tls:", "wss:"))
        n_jobs = estimator.n_jobs or -1
        n_jobs = n_jobs if n_jobs > 0 else max(worker.state.nthreads + 1 + n_jobs, 1)
        device_name = estimator.device
        if device_name == "auto" and not any(linked.gather(_prefers_gpu(estimator, sets[0], n_jobs))):
            device_name = "cpu"
        choice = device_assignment.choose_devices(linked, device_name, data_gpu, encrypted)
        fallbacks = _Fallbacks(gpu_failure=choice.gpu_failure)
        nccl = None
        if choice.gpu is not None and choice.nccl:
            try:
                nccl = stack.enter_context(NcclCommunicator(linked, choice.gpu, links.check))
            except NcclStartupError as error:
                fallbacks.nccl_failure = str(error)
        group = nccl or linked
        estimator.set_params(
            device="cpu" if choice.gpu is None else f"cuda:{choice.gpu}",
            n_jobs=n_jobs,
            verbose=estimator.verbose if rank == 0 else False,
            callbacks=_callbacks(estimator.callbacks, links),
        )
        data, *evaluations = (_placed(parts, group) for parts in sets)
        try:
            estimator.fit(data, eval_set=evaluations)
        except MemoryError as error:
            if choice.gpu is None:
                raise
            raise GpuMemoryError(*error.args) from None
    sent = links.bytes_sent + (nccl.bytes_sent if nccl else 0)
    report = WorkerReport(addresses[rank], estimator.device_, "nccl" if nccl else "dask", data.shape[0], sent)
    return report, pickle.dumps(estimator.set_params(callbacks=None)) if rank == 0 else None, fallbacks


def _run(
    client: Client, estimator: BoostedTrees, shares: dict[str, list[Any]]
) -> tuple[BoostedTrees, list[WorkerReport]]:
    addresses, fit = sorted(shares), uuid.uuid4().hex
    # As bytes, since Dask takes a dataclass apart and would lose what is not a field.
    pickled = pickle.dumps(estimator)
    for address, outcome in client.run(install, workers=addresses, on_error="return").items():
        if isinstance(outcome, Exception):
            raise lost([address]) if isinstance(outcome, OSError) else outcome
    futures = {
        address: submit_to(client, address, _train, pickled, fit, addresses, rank, shares[address])
        for rank, address in enumerate(addresses)
    }
    results = gather_results(client, futures)
    results[addresses[0]][2].warn()
    return pickle.loads(results[addresses[0]][1]), [results[address][0] for address in addresses]


def train(
    client: Client, estimator: BoostedTrees, sets: list[Columns]
) -> tuple[BoostedTrees, list[WorkerReport]]:
    """A fitted copy of an in-memory estimator. The first set is to train on, and the rest to evaluate."""
    located = locate(client, sets)
    spread: list[dict[str, Any]] = [
        unite_queries(client, holdings) if estimator.task == RANKING and "qid" in columns else holdings
        for holdings, columns in zip(located, sets, strict=True)
    ]
    addresses = {address for holdings in spread for address in holdings}
    shares: dict[str, list[Any]] = {address: [] for address in addresses}
    for holdings, original in zip(spread, located, strict=True):
        empty = None
        if addresses - holdings.keys():
            empty = [client.submit(without_rows, next(iter(original.values()))[0], pure=False)]
        for address in addresses:
            shares[address].append(holdings.get(address, empty))
    try:
        return _run(client, estimator, shares)
    except GpuMemoryError as error:
        if estimator.device != "auto":
            raise
        warn_about_fallback(str(error), key="memory")
    return _run(client, estimator.set_params(device="cpu"), shares)
