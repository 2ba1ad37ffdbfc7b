"""A histogram's cell as one value: the gradient, and the hessian with the row count packed beneath it."""

from typing import Any

from llvmlite import ir

from ...compiler.cpu import INT32, INT64, element_address, register_lowering
from ...language.intrinsics import primitive
from ...language.structs import Int64s

COUNT_BITS = 16
COUNT_MASK = (1 << COUNT_BITS) - 1
CELL = ir.VectorType(INT64, 2)
EIGHT_CELLS = ir.VectorType(INT64, 16)  # the gradients, and then the other words


def _place(context: Any, builder: Any, kinds: Any, values: Any, vector: Any = CELL) -> Any:
    address = element_address(context, builder, kinds[0], values[0], values[1], vector.count)
    return builder.bitcast(address, vector.as_pointer())


@primitive
def make_cell(gradient: int, packed: int) -> None:
    """A cell of these two words."""


@register_lowering(make_cell, CELL)
def _make_cell(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.insert_element(
        builder.insert_element(CELL(None), values[0], INT32(0)), values[1], INT32(1)
    )


@primitive
def cell_of(pair: int) -> None:
    """What one row adds."""


@register_lowering(cell_of, CELL)
def _cell_of(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    halves = builder.sext(builder.bitcast(values[0], ir.VectorType(INT32, 2)), CELL)
    return builder.or_(builder.shl(halves, CELL([0, COUNT_BITS])), CELL([0, 1]))


@primitive
def load_cell(cells: Int64s, index: int) -> None:
    """``cells[index]`` and ``cells[index + 1]``."""


@register_lowering(load_cell, CELL)
def _load_cell(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.load(_place(context, builder, kinds, values), align=8)


@primitive
def store_cell(cells: Int64s, index: int, cell: Any) -> None:
    """The reverse of ``load_cell``."""


@register_lowering(store_cell, None)
def _store_cell(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    builder.store(values[2], _place(context, builder, kinds, values), align=8)


@primitive
def add_cell(cells: Int64s, index: int, cell: Any) -> None:
    """Adds to both words in one instruction."""


@register_lowering(add_cell, None)
def _add_cell(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    place = _place(context, builder, kinds, values)
    builder.store(builder.add(builder.load(place, align=8), values[2]), place, align=8)


@primitive
def take_eight(cells: Int64s, index: int, before: Any) -> None:
    """The running sums of eight cells, on top of the last of ``before``. It clears the cells."""


@register_lowering(take_eight, EIGHT_CELLS)
def _take_eight(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    place, zeros = _place(context, builder, kinds, values, EIGHT_CELLS), EIGHT_CELLS(None)
    sums = _shuffled(builder, builder.load(place, align=8), [*range(0, 16, 2), *range(1, 16, 2)])
    builder.store(zeros, place, align=8)
    for step in (1, 2, 4):
        sums = builder.add(
            sums, _shuffled(builder, sums, [i - step if i % 8 >= step else 16 for i in range(16)])
        )
    return builder.add(sums, _shuffled(builder, values[2], [7] * 8 + [15] * 8))


def _shuffled(builder: Any, vector: Any, places: list[int]) -> Any:
    """Place 16 holds zero."""
    return builder.shuffle_vector(vector, EIGHT_CELLS(None), ir.VectorType(INT32, len(places))(places))


@primitive
def no_sums() -> None:
    """What comes before a column's first eight cells."""


register_lowering(no_sums, EIGHT_CELLS)(lambda context, builder, kinds, values: EIGHT_CELLS(None))


@primitive
def last_sum(sums: Any, word: int) -> None:
    """Of ``take_eight``'s result."""


@register_lowering(last_sum, int)
def _last_sum(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.extract_element(values[0], builder.add(builder.mul(values[1], INT64(8)), INT64(7)))


@primitive
def put_eight(plane: Int64s, index: int, sums: Any, which: int, adding: bool) -> None:
    """Writes or adds the gradients (0), the hessians (1) or the counts (2) of ``take_eight``'s result."""


@register_lowering(put_eight, None)
def _put_eight(context: Any, builder: Any, kinds: Any, values: Any) -> None:
    eight = ir.VectorType(INT64, 8)
    place, packed = (
        _place(context, builder, kinds, values, eight),
        _shuffled(builder, values[2], [*range(8, 16)]),
    )
    part = _shuffled(builder, values[2], [*range(8)])
    for which, other in enumerate(
        (builder.ashr(packed, eight(COUNT_BITS)), builder.and_(packed, eight(COUNT_MASK))), 1
    ):
        part = builder.select(builder.icmp_signed("==", values[3], INT64(which)), other, part)
    builder.store(
        builder.add(part, builder.select(values[4], builder.load(place, align=8), eight(None))),
        place,
        align=8,
    )
