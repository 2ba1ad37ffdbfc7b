"""How the emulated H100 describes itself."""

import ctypes
import functools
import struct

from . import kernel
from .errors import INVALID_VALUE, CudaError
from .settings import settings

NAME = b"Emulated H100"
PROPERTIES_SIZE = 1008  # sizeof(cudaDeviceProp) throughout CUDA 13

# (cudaDevAttr name, offset in cudaDeviceProp, value)
FACTS = [
    ("ComputeCapabilityMajor", 360, 9),
    ("ComputeCapabilityMinor", 364, 0),
    ("MultiProcessorCount", 384, settings.sms),
    ("WarpSize", 308, 32),
    ("MaxThreadsPerBlock", 320, kernel.MAX_THREADS),
    ("MaxThreadsPerMultiProcessor", 604, kernel.THREADS_PER_SM),
    ("MaxBlocksPerMultiprocessor", 688, kernel.BLOCKS_PER_SM),
    ("MaxSharedMemoryPerBlock", 296, kernel.DEFAULT_SHARED),
    ("MaxSharedMemoryPerBlockOptin", 672, kernel.OPT_IN_SHARED),
    ("MaxSharedMemoryPerMultiprocessor", 624, kernel.SHARED_PER_SM),
    ("ReservedSharedMemoryPerBlock", 696, kernel.RESERVED_SHARED),
    ("MaxRegistersPerBlock", 304, 65536),
    ("MaxRegistersPerMultiprocessor", 632, 65536),
    ("TotalConstantMemory", 352, 65536),
    ("L2CacheSize", 596, 50 << 20),
    ("GlobalMemoryBusWidth", 592, 5120),
    ("UnifiedAddressing", 588, 1),
    ("CanMapHostMemory", 392, 1),
    ("ConcurrentKernels", 560, 1),
    ("Integrated", None, 0),
    ("ManagedMemory", None, 0),
    ("ConcurrentManagedAccess", None, 0),
    ("PageableMemoryAccess", None, 0),
    ("CooperativeLaunch", None, 0),
    ("MemoryPoolsSupported", None, 0),
    ("KernelExecTimeout", None, 0),
    ("ComputeMode", None, 0),
    ("GpuOverlap", None, 1),
    ("MaxTexture1DLinearWidth", None, 0),
    ("SingleToDoublePrecisionPerfRatio", None, settings.float64_slowdown),
    ("ClockRate", None, 1_700_000),
    ("MemoryClockRate", None, 2_619_000),
    *((f"MaxBlockDim{axis}", None, n) for axis, n in zip("XYZ", kernel.MAX_BLOCK)),
    *((f"MaxGridDim{axis}", None, n) for axis, n in zip("XYZ", kernel.MAX_GRID)),
]


@functools.cache
def _attributes():
    from cupy_backends.cuda.api import runtime

    unnamed_in_cupy = {"ComputeCapabilityMajor": 75, "ComputeCapabilityMinor": 76}
    return {
        unnamed_in_cupy.get(name) or getattr(runtime, "cudaDevAttr" + name): value for name, _, value in FACTS
    }


def attribute(number):
    if number not in _attributes():  # CuPy leaves these out of Device.attributes
        raise CudaError(INVALID_VALUE, f"the GPU emulator does not know device attribute {number}")
    return _attributes()[number]


def write_properties(address):
    properties = bytearray(NAME.ljust(PROPERTIES_SIZE, b"\0"))
    struct.pack_into("<Q", properties, 288, settings.memory)
    struct.pack_into("<6i", properties, 324, *kernel.MAX_BLOCK, *kernel.MAX_GRID)
    for _, offset, value in FACTS:
        if offset:
            struct.pack_into("<i", properties, offset, value)
    ctypes.memmove(address, bytes(properties), PROPERTIES_SIZE)
