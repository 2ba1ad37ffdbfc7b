"""A list of finished trees."""

from dataclasses import dataclass, field

import numpy as np

from gpugbdt_kernels.common.constants import NO_INDEX
from gpugbdt_kernels.common.tree_format import MULTIWAY_CONTINUATION, TreeNode

from ..limits import MAX_NODES, check_count


def is_split(nodes: np.ndarray) -> np.ndarray:
    return (nodes["left"] != 0) & (nodes["flags"] & MULTIWAY_CONTINUATION == 0)


def is_leaf(nodes: np.ndarray) -> np.ndarray:
    return (nodes["left"] == 0) & (nodes["flags"] & MULTIWAY_CONTINUATION == 0)


@dataclass
class Trees:
    nodes: np.ndarray = field(default_factory=lambda: np.empty(0, TreeNode.dtype))  # tree after tree
    roots: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    category_sets: np.ndarray = field(default_factory=lambda: np.empty((0, 4), np.int64))
    vectors: np.ndarray | None = None  # (nodes, n_outputs): the answers of classic trees

    def __post_init__(self) -> None:
        check_count(len(self.nodes), MAX_NODES, "The model has {} nodes")

    def __len__(self) -> int:
        return len(self.roots)

    def __getitem__(self, index: int) -> np.ndarray:
        """One tree's nodes. A negative index counts from the end."""
        index = range(len(self))[index]
        return self.nodes[self.roots[index] : self.roots[index + 1] if index + 1 < len(self) else None]

    def between(self, first: int, stop: int) -> "Trees":
        if first == 0 and stop >= len(self):
            return self
        assert self.vectors is None
        nodes = self.nodes[self.roots[first] : self.roots[stop] if stop < len(self) else None].copy()
        is_categorical = nodes["categories"] != NO_INDEX
        sets = self.category_sets[nodes["categories"][is_categorical]]
        nodes["categories"][is_categorical] = range(len(sets))
        return Trees(nodes, self.roots[first:stop] - self.roots[first], sets)

    @staticmethod
    def joined(parts: "list[Trees]") -> "Trees":
        parts = [part for part in parts if len(part)]
        if len(parts) == 1:
            return parts[0]
        # As bytes, since NumPy copies records field by field.
        nodes = np.concatenate([part.nodes.view(np.uint8) for part in parts]).view(TreeNode.dtype)
        sets = np.concatenate([part.category_sets for part in parts])
        if len(sets):
            nodes["categories"][nodes["categories"] != NO_INDEX] = np.arange(len(sets))
        starts = np.cumsum([0, *(len(part.nodes) for part in parts)])
        roots = np.concatenate([part.roots + start for part, start in zip(parts, starts, strict=False)])
        vectors = [part.vectors for part in parts if part.vectors is not None]
        return Trees(nodes, roots, sets, np.concatenate(vectors) if vectors else None)

    def parents(self) -> np.ndarray:
        """Each node's parent, counted from its root."""
        starts = np.repeat(self.roots, np.diff(self.roots, append=len(self.nodes)))
        splits, parents = np.flatnonzero(self.nodes["left"]), np.zeros(len(self.nodes), np.int32)
        for side in (0, 1):
            parents[starts[splits] + self.nodes["left"][splits] + side] = splits - starts[splits]
        return parents
