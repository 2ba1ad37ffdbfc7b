"""A table with its targets, and the steps from there to what training reads."""

import copy
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..collective.row_shard import RowShard
from ..devices import Cpu, Device, to_host
from ..limits import TARGET_DIGITS
from .bin_storage import WORKING_BYTES, Storage
from .binning import BinnedTable, bin_like, bin_table
from .class_weights import class_weights
from .encoding import EarlierFeatures, EncodingOptions, encode_training_rows
from .feature_matrix import FeatureMatrix
from .input_adapter import InputAdapter
from .iterator_source import read_batches
from .schema import Schema
from .schema_inference import extend_schema, infer_schema
from .target_columns import align_target_columns, get_target_names, warn_about_permuted_indexes
from .targets import (
    Targets,
    as_floats,
    check_unit,
    encode_labels,
    find_global_unique,
    one_column,
    read_offsets,
    read_vector,
    read_weights,
)

CLASSIFICATION, REGRESSION, RANKING = "classification", "regression", "ranking"
THREADED_ROWS = 1 << 17  # with fewer, threads that read columns would mostly wait for the interpreter


class Dataset:
    """Rows to train or validate on. The first fit bins them, and later fits reuse the bins.

    It refers to the arrays that it is given, so leave them unchanged while it is in use.
    """

    row_shard: RowShard | None = None  # set if these are one worker's part of the rows

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        qid: Any = None,
        groups: Any = None,
    ) -> None:
        self.source = X if isinstance(X, InputAdapter) else InputAdapter(X)
        if y is None:
            raise ValueError("Training requires y to be passed, but the target y is None")
        row_count = self.source.n_rows
        self.y = read_vector(y, "y", row_count)
        self.target_names = get_target_names(y)
        self.sample_weight, self.base_margin = sample_weight, base_margin
        self.qid = None if qid is None else one_column(read_vector(qid, "qid", row_count), "qid")
        self.groups = (
            None if groups is None else one_column(read_vector(groups, "groups", row_count), "groups")
        )
        warn_about_permuted_indexes(
            X, y=y, sample_weight=sample_weight, base_margin=base_margin, qid=qid, groups=groups
        )
        self._kept: dict[str, tuple[Any, Any]] = {}

    @classmethod
    def from_batches(
        cls, make_iterator: Callable[[], Iterable[Any]], *, cache_dir: str | os.PathLike[str] | None = None
    ) -> "Dataset":
        """Rows that come in batches, and are never all in memory. The model is that of the whole table.

        Each call of ``make_iterator`` must yield the same rows, as ``(X, y)``, ``(X, y, sample_weight)``,
        or a dict of this class's arguments, such as ``{"X": X, "y": y, "qid": qid}``. With ``cache_dir``,
        the CPU keeps the bins in temporary files in that directory.
        """
        source, vectors = read_batches(make_iterator, Storage(cache_dir))
        return cls(source, **vectors)

    @classmethod
    def from_parquet(
        cls,
        paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        target: str | Sequence[str],
        *,
        columns: Sequence[str] | None = None,
        sample_weight: str | None = None,
        base_margin: str | Sequence[str] | None = None,
        qid: str | None = None,
        groups: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> "Dataset":
        """``from_batches`` for Parquet files, directories or patterns. The other arguments name columns.

        The features are ``columns``, or all that have no other use.
        """
        from ..readers.parquet_reader import open_parquet_files
        from .parquet import ParquetSource

        roles = {"y": target, "sample_weight": sample_weight, "base_margin": base_margin, "qid": qid}
        roles["groups"] = groups
        given = {role: names for role, names in roles.items() if names is not None or role == "y"}
        storage = Storage(cache_dir)
        files = open_parquet_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        source = ParquetSource(files, given, columns, storage)
        return cls(source, **source.vectors)

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.n_rows, self.source.n_columns

    def with_groups(self, groups: Any) -> "Dataset":
        """A data set with the same rows and these ``groups``."""
        grouped = copy.copy(self)  # which drops the cached bins
        grouped.groups = one_column(read_vector(groups, "groups", self.source.n_rows), "groups")
        return grouped

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}  # bins are tied to this process's memory

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "target_names" not in state:  # format 1
            from .pickle_migration import migrate_dataset_state

            state = migrate_dataset_state(state)
        vars(self).update(state)

    def keep[Value](self, slot: str, key: Any, make: Callable[[], Value]) -> Value:
        """The slot's value, made anew unless it was made for an equal key."""
        kept = self._kept.get(slot)
        if kept is None or kept[0] != key:
            kept = None  # frees the old value before the new one is made
            self.release(slot)
            kept = self._kept[slot] = key, make()
        return kept[1]

    def release(self, slot: str) -> None:
        self._kept.pop(slot, None)

    def sample(
        self,
        device: Device,
        task: str,
        classes: np.ndarray | None = None,
        target_names: list[str] | None = None,
    ) -> "RowSet":
        """The rows that have weight, with their targets checked and on the device.

        ``classes`` and ``target_names`` are those of a model that the targets must match.
        """
        n_rows = self.source.n_rows
        if not device.group.total(n_rows):
            raise ValueError(f"X has 0 rows (shape={self.shape}) while a minimum of 1 is required.")
        weights, rows = read_weights(self.sample_weight, n_rows, device)
        y = align_target_columns(self.y, self.target_names, target_names)
        y = y if rows is None else y[rows]
        if task == CLASSIFICATION:
            classes, numbers = encode_labels(y, classes, device)
            targets = Targets(numbers[None], weights, None, classes)
        else:
            targets = Targets(
                as_floats(one_column(y, "y") if task == RANKING else y, "y", device), weights, None
            )
            check_unit(device.group, targets.values, "y", TARGET_DIGITS)
        targets.placed = self.row_shard and self.row_shard.subset(rows)
        if self.base_margin is not None:
            targets.offsets = read_offsets(self.base_margin, n_rows, targets.n_outputs, device, rows)
        if task == RANKING:
            if self.qid is None:
                raise ValueError(
                    "A ranker needs qid, the query of each row, for training and evaluation sets"
                )
            _, queries, divided = find_global_unique(
                self.qid if rows is None else self.qid[rows], "qid", device
            )
            if divided:
                raise ValueError("A query has rows on more than one worker")
            targets.queries = to_host(queries).astype(np.int32)
        if self.groups is not None:
            groups = find_global_unique(self.groups if rows is None else self.groups[rows], "groups", device)[
                1
            ]
            targets.groups = to_host(groups).astype(np.int64)
            _check_queries_within_groups(targets)
        return RowSet(self.source, rows, targets)


def _check_queries_within_groups(targets: Targets) -> None:
    if targets.queries is not None and targets.groups is not None:
        group_of_query = np.zeros(targets.queries.max(initial=0) + 1, np.int64)
        group_of_query[targets.queries] = targets.groups
        if (group_of_query[targets.queries] != targets.groups).any():
            raise ValueError("groups must keep each query together, but a qid has rows in several groups")


@dataclass(eq=False)
class BinnedDataset:
    """Rows that are ready for training or evaluation."""

    schema: Schema
    table: FeatureMatrix
    binned: BinnedTable
    targets: Targets
    from_gpu: bool  # the user's table was on a GPU
    earlier_feature_indices: np.ndarray | None = None  # see ``EncodedTable``


@dataclass
class RowSet:
    """Some rows of a table, or all if ``rows`` is None, and the targets of just those."""

    source: InputAdapter
    rows: np.ndarray | None
    targets: Targets
    _schemas: dict[str, Schema] = field(default_factory=dict)

    def subset(self, places: np.ndarray) -> "RowSet":
        return RowSet(
            self.source, places if self.rows is None else self.rows[places], self.targets.subset(places)
        )

    def with_class_weight(self, device: Device, choice: Any) -> "RowSet":
        if choice is None:
            return self
        weights = device.upload(class_weights(device, choice, self.targets))[
            self.targets.values[0].astype(np.int32)
        ]
        if self.targets.weights is not None:
            weights *= self.targets.weights
        return replace(self, targets=replace(self.targets, weights=weights))

    def _get_host(self, device: Device) -> Device:
        return device.nearest(None) if self.source.n_rows >= THREADED_ROWS else Cpu()

    def get_schema(self, device: Device, categorical: Any, earlier: Schema | None = None) -> Schema:
        """The kinds and levels of these rows, added to those of ``earlier`` if it is given."""
        key = repr(None if categorical is None else list(categorical))
        workers = self.targets.row_shard.group
        if earlier:
            return extend_schema(workers, self.source, self.rows, earlier)
        if key not in self._schemas:
            self._schemas[key] = infer_schema(
                self._get_host(device), workers, self.source, self.rows, categorical
            )
        return self._schemas[key]

    def reserve_memory(self, device: Device) -> None:
        """Raises ``MemoryError`` if these rows cannot be trained on."""
        working_bytes = self.targets.n_rows * self.targets.n_outputs * WORKING_BYTES
        self.source.storage.plan(device, working_bytes, self.source.n_stored)

    def for_training(
        self,
        device: Device,
        schema: Schema,
        options: EncodingOptions,
        max_bin: int,
        earlier: EarlierFeatures | None = None,
    ) -> BinnedDataset:
        """Learns the categorical features and the bins from these rows alone."""
        self.reserve_memory(device)
        host = self._get_host(device)
        encoded = encode_training_rows(host, self.source, self.rows, self.targets, schema, options, earlier)
        binned = bin_table(
            device,
            encoded.trainable_table,
            encoded.level_counts,
            max_bin,
            self.source.storage,
            self.targets.row_shard,
        )
        from_gpu = self.source.gpu is not None
        return BinnedDataset(
            encoded.schema, encoded.table, binned, self.targets, from_gpu, encoded.earlier_feature_indices
        )

    def for_evaluation(self, device: Device, training: BinnedDataset) -> BinnedDataset:
        if self.targets.n_outputs != training.targets.n_outputs:
            raise ValueError(
                f"y has {training.targets.n_outputs} column(s), but {self.targets.n_outputs} in eval_set"
            )
        if (self.targets.offsets is None) != (training.targets.offsets is None):
            raise ValueError("Give base_margin for the training set and every evaluation set, or for none")
        table = training.schema.encode(self.source, "the model").subset(self.rows)
        binned = bin_like(device, table, training.binned, self.source.storage)
        return BinnedDataset(training.schema, table, binned, self.targets, self.source.gpu is not None)
