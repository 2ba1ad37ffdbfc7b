"""From a kernel to an object file that needs nothing of Numba's to run.

Left to itself, Numba optimises each function that a kernel calls and makes machine code of it, and does both
again in each caller. Here it stops at LLVM's instructions, and only the whole kernel goes further.
"""

import functools
import gc
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import compiler, registry, typed_passes, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from ...language import intrinsics
from . import lowering
from .lowering import ADDRESS, INT64, call_external
from .numba_types import StructType, declare, declare_primitive

# These serve arrays, closures and `with`, which kernels lack, and would take a fifth of Numba's time.
IDLE_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
)


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [each for each in manager.passes if each[0] not in IDLE_PASSES]
        manager.finalize()
        return [manager]


class _Library:
    """Stands in for Numba's ``CodeLibrary``, and only collects what it is given."""

    recorded_timings = None

    def __init__(self) -> None:
        self._reload_init: set[Any] = set()
        self._modules: list[Any] = []
        self._callees: list[Any] = []

    def create_ir_module(self, name: str) -> ir.Module:
        return registry.cpu_target.target_context.create_module(name)

    def add_ir_module(self, module: ir.Module) -> None:
        self._modules.append(binding.parse_assembly(str(module)))

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:
            self._callees.append(library)

    def modules(self, seen: set[Any]) -> list[Any]:
        """Its own, and those of all that it calls."""
        found = list(self._modules)
        for callee in self._callees:
            if callee not in seen:
                seen.add(callee)
                found += (
                    callee.modules(seen)
                    if isinstance(callee, _Library)
                    else [callee._get_module_for_linking()]
                )
        return found


@functools.cache
def _lower_function(function: Callable[..., Any], kinds: tuple[Any, ...], inlined: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    # Kernels allocate nothing, and without reference counts they compile and run faster.
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", inlined
    typing, target = registry.cpu_target.typing_context, registry.cpu_target.target_context
    return compiler.compile_extra(typing, target, function, kinds, None, flags, {}, _Library(), _Pipeline)


def _declare_function(function: Callable[..., Any], inlined: bool) -> None:
    def type_call(*kinds: Any) -> Any:
        return _lower_function(function, tuple(map(types.unliteral, kinds)), inlined).signature

    def emit(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        callee = _lower_function(function, kinds, inlined)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, callee.signature, values)

    declare(function, type_call, emit)


def _entry(body: Any, name: str, on_error: str) -> ir.Module:
    """A C function that calls the body, and hands any exception's pickle to ``on_error``."""
    module, context, kinds = body.library.create_ir_module(name), body.target_context, body.signature.args
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS, *[INT64] * len(kinds[1:])]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    status, _ = context.call_conv.call_function(
        builder,
        context.declare_function(module, body.fndesc),
        body.signature.return_type,
        kinds,
        function.args,
        attrs=("noinline",),
    )
    with builder.if_then(status.is_user_exc, likely=False):
        error = builder.load(status.excinfoptr)
        call_external(builder, on_error, ir.VoidType(), *(builder.extract_value(error, i) for i in (0, 1)))
    builder.ret_void()
    return module


def _set_linkage(module: Any, linkage: str, entries: Container[str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in entries:
            value.linkage = linkage


def _optimize(module: Any, machine: Any) -> None:
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = False
    # Functions are simplified before they are inlined too, or the walks down trees run 8% more slowly.
    for function in module.functions:
        if not function.is_declaration:
            passes = binding.create_pass_builder(machine, tuning)
            passes.getFunctionPassManager().run(function, passes)
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Compiling makes so many objects that searching them for garbage would add an eighth to its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@global_compiler_lock
@_without_collections()
def compile_object_code(kernels: dict[str, Callable[..., None]], on_error: str, machine: Any) -> bytes:
    """An object file whose only symbols are a C function ``name(args, *integers)`` for each kernel."""
    while intrinsics.MARKED:
        _declare_function(*intrinsics.MARKED.pop())
    while lowering.SUPPLIED:
        declare_primitive(*lowering.SUPPLIED.pop())
    entries, parts, seen = [], [], set[Any]()
    for name, kernel in kernels.items():
        args, *integers = (kind for each, kind in kernel.__annotations__.items() if each != "return")
        body = _lower_function(kernel, (StructType(args), *[types.int64] * len(integers)), False)
        entries.append(binding.parse_assembly(str(_entry(body, name, on_error))))
        parts += body.library.modules(seen)
    module = entries.pop()
    for part in entries + parts:
        module.link_in(part, preserve=True)
    # Told that a routine has no other caller, LLVM would inline it whatever its size.
    _set_linkage(module, "linkonce_odr", kernels)
    module.verify()
    _optimize(module, machine)
    _set_linkage(module, "internal", kernels)
    # This process would find them, but one that loads the kernel from the cache would crash.
    needed = [each.name for each in module.functions if each.is_declaration]
    if helpers := [each for each in needed if each.startswith(("numba", "NRT"))]:
        raise TypeError(f"{kernel.__name__} calls {helpers[0]}, which only Numba's runtime has")
    return machine.emit_object(module)
