"""Teaches CuPy's transpiler the kernel language. Only this file uses its private names."""

import ast
import functools
import inspect
import math
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from cupyx.jit import _compile, _cuda_types
from cupyx.jit._internal_types import BuiltinFunc, Constant, Data, Range

from ...cache import Cache
from ...language import cuda_intrinsics, intrinsics
from ...language.structs import Struct
from . import device_functions
from .ast_rewriter import rewrite_ast

CUPY_VERSIONS = ("14.2", "14.3")
OPTIONS = ("--std=c++17", "--fmad=false")
TRANSLATIONS = Cache(["cupy", cupy.__version__])
INT64, FLOAT64, INT32 = map(_cuda_types.Scalar, (np.int64, np.float64, np.int32))


@dataclass(frozen=True)
class Pointer(_cuda_types.TypeBase):
    """To a record, or to the elements of a buffer."""

    element: type

    def __str__(self) -> str:
        return f"{_get_type_name(self.element)}*"


@dataclass(frozen=True)
class Storage(_cuda_types.TypeBase):
    """An array that a function declares."""

    declaration: str

    def declvar(self, name: str, value: Any) -> str:
        return self.declaration.format(name)


@dataclass
class LValue(_compile._internal_types.Expr):
    """A field or an element, before it is loaded or stored."""

    code: str
    element: type
    is_buffer: bool = False


class Builtin(BuiltinFunc):
    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call


def _get_type_name(element: type) -> str:
    return f"{element.__name__}_t" if issubclass(element, Struct) else str(_cuda_types.Scalar(element))


def _structures(record: type[Struct]) -> list[str]:
    """The C declaration of a record, after those that it needs."""
    needed, members = [], []
    for name, field in record.fields.items():
        needed += _structures(field.element) if issubclass(field.element, Struct) else []
        member = f"* {name}_; long long {name}_size" if field.is_buffer else f" {name}_"
        members.append(f"{_get_type_name(field.element)}{member}{f'[{field.length}]' * bool(field.length)};")
    return [*needed, f"struct {_get_type_name(record)} {{ {' '.join(members)} }};"]


def _known(value: Any) -> Any:
    """What a name from outside a function means inside it."""
    if isinstance(value, float) and not math.isfinite(value):
        return Data(f"__longlong_as_double({np.float64(value).view(np.int64)}ll)", FLOAT64)
    if isinstance(value, types.FunctionType | types.BuiltinFunctionType):
        if value in SUPPLIED:
            return Builtin(SUPPLIED[value])
        return Builtin(functools.partial(_expand if value in cuda_intrinsics.EXPRESSIONS else _call, value))
    return value


def _expand(function: Callable[..., Any], env: Any, *arguments: Any) -> Data:
    expression, result = cuda_intrinsics.EXPRESSIONS[function]
    code = expression.format(*(f"({Data.init(each, env).code})" for each in arguments))
    if result is cuda_intrinsics.LikeFirst:
        return Data(code, Data.init(arguments[0], env).ctype)
    return (
        Data(f"(({_get_type_name(result)}){code})", _cuda_types.Scalar(result))
        if result
        else Data(code, _cuda_types.void)
    )


def _transpile(function: Callable[..., Any], kinds: tuple[Any, ...], generated: Any) -> tuple[str, Any]:
    if (function, kinds) not in generated.device_function:
        tree, source = rewrite_ast(function)
        outer = inspect.getclosurevars(function)
        names = {
            name: _known(value)
            for name, value in {**outer.builtins, **outer.globals, **outer.nonlocals}.items()
        }
        name = f"{function.__name__.strip('_')}_{len(generated.device_function)}"
        generated.device_function[function, kinds] = None
        # Inlined, an argument struct's fields are read straight from the kernel's parameters.
        code, env = _compile._transpile_function(
            tree,
            name,
            "__device__ __forceinline__",
            "numpy",
            names | SYNTAX,
            kinds,
            None,
            generated,
            source=source,
        )
        generated.codes.append(code)
        generated.device_function[function, kinds] = name, env.ret_type
    return generated.device_function[function, kinds]


def _call(function: Callable[..., Any], env: Any, *arguments: Any) -> Data:
    values = [Data.init(each, env) for each in arguments]
    name, result = _transpile(function, tuple(value.ctype for value in values), env.generated)
    return Data(f"{name}({', '.join(value.code for value in values)})", result)


def _field(env: Any, record: Any, name: Constant) -> Any:
    if isinstance(record, Constant):
        return Constant(_known(getattr(record.obj, name.obj)))
    field = record.ctype.element.fields[name.obj]
    return LValue(f"{record.code}->{name.obj}_", field.element, field.is_buffer or bool(field.length))


def _load(env: Any, place: Any) -> Any:
    if not isinstance(place, LValue):
        return place
    if place.is_buffer or issubclass(place.element, Struct):
        return Data(place.code if place.is_buffer else f"(&{place.code})", Pointer(place.element))
    if place.element is np.float32:
        return Data(cuda_intrinsics.WIDEN.format(place.code), FLOAT64)
    return (
        Data(place.code, FLOAT64)
        if place.element is np.float64
        else Data(f"((long long){place.code})", INT64)
    )


def _store(env: Any, place: LValue, value: Any) -> Data:
    return Data(
        f"{place.code} = ({_get_type_name(place.element)})({Data.init(value, env).code})", _cuda_types.void
    )


def _like(value: Any, other: Any) -> Any:
    """A Python literal takes the width of a 32-bit value beside it."""
    narrow = {int: np.int32, float: np.float32}.get(type(value.obj)) if isinstance(value, Constant) else None
    fits = narrow and isinstance(other, Data) and other.ctype == _cuda_types.Scalar(narrow)
    return Constant(narrow(value.obj)) if narrow and fits else value


def _alike(env: Any, first: Any, second: Any, what: str) -> tuple[Data, Data]:
    first, second = Data.init(_like(first, second), env), Data.init(_like(second, first), env)
    if first.ctype != second.ctype:
        raise TypeError(
            f"{what} would be both {first.ctype} and {second.ctype}, which Numba treats differently"
        )
    return first, second


def _operate(env: Any, operator: Constant, left: Any, right: Any) -> Any:
    if not _compile.is_constants(left, right):
        kinds = {Data.init(each, env).ctype.dtype.kind for each in (left, right)}
        if isinstance(operator.obj, ast.Pow) or kinds == {"i", "u"}:
            raise TypeError("A power, or a mix of signed and unsigned, would differ from Numba's")
        if isinstance(operator.obj, ast.FloorDiv | ast.Mod):
            function = (
                device_functions.remainder
                if isinstance(operator.obj, ast.Mod)
                else device_functions.floor_divide
            )
            return _call(function, env, left, right)
    return _compile._eval_operand(operator.obj, (_like(left, right), _like(right, left)), env)


def _choose(env: Any, condition: Any, first: Any, second: Any) -> Any:
    if isinstance(condition, Constant):
        return first if condition.obj else second
    first, second = _alike(env, first, second, "A conditional expression")
    return Data(f"({condition.code} ? {first.code} : {second.code})", first.ctype)


def _same_type(env: Any, name: Constant, value: Any) -> Any:
    return value if env[name.obj] is None else _alike(env, env[name.obj], value, name.obj)[1]


def _of_integers(name: str, env: Any, *arguments: Any) -> Any:
    values = _alike(env, arguments[0], arguments[-1], name)[: len(arguments)]
    if values[0].ctype not in (INT64, INT32):
        raise TypeError(f"{name} of floats differs from Numba's at NaN and -0.0; write out the comparison")
    return Data(f"{name}({', '.join(value.code for value in values)})", values[0].ctype)


def _share(env: Any, first: Any, stop: Any) -> Range:
    start, step = (
        _expand(intrinsics.thread_range_start, env, first),
        _expand(intrinsics.thread_range_step, env),
    )
    return Range(start, Data.init(stop, env), step, INT64, True)


def _layers(env: Any, count: Any) -> Range:
    return Range(Data("blockIdx.y", INT64), Data.init(count, env), Data("gridDim.y", INT64), INT64, True)


def _unrolled(env: Any, count: Constant) -> Range:
    return Range(Data("0", INT32), Data(str(count.obj), INT32), Data("1", INT32), INT32, True, unroll=True)


def _short_range(env: Any, first: Any, stop: Any, step: Any) -> Range:
    limits = (Data(f"(int)({Data.init(each, env).code})", INT32) for each in (first, stop, step))
    return Range(*limits, INT32, True, unroll=1)


def _declare(space: str, env: Any, count: Constant, element: Constant) -> Data:
    kind = _get_type_name(element.obj)
    name = env.get_fresh_variable_name("array_") if count.obj else f"launch_{element.obj.__name__}"
    declaration = (
        f"{space} {kind} {{}}[{count.obj}]" if count.obj else f"extern __shared__ __align__(16) {kind} {{}}[]"
    )
    env.decls[name] = types.SimpleNamespace(ctype=Storage(declaration))
    return Data(name, Pointer(element.obj))


REWRITTEN: dict[str, Callable[..., Any]] = {
    "field": _field,
    "element": lambda env, buffer, i: LValue(
        f"{buffer.code}[{Data.init(i, env).code}]", buffer.ctype.element
    ),
    "rest": lambda env, buffer, i: Data(f"({buffer.code} + {Data.init(i, env).code})", buffer.ctype),
    "load": _load,
    "store": _store,
    "operate": _operate,
    "choose": _choose,
    "same_type": _same_type,
}
SYNTAX = {f"__{name}": Builtin(call) for name, call in REWRITTEN.items()}
SUPPLIED: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(_of_integers, function.__name__) for function in (min, max, abs)},
    math.ceil: lambda env, value: Data(f"ceil({value.code})", FLOAT64),
    intrinsics.thread_range: _share,
    intrinsics.grid_y_range: _layers,
    intrinsics.get_field_pointer: lambda env, record, name: Data(
        f"(&{_field(env, record, name).code})", Pointer(np.int64)
    ),
    intrinsics.find_entry: functools.partial(_call, device_functions.find_entry),
    intrinsics.count_below: functools.partial(_call, device_functions.count_below),
    intrinsics.reduce_add: functools.partial(_call, device_functions.reduce_add),
    intrinsics.reduce_max: functools.partial(_call, device_functions.reduce_max),
    cuda_intrinsics.short_range: _short_range,
    cuda_intrinsics.unrolled: _unrolled,
    cuda_intrinsics.registers: functools.partial(_declare, ""),
    cuda_intrinsics.shared_memory: functools.partial(_declare, "__shared__"),
}


def translate(kernel: Callable[..., None], n_threads: int, blocks_at_once: int = 1) -> str:
    """The source of ``kernel(args, first, stop)``. It needs no header, and so compiles in a moment."""
    args, generated = next(iter(kernel.__annotations__.values())), _compile.Generated()
    body, _ = _transpile(kernel, (Pointer(args), INT64, INT64), generated)
    head = f'extern "C" __global__ __launch_bounds__({n_threads}, {blocks_at_once}) void {kernel.__name__}'
    entry = f"{head}({_get_type_name(args)} args, long long stop) {{ {body}(&args, 0, stop); }}"
    return "\n".join([*dict.fromkeys(_structures(args)), *generated.codes, entry])


@functools.cache
def compile_kernel(kernel: Callable[..., None], n_threads: int, blocks_at_once: int = 1) -> Any:
    """Our cache keeps the translation on disk, and CuPy's the compiled code."""
    sizes = n_threads, blocks_at_once
    source = TRANSLATIONS.get(kernel, lambda: translate(kernel, *sizes).encode(), *sizes)
    return cupy.RawKernel(source.decode(), kernel.__name__, OPTIONS)
