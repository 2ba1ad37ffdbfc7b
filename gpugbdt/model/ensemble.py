"""A trained ensemble, and prediction with it on either device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpugbdt_kernels.prediction.links import LinkArgs, link_kernel, link_width

from ..data.feature_matrix import FeatureMatrix
from ..data.float32_rounding import Float32Sides
from ..data.schema import Schema
from ..devices import Array, Device
from ..prediction.fast_path import FastPathPredictor
from ..prediction.predictor import Predictor
from ..prediction.row_encoder import RowReader
from .trees import Trees, is_split

History = dict[str, dict[str, list[float]]]  # by evaluation set and metric, a value a round

LINKS = ("identity", "log", "logit", "half_logit", "softmax")
LINK_GRAIN = 8192
# Made on first use. They would be wrong for other trees, and the addresses in them for a copy.
DERIVED = ("predictor", "row_reader", "fast_path", "_importances")


@dataclass
class Model:
    """A row's margins are ``base`` plus one tree a round for each output, or the mean of classic trees."""

    schema: Schema
    link: str
    base: np.ndarray  # (n_outputs,)
    trees: Trees
    classes: np.ndarray | None = None
    float32_sides: Float32Sides | None = None  # None if training did not record them
    needs_offsets: bool = False  # it was trained with base_margin, to which ``base`` is added

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.n_outputs

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value
        for made in DERIVED:
            self.__dict__.pop(made, None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in DERIVED}

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.trees, self.base, self.schema.level_counts)

    @cached_property
    def row_reader(self) -> RowReader:
        return RowReader(self.schema)

    @cached_property
    def fast_path(self) -> FastPathPredictor:
        return FastPathPredictor(self.row_reader, self.link, self.predictor)

    @cached_property
    def _importances(self) -> dict[str, np.ndarray]:
        """Kept, since callers index ``feature_importances_`` in loops."""
        return {}

    def check_offsets_optional(self) -> None:
        if self.needs_offsets:
            raise ValueError(
                "This model was trained with base_margin, so it needs base_margin for these rows too. Pass"
                " base_margin=0 for no offset."
            )

    def add_intercept(self, device: Device, offsets: Array | None) -> Array | None:
        """The margins before any tree, from the user's offsets of shape (n_outputs, n_rows), or None.

        The offsets take the place of ``base`` in a model that was trained without them.
        """
        if offsets is None:
            return None
        return offsets + device.upload(self.base)[:, None] if self.needs_offsets else offsets

    def start(self, device: Device, n_rows: int, offsets: Array | None, order: str = "C") -> Array:
        """The margins before any tree."""
        margins = device.xp.empty((n_rows, self.n_outputs), order=order)
        margins[:] = device.upload(self.base) if offsets is None else offsets.T
        return margins

    def margins(self, device: Device, table: FeatureMatrix, offsets: Array | None = None) -> Array:
        """Shape (n_rows, n_outputs). Offsets, of shape (n_outputs, n_rows), take the place of ``base``."""
        if not len(self.trees):
            return self.start(device, table.n_rows, offsets)
        started, shape = offsets is not None, (table.n_rows, self.n_outputs)
        margins = self.start(device, table.n_rows, offsets) if started else device.xp.empty(shape)
        self.predictor.add_up(device, table, margins, range(len(self.trees)), started)
        return margins

    def add_round(self, device: Device, table: FeatureMatrix, margins: Array, index: int) -> None:
        """Adds one round's trees to contiguous margins."""
        trees = range(index * self.n_outputs, (index + 1) * self.n_outputs)
        self.predictor.add_up(device, table, margins, trees, started=True)

    def leaves(self, device: Device, table: FeatureMatrix) -> Array:
        """Shape (n_rows, n_trees): the node at which each row ends."""
        leaves = device.xp.empty((table.n_rows, len(self.trees)), np.int32)
        self.predictor.list_leaves(device, table, leaves)
        return leaves

    def importances(self, kind: str) -> np.ndarray:
        """For each input column, the total gain or cover of its splits, or their count."""
        if kind not in ("gain", "cover", "count"):
            raise ValueError(f"kind must be 'gain', 'cover' or 'count', not {kind!r}")
        if kind not in self._importances:
            nodes, inputs = self.trees.nodes, self.schema.input_of_feature
            # Only a split has a gain, so that needs no mask.
            weights = nodes[kind] if kind == "gain" else is_split(nodes)
            weights = np.where(weights, nodes[kind], 0.0) if kind == "cover" else weights
            self._importances[kind] = np.bincount(inputs, np.bincount(nodes["feature"], weights, len(inputs)))
        return self._importances[kind].copy()


@dataclass
class CheckpointState:
    """What a checkpoint knows of its fit, besides the model so far."""

    data: str  # a digest
    n_rounds: int  # wanted in all
    best_rounds: int
    best_score: float | None


@dataclass
class FitResult:
    """All that a fitted estimator knows, apart from its parameters."""

    model: Model
    resolved: dict[str, Any]  # the values of the parameters that have rules for defaults
    history: History
    best_score: float | None
    flat: bool  # y had one dimension
    missing_words: tuple[str, ...] = ()  # what meant no value in the text file that it was trained from
    is_checkpoint: bool = False  # the file that holds it may be replaced by a fit
    progress: CheckpointState | None = None  # in the checkpoint of a fit that has not ended
    target_names: list[str] | None = None  # the columns of y, if it was a frame with several


def apply_link(device: Device, link: str, margins: Array) -> Array:
    """Means or class probabilities, from contiguous margins of shape (n_rows, n_outputs)."""
    if link == "identity":
        return margins
    n_rows, n_outputs = margins.shape
    results = device.xp.empty((n_rows, link_width(link, n_outputs)))
    device.run(
        link_kernel(link), LinkArgs(margins=margins, results=results, n_outputs=n_outputs), n_rows, LINK_GRAIN
    )
    return results
