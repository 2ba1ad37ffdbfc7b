"""Weighted sums over rows, with the same bits on every device."""

import numpy as np

from gpugbdt_kernels.objectives.loss_inputs import LossInputs
from gpugbdt_kernels.objectives.losses import RowFunction, given_gradient
from gpugbdt_kernels.objectives.reductions import Sum, SumArgs, sum_kernel, value_of

from ..devices import Array, Device
from .communicator import Communicator

ROW_GRAIN = 8192


def make_loss_inputs(
    margins: Array, targets: Array, weights: Array | None, parameter: float = 0.0
) -> LossInputs:
    n_outputs, n_rows = margins.shape
    return LossInputs(
        margins=margins,
        targets=targets,
        weights=targets if weights is None else weights,
        weighted=weights is not None,
        n_rows=n_rows,
        n_outputs=n_outputs,
        parameter=parameter,
    )


class RowSum:
    """For each output, the weighted sum of a function of margin and target. It can be taken many times."""

    def __init__(
        self, device: Device, scores: LossInputs, function: RowFunction, softmax: bool = False
    ) -> None:
        self._device, self._kernel = device, sum_kernel(function, softmax)
        self._sums = device.zeros(scores.n_outputs, Sum)
        self._passes = [
            SumArgs(scores=scores, sums=self._sums, second_pass=second) for second in (False, True)
        ]
        self._mirror = device.mirror(self._sums, Sum)

    def start(self) -> None:
        self.compute()
        self.download()

    def compute(self) -> None:
        """The part of ``start`` that a recording can replay."""
        self._device.clear(self._sums)
        for args in self._passes:
            self._device.run(self._kernel, args, args.scores.n_rows, ROW_GRAIN, args.scores.n_outputs)
            self._device.group.combine(self._sums, Sum, ["peak"], ["high", "low"])

    def download(self) -> None:
        self._device.refresh(self._mirror, self._sums)

    def result(self) -> list[float]:
        """Valid once the device has been waited for."""
        return [value_of(*total) for total in self._mirror.tolist()]


def compute_weighted_sums(device: Device, values: Array, weights: Array | None = None) -> np.ndarray:
    """The weighted sum of each row of a matrix."""
    total = RowSum(device, make_loss_inputs(values, values, weights), given_gradient)
    total.start()
    device.wait()
    return np.array(total.result())


def compute_total_weight(device: Device, weights: Array | None, n_rows: int) -> float:
    return float(
        device.group.total(n_rows) if weights is None else compute_weighted_sums(device, weights[None])[0]
    )


def whole_weights(group: Communicator, weights: Array) -> Array:
    """Weights as integers of at least 1, on the finest grid that keeps their total below 2^52."""
    exponent = 51 - group.total(len(weights)).bit_length() - np.frexp(group.greatest(weights))[1]
    half = int(exponent) // 2  # in two steps, since 2^exponent itself may not be a float
    return (weights * 2.0**half * 2.0 ** (int(exponent) - half)).astype(np.int64).clip(1)
