"""Pictures with a row for each of the columns that matter most."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap
from scipy.stats import rankdata

from ..data.columns import CATEGORY
from ..devices import to_host
from ..estimators.base import TreeEstimator
from ..model.ensemble import Model
from .axes import add_legend, check_limit, get_model, labelled_rows
from .labels import column_labels, literal, output_labels

MEANINGS = {"gain": "share of the gain", "cover": "share of the splits' cover", "count": "number of splits"}
LOW_TO_HIGH = LinearSegmentedColormap.from_list(
    "low to high", ["#1e78e0", "#8a3fb0", "#f02850"]
).with_extremes(bad="0.65")
MOST_DOTS = 2000  # in a row
SWARM_CELLS = 100
MOST_COLOURS = 10


def _top_rows(
    model: Model, scores: np.ndarray, max_features: int | None, ax: Axes | None
) -> tuple[Axes, Any]:
    """The axes, labelled with the columns of highest score, and those columns' positions."""
    check_limit("max_features", max_features)
    places = np.argsort(-scores, kind="stable")[:max_features]
    ax = labelled_rows(ax, list(column_labels(model, places.tolist()).values()))
    if len(places) < len(scores):
        ax.set_title(f"top {len(places):,} of {len(scores):,} columns", loc="right", size="small")
    return ax, places


def importances(
    estimator: TreeEstimator, kind: str = "gain", *, max_features: int | None = 20, ax: Axes | None = None
) -> Axes:
    """A bar for each of the most important columns. ``kind`` is "gain", "cover" or "count"."""
    model = get_model(estimator)
    values = model.importances(kind)
    values = values if kind == "count" else values / (values.sum() or 1.0)
    ax, places = _top_rows(model, values, max_features, ax)
    bars = ax.barh(range(len(places)), values[places], height=0.7)
    size = 0.85 * float(ax.get_yticklabels()[0].get_fontsize())
    ax.bar_label(bars, fmt="{:,.0f}" if kind == "count" else "{:.1%}", padding=3, size=size, usetex=False)
    ax.set(xlabel=MEANINGS[kind], xlim=(0, 1.2 * (values.max() or 1.0)), xticks=[])
    ax.spines["bottom"].set_visible(False)
    return ax


def _swarm(values: np.ndarray) -> np.ndarray:
    """Offsets from a row's middle, which spread dots as widely as they are dense."""
    cells = np.rint(SWARM_CELLS * (values - values.min()) / (np.ptp(values) or 1.0))
    layers = rankdata(cells, "ordinal") - rankdata(cells, "min")
    return 0.4 * np.ceil(layers / 2) * np.where(layers % 2, 1, -1) / max(layers.max() / 2, 4)


def _draw_dots(ax: Axes, estimator: TreeEstimator, X: Any, values: np.ndarray, places: np.ndarray) -> None:
    schema, table = estimator.model_.schema, estimator._read(X)[1]
    # In a random order, so that a sorted table does not put one colour on top.
    rows = np.random.default_rng(0).choice(len(values), min(len(values), MOST_DOTS), replace=False)
    dots = []
    for row, place in enumerate(places):
        shades = np.full(len(rows), np.nan)
        if schema.inputs[place].kind != CATEGORY:
            feature = int(np.searchsorted(schema.input_of_feature, place))
            column = to_host(table.read(rows, slice(feature, feature + 1)))[:, 0]
            # By rank among the distinct values, which neither an outlier nor a common value can flatten.
            present = ~np.isnan(column)
            distinct, ranks = np.unique(column[present], return_inverse=True)
            shades[present] = ranks / (len(distinct) - 1) if len(distinct) > 1 else 0.5
        dots.append((values[rows, place], row + _swarm(values[rows, place]), shades))
    across, down, shades = np.concatenate(dots, axis=1)
    ax.axvline(0, color="0.75", linewidth=0.8, zorder=0)
    ax.scatter(across, down, s=7, c=LOW_TO_HIGH(shades), linewidths=0, rasterized=len(across) > MOST_DOTS)
    key = ax.inset_axes((1.02, 1 - min(20 / len(places), 1), 0.02, min(20 / len(places), 1)))
    bar = ax.figure.colorbar(ScalarMappable(cmap=LOW_TO_HIGH), cax=key)
    bar.set_ticks([0, 1], labels=["low", "high"], size="small")
    bar.set_label("value" + "\n(grey: level or missing)" * bool(np.isnan(shades).any()), size="small")
    key.yaxis.labelpad = -18
    key.tick_params(length=0)
    key.spines[:].set_visible(False)


def _draw_stacks(ax: Axes, model: Model, sizes: np.ndarray) -> None:
    """``sizes`` has the shape (n_outputs, n_rows)."""
    rows = range(sizes.shape[1])
    if len(sizes) > MOST_COLOURS:
        ax.barh(rows, sizes.sum(axis=0), height=0.7)
    else:
        colours = matplotlib.colormaps["tab10"]
        stacks = [
            ax.barh(rows, size, height=0.7, left=end - size, color=colours(number))
            for number, (size, end) in enumerate(zip(sizes, sizes.cumsum(axis=0), strict=True))
        ]
        add_legend(ax, stacks, output_labels(model), loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_xlabel(
        f"mean absolute SHAP value, summed over {'outputs' if model.classes is None else 'classes'}"
    )


def shap_summary(
    estimator: TreeEstimator,
    X: Any,
    *,
    output: Any = None,
    max_features: int | None = 20,
    ax: Axes | None = None,
) -> Axes:
    """For the columns that move the predictions of ``X`` most, a dot for each row at its SHAP value.

    ``output`` is a class's label, or a target's position. Without it, a model with several margins a row gets
    bars of the mean absolute value. Two classes count as one margin, that of the second.
    """
    model = get_model(estimator)
    choices = list(range(model.n_outputs)) if model.classes is None else model.classes.tolist()
    if output is not None and output not in choices:
        raise ValueError(f"output must be one of {choices}, not {output!r}")
    values = to_host(estimator.shap_values(X))[..., :-1]
    if not len(values):
        raise ValueError("X has no rows")
    if output is None and len(choices) > (1 if model.classes is None else 2):
        sizes = np.abs(values).mean(axis=0)
        ax, places = _top_rows(model, sizes.sum(axis=0), max_features, ax)
        _draw_stacks(ax, model, sizes[:, places])
        return ax
    number = len(choices) - 1 if output is None else choices.index(output)
    if values.ndim == 3:
        values = values[:, number]
    elif number < len(choices) - 1:
        values = -values
    ax, places = _top_rows(model, np.abs(values).mean(axis=0), max_features, ax)
    _draw_dots(ax, estimator, X, values, places)
    label = "SHAP value" + (f" for {output_labels(model)[number]}" if len(choices) > 1 else "")
    ax.set_xlabel(label, **literal([label]))
    return ax
