"""Sixty-four bytes as one value. It is generic LLVM: one register of AVX-512, two of AVX2 or four of NEON."""

from typing import Any

import numpy as np
from llvmlite import ir

from ..compiler.cpu import BYTE, INT32, INT64, element_address, in_every_lane, register_lowering
from ..language.intrinsics import primitive

VECTOR_BYTES = 64
BYTES = ir.VectorType(BYTE, VECTOR_BYTES)


def _place(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    n_elements = VECTOR_BYTES // np.dtype(kinds[0].element).itemsize
    address = element_address(context, builder, kinds[0], values[0], values[1], n_elements)
    return builder.bitcast(address, BYTES.as_pointer())


def _as_vector(builder: Any, value: Any) -> Any:
    return value if value.type == BYTES else in_every_lane(builder, builder.trunc(value, BYTE), VECTOR_BYTES)


@primitive
def load_vector(buffer: Any, index: int) -> None:
    """The bytes from an index on."""


@register_lowering(load_vector, BYTES)
def _load_vector(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.load(_place(context, builder, kinds, values), align=1)


@primitive
def store_vector(buffer: Any, index: int, vector: Any) -> None:
    """Here and below, an integer stands for a vector of equal bytes."""


@register_lowering(store_vector, None)
def _store_vector(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    builder.store(_as_vector(builder, values[2]), _place(context, builder, kinds, values), align=1)


def _selecting(comparison: str) -> Any:
    def emit(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        first, second, otherwise, then = (_as_vector(builder, value) for value in values)
        return builder.select(builder.icmp_unsigned(comparison, first, second), then, otherwise)

    return emit


@primitive
def where_above(first: Any, second: Any, otherwise: Any, then: Any) -> None:
    """Byte by byte, ``then if first > second else otherwise``."""


@primitive
def where_equal(first: Any, second: Any, otherwise: Any, then: Any) -> None:
    """Byte by byte, ``then if first == second else otherwise``."""


register_lowering(where_above, BYTES)(_selecting(">"))
register_lowering(where_equal, BYTES)(_selecting("=="))


@primitive
def bit_at(bits: Any, places: Any) -> None:
    """Byte by byte, ``bits & 1 << places % 8``."""


@register_lowering(bit_at, BYTES)
def _bit_at(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    places = builder.and_(values[1], BYTES([7] * VECTOR_BYTES))
    return builder.and_(values[0], builder.shl(BYTES([1] * VECTOR_BYTES), places))


def _floats(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    element = ir.FloatType() if kinds[0].element is np.float32 else ir.DoubleType()
    address = element_address(context, builder, kinds[0], values[0], INT64(0), VECTOR_BYTES)
    return builder.load(builder.bitcast(address, ir.VectorType(element, VECTOR_BYTES).as_pointer()), align=4)


@primitive
def count_cuts(cells: Any, cuts: Any, n_cuts: int) -> None:
    """For each of 64 floats, how many of the cuts are below it. The two have one type."""


@register_lowering(count_cuts, BYTES)
def _count_cuts(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    from numba.core import cgutils  # here, since loading a cached kernel needs no Numba

    # Packing each comparison into bytes would cost more than the comparison.
    cells, words = _floats(context, builder, kinds, values), ir.VectorType(INT32, VECTOR_BYTES)
    counts = cgutils.alloca_once_value(builder, words(None))
    with cgutils.for_range(builder, values[2]) as loop:
        address = element_address(context, builder, kinds[1], values[1], loop.index)
        cut = builder.load(builder.bitcast(address, cells.type.element.as_pointer()))
        above = builder.fcmp_ordered(">", cells, in_every_lane(builder, cut, VECTOR_BYTES))
        builder.store(builder.add(builder.load(counts), builder.zext(above, words)), counts)
    return builder.trunc(builder.load(counts), BYTES)


@primitive
def where_missing(cells: Any, otherwise: Any, then: Any) -> None:
    """For each of 64 floats, ``then if isnan(cell) else otherwise``."""


@register_lowering(where_missing, BYTES)
def _where_missing(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    cells = _floats(context, builder, kinds, values)
    return builder.select(
        builder.fcmp_unordered("!=", cells, cells), _as_vector(builder, values[2]), values[1]
    )


@primitive
def spread(byte: int) -> None:
    """A vector of equal bytes."""


@register_lowering(spread, BYTES)
def _spread_byte(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return _as_vector(builder, values[0])
