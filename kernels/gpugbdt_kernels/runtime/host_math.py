"""The kernels' own maths on NumPy arrays, for host code whose bits must not depend on the machine."""

import numpy as np

from ..common.deterministic_math import exp, log, splitmix64
from ..language.structs import Float64s, Int64s, KernelArgs
from .thread_pool import run_serial


class HashArgs(KernelArgs):
    key: int
    hashes: Int64s


def fill_hashes(args: HashArgs, first: int, stop: int) -> None:
    for index in range(first, stop):
        args.hashes[index] = splitmix64(args.key, args.hashes[index])


def hash_indices(key: int, numbers: int | np.ndarray) -> np.ndarray:
    """A random number in [0, 2^63) for each of some numbers, or for each below a count."""
    hashes = np.array(numbers, np.int64) if np.ndim(numbers) else np.arange(int(numbers), dtype=np.int64)
    run_serial(fill_hashes, HashArgs(key=key % 2**63, hashes=hashes), len(hashes))
    return hashes


class ExpOrLogArgs(KernelArgs):
    values: Float64s
    inverse: bool


def exp_or_log(args: ExpOrLogArgs, first: int, stop: int) -> None:
    for index in range(first, stop):
        args.values[index] = log(args.values[index]) if args.inverse else exp(args.values[index])


def _apply_exp_or_log(values: np.ndarray, inverse: bool) -> np.ndarray:
    args = ExpOrLogArgs(values=np.array(values, np.float64, order="C"), inverse=inverse)
    run_serial(exp_or_log, args, args.values.size)
    return args.values


def compute_exp(values: np.ndarray) -> np.ndarray:
    return _apply_exp_or_log(values, False)


def compute_log(values: np.ndarray) -> np.ndarray:
    return _apply_exp_or_log(values, True)
