"""Finishes subtrees depth first, each on one thread, so that its rows and histograms stay in the cache.

A thread with nothing left to do takes a ticket and waits. A busy one that sees this posts its largest
unfinished node under that ticket.
"""

from ...common.constants import NO_INDEX
from ...compiler.cpu import compile_together
from ...cpu_intrinsics.scalar import atomic_read, yield_processor
from ...language.intrinsics import atomic_add, atomic_swap, get_field_pointer, inline
from ...runtime.interrupts import is_cancelled, poll_signals
from ...runtime.thread_pool import POLLS_PER_YIELD
from ..expansion import (
    assign_child_rows,
    choose_split,
    get_alternate_offset,
    make_children,
    needs_rows,
    take_slot,
)
from ..state import GrowingNode
from ..work_queue import length
from .histograms import build
from .row_partition import add_squared_gradients, partition, split_rows
from .split_evaluation import search, search_span
from .workspace import STACK_SIZE, CpuWorkspace

SLOTS_APART = 8
MIN_POLLED_ROWS = 32  # a node with fewer rows is not worth reading the clock


@inline
def _next_subtree(work: CpuWorkspace, thread: int, interrupt_state: int) -> int:
    """Its root, or NONE once all are finished."""
    subtree_queue, listed = work.subtree_queue[0], length(work.growth.subtrees)
    ticket, polls = atomic_add(get_field_pointer(subtree_queue, "n_tickets"), 1), 0
    if ticket < listed:
        return work.growth.subtrees.entries[ticket].node
    while atomic_read(work.posted[ticket - listed :]) == 0:
        if atomic_read(get_field_pointer(subtree_queue, "n_unfinished")) == 0:
            return NO_INDEX
        polls += 1
        if polls % POLLS_PER_YIELD == 0:
            poll_signals(interrupt_state, thread)
            yield_processor()
    return atomic_swap(work.posted[ticket - listed :], 0) - 1


@inline
def _post(work: CpuWorkspace, index: int) -> bool:
    """Gives a node away, if a thread is waiting for one."""
    subtree_queue = work.subtree_queue[0]
    n_waiting = atomic_read(get_field_pointer(subtree_queue, "n_tickets")) - length(work.growth.subtrees)
    if n_waiting <= atomic_read(get_field_pointer(subtree_queue, "n_posted")):
        return False
    atomic_add(get_field_pointer(subtree_queue, "n_unfinished"), 1)
    atomic_swap(work.posted[atomic_add(get_field_pointer(subtree_queue, "n_posted"), 1) :], index + 1)
    return True


@inline
def _split(work: CpuWorkspace, parent: GrowingNode, n_pending: int, thread: int, interrupt_state: int) -> int:
    """Search a node's children and push those that split. Return the new stack size, or 0 if cancelled."""
    if is_cancelled(interrupt_state):
        return 0
    growth, pending = work.growth, work.pending[thread * STACK_SIZE :]
    choices = work.choices[thread * 2 * growth.n_spans :]
    n_left = split_rows(
        work, parent, 0, parent.count, growth.rows[get_alternate_offset(growth, parent.start) :], thread
    )
    parent.moved = ((parent.count - n_left) << 32) + n_left
    wanted, larger = assign_child_rows(growth, parent), 1 if 2 * n_left <= parent.count else 0
    for turn in range(2):  # the larger child is stacked first, so that it is split last
        side = larger ^ turn
        if not (wanted >> side) & 1:
            continue
        built = parent.children + side
        take_slot(growth, growth.nodes[built], thread * SLOTS_APART)
        if growth.rules.has_penalized_columns:
            add_squared_gradients(growth, growth.nodes[built], 0, growth.nodes[built].count)
        for span in range(growth.n_spans):
            if parent.count >= MIN_POLLED_ROWS:
                poll_signals(interrupt_state, thread)
            if is_cancelled(interrupt_state):
                return 0
            search_span(work, built, span, choices, thread)
        for which in range(1, -1, -1):
            index = growth.nodes[built].sibling if which else built
            if index == NO_INDEX:
                continue
            node = growth.nodes[index]
            if choose_split(growth, node, choices[which * growth.n_spans :]):
                make_children(growth, index)
                node.left = node.children
                if needs_rows(growth, node):
                    pending[n_pending] = index
                    n_pending += 1
    return n_pending


def initialize_subtree_queue(work: CpuWorkspace, first: int, stop: int) -> None:
    """Sorts the subtrees from the largest down, so that the threads finish together."""
    nodes, entries, subtree_queue = work.growth.nodes, work.growth.subtrees.entries, work.subtree_queue[0]
    subtree_queue.n_tickets, subtree_queue.n_posted, subtree_queue.n_unfinished = (
        0,
        0,
        length(work.growth.subtrees),
    )
    for end in range(1, subtree_queue.n_unfinished):
        index, place = entries[end].node, end
        while place > 0 and nodes[entries[place - 1].node].count < nodes[index].count:
            entries[place].node = entries[place - 1].node
            place -= 1
        entries[place].node = index


def finish_subtrees(work: CpuWorkspace, first: int, stop: int, thread: int, interrupt_state: int) -> None:
    """An item only brings a thread here."""
    pending = work.pending[thread * STACK_SIZE :]
    while True:
        pending[0], n_pending = _next_subtree(work, thread, interrupt_state), 1
        if pending[0] == NO_INDEX:
            return
        while n_pending:
            parent = work.growth.nodes[pending[n_pending - 1]]
            n_pending = _split(work, parent, n_pending - 1, thread, interrupt_state)
            while n_pending > 1 and _post(work, pending[0]):
                n_pending -= 1
                for place in range(n_pending):
                    pending[place] = pending[place + 1]
        atomic_add(get_field_pointer(work.subtree_queue[0], "n_unfinished"), -1)


compile_together(build, search, partition, finish_subtrees)
