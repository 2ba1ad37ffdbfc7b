"""Lists that many threads append to at once. One atomic addition gives an entry its place and its offset."""

from ..common.constants import ROW_BITS, ROW_MASK
from ..language.intrinsics import atomic_add, inline, thread_range
from .state import NodeQueue

MAX_ENTRIES = (1 << (63 - ROW_BITS)) - 1


@inline
def append(work: NodeQueue, node: int, n_rows: int) -> int:
    """Returns the entry's place."""
    before = atomic_add(work.packed_counts, (1 << ROW_BITS) + n_rows)
    entry = work.entries[before >> ROW_BITS]
    entry.node, entry.offset = node, before & ROW_MASK
    return before >> ROW_BITS


@inline
def empty(work: NodeQueue) -> None:
    """Only for a kernel that has no other use for the list."""
    for word in thread_range(0, 1):
        work.packed_counts[word] = 0


@inline
def length(work: NodeQueue) -> int:
    return work.packed_counts[0] >> ROW_BITS


@inline
def total_rows(work: NodeQueue) -> int:
    return work.packed_counts[0] & ROW_MASK


@inline
def entry_at(work: NodeQueue, position: int, scale: int) -> int:
    """The entry that holds a position, when each of its rows stands for ``scale`` positions."""
    low, high = 0, length(work)
    while high - low > 1:
        middle = (low + high) >> 1
        if work.entries[middle].offset * scale <= position:
            low = middle
        else:
            high = middle
    return low
