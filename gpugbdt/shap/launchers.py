"""Shares the traversals of a piece's tiles among a device's threads."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpugbdt_kernels.cpu_intrinsics.simd_float64 import WIDTH
from gpugbdt_kernels.language.cuda_intrinsics import WARP
from gpugbdt_kernels.shap.cpu import kernel as cpu_kernels
from gpugbdt_kernels.shap.cuda import kernel as gpu_kernels
from gpugbdt_kernels.shap.quadrature import ExplainArgs, Traversal

from ..devices import Device, to_host

MIN_TILE_ROWS = 4  # fewer are quicker one by one
TASK_STEPS = 20_000  # fewer are not worth a thread
TASKS_PER_THREAD = 4
MAX_FRAME_BYTES = 1 << 28
# Ctrl-C takes effect between CPU tasks and between GPU launches. Both limits count steps of one tile.
MAX_TASK_STEPS = 1 << 21
MAX_LAUNCH_STEPS = 1 << 27
MIN_LAUNCH_ITEMS = 1 << 15  # enough (tile, traversal) pairs to occupy every multiprocessor


def _split_traversals(args: ExplainArgs, max_steps: int, min_traversals: int) -> Iterator[ExplainArgs]:
    """Yield copies of ``args``, each with about ``max_steps`` traversal steps. All add to ``args.sums``."""
    traversal_bytes = args.plan.traversals.view(np.uint8)
    traversals = to_host(traversal_bytes).view(Traversal.dtype)
    lengths = traversals["stop_step"] - traversals["first_step"]
    ends = np.cumsum(lengths)
    first = 0
    while first < len(traversals):
        stop = int(np.searchsorted(ends, ends[first] - lengths[first] + max_steps, side="right"))
        stop = min(max(stop, first + min_traversals), len(traversals))
        selected = traversal_bytes[first * traversals.itemsize : stop * traversals.itemsize]
        yield args.copy_with(plan=args.plan.copy_with(traversals=selected, n_traversals=stop - first))
        first = stop


class CpuRunner:
    def __init__(self, device: Device, row_steps: int, n_rows: int) -> None:
        self.device, self.row_steps = device, row_steps
        self.width = WIDTH if n_rows >= MIN_TILE_ROWS else 1

    def count_groups(self, args: ExplainArgs) -> int:
        """With few tiles, threads share out the trees too."""
        n_threads = self.device.n_threads
        wanted = -(-TASKS_PER_THREAD * n_threads // args.n_tiles) if n_threads > 1 else 1
        return max(min(wanted, args.plan.n_traversals, self.row_steps // TASK_STEPS), 1)

    def run(self, args: ExplainArgs) -> None:
        size = self.device.n_threads * (args.plan.n_slots + 1) * cpu_kernels.frame_size(self.width)
        args.frames = self.device.zeros(size, np.float64)
        # Only a lone row gains by a kernel for its number of points.
        kernel = cpu_kernels.explain_kernel(self.width, args.plan.n_points if self.width == 1 else 0)
        grain = -(-TASK_STEPS // self.row_steps)
        max_steps = MAX_TASK_STEPS * args.n_groups
        for part in (
            _split_traversals(args, max_steps, args.n_groups) if self.row_steps > max_steps else [args]
        ):
            self.device.run(kernel, part, args.n_tiles * args.n_groups, grain)


class GpuRunner:
    width = WARP

    def __init__(self, device: Any) -> None:
        self.device = device

    def count_groups(self, args: ExplainArgs) -> int:
        """Warps add to the same sums."""
        return 1

    def run(self, args: ExplainArgs) -> None:
        """Keep at most one bounded launch queued, because the host cannot interrupt the GPU."""
        if args.n_tiles * args.plan.n_traversals <= MIN_LAUNCH_ITEMS:
            return self._launch(args)
        min_traversals = math.ceil(MIN_LAUNCH_ITEMS / args.n_tiles)
        for part in _split_traversals(args, MAX_LAUNCH_STEPS // args.n_tiles, min_traversals):
            self.device.wait()
            self._launch(part)

    def _launch(self, args: ExplainArgs) -> None:
        """Starts no more blocks than can run at once, since each needs frames of its own."""
        from gpugbdt_kernels.compiler.cuda.transpiler import compile_kernel

        device, n_points, n_items = self.device, args.plan.n_points, args.n_tiles * args.plan.n_traversals
        far_slots = max(args.plan.n_slots - gpu_kernels.shared_slots(n_points), 0)
        far_size = far_slots * gpu_kernels.frame_lines(n_points) * WARP
        kernel = compile_kernel(gpu_kernels.explain_kernel(n_points), WARP, gpu_kernels.BLOCKS_AT_ONCE)
        at_once = device.resident_blocks(kernel, WARP)
        n_blocks = min(n_items, at_once, max(MAX_FRAME_BYTES // (8 * far_size + 1), 1))
        args.frames = device.xp.empty(n_blocks * far_size)
        device.launch(kernel, args, n_items, (n_blocks,), WARP)
