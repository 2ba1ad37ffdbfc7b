"""Machine operations that Numba lacks. They are generic LLVM, so they serve x86-64 and ARM alike."""

import sys
from typing import Any

from llvmlite import ir

from ..compiler.cpu import BYTE, INT32, INT64, call_external, element_address, first_word, register_lowering
from ..language.intrinsics import primitive
from ..language.structs import Bytes, Int32s, Int64s


@primitive
def prefetch(buffer: Any, index: int) -> None:
    """Starts to load an element into the cache. The index may be out of range."""


@register_lowering(prefetch, None)
def _prefetch(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    address = element_address(context, builder, kinds[0], values[0], values[1], 0)
    call_external(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(INT32, (0, 3, 1)))


@primitive
def opaque(value: int) -> None:
    """The same value, which the compiler must then take as it is and not work out another way."""


@register_lowering(opaque, int)
def _opaque(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.asm(ir.FunctionType(INT64, [INT64]), "", "=r,0", values, side_effect=False)


@primitive
def count_bits(bits: int) -> None:
    """How many are set."""


@register_lowering(count_bits, int)
def _count_bits(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.ctpop(values[0])


@primitive
def lowest_bit(bits: int) -> None:
    """The place of the lowest bit that is set."""


@register_lowering(lowest_bit, int)
def _lowest_bit(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.cttz(values[0], ir.IntType(1)(0))


@primitive
def reorder_eight(source: Int32s, order: Bytes, target: Int32s, other_target: Int32s) -> None:
    """Sets ``target[i]`` and ``other_target[i]`` to ``source[order[i]]``, for ``i`` below 8."""


@register_lowering(reorder_eight, None)
def _reorder_eight(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    eight = ir.VectorType(INT32, 8)
    source, order, *targets = (
        builder.bitcast(element_address(context, builder, kind, buffer, INT64(0), 8), vector.as_pointer())
        for kind, buffer, vector in zip(
            kinds, values, (eight, ir.VectorType(BYTE, 8), eight, eight), strict=True
        )
    )
    before, places, after = (
        builder.load(source, align=4),
        builder.zext(builder.load(order, align=1), eight),
        eight(None),
    )
    for lane in map(INT32, range(8)):  # LLVM makes one instruction of this, where there is one
        element = builder.extract_element(before, builder.extract_element(places, lane))
        after = builder.insert_element(after, element, lane)
    for target in targets:
        builder.store(after, target, align=4)


@primitive
def atomic_read(place: Int64s) -> None:
    """``place[0]``, and all that its writer wrote before it."""


@register_lowering(atomic_read, int)
def _atomic_read(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.load_atomic(first_word(context, builder, kinds, values), "seq_cst", 8)


@primitive
def load_word(address: int) -> None:
    """The int64 there."""


@register_lowering(load_word, int)
def _load_word(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.load(builder.inttoptr(values[0], INT64.as_pointer()))


@primitive
def yield_processor() -> None:
    """Lets another thread run, if one is waiting for this core."""


@register_lowering(yield_processor, None)
def _yield_processor(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    call_external(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32)
