"""Times prediction beside XGBoost's ``inplace_predict``, CatBoost for one row, and scikit-learn's forests."""

import argparse
import functools
import importlib.util
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy import sparse
from sklearn import ensemble, tree

import gpugbdt

from .cases import MATCHED, _sparse, synthetic
from .libraries import check_device

Runs = list[Callable[[], Any]]  # gpugbdt's, and then the peers'
Line = tuple[str, str, Runs]  # the case and the input
SECONDS = 0.08  # for the repeats of a measurement


@dataclass
class Case:
    name: str
    depth: int
    rounds: int = 100
    kind: str = "binary"
    n_columns: int = 28
    missing: float = 0
    categories: int = 0  # columns
    n_rows: int = 100_000  # to train on
    share: float = 1  # of the cells that are not zero


CASES = [
    Case("depth-4", 4, 300),
    Case("depth-6", 6),
    Case("depth-8", 8, 200, "regression", 40),
    Case("depth-10", 10, 100, "regression"),
    Case("missing", 7, n_columns=60, missing=0.5, n_rows=50_000),
    Case("categories", 6, n_columns=16, categories=6),
    Case("multiclass", 6, 30, "multiclass", 50, n_rows=30_000),
    Case("wide", 6, n_columns=800, n_rows=5000),
    Case("sparse", 6, n_columns=2000, n_rows=20_000, share=0.01),
]


def _table(case: Case) -> tuple[Any, np.ndarray]:
    if case.share < 1:
        train = _sparse(case.n_rows, case.n_columns, case.share)[0]
        return train.X, train.y
    train = synthetic(case.n_rows, case.n_columns, case.kind, case.missing)[0]
    if not case.categories:
        return train.X, train.y
    frame, random = pd.DataFrame(train.X).add_prefix("x"), np.random.default_rng(0)
    for name, count in zip(frame.columns[: case.categories], (4, 7, 12, 30, 60, 150), strict=False):
        codes = random.permutation(count)[pd.qcut(frame[name], count, labels=False)]
        frame[name] = pd.Categorical.from_codes(codes, [f"level {code:03}" for code in range(count)])
    return frame, train.y


def _models(case: Case, X: Any, y: np.ndarray, device: str, threads: int) -> tuple[Callable[..., Any], Any]:
    """Our method, and XGBoost's for the very same trees."""
    kind: Any = gpugbdt.GBDTRegressor if case.kind == "regression" else gpugbdt.GBDTClassifier
    settings = MATCHED | {"n_estimators": case.rounds, "max_depth": case.depth}
    model = kind(**settings, device=device, n_jobs=threads).fit(X, y)
    with tempfile.TemporaryDirectory() as directory:
        model.export_xgboost(f"{directory}/model.ubj")
        booster = xgboost.Booster(model_file=f"{directory}/model.ubj")
    booster.set_param({"device": device, "nthread": threads})
    predict = getattr(model, "predict_proba", model.predict)
    sample = X[:1000].toarray() if sparse.issparse(X) else X[:1000]
    ours, theirs = predict(sample), booster.inplace_predict(sample)
    np.testing.assert_allclose(theirs, ours[:, 1] if case.kind == "binary" else ours, atol=1e-3)
    check_device(booster, device)
    return predict, booster.inplace_predict


def _rows(X: Any, n_rows: int) -> Any:
    places = np.arange(n_rows) % X.shape[0]
    return X.take(places) if isinstance(X, pd.DataFrame) else X[places]


def _batches(X: Any, device: str) -> Iterator[tuple[str, Any]]:
    large = (1 << 25 if device == "cuda" else 1 << 22) // X.shape[1] // 1000 * 1000
    table = _rows(X, large)
    if isinstance(X, pd.DataFrame):
        yield from ((f"{n_rows:,} rows, frame", table.iloc[:n_rows]) for n_rows in (1000, large))
    elif sparse.issparse(X):
        yield from ((f"{n_rows:,} rows, CSR", _rows(X, n_rows)) for n_rows in (100, 50_000))
    elif device == "cuda":
        import cupy

        yield f"{large // 2:,} rows, NumPy", table[: large // 2]
        resident = cupy.asarray(table)
        yield from ((f"{n_rows:,} rows, CuPy", resident[:n_rows]) for n_rows in (10_000, large))
        yield f"{large:,} rows, CuPy float64", resident.astype(np.float64)
    else:
        yield from ((f"{n_rows:,} rows", table[:n_rows]) for n_rows in (100, 2000, large))
        yield f"{large:,} rows, float64", table.astype(np.float64)
        yield f"{large:,} rows, frame", pd.DataFrame(table)


def _single_rows(case: Case, X: Any, y: np.ndarray, ours: Any, theirs: Any, threads: int) -> Iterator[Line]:
    """CatBoost has as many trees of the same depth. A peer that takes no list or dict gets the nearest."""
    is_frame = isinstance(X, pd.DataFrame)
    frame = X[:1] if is_frame else pd.DataFrame(X[:1])
    values = frame.to_numpy(object)[0].tolist()
    plain = frame if is_frame else [values]
    forms = {} if is_frame else {"array": [X[:1]] * 3}
    forms |= {
        "frame": [frame, frame, frame],
        "list": [values, plain, values],
        "dict": [dict(zip(frame.columns, values, strict=True)), plain, values],
    }
    methods = [ours, theirs]
    if importlib.util.find_spec("catboost"):
        catboost = importlib.import_module("catboost")
        kind = catboost.CatBoostRegressor if case.kind == "regression" else catboost.CatBoostClassifier
        model = kind(iterations=case.rounds, depth=case.depth, border_count=32, allow_writing_files=False)
        model.fit(X[:1000], y[:1000], cat_features=list(range(case.categories)), verbose=False)
        methods.append(
            functools.partial(getattr(model, "predict_proba", model.predict), thread_count=threads)
        )
    for name, rows in forms.items():
        yield case.name, name, list(map(functools.partial, methods, rows))


def _classic(threads: int) -> Iterator[Line]:
    forest: dict[str, Any] = {"n_estimators": 30, "n_jobs": threads}
    pairs: list[tuple[str, str, Any, Any]] = [
        ("tree", "binary", gpugbdt.DecisionTreeClassifier(n_jobs=threads), tree.DecisionTreeClassifier()),
        (
            "forest",
            "multiclass",
            gpugbdt.RandomForestClassifier(**forest),
            ensemble.RandomForestClassifier(**forest),
        ),
    ]
    forest["max_features"] = 0.3
    ours = gpugbdt.RandomForestRegressor(n_estimators=30, n_jobs=threads, colsample_bynode=0.3)
    pairs.append(("regression-forest", "regression", ours, ensemble.RandomForestRegressor(**forest)))
    for name, kind, *models in pairs:
        train, test = synthetic(20_000, 20, kind)
        methods = [getattr(m.fit(train.X, train.y), "predict_proba", m.predict) for m in models]
        for n_rows in (1, 1000, 100_000):
            yield (
                name,
                f"{n_rows:,} rows",
                [functools.partial(each, _rows(test.X, n_rows)) for each in methods],
            )


def _best_time(run: Callable[[], Any], wait: Callable[[], Any]) -> float:
    """Of calls in a row, after one that is not timed. Taking turns would race a peer's spinning threads."""
    run()
    wait()
    times: list[float] = []
    while len(times) < 2 or (sum(times) < SECONDS and len(times) < 1000):
        start = time.perf_counter()
        run()
        wait()
        times.append(time.perf_counter() - start)
    return min(times)


def _report(title: str, peers: list[str], lines: Iterable[Line], wait: Callable[[], Any]) -> None:
    print(f"\n{title}: gpugbdt's time, and the others' as multiples of it.\n")
    print(f"| Case | Input | Microseconds | {' | '.join(peers)} |\n{'|---' * (3 + len(peers))}|")
    ratios = []
    for case, name, runs in lines:
        ours, *others = (_best_time(run, wait) for run in runs)
        ratios.append([other / ours for other in others])
        cells = " | ".join(f"{ratio:.1f}" for ratio in ratios[-1])
        print(f"| {case} | {name} | {1e6 * ours:,.0f} | {cells} |", flush=True)
    summaries: dict[str, Any] = {"Geometric mean": statistics.geometric_mean, "Least": min}
    for name, summary in summaries.items():
        print(f"| {name} | | | {' | '.join(f'{summary(each):.1f}' for each in zip(*ratios, strict=True))} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.predict", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the cases' names, or 'classic'")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=-1)
    options = parser.parse_args()
    on_gpu, threads = options.device == "cuda", options.threads
    warnings.filterwarnings("ignore", "(?s).*mismatched devices")  # XGBoost's GPU, given a host array
    wait = importlib.import_module("cupy").cuda.runtime.deviceSynchronize if on_gpu else lambda: None
    single_rows: list[Line] = []

    def is_wanted(name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in options.patterns)

    def batches(cases: list[Case]) -> Iterator[Line]:
        for case in cases:
            X, y = _table(case)
            ours, theirs = _models(case, X, y, options.device, threads)
            if not on_gpu and case.share == 1:
                single_rows.extend(_single_rows(case, X, y, ours, theirs, threads))
            for name, batch in _batches(X, options.device):
                yield case.name, name, [functools.partial(each, batch) for each in (ours, theirs)]

    if cases := [case for case in CASES if is_wanted(case.name) and (case.share == 1 or not on_gpu)]:
        _report("Batches", ["XGBoost"], batches(cases), wait)
    if single_rows:
        _report("One row", ["XGBoost", "CatBoost"][: len(single_rows[0][2]) - 1], single_rows, wait)
    if is_wanted("classic") and not on_gpu:
        _report("Classic trees", ["scikit-learn"], _classic(threads), wait)


if __name__ == "__main__":
    main()
