"""Turns raw values into bins, and notes the rare values that the sample missed."""

from ..common.deterministic_math import INFINITY
from ..common.matrix import Matrix, get_value
from ..language.intrinsics import atomic_add, count_below, float64, grid_y_range, inline, thread_range
from ..language.structs import Float64s, Int32s, Int64s, KernelArgs
from .binned_matrix import MAX_BINS, BinnedMatrix, get_column_bins, get_row_stride
from .thresholds import get_noise_limit

LAYER_FEATURES = 8
FANOUT = 16


class AssignBinsArgs(KernelArgs):
    matrix: Matrix  # a rectangle of the table, or a sparse table's stored values as one column
    first_row: int
    first_feature: int
    data: BinnedMatrix
    n_features: int  # in the matrix
    column_of: Int64s  # for each feature, or -1
    cut_starts: Int64s  # (n_features + 1,), into cuts and values
    cuts: Float64s
    coarse: Float64s  # (n_features, FANOUT): the last of every FANOUT cuts

    watched: Int64s  # (n_features,): 1 if a feature may have so few values that each can have its own bin
    values: Float64s  # of a watched feature, the one value of each bin
    unsampled_values: Float64s  # (room, 2): a feature, and a value of it that has no bin
    n_unsampled_values: Int64s  # (1,); it may pass the room
    room: int  # 0 to watch nothing

    starts: Int64s  # these two are a sparse table's CSR arrays
    features: Int32s


@inline
def _find_bin(args: AssignBinsArgs, feature: int, start: int, value: float, watched: bool) -> int:
    below = FANOUT * count_below(args.coarse[feature * FANOUT :], value)
    bin = (below + count_below(args.cuts[start + below :], value) + 1) * (value == value)
    # The missing bin wraps round to the last entry, which is 0 if missing values are expected.
    if watched and args.values[(start + bin if bin else args.cut_starts[feature + 1]) - 1] != (
        value if bin else 0.0
    ):
        # A bin also holds the values that differ from its greatest only by rounding error.
        greatest = args.values[start + max(bin, 1) - 1]
        if not (value < greatest and greatest <= get_noise_limit(value, INFINITY)):
            place = atomic_add(args.n_unsampled_values, 1)
            if place < args.room:
                args.unsampled_values[2 * place] = float64(feature)
                args.unsampled_values[2 * place + 1] = value
    return bin


def bin_rows(args: AssignBinsArgs, first: int, stop: int) -> None:
    for layer in grid_y_range((args.n_features + LAYER_FEATURES - 1) // LAYER_FEATURES):
        for place in range(layer * LAYER_FEATURES, min((layer + 1) * LAYER_FEATURES, args.n_features)):
            feature = args.first_feature + place
            column, watched = args.column_of[feature], args.room > 0 and args.watched[feature] != 0
            start, stride = args.cut_starts[feature], get_row_stride(args.data, max(column, 0))
            column_bins = get_column_bins(args.data, max(column, 0))[args.first_row * stride :]
            if column >= 0 or watched:
                for row in thread_range(first, stop):
                    bin = _find_bin(args, feature, start, get_value(args.matrix, row, place), watched)
                    if column >= 0:
                        column_bins[row * stride] = bin


@inline
def _get_row_start(data: BinnedMatrix, column: int, row: int) -> int:
    return ((column - data.n_dense) >> data.panel_shift) * data.n_rows + row


def count_entries(args: AssignBinsArgs, first: int, stop: int) -> None:
    """Leaves sizes in ``row_starts``, whose running sum is then the starts."""
    for row in thread_range(first, stop):
        for place in range(args.starts[row], args.starts[row + 1]):
            column = args.column_of[args.features[place]]
            if column >= args.data.n_dense:
                args.data.row_starts[_get_row_start(args.data, column, row) + 1] += 1


def bin_entries(args: AssignBinsArgs, first: int, stop: int) -> None:
    data = args.data
    for row in thread_range(first, stop):
        for index in range(data.n_dense):
            get_column_bins(data, index)[row * get_row_stride(data, index)] = data.columns[index].default_bin
        current, cursor = -1, 0
        for place in range(args.starts[row], args.starts[row + 1]):
            feature = args.features[place]
            column, watched = args.column_of[feature], args.room > 0 and args.watched[feature] != 0
            bin = _find_bin(
                args, feature, args.cut_starts[feature], get_value(args.matrix, place, 0), watched
            )
            if column >= data.n_dense:
                if _get_row_start(data, column, row) != current:
                    current = _get_row_start(data, column, row)
                    cursor = data.row_starts[current]
                data.entries[cursor] = column * MAX_BINS + bin
                cursor += 1
            elif column >= 0:
                get_column_bins(data, column)[row * get_row_stride(data, column)] = bin
