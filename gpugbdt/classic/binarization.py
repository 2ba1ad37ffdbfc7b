"""Stores a tree with many branches a node as a binary one, which the rest of the package can read.

level a? -- no --> level b? -- no --> c          The links after the first are JOINED. For ID3 the
   |                  |                          chain ends in one more JOINED leaf, which gives levels
   a                  b                          without a branch the node's own answer.
"""

import numpy as np

from gpugbdt_kernels.common.constants import NO_INDEX
from gpugbdt_kernels.common.deterministic_math import LOG2_E
from gpugbdt_kernels.common.tree_format import MISSING_TO_BOTH, MULTIWAY_CONTINUATION, TreeNode
from gpugbdt_kernels.runtime.host_math import compute_log

from ..model.trees import Trees
from .multiway import MultiwayNode
from .pruning import renumber_nodes


def binarize_tree(root: MultiwayNode, textbook: bool) -> Trees:
    # An entry is a branch, which link of its chain, and the sums to answer with if it has no rows.
    entries, records, all_sums, answers = [(root, 0, root.sums)], [], [], []
    sets: list[bytes] = []
    for branch, link, inherited in entries:
        rest = branch.children[link:]
        sums = sum((child.sums for child in rest), 0 * branch.sums) if link else branch.sums
        all_sums.append(sums)
        answers.append(sums if sums.any() else inherited)
        flags = MULTIWAY_CONTINUATION if link else 0
        if not rest:
            records.append((0, 0, NO_INDEX, 0, flags, 0.0, 0.0, 0.0, 0.0))
            continue
        categories, missing_left = NO_INDEX, 2 * rest[0].sums.sum() > sums.sum()
        if branch.threshold is None:
            code, categories = branch.codes[link], len(sets)
            missing_left = code == 0 if textbook else missing_left
            sets.append((1 << code | int(missing_left)).to_bytes(32, "little"))
        flags |= 0 if textbook else MISSING_TO_BOTH
        records.append(
            (
                branch.column,
                len(entries),
                categories,
                missing_left,
                flags,
                branch.threshold or 0.0,
                0.0,
                0.0,
                0.0,
            )
        )
        own = branch.sums if branch.sums.any() else inherited
        entries += [
            (rest[0], 0, own),
            (rest[1], 0, own) if len(rest) == 2 and not textbook else (branch, link + 1, own),
        ]
    nodes, sums, vectors = np.array(records, TreeNode.dtype), np.array(all_sums), np.array(answers)
    vectors /= vectors.sum(axis=1, keepdims=True)
    nodes["cover"], nodes["value"] = (
        sums.sum(axis=1),
        -LOG2_E * (sums * compute_log(vectors)).sum(axis=1) + 0.0,
    )
    # A chain's gain is its first link's.
    branch_losses = nodes["value"].copy()
    for index in np.flatnonzero(nodes["left"])[::-1]:
        left = nodes["left"][index]
        below = branch_losses[left] + branch_losses[left + 1]
        if nodes["flags"][index] & MULTIWAY_CONTINUATION:
            branch_losses[index] = below
        else:
            nodes["gain"][index] = max(nodes["value"][index] - below, 0.0)
    return renumber_nodes(nodes, np.frombuffer(b"".join(sets), "<i8").reshape(-1, 4), vectors)
