"""Runs the ranking kernels: NDCG, and LambdaRank's derivatives."""

import numpy as np

from gpugbdt_kernels.common.deterministic_math import LOG2_E
from gpugbdt_kernels.objectives import ranking
from gpugbdt_kernels.objectives.ranking import RUN, TOP, Queries, RankedQueriesArgs, SortArgs
from gpugbdt_kernels.runtime.host_math import compute_exp, compute_log

from ..data.targets import Targets, find_unique
from ..devices import Array, Device, to_host

MAX_GRADE = 31
PLACE_GRAIN = 512
QUERY_GRAIN = 128


def _graded(device: Device, grades: Array) -> dict[str, Array]:
    least, greatest = device.group.least(grades), device.group.greatest(grades)
    if least < 0 or greatest > MAX_GRADE:
        raise ValueError(f"y must hold grades from 0 to {MAX_GRADE}, but it runs from {least} to {greatest}")
    values, places = find_unique(grades, "y", device)
    whole = np.floor(values)
    gains = np.ldexp(compute_exp((values - whole) / LOG2_E), whole.astype(np.int32)) - 1.0
    return {"gains": device.upload(gains), "grades": places.astype(np.int32)}


class Ndcg:
    def __init__(self, device: Device, targets: Targets, margins: Array, cutoff: int) -> None:
        assert targets.queries is not None
        self._device, self._n_rows = device, targets.n_rows
        xp, queries = device.xp, device.upload(targets.queries)
        grouped = xp.argsort(queries, kind="stable")
        queries = queries[grouped]
        opens = xp.ones(len(queries), bool)
        opens[1:] = queries[1:] != queries[:-1]
        starts = np.append(to_host(xp.flatnonzero(opens)), len(queries))
        sizes, self.n_queries = np.diff(starts), len(starts) - 1
        longest = int(sizes.max(initial=1))
        self._queries = Queries(
            starts=device.upload(starts),
            query_of=xp.cumsum(opens, dtype=np.int32) - 1,
            grouped=grouped.astype(np.int32),
            **_graded(device, targets.values[0]),
            discounts=device.upload(1.0 / (LOG2_E * compute_log(np.arange(longest) + 2.0))),
            ideals=device.zeros(len(sizes), np.float64),
            cutoff=cutoff,
        )
        self.query_weights = None
        if targets.weights is not None:
            totals = np.bincount(to_host(self._queries.query_of), to_host(targets.weights[grouped]))
            self.query_weights = device.upload(totals / sizes)
        self._plan_sort(longest)
        self._sorts[0].margins = self._queries.gains[self._queries.grades]
        self.compute(self._queries.ideals)
        self._sorts[0].margins, self._ranked.normalized = margins, True

    def _plan_sort(self, longest: int) -> None:
        """Each pass reads one pair of buffers and writes the other."""
        scores = [self._device.zeros(self._n_rows, np.float64) for _ in range(2)]
        rows = [self._device.zeros(self._n_rows * used, np.int32) for used in (True, longest > RUN)]
        self._sorts = []
        for step in range(1 + ((longest - 1) // RUN).bit_length()):
            scores.reverse()
            rows.reverse()
            buffers = {"old_scores": scores[0], "old_rows": rows[0], "scores": scores[1], "rows": rows[1]}
            self._sorts.append(SortArgs(queries=self._queries, width=RUN << step >> 1, **buffers))
        self._ranked = RankedQueriesArgs(queries=self._queries, scores=scores[1], rows=rows[1])

    def _sort(self) -> None:
        first, *merges = self._sorts
        self._device.run(ranking.gather_scores, first, self._n_rows, 32 * PLACE_GRAIN)
        self._device.run(ranking.sort_runs, first, self._n_rows, PLACE_GRAIN)
        for args in merges:
            self._device.run(ranking.merge_runs, args, self._n_rows, PLACE_GRAIN)

    def compute(self, results: Array) -> None:
        self._sort()
        self._ranked.results = results
        self._device.run(ranking.discounted_gains, self._ranked, self.n_queries, QUERY_GRAIN)


class LambdaRank(Ndcg):
    def __init__(
        self, device: Device, targets: Targets, margins: Array, gradients: Array, hessians: Array
    ) -> None:
        super().__init__(device, targets, margins, TOP)
        self._pulling = self._ranked.copy_with(
            gains=self._sorts[-1].old_scores,  # free once the sort is done
            gradients=gradients,
            hessians=hessians,
        )

    def borrow(self, scratch: Array, more_scratch: Array) -> None:
        """Each has eight bytes a row, which ``derive`` overwrites."""
        self._pulling.pulls, self._pulling.strengths = scratch.view(np.int64), more_scratch.view(np.float64)

    def derive(self) -> None:
        self._sort()
        for kernel in (ranking.compute_position_weights, ranking.compute_pair_lambdas):
            self._device.run(kernel, self._pulling, self._n_rows, PLACE_GRAIN)
        self._device.run(ranking.normalize_query_lambdas, self._pulling, self.n_queries, QUERY_GRAIN)


def mean_ndcg(device: Device, targets: Targets, scores: Array, cutoff: int) -> float:
    ndcg = Ndcg(device, targets, device.xp.ascontiguousarray(scores), cutoff)
    results = device.zeros(ndcg.n_queries, np.float64)
    ndcg.compute(results)
    return float(device.xp.average(results, weights=ndcg.query_weights))


def check_pairs(targets: Targets) -> None:
    """LambdaRank learns only from pairs of rows in one query that have different grades."""
    assert targets.queries is not None
    grades = to_host(targets.values[0])
    grade_of_query = np.zeros(targets.queries.max(initial=0) + 1)
    grade_of_query[targets.queries] = grades
    if not targets.row_shard.group.total(bool((grade_of_query[targets.queries] != grades).any())):
        raise ValueError(
            "No query has two rows with different grades, so there is no order to learn. Check that qid"
            " identifies the query of each row, and that y holds the grades."
        )
