"""Cuts one classic tree back: by cost and complexity, or to a number of leaves."""

import heapq

import numpy as np

from gpugbdt_kernels.classic.pruning import (
    Link,
    TreePassArgs,
    breadth_first,
    measure_depths,
    sum_upwards,
    weakest_links,
)
from gpugbdt_kernels.common.constants import NO_INDEX
from gpugbdt_kernels.common.tree_format import MULTIWAY_CONTINUATION
from gpugbdt_kernels.runtime.thread_pool import run_serial

from ..model.trees import Trees, is_leaf, is_split

ROOT = np.zeros(1, np.int64)
SAME_ALPHA = 1 + 1e-12  # alphas that differ only by rounding are one step of the path


def renumber_nodes(nodes: np.ndarray, category_sets: np.ndarray, vectors: np.ndarray) -> Trees:
    """The nodes that the root reaches, in the order in which they are saved."""
    args = TreePassArgs(nodes=nodes, order=np.empty(len(nodes), np.int64), size=np.empty(1, np.int64))
    run_serial(breadth_first, args, 1)
    order = args.order[: args.size[0]]
    nodes = nodes.take(order)
    splits, is_categorical = nodes["left"] != 0, nodes["categories"] != NO_INDEX
    nodes["left"] = splits * (2 * splits.cumsum() - 1)
    sets = category_sets[nodes["categories"][is_categorical]]
    nodes["categories"][is_categorical] = np.arange(len(sets))
    return Trees(nodes, ROOT, sets, vectors.take(order, axis=0))


def _cut(tree: Trees, cut: np.ndarray) -> Trees:
    nodes = tree.nodes.copy()
    for name in ("feature", "left", "missing_left", "flags", "threshold", "gain"):
        nodes[name][cut] = 0
    nodes["categories"][cut] = NO_INDEX
    assert tree.vectors is not None
    return renumber_nodes(nodes, tree.category_sets, tree.vectors)


def compute_depth(nodes: np.ndarray) -> int:
    args = TreePassArgs(nodes=nodes, order=np.empty(len(nodes), np.int64))
    run_serial(measure_depths, args, len(nodes))
    return int(args.order.max())


def compute_critical_alphas(tree: Trees) -> np.ndarray:
    """For each node that splits, the least alpha at which it no longer does."""
    args = TreePassArgs(nodes=tree.nodes, links=np.empty(len(tree.nodes), Link.dtype))
    run_serial(weakest_links, args, len(tree.nodes))
    return args.links["alpha"] / tree.nodes["cover"][0]


def prune_tree(tree: Trees, alpha: float) -> Trees:
    """The smallest subtree with the least mean loss plus alpha a leaf."""
    return _cut(tree, is_split(tree.nodes) & (compute_critical_alphas(tree) <= alpha * SAME_ALPHA))


def _lost_by(tree: Trees, amounts: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    """For each alpha, the sum of the amounts of the splits that it prunes."""
    splits = np.flatnonzero(tree.nodes["left"])
    critical = compute_critical_alphas(tree)[splits]
    order = np.argsort(critical, kind="stable")
    counts = np.searchsorted(critical[order], alphas * SAME_ALPHA, "right") * (alphas > 0)
    return np.append(0, np.cumsum(amounts[splits[order]]))[counts]


def pruning_path(tree: Trees) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each alpha at which the tree shrinks, from 0, with the mean loss and the number of leaves there."""
    nodes = tree.nodes
    alphas = np.unique(np.append(compute_critical_alphas(tree)[is_split(nodes)], 0.0))
    alphas = alphas[np.append(True, alphas[1:] > alphas[:-1] * SAME_ALPHA)]
    loss = nodes["value"][nodes["left"] == 0].sum() + _lost_by(tree, nodes["gain"], alphas)
    # Each link adds a leaf, except one that ends in ID3's leaf for the other levels.
    right = nodes[nodes["left"] + (nodes["left"] != 0)]
    adds_leaf = (right["left"] != 0) | (right["flags"] & MULTIWAY_CONTINUATION == 0)
    return alphas, loss / nodes["cover"][0], is_leaf(nodes).sum() - _lost_by(tree, adds_leaf, alphas)


def compute_held_out_losses(
    tree: Trees, leaves: np.ndarray, targets: np.ndarray, weights: np.ndarray, alphas: np.ndarray
) -> np.ndarray:
    """For each alpha, the squared error that pruning adds on rows that end at these leaves.

    ``targets`` is (n_rows, n_outputs), with ones and zeros for classes.
    """
    assert tree.vectors is not None
    nodes, vectors = tree.nodes, tree.vectors - tree.vectors[0]
    terms = np.column_stack([weights, (targets - tree.vectors[0]) * weights[:, None]])
    sums = np.zeros((len(nodes), terms.shape[1]))
    np.add.at(sums, leaves, terms)
    run_serial(sum_upwards, TreePassArgs(nodes=nodes, sums=sums, width=sums.shape[1]), len(nodes))
    losses = (vectors * (sums[:, :1] * vectors - 2 * sums[:, 1:])).sum(axis=1)
    return _lost_by(
        tree, losses - losses[nodes["left"]] - losses[nodes["left"] + (nodes["left"] != 0)], alphas
    )


def best_first(tree: Trees, max_leaves: int) -> Trees:
    """The subtree that growth would give if it always took the greatest gain that still has room."""
    nodes, cut, n_leaves = tree.nodes, is_split(tree.nodes), 1
    heap = [(0.0, 0)] if cut[0] else []
    while heap and n_leaves < max_leaves:
        link = index = heapq.heappop(heap)[1]
        branches = []
        while (link == index or nodes["flags"][link] & MULTIWAY_CONTINUATION) and nodes["left"][link]:
            branches.append(nodes["left"][link])
            link = branches[-1] + 1
        branches += [] if nodes["flags"][link] & MULTIWAY_CONTINUATION else [link]
        if n_leaves + len(branches) - 1 <= max_leaves:
            cut[index], n_leaves = False, n_leaves + len(branches) - 1
            for child in filter(cut.__getitem__, branches):
                heapq.heappush(heap, (-nodes["gain"][child], child))
    return _cut(tree, cut)
