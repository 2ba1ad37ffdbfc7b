"""Boosting as the textbooks have it: floats, no histograms, and every split tried in turn."""

import heapq
import itertools
from dataclasses import dataclass

import numpy as np


@dataclass
class Oracle:
    max_depth: int = 3
    max_leaves: int = 0
    learning_rate: float = 0.5
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 0.0
    min_child_samples: int = 1
    max_delta_step: float = 0.0

    def weight(self, g, h):
        shrunk = np.sign(g.sum()) * max(abs(g.sum()) - self.reg_alpha, 0)
        cap = self.max_delta_step or np.inf
        return np.clip(-shrunk / (h.sum() + self.reg_lambda), -cap, cap)

    def score(self, g, h):
        w = self.weight(g, h)
        return -2 * (g.sum() * w + self.reg_alpha * abs(w)) - (h.sum() + self.reg_lambda) * w * w

    @staticmethod
    def sides(column, is_category, g, h):
        """Every way to send rows left."""
        if not is_category:
            for value, missing_left in itertools.product(np.unique(column[~np.isnan(column)]), (False, True)):
                yield (column <= value) | (np.isnan(column) & missing_left)
            return
        levels = np.nan_to_num(column, nan=-1)

        def key(level):
            own = levels == level
            return (g[own].sum() - h[own].sum() * g.sum() / h.sum()) / (h[own].sum() + 100 * h.mean())

        order = sorted(np.unique(levels), key=key)
        for count in range(1, len(order)):
            yield np.isin(levels, order[:count])

    def best_split(self, X, g, h, categories):
        best = self.gamma + 1e-9, None
        for place, column in enumerate(X.T):
            for left in self.sides(column, place in categories, g, h):
                both = left, ~left
                if all(
                    s.sum() >= self.min_child_samples and h[s].sum() >= self.min_child_weight for s in both
                ):
                    gain = sum(self.score(g[s], h[s]) for s in both) - self.score(g, h)
                    best = (gain, left) if gain > best[0] else best
        return best

    def tree(self, X, g, h, categories=()):
        """Each row's step."""
        steps, heap, n_leaves = np.zeros(len(X)), [], 1

        def offer(rows, depth):
            steps[rows] = self.learning_rate * self.weight(g[rows], h[rows])
            if depth < (self.max_depth or np.inf):
                gain, left = self.best_split(X[rows], g[rows], h[rows], categories)
                if left is not None:
                    heapq.heappush(heap, (-gain, rows[0], depth, rows[left], rows[~left]))

        offer(np.arange(len(X)), 0)
        while heap and n_leaves < (self.max_leaves or np.inf):
            _, _, depth, *children = heapq.heappop(heap)
            n_leaves += 1
            for rows in children:
                offer(rows, depth + 1)
        return steps
