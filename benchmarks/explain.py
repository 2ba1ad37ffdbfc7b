"""Times shap_values beside XGBoost's pred_contribs, on the same model and the same array."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from gpugbdt import GBDTRegressor
from gpugbdt.devices import Array, is_on_gpu, to_host
from gpugbdt.devices.cpu import count_threads

from .cases import MATCHED, synthetic
from .libraries import check_device

N_COLUMNS = 28
TRAINING_ROWS = 50_000
SECONDS = 0.04  # quicker calls are repeated for this long
ROWS = {"cpu": (1, 10, 1000, 50_000), "cuda": (100, 1000, 1_000_000)}
MOST_WORK = {"cpu": 1e8, "cuda": 4e9}  # rows times nodes, in one case
COLUMNS = (
    *("Depth", "Nodes", "Rows", "Rows on", "gpugbdt, ms", "XGBoost, ms"),
    *("Speed-up", "With its DMatrix ready", "Largest difference"),
)


def best_time(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        result = run()
        if is_on_gpu(result):
            result.device.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def peer_of(model: GBDTRegressor, device: str, n_threads: int) -> xgboost.Booster:
    with tempfile.TemporaryDirectory() as directory:
        model.export_xgboost(Path(directory) / "model.ubj")
        peer = xgboost.Booster(model_file=Path(directory) / "model.ubj")
    peer.set_param({"device": device, "nthread": n_threads})
    check_device(peer, device)
    return peer


def compare(model: GBDTRegressor, peer: xgboost.Booster, X: Array, n_threads: int) -> list[str]:
    """The first calls, which give the difference, also warm both up."""
    matrix = xgboost.DMatrix(X, nthread=n_threads)
    difference = np.abs(
        to_host(model.shap_values(X)[:1000]) - peer.predict(matrix, pred_contribs=True)[:1000]
    )
    ours = best_time(lambda: model.shap_values(X))
    ready = best_time(lambda: peer.predict(matrix, pred_contribs=True))
    theirs = ready + best_time(lambda: xgboost.DMatrix(X, nthread=n_threads))
    times = [f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.1f}x", f"{ready / ours:.1f}x"]
    return ["GPU" if is_on_gpu(X) else "host", *times, f"{difference.max():.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.explain", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--depths", type=int, nargs="+", default=[4, 6, 8, 10])
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows to explain")
    options = parser.parse_args()
    device, n_threads = options.device, count_threads(options.threads)
    modules: list[Any] = [np]
    if device == "cuda":
        import cupy

        modules.insert(0, cupy)
    train, test = synthetic(TRAINING_ROWS, N_COLUMNS, "regression", missing=0.02)
    print(f"XGBoost {xgboost.__version__}, {device}, {n_threads} thread(s), {options.trees} trees\n")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for depth in options.depths:
        settings: dict[str, Any] = MATCHED | {"max_depth": depth, "n_estimators": options.trees}
        model = GBDTRegressor(**settings, device=device, n_jobs=n_threads).fit(train.X, train.y)
        peer, n_nodes = peer_of(model, device, n_threads), len(model.model_.trees.nodes)
        counts = {max(int(options.scale * min(n, MOST_WORK[device] / n_nodes)), 1) for n in ROWS[device]}
        for n_rows in sorted(counts):
            for xp in modules:
                cells = compare(model, peer, xp.asarray(np.resize(test.X, (n_rows, N_COLUMNS))), n_threads)
                print(f"| {depth} | {n_nodes:,} | {n_rows:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
