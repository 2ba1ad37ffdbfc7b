"""What is minimized, and each round's gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpugbdt_kernels.growth.state import GrowthState
from gpugbdt_kernels.objectives import losses
from gpugbdt_kernels.objectives.gradient_quantization import (
    MAX_PASSES,
    Gradients,
    Quantizer,
    invalidate_scales,
    quantize_kernel,
    revise_scales,
)
from gpugbdt_kernels.objectives.loss_inputs import LossInputs, NormalizeArgs, normalize
from gpugbdt_kernels.objectives.losses import PRECOMPUTED_GRADIENTS, Loss

from ..collective.quantiles import weighted_quantile
from ..collective.reductions import ROW_GRAIN, make_loss_inputs
from ..data.dataset import CLASSIFICATION, RANKING, BinnedDataset
from ..data.input_adapter import as_array
from ..data.targets import Targets, as_floats
from ..devices import Array, Device, to_host
from .ranking import LambdaRank

LAMBDARANK = "lambdarank"
HUBER_FACTOR = 1.345 * 1.4826  # of the median deviation: 95% efficiency on normal noise
GRADIENT_GRAIN = 2048
PEAKS, TOTALS = ["gradient.peak", "hessian.peak"], ["gradient.total", "hessian.total"]


@dataclass(frozen=True)
class Objective:
    """With a user's function, ``loss`` is the task's usual one, and supplies just the link and the metric."""

    task: str
    loss: Loss
    parameters: dict[str, Any]  # of all losses, since a metric may need one that the objective does not
    function: Callable[..., Any] | None = None

    def parameter_of(self, loss: Loss, n_outputs: int) -> float:
        return float(self.parameters[loss.parameter] if loss.parameter else n_outputs)


def find_objective(task: str, choice: Any, targets: Targets, parameters: dict[str, Any]) -> Objective:
    known = {CLASSIFICATION: losses.CLASSIFICATION, RANKING: {LAMBDARANK: PRECOMPUTED_GRADIENTS}}.get(
        task, losses.REGRESSION
    )
    function = choice if callable(choice) else None
    if function is None and not (isinstance(choice, str) and choice in known):
        raise ValueError(f"objective must be one of {list(known)} or a function, not {choice!r}")
    loss = next(iter(known.values())) if function else known[choice]
    if task == CLASSIFICATION and targets.n_outputs > 1:
        if loss is not losses.BINARY_LOG_LOSS:
            raise ValueError(f"objective={choice!r} is for two classes, but y has {targets.n_outputs}")
        loss = losses.SOFTMAX_LOG_LOSS
    check_targets(loss, targets, f"objective={choice!r}")
    return Objective(task, loss, parameters, function)


def check_targets(loss: Loss, targets: Targets, user: str) -> None:
    if loss.targets != "any":
        least = targets.row_shard.group.least(targets.values)
        if least < 0 or (least == 0 and loss.targets == "positive"):
            raise ValueError(f"{user} needs a {loss.targets} target, but y holds {least}")


def default_huber_delta(targets: Targets) -> float:
    """Follows the target's spread, so that the fit does not depend on its unit."""
    group, weights, spreads = targets.row_shard.group, targets.weights, []
    for values in targets.values:
        deviations = abs(values - weighted_quantile(group, values, weights, 0.5))
        apart = deviations > 0  # a target that is mostly one value still has a spread
        if group.total(bool(apart.any())):
            spreads.append(
                weighted_quantile(group, deviations[apart], None if weights is None else weights[apart], 0.5)
            )
    return HUBER_FACTOR * max(spreads, default=1.0)


def for_user(array: Array, from_gpu: bool) -> Array:
    """A copy of an array of shape (series, rows), with a row for each row, where the user's table was."""
    array = (array[0] if len(array) == 1 else array.T).copy()
    return array if from_gpu else to_host(array)


def call_objective(
    device: Device, objective: Objective, targets: Targets, from_gpu: bool, margins: Array
) -> list[Array]:
    """The user's gradients and hessians, each of the margins' shape."""
    if not margins.size:  # this worker has no rows
        return [margins, margins]
    assert objective.function is not None
    shown = for_user(margins, from_gpu)
    result = objective.function(for_user(targets.values, from_gpu), shown)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ValueError("The objective function must return two arrays: the gradient and the hessian")
    arrays = {"gradient": as_array(result[0]), "hessian": as_array(result[1])}
    for name, array in arrays.items():
        if array.shape != shown.shape:
            raise ValueError(
                f"The objective's {name} has the shape {array.shape}, but must have {shown.shape}"
            )
    return [as_floats(array, f"The objective's {name}", device) for name, array in arrays.items()]


class Margins:
    """The margins of some rows, of shape (n_outputs, n_rows), in the form that loss kernels read."""

    def __init__(self, device: Device, objective: Objective, targets: Targets, margins: Array) -> None:
        self.device, self.margins = device, margins
        parameter = objective.parameter_of(objective.loss, len(margins))
        self.scores = make_loss_inputs(margins, targets.values, targets.weights, parameter)
        self._normalize_args = None
        if objective.loss.link == "softmax":
            self.scores.normalizers, totals = (device.zeros(self.scores.n_rows, np.float64) for _ in range(2))
            self._normalize_args = NormalizeArgs(scores=self.scores, totals=totals)

    def normalize(self) -> None:
        """Must follow a change to the margins, before a loss reads them."""
        if self._normalize_args:
            self.device.run(normalize, self._normalize_args, self.scores.n_rows, ROW_GRAIN // 8)


class MarginCache(Margins):
    """A data set and its margins so far."""

    def __init__(self, device: Device, objective: Objective, data: BinnedDataset, margins: Array) -> None:
        super().__init__(device, objective, data.targets, margins)
        self.data = data


class GradientComputer:
    """Turns the training margins into fixed-point gradients and hessians."""

    def __init__(self, device: Device, objective: Objective, training: MarginCache) -> None:
        self._device, self._training, self._function = device, training, objective.function
        self._objective = objective
        self._has_checked_hessians = False
        scores: LossInputs = training.scores
        self._ranking, loss = None, objective.loss
        if self._function or objective.task == RANKING:
            first, second = (device.xp.zeros_like(training.margins) for _ in range(2))
            scores, loss = (
                make_loss_inputs(first, second, training.data.targets.weights),
                PRECOMPUTED_GRADIENTS,
            )
            if not self._function:
                self._ranking = LambdaRank(device, training.data.targets, training.margins, first, second)
        self._kernel = quantize_kernel(loss)
        self.gradients = Gradients(
            scores=scores,
            quantizers=device.zeros(scores.n_outputs, Quantizer),
            n_total=training.data.targets.n_total,
        )
        self._quantizers = device.mirror(self.gradients.quantizers, Quantizer)
        self._overflowed = self._quantizers["overflowed"]

    def ask_user(self) -> None:
        if not self._function:
            return
        data = self._training.data
        gradients, hessians = call_objective(
            self._device, self._objective, data.targets, data.from_gpu, self._training.margins
        )
        # Only in the first round, since later a perfect fit may round every hessian to zero.
        if not self._has_checked_hessians:
            self._has_checked_hessians = True
            if min(map(self._device.group.greatest, hessians)) <= 0:
                raise ValueError(
                    "The objective's hessian is not positive for any row, so no leaf value can be computed."
                    " Return the derivatives of a loss to minimize, or ones as the hessian."
                )
        self.gradients.scores.margins[:] = gradients
        self.gradients.scores.targets[:] = hessians

    def bind(self, growth: GrowthState) -> None:
        """Takes the buffers of the trees that the gradients are for."""
        self.gradients.pairs = growth.pairs
        if self._ranking:
            self._ranking.borrow(growth.pairs, growth.rows)  # which are idle between trees

    def start_round(self) -> None:
        """Does what involves every output, before any of their margins changes."""
        if self._ranking:
            self._ranking.derive()
        elif not self._function:
            self._training.normalize()

    def compute(self, growth: GrowthState) -> None:
        """Fills a group's pairs. It neither allocates nor waits."""
        device, args, n_trees = self._device, self.gradients, growth.n_trees
        args.first_output, args.n_trees = growth.first_output, n_trees
        device.run(invalidate_scales, args, n_trees, n_trees)
        for _ in range(MAX_PASSES):
            device.run(self._kernel, args, args.scores.n_rows, max(GRADIENT_GRAIN // n_trees, 512), n_trees)
            device.group.combine(args.quantizers, Quantizer, PEAKS, TOTALS)
            device.run(revise_scales, args, n_trees, n_trees)
            # Later passes end at once, which costs less than asking, unless each is an exchange.
            if device.group.size > 1 and self._are_settled():
                break

    def _are_settled(self) -> bool:
        args = self.gradients
        flags = to_host(args.quantizers).view(Quantizer.dtype)["settled"]
        return all(flags[args.first_output : args.first_output + args.n_trees].tolist())

    def send(self) -> None:
        self._device.refresh(self._quantizers, self.gradients.quantizers)

    def check(self) -> None:
        """Valid once ``send`` has been waited for."""
        if any(self._overflowed.tolist()):
            raise ValueError(
                "The gradients overflowed. Scale down y, sample_weight, base_margin or learning_rate."
            )
