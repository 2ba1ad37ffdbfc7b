"""One model in training: a round is gradients, trees, margins and metrics."""

import collections
import dataclasses
import functools

import numpy as np

from gpugbdt_kernels.growth.margin_update import next_round
from gpugbdt_kernels.growth.state import GrowthCounters

from ..data.dataset import BinnedDataset
from ..data.float32_rounding import extend_sides
from ..devices import Cpu, Device, GraphCache
from ..model.ensemble import Model
from ..model.trees import Trees
from ..parameters import Parameters
from .constraints import make_columns, make_rules
from .cpu.grower import CpuGrower
from .grower import Grower
from .intercept import fit_intercept
from .leaf_refit import Refitter
from .metrics import make_metrics
from .objectives import GradientComputer, MarginCache, Objective


def _make_grower(device: Device) -> type[Grower]:
    if isinstance(device, Cpu):
        return CpuGrower
    from .cuda.grower import CudaGrower

    return CudaGrower


class Booster:
    """Adds rounds to ``earlier``, or to the best constant."""

    def __init__(
        self,
        device: Device,
        parameters: Parameters,
        objective: Objective,
        training: BinnedDataset,
        evaluations: list[BinnedDataset],
        earlier: Model | None = None,
        stops_early: bool = False,
    ) -> None:
        self._device, self.group = device, device.group
        columns = make_columns(parameters, training)
        rules = make_rules(device, parameters, training, columns)
        self._start = earlier or Model(
            training.schema,
            objective.loss.link,
            fit_intercept(device, objective, training.targets, training.from_gpu),
            Trees(),
            training.targets.classes,
            float32_sides={},
            needs_offsets=training.targets.offsets is not None,
        )
        self.n_rounds = self._start.n_rounds
        self._training, *self._evaluations = (
            self._scored(objective, data) for data in (training, *evaluations)
        )
        self.metrics = [
            make_metrics(parameters.eval_metric, objective, each, stops_early) for each in self._evaluations
        ]
        self._derivatives = GradientComputer(device, objective, self._training)
        self._grower = _make_grower(device)(
            device, training.binned, training.targets.row_shard, columns, rules, self._derivatives.gradients
        )
        self._grower.select_group(0)
        self._derivatives.bind(self._grower.growth)
        progress = np.zeros(1, GrowthCounters.dtype)
        progress["round"] = self.n_rounds
        self._grower.growth.progress[:] = device.upload(progress)
        self._recordings: dict[int, GraphCache] = collections.defaultdict(GraphCache)
        self._refitter = Refitter(self._grower, objective, self._training) if objective.loss.refit else None
        whole_rounds = self._grower.replayable and self._grower.group_size >= self._grower.n_outputs
        self._runs_ahead = whole_rounds and not objective.function and not isinstance(device, Cpu)
        self._started = False

    def _scored(self, objective: Objective, data: BinnedDataset) -> MarginCache:
        device, start = self._device, self._start
        offsets = start.add_intercept(device, data.targets.offsets)
        if len(start.trees):
            margins = start.margins(device, data.table, offsets)
        else:  # in this order, the transpose needs no copy
            margins = start.start(device, data.targets.n_rows, offsets, "F")
        return MarginCache(device, objective, data, device.xp.ascontiguousarray(margins.T))

    def _grow_group(self, first_output: int) -> None:
        grower = self._grower
        if first_output == 0:
            self._derivatives.start_round()
        self._derivatives.compute(grower.growth)
        grower.grow()
        if self._refitter:
            self._refitter.run()
        grower.add_trees(self._training.margins)
        for each in self._evaluations:
            grower.add_trees(each.margins, each.data.binned.data)
        if first_output + grower.group_size >= grower.n_outputs:
            self._device.run(next_round, grower.growth, 1)
            for each in self._evaluations:
                each.normalize()

    def _start_round(self) -> None:
        grower = self._grower
        self._derivatives.ask_user()
        for first_output in range(0, grower.n_outputs, grower.group_size):
            if first_output:
                grower.send()
            if grower.group_size < grower.n_outputs:
                grower.select_group(first_output)
            if grower.replayable:
                self._device.repeat(
                    self._recordings[first_output], functools.partial(self._grow_group, first_output)
                )
            else:
                self._grow_group(first_output)

    def step(self, more: bool = False) -> list[list[float]]:
        """Adds a round, and returns each evaluation set's metrics.

        If ``more`` may follow, a GPU starts on the next round, so that it never waits for the host.
        """
        if not self._started:
            self._start_round()
        for metrics in self.metrics:
            for metric in metrics:
                metric.start()
        self._derivatives.send()
        self._grower.send()
        self._started = more and self._runs_ahead
        if self._started:
            self._start_round()
        self._grower.receive()
        self._derivatives.check()
        self.n_rounds += 1
        return [[metric.result() for metric in metrics] for metrics in self.metrics]

    def last_metric(self, set_index: int) -> float:
        """An evaluation set's last metric for the rounds so far, without adding one."""
        self._evaluations[set_index].normalize()
        for metric in self.metrics[set_index]:
            metric.start()
        self._device.wait()
        return self.metrics[set_index][-1].result()

    def model(self, n_rounds: int) -> Model:
        """The model of the first rounds."""
        start = self._start
        trees = Trees.joined([start.trees, self._grower.tree_collector.result()]).between(
            0, n_rounds * start.n_outputs
        )
        if not np.isfinite(trees.nodes["value"]).all():
            raise ValueError(
                "A leaf's value overflowed. Scale down y, lower learning_rate or raise reg_lambda."
            )
        added_sides = self._training.data.binned.bins.float32_sides
        sides = extend_sides(start.float32_sides, start.trees.nodes, added_sides, trees.nodes)
        return dataclasses.replace(start, trees=trees, float32_sides=sides)
