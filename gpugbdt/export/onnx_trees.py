"""The part of an ONNX graph that goes from features to margins.

It uses ``TreeEnsembleRegressor``, which compares and adds in float64. Its successor ``TreeEnsemble`` runs in
few servers, has one output a leaf, and ONNX Runtime has copied a whole subtree for each level in a set.
"""

import numpy as np

from gpugbdt_kernels.common.constants import NO_INDEX

from ..model.ensemble import Model
from .common import addends, margin_bounds
from .onnx_graph import MAX_BYTES, Graph, type_number

MODES = np.array([b"LEAF", b"BRANCH_LEQ"], object)
NODE_BYTES, WEIGHT_BYTES = 44, 20  # about the most that each takes in the file
SAFE_EXPONENT = 60


def _sets(model: Model) -> np.ndarray:
    """Shape (n_sets, 256): whether each code goes left. A missing or unseen level has the code 0."""
    nodes = model.trees.nodes
    left = np.unpackbits(model.trees.category_sets.astype("<i8").view(np.uint8), axis=1, bitorder="little")
    left[:, 0] = nodes["missing_left"][nodes["categories"] != NO_INDEX]
    return left != 0


def _runs(model: Model, is_categorical: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each set, how many runs of codes end by changing sides. For each run, its last code and side."""
    n_levels = model.schema.level_counts[model.trees.nodes["feature"][is_categorical]]
    left = _sets(model)
    ends_run = (left != np.roll(left, -1, axis=1)) & (np.arange(256) < n_levels[:, None])
    ends_run[np.arange(len(left)), n_levels] = ~ends_run.any(axis=1)
    return ends_run.sum(axis=1), np.nonzero(ends_run)[1], left[ends_run]


def _node_attributes(model: Model, tree_of: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The nodes, and the number that each of ours has in its tree.

    A set becomes a chain, with a link for each run of codes: sides L L R R R L test "<= 1" and "<= 4".
    Equalities would do, but ONNX Runtime merges those wrongly when their leaves differ only in the class.
    """
    nodes, roots = model.trees.nodes, model.trees.roots[tree_of]
    is_split, is_categorical = nodes["left"] != 0, nodes["categories"] != NO_INDEX
    lengths = np.ones(len(nodes), np.int64)
    lengths[is_categorical], last_codes, goes_left = _runs(model, is_categorical)
    firsts = lengths.cumsum() - lengths
    numbers, owners = firsts - firsts[roots], np.repeat(np.arange(len(nodes)), lengths)
    in_chain, own_numbers = is_categorical[owners], np.arange(len(owners)) - firsts[roots][owners]
    thresholds, true_side = nodes["threshold"][owners], np.zeros(len(owners), np.int64)
    thresholds[in_chain], true_side[in_chain] = last_codes, ~goes_left
    on_true, on_false = (
        numbers[((roots + nodes["left"])[owners] + side) * is_split[owners]]
        for side in (true_side, 1 - true_side)
    )
    return {
        "nodes_treeids": tree_of[owners],
        "nodes_nodeids": own_numbers,
        "nodes_featureids": nodes["feature"][owners],
        "nodes_modes": MODES[is_split[owners].astype(np.intp)],
        "nodes_values_as_tensor": thresholds,
        "nodes_truenodeids": on_true,
        "nodes_falsenodeids": np.where(np.diff(owners, append=-1) == 0, own_numbers + 1, on_false),
        "nodes_missing_value_tracks_true": nodes["missing_left"][owners],
    }, numbers


def add_ensemble(graph: Graph, model: Model, features: str) -> str:
    nodes, n_outputs = model.trees.nodes, model.n_outputs
    tree_of = np.repeat(np.arange(len(model.trees)), np.diff(model.trees.roots, append=len(nodes)))
    attributes, numbers = _node_attributes(model, tree_of)
    leaves = np.flatnonzero(nodes["left"] == 0)
    values = addends(model)[leaves]
    # Most of a forest's class shares are 0, and are left out. Every leaf needs one weight.
    kept = values != 0
    kept[:, 0] |= ~kept.any(axis=1)
    rows, outputs = np.nonzero(kept)
    leaves = leaves[rows]
    if NODE_BYTES * len(attributes["nodes_nodeids"]) + WEIGHT_BYTES * len(leaves) > MAX_BYTES:
        raise ValueError(f"An ONNX file holds at most 2 GB, which is too little for {len(nodes):,} nodes")

    # The operator rounds its sums to float32. An offset that all predictions share, and a size beyond
    # float32's range, are taken out of the sums and put back in float64.
    low, high = margin_bounds(model)
    offsets = np.clip(0.0, low, high) if model.classes is None else np.zeros(n_outputs)
    exponents = np.frexp(np.maximum(offsets - low, high - offsets))[1]
    scales = np.ldexp(1.0, exponents * (np.abs(exponents) > SAFE_EXPONENT))
    outputs = tree_of[leaves] % n_outputs if model.trees.vectors is None else outputs
    sums = graph.add(
        "TreeEnsembleRegressor",
        features,
        **attributes,
        n_targets=n_outputs,
        base_values_as_tensor=(model.base - offsets) / scales,
        target_treeids=tree_of[leaves],
        target_nodeids=numbers[leaves],
        target_ids=outputs,
        target_weights_as_tensor=values[kept] / scales[outputs],
    )
    # Adding comes first, since ONNX Runtime drops an addend that is 0 in float32.
    margins = graph.add("Cast", sums, to=type_number(np.float64))
    margins = graph.add("Add", margins, offsets / scales) if offsets.any() else margins
    return graph.add("Mul", margins, scales) if (scales != 1).any() else margins


def add_blend(graph: Graph, model: Model, features: str) -> str:
    """A C4.5 tree. No tree operator can take both branches, so every node gets its share of every row."""
    nodes, parents = model.trees.nodes, model.trees.parents().astype(np.int64)
    above = nodes[parents]
    is_left, is_categorical = above["left"] == np.arange(len(nodes)), above["categories"] != NO_INDEX
    # A link of a chain sends one level left, so every test is whether a value lies in an interval.
    low, high = np.full(len(nodes), -np.inf), above["threshold"].copy()
    low[is_categorical] = high[is_categorical] = (
        _sets(model)[above["categories"][is_categorical], 1:].argmax(axis=1) + 1
    )
    totals = nodes["cover"][above["left"]] + nodes["cover"][above["left"] + 1]
    if_missing = np.divide(nodes["cover"], totals, out=np.zeros(len(nodes)), where=totals > 0)
    if_inside, if_outside = 1.0 * is_left, 1.0 * ~is_left
    if_missing[0] = if_inside[0] = if_outside[0] = 1.0

    values = graph.add("Gather", features, above["feature"].astype(np.int64), axis=1)
    inside = graph.add(
        "And", graph.add("GreaterOrEqual", values, low), graph.add("LessOrEqual", values, high)
    )
    # NaN is neither above nor below anything, and a missing level has the code 0.
    present = graph.add("GreaterOrEqual", values, np.where(is_categorical, 1.0, -np.inf))
    shares = graph.add("Where", present, graph.add("Where", inside, if_inside, if_outside), if_missing)
    # Each pass doubles the stretch of the path to the root that a node's product covers.
    while parents.any():
        shares = graph.add("Mul", shares, graph.add("Gather", shares, parents, axis=1))
        parents = parents[parents]
    return graph.add("MatMul", shares, addends(model) * (nodes["left"] == 0)[:, None])
