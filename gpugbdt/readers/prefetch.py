"""Arrow works without the interpreter's lock, so blocks and columns are converted side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any


@contextmanager
def open_thread_pool(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose waiting tasks are dropped after an error."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """As ``map``. Unlike a pool's, it takes only as many items ahead as keep the threads busy."""
    coming: deque[Future[Result]] = deque()
    with open_thread_pool(n_threads) as pool:
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > n_threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Makes each item while the caller works on the one before."""
    with open_thread_pool(1) as pool:
        coming: Any = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
