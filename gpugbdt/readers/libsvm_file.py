"""LibSVM files as the commands see them: a table of ``label`` and ``qid``, beside sparse features.

Each feature is named by its index, so a model reads a file correctly whichever indices that file omits.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..data.input_adapter import InputAdapter
from .base import MemoryFile
from .format_options import FormatOptions
from .libsvm_reader import find_line_number, read_libsvm
from .messages import format_count, quote_value
from .text_stream import open_text

LABEL, QUERY_ID = "label", "qid"
MAX_INDEX_RANGE = 1 << 22  # beyond this, as with hashed features, unused indices get no column
MAX_EXACT_INTEGER = 2.0**53


class LibsvmFile(MemoryFile):
    def __init__(self, path: Path, form: FormatOptions, n_threads: int) -> None:
        with open_text(path, form.encoding) as stream:
            try:
                self.data = read_libsvm(stream)
            except UnicodeError:
                raise
            except ValueError as error:
                raise ValueError(f"{path} is not valid LibSVM: {error}.") from None
        labels = self.data.labels
        are_integers = (labels == np.rint(labels)).all() and (np.abs(labels) < MAX_EXACT_INTEGER).all()
        columns = {LABEL: labels.astype(np.int64) if are_integers else labels}
        if self.data.query_ids is not None:
            columns[QUERY_ID] = self.data.query_ids
        super().__init__(path, form, n_threads, pa.table(columns))
        self._form = form
        indices = self.data.features.indices
        self._min_index = int(indices.min(initial=1))
        self._max_index = int(indices.max(initial=-1))
        if form.first_index is not None and form.first_index > self._min_index:
            raise ValueError(f"{path} uses the index 0, so --first-index cannot be {form.first_index}.")

    def locate(self, place: int, row: int) -> str:
        with open_text(self.path, self._form.encoding) as stream:
            return f"{self.path}, line {find_line_number(stream, row):,}"

    def remarks(self) -> list[str]:
        return ["LibSVM, in which an omitted feature is 0"]

    def list_feature_names(self, dropped: Sequence[str]) -> list[str]:
        """Return the names of the features to train on."""
        first_index = self._min_index if self._form.first_index is None else self._form.first_index
        if self._max_index < MAX_INDEX_RANGE:
            names = list(map(str, range(first_index, self._max_index + 1)))
        else:
            names = list(map(str, np.unique(self.data.features.indices).tolist()))
        if unknown := set(dropped).difference(names, self.names):
            raise ValueError(f"{self.path} has no feature with the index {quote_value(min(unknown))}.")
        excluded = set(dropped)
        return [name for name in names if name not in excluded]

    def select_features(self, names: Sequence[str] | None, n_features: int) -> Any:
        """Return the sparse matrix for a model whose columns are ``names``, or None if they have none."""
        indices = self._find_indices(names, n_features)
        return self.data.select_features(indices)

    def _find_indices(self, names: Sequence[str] | None, n_features: int) -> np.ndarray:
        first_index = self._form.first_index
        if first_index is None and names and all(map(str.isdecimal, names)):
            indices = np.array(names).astype(np.int64)
            appears_shifted = indices.min() == 0 < self._min_index and self._max_index == indices.max() + 1
            if not appears_shifted:
                return indices
        elif first_index is None and (self._min_index == 0 or self._max_index == n_features):
            first_index = self._min_index
        if first_index is None:
            raise ValueError(
                f"The indices in {self.path} do not show whether the first of the model's"
                f" {format_count(n_features, 'column')} is index 0 or 1."
                " Give --first-index 0 or --first-index 1."
            )
        return np.arange(n_features) + first_index

    def make_source(self, names: list[str], rows: np.ndarray) -> InputAdapter:
        """Return the training features ``names`` of ``rows``."""
        matrix = self.select_features(names, len(names))
        source = InputAdapter(matrix if len(rows) == matrix.shape[0] else matrix[rows])
        source.names = names
        return source
