"""Times CPU fits from Parquet files and from batches, each in a new process, with their peak memory.

XGBoost reads the same files through its iterator input, into a QuantileDMatrix. Linux only.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import gpugbdt
from gpugbdt.devices.cpu import count_threads

from .cases import MATCHED, _signal
from .memory import _resident

N_COLUMNS = 28
FILE_ROWS = 1_000_000
BATCH_ROWS = 100_000
TEST_ROWS = 20_000

Predictor = Callable[[np.ndarray], np.ndarray]


def _part(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    X = random.standard_normal((N_COLUMNS, n_rows), np.float32).T
    return X, (2 * _signal(X, np.random.default_rng(0)) + random.logistic(size=n_rows) > 0).astype(np.int64)


def _files(directory: Path, n_rows: int) -> list[Path]:
    """Writes those that the directory lacks."""
    sizes = [min(FILE_ROWS, n_rows - start) for start in range(0, n_rows, FILE_ROWS)]
    paths = [directory / f"part-{number}-{size}.parquet" for number, size in enumerate(sizes)]
    for seed, (path, size) in enumerate(zip(paths, sizes, strict=True), 2):
        if not path.exists():
            X, y = _part(size, seed)
            table = pa.table({f"x{place}": column for place, column in enumerate(X.T)} | {"y": y})
            parquet.write_table(table, path.with_suffix(".part"), use_dictionary=["y"])
            path.with_suffix(".part").rename(path)
    return paths


def _arrays(table: Any) -> tuple[np.ndarray, np.ndarray]:
    *columns, y = (column.to_numpy() for column in table.columns)
    return np.array(columns).T, y


def _ours(way: str, paths: list[Path], rounds: int) -> Callable[[], Predictor]:
    model = gpugbdt.GBDTClassifier(device="cpu").set_params(**MATCHED | {"n_estimators": rounds})
    if way in ("memory", "batches"):
        X, y = _arrays(parquet.read_table(paths))
        X, cuts = np.ascontiguousarray(X), range(BATCH_ROWS, len(y), BATCH_ROWS)

    def run() -> Predictor:
        if way == "memory":
            data = gpugbdt.Dataset(X, y)
        elif way == "batches":
            data = gpugbdt.Dataset.from_batches(
                lambda: zip(np.split(X, cuts), np.split(y, cuts), strict=True)
            )
        else:
            data = gpugbdt.Dataset.from_parquet(
                paths, "y", cache_dir=paths[0].parent if way == "cache" else None
            )
        model.fit(data)
        return lambda X: model.predict_proba(X)[:, 1]

    return run


def _xgboost(paths: list[Path], rounds: int) -> Callable[[], Predictor]:
    import xgboost

    class Files(xgboost.DataIter):
        def reset(self) -> None:
            self._paths = iter(paths)

        def next(self, input_data: Callable[..., None]) -> bool:
            if path := next(self._paths, None):
                X, y = _arrays(parquet.read_table(path))
                input_data(data=X, label=y)
            return path is not None

    def run() -> Predictor:
        files, threads = Files(), count_threads(None)
        files.reset()
        rows = xgboost.QuantileDMatrix(files, max_bin=int(MATCHED["max_bin"]), nthread=threads)
        settings = {name: MATCHED[name] for name in MATCHED.keys() - {"n_estimators", "min_child_samples"}}
        settings_for_loss = {"objective": "binary:logistic", "nthread": threads}
        return xgboost.train(settings | settings_for_loss, rows, rounds).inplace_predict

    return run


def _measure(way: str, paths: list[Path], small: list[Path], rounds: int) -> tuple[float, int, float]:
    """The seconds, the whole process's peak memory, and the log loss on new rows."""
    for files, n_rounds in ((small, 2), (paths, rounds)):  # the first loads the kernels
        run = _xgboost(files, n_rounds) if way == "xgboost" else _ours(way, files, n_rounds)
        start = time.perf_counter()
        predict = run()
        seconds = time.perf_counter() - start
    X, y = _part(TEST_ROWS, 1)
    return seconds, _resident("VmHWM"), float(-np.log(np.abs(1 - y - predict(X))).mean())


def main(arguments: Sequence[str] | None = None) -> None:
    ways = ["memory", "batches", "parquet", "cache", "xgboost"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batches", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--ways", nargs="*", choices=ways, default=ways)
    parser.add_argument("--repeats", type=int, default=1, help="the best counts")
    parser.add_argument("--directory", type=Path, help="keeps the files, 113 bytes a row, for the next run")
    options = parser.parse_args(arguments)
    print("| Rows | Way | Seconds | Peak memory, GB | Log loss |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        directory = options.directory or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        for n_rows in options.rows:
            task = _files(directory, n_rows), _files(directory, min(n_rows, BATCH_ROWS)), options.rounds
            results: dict[str, list[tuple[float, int, float]]] = {way: [] for way in options.ways}
            for way in options.ways * options.repeats:
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    results[way].append(pool.apply(_measure, (way, *task)))
            for way, runs in results.items():
                seconds, peak, loss = min(runs)
                print(f"| {n_rows:,} | {way} | {seconds:.2f} | {peak / 1e9:.2f} | {loss:.4f} |", flush=True)


if __name__ == "__main__":
    main()
