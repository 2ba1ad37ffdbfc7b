"""Chooses how the CPU reads each dense column, so that a row takes the fewest additions.

A column has a lane of a block to itself, or shares one with others that have few bins. If most of its rows
are in one bin, it is listed only where they are not. No choice here changes the model.
"""

import numpy as np

from gpugbdt_kernels.binning.binned_matrix import MAX_BINS, BinnedMatrix
from gpugbdt_kernels.binning.feature_blocks import BLOCK_LANES, count_words, even_lanes
from gpugbdt_kernels.growth.cpu.sparse_histogram import CELLS_PER_WORD, VECTOR_WORDS, count_lists, fill_lists
from gpugbdt_kernels.growth.cpu.workspace import (
    CpuFeatureGroup,
    CpuWorkspace,
    FeatureBundle,
    FeatureGroupLayout,
)

from ...devices import Cpu
from ..feature_blocks import PACKING_GRAIN, pack

SAMPLE_ROWS = 255
# Costs are in additions from a lane.
ENTRY_COST = 1.4
FAR_COST = 0.6  # more, for the most bins: such cells outgrow the first-level cache
LIST_COST = 8  # of finding a row's list
# What one span of lists takes. Its cells must have 16-bit places, and several spans let threads share a node.
SPAN_ENTRIES, SPAN_CELLS, SPAN_COLUMNS = 24, 12_000, 256


def _choose_lists(
    device: Cpu, data: BinnedMatrix, columns: np.ndarray, most_bins: int, sampled_share: float
) -> list[np.ndarray]:
    """The columns of each span of lists. It sets their ``default_bin``. All workers make the same choice."""
    group, dense = device.group, columns[: data.n_dense]
    if any(group.gather(data.in_blocks)):
        return []
    dense_bins = data.dense_bins[: data.n_dense * data.n_rows].reshape(data.n_dense, data.n_rows)
    step = group.total(data.n_rows) // SAMPLE_ROWS + 1
    sample = np.sort(group.joined(dense_bins[:, ::step]), kind="stable")
    common = sample[:, sample.shape[1] // 2]  # a bin that has most of the rows has the median
    entries = (sample != common[:, None]).mean(axis=1)
    per_lane = np.log(max(min(group.gather(most_bins)), 1)) // np.log(np.maximum(dense["n_bins"] - 1, 2))
    costs = entries * (ENTRY_COST + FAR_COST * dense["n_bins"] / MAX_BINS)
    savings = sampled_share / np.maximum(per_lane, 1) - costs
    listed = np.flatnonzero(savings > 0)
    shares = np.maximum(entries / SPAN_ENTRIES, np.maximum(dense["n_bins"] / SPAN_CELLS, 1 / SPAN_COLUMNS))
    ends = np.cumsum(shares[listed])
    n_spans = int(np.ceil(ends.max(initial=0)))
    if savings[listed].sum() <= LIST_COST * n_spans:
        return []
    dense["default_bin"][listed] = common[listed]
    return np.split(listed, np.searchsorted(ends, np.arange(1, n_spans) * ends[-1] / n_spans))


def _bundle(data: BinnedMatrix, laned: np.ndarray, most_bins: int) -> tuple[np.ndarray, ...]:
    """The bundles, and each dense column's lane, multiplier and lowest bin."""
    n_bins = data.columns["n_bins"][: data.n_dense]
    lanes, multipliers, lowest = np.zeros((3, data.n_dense), np.int64)
    n_small = int(np.searchsorted(n_bins, most_bins // 2 + 1, "right"))
    dense_bins = data.dense_bins[: n_small * data.n_rows].reshape(n_small, data.n_rows)
    lowest[:n_small] = dense_bins.min(axis=1, initial=1) > 0  # without missing values, a bin less
    sizes: list[int] = []
    firsts = []
    for position, radix in enumerate((n_bins - lowest)[laned].tolist()):
        if not sizes or sizes[-1] * radix > most_bins:
            firsts.append(position)
            sizes.append(1)
        multipliers[laned[position]] = sizes[-1]
        sizes[-1] *= radix
    counts = np.diff(np.array([*firsts, len(laned)]))
    lowest[laned[np.repeat(counts == 1, counts)]] = 0
    used = even_lanes(len(firsts))
    bundles = np.zeros(8 * count_words(used), FeatureBundle.dtype)
    bundles["first"][used], bundles["stop"][used], bundles["size"][used] = firsts, firsts + counts, sizes
    lanes[laned] = np.repeat(used, counts)
    # A listed column adds nothing to its neighbor's lane.
    stop = laned.max(initial=-1) + 1
    return bundles, np.maximum.accumulate(lanes[:stop]), multipliers[:stop], lowest


def lay_out(
    device: Cpu, data: BinnedMatrix, columns: np.ndarray, n_planes: int, most_bins: int, sampled_share: float
) -> FeatureGroupLayout:
    """Also sets each column's ``cell``. ``most_bins`` bounds a bundle."""
    most_bins = 0 if data.in_blocks else min(most_bins, MAX_BINS)  # in blocks, each has its lane already
    lists = _choose_lists(device, data, columns, most_bins, sampled_share)
    laned = np.setdiff1d(np.arange(data.n_dense), np.concatenate([[], *lists]), assume_unique=True)
    bundles, lanes, multipliers, lowest = _bundle(data, laned, most_bins)
    blocks = pack(device, data, lanes, multipliers, lowest[: len(lanes)])
    members = np.concatenate([laned, *lists, np.arange(data.n_dense, data.n_columns)])
    sizes = columns["n_bins"][members] * n_planes
    columns["cell"][members] = np.cumsum(sizes) - sizes

    n_blocks = len(blocks.starts)
    list_firsts = np.cumsum([len(laned), *map(len, lists)])[:-1]
    panels = np.arange(data.n_dense, data.n_columns, 1 << data.panel_shift)
    spans = np.zeros(n_blocks + len(lists) + len(panels), CpuFeatureGroup.dtype)
    spans["first"] = np.concatenate([bundles["first"][::BLOCK_LANES], list_firsts, panels])
    spans["stop"] = np.append(spans["first"], data.n_columns)[1:]
    spans["cell"] = columns["cell"][members[spans["first"]]]
    spans["start"][: n_blocks + len(lists)] = np.append(blocks.starts, np.arange(len(lists)) * data.n_rows)
    spans["width"][:n_blocks] = blocks.widths
    spans["first_lane"][:n_blocks] = first_lanes = np.arange(n_blocks) * BLOCK_LANES
    spans["n_lanes"][:n_blocks] = np.minimum(len(bundles) - first_lanes, BLOCK_LANES)
    return FeatureGroupLayout(members, spans, bundles, lowest, blocks.words)


def make_lists(device: Cpu, work: CpuWorkspace, n_threads: int) -> None:
    starts, n_rows = work.list_starts, work.growth.data.n_rows
    if len(starts) > 1:
        grain = PACKING_GRAIN if n_threads > 1 else n_rows
        device.run(count_lists, work, n_rows, grain)
        is_listed = (work.spans["n_lanes"] == 0) & (work.spans["first"] < work.growth.data.n_dense)
        for index in np.flatnonzero(is_listed):
            lengths = starts[work.spans["start"][index] + 1 :][:n_rows]
            longest = max(lengths.max(initial=0), 1)
            if longest <= CELLS_PER_WORD:
                work.spans["width"][index] = longest
                lengths[:] = 1
            else:
                lengths[:] = (lengths + CELLS_PER_WORD - 1) // CELLS_PER_WORD
        np.cumsum(starts, out=starts)
        work.lists = device.zeros(int(starts[-1]) + VECTOR_WORDS, np.int64)
        device.run(fill_lists, work, n_rows, grain)
