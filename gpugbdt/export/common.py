"""What both formats need to know of a model."""

import numpy as np

from ..data.columns import format_exact_number, level_name
from ..data.schema import ColumnSpec
from ..model.ensemble import Model


def addends(model: Model) -> np.ndarray:
    """Shape (n_nodes, 1), or (n_nodes, n_outputs) for classic trees: what each node adds as a leaf."""
    trees = model.trees
    return trees.nodes["value"][:, None].copy() if trees.vectors is None else trees.vectors / len(trees)


def margin_bounds(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """For each output, numbers that no row's margin is below and above."""
    values = np.where(model.trees.nodes["left"][:, None] == 0, addends(model), np.nan)
    low, high = (
        model.base + pick.reduceat(values, model.trees.roots).reshape(-1, model.n_outputs).sum(axis=0)
        for pick in (np.fmin, np.fmax)
    )
    return low, high


def column_label(model: Model, place: int) -> str:
    return f"column {model.schema.names[place]!r}" if model.schema.names else f"column {place}"


def level_numbers(each: ColumnSpec) -> np.ndarray | None:
    """The numbers that a column's levels spell, if they all do. "007" does not, nor does a 20-digit ID."""
    try:
        numbers = [float(level) for level in each.levels]
    except ValueError:
        return None
    same = all(
        number == number and level in (format_exact_number(number), level_name(number))
        for number, level in zip(numbers, each.levels, strict=True)
    )
    return np.array(numbers) if numbers and same else None
