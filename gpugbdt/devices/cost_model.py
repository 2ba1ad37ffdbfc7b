"""Estimates how long work on a host table takes on each device, which decides ``device="auto"``.

The model is the same on both devices, so an estimate can cost time but never changes a result. The rates are
in seconds per unit, for one CPU core or the reference GPU. ``benchmarks.gpu.device_choice`` measures them.
"""

from dataclasses import dataclass

from gpugbdt_kernels.binning.binned_matrix import MAX_BINS

GPU_STARTUP_SECONDS = 1.5  # importing CuPy, creating a context and loading kernels
GPU_CALL_SECONDS = 5e-4
GPU_FIT_SETUP_SECONDS = 1e-2
TRANSFER_SECONDS_PER_BYTE = 1e-10

CPU_SECONDS_PER_LEVEL = 1e-5  # serial
CPU_SECONDS_PER_HISTOGRAM_CELL = 5e-10
CPU_SECONDS_PER_SPLIT_CANDIDATE = 2e-9
CPU_SECONDS_PER_TREE_WALK = 3e-9
CPU_SECONDS_PER_SHAP_NODE = 1.5e-9
CPU_PARALLEL_EXPONENT = 0.85  # n threads are n ** exponent times as fast as one

GPU_SECONDS_PER_LEVEL = 5e-5
GPU_SECONDS_PER_HISTOGRAM_CELL = 2e-12
GPU_SECONDS_PER_SPLIT_CANDIDATE = 3e-11
GPU_SECONDS_PER_TREE_WALK = 2e-11
GPU_SECONDS_PER_SHAP_NODE = 1e-11
GPU_FLOAT64_SECONDS_PER_GRADIENT = 1e-11


@dataclass(frozen=True)
class GpuSpeed:
    processor_count: int
    float64_slowdown: int  # float32 throughput over float64 throughput


REFERENCE_GPU = GpuSpeed(processor_count=132, float64_slowdown=2)  # an H100 or H200


@dataclass(frozen=True)
class Workload:
    """Seconds, split by how they scale with the hardware."""

    cpu_serial: float
    cpu_parallel: float
    gpu_fixed: float  # launches, synchronization and transfers
    gpu_kernels: float
    gpu_float64: float

    def estimate_gpu_saving(self, thread_count: int, gpu: GpuSpeed = REFERENCE_GPU) -> float:
        """The seconds that an initialized GPU saves. It is negative if the CPU is faster."""
        cpu_seconds = self.cpu_serial + self.cpu_parallel / thread_count**CPU_PARALLEL_EXPONENT
        float64_seconds = self.gpu_float64 * gpu.float64_slowdown / REFERENCE_GPU.float64_slowdown
        size_ratio = REFERENCE_GPU.processor_count / gpu.processor_count
        return cpu_seconds - self.gpu_fixed - (self.gpu_kernels + float64_seconds) * size_ratio


def estimate_training(
    row_count: int, cell_count: int, round_count: int, output_count: int, depth: int, leaf_count: int
) -> Workload:
    """``cell_count`` is the number of stored values. ``depth`` and ``leaf_count`` describe one tree."""
    tree_count = round_count * output_count
    level_count = round_count * depth
    # Below the root, only the smaller child of each split is summed.
    histogram_cells = tree_count * cell_count * (depth + 1) / 2
    bins_per_node = cell_count * min(MAX_BINS / max(row_count, 1), 1.0)
    split_candidates = tree_count * leaf_count * bins_per_node
    return Workload(
        cpu_serial=level_count * CPU_SECONDS_PER_LEVEL,
        cpu_parallel=histogram_cells * CPU_SECONDS_PER_HISTOGRAM_CELL
        + split_candidates * CPU_SECONDS_PER_SPLIT_CANDIDATE,
        gpu_fixed=GPU_FIT_SETUP_SECONDS
        + level_count * GPU_SECONDS_PER_LEVEL
        + _estimate_transfer(cell_count),
        gpu_kernels=histogram_cells * GPU_SECONDS_PER_HISTOGRAM_CELL
        + split_candidates * GPU_SECONDS_PER_SPLIT_CANDIDATE,
        gpu_float64=tree_count * row_count * GPU_FLOAT64_SECONDS_PER_GRADIENT,
    )


def estimate_prediction(row_count: int, column_count: int, tree_count: int, result_width: int) -> Workload:
    walk_count = row_count * tree_count
    return Workload(
        cpu_serial=0.0,
        cpu_parallel=walk_count * CPU_SECONDS_PER_TREE_WALK,
        gpu_fixed=GPU_CALL_SECONDS + _estimate_transfer(row_count * column_count, row_count * result_width),
        gpu_kernels=walk_count * GPU_SECONDS_PER_TREE_WALK,
        gpu_float64=0.0,
    )


def estimate_shap(row_count: int, column_count: int, node_count: int, output_count: int) -> Workload:
    visit_count = row_count * node_count
    cell_count = row_count * column_count
    return Workload(
        cpu_serial=0.0,
        cpu_parallel=visit_count * CPU_SECONDS_PER_SHAP_NODE,
        gpu_fixed=GPU_CALL_SECONDS + _estimate_transfer(cell_count, cell_count * output_count),
        gpu_kernels=0.0,
        gpu_float64=visit_count * GPU_SECONDS_PER_SHAP_NODE,
    )


def _estimate_transfer(input_count: int, result_count: int = 0) -> float:
    """For float32 inputs and float64 results."""
    return (4 * input_count + 8 * result_count) * TRANSFER_SECONDS_PER_BYTE
