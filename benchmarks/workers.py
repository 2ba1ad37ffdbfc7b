"""Times a fit on one and on two Dask workers of one thread each, beside XGBoost's Dask training.

The partitions are on the workers beforehand, and the time covers binning and training.
"""

import argparse
import logging
import time
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

from gpugbdt.dask import GBDTClassifier

from .cases import MATCHED, Part, synthetic

WARM_UP_ROWS = 200_000
Predictor = Callable[[np.ndarray], np.ndarray]


def local_cluster(n_workers: int, **options: Any) -> LocalCluster:
    """Of one-thread workers. Even without a dashboard, a scheduler would serve HTTP on every interface."""
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **options,
    )


def _spread(client: Client, values: np.ndarray, addresses: list[str], n_partitions: int) -> da.Array:
    blocks = []
    for place, block in enumerate(np.array_split(values, n_partitions)):
        [future] = client.scatter([block], workers=[addresses[place % len(addresses)]], hash=False)
        blocks.append(da.from_delayed(future, block.shape, block.dtype))
    array = da.concatenate(blocks).persist(workers=addresses)
    wait(array)
    return array


def _ours(client: Client, X: da.Array, y: da.Array, settings: dict[str, Any]) -> tuple[Predictor, str]:
    model = GBDTClassifier(**settings, device="cpu").fit(X, y)
    rows = " + ".join(f"{each.n_rows:,}" for each in model.workers_)
    return model.predict_proba, f"{rows} rows; {model.workers_[0].bytes_sent:,} bytes sent by a worker"


def _xgboost(client: Client, X: da.Array, y: da.Array, settings: dict[str, Any]) -> tuple[Predictor, str]:
    from xgboost import collective, dask

    parameters = settings | {"objective": "binary:logistic", "nthread": 1, "verbosity": 0}
    rounds, _ = parameters.pop("n_estimators"), parameters.pop("min_child_samples")
    data = dask.DaskQuantileDMatrix(client, X, y, max_bin=settings["max_bin"])
    tracker = collective.Config(tracker_host_ip="127.0.0.1")
    return dask.train(client, parameters, data, rounds, coll_cfg=tracker)["booster"].inplace_predict, ""


LIBRARIES = {"gpugbdt": _ours, "xgboost": _xgboost}


def _measure(options: argparse.Namespace, n_workers: int, train: Part, test: Part) -> dict[str, float]:
    settings = MATCHED | {"n_estimators": options.rounds, "max_depth": options.depth}
    best: dict[str, float] = {}
    with local_cluster(n_workers) as cluster, Client(cluster) as client:
        addresses = sorted(client.nthreads())
        small, whole = (
            [_spread(client, values[rows], addresses, options.partitions) for values in (train.X, train.y)]
            for rows in (slice(WARM_UP_ROWS), slice(None))
        )
        for library in options.libraries:
            LIBRARIES[library](client, small[0], small[1], settings | {"n_estimators": 2})
        for library in options.libraries * options.repeats:
            start = time.perf_counter()
            predict, note = LIBRARIES[library](client, whole[0], whole[1], settings)
            seconds = time.perf_counter() - start
            best[library] = min(best.get(library, seconds), seconds)
            loss = log_loss(test.y, predict(test.X))
            print(f"| {library} | {n_workers} | {seconds:.2f} | {loss:.4f} | {note} |", flush=True)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workers", description=__doc__)
    sizes = {"rows": 5_000_000, "columns": 28, "rounds": 100, "depth": 6, "partitions": 8, "repeats": 2}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    options = parser.parse_args()
    train, test = synthetic(options.rows, options.columns, "binary")
    print("| Library | Workers | Seconds | Test loss | |\n|---|---|---|---|---|")
    times = {n_workers: _measure(options, n_workers, train, test) for n_workers in options.workers}
    fewest, most = min(times), max(times)
    if ours := times[most].get("gpugbdt"):
        if fewest < most:
            print(f"{most} workers against {fewest}: {times[fewest]['gpugbdt'] / ours:.2f}x")
        if "xgboost" in times[most]:
            print(f"Against XGBoost on {most}: {times[most]['xgboost'] / ours:.2f}x")


if __name__ == "__main__":
    main()
