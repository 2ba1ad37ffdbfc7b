"""A tree, drawn from left to right, so that long names take width and many leaves take height."""

import itertools
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.text import Text

from ..estimators.base import TreeEstimator
from ..model.ensemble import Model
from ..rules import check_tree_number
from .axes import POINTS, check_limit, get_axes, get_model
from .display_tree import DisplayNode, build_display_tree, list_leaves
from .labels import column_labels, literal, output_labels, shorten_label

# The axes' units are points, at the size at which the letters are FONT_SIZE.
FONT_SIZE = 9.0
ROW = 31.0
GAP = 9.0
NAME_WIDTH = 24
LEAST_FONT_SIZE = 6.5
OWN_ROOM = 15.0 * POINTS, 32 * ROW
MOST_ENDS = 512


class Box(NamedTuple):
    text: str
    colour: Any
    border: str = "-"


class _ScaledText(Text):
    """Shrinks with its axes, whose size a layout engine settles only when the figure is drawn."""

    def draw(self, renderer: RendererBase) -> None:
        unit = np.abs(np.diff(self.get_transform().transform([(0, 0), (1, 1)]), axis=0)).min()
        self.set_fontsize(FONT_SIZE * min(unit * POINTS / self.figure.dpi, 1.2))
        super().draw(renderer)


def _tint(colour: Any, strength: float) -> tuple[float, ...]:
    """Pale enough for black letters."""
    return tuple(1 - 0.55 * strength * (1 - np.array(matplotlib.colors.to_rgb(colour))))


def _answers(model: Model, values: np.ndarray, middle: np.ndarray) -> list[tuple[str, Any]]:
    """The text and colour for each row of values. Numbers above ``middle`` are red."""
    is_classic = model.trees.vectors is not None
    if is_classic and model.classes is not None:
        labels, colours = output_labels(model), matplotlib.colormaps["tab10"]
        return [
            (f"{labels[best]}: {shares[best]:.0%}", _tint(colours(best % colours.N), shares[best]))
            for shares, best in zip(values, values.argmax(axis=1).tolist(), strict=True)
        ]
    spreads = np.abs(values - middle).max(axis=0)
    spreads[spreads == 0] = np.inf
    # Means that share a large offset need more digits.
    extra_digits = np.log10(np.clip(np.abs(middle) / spreads, 1, 1e12)).astype(int)
    forms = [f".{4 + extra}g" if is_classic else "+.3g" for extra in extra_digits]
    texts = [shorten_label(", ".join(map(format, row, forms))) for row in values.tolist()]
    return [
        (text, _tint("tab:red" if shift > 0 else "tab:blue", abs(shift)))
        for text, shift in zip(texts, ((values - middle) / spreads)[:, 0], strict=True)
    ]


def _boxes(model: Model, tree: int, display_nodes: list[DisplayNode]) -> dict[int, Box]:
    """A split that is not opened shows the mean of its leaves."""
    nodes, vectors = model.trees[tree], model.trees.vectors
    columns = model.schema.input_of_feature[nodes["feature"]].tolist()
    names = column_labels(
        model,
        {columns[display_node.index] for display_node in display_nodes if display_node.children},
        NAME_WIDTH,
    )
    boxes = {
        display_node.index: Box(names[columns[display_node.index]], "0.94")
        for display_node in display_nodes
        if display_node.children
    }
    ends = {
        display_node.index: nodes[list_leaves(nodes, display_node.index)]
        for display_node in display_nodes
        if not display_node.children
    }
    if vectors is None:
        means = [np.average(each["value"], weights=each["cover"]) for each in ends.values()]
        answers = _answers(model, np.array(means)[:, None], np.zeros(1))
    else:
        own = vectors[model.trees.roots[tree] :]
        answers = _answers(model, own[list(ends)], own[0])
    for (index, leaves), (text, colour) in zip(ends.items(), answers, strict=True):
        cover = float(nodes["cover"][index])
        weight = f"{cover:,.0f}" if 100 <= cover < 1e12 else f"{cover:.3g}"
        if nodes["left"][index]:
            boxes[index] = Box(f"{text}\n{len(leaves):,} leaves", colour, "--")
        else:
            boxes[index] = Box(f"{text}\nweight {weight}", colour)
    return boxes


def _heights(display_nodes: list[DisplayNode]) -> dict[int, float]:
    ends = [display_node.index for display_node in display_nodes if not display_node.children]
    heights = {index: ROW * (row + 0.5) for row, index in enumerate(ends)}
    for display_node in reversed(display_nodes):
        if display_node.children:
            heights[display_node.index] = (
                heights[display_node.children[0].index] + heights[display_node.children[-1].index]
            ) / 2
    return heights


class _Drawing:
    """A tree's top levels, measured and placed but not yet on the axes."""

    def __init__(self, ax: Axes, model: Model, tree: int, depth: int) -> None:
        self._ax, display_nodes = ax, build_display_tree(model, tree, depth)
        boxes, heights = _boxes(model, tree, display_nodes), _heights(display_nodes)
        self._style = literal(
            [*(display_node.label for display_node in display_nodes), *(box.text for box in boxes.values())]
        )
        self._texts: list[Text] = []
        self._lines: list[list[tuple[float, float]]] = []
        self.is_whole = all(box.border == "-" for box in boxes.values())
        self.width, self.height = 0.0, max(heights.values()) + ROW / 2
        # A node starts where its parent ends. Subtrees use disjoint rows, so nothing overlaps.
        starts = {0: GAP / 2}
        paper = {"boxstyle": "square,pad=0.2", "facecolor": ax.figure.figure.get_facecolor(), "linewidth": 0}
        for display_node in display_nodes:
            box, left, height = (
                boxes[display_node.index],
                starts[display_node.index],
                heights[display_node.index],
            )
            frame = {"boxstyle": "round,pad=0.3", "fc": box.colour, "ec": "0.5", "lw": 0.7, "ls": box.border}
            fork = self._write(left, height, box.text, bbox=frame, color="black") + 1.2 * GAP
            self.width = max(self.width, fork)
            ends = [
                self._write(fork + GAP, heights[c.index], c.label, bbox=paper) for c in display_node.children
            ]
            for child in display_node.children:
                starts[child.index], level = max(ends) + 1.4 * GAP, heights[child.index]
                self._lines.append(
                    [(left, height), (fork, height), (fork, level), (starts[child.index], level)]
                )

    def _write(self, left: float, height: float, text: str, **properties: Any) -> float:
        """Gives where the text ends."""
        figure = self._ax.figure
        artist = _ScaledText(left, height, text, size=FONT_SIZE, va="center", **self._style, **properties)
        artist.set(figure=figure, in_layout=False, clip_on=False)
        self._texts.append(artist)
        return left + artist.get_window_extent().width * POINTS / figure.dpi

    def show(self) -> None:
        for text in self._texts:
            self._ax.add_artist(text)
        self._ax.add_collection(LineCollection(self._lines, colors="0.55", linewidths=0.8, zorder=1))
        self._ax.set(xlim=(0, self.width), ylim=(self.height, 0))
        self._ax.set_axis_off()


def _deepest(ax: Axes, model: Model, tree: int, width: float, height: float) -> _Drawing:
    """The deepest drawing that fits, or else the first split."""
    drawing = _Drawing(ax, model, tree, 1)
    for depth in itertools.count(2):
        if (
            drawing.is_whole
            or ROW * sum(not display_node.children for display_node in build_display_tree(model, tree, depth))
            > height
        ):
            break
        deeper = _Drawing(ax, model, tree, depth)
        if deeper.width > width:
            break
        drawing = deeper
    return drawing


def tree(
    estimator: TreeEstimator, tree: int = 0, *, max_depth: int | None = None, ax: Axes | None = None
) -> Axes:
    """One tree, numbered as for ``export_rules``, down to ``max_depth`` or else as far as stays legible.

    A dashed box stands for the rest of a branch, and shows the mean of its leaves.
    """
    model = get_model(estimator)
    check_tree_number(model, tree)
    check_limit("max_depth", max_depth)
    if (
        max_depth
        and sum(not display_node.children for display_node in build_display_tree(model, tree, max_depth))
        > MOST_ENDS
    ):
        raise ValueError(f"To that depth the tree has over {MOST_ENDS} branches. Give a smaller max_depth.")
    is_own, ax = ax is None, get_axes(ax, 1, 1)
    shrunk = POINTS / ax.figure.dpi * FONT_SIZE / LEAST_FONT_SIZE
    room = OWN_ROOM if is_own else (ax.bbox.width * shrunk, ax.bbox.height * shrunk)
    drawing = _Drawing(ax, model, tree, max_depth) if max_depth else _deepest(ax, model, tree, *room)
    drawing.show()
    if len(model.trees) > 1:
        title = f"tree {tree} of {len(model.trees):,}"
        if model.trees.vectors is None and (model.classes is not None or model.n_outputs > 1):
            title += f", for {output_labels(model)[tree % model.n_outputs - model.n_outputs]}"
        ax.set_title(title, loc="left", size="small", **literal([title]))
    if is_own:
        ax.figure.figure.set_size_inches(max(drawing.width / POINTS + 0.1, 2), drawing.height / POINTS + 0.35)
    return ax
