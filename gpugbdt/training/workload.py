"""The size of a fit, estimated from its parameters before any data is read."""

import numpy as np

from ..data.dataset import CLASSIFICATION
from ..data.input_adapter import InputAdapter
from ..devices import Array, to_host
from ..devices.cost_model import Workload, estimate_training
from ..parameters import Parameters

TYPICAL_ROUND_COUNT = 500  # when held-out rows decide it
TYPICAL_DEPTH = 6
MAX_ESTIMATED_DEPTH = 20
ROWS_PER_LEAF = 8  # in a tree that only its data limits
LABEL_SAMPLE_SIZE = 2000


def _estimate_output_count(task: str, y: Array) -> int:
    if task != CLASSIFICATION:
        return int(np.prod(y.shape[1:]))
    labels = to_host(y[:: len(y) // LABEL_SAMPLE_SIZE + 1])
    class_count = len(set(map(str, labels.tolist())))
    return class_count if class_count > 2 else 1


def estimate_fit(
    task: str, parameters: Parameters, tables: list[InputAdapter], y: Array, model_count: int = 1
) -> Workload:
    """``tables`` together hold the rows. ``model_count`` is the number of cross-validation folds."""
    round_count = parameters.n_estimators or TYPICAL_ROUND_COUNT
    if parameters.early_stopping_rounds:
        round_count = min(round_count, TYPICAL_ROUND_COUNT)
    depth_limit = parameters.max_depth
    if depth_limit is None and not parameters.max_leaves:
        depth_limit = TYPICAL_DEPTH
    depth_limit = int(min(depth_limit or MAX_ESTIMATED_DEPTH, MAX_ESTIMATED_DEPTH))
    row_count = len(y)
    leaf_count = min(
        1 << depth_limit, row_count // ROWS_PER_LEAF + 1, int(parameters.max_leaves or row_count)
    )
    return estimate_training(
        row_count=row_count,
        cell_count=sum(table.n_stored for table in tables),
        round_count=int(round_count) * model_count,
        output_count=_estimate_output_count(task, y),
        depth=min(depth_limit, 2 * leaf_count.bit_length()),
        leaf_count=leaf_count,
    )
