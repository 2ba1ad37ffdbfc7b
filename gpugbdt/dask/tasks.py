"""The client's side of work that is tied to particular workers."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Future, KilledWorker, get_client, get_worker, worker_client

from .connections import WorkerLostError

POLL_SECONDS = 0.25
CAUSE_SECONDS = 5.0  # to wait for the error that made the other workers stop
PAUSE_TIMEOUT_SECONDS = 5.0  # a worker that is spilling to disk resumes sooner
PRIORITY = 1000  # a fit holds up all its workers until the last has started


@contextmanager
def current_client() -> Iterator[Client]:
    try:
        get_worker()
    except ValueError:
        pass
    else:
        with worker_client() as client:  # gives up the task's thread, which the data may need
            yield client
        return
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "gpugbdt.dask needs a cluster. Make a distributed.Client first, or use gpugbdt's own estimators."
        ) from None
    if client.asynchronous:
        raise ValueError("gpugbdt.dask needs a synchronous Client. Call it from another thread.")
    yield client


def submit_to(client: Client, address: str, function: Callable[..., Any], *arguments: Any) -> Future:
    return client.submit(function, *arguments, workers=[address], pure=False, priority=PRIORITY)


def lost(addresses: list[str]) -> WorkerLostError:
    return WorkerLostError(
        f"Lost the worker(s) {', '.join(addresses)}. If one ran out of memory, its log says so."
    )


class _PauseTimer:
    """Dask starts no task on a worker whose memory is above its pause threshold, and reports nothing."""

    def __init__(self) -> None:
        self._deadline = float("inf")

    def check(self, blocking_addresses: list[str]) -> None:
        """Raises ``MemoryError`` once paused workers have blocked the work for the whole timeout."""
        if not blocking_addresses:
            self._deadline = float("inf")
            return
        self._deadline = min(self._deadline, time.monotonic() + PAUSE_TIMEOUT_SECONDS)
        if time.monotonic() > self._deadline:
            raise MemoryError(
                f"Dask has paused the worker(s) {', '.join(blocking_addresses)}, because their memory use"
                " exceeds distributed.worker.memory.pause (80% of memory_limit by default). Release data on"
                " the cluster, raise memory_limit or add workers."
            )


def _get_workers(client: Client) -> dict[str, dict[str, Any]]:
    return client.scheduler_info(n_workers=-1)["workers"]


def _is_idle(worker: dict[str, Any]) -> bool:
    task_counts = worker["metrics"].get("task_counts", {})
    return not task_counts.get("executing") and not task_counts.get("long-running")


def _list_paused_and_idle(workers: dict[str, dict[str, Any]]) -> list[str]:
    """A task that had started before the pause runs on."""
    return [
        address for address, worker in workers.items() if worker["status"] == "paused" and _is_idle(worker)
    ]


def wait_for_futures(client: Client, futures: Sequence[Future]) -> None:
    """Waits until all are done or one has failed. Raises ``MemoryError`` if paused workers stall them."""
    pause_timer = _PauseTimer()
    for future in futures:
        is_done = threading.Event()
        if not future.done():
            future.add_done_callback(lambda _, is_done=is_done: is_done.set())
        while not future.done() and not is_done.wait(POLL_SECONDS):
            if any(other.status == "error" for other in futures):
                return
            workers = _get_workers(client)
            can_progress = any(
                worker["status"] != "paused" and worker["metrics"].get("task_counts", {}).get("executing")
                for worker in workers.values()
            )
            pause_timer.check([] if can_progress else _list_paused_and_idle(workers))


def gather_results(client: Client, futures: dict[str, Future]) -> dict[str, Any]:
    """The result of each worker's task. On any failure, or Ctrl-C, it cancels them all.

    Dask itself would wait for ever for a lost worker to come back.
    """
    try:
        _watch(client, futures)
        return client.gather(futures)
    except BaseException:
        with suppress(Exception):  # the scheduler may be gone too
            client.cancel(list(futures.values()))
        raise


def _watch(client: Client, futures: dict[str, Future]) -> None:
    """Raises the first cause, and not the broken connections that follow from it."""
    consequence, deadline = None, float("inf")
    pause_timer = _PauseTimer()
    changed = threading.Event()  # each time that Dask's ``wait`` timed out, it would leak a task per future
    for future in futures.values():
        future.add_done_callback(lambda future: changed.set())
    while True:
        changed.wait(POLL_SECONDS)
        changed.clear()
        waiting = not all(future.done() for future in futures.values())
        for address, future in futures.items():
            if future.status not in ("error", "cancelled"):
                continue
            try:
                future.result()
            except WorkerLostError as error:
                consequence, deadline = consequence or error, min(deadline, time.monotonic() + CAUSE_SECONDS)
            except KilledWorker as error:
                raise lost([address]) from error
            except Exception as error:
                error.add_note(f"This happened on the worker {address}.")
                raise
        present = _get_workers(client)
        if missing := [address for address in futures if address not in present]:
            raise lost(missing)
        unfinished = {address: present[address] for address, future in futures.items() if not future.done()}
        pause_timer.check(_list_paused_and_idle(unfinished))
        if consequence and (not waiting or time.monotonic() > deadline):
            raise consequence
        if not waiting and all(future.status == "finished" for future in futures.values()):
            return
