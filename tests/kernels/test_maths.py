import math
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpugbdt.collective.reductions import compute_weighted_sums, make_loss_inputs
from gpugbdt.devices import Cpu, to_host
from gpugbdt_kernels.common.deterministic_math import exp, log, permute_index
from gpugbdt_kernels.language.intrinsics import thread_range
from gpugbdt_kernels.language.structs import Float64s, Int64s, KernelArgs
from gpugbdt_kernels.objectives import gradient_quantization
from gpugbdt_kernels.objectives.losses import PRECOMPUTED_GRADIENTS
from gpugbdt_kernels.runtime.host_math import compute_exp, compute_log, hash_indices


def test_exp_and_log_are_within_a_few_units_in_the_last_place():
    x = np.concatenate([np.linspace(-700, 700, 20_001), np.linspace(-1, 1, 20_001)])
    np.testing.assert_array_max_ulp(compute_exp(x), np.exp(x), 3)
    np.testing.assert_array_max_ulp(compute_log(np.exp(x)), np.log(np.exp(x)), 4)


class Sample(KernelArgs):
    values: Float64s
    places: Int64s


def apply_all(args: Sample, first: int, stop: int) -> None:
    for index in thread_range(first, stop):
        args.values[index] = log(1.0 + exp(args.values[index]))
        args.places[index] = permute_index(7, index, 1000)


def test_both_devices_give_the_hosts_bits(device):
    x = np.random.default_rng(0).normal(0, 20, 1000)
    args = Sample(values=device.upload(x.copy()), places=device.zeros(1000, np.int64))
    device.run(apply_all, args, 1000, 100)
    assert_array_equal(to_host(args.values), compute_log(1 + compute_exp(x)))
    assert sorted(to_host(args.places)) == list(range(1000)) != to_host(args.places).tolist()


def test_hashes_are_splitmix64():
    assert hash_indices(0, 2).tolist() == [0xE220A8397B1DCDAF >> 1, 0x6E789E6AA1B965F4 >> 1]


FLOATS = st.lists(st.floats(-1e200, 1e200), min_size=1, max_size=300)


@given(FLOATS)
def test_sums_are_accurate_and_ignore_order(device, values):
    forward, backward = (
        compute_weighted_sums(device, device.upload(np.array([each]))) for each in (values, values[::-1])
    )
    assert forward == backward == compute_weighted_sums(Cpu(), np.array([values]))
    exact = sum(map(Fraction, values))
    assert abs(Fraction(forward[0]) - exact) <= len(values) * max(1e-290, *map(abs, values)) * 2.0**-52


@given(st.integers(1, 3000), st.integers(-200, 200), st.sampled_from([1, 1e6]), st.integers(-300, 300))
def test_gradients_take_the_finest_scale_whatever_the_guess(device, n_rows, exponent, outlier, guess):
    values = np.random.default_rng(n_rows).normal(size=(2, 1, n_rows)) * 2.0**exponent
    values[:, :, 0] *= outlier
    values[1] = np.abs(values[1])
    state = np.zeros(1, gradient_quantization.Quantizer.dtype)
    state["gradient"]["exponent"] = state["hessian"]["peak_exponent"] = guess
    args = gradient_quantization.Gradients(
        scores=make_loss_inputs(*device.upload(values), None),
        quantizers=device.upload(state),
        n_trees=1,
        pairs=device.zeros(n_rows, np.int64),
        n_total=n_rows,
    )
    for _ in range(gradient_quantization.MAX_PASSES):
        device.run(gradient_quantization.quantize_kernel(PRECOMPUTED_GRADIENTS), args, n_rows, 500)
        device.run(gradient_quantization.revise_scales, args, 1)
    state, pairs = (
        to_host(args.quantizers).view(state.dtype)[0],
        to_host(args.pairs).view(np.int32).reshape(-1, 2),
    )
    assert state["settled"]
    for name, series, found, least in zip(
        ("gradient", "hessian"), values[:, 0], pairs.T, (-math.inf, 1), strict=True
    ):
        scaled = np.ldexp(series, state[name]["exponent"])
        assert_array_equal(found, np.maximum(np.rint(scaled), least))
        assert 0.5 <= max(np.abs(scaled).max() / 2**30, np.abs(scaled).mean() / 2**24) <= 1
