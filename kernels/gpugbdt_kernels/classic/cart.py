"""Grows one binary tree, depth first."""

from typing import Annotated, Any

from ..binning.binned_matrix import MAX_BINS
from ..binning.thresholds import compute_threshold
from ..common.bitset import has_bit
from ..common.constants import NO_INDEX
from ..common.deterministic_math import INFINITY, LOG2_E, splitmix64
from ..common.ordering import sorts_before
from ..common.tree_format import TreeNode
from ..language.intrinsics import device_function, inline, int64
from ..language.structs import Float64s, Int32s, Int64s, KernelArgs, Struct
from .sorting import PLACE_MASK, count_missing, get_code, order_items, sort_keys
from .split_evaluation import Scanner, scan, x_log_x

JUST_UNDER = 1 - 2.0**-40  # a side must weigh more than its minimum
WORK_PER_CALL = 1 << 23  # cells; the caller can then be interrupted


class State(Struct):
    key: int
    n_pending: int
    n_nodes: int
    n_sets: int
    column: int  # these describe the best split of the node in hand
    last_left: int  # a code


class Cart(KernelArgs):
    scanner: Scanner
    n_columns: int
    features: Int64s  # of each column
    values: Float64s  # (n_columns, values_width): each code's value or, if is_narrow, the top of each bin
    values_width: int
    targets: Float64s  # (n_series, n_rows), or class numbers
    n_series: int  # 0 for classes
    sample_weights: Float64s
    n_draws: int  # for the bootstrap, or 0
    columns_per_node: int
    max_depth: int
    min_gain: float
    min_weight_fraction: float

    state: Annotated[Any, State]
    weights: Float64s  # (n_rows,), times the draws
    rows: Int32s
    spare_rows: Int32s
    columns: Int64s  # shuffled as nodes draw them
    pending: Int32s  # (n_rows + 1, 4): a node, the start and stop of its rows, and its depth
    levels: Float64s  # (3, MAX_BINS): a category's keys, weights and ranks
    is_categorical: Int64s  # a copy of a category's sorted keys
    nodes: Annotated[Any, TreeNode]  # ``value`` holds the loss of a leaf there
    vectors: Float64s  # (nodes, n_slots)
    category_sets: Int64s
    room: int  # in nodes, of those three


@device_function
def _open(args: Cart, index: int, start: int, stop: int) -> bool:
    """Makes the node a leaf, and its rows the items. Says whether their targets differ."""
    scanner, sorter, node, count = args.scanner, args.scanner.sorter, args.nodes[index], stop - start
    vector, rows, weight, differ, loss = (
        args.vectors[index * sorter.n_slots :],
        args.rows[start:],
        0.0,
        False,
        0.0,
    )
    for slot in range(sorter.n_slots):
        scanner.totals[slot] = 0.0
    for series in range(max(args.n_series, 1)):
        targets, items = args.targets[series * sorter.n_rows :], sorter.items[series * count :]
        origin, total, weight = targets[rows[0]], 0.0, 0.0
        for place in range(count):
            row, item = rows[place], items[place]
            sorter.rows[series * count + place], item.count, item.weight = row, series == 0, args.weights[row]
            item.slot, item.amount = series if args.n_series else int64(targets[row]), targets[row] - origin
            differ |= item.amount != 0.0
            weight += item.weight
            total += item.weight * item.amount
        mean = total / weight
        for place in range(count):
            item = items[place]
            distance = item.amount - mean
            item.amount = item.weight * distance if args.n_series else item.weight
            loss += item.amount * distance
            item.weight = item.weight if series == 0 else 0.0
            scanner.totals[item.slot] += item.amount
        vector[series] = origin + mean
    if args.n_series == 0:
        loss = 0.0
        for slot in range(sorter.n_slots):
            vector[slot] = scanner.totals[slot] / weight
            loss -= weight * (
                LOG2_E * x_log_x(vector[slot]) if scanner.by_entropy else vector[slot] * (vector[slot] - 1.0)
            )
    node.feature, node.left, node.categories, node.missing_left, node.flags = 0, 0, NO_INDEX, 0, 0
    node.threshold, node.gain, node.cover, node.value = 0.0, 0.0, weight, loss
    scanner.search[0].count, scanner.search[0].weight = count, weight
    return differ


@device_function
def _take_threshold(
    args: Cart, node: TreeNode, column: int, place: int, n_keys: int, missing_left: bool
) -> None:
    sorter, state, values = args.scanner.sorter, args.state[0], args.values[column * args.values_width :]
    state.column, state.last_left, node.categories = column, sorter.keys[place] >> 32, NO_INDEX
    node.missing_left, node.threshold = missing_left, INFINITY
    if place + 1 < n_keys:
        below, above = state.last_left, sorter.keys[place + 1] >> 32
        if sorter.is_narrow:
            node.threshold = values[(below + above - 3) >> 1]
        else:
            node.threshold = compute_threshold(values[below], values[above], sorter.is_round[column] != 0)


@device_function
def _try_thresholds(args: Cart, node: TreeNode, column: int, n_keys: int) -> None:
    search, n_missing = args.scanner.search[0], count_missing(args.scanner.sorter, n_keys)
    for missing_left in range(2 if n_missing else 1):
        place = scan(
            args.scanner, 0 if missing_left else n_missing, n_keys, n_missing > 0 and not missing_left
        )
        if place >= 0:
            left = missing_left == 1 if n_missing else 2.0 * search.left_weight > search.weight
            _take_threshold(args, node, column, place, n_keys, left)


@device_function
def _try_levels(args: Cart, node: TreeNode, column: int, n_keys: int) -> None:
    """Orders the levels by their mean in each slot. For one target or two classes, that is exact."""
    sorter, search, state = args.scanner.sorter, args.scanner.search[0], args.state[0]
    n_codes, means, weights, ranks = (
        sorter.n_codes[column],
        args.levels,
        args.levels[MAX_BINS:],
        args.levels[2 * MAX_BINS :],
    )
    for place in range(n_keys):
        args.is_categorical[place] = sorter.keys[place]
    for slot in range(1 if args.n_series == 0 and sorter.n_slots == 2 else sorter.n_slots):
        if args.n_series == 0 and args.scanner.totals[slot] == 0.0:
            continue
        n_present, previous = 0, -1
        for place in range(n_keys):
            item, code = (
                sorter.items[args.is_categorical[place] & PLACE_MASK],
                args.is_categorical[place] >> 32,
            )
            if code != previous:
                means[n_present], weights[n_present], n_present, previous = 0.0, 0.0, n_present + 1, code
            means[n_present - 1] += item.amount if item.slot == slot else 0.0
            weights[n_present - 1] += item.weight
        for level in range(n_present):
            means[level] /= weights[level]
        for level in range(n_present):
            rank = 0
            for other in range(n_present):
                rank += sorts_before(means[other], other, means[level], level)
            ranks[level] = rank
        level, previous = -1, -1
        for place in range(n_keys):
            key = args.is_categorical[place]
            level, previous = level + (key >> 32 != previous), key >> 32
            sorter.spare_keys[place] = int64(ranks[level]) << 32 | key & PLACE_MASK
        sort_keys(sorter, n_keys, n_present + 1)
        cut = scan(args.scanner, 0, n_keys, False)
        if cut < 0:
            continue
        # Levels that have no rows here follow the heavier side.
        chosen, absent_left = args.category_sets[4 * state.n_sets :], 2.0 * search.left_weight > search.weight
        for word in range(4):
            chosen[word] = 0
        for code in range(n_codes if absent_left else 0):
            chosen[code >> 6] |= 1 << (code & 63)
        level, previous = -1, -1
        for place in range(n_keys):
            code = args.is_categorical[place] >> 32
            level += code != previous
            if code != previous and (int64(ranks[level]) <= sorter.keys[cut] >> 32) != absent_left:
                chosen[code >> 6] ^= 1 << (code & 63)
            previous = code
        state.column, node.categories, node.missing_left, node.threshold = (
            column,
            state.n_sets,
            chosen[0] & 1,
            0.0,
        )


@device_function
def _find_split(args: Cart, index: int, n_items: int) -> bool:
    """Tries the node's share of the columns, and then more until one can split it."""
    scanner, sorter, state, search = args.scanner, args.scanner.sorter, args.state[0], args.scanner.search[0]
    base = -x_log_x(search.weight) if scanner.by_entropy else 0.0
    for slot in range(sorter.n_slots):
        total = scanner.totals[slot]
        base += x_log_x(total) if scanner.by_entropy else total * total / search.weight
    # A split that gains nothing may open the way to one that does.
    search.score = (
        base + args.min_gain * search.weight / (LOG2_E if scanner.by_entropy else 1.0)
        if args.min_gain
        else -INFINITY
    )
    state.column, key = NO_INDEX, splitmix64(state.key, index)
    for turn in range(args.n_columns):
        if turn >= args.columns_per_node and state.column != NO_INDEX:
            break
        if args.columns_per_node < args.n_columns:
            other = turn + ((splitmix64(key, turn) >> 31) * (args.n_columns - turn) >> 32)
            args.columns[turn], args.columns[other] = args.columns[other], args.columns[turn]
        column = args.columns[turn]
        n_keys = order_items(sorter, column, n_items)
        if sorter.keys[0] >> 32 == sorter.keys[n_keys - 1] >> 32:
            continue
        if sorter.is_category[column]:
            _try_levels(args, args.nodes[index], column, n_keys)
        else:
            _try_thresholds(args, args.nodes[index], column, n_keys)
    return state.column != NO_INDEX


@device_function
def _partition(args: Cart, node: TreeNode, start: int, stop: int) -> int:
    """Keeps the rows in order on each side, and returns where the right ones start."""
    sorter, column, last_left = args.scanner.sorter, args.state[0].column, args.state[0].last_left
    chosen, is_categorical, missing_left = (
        args.category_sets[4 * max(node.categories, 0) :],
        node.categories != NO_INDEX,
        node.missing_left,
    )
    middle, n_right = start, 0
    for place in range(start, stop):
        row = args.rows[place]
        code = get_code(sorter, column, row)
        left = (
            has_bit(chosen, code)
            if is_categorical
            else (code <= last_left) & ((code != 0) | (missing_left != 0))
        )
        args.rows[middle], args.spare_rows[n_right] = row, row
        middle, n_right = middle + left, n_right + 1 - left
    for place in range(n_right):
        args.rows[middle + place] = args.spare_rows[place]
    return middle


@inline
def _push(args: Cart, index: int, start: int, stop: int, depth: int) -> None:
    entry = args.pending[4 * args.state[0].n_pending :]
    entry[0], entry[1], entry[2], entry[3] = index, start, stop, depth
    args.state[0].n_pending += 1


@device_function
def _initialize_root(args: Cart) -> None:
    state, n_rows, n_drawn = args.state[0], args.scanner.sorter.n_rows, 0
    for row in range(n_rows):
        args.weights[row] = 0.0 if args.n_draws else 1.0
    for draw in range(args.n_draws):
        args.weights[splitmix64(state.key, -2 - draw) % n_rows] += 1.0
    for row in range(n_rows):
        args.rows[n_drawn] = row
        n_drawn += args.weights[row] > 0.0
        args.weights[row] *= args.sample_weights[row]
    for column in range(args.n_columns):
        args.columns[column] = column
    state.n_nodes, state.n_sets = 1, 0
    _push(args, 0, 0, n_drawn, 0)


def grow(args: Cart, first: int, stop: int) -> None:
    """Starts a tree if no node is pending. Call it again, with room for two more nodes, until none is."""
    state, work = args.state[0], 0
    if state.n_pending == 0:
        _initialize_root(args)
    while state.n_pending and work < WORK_PER_CALL and state.n_nodes + 2 <= args.room:
        state.n_pending -= 1
        entry = args.pending[4 * state.n_pending :]
        index, start, end, depth = entry[0], entry[1], entry[2], entry[3]
        work += ((end - start) * max(args.n_series, 1) + args.scanner.sorter.n_slots) * args.columns_per_node
        may_split = _open(args, index, start, end) and depth < args.max_depth
        args.scanner.search[0].min_weight = args.min_weight_fraction * args.nodes[0].cover * JUST_UNDER
        may_split = may_split and end - start >= 2 * args.scanner.search[0].min_count
        if may_split and _find_split(args, index, (end - start) * max(args.n_series, 1)):
            node = args.nodes[index]
            middle = _partition(args, node, start, end)
            node.feature, node.left = args.features[state.column], state.n_nodes
            state.n_nodes += 2
            state.n_sets += node.categories != NO_INDEX
            _push(args, node.left + 1, middle, end, depth + 1)
            _push(args, node.left, start, middle, depth + 1)
    for index in range(0 if state.n_pending else state.n_nodes):
        node = args.nodes[index]
        if node.left:
            gain = node.value - args.nodes[node.left].value - args.nodes[node.left + 1].value
            node.gain = gain if gain > 0.0 else 0.0
