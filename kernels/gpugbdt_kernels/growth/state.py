"""The state of the trees being grown. Sums, gains and weights are in the round's fixed-point units."""

from typing import Annotated, Any

from ..binning.binned_matrix import BinnedMatrix
from ..language.structs import BitSet, Int32s, Int64s, KernelArgs, Struct
from ..objectives.gradient_quantization import Quantizer


class SplitInfo(Struct):
    gain: float  # 0 if there is no split
    column: int
    bin: int  # the last value bin that goes left, or NONE if ``categories`` decides
    missing_left: bool
    gradient: int  # the sums of the left side
    hessian: int
    categories: BitSet  # the bins that go left


class GrowingNode(Struct):
    tree: int
    depth: int
    path: int  # a hash of the turns from the root, so the order of growth cannot change a node's sampling
    gradient: int
    hessian: int
    squared_gradient: int  # summed only if a column is penalized; read it with get_squared_gradient_sum
    subtracted_sibling: int  # if not NONE, squared_gradient is the parent's, and includes this node's
    lower: float  # bounds on the weight, from max_delta_step and monotone ancestors
    upper: float
    score: float  # twice the loss that its own weight removes
    value: float  # what it adds to a margin if it is a leaf
    split: SplitInfo
    priority: float  # the least gain on the way from the root, its own included
    children: int  # the first of two, once they exist; else 0
    left: int  # the same, once the split is part of the tree
    is_speculative: bool  # it was made before its parent's turn, which has not come

    start: int  # its rows are rows[start : start + count]; count is 0 until they have been moved there
    count: int
    total: int  # its rows on all workers
    moved: int  # while its rows are being split: those gone right << 32 | those gone left
    remote_child_counts: int  # the same, on the other workers
    slot: int  # its histogram in the pool, or NONE
    sibling: int  # the node whose histogram is the parent's less this one's, or NONE
    prebuilt: int  # its place in ``histogram_queue``, from 1; or 0 if the search itself sums its rows


class GrowingTree(Struct):
    output: int
    key: int  # a hash of the seed, the round and the output
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_hessian: int
    value_unit: float  # these three convert to the user's units
    gain_unit: float
    hessian_unit: float

    n_leaves: int  # these serve best-first growth
    n_expanded: int
    n_queued: int
    waiting: int  # the node whose children are being searched


class TreeParams(KernelArgs):
    """The parameters, in the user's units."""

    learning_rate: float
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    min_child_samples: int
    max_delta_step: float  # infinite for none
    max_depth: int
    max_leaves: int  # 0 for level-wise growth
    has_penalized_columns: bool
    seed: int
    subsample_hash_threshold: int  # a row is sampled if its hash is at most this
    columns_per_tree: int
    columns_per_node: int
    group_words: int  # of a set of interaction groups; 0 without constraints
    column_groups: Int64s  # (n_columns, group_words)
    plain: bool  # no L1 penalty and no bounds, so the gain has a shorter formula
    counted: bool  # histograms count rows


class QueueEntry(Struct):
    node: int
    offset: int  # the rows of the entries before it


class NodeQueue(KernelArgs):
    """Nodes and the running total of their rows, so that threads can share the rows evenly."""

    entries: Annotated[Any, QueueEntry]
    packed_counts: Int64s  # (1,): entries << ROW_BITS | rows


class GrowthCounters(Struct):
    round: int
    n_nodes: int
    n_searched: int  # the nodes that existed at the last search


class GrowthState(KernelArgs):
    """A group of trees that grow together, one for each of some outputs. Node ``t`` is tree ``t``'s root."""

    data: BinnedMatrix
    rules: TreeParams
    quantizers: Annotated[Any, Quantizer]
    pairs: Int64s  # (n_trees, n_rows)
    row_numbers: Int32s  # in the whole table, if this worker has a part of it and rows are sampled
    renumbered: bool
    first_output: int
    n_trees: int

    progress: Annotated[Any, GrowthCounters]
    trees: Annotated[Any, GrowingTree]
    nodes: Annotated[Any, GrowingNode]
    routes: Int64s  # (nodes,): each finished node in one word, for walks
    node_groups: Int64s  # (nodes, group_words): the groups that hold every column on the way from the root
    queues: Int32s  # (n_trees, max_leaves): heaps of leaves that could be split
    max_speculative_nodes: int  # the most nodes of a tree that are expanded before their turn
    rows: Int32s  # (2, trees, n_rows): a split moves its rows to the same place in the other half
    half: int

    evaluate_queue: NodeQueue
    histogram_queue: NodeQueue  # the prebuilt nodes
    partition_queue: NodeQueue
    subtrees: NodeQueue  # nodes of at most subtree_rows rows, each of which one thread finishes
    candidates: Annotated[Any, SplitInfo]  # (searching, 2, n_spans): for the node and for its sibling
    n_spans: int  # a span is the columns that are searched together

    histograms: Int64s  # (n_slots, histogram_size)
    slots_taken: Int64s  # (n_slots,)
    n_slots: int
    histogram_size: int
    min_rows_to_cache_histogram: int  # a node of this many rows keeps its histogram for its children
    min_rows_to_prebuild: int
    max_rows_per_subtree: int
    slot_spread: int  # 0 packs the pool from its start; 1 spreads threads that take slots at once
