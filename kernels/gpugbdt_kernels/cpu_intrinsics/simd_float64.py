"""A float64 for each of ``WIDTH`` rows, as one value with ``+``, ``-`` and ``*``.

LLVM splits it into the vectors that the processor has. Each lane rounds just as a lone float does.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..compiler.cpu import INT64, element_address, in_every_lane, register_lowering
from ..language.intrinsics import primitive
from ..language.structs import Float64s, Int64s

WIDTH = 32
FLOATS, INTEGERS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(INT64, WIDTH)


def _line(context: Any, builder: Any, kinds: Any, values: Any, vector: Any) -> Any:
    start = builder.mul(values[1], INT64(WIDTH))
    return builder.bitcast(
        element_address(context, builder, kinds[0], values[0], start, WIDTH), vector.as_pointer()
    )


@primitive
def load(buffer: Float64s, line: int) -> None:
    """The lanes from ``buffer[line * WIDTH]`` on."""


@register_lowering(load, FLOATS)
def _load(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.load(_line(context, builder, kinds, values, FLOATS), align=8)


@primitive
def store(buffer: Float64s, line: int, lanes: Any) -> None:
    """The reverse of ``load``."""


@register_lowering(store, None)
def _store(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    builder.store(values[2], _line(context, builder, kinds, values, FLOATS), align=8)


@primitive
def add_integers(buffer: Int64s, line: int, lanes: Any) -> None:
    """Adds each lane, rounded towards zero."""


@register_lowering(add_integers, None)
def _add_integers(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    line = _line(context, builder, kinds, values, INTEGERS)
    builder.store(
        builder.add(builder.load(line, align=8), builder.fptosi(values[2], INTEGERS)), line, align=8
    )


@primitive
def spread(value: float) -> None:
    """A float in every lane."""


@register_lowering(spread, FLOATS)
def _spread(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return in_every_lane(builder, values[0], WIDTH)


@primitive
def where_at_least(left: Any, right: Any, chosen: Any, otherwise: Any) -> None:
    """``chosen if left >= right else otherwise``, of lanes or floats."""


@primitive
def where_above(left: Any, right: Any, chosen: Any, otherwise: Any) -> None:
    """``chosen if left > right else otherwise``, of lanes or floats."""


def _selection(comparison: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        left, right, chosen, otherwise = (in_every_lane(builder, value, WIDTH) for value in values)
        return builder.select(builder.fcmp_ordered(comparison, left, right), chosen, otherwise)

    return emit


register_lowering(where_at_least, FLOATS)(_selection(">="))
register_lowering(where_above, FLOATS)(_selection(">"))
