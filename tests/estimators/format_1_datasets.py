"""The inputs of the data sets in tests/models/format-1-datasets.pickle, which names ``make_batches``."""

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy import sparse

TARGET = np.arange(12.0) % 5
MATRIX = np.column_stack([np.arange(12.0), np.arange(12.0) % 3])
TABLE = pa.table({"x": MATRIX[:, 0], "code": list("abc") * 4})


def make_batches():
    return [(TABLE[:6], TARGET[:6]), (TABLE[6:], TARGET[6:])]


def write_partitions(directory):
    for key, rows in (("a", slice(0, 6)), ("b", slice(6, 12))):
        (directory / f"key={key}").mkdir(parents=True)
        table = pa.table({"x": MATRIX[rows, 0], "y": TARGET[rows]})
        parquet.write_table(table, directory / f"key={key}" / "part.parquet")


def make_datasets(dataset_class, directory):
    return [
        dataset_class(MATRIX, TARGET, TARGET + 1),
        dataset_class(sparse.csr_array(MATRIX), TARGET),
        dataset_class(TABLE, TARGET),
        dataset_class.from_batches(make_batches),
        dataset_class.from_parquet(directory, "y"),
        dataset_class.from_parquet(directory, "y", columns=["x"]),
    ]
