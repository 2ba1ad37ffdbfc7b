"""Inverse link functions, which turn margins into probabilities or means."""

import functools
from collections.abc import Callable

from ..common.deterministic_math import exp, sigmoid
from ..language.intrinsics import name_specialization, thread_range
from ..language.structs import Float64s, KernelArgs


class LinkArgs(KernelArgs):
    margins: Float64s  # (n_rows, n_outputs)
    results: Float64s  # (n_rows, n_outputs), or (n_rows, 2) for two classes
    n_outputs: int


def link_width(link: str, n_outputs: int) -> int:
    """Of a row of results."""
    return 2 if "logit" in link else n_outputs


@functools.cache
def link_kernel(link: str) -> Callable[..., None]:
    """Turns margins into probabilities or means."""
    softmax, logarithmic, slope = link == "softmax", link == "log", 2.0 if link == "half_logit" else 1.0

    @name_specialization(link)
    def apply_link(args: LinkArgs, first: int, stop: int) -> None:
        n_outputs = args.n_outputs
        for row in thread_range(first, stop):
            margins = args.margins[row * n_outputs :]
            if softmax:
                results, peak, total = args.results[row * n_outputs :], margins[0], 0.0
                for output in range(n_outputs):
                    peak = margins[output] if margins[output] > peak else peak
                for output in range(n_outputs):
                    results[output] = exp(margins[output] - peak)
                    total += results[output]
                for output in range(n_outputs):
                    results[output] /= total
            elif logarithmic:
                for output in range(n_outputs):
                    args.results[row * n_outputs + output] = exp(margins[output])
            else:
                args.results[2 * row] = sigmoid(-slope * margins[0])
                args.results[2 * row + 1] = sigmoid(slope * margins[0])

    return apply_link
