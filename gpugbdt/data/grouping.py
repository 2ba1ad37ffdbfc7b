"""Decides which rows every internal holdout keeps together."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpugbdt_kernels.runtime.host_math import hash_indices

from ..collective.row_shard import RowShard
from ..devices import to_host
from .dataset import RowSet
from .duplicates import find_duplicate_groups
from .encoding import encode_level_indices
from .holdout import make_split_roles, run_splitter, shuffled_folds
from .row_summary import hash_floats, hash_rows
from .schema import Schema
from .targets import Targets


def _group_queries(targets: Targets, duplicate_groups: np.ndarray | None) -> np.ndarray:
    """Each query is a group, except that queries whose rows are copies of each other's form one."""
    assert targets.queries is not None
    if duplicate_groups is None:
        return targets.queries
    signatures = np.zeros(targets.queries.max(initial=0) + 1, np.int64)
    np.add.at(signatures, targets.queries, hash_indices(0, duplicate_groups))
    return signatures[targets.queries]


def add_groups(sample: RowSet, schema: Schema) -> RowSet:
    """Gives a sample without the user's groups those of its duplicate rows and its queries."""
    targets = sample.targets
    if targets.groups is not None:
        return sample
    groups = find_duplicate_groups(encode_level_indices(sample.source, sample.rows, schema), targets)
    if targets.queries is not None:
        groups = _group_queries(targets, groups)
    return replace(sample, targets=replace(targets, groups=groups))


def get_sample_indices(sample: RowSet) -> np.ndarray:
    """For each row of the source, its index in the sample, or -1 if it has no weight."""
    if sample.rows is None:
        return np.arange(sample.source.n_rows)
    indices = np.full(sample.source.n_rows, -1)
    indices[sample.rows] = np.arange(len(sample.rows))
    return indices


def add_user_splits(sample: RowSet, table_row_shard: RowShard | None, cv: Any, seed: int) -> RowSet:
    """Runs the splitter ``cv`` over the rows of all workers. ``table_row_shard`` is the source's."""
    targets = sample.targets
    row_shard = targets.row_shard
    has_weight = get_sample_indices(sample) >= 0
    has_weight = table_row_shard.whole(has_weight) if table_row_shard else has_weight
    sample_indices = np.where(has_weight, np.cumsum(has_weight) - 1, -1)
    y = row_shard.whole(to_host(targets.values[0]))
    queries = None if targets.queries is None else row_shard.whole(targets.queries)
    groups = queries if targets.groups is None else row_shard.whole(targets.groups)
    if isinstance(cv, int | np.integer):
        cv = shuffled_folds(int(cv), targets.classes is not None, groups is not None, seed)
    roles = make_split_roles(run_splitter(cv, "cv", sample_indices, y, groups, queries), len(y))
    # Every worker takes the first one's splits, since the splitter may be unseeded.
    roles = row_shard.group.gather(roles if row_shard.group.rank == 0 else roles[:0])[0]
    return replace(sample, targets=replace(targets, split_roles=roles[:, row_shard.numbers()]))


def have_same_rows(first: RowSet, second: RowSet, schema: Schema) -> bool:
    """Whether two samples hold the same features and targets, in any order."""

    def compute_checksum(sample: RowSet) -> int:
        hashes = hash_rows(encode_level_indices(sample.source, sample.rows, schema))
        for values in to_host(sample.targets.values):
            hashes = hash_indices(0, hashes ^ hash_floats(0, values))
        return sample.targets.row_shard.group.total(int(hashes.sum())) % 2**64

    return first.targets.n_total == second.targets.n_total and compute_checksum(first) == compute_checksum(
        second
    )
