"""Puts the emulator underneath CuPy 14.2, which has no function tables to replace.

Its runtime module contains a copy of the CUDA runtime, so each CUDA function there gets a jump as its
first instruction, in this process's memory only.
"""

import ctypes
import glob
import mmap
import os
import platform
import re
import struct
import subprocess
from ctypes import c_int, c_size_t, c_void_p


def _address(function):
    return ctypes.cast(function, c_void_p).value


def _protect(start, end, access):
    start -= start % mmap.PAGESIZE
    if ctypes.CDLL(None, use_errno=True).mprotect(c_void_p(start), c_size_t(end - start), c_int(access)):
        raise OSError(
            ctypes.get_errno(), "the GPU emulator cannot redirect CuPy 14.2 on this system; use CuPy 14.3"
        )


def redirect_runtime(site_packages, replacement):
    if platform.machine() != "x86_64":
        raise RuntimeError("the GPU emulator runs CuPy 14.2 only on x86-64; use CuPy 14.3")
    (path,) = glob.glob(os.path.join(glob.escape(site_packages), "cupy_backends/cuda/api/runtime.*.so"))
    listing = subprocess.run(["nm", path], capture_output=True, text=True, check=True).stdout
    offsets = {
        name: int(offset, 16)
        for offset, name in re.findall(r"^(\w+) [tT] (cuda[A-Z]\w+|PyInit_runtime)$", listing, re.M)
    }
    base = _address(ctypes.CDLL(path).PyInit_runtime) - offsets.pop("PyInit_runtime")
    jumps = {
        base + offset: b"\x49\xbb"
        + struct.pack("<Q", _address(function))
        + b"\x41\xff\xe3"  # mov r11, ...; jmp r11
        for name, offset in offsets.items()
        if (function := replacement(name))
    }
    span = min(jumps), max(jumps) + 16
    _protect(*span, mmap.PROT_READ | mmap.PROT_WRITE)
    for address, jump in jumps.items():
        ctypes.memmove(address, jump, len(jump))
    _protect(*span, mmap.PROT_READ | mmap.PROT_EXEC)
