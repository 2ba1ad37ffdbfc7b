"""A data set's margins and targets, and how a loss reads them."""

from ..common.deterministic_math import exp, log
from ..language.intrinsics import float64, inline, thread_range
from ..language.structs import Float64s, KernelArgs


class LossInputs(KernelArgs):
    margins: Float64s  # (n_outputs, n_rows)
    targets: Float64s  # (n_outputs, n_rows), or (n_rows,) class numbers under the softmax link
    weights: Float64s  # (n_rows,). Unless weighted, any that can be read: a masked load from nowhere is slow
    normalizers: Float64s  # (n_rows,): log(sum(exp(margins))), under the softmax link
    n_rows: int
    n_outputs: int
    weighted: bool
    parameter: float


@inline
def get_margin(scores: LossInputs, output: int, row: int, softmax: bool) -> float:
    margin = scores.margins[output * scores.n_rows + row]
    if softmax:
        return margin - scores.normalizers[row]
    return margin


@inline
def get_target(scores: LossInputs, output: int, row: int, softmax: bool) -> float:
    if softmax:
        return 1.0 if scores.targets[row] == float64(output) else 0.0
    return scores.targets[output * scores.n_rows + row]


@inline
def get_weight(scores: LossInputs, row: int) -> float:
    if scores.weighted:
        return scores.weights[row]
    return 1.0


class NormalizeArgs(KernelArgs):
    scores: LossInputs
    totals: Float64s  # (n_rows,), scratch


def normalize(args: NormalizeArgs, first: int, stop: int) -> None:
    """Fills ``normalizers``. Rows are the inner loop, so that the CPU vectorises it."""
    scores, totals = args.scores, args.totals
    peaks = scores.normalizers
    for row in thread_range(first, stop):
        peaks[row] = scores.margins[row]
        totals[row] = 0.0
    for output in range(1, scores.n_outputs):
        margins = scores.margins[output * scores.n_rows :]
        for row in thread_range(first, stop):
            peaks[row] = margins[row] if margins[row] > peaks[row] else peaks[row]
    for output in range(scores.n_outputs):
        margins = scores.margins[output * scores.n_rows :]
        for row in thread_range(first, stop):
            totals[row] += exp(margins[row] - peaks[row])
    for row in thread_range(first, stop):
        peaks[row] += log(totals[row])
