"""A user's table, of any library, behind one interface."""

import sys
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from ..devices import Array, Device, is_on_gpu
from ..devices.arrays import is_sparse
from ..limits import MAX_ROWS, check_count
from .bin_storage import FASTEST
from .columns import (
    NUMBER,
    DictionaryColumn,
    NumericColumn,
    RawColumn,
    dictionary_encode,
    from_array,
    from_frame,
    from_pandas,
    infer_value_type,
    is_collection,
    number_of,
)
from .feature_matrix import ColumnTable, FeatureMatrix, LookupColumn

NAMES_SHOWN = 5  # in a message
DLPACK_CUDA = (2, 13)  # device and managed memory
ARROW = pa.Array, pa.ChunkedArray, pa.RecordBatch, pa.Table


def _from_arrow(data: Any) -> np.ndarray:
    if isinstance(data, pa.RecordBatch | pa.Table):
        return np.column_stack([_from_arrow(column) for column in data.columns])
    if isinstance(data, pa.ChunkedArray) and pa.types.is_dictionary(data.type) and data.num_chunks:
        # Converted whole, each null would become the last value of the dictionary.
        return np.concatenate([_from_arrow(chunk) for chunk in data.chunks])
    return data.to_numpy(zero_copy_only=False)


def as_array(data: Any) -> Array:
    """A NumPy array, or a CuPy array that shares the memory of data on a GPU."""
    if is_on_gpu(data):
        return data
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.float64 if data.dtype.kind in "biuf" else object), np.nan)
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    if isinstance(data, ARROW):
        return _from_arrow(data)
    on_gpu = hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in DLPACK_CUDA
    if on_gpu or hasattr(data, "__cuda_array_interface__"):
        import cupy

        return cupy.from_dlpack(data) if on_gpu else cupy.asarray(data)
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data)
    array = np.asarray(data)
    # NumPy would turn the numbers of a list into text if any of its values is text.
    return np.asarray(data, object) if array.dtype.kind in "US" and not hasattr(data, "dtype") else array


def is_pandas_frame(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def is_pandas_series(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].Series)


def _as_row(values: list[Any]) -> np.ndarray:
    """Objects, since one type for them all might round a large integer."""
    row = np.empty((1, len(values)), object)
    for place, value in enumerate(values):
        if is_collection(value):
            raise TypeError(
                f"One row must have one value for each column, but it has a {type(value).__name__}"
            )
        row[0, place] = value
    return row


class InputAdapter:
    """``matrix`` is set if every column is a number and they are in one array or sparse matrix."""

    storage = FASTEST

    def __init__(self, data: Any, one_row: bool = False) -> None:
        """``one_row`` allows a list of values, or a dict or a pandas Series of them by column name."""
        self.names: list[Any] | None = None
        self.matrix: Array = None
        self._frame: Any = None
        self._array: Array = None
        self._columns: dict[int, RawColumn] = {}
        self._coded: dict[int, DictionaryColumn] = {}
        if type(data).__module__.startswith("cupyx.scipy.sparse"):
            data = data.get()
        if isinstance(data, pa.RecordBatch):  # Narwhals does not know it, and NumPy would drop its names
            data = pa.Table.from_batches([data])
        if one_row and isinstance(data, Mapping):
            self.names, data = list(data), _as_row(list(data.values()))
        elif one_row and is_pandas_series(data):
            self.names = data.index.tolist()
            data = _as_row(list(data.array))
        elif one_row and isinstance(data, list | tuple) and data and not is_collection(data[0]):
            data = _as_row(list(data))
        self.pandas = data if is_pandas_frame(data) else None
        frame = (
            None
            if isinstance(data, np.ndarray) or is_on_gpu(data) or is_sparse(data)
            else nw.from_native(data, pass_through=True)
        )
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("X is a lazy frame. Collect it first.")
        if isinstance(frame, nw.DataFrame):
            self._frame, self.names, shape = frame, list(frame.columns), frame.shape
        else:
            self._array = data if is_sparse(data) else as_array(data)
            shape = self._array.shape
            if len(shape) != 2:
                raise ValueError(
                    f"X must be a table of rows and columns, but its shape is {shape}. Reshape your data with"
                    " X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is one row."
                )
            if self._array.dtype.kind in "biuf":
                self.matrix = self._array
        self.n_rows, self.n_columns = shape
        if self.names and len(set(map(str, self.names))) < len(self.names):
            raise ValueError(
                f"X has several columns named {Counter(map(str, self.names)).most_common(1)[0][0]!r}"
            )
        if not self.n_columns:
            raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
        check_count(self.n_rows, MAX_ROWS, "X has {} rows")
        self.n_stored = data.nnz if is_sparse(data) else self.n_rows * self.n_columns
        self.gpu: int | None = self._array.device.id if is_on_gpu(self._array) else None

    def slabs(self, n_rows: int) -> Iterator[tuple[slice, "InputAdapter"]]:
        """The table in parts, so that what is made of one can be dropped before the next is read."""
        data = self._array if self._frame is None else self._frame
        if self.n_rows <= n_rows:
            yield slice(None), self
            return
        data = data.tocsr() if is_sparse(data) else data
        for start in range(0, self.n_rows, n_rows):
            rows = slice(start, start + n_rows)
            yield rows, InputAdapter(data[rows] if self._frame is None else data[rows].to_native())

    def label(self, index: int) -> str:
        return f"Column {self.names[index]!r}" if self.names else f"Column {index}"

    def column(self, index: int) -> RawColumn:
        if index not in self._columns:
            self._columns[index] = self._read(index)
        return self._columns[index]

    def number_kind(self, index: int) -> str | None:
        """The kind of a column of numbers or dates, or None if only its distinct values can tell."""
        if self.matrix is not None:
            return NUMBER
        column = self.column(index)
        return column.kind if isinstance(column, NumericColumn) else None

    def expect_coded(self, indices: Iterable[int]) -> None:
        """Says which columns ``coded`` will be asked for, in case they are best read together."""

    def read_ahead(self, host: Device, coded: Container[int]) -> None:
        """Reads a frame's columns, and codes some of any table's, on several threads."""
        if self.gpu is None and host.n_threads > 1:
            places = [at for at in range(self.n_columns) if self.matrix is None or at in coded]
            host.map(lambda index: self.coded(index) if index in coded else self.column(index), places)

    def coded(self, index: int) -> DictionaryColumn:
        if index not in self._coded:
            self._coded[index] = dictionary_encode(self.column(index))
        return self._coded[index]

    def list_category_orders(self, index: int) -> list[list[Any]]:
        """For an ordered category, its values in order, once for each chunk that declares them."""
        if self._frame is None or not self.names:
            return []
        if self.pandas is not None:
            column = self.pandas[self.names[index]]
            if column.dtype.name == "category":
                return [column.dtype.categories.tolist()] if column.dtype.ordered else []
        series = self._frame.get_column(self.names[index])
        if series.dtype != nw.Categorical and series.dtype != nw.Enum:
            return []
        native = series.to_native()
        if isinstance(native, pa.ChunkedArray):
            return [
                chunk.dictionary.drop_null().to_pylist() for chunk in native.chunks if native.type.ordered
            ]
        return [series.cat.get_categories().to_list()] if series.dtype == nw.Enum else []

    def numbers(self, index: int, kind: str) -> Any:
        """A column that must hold this kind of number, as ``table`` takes it."""
        column, label = self.column(index), self.label(index)
        if isinstance(column, NumericColumn):
            if column.kind != kind and not (column.values != column.values).all():
                raise ValueError(f"{label} held {kind}s in training, but now holds {column.kind}s")
            return column.values
        for value in column.values:
            if infer_value_type(value) != kind:
                raise ValueError(f"{label} held {kind}s in training, but now holds {value!r}")
        return LookupColumn(column.codes, np.array([*map(number_of, column.values), np.nan]))

    def table(self, columns: list[Any]) -> FeatureMatrix:
        return ColumnTable(columns, self.n_rows)

    def _read(self, index: int) -> RawColumn:
        if is_sparse(self._array):
            raise ValueError(
                "A sparse X can hold only real numbers, and no categories or dates. Use a dense table."
            )
        if self.pandas is not None and self.names:
            return from_pandas(self.pandas[self.names[index]], self.label(index))
        if self._frame is not None and self.names:
            return from_frame(self._frame, self.names[index], self.label(index))
        return from_array(self._array[:, index], self.label(index))
