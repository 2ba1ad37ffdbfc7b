"""Prepares a ``Dataset`` for a fit, and keeps the results in it for later fits with the same settings."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..data.bin_storage import WORKING_BYTES
from ..data.dataset import BinnedDataset, Dataset, RowSet
from ..data.encoding import EarlierFeatures, EncodingOptions, needs_target_encoding
from ..data.grouping import add_groups, add_user_splits, have_same_rows
from ..data.holdout import Split, hold_out
from ..data.schema import Schema
from ..data.schema_inference import warn_about_free_text
from ..data.targets import Targets, check_weight_span
from ..devices import Cpu, Device
from ..model.ensemble import FitResult
from ..parameters import Parameters
from .constraints import find_monotone_columns
from .objectives import Objective
from .responses import compute_responses
from .warm_start import describe_features

FEATURE_BYTES = 1 << 10  # on the host, while a column's bins are found, however empty it is
MIN_SAFE_ROWS_PER_LEVEL = 100
SAMPLE, GROUPED, SPLITS, EVALUATION, WHOLE = SLOTS = "sample", "grouped", "splits", "evaluation", "whole"

PreparedSplit = tuple[BinnedDataset, BinnedDataset]  # the rows to train on, and those held out


@contextmanager
def release_cache_on_oom(*sets: Dataset) -> Iterator[None]:
    """If memory runs out, the data sets give back what they hold of it."""
    try:
        yield
    except MemoryError:
        for data, slot in itertools.product(sets, SLOTS):
            data.release(slot)
        raise


def load_sample(
    device: Device, data: Dataset, task: str, class_weight: Any, earlier: FitResult | None
) -> tuple[RowSet, Any]:
    """The rows that have weight, and a key that is equal whenever they are."""

    def read_sample() -> RowSet:
        # A view or a sparse matrix may be far larger than the memory that it takes.
        Cpu().reserve(FEATURE_BYTES * data.source.n_columns)
        device.reserve(WORKING_BYTES * data.y.size)
        classes = earlier.model.classes if earlier else None
        sample = data.sample(device, task, classes, earlier.target_names if earlier else None)
        sample = sample.with_class_weight(device, class_weight)
        check_weight_span(sample.targets)
        return sample

    key = device.name, task, repr(class_weight), object() if earlier else None  # a warm start reuses nothing
    return data.keep(SAMPLE, key, read_sample), key


class DatasetCache:
    """The binned forms of one fit's rows. Nothing about held-out rows reaches the bins or the encodings."""

    def __init__(
        self,
        device: Device,
        data: Dataset,
        sample: RowSet,
        sample_key: Any,
        objective: Objective,
        parameters: Parameters,
        earlier: FitResult | None,
    ) -> None:
        self._device = device
        self._data = data
        self._sample = sample
        self._parameters = parameters
        self._objective = objective
        self._earlier_features = describe_features(earlier.model) if earlier else None
        self._earlier_schema = earlier.model.schema if earlier else None
        self.target_names = (earlier.target_names if earlier else None) or data.target_names
        sample.reserve_memory(device)
        self.schema = self._get_schema(sample)
        warn_about_free_text(device.group, sample.source, sample.rows, self.schema)
        categorical = parameters.categorical_features
        self._schema_key = sample_key, repr(None if categorical is None else list(categorical))

    def _get_schema(self, sample: RowSet) -> Schema:
        return sample.get_schema(self._device, self._parameters.categorical_features, self._earlier_schema)

    def _get_encoding_options(self, parameters: Parameters) -> EncodingOptions:
        from_gpu = self._data.source.gpu is not None
        return EncodingOptions(
            max_native_levels=parameters.max_native_levels,
            compute_responses=functools.partial(compute_responses, self._device, self._objective, from_gpu),
            monotone_columns=find_monotone_columns(parameters.monotone_constraints, self.schema),
        )

    def _has_target_encodings(self, parameters: Parameters) -> bool:
        options = self._get_encoding_options(parameters)
        indices = () if self.schema.all_numbers else range(len(self.schema.inputs))
        return any(needs_target_encoding(self.schema, index, options) for index in indices)

    def _can_encodings_leak(self, parameters: Parameters) -> bool:
        """Copies of a row hardly move the mean of a frequent level, so they are then not searched for."""
        targets = self._sample.targets
        level_count = max(len(column.levels) for column in self.schema.inputs)
        has_rare_levels = level_count * MIN_SAFE_ROWS_PER_LEVEL > targets.n_total
        return has_rare_levels or parameters.cv is not None or targets.queries is not None

    def _get_grouping_key(self, parameters: Parameters) -> Any:
        """Explicit splits can be changed in place, so they are never taken to be the same."""
        if parameters.cv is None:
            return self._schema_key
        return self._schema_key, self._user_splits_token

    @functools.cached_property
    def _user_splits_token(self) -> object:
        return object()

    def _get_binning_key(self, parameters: Parameters) -> tuple[Any, ...]:
        monotone_columns = self._get_encoding_options(parameters).monotone_columns
        ranked_columns = [index for index in monotone_columns if self.schema.inputs[index].levels]
        key = self._schema_key, parameters.max_bin, parameters.max_native_levels, ranked_columns
        if self._has_target_encodings(parameters):
            return *key, self._objective, self._get_grouping_key(parameters)
        return key

    def get_grouped_sample(self, parameters: Parameters) -> RowSet:
        """The sample, with the groups and the user's splits that holdouts and target encodings follow."""

        def make_grouped_sample() -> RowSet:
            sample = self._sample
            if parameters.cv is not None:
                sample = add_user_splits(sample, self._data.row_shard, parameters.cv, parameters.random_state)
            return add_groups(sample, self.schema)

        return self._data.keep(GROUPED, self._get_grouping_key(parameters), make_grouped_sample)

    def _prepare(
        self, sample: RowSet, parameters: Parameters, earlier: EarlierFeatures | None
    ) -> BinnedDataset:
        schema = self.schema if sample.rows is self._sample.rows else self._get_schema(sample)
        options = self._get_encoding_options(parameters)
        return sample.for_training(self._device, schema, options, parameters.max_bin, earlier)

    def prepare_all_rows(self, parameters: Parameters) -> BinnedDataset:
        def prepare() -> BinnedDataset:
            needs_groups = self._has_target_encodings(parameters) and self._can_encodings_leak(parameters)
            sample = self.get_grouped_sample(parameters) if needs_groups else self._sample
            return self._prepare(sample, parameters, self._earlier_features)

        return self._data.keep(WHOLE, self._get_binning_key(parameters), prepare)

    def prepare_split(
        self, split: Split, parameters: Parameters, targets: Targets | None = None
    ) -> PreparedSplit:
        """``targets`` stand in for those of the grouped sample."""
        sample = self.get_grouped_sample(parameters)
        sample = replace(sample, targets=targets) if targets else sample
        training = self._prepare(sample.subset(split[0]), parameters, self._earlier_features)
        return training, sample.subset(split[1]).for_evaluation(self._device, training)

    def prepare_holdouts(
        self,
        parameters: Parameters,
        fraction: float,
        split_count: int,
        select_splits: slice = slice(None),
        targets: Targets | None = None,
    ) -> list[PreparedSplit]:
        """The user's splits, or else ``split_count`` that each hold out ``fraction``."""

        def prepare() -> list[PreparedSplit]:
            grouped_targets = self.get_grouped_sample(parameters).targets
            splits = hold_out(grouped_targets, fraction, split_count, parameters.random_state)
            return [self.prepare_split(split, parameters, targets) for split in splits[select_splits]]

        holdout_key = (
            fraction,
            split_count,
            parameters.random_state,
            select_splits,
            targets and self._objective,
        )
        key = self._get_binning_key(parameters), self._get_grouping_key(parameters), holdout_key
        return self._data.keep(SPLITS, key, prepare)

    def release_holdouts(self) -> None:
        self._data.release(SPLITS)

    def _read_evaluation_sample(self, data: Dataset) -> RowSet:
        return data.sample(
            self._device, self._objective.task, self._sample.targets.classes, self.target_names
        )

    def is_training_data(self, data: Dataset) -> bool:
        count_rows: Callable[[Any], int] = self._device.group.total
        if count_rows(data.source.n_rows) != count_rows(self._data.source.n_rows):
            return False
        return have_same_rows(self._sample, self._read_evaluation_sample(data), self.schema)

    def prepare_evaluation(self, data: Dataset, training: BinnedDataset) -> BinnedDataset:
        def prepare() -> BinnedDataset:
            return self._read_evaluation_sample(data).for_evaluation(self._device, training)

        return data.keep(EVALUATION, training, prepare)
