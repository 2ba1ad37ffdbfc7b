"""Chooses the device for a piece of work, and runs the work on it."""

import functools
import importlib.util
import os
import shutil
import subprocess
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..errors import DeviceError, NoGpuError
from .base import INSTALL_ADVICE, Device
from .cost_model import GPU_STARTUP_SECONDS, Workload
from .cpu import Cpu, count_threads

if TYPE_CHECKING:
    from .cuda import Cuda

NVIDIA_SMI_TIMEOUT_SECONDS = 10


class _ProcessState:
    """What ``device="auto"`` remembers between calls."""

    def __init__(self) -> None:
        self.is_cuda_started = False
        self.forgone_seconds = 0.0  # that an initialized GPU would have saved so far
        self.reported_reasons: set[str] = set()


_state = _ProcessState()


@functools.cache
def _has_visible_gpu() -> bool:
    """Asks ``nvidia-smi``, because initializing CUDA here would make it unusable in forked children."""
    command = shutil.which("nvidia-smi")
    if command is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        listing = subprocess.run([command, "-L"], capture_output=True, timeout=NVIDIA_SMI_TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listing.stdout.startswith(b"GPU ")


def open_gpu(index: int | None, n_jobs: int | None = None) -> "Cuda":
    """A working GPU, by index or else CuPy's current one. Raises ``DeviceError``."""
    if importlib.util.find_spec("cupy") is None:
        raise NoGpuError(f"The GPU needs CuPy, which is not installed. {INSTALL_ADVICE}")
    try:
        from .cuda import Cuda
    except ImportError as error:
        raise NoGpuError(f"CuPy is installed but cannot be used: {error}. {INSTALL_ADVICE}") from error
    gpu = Cuda(index, n_jobs)
    _state.is_cuda_started = True
    return gpu


def parse_gpu_index(device_name: str, default: int | None = None) -> int | None:
    """The N of "cuda:N", or ``default`` for any other name."""
    index = device_name.partition(":")[2]
    return int(index) if index else default


def warn_about_fallback(reason: str, key: str | None = None) -> None:
    """Warns once in a process for each ``key``, which defaults to the reason."""
    if (key or reason) not in _state.reported_reasons:
        _state.reported_reasons.add(key or reason)
        warnings.warn(
            f"gpugbdt is using the CPU, although a GPU is present and would be faster. {reason}"
            " device='cpu' silences this warning.",
            RuntimeWarning,
            stacklevel=2,
        )


def describe_unusable_gpu(error: DeviceError) -> str | None:
    """Why a GPU that is present cannot be used, or None if none is present."""
    return None if isinstance(error, NoGpuError) and not _has_visible_gpu() else str(error)


def is_gpu_worth_opening(workload: Workload, n_jobs: int | None) -> bool:
    """Whether the fastest GPU would beat the CPU. It does not import CuPy.

    Starting CUDA is paid once in a process, so it counts against the savings of all the calls so far. A long
    search over mid-sized fits therefore moves to the GPU, and a single one does not.
    """
    saving = workload.estimate_gpu_saving(count_threads(n_jobs))
    if saving <= 0:
        return False
    _state.forgone_seconds += saving
    return _state.is_cuda_started or _state.forgone_seconds > GPU_STARTUP_SECONDS


def _run_on_gpu[Result](gpu: "Cuda", work: Callable[[Device], Result]) -> Result:
    try:
        with gpu:
            return work(gpu)
    except MemoryError as error:
        reason = str(error)
    # Here the first error has been freed, and with it the frames that held the work's arrays.
    gpu.release_cached_memory()
    raise MemoryError(f"There is too little memory for {gpu.name}: {reason}")


def run_on_faster_device[Result](
    workload: Workload, n_jobs: int | None, gpu_index: int | None, work: Callable[[Device], Result]
) -> Result:
    """Runs work on a host table. It restarts on the CPU if the GPU runs out of memory."""
    if is_gpu_worth_opening(workload, n_jobs):
        try:
            gpu = open_gpu(gpu_index, n_jobs)
        except DeviceError as error:
            if reason := describe_unusable_gpu(error):
                warn_about_fallback(reason)
        else:
            if workload.estimate_gpu_saving(count_threads(n_jobs), gpu.speed) > 0:
                try:
                    return _run_on_gpu(gpu, work)
                except MemoryError as error:
                    warn_about_fallback(str(error), key="memory")
    return run_on_cpu(n_jobs, work)


def run_on_device[Result](
    device_name: str,
    n_jobs: int | None,
    data_gpu: int | None,
    work: Callable[[Device], Result],
    workload: Workload | None = None,
) -> Result:
    """Runs work on the named device. ``data_gpu`` is the GPU that holds the table, if any.

    "auto" needs ``workload`` for a host table. It keeps a table on its GPU while there is enough memory.
    """
    if device_name == "cpu":
        return run_on_cpu(n_jobs, work)
    if device_name == "auto" and data_gpu is None:
        assert workload is not None
        return run_on_faster_device(workload, n_jobs, None, work)
    try:
        return _run_on_gpu(open_gpu(parse_gpu_index(device_name, data_gpu), n_jobs), work)
    except DeviceError as error:
        if device_name != "auto":
            raise
        warn_about_fallback(str(error))
    except MemoryError as error:
        if device_name != "auto":
            advice = "Use device='cpu', or 'auto', which falls back to it."
            advice = advice if data_gpu is None else "Give fewer rows, or a table on the host."
            raise MemoryError(f"{error} {advice}") from None
        warn_about_fallback(str(error), key="memory")
    return run_on_cpu(n_jobs, work)


def run_on_cpu[Result](n_jobs: int | None, work: Callable[[Cpu], Result]) -> Result:
    try:
        with Cpu(n_jobs) as cpu:
            return work(cpu)
    except MemoryError as error:
        reason = str(error)
    raise MemoryError(f"There is too little memory for this data and these parameters: {reason}")
