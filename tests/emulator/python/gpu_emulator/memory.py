"""Device memory. Its addresses are invented, so the host cannot read through them by accident."""

import collections
import ctypes
import functools
from ctypes import c_int, c_size_t, c_void_p

from . import contexts, native, report
from .errors import INVALID_VALUE, OUT_OF_MEMORY, CudaError
from .settings import settings

libc = ctypes.CDLL(None)
libc.aligned_alloc.argtypes, libc.aligned_alloc.restype = (c_size_t, c_size_t), c_void_p
libc.free.argtypes, libc.free.restype = (c_void_p,), None
libc.memchr.argtypes, libc.memchr.restype = (c_void_p, c_int, c_size_t), c_void_p

used = [0] * settings.devices  # bytes, by device
_device_of_region = {}
pinned = {}  # host address -> size
_owners = {}  # address from allocate() -> bytes charged
_next_region = 0
_retired = collections.deque()


@functools.cache
def _regions():
    return (native.Region * native.N_REGIONS).in_dll(native.engine(), "regions")


def region_index(address):
    index = (address - native.DEVICE_BASE) >> native.REGION_BITS
    return index if 0 <= index < native.N_REGIONS else None


def is_device(address):
    return region_index(address) is not None


def is_live(address):
    return is_device(address) and _regions()[region_index(address)].state == native.LIVE


def _start(index):
    return native.DEVICE_BASE + (index << native.REGION_BITS) + (1 << (native.REGION_BITS - 1))


def _open_region(data, known, size):
    """Addresses are reused as late as possible, so that a stale pointer stays recognisable."""
    global _next_region
    if _next_region < native.N_REGIONS:
        index, _next_region = _next_region, _next_region + 1
    else:
        index = _retired.popleft()
    ctypes.memset(data, native.POISON, size)
    ctypes.memset(known, 0, size)
    _regions()[index] = native.Region(data, known, size, native.LIVE)
    _device_of_region[index] = contexts.get_current_device()
    return _start(index)


def get_device_of(address):
    return _device_of_region[region_index(address)]


def close_region(address):
    _regions()[region_index(address)].state = native.FREED
    _retired.append(region_index(address))


def narrow(address, size):
    """A new address for part of an allocation, with exact bounds and no valid contents."""
    return _open_region(*locate(address, size), size)


def host_allocate(size):
    address = libc.aligned_alloc(512, -(-max(size, 1) // 512) * 512)
    if not address:
        raise CudaError(OUT_OF_MEMORY, f"the host cannot provide {size} bytes")
    return address


def allocate(size, charged=True):
    device = contexts.use_current_device()
    if charged and used[device] + size > settings.memory:
        raise CudaError(
            OUT_OF_MEMORY, f"out of memory: {size} bytes wanted, {used[device]} of {settings.memory} in use"
        )
    data = host_allocate(2 * size)
    address = _open_region(data, data + size, size)
    _owners[address] = size * charged
    used[device] += size * charged
    report.peak("peak_device_bytes", used[device])
    return address


def free(address):
    if address not in _owners:
        raise CudaError(INVALID_VALUE, f"{address:#x} is not a live device allocation")
    libc.free(_regions()[region_index(address)].data)
    close_region(address)
    used[get_device_of(address)] -= _owners.pop(address)


def locate(address, size):
    """Host addresses of the bytes of a device range, and of the marks that say they were written."""
    index = region_index(address)
    if index is None or _regions()[index].state != native.LIVE:
        raise CudaError(INVALID_VALUE, f"{address:#x} is {'not device' if index is None else 'freed'} memory")
    region, offset = _regions()[index], address - _start(index)
    if offset < 0 or offset + size > region.size:
        raise CudaError(
            INVALID_VALUE,
            f"out-of-bounds range of {size} bytes at offset {offset} of a {region.size}-byte allocation",
        )
    return region.data + offset, region.known + offset


def is_pinned(address):
    return any(start <= address < start + size for start, size in list(pinned.items()))


def _locate_any(address, size):
    return locate(address, size) if is_device(address) else (address, None)


def copy(target, source, size):
    (target, target_known), (source, source_known) = _locate_any(target, size), _locate_any(source, size)
    ctypes.memmove(target, source, size)
    if target_known and source_known:
        ctypes.memmove(target_known, source_known, size)
    elif target_known:
        ctypes.memset(target_known, 0xFF, size)
    if target_known or source_known:
        report.add(
            "h2d_bytes" if not source_known else "d2h_bytes" if not target_known else "d2d_bytes", size
        )


def fill(address, value, size):
    data, known = (address, None) if is_pinned(address) else locate(address, size)
    ctypes.memset(data, value, size)
    if known:
        ctypes.memset(known, 0xFF, size)
        report.add("memset_bytes", size)


def write(address, content):
    data, known = locate(address, len(content))
    ctypes.memmove(data, content, len(content))
    ctypes.memset(known, 0xFF, len(content))
