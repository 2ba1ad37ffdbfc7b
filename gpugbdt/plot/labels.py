"""Users' names in a picture: short enough, in a font that has their letters, and never read as markup."""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import matplotlib
from matplotlib import font_manager

from ..model.ensemble import Model

NAME_WIDTH = 32  # in Latin letters


def _width(letter: str) -> int:
    return 0 if unicodedata.combining(letter) else 2 if unicodedata.east_asian_width(letter) in "WF" else 1


def _fitting(letters: Iterable[str], width: int) -> int:
    return sum(total <= width for total in itertools.accumulate(map(_width, letters)))


def shorten_label(name: object, width: int = NAME_WIDTH) -> str:
    """On one line. The middle is left out, since long names tend to share a start or an end."""
    text = "".join(" " if unicodedata.category(each) in ("Cc", "Cs") else each for each in str(name))
    if _fitting(text, width) == len(text):
        return text if text.strip() else repr(text)
    return (
        f"{text[: _fitting(text, width // 2)]}…{text[len(text) - _fitting(text[::-1], (width - 1) // 2) :]}"
    )


@functools.cache
def _letters_of(path: str) -> frozenset[str]:
    return frozenset(map(chr, font_manager.get_font(path).get_charmap()))


def _families(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """The style's fonts, then installed ones that have the letters that those lack. Also what none has."""
    families, lacking = list(matplotlib.rcParams["font.family"]), set("".join(texts)) - {"\n"}
    for family in families:
        lacking -= _letters_of(font_manager.findfont(font_manager.FontProperties(family=[family])))
    # The last resort has a placeholder for every letter.
    fonts = [
        f for f in font_manager.fontManager.ttflist if f.style == "normal" and "Last Resort" not in f.name
    ]
    for font in sorted(fonts, key=lambda font: (font.weight != 400, "Sans" not in font.name, font.name)):
        if lacking and not lacking.isdisjoint(_letters_of(font.fname)):
            families.append(font.name)
            lacking -= _letters_of(font.fname)
    return families, lacking


def literal(texts: Iterable[str]) -> dict[str, Any]:
    """The properties with which Matplotlib shows these texts as they are."""
    return {"family": _families(texts)[0], "parse_math": False, "usetex": False}


def column_labels(model: Model, places: Iterable[int], width: int = NAME_WIDTH) -> dict[int, str]:
    """A name that would look like another, or that no font can show, is followed by its position."""
    if model.schema.names is None:
        return {place: f"X[{place}]" for place in places}
    names = [shorten_label(name, width) for name in model.schema.names]
    labels = {place: names[place] for place in places}
    counts, lacking = Counter(names), _families(labels.values())[1]
    return {
        place: label if counts[label] == 1 and lacking.isdisjoint(label) else f"{label} [{place}]"
        for place, label in labels.items()
    }


def output_labels(model: Model) -> list[str]:
    """The classes, or else the targets."""
    if model.classes is None:
        return [f"output {number}" for number in range(model.n_outputs)]
    return [shorten_label(label, 20) for label in model.classes]
