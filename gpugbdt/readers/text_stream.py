"""Opens a text file, which may be compressed."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from .messages import quote_value


def get_compression(path: Path) -> str | None:
    return {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix that names the format: ``.csv`` for ``a.CSV.gz``."""
    return (path.with_suffix("") if get_compression(path) else path).suffix.lower()


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Open ``path`` without translating line ends. Decoding and read errors become ``ValueError``."""
    try:
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"--encoding {quote_value(encoding)} is not the name of an encoding.") from None
    try:
        stream = pa.input_stream(pa.OSFile(bytes(path)), get_compression(path))
        with io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="") as lines:
            yield lines
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.upper()} text. Give its encoding, such as --encoding cp1252 for a CSV"
            " from Excel or --encoding utf-16 for Excel's Unicode text, or save it as UTF-8."
        ) from None
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
