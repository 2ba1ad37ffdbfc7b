"""Times fits from pandas, Polars and Arrow frames, beside the same values as an array and the peers."""

import argparse
import functools
import time
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from .cases import synthetic
from .interfaces import lightgbm, ours, xgboost

SHAPES = {"small": (3000, 17), "tall": (600_000, 23), "wide": (6000, 700)}
KINDS = "numeric", "nullable", "categorical", "text"
LEVELS = np.array([f"level {number:02}" for number in range(40)])
SECONDS = 1.0  # for the repeats of each fit


def tables(n_rows: int, n_columns: int, kind: str) -> tuple[dict[str, Any], list[int], np.ndarray]:
    """Each container of one table, its categories' places, and y. Every third column is of the kind."""
    train = synthetic(n_rows, n_columns, "binary")[0]
    X, places = train.X.astype(np.float64), [] if kind == "numeric" else list(range(0, n_columns, 3))
    X[:, places] = np.floor(8 * X[:, places] + 20).clip(0, len(LEVELS) - 1)
    columns = {f"x{place}": pa.array(X[:, place]) for place in range(n_columns)}
    for place in places:
        codes = pa.array(X[:, place].astype(np.int32), mask=X[:, place] == 9)
        levels = pa.DictionaryArray.from_arrays(codes, LEVELS)
        X[X[:, place] == 9, place] = np.nan
        columns[f"x{place}"] = {"nullable": codes, "categorical": levels, "text": levels.cast(pa.string())}[
            kind
        ]
    arrow = pa.table(columns)
    frames = {"pandas": arrow.to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get)}
    frames |= {"Polars": pl.from_arrow(arrow), "Arrow": arrow}
    return {"array": X} | frames, [] if kind == "nullable" else places, train.y


def _peer_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """The peers take no text, so their time includes making categories of it."""
    text = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O" and dtype != "category"]
    return frame.astype(dict.fromkeys(text, "category")) if text else frame


def _best_times(runs: Mapping[str, Callable[[], Any]], seconds: float) -> dict[str, float]:
    best, start = dict.fromkeys(runs, np.inf), time.perf_counter()
    while time.perf_counter() - start < seconds:
        for name, run in runs.items():
            before = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - before)
    return best


def _fit(make: Any, X: Any, y: np.ndarray) -> None:
    make().fit(X if make.func is ours.func else _peer_frame(X), y)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.frames", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of names such as 'tall-text'")
    patterns = parser.parse_args().patterns
    print("| Table | Array, s | pandas | Polars | Arrow | Faster peer, from pandas |\n" + "|---" * 6 + "|")
    for name in (f"{shape}-{kind}" for shape in SHAPES for kind in KINDS):
        if any(fnmatch(name, pattern) for pattern in patterns):
            shape, kind = name.split("-")
            containers, places, y = tables(*SHAPES[shape], kind)
            make = functools.partial(ours, categorical_features=places or None)
            for X in containers.values():
                make(n_estimators=1).fit(X[:1000], y[:1000])
            runs = {key: functools.partial(_fit, make, X, y) for key, X in containers.items()}
            peers = {"XGBoost": functools.partial(xgboost, enable_categorical=True), "LightGBM": lightgbm}
            others = {
                key: functools.partial(_fit, peer, containers["pandas"], y) for key, peer in peers.items()
            }
            array, *frames = _best_times(runs, 1.5 * SECONDS * len(runs)).values()
            peer = min(_best_times(others, SECONDS * len(others)).values())
            cells = " | ".join(f"{each / array:.2f}x" for each in (*frames, peer))
            print(f"| {name} | {array:.3f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
