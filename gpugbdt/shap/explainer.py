"""SHAP values on either device, a bounded piece of the table at a time."""

from collections.abc import Iterator

import numpy as np

from gpugbdt_kernels.common.matrix import as_matrix
from gpugbdt_kernels.shap.quadrature import ExplainArgs, fill_tiles, write_results

from ..data.feature_matrix import FeatureMatrix, SparseTable
from ..devices import Array, Device, is_on_gpu
from ..model.ensemble import Model
from ..prediction.feature_projection import NarrowedTable
from .launchers import CpuRunner, GpuRunner
from .plan import get_shap_plan

COPY_GRAIN = 1 << 16  # cells
# In the device's chunks: a piece's scratch, and the largest result for the host that a GPU holds whole.
SCRATCH_CHUNKS = 2
RESULT_CHUNKS = 4


def _pieces(device: Device, table: FeatureMatrix, width: int, row_bytes: int) -> Iterator[tuple[int, Array]]:
    """Like ``Table.chunks``, for rows that take this much scratch. Each thread can have a tile."""
    step = max(SCRATCH_CHUNKS * device.chunk_bytes // (row_bytes * width), device.n_threads) * width
    for start, chunk in table.pieces(device):
        for first in range(0, len(chunk), step):
            yield start + first, chunk[first : first + step]


def _explain_piece(device: Device, runner: CpuRunner | GpuRunner, args: ExplainArgs) -> None:
    plan, n_rows = args.plan, args.matrix.n_rows
    args.n_tiles = -(-n_rows // args.width)
    args.n_groups = runner.count_groups(args)
    n_lanes, n_cells = args.n_tiles * args.width, plan.n_outputs * (plan.n_players + 1)
    args.values = device.zeros(n_lanes * plan.n_columns, np.float64)
    args.sums = device.zeros(n_lanes * args.n_groups * plan.n_outputs * plan.n_players, np.int64)
    device.run(fill_tiles, args, n_lanes, max(COPY_GRAIN // plan.n_columns, args.width), plan.n_columns)
    if plan.n_traversals:
        runner.run(args)
    device.run(write_results, args, n_rows, max(COPY_GRAIN // n_cells, args.width), n_cells)


def shap_values(model: Model, device: Device, table: FeatureMatrix, offsets: Array | None) -> Array:
    """Shape (n_rows, n_outputs, n_inputs + 1), without the middle axis for a lone margin.

    The result is on the device, except that a large one for a table on the host is gathered there.
    Offsets, of shape (n_outputs, n_rows), take the place of the model's base.
    """
    planned, on_cpu = get_shap_plan(model), device.xp is np
    plan, features = planned.on(device)
    runner = CpuRunner(device, planned.row_steps, table.n_rows) if on_cpu else GpuRunner(device)
    if isinstance(table, SparseTable):
        # Only the columns that the trees test are expanded.
        table = NarrowedTable(table, planned.used_columns)
        features = device.upload(np.arange(plan.n_columns))
    row_size = plan.n_outputs * (plan.n_inputs + 1)
    large = 8 * table.n_rows * row_size > RESULT_CHUNKS * device.chunk_bytes
    streams = large and not on_cpu and not is_on_gpu(table.read(slice(0, 1)))
    results = (np if streams else device.xp).zeros((table.n_rows, plan.n_outputs, plan.n_inputs + 1))
    row_bytes = 8 * (plan.n_columns + plan.n_outputs * plan.n_players + streams * row_size)
    for start, piece in _pieces(device, table, runner.width, row_bytes):
        wanted = results[start : start + len(piece)]
        args = ExplainArgs(
            plan=plan,
            matrix=as_matrix(piece),
            features=features,
            width=runner.width,
            width_bits=runner.width.bit_length() - 1,
            results=device.xp.zeros(wanted.shape) if streams else wanted,
        )
        if offsets is not None:
            args.row_bases, args.base_stride = offsets.ravel()[start:], table.n_rows
        _explain_piece(device, runner, args)
        if streams:
            wanted[:] = device.download(args.results)
    return results[:, 0] if plan.n_outputs == 1 else results
