"""Batches from a user's function, and the proof that it yields the same rows every time."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from gpugbdt_kernels.binning.batch_checksum import add_to_digests

from ..devices import to_host
from ..devices.arrays import is_sparse
from .batch_scan import VECTORS, BatchScan, host_vector
from .batches import BatchSource
from .bin_storage import Storage
from .columns import CATEGORY, NumericColumn, infer_value_type, number_of
from .feature_matrix import EVERY, MatrixTable
from .input_adapter import NAMES_SHOWN, InputAdapter
from .target_columns import align_target_columns, get_target_names

MARK_ROWS = 1 << 16  # the least between two rows at which the digests are kept
SAME_ROWS = (
    "The function must start afresh on every call, and yield the same rows in the same order: seed any"
    " shuffling or sampling, and leave its files unchanged."
)

MakeIterator = Callable[[], Iterable[Any]]
Batch = tuple[InputAdapter, dict[str, Any]]


def _fields(item: Any) -> dict[str, Any]:
    names = ("X", *VECTORS)
    if isinstance(item, tuple | list) and len(item) in (2, 3):
        item = dict(zip(names, item, strict=False))
    if not isinstance(item, Mapping) or not {"X", "y"} <= item.keys() <= set(names):
        raise TypeError(
            "A batch must be (X, y), (X, y, sample_weight), or a dict with X, y and any of sample_weight,"
            " base_margin, qid and groups"
        )
    if item["y"] is None:
        raise ValueError("Training requires y to be passed, but a batch's y is None")
    return {name: value for name, value in item.items() if value is not None or name == "X"}


def _is_empty(values: Any) -> bool:
    if isinstance(shape := getattr(values, "shape", None), tuple):
        return shape[:1] == (0,)
    return hasattr(values, "__len__") and not len(values)


def _batches(make_iterator: MakeIterator) -> Iterator[Batch]:
    """Those that have rows, on the host. An empty one may have any columns and types."""
    forms = set()
    for item in make_iterator():
        vectors = _fields(item)
        X = vectors.pop("X")
        if not (_is_empty(X) and _is_empty(vectors["y"])):
            batch = InputAdapter(X)
            forms.add(is_sparse(batch.matrix))
            if len(forms) > 1:
                raise ValueError("Some batches are sparse and some are dense. Give them all in one form.")
            yield batch if batch.gpu is None else InputAdapter(to_host(batch.matrix)), vectors


def _check_columns(batch: InputAdapter, names: list[Any] | None, n_columns: int, start: int) -> None:
    if (batch.names, batch.n_columns) == (names, n_columns):
        return
    change = f"there are {batch.n_columns} and not {n_columns}"
    if batch.names and names and set(batch.names) != set(names):
        sides = {"lacks": (names, set(batch.names)), "adds": (batch.names, set(names))}
        odd = {verb: [name for name in own if name not in other] for verb, (own, other) in sides.items()}
        change = "that batch " + " and ".join(
            f"{verb} {own[:NAMES_SHOWN]}" for verb, own in odd.items() if own
        )
    elif batch.n_columns == n_columns:
        change = "their order differs" if batch.names and names else "only some batches name them"
    raise ValueError(f"The columns change at row {start:,} of the batches: {change}")


class IteratorSource(BatchSource):
    def __init__(self, make_iterator: MakeIterator, first: Iterator[Batch], storage: Storage) -> None:
        """``first`` is the first pass, which has at least one batch."""
        self._make_iterator = make_iterator
        self._marks: dict[int, np.ndarray] = {}  # the columns' digests up to some rows
        batch_scan, marked = None, 0
        for batch, vectors in first:
            if batch_scan is None:
                super().__init__(batch.names, batch.n_columns, storage)
                batch_scan, digests = BatchScan(self.n_columns), np.zeros(self.n_columns, np.int64)
                indices = list(range(self.n_columns))
            start = batch_scan.n_rows
            _check_columns(batch, self.names, self.n_columns, start)
            batch_scan.add(batch, indices, vectors)
            self._digest(digests, batch, start, indices)
            if batch_scan.n_rows >= marked + MARK_ROWS:
                self._marks[marked := batch_scan.n_rows] = digests.copy()
        assert batch_scan is not None
        self._marks[batch_scan.n_rows] = digests
        self._learn(batch_scan, {})
        self.vectors = batch_scan.vectors()
        self._target_names = get_target_names(self.vectors["y"])
        self._arrays = {name: host_vector(values, name, self.n_rows) for name, values in self.vectors.items()}

    @staticmethod
    def _digest(digests: np.ndarray, batch: InputAdapter, start: int, indices: list[int]) -> None:
        """Of numbers and dates. Text is read only once."""
        if batch.matrix is not None:
            return add_to_digests(digests, MatrixTable(batch.matrix).read(EVERY), start)
        for index in indices:
            column = batch.column(index)
            if isinstance(column, NumericColumn):
                values = to_host(column.values)
            elif column.declared or all(infer_value_type(value) == CATEGORY for value in column.values):
                continue
            else:
                numbers = [
                    np.nan if infer_value_type(value) == CATEGORY else number_of(value)
                    for value in column.values
                ]
                values = np.array([*numbers, np.nan])[column.codes]
            add_to_digests(digests[index : index + 1], MatrixTable(values[:, None]).read(EVERY), start)

    def _check_vectors(self, vectors: dict[str, Any], rows: slice) -> None:
        for name, held in self._arrays.items():
            same = name in vectors
            if same and held.dtype.kind in "biuf":
                given = host_vector(vectors[name], name, rows.stop - rows.start)
                if name == "y":
                    given = align_target_columns(given, get_target_names(vectors[name]), self._target_names)
                same = np.array_equal(given, held[rows]) or (
                    given.dtype.kind == "f" and np.array_equal(given, held[rows], equal_nan=True)
                )
            if not same:
                raise ValueError(f"{name} changed between two passes over the batches. {SAME_ROWS}")

    def batches(self, indices: list[int]) -> Iterator[tuple[slice, InputAdapter]]:
        digests, stop = np.zeros(self.n_columns, np.int64), 0
        numeric = [index for index in indices if self._kinds[index] != CATEGORY]
        for batch, vectors in _batches(self._make_iterator):
            rows = slice(stop, stop := stop + batch.n_rows)
            if stop > self.n_rows:
                break
            _check_columns(batch, self.names, self.n_columns, rows.start)
            self._check_vectors(vectors, rows)
            self._digest(digests, batch, rows.start, numeric)
            if stop in self._marks and (changed := (digests != self._marks[stop])[numeric]).any():
                label = self.label(numeric[changed.argmax()])
                raise ValueError(f"{label} changed between two passes over the batches. {SAME_ROWS}")
            yield rows, batch
        if stop != self.n_rows:
            now = "more" if stop > self.n_rows else f"{stop:,}"
            raise ValueError(
                f"The batches had {self.n_rows:,} rows at first, and now have {now}. {SAME_ROWS}"
            )


def _stacked(batches: Iterator[Batch]) -> tuple[InputAdapter, dict[str, np.ndarray]]:
    """Sparse batches are joined, since their values take little more memory than their bins do."""
    batch_scan, parts = BatchScan(0), list[Any]()
    for batch, vectors in batches:
        _check_columns(batch, None, parts[0].shape[1] if parts else batch.n_columns, batch_scan.n_rows)
        batch_scan.add(batch, [], vectors)
        parts.append(sparse.csr_array(batch.matrix, copy=True))
    return InputAdapter(sparse.vstack(parts, "csr")), batch_scan.vectors()


def read_batches(make_iterator: MakeIterator, storage: Storage) -> tuple[InputAdapter, dict[str, np.ndarray]]:
    """The table, and what comes with its rows, by the names of ``Dataset``'s parameters."""
    if not callable(make_iterator):
        raise TypeError(
            "from_batches reads the batches several times, so it needs a function that returns a new iterator"
            f" on each call, not a {type(make_iterator).__name__}"
        )
    batches = _batches(make_iterator)
    first = next(batches, None)
    if first is None:
        raise ValueError("The batches have 0 rows while a minimum of 1 is required.")
    sparse_first, batches = is_sparse(first[0].matrix), itertools.chain(iter([first]), batches)
    del first
    if sparse_first:
        source, vectors = _stacked(batches)
        source.storage = storage
        return source, vectors
    source = IteratorSource(make_iterator, batches, storage)
    return source, source.vectors
