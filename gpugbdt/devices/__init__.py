"""The CPU and CUDA devices. CuPy is imported only when a GPU is opened."""

from ..errors import DeviceError
from .arrays import Array, get_array_module, is_on_gpu, to_host
from .base import Device, GraphCache
from .cpu import Cpu
from .selection import open_gpu, run_on_cpu, run_on_device

__all__ = [
    "Array",
    "Cpu",
    "Device",
    "DeviceError",
    "GraphCache",
    "get_array_module",
    "is_on_gpu",
    "open_gpu",
    "run_on_cpu",
    "run_on_device",
    "to_host",
]
