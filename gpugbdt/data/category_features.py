"""The features into which a categorical column is encoded.

A feature maps a *level index* to a value. For a column with K levels, indices 0 to K - 1 are the levels in
sorted order, K is a missing value, and K + 1 is a value that training did not see.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpugbdt_kernels.binning.binned_matrix import MAX_BINS

MAX_NATIVE_LEVELS = MAX_BINS - 1


@dataclass(frozen=True, eq=False)
class NativeFeature:
    """Category codes, which a split partitions into two sets. Every level without a code is NaN."""

    level_indices: np.ndarray  # ascending; code c stands for level_indices[c]
    is_penalized: bool = False  # one of the features of a column with many levels

    def encode(self, level_indices: np.ndarray) -> np.ndarray:
        codes = np.searchsorted(self.level_indices, level_indices)
        has_code = np.append(self.level_indices, -1)[codes] == level_indices
        return np.where(has_code, codes, np.nan).astype(np.float32)

    def make_scalar_encoder(self) -> Callable[[int], float]:
        code_by_level = {level: code for code, level in enumerate(self.level_indices.tolist())}
        return lambda level_index: code_by_level.get(level_index, math.nan)

    def reindex_levels(self, new_indices: np.ndarray) -> "NativeFeature":
        """The same feature once levels have been added. ``new_indices`` ends with that of a missing value."""
        return replace(self, level_indices=new_indices[self.level_indices])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NativeFeature) and np.array_equal(self.level_indices, other.level_indices)


@dataclass(frozen=True, eq=False)
class NumericFeature:
    """A number for each level, which a split compares with a threshold: a target encoding or a rank."""

    values: np.ndarray  # (K + 1,): for each level, and then for a missing value
    is_rank: bool = False

    @property
    def unseen_value(self) -> float:
        return math.nan if self.is_rank else 0.0

    def encode(self, level_indices: np.ndarray) -> np.ndarray:
        is_unseen = level_indices == len(self.values)
        return np.where(is_unseen, self.unseen_value, self.values.take(level_indices, mode="clip"))

    def make_scalar_encoder(self) -> Callable[[int], float]:
        return np.append(self.values, self.unseen_value).item

    def reindex_levels(self, new_indices: np.ndarray) -> "NumericFeature":
        """The same feature once levels have been added. ``new_indices`` ends with that of a missing value."""
        values = np.full(new_indices[-1] + 1, self.unseen_value)
        values[new_indices] = self.values
        return replace(self, values=values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, NumericFeature):
            return False
        return self.is_rank == other.is_rank and np.array_equal(self.values, other.values, equal_nan=True)


CategoryFeature = NativeFeature | NumericFeature
