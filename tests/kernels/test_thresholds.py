from decimal import Decimal

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ..data.test_binning import binned, cuts_of

FLOATS = st.floats(-1e30, 1e30).filter(lambda value: abs(value) > 1e-30)


def cuts(device, values):
    return cuts_of(binned(device, np.array(values)[:, None]).bins, 0)


@given(st.lists(st.integers(-999_999, 999_999), min_size=2, max_size=9, unique=True), st.integers(0, 9))
def test_decimals_are_cut_at_the_decimal_in_the_middle(device, digits, places):
    values = np.array([Decimal(each).scaleb(-places) for each in sorted(digits)])
    assert cuts(device, values.astype(float)).tolist() == list(map(float, (values[1:] + values[:-1]) / 2))


@settings(max_examples=60)
@given(FLOATS, st.floats(1e-9, 1e-6) | st.floats(1e-6, 3))
def test_other_values_are_cut_where_float32_parts_them_too(device, below, gap):
    above = below + gap * abs(below)
    values = sorted([below, above, 1e-31 / 3])  # the third is not round
    cut = cuts(device, values)[values.index(below)]
    above = values[values.index(below) + 1]
    assert below <= cut < above
    if np.float32(below) < np.float32(above):
        assert np.float32(cut) < np.float32(np.nextafter(cut, np.inf))
        assert abs(cut - (below + above) / 2) <= 2.0**-22 * max(abs(below), abs(above))
