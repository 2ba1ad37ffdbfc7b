"""The parts of metrics that are not a loss's own value."""

import functools

from ..common.deterministic_math import exp
from ..language.intrinsics import float64, inline, name_specialization, thread_range
from ..language.structs import Float64s, KernelArgs
from .loss_inputs import LossInputs
from .losses import Loss, RowFunction


@functools.cache
def converted(loss: Loss, link: str) -> RowFunction:
    """A loss's value as a function of margins under another link."""
    if link == loss.link:
        return loss.value
    value_function, logarithmic, factor = loss.value, link == "log", 2.0 if link == "half_logit" else 0.5

    @inline
    @name_specialization(f"{loss.name}_{link}")
    def value(margin: float, target: float, parameter: float) -> float:
        if logarithmic:
            return value_function(exp(margin), target, parameter)
        return value_function(factor * margin, target, parameter)

    return value


class MarkErrorsArgs(KernelArgs):
    scores: LossInputs
    mistakes: Float64s  # (n_rows,): 1 where the likeliest class is not the true one


def mark_errors(args: MarkErrorsArgs, first: int, stop: int) -> None:
    scores = args.scores
    for row in thread_range(first, stop):
        peak = scores.margins[row]
        best = 1 if scores.n_outputs == 1 and peak > 0.0 else 0
        for output in range(1, scores.n_outputs):
            margin = scores.margins[output * scores.n_rows + row]
            best = output if margin > peak else best
            peak = margin if margin > peak else peak
        args.mistakes[row] = 0.0 if float64(best) == scores.targets[row] else 1.0
