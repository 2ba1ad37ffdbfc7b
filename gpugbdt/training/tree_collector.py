"""Gathers finished trees on the host."""

import numpy as np

from gpugbdt_kernels.common.tree_format import TreeNode
from gpugbdt_kernels.growth.cpu.finalize_trees import FinalizeTreesArgs, finalize_trees
from gpugbdt_kernels.runtime.thread_pool import run_serial

from ..data.cut_points import Bins
from ..model.trees import Trees


class TreeCollector:
    def __init__(self, columns: np.ndarray, bins: Bins) -> None:
        self._args = FinalizeTreesArgs(
            columns=columns,
            cut_starts=bins.starts,
            cuts=bins.cuts,
            order=np.empty(0, np.int64),
            finished=np.empty(0, TreeNode.dtype),
            roots=np.empty(0, np.int64),
            category_sets=np.empty((0, 4), np.int64),
            sizes=np.zeros(3, np.int64),
            trees=None,
            nodes=None,
        )

    def add(self, trees: np.ndarray, n_trees: int, nodes: np.ndarray, n_nodes: int) -> None:
        args = self._args
        used_nodes, used_roots, used_sets = args.sizes.tolist()
        self._reserve("order", 0, n_nodes)
        self._reserve("finished", used_nodes, n_nodes)
        self._reserve("roots", used_roots, n_trees)
        self._reserve("category_sets", used_sets, n_nodes // 2)
        if args.trees is not trees or args.nodes is not nodes:
            args.trees, args.nodes = trees, nodes
        run_serial(finalize_trees, args, n_trees)

    def _reserve(self, name: str, used: int, more: int) -> None:
        array = getattr(self._args, name)
        if used + more > len(array):
            larger = np.empty((2 * (used + more), *array.shape[1:]), array.dtype)
            larger[:used] = array[:used]
            setattr(self._args, name, larger)

    def result(self) -> Trees:
        args = self._args
        n_nodes, n_trees, n_sets = args.sizes
        return Trees(
            args.finished[:n_nodes].copy(), args.roots[:n_trees].copy(), args.category_sets[:n_sets].copy()
        )
