"""Clears device memory with a kernel, which can be a node of a kernel graph."""

from ..language.intrinsics import thread_range
from ..language.structs import Int64s, KernelArgs


class ClearArgs(KernelArgs):
    words: Int64s


def clear_words(args: ClearArgs, first: int, stop: int) -> None:
    for index in thread_range(first, stop):
        args.words[index] = 0
