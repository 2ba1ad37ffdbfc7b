"""The primitives of the kernel language as LLVM instructions, and the means to supply others."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from ...language import intrinsics
from ...language.structs import get_dtype

BYTE, INT32, INT64 = map(ir.IntType, (8, 32, 64))
ADDRESS = BYTE.as_pointer()

Emitter = Callable[[Any, Any, Any, Any], Any]

SUPPLIED: list[tuple[Callable[..., Any], Any, Emitter]] = []  # which the compiler has yet to take


def register_lowering(function: Callable[..., Any], result: Any) -> Callable[[Emitter], Emitter]:
    """Makes ``emit(context, builder, types, values)`` the body of a primitive.

    Its result is ``None``, ``int``, ``float`` or a vector type.
    """

    def register(emit: Emitter) -> Emitter:
        SUPPLIED.append((function, result, emit))
        return emit

    return register


def call_external(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Calls a function of LLVM or of the process."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), values)


def in_every_lane(builder: Any, value: Any, n_lanes: int) -> Any:
    """A vector of copies of a number. A vector stays as it is."""
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, n_lanes)(ir.Undefined), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, n_lanes)(None))


def element_address(context: Any, builder: Any, kind: Any, buffer: Any, index: Any, n: int = 1) -> Any:
    """The address of ``n`` elements from ``buffer[index]`` on, checked under NUMBA_BOUNDSCHECK."""
    if n and context.enable_boundscheck:
        limit = builder.sub(builder.extract_value(buffer, 1), INT64(n))
        outside = builder.or_(
            builder.icmp_signed("<", index, INT64(0)), builder.icmp_signed(">", index, limit)
        )
        with builder.if_then(outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, (f"{kind} in {context.fndesc.qualname}",))
    step = ir.ArrayType(BYTE, get_dtype(kind.element).itemsize)
    start = builder.bitcast(builder.extract_value(buffer, 0), step.as_pointer())
    return builder.bitcast(builder.gep(start, [index], inbounds=True), ADDRESS)


register_lowering(intrinsics.thread_range_start, int)(lambda context, builder, kinds, values: values[0])
register_lowering(intrinsics.thread_range_step, int)(lambda context, builder, kinds, values: INT64(1))


@register_lowering(intrinsics.float_to_bits, int)
def _bits_of(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.bitcast(values[0], INT64)


@register_lowering(intrinsics.bits_to_float, float)
def _float_of(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.bitcast(values[0], ir.DoubleType())


@register_lowering(intrinsics.count_below, int)
def _count_below(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    single = kinds[0].element is np.float32
    vector = ir.VectorType(ir.FloatType() if single else ir.DoubleType(), 16)
    address = element_address(context, builder, kinds[0], values[0], INT64(0), 16)
    value = builder.fptrunc(values[1], vector.element) if single else values[1]
    floats = builder.load(builder.bitcast(address, vector.as_pointer()), align=4)
    below = builder.fcmp_ordered("<", floats, in_every_lane(builder, value, 16))
    return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(16)), INT64))


@register_lowering(intrinsics.find_entry, int)
def _find_entry(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    vector, address = (
        ir.VectorType(INT32, 16),
        element_address(context, builder, kinds[0], values[0], INT64(0), 16),
    )
    entries = builder.load(builder.bitcast(address, vector.as_pointer()), align=4)
    length, column = (in_every_lane(builder, builder.trunc(value, INT32), 16) for value in values[1:])
    found = builder.and_(
        builder.icmp_signed("==", builder.ashr(entries, vector(8)), column),
        builder.icmp_signed("<", vector(list(range(16))), length),
    )
    entries = builder.select(found, entries, vector(-1))
    return builder.sext(call_external(builder, "llvm.vector.reduce.smax.v16i32", INT32, entries), INT64)


def first_word(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """A pointer to the first element of a primitive's first argument, a buffer of int64."""
    address = element_address(context, builder, kinds[0], values[0], INT64(0))
    return builder.bitcast(address, INT64.as_pointer())


def _atomic(operation: str) -> Emitter:
    def emit(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        return builder.atomic_rmw(
            operation, first_word(context, builder, kinds, values), values[1], "seq_cst"
        )

    return emit


register_lowering(intrinsics.atomic_add, int)(_atomic("add"))
register_lowering(intrinsics.atomic_swap, int)(_atomic("xchg"))
register_lowering(intrinsics.reduce_add, None)(_atomic("add"))
register_lowering(intrinsics.reduce_max, None)(_atomic("max"))


@register_lowering(intrinsics.accumulate_into, None)
def _count_into(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    word = first_word(context, builder, kinds, values)
    builder.store(builder.add(builder.load(word), values[1]), word)
