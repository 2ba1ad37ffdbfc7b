"""Axes to draw on, and the checks of arguments that the pictures share."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

from ..estimators.base import TreeEstimator
from ..model.ensemble import Model
from .labels import literal

POINTS = 72  # to an inch
ROW_INCHES = 0.24
USUAL_MARGIN_INCHES = 0.5  # what a figure without a layout engine leaves for tick labels


def get_model(estimator: Any) -> Model:
    if not isinstance(estimator, TreeEstimator):
        raise TypeError(f"Give a fitted gpugbdt estimator, not {type(estimator).__name__}")
    return estimator.model_


def check_limit(name: str, value: Any) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and value >= 1):
        raise ValueError(f"{name} must be None or a whole number from 1, not {value!r}")


def get_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """The given axes, or those of a new figure of so many inches."""
    if ax is not None:
        return ax
    # Only now, since a server that brings its own figure should not start pyplot.
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def labelled_rows(ax: Axes | None, labels: Sequence[str]) -> Axes:
    """Axes with a row for each label, from the top down. The labels shrink if they would overlap."""
    size = FontProperties(size=matplotlib.rcParams["ytick.labelsize"]).get_size_in_points()
    if ax is not None:
        size = min(size, 0.8 * ax.bbox.height * POINTS / ax.figure.dpi / len(labels))
    ax = get_axes(ax, 7.5, 1.3 + ROW_INCHES * size / 10 * max(len(labels), 4))
    ax.set_yticks(range(len(labels)), labels, size=size, **literal(labels))
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    if ax.figure.figure.get_layout_engine() is None:
        needed = max(label.get_window_extent().width for label in ax.get_yticklabels())
        share = np.clip((needed - USUAL_MARGIN_INCHES * ax.figure.dpi) / ax.bbox.width, 0, 0.7)
        box = ax.get_position()
        ax.set_position((box.x0 + share * box.width, box.y0, (1 - share) * box.width, box.height))
        ax.set_in_layout(True)  # so that a later tight_layout still counts them
    return ax


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    # Matplotlib leaves out a label that starts with an underscore, so the texts are set afterwards.
    legend, style = ax.legend(handles, ["-"] * len(labels), frameon=False, **options), literal(labels)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **style)
