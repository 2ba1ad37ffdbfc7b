"""The integers that workers add up while they grow the same trees from their own rows.

Threads number nodes and fill lists in any order, so workers line nodes up by the hashes of their paths.
"""

import math

import numpy as np

from gpugbdt_kernels.common.constants import ROW_BITS
from gpugbdt_kernels.growth.state import GrowingNode, GrowthCounters, GrowthState, NodeQueue, QueueEntry

from ..collective.communicator import Communicator, word_of, words_of
from ..devices import Array, get_array_module


class HistogramSync:
    def __init__(self, group: Communicator, growth: GrowthState) -> None:
        self._group, self._growth, self._xp = group, growth, get_array_module(growth.nodes)
        self._nodes = words_of(growth.nodes, GrowingNode)
        self._room = self._xp.empty(0, np.int64)

    def field(self, name: str) -> Array:
        """Of every node."""
        return self._nodes[:, word_of(GrowingNode, name)]

    def _listed(self, work: NodeQueue) -> Array:
        return words_of(work.entries, QueueEntry)[
            : int(work.packed_counts[0]) >> ROW_BITS, word_of(QueueEntry, "node")
        ]

    def _order(self, nodes: Array) -> Array:
        return self._xp.argsort(self.field("path")[nodes])

    def add_rows(self, table: Array, rows: Array) -> None:
        size = len(rows) * math.prod(table.shape[1:])
        if size > self._room.size:  # kept, since a Dask worker's allocator would fault in each page anew
            self._room = self._xp.empty(size, np.int64)
        if size:
            part = self._room[:size].reshape(len(rows), *table.shape[1:])
            # NumPy copies twice if it has to check the indices.
            table.take(rows, 0, part, **({"mode": "clip"} if self._xp is np else {}))
            self._group.add(part)
            table[rows] = part

    def _add_moved(self, nodes: Array, *sums: str) -> None:
        own = self._xp.stack([self.field(name)[nodes] for name in ("moved", *sums)])
        self._group.add(own)
        self.field("remote_child_counts")[nodes] = own[0] - self.field("moved")[nodes]
        for name, values in zip(sums, own[1:], strict=True):
            self.field(name)[nodes] = values

    def add_roots(self) -> None:
        self._add_moved(self._xp.arange(self._growth.n_trees), "gradient", "hessian")

    def add_splits(self) -> None:
        """Follows a partition."""
        nodes = self._listed(self._growth.partition_queue)
        self._add_moved(nodes[self._order(nodes)])

    def add_squared_gradients(self) -> None:
        """Precedes a search."""
        nodes = self._listed(self._growth.evaluate_queue)
        nodes = nodes[self._order(nodes)]
        sums = self.field("squared_gradient")[nodes]
        self._group.add(sums)
        self.field("squared_gradient")[nodes] = sums

    def built(self) -> tuple[Array, Array]:
        """The nodes whose rows have just been summed, and their places in ``histogram_queue``."""
        nodes = self._listed(self._growth.histogram_queue)
        if len(nodes) < len(self._listed(self._growth.evaluate_queue)):
            raise MemoryError(
                "workers must hold a histogram for every node of a level. Lower max_depth or set max_leaves."
            )
        order = self._order(nodes)
        return nodes[order], order

    def leaves(self) -> Array:
        n_nodes = int(words_of(self._growth.progress, GrowthCounters)[0, word_of(GrowthCounters, "n_nodes")])
        nodes = self._xp.flatnonzero(self.field("left")[:n_nodes] == 0)
        return nodes[self._order(nodes)]
