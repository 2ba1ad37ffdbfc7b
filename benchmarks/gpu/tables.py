"""Synthetic tables with the shapes that GPU boosting libraries publish results for, generated on the GPU."""

import dataclasses
import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..cases import MATCHED, Part

TEST_ROW_COUNT = 50_000
MIN_ROW_COUNT = 500
CHUNK_CELL_COUNT = 1 << 26
TERM_COUNT = 12  # of the target function
LOGISTIC_TO_UNIT_VARIANCE = np.float32(3**0.5 / np.pi)
HASH_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
UNIFORM_BIT_COUNT = 23


@dataclass(frozen=True)
class GpuCase:
    name: str
    row_count: int
    column_count: int
    class_count: int  # 0 for regression
    changes: dict[str, Any] = field(default_factory=dict)  # to the matched parameters
    value_count: int = 0  # distinct values in a column; 0 for continuous columns
    on_host: bool = False  # the libraries receive a NumPy array

    @property
    def task(self) -> str:
        return {0: "regression", 2: "binary"}.get(self.class_count, "multiclass")

    @property
    def parameters(self) -> dict[str, Any]:
        return MATCHED | self.changes

    def with_parameters(self, **changes: Any) -> "GpuCase":
        return dataclasses.replace(self, changes=self.changes | changes)


CASES = [
    GpuCase("tall", 10_500_000, 28, 2, {"max_depth": 8}),
    GpuCase("dense", 10_000_000, 64, 0, {"max_depth": 8, "n_estimators": 200}),
    GpuCase("wide", 400_000, 2000, 2, {"max_depth": 6}),
    GpuCase("narrow", 60_000_000, 13, 2, {"max_depth": 8}),
    GpuCase("multiclass", 465_000, 54, 7, {"max_depth": 8}),
    GpuCase("medium", 464_000, 90, 0, {"max_depth": 8}),
    GpuCase("small", 228_000, 29, 2, {"max_depth": 6}),
    GpuCase("five-values", 1_000_000, 1200, 0, {"max_depth": 6, "colsample_bytree": 0.1}, value_count=5),
    GpuCase("tall-depth-6", 10_500_000, 28, 2, {"max_depth": 6}),
    GpuCase("tall-depth-10", 10_500_000, 28, 2, {"max_depth": 10}),
    GpuCase("tall-leaves-255", 10_500_000, 28, 2, {"max_depth": 0, "max_leaves": 255}),
    GpuCase("medium-depth-10", 464_000, 90, 0, {"max_depth": 10}),
    GpuCase("medium-leaves-255", 464_000, 90, 0, {"max_depth": 0, "max_leaves": 255}),
    GpuCase("tall-from-host", 10_500_000, 28, 2, {"max_depth": 8}, on_host=True),
]


def select_cases(patterns: Sequence[str], scale: float) -> list[GpuCase]:
    """The cases whose names match a pattern, with their row counts multiplied by ``scale``."""
    return [
        dataclasses.replace(case, row_count=max(int(case.row_count * scale), MIN_ROW_COUNT))
        for case in CASES
        if any(fnmatch.fnmatch(case.name, pattern) for pattern in patterns)
    ]


def _draw_uniform(first_index: int, count: int) -> Any:
    """Float32 values in (0, 1) from a counter-based hash, which needs no cuRAND and so runs emulated too."""
    import cupy

    state = cupy.arange(first_index, first_index + count, dtype=np.uint64)
    for multiplier in HASH_MULTIPLIERS:
        state *= np.uint64(multiplier)
        state ^= state >> np.uint64(31)
    integers = (state >> np.uint64(64 - UNIFORM_BIT_COUNT)).astype(np.float32)
    return (integers + np.float32(0.5)) * np.float32(2.0**-UNIFORM_BIT_COUNT)


def _draw_logistic(first_index: int, count: int) -> Any:
    import cupy

    uniform = _draw_uniform(first_index, count)
    return cupy.log(uniform / (np.float32(1) - uniform))


def _compute_signal(X: Any, random: np.random.Generator) -> Any:
    """A sum of smooth effects and interactions of randomly chosen columns."""
    import cupy

    signal = cupy.zeros(len(X), np.float32)
    for term_index in range(TERM_COUNT):
        smooth, slope, gate = (X[:, column].copy() for column in random.integers(X.shape[1], size=3))
        phase, threshold = random.normal(size=2).astype(np.float32)
        interaction = slope * (gate > threshold).astype(np.float32) * np.float32(0.5)
        signal += (cupy.sin(smooth + smooth + phase) + interaction) * np.float32((term_index + 1) ** -0.5)
    return signal


def generate_table(case: GpuCase) -> tuple[Part, Part]:
    """The training part, on the GPU unless ``case.on_host``, and the test part, on the host."""
    import cupy

    test_row_count = min(TEST_ROW_COUNT, case.row_count)
    row_count = case.row_count + test_row_count
    cells = cupy.empty(row_count * case.column_count, np.float32)
    for start in range(0, cells.size, CHUNK_CELL_COUNT):
        count = min(CHUNK_CELL_COUNT, cells.size - start)
        values = _draw_logistic(start, count) * LOGISTIC_TO_UNIT_VARIANCE
        if case.value_count:
            limit = np.float32(case.value_count // 2)
            values = cupy.rint(values + values).clip(-limit, limit)
        cells[start : start + count] = values
    X = cells.reshape(row_count, case.column_count)
    random = np.random.default_rng(case.column_count)
    scores = [
        _compute_signal(X, random) * np.float32(2) + _draw_logistic(X.size + index * row_count, row_count)
        for index in range(case.class_count if case.task == "multiclass" else 1)
    ]
    if case.task == "multiclass":
        y = cupy.stack(scores).argmax(axis=0).astype(np.float32)
    elif case.task == "binary":
        y = (scores[0] > np.float32(0)).astype(np.float32)
    else:
        y = scores[0]
    train = Part(X[: case.row_count], y[: case.row_count])
    test = Part(X[case.row_count :].get(), y[case.row_count :].get())
    return (Part(cupy.asnumpy(train.X), cupy.asnumpy(train.y)) if case.on_host else train), test
