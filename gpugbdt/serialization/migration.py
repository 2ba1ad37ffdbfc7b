"""Converts the header of a model file from an earlier format version to the current one.

The decoder reads only the current version. A field that format 2 adds needs its value for older files in
``_migrate_version_1``. The arrays have the same layout in both versions.
"""

from collections.abc import Callable
from typing import Any

from ..data.category_matching import MIXED_TYPES
from ..data.columns import CATEGORY
from ..limits import MAX_OUTPUTS

FORMAT_VERSION = 2

Header = dict[str, Any]


def _migrate_input(kind: str, levels: list[str], target_encoding_count: int) -> list[Any]:
    """The level names stay, since the category sets and the target encodings are in their order."""
    if not 0 <= target_encoding_count <= MAX_OUTPUTS:
        raise ValueError("a column has an invalid number of target encodings")
    features: list[Any] = [["target"]] * target_encoding_count
    if kind == CATEGORY and not features:
        features = [["native", list(range(len(levels)))]]
    return [kind, levels, features, MIXED_TYPES]


def _migrate_version_1(header: Header) -> Header:
    return header | {
        "inputs": [_migrate_input(*column) for column in header["inputs"]],
        "float32_sides": None,
        "needs_offsets": False,
        "target_names": None,
    }


# Each function converts a header of that version to the next version.
MIGRATIONS: dict[int, Callable[[Header], Header]] = {1: _migrate_version_1}
READABLE_VERSIONS = (*MIGRATIONS, FORMAT_VERSION)


def migrate_header(header: Header, version: int) -> Header:
    for source_version in range(version, FORMAT_VERSION):
        header = MIGRATIONS[source_version](header)
    return header
