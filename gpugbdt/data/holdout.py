"""Chooses the rows to hold out: by the user's splits, or by hashes that are the same on every device."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpugbdt_kernels.runtime.host_math import hash_indices

from ..collective.quantiles import select
from ..collective.row_shard import RowShard
from ..devices import to_host
from .targets import Targets

Split = tuple[np.ndarray, np.ndarray]  # the indices of the rows to train on, and of those held out

UNUSED, TRAIN, TEST = range(3)  # a row's role in one of the user's splits
MAX_USER_SPLITS = 100


def _parts(
    row_shard: RowShard, labels: np.ndarray, n_labels: int, edges: np.ndarray, seed: int
) -> np.ndarray:
    """Spreads each label's rows evenly over (0, 1), at random, and counts the edges at or below each."""
    group, label_bits = row_shard.group, (n_labels - 1).bit_length()
    keys = labels << 63 - label_bits | hash_indices(seed, row_shard.numbers()) >> label_bits
    sizes = group.total(np.bincount(labels, minlength=n_labels))
    # Each class starts somewhere else, so that small ones do not all meet in one fold.
    offsets = hash_indices(~seed, n_labels) / 2.0**63 if n_labels > 1 else 0.5
    ranks = np.ceil(edges[:, None] * sizes - offsets).astype(np.int64)
    wanted = np.minimum(np.cumsum(sizes) - sizes + ranks + 1, row_shard.n_total)
    bounds = select(group, np.sort(keys), None, wanted.ravel()).reshape(wanted.shape)
    parts = np.zeros(len(keys), np.int32)
    for bound, inside in zip(bounds, ranks < sizes, strict=True):
        parts += (keys >= bound[labels]) & inside[labels]
    return parts


def _list_groups(targets: Targets) -> np.ndarray:
    assert targets.groups is not None
    return np.unique(targets.row_shard.group.joined(np.unique(targets.groups)))


def count_independent_units(targets: Targets) -> int:
    """The number of groups, or of rows if there are none."""
    return targets.n_total if targets.groups is None else len(_list_groups(targets))


def _assign_groups(
    targets: Targets, labels: np.ndarray, label_count: int, fraction: float, split_count: int, seed: int
) -> np.ndarray:
    """For each row, the split that holds out its group. Groups are stratified by their rarest class."""
    assert targets.groups is not None
    workers = targets.row_shard.group
    all_groups = _list_groups(targets)
    group_indices = np.searchsorted(all_groups, targets.groups)
    class_sizes = workers.total(np.bincount(labels, minlength=label_count))
    rarity_of_label = np.argsort(np.argsort(-class_sizes, kind="stable"))
    own_rarities = np.zeros(len(all_groups), np.int64)
    np.maximum.at(own_rarities, group_indices, rarity_of_label[labels])
    rarities = np.max(workers.gather(own_rarities), axis=0)
    if fraction * np.bincount(rarities).max() < 1:  # too few groups to stratify
        rarities[:] = 0
        label_count = 1
        fraction = max(fraction, 1 / len(all_groups))
    edges = fraction * np.arange(1, split_count + 1)
    return _parts(RowShard.alone(len(all_groups)), rarities, label_count, edges, seed)[group_indices]


def hold_out(targets: Targets, fraction: float, n_splits: int, seed: int) -> list[Split]:
    """The user's splits, or else splits that each hold out another ``fraction`` of the rows or groups.

    In the latter, every class keeps a row to train on.
    """
    if targets.split_roles is not None:
        return [
            (np.flatnonzero(roles == TRAIN), np.flatnonzero(roles == TEST)) for roles in targets.split_roles
        ]
    group = targets.row_shard.group
    labels, n_labels = np.zeros(targets.n_rows, np.int64), 1
    if targets.classes is not None:
        labels, n_labels = to_host(targets.values[0]).astype(np.int64), len(targets.classes)
    if targets.groups is None:
        parts = _parts(targets.row_shard, labels, n_labels, fraction * np.arange(1, n_splits + 1), seed)
    else:
        parts = _assign_groups(targets, labels, n_labels, fraction, n_splits, seed)
    splits = []
    for part in range(n_splits):
        held = parts == part
        held &= group.total(np.bincount(labels[~held], minlength=n_labels))[labels] > 0
        if group.total(int(held.sum())):
            splits.append((np.flatnonzero(~held), np.flatnonzero(held)))
    return splits


def shuffled_folds(n_folds: int, stratified: bool, grouped: bool, seed: int) -> Any:
    """The splitter that a number of folds stands for."""
    from sklearn import model_selection

    if stratified:
        splitter_class = model_selection.StratifiedGroupKFold if grouped else model_selection.StratifiedKFold
    else:
        splitter_class = model_selection.GroupKFold if grouped else model_selection.KFold
    return splitter_class(n_folds, shuffle=True, random_state=seed % 2**32)


def is_splitter(value: Any) -> bool:
    return hasattr(value, "split") and not isinstance(value, str | bytes)


def _select_weighted_rows(split: Any, sample_indices: np.ndarray, parameter: str) -> Split:
    try:
        train, test = (
            sample_indices[np.asarray(side)] if len(side) else sample_indices[:0] for side in split
        )
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"Each of {parameter} must be two lists of row numbers, to train and test on: {error}"
        ) from None
    return train[train >= 0], test[test >= 0]


def run_splitter(
    splitter: Any,
    parameter: str,
    sample_indices: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray | None,
    queries: np.ndarray | None,
) -> Iterable[Split]:
    """Yields the checked splits of a scikit-learn splitter or a list of splits, as indices into the sample.

    A splitter sees every row of the user's table. ``sample_indices`` has each one's index in the sample, or
    -1 for a row without weight. The other arrays are for the sample's rows.
    """
    if is_splitter(splitter):
        options = {} if groups is None else {"groups": groups[sample_indices]}
        splitter = splitter.split(np.empty((len(sample_indices), 0)), y[sample_indices], **options)
    units = np.arange(len(y)) if queries is None else queries
    split_count = 0
    for split in splitter:
        train, test = _select_weighted_rows(split, sample_indices, parameter)
        if not len(train) or not len(test):
            raise ValueError(f"A split in {parameter} has no rows with weight on one of its sides")
        if np.isin(units[test], units[train]).any():
            unit_name = "row" if queries is None else "query"
            raise ValueError(f"A split in {parameter} holds out a {unit_name} that it also trains on")
        split_count += 1
        yield train, test
    if not split_count:
        raise ValueError(f"{parameter} gave no split")


def make_split_roles(splits: Iterable[Split], row_count: int) -> np.ndarray:
    """Shape (n_splits, row_count), with UNUSED, TRAIN or TEST."""
    all_roles: list[np.ndarray] = []
    for train, test in splits:
        if len(all_roles) == MAX_USER_SPLITS:
            raise ValueError(
                f"cv gives more than {MAX_USER_SPLITS} splits, and tuning trains a model on each. Use a"
                " splitter with fewer, such as GroupKFold."
            )
        roles = np.full(row_count, UNUSED, np.int8)
        roles[train] = TRAIN
        roles[test] = TEST
        all_roles.append(roles)
    return np.stack(all_roles)
