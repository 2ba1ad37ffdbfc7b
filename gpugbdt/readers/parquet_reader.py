"""Finds Parquet files by path, directory or glob pattern, and reads them in batches."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from .hive_partitions import convert_partition_values, parse_partition_values

BUFFER_BYTES = 1 << 18  # for each column, so that a huge row group is not read whole
# Spark and Impala write INT96. In Arrow's default unit, nanoseconds, dates outside 1677 to 2262 overflow.
INT96_UNIT = "us"
GLOB_CHARACTERS = re.compile(r"[*?[]")

type FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    from pyarrow import parquet  # which a command that reads only text need not load

    try:
        with pa.OSFile(os.fsencode(path)) as source:
            yield parquet.ParquetFile(
                source, pre_buffer=False, buffer_size=BUFFER_BYTES, coerce_int96_timestamp_unit=INT96_UNIT
            )
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error


def get_file_signature(path: FilePath) -> tuple[int, int]:
    """Return the size and modification time, which change when the file does."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


@dataclass
class ParquetFile:
    """One file's metadata. The file itself is open only while it is being read."""

    path: Path
    signature: tuple[int, int]
    n_rows: int
    schema: pa.Schema  # the stored columns, then the partition keys
    partition_values: dict[str, pa.Array] = field(default_factory=dict)  # each of length 1

    @property
    def index_names(self) -> list[str]:
        """The columns that store a pandas index."""
        columns = (self.schema.pandas_metadata or {}).get("index_columns", [])
        return [name for name in columns if isinstance(name, str)]

    def _check_unchanged(self) -> None:
        if get_file_signature(self.path) != self.signature:
            raise ValueError(f"{self.path} has changed since it was first opened. Load the data again.")

    def read_batches(self, names: list[str], batch_rows: int, use_threads: bool = True) -> Iterator[pa.Table]:
        """Yield nonempty tables of the columns ``names``, which must be distinct."""
        stored_names = [name for name in names if name not in self.partition_values]
        schema = pa.schema(map(self.schema.field, names))  # whose field metadata marks pandas periods
        self._check_unchanged()
        with _open_parquet(self.path) as file:
            for batch in file.iter_batches(batch_rows, columns=stored_names, use_threads=use_threads):
                columns = [
                    batch.column(name)
                    if name not in self.partition_values
                    else self.partition_values[name].take(pa.repeat(0, batch.num_rows))
                    for name in names
                ]
                self._check_unchanged()
                if batch.num_rows:
                    yield pa.table(columns, schema=schema)


def is_glob_pattern(path: FilePath) -> bool:
    return not os.path.exists(path) and bool(GLOB_CHARACTERS.search(os.fspath(path)))


def _is_metadata(name: str) -> bool:
    """Whether a directory entry is a writer's own, such as ``_SUCCESS``, ``_temporary`` or ``.a.crc``."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for entry in path.iterdir() if not _is_metadata(entry.name) for file in _list_files(entry)]


def _expand_path(path: FilePath) -> tuple[Path, list[Path]]:
    """Return the directory in which the search starts, and the files found, as absolute paths."""
    given = Path(path).expanduser()
    if is_glob_pattern(given):
        root = Path(*itertools.takewhile(lambda part: not GLOB_CHARACTERS.search(part), given.parts))
        pattern = given.relative_to(root)
        matches = [
            root / match
            for match in glob.glob(str(pattern), root_dir=root, recursive=True)
            if not any(_is_metadata(part) for part in PurePath(match).parts if part not in pattern.parts)
        ]
    else:
        root = given if given.is_dir() else given.parent
        matches = [given] if given.exists() else []
    if not matches:
        raise FileNotFoundError(f"No file or directory matches {os.fspath(path)}")
    files = {file.absolute() for match in matches for file in _list_files(match)}
    return root.absolute(), sorted(files, key=str)


def find_files(path: FilePath) -> list[Path]:
    """Return the data files of a file path, a directory or a glob pattern, in the order of their names."""
    return _expand_path(path)[1]


def _read_metadata(path: Path) -> ParquetFile:
    signature = get_file_signature(path)
    with _open_parquet(path) as file:
        return ParquetFile(path, signature, file.metadata.num_rows, file.schema_arrow)


def _add_partition_columns(files: Sequence[ParquetFile], root: Path) -> None:
    """Add the keys in directory names below ``root``. A file that stores a key, as from Polars, keeps it."""
    owners: dict[str, list[tuple[ParquetFile, str | None]]] = {}
    for file in files:
        for key, text in parse_partition_values(file.path.parent.relative_to(root)).items():
            if key not in file.schema.names:
                owners.setdefault(key, []).append((file, text))
    for key, pairs in owners.items():
        values = convert_partition_values(key, [text for _, text in pairs], pairs[0][0].schema)
        for index, (file, _) in enumerate(pairs):
            file.partition_values[key] = values.slice(index, 1)
            file.schema = file.schema.append(pa.field(key, values.type))


def open_parquet_files(paths: Iterable[FilePath]) -> list[ParquetFile]:
    """Read the metadata of every file that ``paths`` name.

    Partition keys come from the directories below the one that all of ``paths`` have in common.
    """
    expansions = [_expand_path(path) for path in paths]
    files = [_read_metadata(path) for _, found in expansions for path in found]
    if files:
        _add_partition_columns(files, Path(os.path.commonpath([root for root, _ in expansions])))
    return files


def _unify_types(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(first) and not pa.types.is_dictionary(second) and second != pa.null():
        second = pa.dictionary(first.index_type, second)
    elif pa.types.is_dictionary(second) and not pa.types.is_dictionary(first) and first != pa.null():
        first = pa.dictionary(second.index_type, first)
    schemas = [pa.schema([("column", each)]) for each in (first, second)]
    unified = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.dictionary(pa.int32(), unified.value_type) if pa.types.is_dictionary(unified) else unified


def unify_schemas(files: Sequence[ParquetFile]) -> pa.Schema:
    """Return the first file's columns, with types that represent the values of every file."""
    first = files[0]
    schema = first.schema
    for file in files[1:]:
        if file.schema.equals(schema):
            continue
        if differing := sorted(set(schema.names) ^ set(file.schema.names)):
            raise ValueError(f"Only one of {first.path} and {file.path} has the column {differing[0]!r}.")
        for index, column in enumerate(schema):
            other_type = file.schema.field(column.name).type
            try:
                data_type = (
                    column.type if other_type == column.type else _unify_types(column.type, other_type)
                )
            except pa.ArrowException:
                raise ValueError(
                    f"{file.path}: the column {column.name!r} has the type {other_type}, but {column.type} in"
                    " earlier files."
                ) from None
            schema = schema.set(index, column.with_type(data_type))
    return schema
