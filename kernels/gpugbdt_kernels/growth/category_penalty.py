"""The penalty that keeps splits on many categories from fitting noise.

On pure noise, the best partition of K categories gains about (2 / pi) * variance * K, where the variance is
that of the node's gradients within categories, per unit of hessian. A penalized column's gain is reduced by
slightly more than that, so it competes fairly with numeric columns.
"""

from ..binning.binned_matrix import Column
from ..common.constants import NO_INDEX
from ..common.deterministic_math import INFINITY, clamp
from ..language.intrinsics import device_function, float64, inline
from ..language.structs import Int64s
from ..objectives.gradient_quantization import unpack_gradient
from .state import GrowingNode, GrowthState

PENALTY_FACTOR = 0.7
SIGNIFICANCE = 2.5  # standard deviations by which the categories must differ more than noise would make them
MIN_VARIANCE_SHARE = 0.1  # of the node's; unequal hessians can make the estimate within categories negative

# A gradient is at most 2^30 and their magnitudes sum to at most 2^50, so shifted squares sum to below 2^63.
SQUARE_SHIFT = 20
SQUARE_SCALE = 2.0**SQUARE_SHIFT


@inline
def square_gradient(pair: int) -> int:
    gradient = unpack_gradient(pair)
    return (gradient * gradient) >> SQUARE_SHIFT


@inline
def get_squared_gradient_sum(growth: GrowthState, node: GrowingNode) -> int:
    if node.subtracted_sibling == NO_INDEX:
        return node.squared_gradient
    return node.squared_gradient - growth.nodes[node.subtracted_sibling].squared_gradient


@device_function
def compute_category_penalty(
    growth: GrowthState, node: GrowingNode, column: Column, sums: Int64s, bin_stride: int, hessian_offset: int
) -> float:
    """What to subtract from the gain of every split of ``node`` on a categorical column.

    ``sums`` holds the column's cumulative sums: bin ``b`` has its gradient at ``b * bin_stride``, and its
    hessian ``hessian_offset`` further on. The penalty is infinite if the categories differ no more than noise
    would make them, which spares the caller from sorting them.
    """
    if not column.is_penalized:
        return 0.0
    node_gradient = float64(node.gradient)
    node_hessian = float64(node.hessian)
    squares = float64(get_squared_gradient_sum(growth, node)) * SQUARE_SCALE
    variance = (squares - node_gradient * node_gradient / float64(node.total)) / node_hessian
    variance = variance if variance > 0.0 else 0.0
    mean_step = node_gradient / node_hessian
    between_categories = 0.0
    category_count = 0
    previous_gradient = 0
    previous_hessian = 0
    for bin in range(column.n_bins):
        gradient = sums[bin * bin_stride] - previous_gradient
        hessian = sums[bin * bin_stride + hessian_offset] - previous_hessian
        previous_gradient += gradient
        previous_hessian += hessian
        deviation = float64(gradient) - float64(hessian) * mean_step
        between_categories += deviation * deviation / float64(max(hessian, 1))
        category_count += 1 if hessian > 0 else 0
    if node.total <= category_count:
        return INFINITY
    within_categories = variance * float64(node.total) - between_categories
    within_variance = within_categories / float64(node.total - category_count)
    degrees_of_freedom = float64(category_count - 1)
    noise = clamp(within_variance, MIN_VARIANCE_SHARE * variance, variance) * degrees_of_freedom
    # On noise, between_categories is chi-squared, with mean ``noise`` and variance 2 noise^2 / df.
    excess = between_categories - noise
    limit = SIGNIFICANCE * noise
    if excess <= 0.0 or excess * excess * degrees_of_freedom <= 2.0 * limit * limit:
        return INFINITY
    return PENALTY_FACTOR * noise


@inline
def apply_penalty(gain: float, penalty: float) -> float:
    return gain - penalty if gain > penalty else 0.0
