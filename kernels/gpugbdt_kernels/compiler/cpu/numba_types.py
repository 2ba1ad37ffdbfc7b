"""Teaches Numba the kernel language: buffers, records, vectors and primitives."""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing import templates
from numba.extending import models, register_model, type_callable

from ...language import intrinsics
from ...language.structs import KernelArgs, Struct
from .lowering import INT64, Emitter, element_address, in_every_lane

RESULTS = {None: types.none, int: types.int64, float: types.float64, range: types.range_state64_type}


class StructType(types.Type):
    """A reference to a record."""

    def __init__(self, record: type[Struct]) -> None:
        self.record = record
        super().__init__(f"{record.__module__}.{record.__qualname__}")


class BufferType(types.Type):
    """An address and a size. Unlike Numba's arrays it has no strides, and indices do not wrap around."""

    def __init__(self, element: type) -> None:
        self.element = element
        super().__init__(f"Buffer[{element.__module__}.{element.__name__}]")


class VectorType(types.Type):
    """A vector of LLVM's, as one value."""

    def __init__(self, vector: ir.VectorType) -> None:
        self.vector = vector
        super().__init__(str(vector))


register_model(StructType)(models.OpaqueModel)
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


@register_model(BufferType)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, kind: BufferType) -> None:
        super().__init__(manager, kind, [("address", types.voidptr), ("size", types.int64)])


def _loaded_type(element: type) -> Any:
    if issubclass(element, Struct):
        return StructType(element)
    return types.float64 if issubclass(element, np.floating) else types.int64


def _pointer(context: Any, builder: Any, address: Any, element: type) -> Any:
    return builder.bitcast(address, context.get_data_type(numba.from_dtype(element)).as_pointer())


def _load(context: Any, builder: Any, address: Any, element: type, constant: bool = False) -> Any:
    if issubclass(element, Struct):
        return address
    value = builder.load(_pointer(context, builder, address, element))
    if constant:
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return context.cast(builder, value, numba.from_dtype(element), _loaded_type(element))


def _store(context: Any, builder: Any, address: Any, element: type, value: Any, kind: Any) -> None:
    narrowed = context.cast(builder, value, kind, numba.from_dtype(element))
    builder.store(narrowed, _pointer(context, builder, address, element))


def _buffer(builder: Any, address: Any, size: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [address, size])


def _field_address(builder: Any, kind: StructType, record: Any, name: str) -> Any:
    return builder.gep(record, [INT64(kind.record.offsets[name])], inbounds=True)


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        if field := kind.record.fields.get(name):
            return (
                BufferType(field.element) if field.is_buffer or field.length else _loaded_type(field.element)
            )
        return None


def _mark_dereferenceable(context: Any, function: Any) -> None:
    """Let LLVM hoist loads of the arguments' fields. A conditional load prevents loop vectorization."""
    kind = context.fndesc.argtypes[0]
    if isinstance(kind, StructType):
        attributes = context.call_conv.get_arguments(function)[0].attributes
        attributes.dereferenceable, attributes.align = kind.record.dtype.itemsize, 8


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: Any, kind: StructType, record: Any, name: str) -> Any:
    _mark_dereferenceable(context, builder.function)
    field, address = kind.record.fields[name], _field_address(builder, kind, record, name)
    if field.length:
        return _buffer(builder, address, INT64(field.length))
    if field.is_buffer:
        start = builder.load(builder.bitcast(address, cgutils.voidptr_t.as_pointer()))
        start.set_metadata("invariant.load", builder.module.add_metadata([]))
        return _buffer(
            builder, start, _load(context, builder, builder.gep(address, [INT64(8)]), np.int64, True)
        )
    return _load(context, builder, address, field.element, issubclass(kind.record, KernelArgs))


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind = signature.args[0]
    address = _field_address(builder, kind, values[0], name)
    _store(context, builder, address, kind.record.fields[name].element, values[1], signature.args[1])


@templates.infer_global(operator.getitem)
class _GetItem(templates.AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        buffer, index = arguments
        if not isinstance(buffer, BufferType):
            return None
        if isinstance(index, types.SliceType):
            return buffer(buffer, index)
        return _loaded_type(buffer.element)(buffer, types.int64)


@templates.infer_global(operator.setitem)
class _SetItem(templates.AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        buffer = arguments[0]
        if isinstance(buffer, BufferType):
            return types.none(buffer, types.int64, _loaded_type(buffer.element))
        return None


@lower_builtin(operator.getitem, BufferType, types.Integer)
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    return _load(context, builder, element_address(context, builder, kind, *values), kind.element)


@lower_builtin(operator.getitem, BufferType, types.SliceType)
def _get_rest(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start = context.make_helper(builder, signature.args[1], values[1]).start
    address = element_address(context, builder, signature.args[0], values[0], start, 0)
    return _buffer(builder, address, builder.sub(builder.extract_value(values[0], 1), start))


@lower_builtin(operator.setitem, BufferType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> None:
    kind = signature.args[0]
    address = element_address(context, builder, kind, values[0], values[1])
    _store(context, builder, address, kind.element, values[2], signature.args[2])


def _define_arithmetic(operation: Callable[..., Any], instruction: str) -> None:
    """On vectors of floats, either of which may be a lone float."""

    def result(left: Any, right: Any) -> Any:
        vectors = (kind for kind in (left, right) if isinstance(kind, VectorType))
        return next((kind for kind in vectors if kind.vector.element == ir.DoubleType()), None)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        n_lanes = signature.return_type.vector.count
        return getattr(builder, instruction)(*(in_every_lane(builder, value, n_lanes) for value in values))

    type_callable(operation)(lambda context: result)
    for kinds in ((VectorType, VectorType), (VectorType, types.float64), (types.float64, VectorType)):
        lower_builtin(operation, *kinds)(emit)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")


def declare(function: Callable[..., Any], type_call: Callable[..., Any], emit: Emitter) -> None:
    """Lets kernels call a function. ``type_call(*types)`` gives the call's signature."""

    class Typing(templates.AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return None if keywords else type_call(*arguments)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(context, builder, signature.args, values)
        return context.get_dummy_value() if signature.return_type == types.none else value

    templates.infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(lower)


def declare_primitive(function: Callable[..., Any], result: Any, emit: Emitter) -> None:
    kind = VectorType(result) if isinstance(result, ir.VectorType) else RESULTS[result]
    declare(
        function,
        lambda *kinds: kind(*(types.int64 if isinstance(k, types.Integer) else k for k in kinds)),
        emit,
    )


def _range(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return context.get_function(range, RESULTS[range](*kinds))(builder, values)


declare_primitive(intrinsics.thread_range, range, _range)
declare_primitive(intrinsics.grid_y_range, range, _range)


@type_callable(intrinsics.get_field_pointer)
def _type_field_of(context: Any) -> Any:
    return lambda record, name: BufferType(np.int64) if isinstance(name, types.StringLiteral) else None


@lower_builtin(intrinsics.get_field_pointer, StructType, types.StringLiteral)
def _field_of(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, name = signature.args
    return _buffer(builder, _field_address(builder, kind, values[0], name.literal_value), INT64(1))
