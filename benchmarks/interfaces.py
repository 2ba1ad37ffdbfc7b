"""Times the features that exist only on the estimators, beside XGBoost's and LightGBM's estimators."""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from fnmatch import fnmatch
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier, callback

from gpugbdt import GBDTClassifier

from .cases import MATCHED, Part, synthetic

ROUNDS = 40
SETTINGS: dict[str, Any] = MATCHED | {"n_estimators": ROUNDS}
ours: Any = functools.partial(GBDTClassifier, **SETTINGS, device="cpu")
xgboost: Any = functools.partial(XGBClassifier, **SETTINGS | {"min_child_samples": None}, verbosity=0)
lightgbm: Any = functools.partial(LGBMClassifier, **SETTINGS, num_leaves=64, verbose=-1)


def mean_error(y: np.ndarray, predicted: np.ndarray) -> float:
    return float(np.abs(y - predicted).mean())


def _cases(train: Part, test: Part, directory: str) -> dict[str, list[Callable[[], Any]]]:
    """For each feature, what gpugbdt, XGBoost and LightGBM do. Peers get dates as numbers."""
    X, y, watched = train.X, train.y, [(test.X, test.y)]
    fitted: list[Any] = [ours().fit(X, y), xgboost().fit(X, y), lightgbm().fit(X, y)]
    first, second, third = fitted
    frame = pd.DataFrame(X).add_prefix("x").astype("Float64").mask(X > 2)
    seconds = frame.assign(day=np.arange(len(y)) * 60.0)
    dated = seconds.assign(day=pd.to_datetime(seconds["day"], unit="s"))
    held, rounds = {"test_size": 0.1, "stratify": y}, range(1, ROUNDS + 1)

    def holding_out(model: Any, **options: Any) -> None:
        kept, other, kept_y, other_y = train_test_split(X, y, **held)
        model.fit(kept, kept_y, eval_set=[(other, other_y)], **options)

    return {
        "class_weight": [
            lambda: ours(class_weight={1: 3}).fit(X, y),
            lambda: xgboost(scale_pos_weight=3).fit(X, y),
            lambda: lightgbm(class_weight={1: 3}).fit(X, y),
        ],
        "error metric": [
            lambda: ours(eval_metric="error").fit(X, y, eval_set=watched),
            lambda: xgboost(eval_metric="error").fit(X, y, eval_set=watched, verbose=False),
            lambda: lightgbm(metric="binary_error").fit(X, y, eval_set=watched),
        ],
        "own metric and callback": [
            lambda: ours(eval_metric=mean_error, callbacks=[lambda state: None]).fit(X, y, eval_set=watched),
            lambda: xgboost(eval_metric=mean_error).fit(X, y, eval_set=watched, verbose=False),
            lambda: lightgbm(metric="None").fit(
                X, y, eval_set=watched, eval_metric=lambda y, p: ("own", mean_error(y, p), False)
            ),
        ],
        "validation_fraction": [
            lambda: ours(validation_fraction=0.1).fit(X, y),
            lambda: holding_out(xgboost(), verbose=False),
            lambda: holding_out(lightgbm()),
        ],
        "warm_start, both fits": [
            lambda: ours(warm_start=True).fit(X, y).set_params(n_estimators=2 * ROUNDS).fit(X, y),
            lambda: xgboost().fit(X, y, xgb_model=xgboost().fit(X, y)),
            lambda: lightgbm().fit(X, y, init_model=lightgbm().fit(X, y)),
        ],
        "nullable columns and a date": [
            lambda: ours().fit(dated, y),
            lambda: xgboost().fit(seconds, y),
            lambda: lightgbm().fit(seconds, y),
        ],
        "checkpoint every round": [
            lambda: ours(checkpoint=f"{directory}/ours", checkpoint_seconds=0).fit(X, y),
            lambda: xgboost(callbacks=[callback.TrainingCheckPoint(directory, interval=1)]).fit(X, y),
            lambda: lightgbm().fit(
                X, y, callbacks=[lambda state: state.model.save_model(f"{directory}/peer")]
            ),
        ],
        "staged_predict": [
            lambda: sum(first.staged_predict(X)),
            lambda: sum(second.predict(X, iteration_range=(0, n)) for n in rounds),
            lambda: sum(
                third.predict(X, start_iteration=n - 1, num_iteration=1, raw_score=True) for n in rounds
            ),
        ],
        "apply": [lambda: first.apply(X), lambda: second.apply(X), lambda: third.predict(X, pred_leaf=True)],
        "importances": [functools.partial(getattr, model, "feature_importances_") for model in fitted],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the features' names")
    patterns = parser.parse_args().patterns
    speed_ups: dict[str, list[str]] = {}
    directory = tempfile.TemporaryDirectory()
    for n_rows, repeats in ((10_000, 4), (200_000, 2)):
        for name, runs in _cases(*synthetic(n_rows, 28, "binary"), directory.name).items():
            if not any(fnmatch(name, pattern) for pattern in patterns):
                continue
            best = [np.inf] * len(runs)
            for place, run in list(enumerate(runs)) * repeats:
                start = time.perf_counter()
                run()
                best[place] = min(best[place], time.perf_counter() - start)
            speed_ups.setdefault(name, []).append(f"{min(best[1:]) / best[0]:.2f}x")
    print("| Feature | Small | Large |\n|---|---|---|")
    for name, cells in speed_ups.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
