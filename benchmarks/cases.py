"""The registry of cases. Synthetic tables are seeded, and mix smooth effects, interactions and noise."""

import fnmatch
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

MATCHED = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_depth": 6,
    "max_bin": 255,
    "reg_lambda": 1.0,
    "min_child_weight": 1.0,
    "min_child_samples": 1,
    "subsample": 1.0,
    "colsample_bynode": 1.0,
}
TEST_ROWS = 20_000
QUERY_ROWS = 100


@dataclass
class Part:
    X: Any
    y: np.ndarray
    qid: np.ndarray | None = None


@dataclass
class Case:
    name: str
    group: str  # "core", "real", "shape" or "feature"
    task: str  # "binary", "multiclass", "regression" or "ranking"
    load: Callable[[], tuple[Part, Part]]  # to train and to test on
    changes: dict[str, Any] = field(default_factory=dict)
    # Or "evaluate", which passes the test rows as eval_set, "weighted", "cv", "reuse", or "streamed", which
    # leaves the bins in the host's memory.
    mode: str = "fit"

    @property
    def parameters(self) -> dict[str, Any]:
        return MATCHED | self.changes

    def matches(self, patterns: list[str]) -> bool:
        return any(pattern == self.group or fnmatch.fnmatch(self.name, pattern) for pattern in patterns)


def _signal(X: np.ndarray, random: np.random.Generator) -> np.ndarray:
    total = np.zeros(len(X), np.float32)
    for weight in 1 / np.sqrt(np.arange(1, 13)):
        a, b, c = (X[:, column] for column in random.integers(X.shape[1], size=3))
        total += weight * (np.sin(2 * a + random.normal()) + 0.5 * b * (c > random.normal()))
    return total


def _target(kind: str, X: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if kind == "multiclass":
        return np.argmax([2 * _signal(X, random) + random.gumbel(size=len(X)) for _ in range(10)], axis=0)
    if kind == "outputs":
        return np.column_stack([_target("regression", X, random) for _ in range(4)])
    signal = _signal(X, random)
    signal -= signal.mean()
    if kind == "binary":
        return (2 * signal + random.logistic(size=len(X)) > 0).astype(np.int64)
    if kind == "counts":
        return random.poisson(np.exp(0.5 * signal)).astype(np.float64)
    if kind == "positive":
        return random.gamma(4, np.exp(0.5 * signal) / 4)
    noisy = signal + 0.5 * random.standard_t(5, len(X))
    return np.digitize(noisy, [0, 1, 2, 3]) if kind == "grades" else noisy


def _split(X: Any, y: np.ndarray, ranked: bool = False) -> tuple[Part, Part]:
    qid = np.arange(len(y)) // QUERY_ROWS
    train, test = (
        Part(X[s], y[s], qid[s] if ranked else None) for s in (np.s_[TEST_ROWS:], np.s_[:TEST_ROWS])
    )
    return train, test


def synthetic(
    n_rows: int, n_columns: int, kind: str, missing: float = 0, levels: int = 0
) -> tuple[Part, Part]:
    random = np.random.default_rng(n_rows + n_columns)
    X = random.standard_normal((n_rows + TEST_ROWS, n_columns), np.float32)
    if levels:
        X = np.clip(np.floor(X), -levels // 2, levels // 2 - 1)
    y = _target(kind, X, random)
    if missing:
        X[random.random(X.shape, np.float32) < missing] = np.nan
    return _split(X, y, kind == "grades")


def _sparse(n_rows: int, n_columns: int, share: float) -> tuple[Part, Part]:
    random = np.random.default_rng(n_rows)
    X = sparse.random_array(
        (n_rows + TEST_ROWS, n_columns), density=share, format="csr", dtype=np.float32, rng=random
    )
    signal = X @ (random.normal(size=n_columns) * 30 / np.sqrt(np.arange(1, n_columns + 1)))
    return _split(sparse.csr_matrix(X), (signal + random.logistic(size=len(signal)) > 0).astype(np.int64))


def _shaped(n_rows: int, n_columns: int, kind: str, form: str) -> tuple[Part, Part]:
    """A synthetic table whose columns are changed after the target was drawn from them."""
    import pandas as pd

    parts = synthetic(n_rows, n_columns, kind)
    for part in parts:
        if form == "skewed":  # most rows share a few bins
            part.X = np.where(part.X > 1, np.exp(part.X), np.rint(part.X).clip(0))
        elif form == "flags":
            part.X = (part.X > 1.2).astype(np.float32)
        elif form == "frame":
            part.X = pd.DataFrame(part.X.astype(np.float64)).add_prefix("column ")
        elif form == "categories":
            part.X = pd.DataFrame(part.X).add_prefix("column ")
            for place, name in enumerate(part.X.columns[::2]):
                n_levels = (5, 40, 200, 3000)[place % 4]
                codes = ((part.X[name].to_numpy() + 3) * n_levels / 6).astype(int).clip(0, n_levels - 1)
                part.X[name] = pd.Categorical.from_codes(codes * 7919 % n_levels, range(n_levels))
    return parts


def _real(path: Path) -> tuple[Part, Part]:
    import pandas as pd

    table = pd.read_parquet(path)
    train, test = (
        Part(
            part.drop(columns=["target", "is_test", "query"], errors="ignore"),
            part["target"].to_numpy(),
            part["query"].to_numpy() if "query" in part else None,
        )
        for part in (table[~table["is_test"]], table[table["is_test"]])
    )
    return train, test


REAL_TASKS = {
    "adult": "binary",
    "bank": "binary",
    "letter": "multiclass",
    "california": "regression",
    "flights": "regression",
    "randhie": "regression",
    "ltr": "ranking",
}
TASK_OF_KIND = {"binary": "binary", "multiclass": "multiclass", "grades": "ranking"}

# Each is run small and large: the kind of target, the changes to the parameters, and the mode.
FEATURES: dict[str, tuple[str, dict[str, Any], str]] = {
    "absolute": ("regression", {"objective": "absolute_error"}, "fit"),
    "huber": ("regression", {"objective": "huber", "huber_delta": 1.0}, "fit"),
    "quantile": ("regression", {"objective": "quantile", "quantile_alpha": 0.9}, "fit"),
    "poisson": ("counts", {"objective": "poisson"}, "fit"),
    "gamma": ("positive", {"objective": "gamma"}, "fit"),
    "tweedie": ("counts", {"objective": "tweedie"}, "fit"),
    "outputs": ("outputs", {"n_estimators": 30}, "fit"),
    "ranking": ("grades", {}, "fit"),
    "custom": ("regression", {"objective": lambda y, margin: (margin - y, np.ones_like(margin))}, "fit"),
    "loss-metric": ("binary", {"early_stopping_rounds": 100}, "evaluate"),
    "auc": ("binary", {"eval_metric": "auc"}, "evaluate"),
    "ndcg": ("grades", {}, "evaluate"),
    "weights": ("binary", {}, "weighted"),
    "row-sample": ("binary", {"subsample": 0.5}, "fit"),
    "column-sample": ("binary", {"colsample_bytree": 0.5, "colsample_bynode": 0.5}, "fit"),
    "monotone": ("regression", {"monotone_constraints": (1, -1) * 4 + (0,) * 20}, "fit"),
    "interaction": ("regression", {"interaction_constraints": [list(range(14)), list(range(14, 28))]}, "fit"),
    "best-first": ("binary", {"max_depth": 0, "max_leaves": 63, "min_child_samples": 20}, "fit"),
    "dataset": ("binary", {"n_estimators": 30}, "reuse"),
    "cv": ("binary", {"n_estimators": 30}, "cv"),
}

LIGHTGBM_TREES = {"max_depth": 0, "max_leaves": 31, "min_child_samples": 20}
# Odd shapes and settings: the rows, the columns, the kind of target, the form and the changes.
SHAPES: dict[str, tuple[int, int, str, str, dict[str, Any]]] = {
    "tiny": (600, 7, "binary", "array", {}),
    "short-wide": (900, 3500, "regression", "array", {"n_estimators": 20}),
    "square": (4000, 150, "binary", "frame", {}),
    "narrow": (2_500_000, 5, "regression", "array", {"n_estimators": 30}),
    "stumps": (350_000, 33, "binary", "array", {"max_depth": 1}),
    "shallow": (70_000, 90, "regression", "frame", {"max_depth": 3}),
    "very-deep": (80_000, 17, "regression", "array", {"max_depth": 16, "n_estimators": 15}),
    "few-bins": (250_000, 45, "binary", "array", {"max_bin": 31}),
    "few-rounds": (1_500_000, 70, "binary", "frame", {"n_estimators": 5}),
    "skewed": (220_000, 36, "binary", "skewed", {}),
    "flags": (120_000, 400, "binary", "flags", {"n_estimators": 50}),
    "categories": (150_000, 24, "binary", "categories", {}),
    "small-classes": (3000, 12, "multiclass", "frame", {}),
    "leaves-31": (45_000, 22, "regression", "frame", LIGHTGBM_TREES),
    "leaves-500": (300_000, 15, "binary", "array", LIGHTGBM_TREES | {"max_leaves": 500, "n_estimators": 40}),
}


def all_cases(on_gpu: bool, data_directory: Path | None, scale: float = 1.0) -> list[Case]:
    """A GPU gets more rows. ``scale`` multiplies the rows of the synthetic tables."""

    def table(n_rows: int, gpu_rows: int, n_columns: int, kind: str, **options: Any) -> Any:
        rows = max(int((gpu_rows if on_gpu else n_rows) * scale), 500)
        return functools.partial(synthetic, rows, n_columns, kind, **options)

    cases = [
        Case("tall", "core", "binary", table(1_000_000, 10_000_000, 28, "binary")),
        Case(
            "wide",
            "core",
            "binary",
            table(30_000, 200_000, 2000, "binary"),
            {"n_estimators": 100 if on_gpu else 30},
        ),
        Case("deep", "core", "regression", table(300_000, 3_000_000, 40, "regression"), {"max_depth": 11}),
        Case(
            "multiclass",
            "core",
            "multiclass",
            table(100_000, 1_000_000, 50, "multiclass"),
            {"n_estimators": 40},
        ),
        Case("missing", "core", "binary", table(300_000, 3_000_000, 60, "binary", missing=0.6)),
        Case("few-values", "core", "regression", table(500_000, 5_000_000, 50, "regression", levels=4)),
        Case("small", "core", "regression", table(5000, 5000, 20, "regression")),
    ]
    for name, task in REAL_TASKS.items() if data_directory else ():
        changes = {"n_estimators": 200} | ({"objective": "poisson"} if name == "randhie" else {})
        cases.append(
            Case(
                name,
                "real",
                task,
                functools.partial(_real, Path(data_directory or "", f"{name}.parquet")),
                changes,
            )
        )
    for name, (n_rows, n_columns, kind, form, changes) in SHAPES.items():
        load = functools.partial(_shaped, max(int(n_rows * scale), 500), n_columns, kind, form)
        cases.append(Case(name, "shape", TASK_OF_KIND.get(kind, "regression"), load, changes))
    for name, (kind, changes, mode) in FEATURES.items():
        for size, rows in {"small": (10_000, 10_000), "large": (400_000, 3_000_000)}.items():
            task = TASK_OF_KIND.get(kind, "regression")
            cases.append(Case(f"{name}-{size}", "feature", task, table(*rows, 28, kind), changes, mode))
    for size, (n_rows, n_columns, share) in {
        "small": (10_000, 500, 0.02),
        "large": (220_000, 10_000, 0.005),
    }.items():
        load = functools.partial(_sparse, max(int(n_rows * scale), 500), n_columns, share)
        cases.append(Case(f"sparse-{size}", "feature", "binary", load, {"n_estimators": 30}))
    if on_gpu:
        load = table(0, 1_000_000, 300, "binary")
        cases.append(Case("streamed-large", "feature", "binary", load, {"n_estimators": 20}, "streamed"))
    return cases
