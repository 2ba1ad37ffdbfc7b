"""Finds columns by name, whatever the letter case and spacing of a header."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from .messages import format_list, quote_value


def normalize_name(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_columns(wanted: Sequence[str], names: Sequence[str], path: Path, hint: str = "") -> list[int]:
    """The place of each wanted name. An exact match comes before one that differs in case or spaces."""
    alike = defaultdict(list)
    for place, name in enumerate(names):
        alike[normalize_name(name)].append(place)
    if absent := [name for name in wanted if normalize_name(name) not in alike]:
        others = [name for name in names if name not in wanted]
        close = difflib.get_close_matches(absent[0], others, 1)
        advice = f"Did you mean {quote_value(close[0])}?" if close else f"It has {format_list(names)}."
        raise ValueError(f"{path} has no column {format_list(absent)}. {advice}{hint}")
    places: list[int] = []
    owners: dict[int, str] = {}
    for name in wanted:
        found = alike[normalize_name(name)]
        found = [place for place in found if names[place] == name.strip()] or found
        if len(found) > 1:
            raise ValueError(
                f"{path} has {len(found)} columns named like {quote_value(name)}. Rename all but one."
            )
        if owners.setdefault(found[0], name) != name:
            raise ValueError(f"{path} has only one column for {format_list([owners[found[0]], name])}.")
        places.append(found[0])
    return places
