"""Single PTX features against values worked out on the host."""

from fractions import Fraction

import cupy as cp
import numpy as np

from . import cuda, fails, rng, same

C_TYPES = {
    "f": "float",
    "d": "double",
    "i": "int",
    "I": "unsigned",
    "q": "long long",
    "Q": "unsigned long long",
}
C_TYPES.update(l=C_TYPES["q"], L=C_TYPES["Q"])
LANES = np.arange(32)


def evaluate(expressions, dtype, *arrays, prelude=""):
    """One row for each C++ expression of a, b, c."""
    parameters = "".join(f", {C_TYPES[x.dtype.char]} *{name}s" for name, x in zip("abc", arrays))
    body = "".join(f"auto {name} = {name}s[t];" for name in "abc"[: len(arrays)])
    body += "".join(f"out[{i} * blockDim.x + t] = {e};" for i, e in enumerate(expressions))
    out = cp.empty((len(expressions), arrays[0].size), dtype)
    cuda(f"{C_TYPES[dtype]} *out{parameters}", body, prelude)(
        (1,), (arrays[0].size,), (out, *map(cp.asarray, arrays))
    )
    return out.get()


def rounded(exact, mode, dtype):
    near = np.dtype(dtype).type(float(exact))
    below = near if Fraction(float(near)) <= exact else np.nextafter(near, -np.inf, dtype=dtype)
    above = near if Fraction(float(near)) >= exact else np.nextafter(near, np.inf, dtype=dtype)
    return {"rn": near, "rd": below, "ru": above, "rz": below if exact > 0 else above}[mode]


def check_rounding_modes():
    modes = ("rn", "rz", "rd", "ru")
    for dtype, prefix, fma in (("d", "__d", "__fma"), ("f", "__f", "__fmaf")):
        arrays = rng.normal(size=(3, 96)).astype(dtype)
        exact = [[Fraction(float(x)) for x in triple] for triple in arrays.T]
        for call, function in (
            (prefix + "add_{}(a, b)", lambda a, b, c: a + b),
            (prefix + "mul_{}(a, b)", lambda a, b, c: a * b),
            (prefix + "div_{}(a, b)", lambda a, b, c: a / b),
            (fma + "_{}(a, b, c)", lambda a, b, c: a * b + c),
        ):
            same(
                evaluate([call.format(m) for m in modes], dtype, *arrays),
                [[rounded(function(*x), m, dtype) for x in exact] for m in modes],
            )
    for call, dtype, values in (
        ("__double2float", "f", rng.normal(size=64)),
        ("__ull2double", "d", rng.integers(0, 2**64, 64, "Q")),
        ("__int2float", "f", rng.integers(-(2**31), 2**31, 64, "i")),
    ):
        same(
            evaluate([f"{call}_{m}(a)" for m in modes], dtype, values),
            [[rounded(Fraction(x.item()), m, dtype) for x in values] for m in modes],
        )


def check_float_to_integer():
    x = np.array([2.5, 3.5, -2.5, -0.7, 1e30, -1e30, np.inf, np.nan])
    top, bottom = 2**31 - 1, -(2**31)
    same(
        evaluate(
            [
                "__double2int_rn(a)",
                "(int)a",
                "__double2int_rd(a)",
                "__double2uint_ru(a)",
                "(int)(float)a",
                "(long long)a",
            ],
            "q",
            x,
        ),
        [
            [2, 4, -2, -1, top, bottom, top, bottom],
            [2, 3, -2, 0, top, bottom, top, bottom],
            [2, 3, -3, -1, top, bottom, top, bottom],
            [3, 4, 0, 0, 2**32 - 1, 0, 2**32 - 1, 2**31],
            [2, 3, -2, 0, top, bottom, top, 0],
            [2, 3, -2, 0, 2**63 - 1, -(2**63), 2**63 - 1, -(2**63)],
        ],
    )


def check_special_floats():
    a, b = np.array([[np.nan, 1, -0.0, 0.0], [2, np.nan, 0.0, -0.0]])
    same(
        evaluate(["fmin(a, b)", "fmax(a, b)"], "d", a, b).view("Q"),
        np.array([[2, 1, -0.0, -0.0], [2, 1, 0, 0]]).view("Q"),
    )
    same(
        evaluate(["a * b"], "f", np.float32([1e-30, 1e-40]), np.float32([1e-10, 1e10])), 0
    )  # CuPy compiles with -ftz=true
    same(evaluate(["a * b"], "d", np.array([1e-300]), np.array([1e-20])), 1e-300 * 1e-20)


def check_integer_operations():
    a, b = rng.integers(0, 2**64, (2, 64), "Q")
    low, signed = 2**32 - 1, lambda x: x - (x >> 63 << 64)
    cases = {
        "__umul64hi(a, b)": lambda a, b: a * b >> 64,
        "__mul64hi(a, b)": lambda a, b: signed(a) * signed(b) >> 64,
        "a / (b >> 40)": lambda a, b: a // (b >> 40),
        "(long long)a >> (b & 63)": lambda a, b: signed(a) >> (b & 63),
        "__popcll(a)": lambda a, b: a.bit_count(),
        "__clzll(a >> (b & 63))": lambda a, b: 64 - (a >> (b & 63)).bit_length(),
        "__ffs(a | 1 << 30)": lambda a, b: ((a | 1 << 30) & -(a | 1 << 30)).bit_length(),
        "__brevll(a)": lambda a, b: int(f"{a:064b}"[::-1], 2),
        "(signed char)(a >> 11)": lambda a, b: ((a >> 11 & 255) ^ 128) - 128,
        "__byte_perm(a, b, 0x4503)": lambda a, b: (
            (a >> 24 & 255) | (a & 255) << 8 | (b >> 8 & 255) << 16 | (b & 255) << 24
        ),
        "__funnelshift_l(a, b, 7)": lambda a, b: (b << 7 | (a & low) >> 25) & low,
        "wide(a, b)": lambda a, b: ((a << 64 | b) + (b << 64 | a)) >> 64,
    }
    prelude = """__device__ unsigned long long wide(unsigned long long a, unsigned long long b) { unsigned long long r;
        asm("{ .reg .u64 t; add.cc.u64 t, %1, %2; addc.u64 %0, %1, %2; }" : "=l"(r) : "l"(a), "l"(b)); return r; }"""
    same(
        evaluate(list(cases), "Q", a, b, prelude=prelude),
        np.array([[f(int(x), int(y)) % 2**64 for x, y in zip(a, b)] for f in cases.values()], "Q"),
    )


def check_warp_operations():
    a = rng.integers(0, 5, 32, "i")

    def mask(lanes):
        return int((lanes << LANES).sum())

    cases = {
        "__shfl_sync(~0u, a, 3, 8)": a[LANES // 8 * 8 + 3],
        "__shfl_xor_sync(~0u, a, 5)": a[LANES ^ 5],
        "__shfl_down_sync(~0u, a, 3, 16)": a[np.where(LANES % 16 < 13, LANES + 3, LANES)],
        "__shfl_up_sync(~0u, a, 2)": a[np.where(LANES > 1, LANES - 2, LANES)],
        "__ballot_sync(~0u, a > 1)": mask(a > 1),
        "__all_sync(~0u, a > 1)": 0,
        "__any_sync(~0u, a > 1)": 1,
        "__match_any_sync(~0u, a)": [mask(a == x) for x in a],
        "__reduce_add_sync(~0u, a)": a.sum(),
        "__reduce_max_sync(t < 16 ? 0xffff : 0xffff0000, a + t)": (a + LANES)
        .reshape(2, 16)
        .max(1)
        .repeat(16),
        "a & 1 ? __activemask() : 0": np.where(a & 1, mask(a & 1), 0),
        "__syncthreads_count(a == 2)": (a == 2).sum(),
    }
    same(evaluate(list(cases), "I", a), [np.broadcast_to(x, 32) for x in cases.values()])


def check_reconvergence():
    out = cp.zeros(32, "I")
    cuda(
        "unsigned *out",
        "for (int i = 0; i < t; i++) { if (atomicAdd(out + t, 1) & t & 1) continue; atomicAdd(out + t, 2); }"
        "out[t] = __activemask();",
    )((1,), (32,), (out,))
    same(out, 2**32 - 1)


def check_calls_and_memory_spaces():
    prelude = """struct Pair { double x; int n; };
        __constant__ int table[4] = {5, -6, 7, 8};
        __device__ int counter = 40;
        __device__ __noinline__ Pair step(Pair p, int *where) { if (p.n & 1) return {p.x * 2, *where}; return {p.x, -*where}; }"""
    kernel = cuda(
        "double *out, int *in",
        """__shared__ int s[32]; int local[40];
        for (int i = 0; i < 40; i++) local[i] = i * t;
        s[t] = t + 100;
        Pair p = step({1.5, t}, t % 3 == 0 ? s + t : t % 3 == 1 ? local + in[t] : in + t);
        out[t] = p.x + step(p, &counter).n + p.n + table[t & 3];""",
        prelude,
    )
    out = cp.empty(32)
    kernel((1,), (32,), (out, cp.arange(32, dtype="i")))
    n = np.choose(LANES % 3, [LANES + 100, LANES**2, LANES]) * np.where(LANES & 1, 1, -1)
    same(out, np.where(LANES & 1, 3, 1.5) + np.where(n & 1, 40, -40) + n + np.tile([5, -6, 7, 8], 8))


def check_module_variables():
    module = cp.RawModule(
        code='__constant__ float k[2]; extern "C" __global__ void f(float *x) { *x = k[0] + k[1]; }'
    )
    cp.ndarray(2, "f", module.get_global("k")).set(np.float32([1, 2]))
    module.get_function("f")((1,), (1,), (out := cp.empty(1, "f"),))
    same(out, 3)


def check_atomics():
    out, total = cp.asarray(np.int32([0, 99, 0, -1, 0, 0])), cp.zeros(1)
    cuda(
        "int *x, double *total",
        """atomicMax(x, t - 9); atomicMin(x + 1, t - 9); atomicOr(x + 2, 1 << t % 5); atomicAnd(x + 3, ~t);
         atomicInc((unsigned *)x + 4, 9); atomicAdd(total, 0.5);
         for (int old = 0, seen; (seen = atomicCAS(x + 5, old, old + 2)) != old;) old = seen;""",
    )((3,), (64,), (out, total))
    same(out, [54, -9, 31, -64, 192 % 10, 384])
    same(total, 96)


def check_unknown_instruction_is_refused():
    with fails(r"does not support the PTX instruction dp2a.*in kernel planted"):
        evaluate(["__dp2a_lo(a, a, a)"], "i", np.int32([1]))
