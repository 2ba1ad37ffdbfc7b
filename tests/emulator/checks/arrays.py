"""CuPy's own operations against NumPy."""

import contextlib
import io

import cupy as cp
import cupyx
import numpy as np

from . import close, fails, rng, same

X = rng.normal(size=(37, 53))
K = rng.integers(-50, 50, size=(37, 53))
WITH_NAN = np.where(K > 40, np.nan, X)


def agree(function, *arrays, compare=same):
    compare(function(cp, *map(cp.asarray, arrays)), function(np, *arrays))


def check_creation():
    for dtype in "?bBhHiIqQefd":
        same(cp.asarray(K.astype(dtype)), K.astype(dtype))
    agree(lambda xp: xp.zeros((3, 5), "f"))
    agree(lambda xp: xp.full(1000, 7, "i"))
    agree(lambda xp: xp.arange(3, 900, 7))
    agree(lambda xp: xp.eye(5))
    agree(lambda xp: xp.linspace(0, 1, 11), compare=close)
    same(cp.empty(0), np.empty(0))


def check_astype():
    for source, target in ("df", "de", "fd", "di", "fq", "fh", "ef", "d?"):
        agree(lambda xp, x: x.astype(target), (X * 100).astype(source))
    for source, target in ("qB", "qf", "Qd", "Qf", "bq", "iH"):
        agree(lambda xp, k: k.astype(target), (K * 123456789012345).astype(source))


def check_arithmetic():
    for dtype in "fd":
        agree(lambda xp, x: (x * x - x) / (abs(x) + 1) + xp.sqrt(abs(x)), X.astype(dtype))
    for dtype in "biq":
        agree(lambda xp, k: (k // 7 + k % 5) * k ^ (k << 2) | (k >> 1), K.astype(dtype))
    agree(lambda xp, x, k: x[:, :1] * k[0], X, K)
    agree(lambda xp, x: xp.floor(x) + xp.ceil(x) + xp.rint(x) + xp.sign(x) + xp.clip(x, -1, 1), X * 3)
    agree(lambda xp, x, y: xp.where(xp.isnan(x), -1, xp.maximum(x, y[::-1])), WITH_NAN, X)
    agree(lambda xp, x: xp.nextafter(x, 0), X)
    agree(lambda xp, z: z * z, X + 1j * X[::-1], compare=close)


def check_math_library():
    for dtype, rtol in (("d", 1e-14), ("f", 1e-6)):
        for name in ("exp", "log", "log1p", "expm1", "tanh", "log2"):
            agree(
                lambda xp, x: getattr(xp, name)(x),
                (abs(X) * 9 + 1.5).astype(dtype),
                compare=lambda a, b: close(a, b, rtol),
            )
        agree(lambda xp, x: x**x, abs(X).astype(dtype), compare=lambda a, b: close(a, b, rtol))
        agree(lambda xp, x: xp.sin(x), (X * 1e12).astype(dtype), compare=lambda a, b: close(a, b, rtol))


def check_reductions():
    for axis in (None, 0, 1):
        agree(lambda xp, x: x.sum(axis), abs(X), compare=close)
        for name in ("sum", "max", "min", "argmax"):
            agree(lambda xp, k: getattr(k, name)(axis), K)
        agree(lambda xp, k: (k > 48).any(axis), K)
    agree(lambda xp, x: x.max(1), WITH_NAN)
    agree(lambda xp, x: xp.nanmin(x), WITH_NAN)
    agree(lambda xp, x: x.mean() + x.std(), X, compare=close)
    agree(lambda xp, k: k.sum(), rng.integers(0, 9, 300_000))


def check_scans():
    for axis in (None, 0, 1):
        agree(lambda xp, k: k.cumsum(axis), K)
    agree(lambda xp, k: xp.cumsum(k), rng.integers(0, 9, 100_001).astype("i"))
    agree(lambda xp, x: xp.cumsum(x), abs(X), compare=close)


def check_sorting():
    for axis in (0, 1):
        agree(lambda xp, x: xp.sort(x, axis), WITH_NAN)
        agree(lambda xp, k: xp.argsort(k, axis, kind="stable"), K)
    if not cp.__version__.startswith("14.2"):
        same(cp.argsort(cp.asarray(K[0]), descending=True), np.argsort(-K[0], kind="stable"))
    agree(lambda xp, k: xp.lexsort(k[:3] // 20), K)
    agree(lambda xp, k: xp.unique(k), K)
    agree(lambda xp, x: xp.quantile(x, xp.asarray([0.1, 0.5])), X, compare=close)
    agree(lambda xp, x: xp.partition(x.ravel(), 9)[9], X)
    for side in ("left", "right"):
        agree(lambda xp, a, x: xp.searchsorted(a, x, side), np.sort(X[0]), WITH_NAN)


def check_indexing():
    order = rng.permutation(37)
    agree(lambda xp, x, i: x[i][:, i], X, order)
    agree(lambda xp, x, k: x[k > 0], X, K)
    agree(lambda xp, k: xp.flatnonzero(k > 9), K)
    agree(lambda xp, x: x.T.copy().ravel(), X)
    agree(lambda xp, x: x[::-2, 1::3], X)
    agree(lambda xp, x: xp.concatenate([x, x[:5] * 2, x[::2]]), X)
    agree(lambda xp, x: xp.concatenate([x[:, i : i + 2] for i in range(12)], 1), X)
    agree(lambda xp, x: x.view(np.uint32), X)
    agree(lambda xp, k: xp.bincount(k.ravel() + 50), K)
    agree(lambda xp, k, x: xp.bincount(k.ravel() + 50, x.ravel()), K, abs(X), compare=close)
    agree(lambda xp, x: xp.histogram(x, 10)[0], X)

    def assign(xp, x, i):
        x = x.copy()
        x[i[:9]] = 5
        x[x < -1] = 0
        xp.add.at(x, i // 2, 1)
        return x

    agree(assign, K.astype("i"), order)


def check_streams_and_copies():
    host = cupyx.empty_pinned(X.shape)
    host[...] = X
    first, second = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream()
    with first:
        start, x = first.record(), cp.empty(X.shape)
        x.set(host)
        x *= 2
        second.wait_event(end := first.record())
    x.get(stream=second, out=host, blocking=False)
    second.launch_host_func((calls := []).append, 1)
    second.synchronize()
    same(host, X * 2)
    assert calls == [1] and cp.cuda.get_elapsed_time(start, end) > 0
    corner = np.zeros((4, 3))
    cp.cuda.runtime.memcpy2D(
        corner.ctypes.data, 24, x.data.ptr, 53 * 8, 24, 4, cp.cuda.runtime.memcpyDeviceToHost
    )
    same(corner, X[:4, :3] * 2)


def check_device():
    properties = cp.cuda.runtime.getDeviceProperties(0)
    assert cp.cuda.Device().compute_capability == "90" and cp.cuda.runtime.getDeviceCount() == 1
    assert properties["multiProcessorCount"] == cp.cuda.Device().attributes["MultiProcessorCount"]
    assert (properties["sharedMemPerBlock"], properties["sharedMemPerBlockOptin"]) == (48 << 10, 227 << 10)


def check_device_properties():
    expected = {
        "name": b"Emulated H100",
        "major": 9,
        "warpSize": 32,
        "maxThreadsDim": (1024, 1024, 64),
        "l2CacheSize": 50 << 20,
        "maxGridSize": (2**31 - 1, 65535, 65535),
        "totalGlobalMem": 8 << 30,
        "sharedMemPerMultiprocessor": 228 << 10,
    }
    properties = cp.cuda.runtime.getDeviceProperties(0)
    assert {name: properties[name] for name in expected} == expected
    assert cp.cuda.Device().pci_bus_id == "0000:00:00.0"
    with contextlib.redirect_stdout(io.StringIO()) as text:
        cp.show_config()
    assert "Emulated H100" in text.getvalue()


def check_sparse_matrices_can_be_built():
    from cupyx.scipy import sparse

    parts = np.float32([1, 2, 3]), np.int32([0, 2, 1]), np.int32([0, 2, 3])
    matrix = sparse.csr_matrix(tuple(map(cp.asarray, parts)), shape=(2, 3))
    for actual, expected in zip((matrix.data, matrix.indices, matrix.indptr), parts):
        same(actual, expected)
    with fails("emulator does not support cusparse"):
        matrix @ cp.ones(3, "f")


def check_refusals():
    for action in (
        lambda: cp.random.rand(3),
        cp.random.default_rng,
        lambda: cp.ones((3, 3)) @ cp.ones((3, 3)),
        lambda: cp.cuda.runtime.mallocManaged(8),
    ):
        with fails("emulator does not support"):
            action()
