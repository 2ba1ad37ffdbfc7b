"""Puts kernels' machine code into this process."""

import ctypes
import functools
import os
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import llvmlite
from llvmlite import binding

from ...cache import Cache, get_cache_name

ON_ERROR = "gpugbdt_on_error"

_loading = threading.Lock()
_families: dict[Callable[..., None], tuple[Callable[..., None], ...]] = {}


@dataclass(frozen=True)
class Compiled:
    address: int


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)
def _on_error(address: int, size: int) -> None:
    """A kernel cannot raise to its caller, so Python reports this as an unraisable exception."""
    kind, arguments, _ = pickle.loads(ctypes.string_at(address, size))
    raise kind(*arguments or ())


class _Processor:
    """This one, or the one that Numba's variables name."""

    def __init__(self) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.add_symbol(ON_ERROR, ctypes.cast(_on_error, ctypes.c_void_p).value)
        triple = binding.get_process_triple()
        model = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
        features = ""
        with suppress(RuntimeError):  # on some systems LLVM knows the features only from the model
            features = "" if model == "generic" else binding.get_host_cpu_features().flatten()
        features = os.environ.get("NUMBA_CPU_FEATURES", features)
        # LLVM's loader takes only these kinds of relocation.
        target = binding.Target.from_triple(triple)
        relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
        self._machine = target.create_target_machine(model, features, 3, relocation, jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), self._machine)
        versions = [metadata.version("numba"), llvmlite.__version__]
        self._cache = Cache([triple, model, features, *versions, os.environ.get("NUMBA_BOUNDSCHECK")])
        self._loaded: dict[Any, Compiled] = {}

    def _compile(self, kernels: dict[str, Callable[..., None]]) -> bytes:
        from .pipeline import compile_object_code

        return compile_object_code(kernels, ON_ERROR, self._machine)

    def load(self, kernel: Callable[..., None]) -> Compiled:
        if get_cache_name(kernel) not in self._loaded:
            family = _families.get(kernel, (kernel,))
            kernels = {get_cache_name(each): each for each in family}
            code = self._cache.get(family[0], lambda: self._compile(kernels), len(family))
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self._loaded |= {name: Compiled(self._engine.get_function_address(name)) for name in kernels}
        return self._loaded[get_cache_name(kernel)]


_processor = functools.cache(_Processor)


def compile_together(*kernels: Callable[..., None]) -> None:
    """Makes these kernels one object file, so that the routines that they share are optimised only once."""
    _families.update(dict.fromkeys(kernels, kernels))


@functools.cache
def compile_kernel(kernel: Callable[..., None]) -> Compiled:
    """``kernel(args, *integers)`` as a C function, from the disk cache or else compiled."""
    with _loading:
        return _processor().load(kernel)


if hasattr(os, "register_at_fork"):  # or a child could inherit a lock that no thread will release
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )
