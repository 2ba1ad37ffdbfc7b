"""Compares each library's untuned model: its test loss, and the time to fit it."""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

from gpugbdt.devices.cpu import count_threads

from .cases import Case, Part, all_cases
from .libraries import loss_of
from .public_tables import public_cases

PEERS = ("xgboost", "lightgbm", "catboost")
KINDS = {"binary": "Classifier", "multiclass": "Classifier", "regression": "Regressor", "ranking": "Ranker"}


def _untuned(library: str, case: Case, train: Part, test: Part) -> tuple[float, float]:
    """The loss and the seconds. Only what the task needs is set."""
    module, kind, poisson = __import__(library), KINDS[case.task], case.changes.get("objective") == "poisson"
    X, X_test, threads = train.X, test.X, count_threads(None)
    options: dict[str, Any] = {}
    if library == "gpugbdt":
        model = getattr(module, f"GBDT{kind}")(device="cpu", **({"objective": "poisson"} if poisson else {}))
        options = {} if train.qid is None else {"qid": train.qid}
    elif library == "xgboost":
        objective = {"objective": "count:poisson"} if poisson else {}
        model = getattr(module, f"XGB{kind}")(enable_categorical=True, n_jobs=threads, **objective)
        options = {} if train.qid is None else {"qid": train.qid}
    elif library == "lightgbm":
        model = getattr(module, f"LGBM{kind}")(
            objective="poisson" if poisson else None, n_jobs=threads, verbose=-1
        )
        options = {} if train.qid is None else {"group": X.groupby(train.qid).size().to_numpy()}
    else:
        texts = list(X.select_dtypes("category").columns)
        X, X_test = (
            part.assign(**{name: part[name].astype(object).map(str) for name in texts})
            for part in (X, X_test)
        )
        objective = {"loss_function": "Poisson"} if poisson else {}
        model = getattr(module, f"CatBoost{kind}")(
            cat_features=texts, thread_count=threads, verbose=0, allow_writing_files=False, **objective
        )
        options = {} if train.qid is None else {"group_id": train.qid}
    start = time.perf_counter()
    model.fit(X, train.y, **options)
    seconds = time.perf_counter() - start
    predict = model.predict_proba if kind == "Classifier" else model.predict
    return loss_of(case.task, case.changes, test, predict(X_test)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.defaults", description=__doc__)
    parser.add_argument("cases", nargs="*", default=["real", "tuning", "held-out"], help="names or groups")
    parser.add_argument("--data", type=Path, help="the directory of the real tables")
    parser.add_argument("--keep", type=Path, help="a JSON file that keeps the peers' results between runs")
    options = parser.parse_args()
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    ratios: dict[str, list[tuple[float, float]]] = {}
    print(
        "| Table | Rows | gpugbdt | XGBoost | LightGBM | CatBoost | Over the best | Time over CatBoost's |\n"
        + "|---" * 8
        + "|"
    )
    for case in [*public_cases(), *(case for case in all_cases(False, options.data) if case.group == "real")]:
        if case.name not in options.cases and case.group not in options.cases:
            continue
        train, test = case.load()
        if case.name not in kept:
            kept[case.name] = [_untuned(library, case, train, test) for library in PEERS]
            if options.keep:
                options.keep.write_text(json.dumps(kept))
        _untuned("gpugbdt", case, test, test)  # loads the kernels
        (loss, seconds), peers = _untuned("gpugbdt", case, train, test), kept[case.name]
        ratio = loss / min(each[0] for each in peers), seconds / peers[-1][1]
        ratios.setdefault(case.group, []).append(ratio)
        losses = " | ".join(f"{value:.4g}" for value in (loss, *(each[0] for each in peers)))
        print(f"| {case.name} | {len(train.y):,} | {losses} | {ratio[0]:.3f} | {ratio[1]:.2f} |", flush=True)
    for group, pairs in ratios.items():
        loss, seconds = map(statistics.geometric_mean, zip(*pairs, strict=True))
        print(f"{group}: geometric means {loss:.3f}, {seconds:.2f}; longest {max(p[1] for p in pairs):.2f}")


if __name__ == "__main__":
    main()
