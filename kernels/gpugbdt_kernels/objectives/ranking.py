"""Sorts each query by score, and from that takes NDCG and LambdaRank's derivatives.

A *place* is a position in the rows once they are grouped by query. Most kernels here take a place as their
item, so that neither many small queries nor a few large ones leave threads idle.
"""

from ..common.deterministic_math import LOG2_E, clamp, exp, log, magnitude, round_to_int
from ..language.intrinsics import float64, thread_range
from ..language.structs import Float64s, Int32s, Int64s, KernelArgs

RUN = 256  # rows that are sorted by counting; longer queries merge their runs
TOP = 32  # a pair counts if one of its rows ranks this high
UNIT = 2.0**36  # of the fixed point in which a row's pairs are summed
CLOSE = 0.01  # keeps the weight of a pair with equal scores finite


class Queries(KernelArgs):
    starts: Int64s  # (n_queries + 1,)
    query_of: Int32s  # for each place
    grouped: Int32s  # the row at each place, in the table's order within a query
    grades: Int32s  # of each row, numbered from 0
    gains: Float64s  # of each of those: 2^grade - 1
    discounts: Float64s  # of each rank
    ideals: Float64s  # of each query: the best discounted gain there can be
    cutoff: int


class SortArgs(KernelArgs):
    """Best first. Ties keep the table's order."""

    queries: Queries
    margins: Float64s
    old_scores: Float64s
    old_rows: Int32s
    scores: Float64s
    rows: Int32s
    width: int  # of the runs that are merged


def gather_scores(args: SortArgs, first: int, stop: int) -> None:
    for place in thread_range(first, stop):
        args.old_scores[place] = args.margins[args.queries.grouped[place]]


def sort_runs(args: SortArgs, first: int, stop: int) -> None:
    queries = args.queries
    for place in thread_range(first, stop):
        query = queries.query_of[place]
        start = place - ((place - queries.starts[query]) & (RUN - 1))
        score, target = args.old_scores[place], start
        for other in range(start, min(start + RUN, queries.starts[query + 1])):
            rival = args.old_scores[other]
            target += 1 if (rival > score) | ((rival == score) & (other < place)) else 0
        args.scores[target], args.rows[target] = score, queries.grouped[place]


def merge_runs(args: SortArgs, first: int, stop: int) -> None:
    queries = args.queries
    for place in thread_range(first, stop):
        query = queries.query_of[place]
        start = place - ((place - queries.starts[query]) & (2 * args.width - 1))
        end = min(start + 2 * args.width, queries.starts[query + 1])
        middle, score = min(start + args.width, end), args.old_scores[place]
        later = place >= middle
        low, high = start if later else middle, middle if later else end
        while low < high:
            probe = (low + high) >> 1
            if args.old_scores[probe] > score or (later and args.old_scores[probe] == score):
                low = probe + 1
            else:
                high = probe
        args.scores[place + low - middle], args.rows[place + low - middle] = score, args.old_rows[place]


class RankedQueriesArgs(KernelArgs):
    queries: Queries
    scores: Float64s  # as sorted
    rows: Int32s
    results: Float64s  # of each query
    normalized: bool

    gains: Float64s  # of each place
    strengths: Float64s  # of each place: exp(score), relative to the query's best
    pulls: Int64s  # of each place: the size of all its pulls
    gradients: Float64s  # of each row
    hessians: Float64s


def discounted_gains(args: RankedQueriesArgs, first: int, stop: int) -> None:
    """An item is a query. Rows with one score share their discounts, so that their order is irrelevant."""
    queries = args.queries
    for query in thread_range(first, stop):
        start, end = queries.starts[query], queries.starts[query + 1]
        total, place = 0.0, start
        while place < min(end, start + queries.cutoff):
            tie, gain, discount = place, 0.0, 0.0
            while place < end and (place == tie or args.scores[place] == args.scores[tie]):
                gain += queries.gains[queries.grades[args.rows[place]]]
                discount += queries.discounts[place - start] if place - start < queries.cutoff else 0.0
                place += 1
            total += gain * discount / float64(place - tie)
        if args.normalized:
            total = total / queries.ideals[query] if queries.ideals[query] > 0.0 else 1.0
        args.results[query] = total


def compute_position_weights(args: RankedQueriesArgs, first: int, stop: int) -> None:
    queries = args.queries
    for place in thread_range(first, stop):
        query = queries.query_of[place]
        args.gains[place] = queries.gains[queries.grades[args.rows[place]]]
        args.strengths[place] = args.scores[place] - args.scores[queries.starts[query]]
    for place in thread_range(first, stop):  # apart, so that the CPU vectorises it
        args.strengths[place] = exp(clamp(args.strengths[place], -150.0, 0.0))


def compute_pair_lambdas(args: RankedQueriesArgs, first: int, stop: int) -> None:
    """Each pair pulls with its logistic gradient, times the NDCG that swapping it would change."""
    queries = args.queries
    for place in thread_range(first, stop):
        query = queries.query_of[place]
        start, size, ideal = (
            queries.starts[query],
            queries.starts[query + 1] - queries.starts[query],
            queries.ideals[query],
        )
        scores, gains, strengths, rank = (
            args.scores[start:],
            args.gains[start:],
            args.strengths[start:],
            place - start,
        )
        score, gain, strength, discount = scores[rank], gains[rank], strengths[rank], queries.discounts[rank]
        close, unit = 1.0 if scores[0] == scores[size - 1] else CLOSE, UNIT / ideal if ideal > 0.0 else 0.0
        gradient, hessian, pulls = 0, 0, 0
        for other in range(size if rank < TOP else TOP):
            swap, rival = (
                (gains[other] - gain) * magnitude(queries.discounts[other] - discount),
                strengths[other],
            )
            both = strength + rival
            factor = unit * swap / (both * both * (close + magnitude(scores[other] - score)))
            pull = round_to_int(factor * both * (strength if swap > 0.0 else rival))
            gradient += pull
            pulls += max(pull, -pull)
            hessian += round_to_int(magnitude(factor) * strength * rival)
        args.gradients[args.rows[place]], args.hessians[args.rows[place]] = (
            float64(gradient),
            float64(hessian),
        )
        args.pulls[place] = pulls


def normalize_query_lambdas(args: RankedQueriesArgs, first: int, stop: int) -> None:
    """A query's say grows only with the logarithm of its pulls, so that large ones do not drown the rest."""
    starts = args.queries.starts
    for query in thread_range(first, stop):
        total = 0
        for place in range(starts[query], starts[query + 1]):
            total += args.pulls[place]
        factor = LOG2_E * log(1.0 + float64(total) / UNIT) / float64(total) if total else 0.0
        for place in range(starts[query], starts[query + 1]):
            args.gradients[args.rows[place]] *= factor
            args.hessians[args.rows[place]] *= factor
