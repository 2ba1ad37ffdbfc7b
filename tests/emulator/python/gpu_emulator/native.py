"""Builds and loads the C code, and mirrors the structs and constants of native/engine.h."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import tempfile
from ctypes import c_char, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path

from .errors import UNKNOWN, CudaError
from .settings import settings

SOURCES = Path(__file__).resolve().parents[2] / "native"
FLAGS = [
    "-std=gnu11",
    "-O3",
    "-march=native",
    "-shared",
    "-fPIC",
    "-fwrapv",
    "-ffp-contract=off",
    "-frounding-math",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fno-semantic-interposition",
]

ALU, BRANCH, EXIT, LOAD, STORE, ATOMIC, BARRIER, WARP, TRAP, NOP = range(10)
SPACES = {"generic": 0, "global": 1, "shared": 2, "local": 3, "param": 4, "const": 5}
SIGNED, UNORDERED, CAS_LOOP, ANY_SITE, COUNT_VOTES, ALL_VOTES, ANY_VOTES, UNIFORM = (1 << i for i in range(8))
UNUSED, LIVE, FREED = range(3)
COUNTERS = [
    "other",
    "contractible",
    "fused",
    "approximate",
    "warp_instructions",
    "longest_warp",
    "global_requests",
    "global_sectors",
    "global_atomics",
    "shared_requests",
    "shared_wavefronts",
    "shared_cas_atomics",
    "local_requests",
    "barriers",
]
SPECIAL_REGISTERS = [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"] + [
    "%laneid",
    "%warpid",
    *(f"%lanemask_{x}" for x in ("eq", "lt", "le", "gt", "ge")),
    "%dynamic_smem_size",
]
DEVICE_BASE, REGION_BITS, N_REGIONS, SHARED_BITS, WINDOW_BASE = 1 << 60, 38, 1 << 20, 24, 1 << 59
POISON = 0x7F


def _fields(ctype, names):
    return [(name, ctype) for name in names.split()]


class Region(ctypes.Structure):
    _fields_ = _fields(c_uint64, "data known size state")


class Instr(ctypes.Structure):
    _fields_ = [
        ("handler", c_void_p),
        ("offset", c_int64),
        *_fields(c_int, "kind guard negate space size count flags target weight tally"),
        ("arg", c_int * 10),
    ]


class Launch(ctypes.Structure):
    _fields_ = [
        *_fields(c_void_p, "code constants shared pinned params"),
        *_fields(
            c_uint64,
            "n_constants n_shared n_pinned n_registers param_bytes local_bytes shared_bytes "
            "dynamic_bytes granule_bits max_resident checks seed timeout",
        ),
        *_fields(c_uint64 * 3, "grid block"),
        ("counters", c_uint64 * len(COUNTERS)),
        *_fields(c_uint64, "fault_pc fault_address"),
        ("fault_block", c_uint64 * 3),
        ("fault_thread", c_uint64),
        ("fault_text", c_char * 256),
    ]


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@functools.cache
def _directory():
    """A cache folder for this version of the C code on this kind of processor."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    sources = [path.read_text() for path in sorted(SOURCES.glob("*.[ch]"))]
    path = Path(settings.cache, "native-" + _digest(repr((platform.machine(), features, FLAGS, sources))))
    path.mkdir(parents=True, exist_ok=True)
    return path


def _compile(source, target):
    """Compiles in private and then renames, so that concurrent processes see only whole files."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        output = os.path.join(scratch, "out.so")
        command = ["gcc", *FLAGS, f"-I{SOURCES}", "-x", "c", "-", "-o", output, "-lm"]
        try:
            result = subprocess.run(command, input=source, text=True, capture_output=True)
        except FileNotFoundError:
            raise CudaError(UNKNOWN, "the GPU emulator needs gcc 12 or later on the PATH") from None
        if result.returncode:
            raise CudaError(
                UNKNOWN, f"the GPU emulator could not compile its C code:\n{result.stderr[:3000]}"
            )
        os.replace(output, target)


@functools.cache
def engine():
    path = _directory() / "engine.so"
    if not path.exists():
        _compile('#include "access.c"\n#include "scheduler.c"\n', path)
    return ctypes.CDLL(str(path))


_handlers = {}


def handlers(sources):
    """Maps C functions, each named HANDLER, to their addresses.

    The cache is per function (a link to the library that holds it), so most new kernels
    consist of instructions seen before and need no compiler.
    """
    links = {source: _directory() / f"h{_digest(source)}" for source in sorted(set(sources) - set(_handlers))}
    missing = {source: link for source, link in links.items() if not link.exists()}
    if missing:
        text = '#include <fenv.h>\n#include "lanes.h"\n' + "\n".join(
            source.replace("HANDLER", link.name) for source, link in missing.items()
        )
        library = _directory() / f"{_digest(text)}.so"
        _compile(text, library)
        with tempfile.TemporaryDirectory(dir=_directory()) as scratch:
            for link in missing.values():
                os.symlink(library.name, os.path.join(scratch, "link"))
                os.replace(os.path.join(scratch, "link"), link)
    for source, link in links.items():
        _handlers[source] = ctypes.cast(ctypes.CDLL(os.path.realpath(link))[link.name], c_void_p).value
    return _handlers
