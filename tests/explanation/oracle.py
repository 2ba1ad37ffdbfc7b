"""Shapley values from their definition, with no code from the kernels."""

import itertools
import math

import numpy as np

from gpugbdt.data.input_adapter import InputAdapter
from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH


def _left_chances(trees, nodes, node, values):
    """Of going left, with the column unknown and, for each row, known."""
    left, right = nodes["cover"][node["left"] : node["left"] + 2]
    unknown = left / (left + right) if left + right else 0.5
    known = values <= node["threshold"]
    if node["categories"] >= 0:
        levels = int.from_bytes(trees.category_sets[node["categories"]].tobytes(), "little")
        known = [value == value and levels >> int(value) + 1 & 1 for value in values]
    return unknown, np.where(
        np.isnan(values), unknown if node["flags"] & MISSING_TO_BOTH else node["missing_left"], known
    )


def _leaves(model, X):
    """Yields each leaf's answers, and for each column on its path the chances of passing, as above."""
    table = model.schema.encode(InputAdapter(X), "oracle")
    features, trees = table.read(slice(None)).astype(float), model.trees
    for tree, root in enumerate(trees.roots):
        nodes, waiting = trees[tree], [(0, {})]
        while waiting:
            index, path = waiting.pop()
            node = nodes[index]
            if node["left"]:
                column = model.schema.input_of_feature[node["feature"]]
                unknown, known = _left_chances(trees, nodes, node, features[:, node["feature"]])
                before = path.get(column, (1.0, 1.0))
                for child, (one, other) in enumerate(
                    [(unknown, known), (1 - unknown, 1 - known)], node["left"]
                ):
                    waiting.append((child, path | {column: (before[0] * one, before[1] * other)}))
            elif trees.vectors is None:
                yield node["value"] * np.eye(model.n_outputs)[tree % model.n_outputs], path
            else:
                yield trees.vectors[root + index] / len(trees), path


def by_subsets(model, X):
    """Shape (n_rows, n_outputs, n_columns + 1), from the model's answer with each set of columns known."""
    n_rows, n_columns = X.shape
    leaves, worth = list(_leaves(model, X)), {}
    for known in itertools.product((0, 1), repeat=n_columns):
        worth[known] = model.base + sum(
            math.prod((path[column][known[column]] for column in path), start=np.ones(n_rows))[:, None]
            * answers
            for answers, path in leaves
        )
    values = np.zeros((n_rows, model.n_outputs, n_columns + 1))
    values[..., -1] = worth[(0,) * n_columns]
    for known, column in itertools.product(worth, range(n_columns)):
        if not known[column]:
            gain = worth[(*known[:column], 1, *known[column + 1 :])] - worth[known]
            values[..., column] += gain / (n_columns * math.comb(n_columns - 1, sum(known)))
    return values


def by_paths(model, X):
    """The same for many columns: each leaf is a game, whose sets of one size are summed together."""
    values = np.zeros((len(X), model.n_outputs, X.shape[1] + 1))
    values[..., -1] = model.base
    for answers, path in _leaves(model, X):
        values[..., -1] += answers * math.prod(unknown for unknown, _ in path.values())
        weights = np.array([1 / (len(path) * math.comb(len(path) - 1, size)) for size in range(len(path))])
        for column, (unknown, known) in path.items():
            by_size = np.zeros((len(path), len(X)))
            by_size[0] = 1
            for other in path.keys() - {column}:
                by_size[1:] = by_size[1:] * path[other][0] + by_size[:-1] * path[other][1]
                by_size[0] *= path[other][0]
            values[..., column] += np.outer((known - unknown) * (weights @ by_size), answers)
    return values
