"""Times export beside XGBoost's own save and onnxmltools, and the ONNX files in ONNX Runtime."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxmltools
import onnxruntime
from onnxmltools.convert.common.data_types import FloatTensorType
from xgboost import XGBClassifier

from gpugbdt import GBDTClassifier

from .cases import synthetic

# Rows, kind of target, rounds and depth.
MODELS = {
    "small": (10_000, "binary", 100, 4),
    "large": (50_000, "binary", 500, 10),
    "ten classes": (20_000, "multiclass", 100, 6),
}
N_COLUMNS = 28
SECONDS = 1.0


def _best(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def _synced(path: Path) -> None:
    """Our files are on the disk when the call returns, so the peers' must be too."""
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


def _compare(name: str, directory: Path) -> None:
    """The peers are given the very same trees, by way of the exported file."""
    n_rows, kind, n_rounds, depth = MODELS[name]
    train, test = synthetic(n_rows, N_COLUMNS, kind)
    ours = GBDTClassifier(n_estimators=n_rounds, max_depth=depth, min_child_weight=1, device="cpu")
    ours.fit(train.X, train.y).export_xgboost(directory / "ours.ubj")
    theirs = XGBClassifier()
    theirs.load_model(directory / "ours.ubj")

    def save(file: str) -> None:
        theirs.save_model(directory / file)
        _synced(directory / file)

    def convert() -> None:
        types = [("X", FloatTensorType([None, N_COLUMNS]))]
        converted = onnxmltools.convert_xgboost(theirs, initial_types=types)
        (directory / "theirs.onnx").write_bytes(converted.SerializeToString())
        _synced(directory / "theirs.onnx")

    def report(task: str, own: Callable[[], Any], peer: Callable[[], Any]) -> None:
        first, second = _best(own), _best(peer)
        size = f"{name}, {len(ours.model_.trees.nodes):,} nodes"
        print(f"| {size} | {task} | {1e3 * first:.1f} | {1e3 * second:.1f} | {second / first:.1f}x |")

    report("UBJSON", lambda: ours.export_xgboost(directory / "ours.ubj"), lambda: save("theirs.ubj"))
    report("JSON", lambda: ours.export_xgboost(directory / "ours.json"), lambda: save("theirs.json"))
    report("ONNX", lambda: ours.export_onnx(directory / "ours.onnx"), convert)
    own, peer = (onnxruntime.InferenceSession(directory / file) for file in ("ours.onnx", "theirs.onnx"))
    narrow, wide = test.X[:5000], test.X[:5000].astype(np.float64)
    for found in (theirs.predict_proba(narrow), own.run(None, {"X": wide})[1]):
        np.testing.assert_allclose(found, ours.predict_proba(narrow), atol=1e-4)
    report("ONNX Runtime", lambda: own.run(None, {"X": wide}), lambda: peer.run(None, {"X": narrow}))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.export", description=__doc__)
    parser.add_argument("--model", choices=list(MODELS), action="append")
    print("| Model | Task | gpugbdt, ms | Peer, ms | Speed-up |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name in parser.parse_args().model or MODELS:
            _compare(name, Path(directory))


if __name__ == "__main__":
    main()
