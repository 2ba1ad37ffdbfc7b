"""The options that every file reader takes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class FormatOptions:
    """How a text file is written. An option that is ``None`` is detected from the content."""

    delimiter: str | None = None
    decimal: str | None = None  # the decimal separator
    date_format: str | None = None  # as for strptime
    encoding: str = "utf-8"
    header: bool | None = None
    missing: list[str] = field(default_factory=list)  # null tokens, which replace the default ones
    first_index: int | None = None  # the LibSVM index of the first column
