"""Reads Weka's ARFF format, dense or sparse, into an Arrow table."""

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

ATTRIBUTE_PATTERN = re.compile(r"""@attribute\s+('(?:\\.|[^'\\])*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.IGNORECASE)
PARSED_TYPES = {"numeric": "numeric", "real": "numeric", "integer": "numeric", "date": "string"}
# The codes of Java's SimpleDateFormat, and their strptime equivalents.
DATE_CODES = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "M": "%m",
    "dd": "%d",
    "d": "%d",
    "HH": "%H",
    "H": "%H",
    "hh": "%I",
    "mm": "%M",
    "ss": "%S",
    "SSS": "%f",
    "a": "%p",
    "XXX": "%z",
    "Z": "%z",
}
DATE_TOKEN = re.compile("|".join(["'([^']*)'", *DATE_CODES]))


@dataclass
class _Attribute:
    name: str
    declared_type: str  # such as "numeric", "{yes, no}" or "date yyyy-MM-dd"

    @property
    def keyword(self) -> str:
        return re.split(r"\W", self.declared_type, maxsplit=1)[0].lower()


def looks_like_arff(first_lines: Iterable[str]) -> bool:
    declarations = (
        line.strip() for line in first_lines if line.strip() and not line.lstrip().startswith("%")
    )
    return re.match(r"@relation\s", next(declarations, ""), re.IGNORECASE) is not None


def _unquote(text: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip()).replace("\\'", "'")


def _normalize_header(lines: Iterator[str], attributes: list[_Attribute]) -> Iterator[str]:
    """Yield ``lines`` with each declaration in the form that the parser requires, and fill ``attributes``.

    The parser has no date type, truncates values declared as integers, and misreads some quoted names.
    """
    for line in lines:
        declaration = line.strip()
        if match := ATTRIBUTE_PATTERN.fullmatch(declaration):
            attribute = _Attribute(_unquote(match[1]), match[2])
            attributes.append(attribute)
            parsed_type = PARSED_TYPES.get(attribute.keyword, attribute.declared_type)
            yield f"@attribute column{len(attributes)} {parsed_type}"
        else:
            yield "@relation table" if declaration.lower().startswith("@relation") else declaration
        if declaration.lower().startswith("@data"):
            break
    yield from lines


def _parse_dates(values: Sequence[str | None], attribute: _Attribute) -> pa.Array:
    java_pattern = _unquote(attribute.declared_type[len("date") :])
    date_format = DATE_TOKEN.sub(lambda token: DATE_CODES.get(token[0]) or token[1], java_pattern)

    def parse_date(text: str) -> datetime.datetime:
        if date_format:
            return datetime.datetime.strptime(text, date_format)
        return datetime.datetime.fromisoformat(text)

    try:
        return pa.array([None if text is None else parse_date(text) for text in values], pa.timestamp("us"))
    except ValueError as error:
        raise ValueError(f"attribute {attribute.name!r}: {error}") from None


def _convert_column(values: Sequence[Any], attribute: _Attribute) -> pa.Array:
    if attribute.keyword == "date":
        return _parse_dates(values, attribute)
    if attribute.keyword in PARSED_TYPES:
        return pa.array(values, pa.float64())
    text = pa.array(values, pa.string())
    return text if attribute.keyword == "string" else text.dictionary_encode()


def read_arff(lines: Iterable[str]) -> pa.Table:
    """Read a whole file, with nominal attributes as dictionaries. Raise ``ValueError`` if it is invalid."""
    # scikit-learn's copy of liac-arff. SciPy's reader has no strings, sparse rows or non-ASCII values.
    from sklearn.externals import _arff

    attributes: list[_Attribute] = []
    try:
        rows = _arff.load(_normalize_header(iter(lines), attributes))["data"]
    except _arff.ArffException as error:  # whose own __str__ fails if the offending value contains "%"
        raise ValueError(str(error.message).replace("%d", str(error.line))) from None
    columns = zip(*rows, strict=True) if rows else [()] * len(attributes)
    arrays = [_convert_column(*pair) for pair in zip(columns, attributes, strict=True)]
    return pa.table(arrays, names=[attribute.name for attribute in attributes])
