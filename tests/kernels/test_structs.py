"""Argument structs: Python and the kernel read the same values."""

import numpy as np
import pytest

from gpugbdt_kernels.language.structs import RESERVED_FIELD_NAMES, Int64s, KernelArgs, get_address, get_bytes
from gpugbdt_kernels.runtime.thread_pool import run_serial


class Inner(KernelArgs):
    value: int


class Outer(KernelArgs):
    inner: Inner
    address: int
    memory: Int64s


def copy_fields(args: Outer, start: int, stop: int) -> None:
    args.memory[0] = args.inner.value
    args.memory[1] = args.address


def read_in_kernel(args):
    args.memory = np.zeros(2, np.int64)
    run_serial(copy_fields, args, 1)
    return args.memory.tolist()


def test_nested_struct_is_copied_on_assignment():
    inner = Inner(value=3)
    outer = Outer(inner=inner)
    inner.value = 9
    assert outer.inner.value == 3
    assert read_in_kernel(outer) == [3, 0]

    outer.inner = inner
    assert outer.inner.value == 9
    assert read_in_kernel(outer) == [9, 0]


def test_nested_struct_is_read_only_and_its_copy_is_writable():
    outer = Outer(inner=Inner(value=3))
    with pytest.raises(AttributeError, match="read-only"):
        outer.inner.value = 4

    copy = outer.inner.copy_with(value=5)
    copy.value += 1
    assert read_in_kernel(outer) == [3, 0]
    assert read_in_kernel(outer.copy_with(inner=copy)) == [6, 0]


def test_fields_named_address_and_memory_do_not_replace_the_pointer():
    outer = Outer(inner=Inner(value=1), address=12345)
    assert get_address(outer) == np.frombuffer(get_bytes(outer), np.uint8).ctypes.data
    assert read_in_kernel(outer) == [1, 12345]


@pytest.mark.parametrize("name", [*sorted(RESERVED_FIELD_NAMES), "_address"])
def test_reserved_field_name_is_rejected(name):
    with pytest.raises(TypeError, match=f"field named '{name}'"):
        type("Invalid", (KernelArgs,), {"__annotations__": {name: int}})
