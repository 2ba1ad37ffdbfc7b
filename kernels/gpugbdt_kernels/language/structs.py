"""The data that kernels see: flat buffers, structs in buffers, and argument structs."""

import ctypes
import functools
import inspect
import struct
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin

import numpy as np

# A buffer is a contiguous NumPy or CuPy array. Kernels index it as if it were flat.
Bytes = Annotated[Any, np.uint8]
Int32s = Annotated[Any, np.int32]
Int64s = Annotated[Any, np.int64]
Float32s = Annotated[Any, np.float32]
Float64s = Annotated[Any, np.float64]

Int16 = Annotated[int, np.int16]
Int32 = Annotated[int, np.int32]
BitSet = Annotated[Any, np.int64, 4]  # 256 bits, stored in the struct itself

RESERVED_FIELD_NAMES = frozenset({"copy_with", "dtype", "fields", "offsets"})


@dataclass(frozen=True)
class Field:
    """One field of a struct. ``element`` is a NumPy scalar type or a ``Struct`` subclass."""

    name: str
    element: type
    is_buffer: bool = False
    length: int = 0

    @functools.cached_property
    def dtype(self) -> np.dtype:
        if self.is_buffer:
            return np.dtype([("address", np.uint64), ("size", np.int64)])
        return np.dtype((get_dtype(self.element), (self.length,) if self.length else ()))


@functools.cache
def get_dtype(element: type) -> np.dtype:
    return element.dtype if issubclass(element, Struct) else np.dtype(element)


def _parse_field(name: str, annotation: Any) -> Field:
    if get_origin(annotation) is not Annotated:
        return Field(name, {int: np.int64, bool: np.int64, float: np.float64}.get(annotation, annotation))
    base, element, *length = get_args(annotation)
    return Field(name, element, base is Any and not length, *length)


class Struct:
    """A C structure whose fields are the class's annotations.

    Kernels read and write structs in buffers, by reference. The host sees such a buffer as a structured
    array of ``dtype``.
    """

    fields: ClassVar[dict[str, Field]]
    offsets: ClassVar[dict[str, int]]
    dtype: ClassVar[np.dtype]

    def __init_subclass__(cls) -> None:
        annotations = inspect.get_annotations(cls)
        for name in annotations:
            if name in RESERVED_FIELD_NAMES or name.startswith("_"):
                raise TypeError(f"{cls.__name__} cannot have a field named {name!r}: the name is reserved.")
        cls.fields = {name: _parse_field(name, annotation) for name, annotation in annotations.items()}
        cls.dtype = np.dtype([(name, field.dtype) for name, field in cls.fields.items()], align=True)
        cls.offsets = {name: layout[1] for name, layout in (cls.dtype.fields or {}).items()}


class KernelArgs(Struct):
    """The argument struct of a kernel, which kernels only read. It keeps its buffers alive.

    Fields that are not given are zero or empty. Assigning one ``KernelArgs`` to a field of another stores a
    read-only copy, so Python and the kernel always read the same values. To change a nested struct, assign
    the whole field again.
    """

    _is_read_only = False

    def __init__(self, **values: Any) -> None:
        memory = bytearray(self.dtype.itemsize)
        self.__dict__.update(_memory=memory, _address=ctypes.addressof(ctypes.c_char.from_buffer(memory)))
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_read_only:
            raise AttributeError(f"Cannot set {name!r} of a nested {type(self).__name__}: it is read-only.")
        field = self.fields[name]
        memory = get_bytes(self)
        offset = self.offsets[name]
        if field.is_buffer:
            struct.pack_into("Qq", memory, offset, *((0, 0) if value is None else _locate(field, value)))
        elif field.element is np.float64:
            struct.pack_into("d", memory, offset, value)
        elif field.element is np.int64:
            struct.pack_into("q", memory, offset, int(value))
        else:
            value = _copy_read_only(value)
            struct.pack_into(f"{field.dtype.itemsize}s", memory, offset, get_bytes(value))
        self.__dict__[name] = value

    def copy_with(self, **values: Any) -> Self:
        """Return a writable copy in which the given fields are replaced. It shares the other buffers."""
        copy = type(self)()
        get_bytes(copy)[:] = get_bytes(self)
        copy.__dict__.update(self.__dict__ | copy.__dict__, _is_read_only=False)
        for name, value in values.items():
            setattr(copy, name, value)
        return copy


def get_address(args: KernelArgs) -> int:
    """Return the pointer that a CPU kernel takes. It is valid while ``args`` is alive."""
    return args.__dict__["_address"]


def get_bytes(args: KernelArgs) -> bytearray:
    """Return the struct's memory, which a GPU kernel takes by value."""
    return args.__dict__["_memory"]


def _copy_read_only(args: KernelArgs) -> KernelArgs:
    if args._is_read_only:
        return args
    copy = args.copy_with()
    copy.__dict__["_is_read_only"] = True
    return copy


def _locate(field: Field, array: Any) -> tuple[int, int]:
    # Nothing checks these later: a kernel would misread the memory.
    dtype = get_dtype(field.element)
    as_bytes = dtype.names and array.dtype == np.uint8  # CuPy has no arrays of structs
    if not (array.dtype == dtype or as_bytes) or not array.flags.c_contiguous:
        raise TypeError(f"{field.name} must be a contiguous array of {field.element.__name__}")
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    return address, array.nbytes // dtype.itemsize
