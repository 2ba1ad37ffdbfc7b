"""Reads the LibSVM (SVMlight) format: ``label [qid:N] index:value ...`` on each line."""

import io
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np
from scipy import sparse

BLOCK_CHARACTERS = 1 << 22  # the parser cannot be interrupted within a block
LABEL_PATTERN = r"[+-]?[\d.][\d.,eE+-]*"
ROW_PATTERN = re.compile(rf"{LABEL_PATTERN}(\s+qid:\S+)?(\s+\d+:[^\s:,;]+)*")


@dataclass
class LibsvmData:
    """Column ``i`` of ``features`` is index ``i`` as the file spells it, whether or not it uses index 0."""

    features: Any  # a CSR array; dataclass evaluates annotations, which would force SciPy's lazy import
    labels: np.ndarray
    query_ids: np.ndarray | None

    def select_features(self, indices: np.ndarray) -> sparse.csr_array:
        """Return the columns for the distinct ``indices``. One that the file never mentions is all zeros."""
        order = np.argsort(indices)
        positions = np.searchsorted(indices, self.features.indices, sorter=order)
        columns = order[np.minimum(positions, len(indices) - 1)]
        is_selected = indices[columns] == self.features.indices
        row_starts = np.append(0, np.cumsum(is_selected))[self.features.indptr]
        entries = self.features.data[is_selected], columns[is_selected], row_starts
        return sparse.csr_array(entries, shape=(len(self.labels), len(indices)))


def strip_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def looks_like_libsvm(first_lines: Iterable[str]) -> bool:
    rows = [row for row in map(strip_comment, first_lines) if row]
    return all(map(ROW_PATTERN.fullmatch, rows)) and any(":" in row for row in rows)


def _parse_lines(lines: Sequence[str]) -> tuple[Any, np.ndarray, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    content = "\n".join(lines).encode()  # the parser skips empty lines, and does not end a line at "\r"
    return load_svmlight_file(io.BytesIO(content), zero_based=True, query_id=True)


def _parse_block(lines: Sequence[str], first_line_number: int) -> tuple[Any, np.ndarray, np.ndarray]:
    try:
        return _parse_lines(lines)
    except (ValueError, OverflowError) as error:
        if len(lines) == 1:
            raise ValueError(
                f"line {first_line_number:,}: expected 'label index:value ...' with one numeric label and"
                f" increasing indices ({error})"
            ) from None
    middle = len(lines) // 2  # the parser's errors have no line number, so bisect for it
    _parse_block(lines[:middle], first_line_number)
    return _parse_block(lines[middle:], first_line_number + middle)


def read_libsvm(stream: TextIO) -> LibsvmData:
    """Read a whole file. Raise ``ValueError``, with the line number, if a line is invalid."""
    blocks = []
    line_number = 1
    while lines := stream.readlines(BLOCK_CHARACTERS):
        blocks.append(_parse_block(lines, line_number))
        line_number += len(lines)
    matrices, label_blocks, query_blocks = zip(*blocks or [_parse_lines([])], strict=True)
    n_columns = max(matrix.shape[1] for matrix in matrices)
    for matrix in matrices:
        matrix.resize(matrix.shape[0], n_columns)
    labels = np.concatenate(label_blocks)
    query_ids = np.concatenate(query_blocks)
    if len(query_ids) not in (0, len(labels)):
        raise ValueError(f"only {len(query_ids):,} of its {len(labels):,} rows have a qid")
    features = sparse.csr_array(sparse.vstack(matrices, format="csr"))
    return LibsvmData(features, labels, query_ids if len(query_ids) else None)


def find_line_number(stream: TextIO, row_index: int) -> int:
    line_numbers = (number for number, line in enumerate(stream, 1) if strip_comment(line))
    return next(itertools.islice(line_numbers, row_index, None))
