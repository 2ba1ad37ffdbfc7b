"""Times single trees and forests beside scikit-learn's, at each one's defaults and with the same threads."""

import argparse
import statistics
import time
from typing import Any

from sklearn import ensemble, tree

import gpugbdt
from gpugbdt.devices.cpu import count_threads

from .cases import synthetic

ENOUGH_SECONDS = 2.0
# The estimator, the kind of target, the rows and columns, and the parameters that both libraries get.
CASES: list[tuple[str, str, int, int, dict[str, Any]]] = [
    ("DecisionTreeClassifier", "binary", 150, 4, {}),
    ("DecisionTreeClassifier", "binary", 2000, 20, {}),
    ("DecisionTreeClassifier", "binary", 200_000, 28, {}),
    ("DecisionTreeClassifier", "multiclass", 50_000, 28, {"criterion": "entropy"}),
    ("DecisionTreeRegressor", "regression", 2000, 20, {}),
    ("DecisionTreeRegressor", "regression", 200_000, 28, {}),
    ("RandomForestClassifier", "binary", 150, 4, {}),
    ("RandomForestClassifier", "binary", 10_000, 28, {}),
    ("RandomForestClassifier", "binary", 100_000, 28, {"n_estimators": 50}),
    ("RandomForestClassifier", "multiclass", 100_000, 50, {"n_estimators": 30}),
    ("RandomForestClassifier", "binary", 1_000_000, 28, {"n_estimators": 6}),
    ("RandomForestRegressor", "regression", 5000, 20, {}),
    ("RandomForestRegressor", "regression", 100_000, 28, {"n_estimators": 16}),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.classic", description=__doc__)
    parser.add_argument("--threads", type=int, default=count_threads(None))
    threads = parser.parse_args().threads
    print(
        "| Estimator | Target | Shape | Settings | gpugbdt | scikit-learn | Speed-up |\n" + "|---" * 7 + "|"
    )
    for name, kind, n_rows, n_columns, options in CASES:
        train, test = synthetic(n_rows, n_columns, kind)
        forest = "Forest" in name
        peer = getattr(ensemble if forest else tree, name)(
            **options, **({"n_jobs": threads} if forest else {})
        )
        models = (
            getattr(gpugbdt, name)(**options, n_jobs=threads if forest else 1),
            peer.set_params(random_state=0),
        )
        models[0].fit(train.X[:60_000], train.y[:60_000])  # compiles the kernels
        times: list[list[float]] = [[], []]
        while sum(map(sum, times)) < ENOUGH_SECONDS:
            for model, own in zip(models, times, strict=True):
                start = time.perf_counter()
                model.fit(train.X, train.y)
                own.append(time.perf_counter() - start)
        seconds = list(map(statistics.median, times))
        cells = [
            f"{each:.3g} s, {model.score(test.X, test.y):.3f}"
            for each, model in zip(seconds, models, strict=True)
        ]
        settings = ", ".join(f"{key}={value}" for key, value in options.items())
        row = [name, kind, f"{n_rows:,} x {n_columns}", settings, *cells, f"{seconds[1] / seconds[0]:.1f}x"]
        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
