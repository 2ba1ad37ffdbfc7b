"""Runs the kernels that refit leaves to a quantile."""

import numpy as np

from gpugbdt_kernels.common.constants import NO_INDEX
from gpugbdt_kernels.growth import leaf_refit
from gpugbdt_kernels.growth.leaf_refit import Refit, Selection

from ..collective.reductions import ROW_GRAIN, whole_weights
from ..devices import Cpu
from .grower import BOOKKEEPING_GRAIN, Grower
from .objectives import MarginCache, Objective

MAX_COPIES = 16


class Refitter:
    def __init__(self, grower: Grower, objective: Objective, training: MarginCache) -> None:
        device, scores, weights = training.device, training.scores, training.data.targets.weights
        self._grower, self._huber = grower, objective.loss.refit == "huber"
        n_copies = max(min(grower.device.n_threads, MAX_COPIES, scores.n_rows // ROW_GRAIN), 1)
        # Wider digits take fewer passes over the rows, but more work for each node.
        wide = scores.n_rows * grower.group_size >= 16 * grower.n_nodes * n_copies
        digit_bits = 8 if all(device.group.gather(wide)) else 4
        stride = (1 << digit_bits) + 8
        self._args = Refit(
            scores=scores,
            weights=None if weights is None else whole_weights(device.group, weights),
            leaves=device.zeros(scores.n_outputs * scores.n_rows, np.float64),
            candidates=device.zeros(grower.group_size * scores.n_rows, np.int32),
            selections=device.zeros(grower.n_nodes, Selection),
            counts=device.zeros(grower.n_nodes * n_copies * stride, np.int64),
            stride=stride,
            n_copies=n_copies,
            grain=max(-(-scores.n_rows // n_copies), 1),
            digit_bits=digit_bits,
            level=scores.parameter if objective.loss.refit == "quantile" else 0.5,
            delta=scores.parameter if self._huber else 0.0,
        )

    def _add_workers(self) -> None:
        if exchange := self._grower.exchange:
            counts = self._args.counts.reshape(self._grower.n_nodes, self._args.n_copies, -1)
            leaves = exchange.leaves()
            counts[leaves, 0], counts[leaves, 1:] = counts[leaves].sum(axis=1), 0
            exchange.add_rows(counts[:, 0], leaves)

    def run(self) -> None:
        grower, args = self._grower, self._args
        run, n_rows = grower.device.run, args.scores.n_rows
        args.growth = grower.growth
        run(leaf_refit.number_nodes, args, grower.n_nodes, 16 * BOOKKEEPING_GRAIN)
        grower.device.clear(args.leaves)
        grower.add_trees(args.leaves)
        for shift in range(64 - args.digit_bits, -1, -args.digit_bits):
            args.shift = shift
            run(leaf_refit.count_digits, args, n_rows, args.grain)
            self._add_workers()
            run(leaf_refit.pick_digits, args, grower.n_nodes, BOOKKEEPING_GRAIN)
        if self._huber:
            run(leaf_refit.sum_clipped, args, n_rows, args.grain)
            self._add_workers()
        run(leaf_refit.set_leaves, args, grower.n_nodes, 16 * BOOKKEEPING_GRAIN)
        depths = [NO_INDEX] if isinstance(grower.device, Cpu) else list(range(grower.n_levels + 1))
        for kernel, order in ((leaf_refit.average_leaves, depths[::-1]), (leaf_refit.bound_leaves, depths)):
            for args.depth in order:
                run(kernel, args, grower.n_nodes, grower.n_nodes)
