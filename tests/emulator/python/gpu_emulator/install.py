"""Puts the emulator underneath CuPy.

CuPy 14.3 takes its CUDA functions from the C function tables of two cuda.bindings modules when it is
imported. The tables point at api.py for the duration of that import. For 14.2, see embedded.py.
"""

import _thread
import atexit
import contextlib
import ctypes
import functools
import inspect
import os
import sys
import threading
import traceback
import types
from ctypes import c_int, c_uint64, c_void_p, py_object

from . import api, embedded, errors, memory, report, streams
from .errors import CudaError, Unsupported
from .settings import settings

SUPPORTED_CUPY = ("14.2", "14.3")
PRECOMPILED = ("cublas", "curand", "cusolver", "nccl")
HARMLESS_BEFORE_FORK = ("cudaDriverGetVersion", "cudaRuntimeGetVersion", "getLocalRuntimeVersion")

_lock = threading.RLock()
_messages = threading.local()
_owner = None  # the process that first used the device
_capsule_name = ctypes.PYFUNCTYPE(c_void_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_keep_forever = ctypes.PYFUNCTYPE(None, py_object)(("Py_IncRef", ctypes.pythonapi))


def _finish_work():
    with _lock:
        streams.finish_all()


def _at_exit():
    while streams.busy and _owner == os.getpid():
        with contextlib.suppress(CudaError):  # the fault is in the report
            _finish_work()
    report.save()


def _claim_device():
    global _owner
    if _owner is None:
        _owner = os.getpid()
        report.finish_work = _finish_work
        atexit.register(_at_exit)
        if "multiprocessing.util" in sys.modules:  # its forked workers skip atexit
            sys.modules["multiprocessing.util"].Finalize(None, _at_exit, exitpriority=0)
    elif _owner != os.getpid():
        raise CudaError(
            errors.NOT_INITIALISED, "CUDA cannot be used in a process forked after its parent used it"
        )


def _entry_point(name, function, finalizing=sys.is_finalizing):
    def call(*arguments):
        if finalizing():
            return 0
        try:
            if name not in HARMLESS_BEFORE_FORK:
                _claim_device()
            with _lock:
                function(*arguments)
            return 0
        except CudaError as error:
            code, message = error.code, str(error)
        except KeyboardInterrupt:  # it cannot pass through C, so raise it again once CuPy is back in Python
            threading.Timer(0.01, _thread.interrupt_main).start()
            code, message = errors.UNKNOWN, "interrupted"
        except BaseException:
            code, message = errors.UNKNOWN, f"the GPU emulator failed in {name}:\n{traceback.format_exc()}"
        _messages.last = ctypes.create_string_buffer(message.encode())
        return code

    parameters = inspect.signature(function).parameters.values()
    return ctypes.CFUNCTYPE(
        c_int, *(c_uint64 if p.annotation is p.empty else p.annotation for p in parameters)
    )(call)


def _refuse(name):
    raise Unsupported(f"the CUDA call {name}")


def _last_message(code):
    return ctypes.addressof(
        _messages.__dict__.setdefault("last", ctypes.create_string_buffer(b"unknown error"))
    )


def _driver_message(code, out):
    c_uint64.from_address(out).value = _last_message(code)
    return 0


@functools.cache
def _driver_name(code):
    return ctypes.create_string_buffer(f"CUDA_ERROR_{errors.DRIVER_NAMES.get(code, 'UNKNOWN')}".encode())


def _driver_error_name(code, out):
    c_uint64.from_address(out).value = ctypes.addressof(_driver_name(code))
    return 0


def _replacement(name):
    """A C function to stand in for this CUDA function, or None for those that need no device."""
    if name == "cudaGetErrorName" or name.startswith("make_"):
        return None
    if name == "cudaGetErrorString":
        callback = ctypes.CFUNCTYPE(c_void_p, c_int)(_last_message)
    elif name == "cuGetErrorString":
        callback = ctypes.CFUNCTYPE(c_int, c_int, c_uint64)(_driver_message)
    elif name == "cuGetErrorName":
        callback = ctypes.CFUNCTYPE(c_int, c_int, c_uint64)(_driver_error_name)
    else:
        callback = _entry_point(name, getattr(api, name, None) or functools.partial(_refuse, name))
    _keep_forever(callback)
    return callback


@contextlib.contextmanager
def _replaced_tables():
    from cuda.bindings import cydriver, cyruntime

    originals = [(table, dict(table)) for table in (cyruntime.__pyx_capi__, cydriver.__pyx_capi__)]
    for table, original in originals:
        for name, capsule in original.items():
            if callback := _replacement(name):
                table[name] = _new_capsule(ctypes.cast(callback, c_void_p), _capsule_name(capsule), None)
    try:
        yield
    finally:
        for table, original in originals:
            table.update(original)


def _redirect_driver_library():
    """Makes ctypes find the emulator as the CUDA driver, which is how CuPy 14.2 and gpugbdt load it."""

    class Driver:
        def __getattr__(self, name):
            return _replacement(name.removesuffix("_v2"))

    def create_library(cls, name=None, *arguments, **options):
        return Driver() if name == "libcuda.so.1" else object.__new__(cls)

    ctypes.CDLL.__new__ = staticmethod(create_library)


def replaced_cuda(folder):
    """A context in which to import the CuPy in this folder."""
    with open(os.path.join(folder, "_version.py")) as file:
        version = file.read().split("__version__")[1].split("=")[1].split()[0].strip("'\"")
    release = ".".join(version.split(".")[:2])
    if release not in SUPPORTED_CUPY:
        raise RuntimeError(
            f"the GPU emulator supports CuPy {', '.join(SUPPORTED_CUPY)} (cupy-cuda13x), not {version}"
        )
    os.environ.update(
        CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="", CUPY_CACHE_DIR=os.path.join(settings.cache, "cupy")
    )
    _redirect_driver_library()
    if release != "14.2":
        return _replaced_tables()
    embedded.redirect_runtime(os.path.dirname(folder), _replacement)
    return contextlib.nullcontext()


class _Lease:
    """One array's part of CuPy's pool, under an address of its own.

    With --lazy it has storage of its own too, which lasts until its stream reaches the point of its release.
    """

    live_bytes = 0
    address = None

    def __init__(self, chunk, size, stream):
        self.chunk, self.size = chunk, size
        with _lock:
            self.stream = api.find_stream(stream) if settings.lazy else None
            self.address = (
                memory.allocate(size, charged=False) if settings.lazy else memory.narrow(chunk.ptr, size)
            )
            _Lease.live_bytes += size
            report.peak("peak_array_bytes", _Lease.live_bytes)

    def __del__(self, finalizing=sys.is_finalizing):
        if not finalizing() and self.address:
            with _lock:
                if self.stream:
                    streams.when_reached(self.stream, functools.partial(memory.free, self.address))
                else:
                    memory.close_region(self.address)
                _Lease.live_bytes -= self.size


class _SparseDescriptors(types.ModuleType):
    """Enough of cuSPARSE to construct a sparse matrix and read its arrays."""

    createMatDescr = staticmethod(int)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        raise ImportError(f"the GPU emulator does not support cusparse ({name}): its kernels are precompiled")


def _refuse_precompiled_libraries(cupy):
    from cupy_backends.cuda import libs

    load = libs.__getattr__

    def load_unless_precompiled(name):
        if name == "cusparse":
            return _SparseDescriptors(name)
        if name in PRECOMPILED:
            raise ImportError(f"the GPU emulator does not support {name}: its kernels are precompiled")
        return load(name)

    libs.__getattr__ = load_unless_precompiled
    cupy.random.default_rng = lambda seed=None: libs.curand


def after_cupy(cupy):
    from cupy.cuda import thrust

    from . import sorting

    _refuse_precompiled_libraries(cupy)
    thrust.sort, thrust.argsort, thrust.lexsort = sorting.sort, sorting.argsort, sorting.lexsort
    pool = cupy.get_default_memory_pool()

    def exact_allocator(size):
        chunk = pool.malloc(size)
        if not size:
            return chunk
        lease = _Lease(chunk, size, cupy.cuda.get_current_stream().ptr)
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(lease.address, size, lease, chunk.device_id), 0)

    exact_allocator.__self__ = pool  # as for ``pool.malloc``, by which programs find the pool in use
    cupy.cuda.set_allocator(exact_allocator)
