"""What each arithmetic, warp and atomic PTX instruction computes, as the source of a C function.

A rule takes the modifiers it understands from the opcode. An opcode with any left over is refused.
"""

import functools
import re

from .errors import Unsupported
from .native import SPACES, WINDOW_BASE

ROUNDING = {"rn": None, "rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
COMPARISONS = {
    "eq": "a == b",
    "ne": "a < b || a > b",
    "lt": "a < b",
    "le": "a <= b",
    "gt": "a > b",
    "ge": "a >= b",
    "lo": "a < b",
    "ls": "a <= b",
    "hi": "a > b",
    "hs": "a >= b",
    "equ": "!(a < b || a > b)",
    "neu": "a != b",
    "ltu": "!(a >= b)",
    "leu": "!(a > b)",
    "gtu": "!(a <= b)",
    "geu": "!(a < b)",
    "num": "a == a && b == b",
    "nan": "a != a || b != b",
}
LOGIC = {"and": "&", "or": "|", "xor": "^"}
APPROXIMATIONS = {
    "rsqrt": "1 / __builtin_sqrt(a)",
    "sin": "__builtin_sin(a)",
    "cos": "__builtin_cos(a)",
    "lg2": "__builtin_log2(a)",
    "ex2": "__builtin_exp2(a)",
    "tanh": "__builtin_tanh(a)",
}
SEQUENCE = 20  # a division or square root is about this many machine instructions


def bits(t):
    return 1 if t == "pred" else int(t[1:])


class Opcode:
    """`mul.rn.f32` as its name, its types and the modifiers that nobody has taken yet."""

    def __init__(self, text):
        self.text = text
        self.name, *parts = text.replace("shared::cta", "shared").split(".")
        self.types = [
            p.replace("b", "u") for p in parts if re.fullmatch(r"[bus](8|16|32|64)|f(16|32|64)|pred", p)
        ]
        self.modifiers = [p for p in parts if p.replace("b", "u") not in self.types]
        self.type = self.types[-1] if self.types else None
        self.rounding, self.flush, self.tally, self.weight = None, False, "other", 1
        self.carry_in = self.carry_out = False

    def take(self, *choices):
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def require(self, condition):
        if not condition:
            raise Unsupported(f"the PTX instruction {self.text}")

    def finish(self):
        self.require(not self.modifiers)

    def read(self, t, name, raw):
        if t[0] != "f":
            return f"u32 {name} = {raw} & 1;" if t == "pred" else f"{t} {name} = {raw};"
        value = f"ftz(get_f32({raw}))" if self.flush and t == "f32" else f"get_{t}({raw})"
        return f"{'f64' if t == 'f64' else 'f32'} {name} = {value};"

    def write(self, t, value):
        if t[0] != "f":
            return f"({value}) & 1" if t == "pred" else f"({t})({value})"
        return f"put_f32(ftz({value}))" if self.flush and t == "f32" else f"put_{t}({value})"


def _limits(t):
    n = bits(t)
    return (
        (f"(-((s128)1 << {n - 1}))", f"(((s128)1 << {n - 1}) - 1)")
        if t[0] == "s"
        else ("0", f"(((s128)1 << {n}) - 1)")
    )


def _clamp(value, t):
    low, high = _limits(t)
    return f"MAX({low}, MIN((s128){value}, {high}))"


# Each rule returns ([(result type, C expression), ...], [operand type, ...]). Operands are a, b, c, d.


def _float(op):
    t, name = op.type, op.name
    f = "" if t == "f64" else "f"
    op.flush = bool(t != "f16" and op.take("ftz"))
    mode = op.take(*ROUNDING)
    op.rounding = ROUNDING.get(mode)
    if op.take("approx", "full"):
        op.tally = "approximate"
    elif name in ("div", "rcp", "sqrt"):
        op.weight = SEQUENCE
    elif name in ("fma", "mad"):
        op.tally = "fused"
    elif name in ("add", "sub", "mul") and not mode:
        op.tally = "contractible"
    fma = "__builtin_fmaf(a, b, c)" if t == "f32" else "__builtin_fma(a, b, c)"
    value = {
        "add": "a + b",
        "sub": "a - b",
        "mul": "a * b",
        "div": "a / b",
        "fma": fma,
        "mad": fma,
        "rcp": "1 / a",
        "sqrt": f"__builtin_sqrt{f}(a)",
        "abs": f"__builtin_fabs{f}(a)",
        "neg": "-a",
        "min": "float_min(a, b)",
        "max": "float_max(a, b)",
        **APPROXIMATIONS,
    }.get(name)
    op.require(value)
    count = len(set(re.findall(r"\b[abc]\b", value)))
    if t == "f64" and op.flush:  # rcp and rsqrt approximations that look at the upper 32 bits only
        value = "ftz64(high_word({}))".format(re.sub(r"\ba\b", "ftz64(high_word(a))", value))
    if name in ("min", "max") and op.take("NaN"):
        value = f"a != a || b != b ? a + b : {value}"
    return [(t, f"saturate({value})" if op.take("sat") else value)], [t] * count


def _add_or_multiply(op):
    t, n, name = op.type, bits(op.type), op.name
    op.carry_in, op.carry_out = name in ("addc", "subc", "madc"), bool(op.take("cc"))
    if name[:3] in ("add", "sub"):
        inputs, terms, sign = [t, t], ["a", "b"], "+" if name[0] == "a" else "-"
        if op.take("sat"):
            return [(t, _clamp(f"a {sign} b", t))], inputs
    else:
        part, wide = op.take("lo", "hi", "wide"), f"{t[0]}{2 * n}"
        op.require(part)
        product = {"lo": "a * b", "hi": f"({wide})a * b >> {n}", "wide": f"({wide})a * b"}[part]
        if name.endswith("24"):
            a, b = (f"(s64)(({t})({x} << 8) >> 8)" for x in "ab")
            product = f"{a} * {b} >> {16 if part == 'hi' else 0}"
        inputs, terms, sign = [t, t], [f"({product})"], "+"
        t = wide if part == "wide" else t
        if name.startswith("mad"):
            inputs, terms = [*inputs, t], [*terms, "c"]
    if op.carry_in:
        inputs, terms = [*inputs, "pred"], [*terms, "abcd"[len(inputs)]]
    if not op.carry_out:
        return [(t, sign.join(terms))], inputs
    exact = sign.join(f"(u128)(u{n}){term}" for term in terms)
    return [(t, exact), ("pred", f"({exact}) >> {n}")], inputs


def _integer(op):
    t, n, name = op.type, bits(op.type), op.name
    signed = int(t[0] == "s")
    if name in ("div", "rem"):
        op.weight = SEQUENCE
    if name == "bfind":
        top = f"63 - __builtin_clzll({'a < 0 ? ~a : a' if signed else 'a'})"
        top = f"{n - 1} - ({top})" if op.take("shiftamt") else top
        return [("u32", f"a == 0 || ({signed} && a == -1) ? -1 : {top}")], [t]
    if name == "shf":
        left, amount = (
            op.take("l", "r") == "l",
            "MIN(c, 32)" if op.take("clamp", "wrap") == "clamp" else "(c & 31)",
        )
        return [(t, f"((u64)b << 32 | a) {f'<< {amount} >> 32' if left else f'>> {amount}'}")], [t] * 3
    rules = {
        **{key: (t, f"a {sign} b", [t, t]) for key, sign in LOGIC.items()},
        "not": (t, "~a", [t]),
        "cnot": (t, "!a", [t]),
        "neg": (t, "-a", [t]),
        "abs": (t, "a < 0 ? -a : a", [t]),
        "min": (t, "MIN(a, b)", [t, t]),
        "max": (t, "MAX(a, b)", [t, t]),
        "sad": (t, "c + (a < b ? b - a : a - b)", [t, t, t]),
        "div": (t, f"b == 0 ? -1 : {signed} && b == -1 ? -a : a / b", [t, t]),
        "rem": (t, f"b == 0 ? -1 : {signed} && b == -1 ? 0 : a % b", [t, t]),
        "shl": (t, f"b >= {n} ? 0 : a << b", [t, "u32"]),
        "shr": (t, f"a >> MIN(b, {n - 1})" if signed else f"b >= {n} ? 0 : a >> b", [t, "u32"]),
        "popc": ("u32", "__builtin_popcountll(a)", [t]),
        "clz": ("u32", f"a ? __builtin_clzll(a) - {64 - n} : {n}", [t]),
        "brev": (t, f"bit_reverse(a, {n})", [t]),
        "bfe": (t, f"bit_extract(a, b, c, {n}, {signed})", [t, "u8", "u8"]),
        "bfi": (t, "bit_insert(a, b, c, d)", [t, t, "u8", "u8"]),
        "prmt": (t, "permute_bytes((u64)b << 32 | a, c)", [t] * 3),
        "lop3": (t, "lookup_logic(a, b, c, d)", [t] * 4),
    }
    op.require(name in rules)
    result, value, inputs = rules[name]
    return [(result, value)], inputs


def _compare(op, n_results):
    op.flush = bool(op.take("ftz"))
    test, logic = COMPARISONS.get(op.take(*COMPARISONS)), LOGIC.get(op.take(*LOGIC))
    op.require(test)
    values = [f"{sign}({test}) {logic} c" if logic else f"{sign}({test})" for sign in ("", "!")]
    inputs = [op.type] * 2 + ["pred"] * bool(logic)
    if op.name == "set":
        return [(op.types[0], f"({values[0]}) ? {1 if op.types[0][0] == 'f' else -1} : 0")], inputs
    return [("pred", value) for value in values[:n_results]], inputs


def _convert(op):
    op.require(len(op.types) == 2)
    to, source = op.types
    op.flush, saturating, whole = bool(op.take("ftz")), op.take("sat"), TO_INTEGER.get(op.take(*TO_INTEGER))
    op.rounding = ROUNDING.get(op.take(*ROUNDING))
    value = f"__builtin_{whole}(a)" if whole else "a"
    if to[0] == "f":
        value = f"saturate({value})" if saturating else value
    elif source[0] == "f":
        op.require(whole)
        (low, high), nan = (
            _limits(to),
            f"1ull << {bits(to) - 1}" if source == "f64" or bits(to) == 64 else "0",
        )
        value = (
            f"a != a ? ({to})({nan}) : a <= (f64){low} ? ({to}){low} : "
            f"{value} >= (f64)({high} + 1) ? ({to}){high} : ({to}){value}"
        )
    elif saturating:
        value = _clamp("a", to)
    return [(to, value)], [source]


def _move(op, n_results, n_operands):
    raw = op.type if op.type == "pred" else f"u{bits(op.type)}"
    if op.name == "selp":
        return [(raw, "c ? a : b")], [raw, raw, "pred"]
    if op.name == "copysign":
        return [(raw, f"b & low_bits({bits(raw) - 1}) | a & ~low_bits({bits(raw) - 1})")], [raw, raw]
    n = bits(raw) // max(n_results, n_operands)
    if n_results > 1:
        return [(f"u{n}", f"a >> {i * n}") for i in range(n_results)], [raw]
    if n_operands > 1:
        return [(raw, " | ".join(f"(u64){x} << {i * n}" for i, x in enumerate("abcd"[:n_operands])))], [
            f"u{n}"
        ] * n_operands
    return [(raw, "a")], [raw]


def _address(op):
    to, space = op.take("to"), op.take(*SPACES)
    op.require(space)
    window = WINDOW_BASE + (SPACES[space] << 32)
    flat = space in ("global", "const")
    if op.name == "isspacep":
        return [("pred", f"a >> 35 != {WINDOW_BASE >> 35}" if flat else f"a >> 32 == {window >> 32}")], [
            "u64"
        ]
    return [(op.type, "a" if flat else "(u32)a" if to else f"{window}ull + (u32)a")], [op.type]


def _classify(op):
    tests = {
        "finite": "__builtin_isfinite(a)",
        "infinite": "!!__builtin_isinf(a)",
        "number": "a == a",
        "notanumber": "a != a",
        "normal": "__builtin_isnormal(a) || a == 0",
        "subnormal": "__builtin_isfinite(a) && !__builtin_isnormal(a) && a != 0",
    }
    return [("pred", tests[op.take(*tests)])], [op.type]


@functools.cache
def arithmetic(text, n_results, n_operands):
    """Returns (C source, Opcode). The function's registers are the results, then the operands."""
    op = Opcode(text)
    op.require(op.type or op.name == "isspacep")
    if op.name in ("mov", "selp", "copysign"):
        results, inputs = _move(op, n_results, n_operands)
    elif op.name in ("setp", "set"):
        results, inputs = _compare(op, n_results)
    elif op.name in ("cvta", "isspacep"):
        results, inputs = _address(op)
    elif op.name == "activemask":
        results, inputs = [("u32", "mask")], []
    elif op.name in ("cvt", "testp"):
        results, inputs = _convert(op) if op.name == "cvt" else _classify(op)
    elif (
        op.name in ("add", "sub", "addc", "subc", "mul", "mad", "madc", "mul24", "mad24")
        and op.type[0] != "f"
    ):
        results, inputs = _add_or_multiply(op)
    else:
        results, inputs = _float(op) if op.type[0] == "f" else _integer(op)
    op.finish()
    op.require((len(results), len(inputs)) == (n_results + op.carry_out, n_operands + op.carry_in))
    pointers = ", ".join(f"*r{i} = reg[arg[{i}]]" for i in range(len(results) + len(inputs)))
    body = " ".join(
        [op.read(t, name, f"r{len(results) + i}[l]") for i, (t, name) in enumerate(zip(inputs, "abcd"))]
        + [f"r{i}[l] = {op.write(t, value)};" for i, (t, value) in enumerate(results)]
    )
    if op.rounding:
        loop = f"fesetround({op.rounding}); EACH(l, mask) {{ {body} }} fesetround(FE_TONEAREST);"
    else:
        loop = f"EACH_FAST(l, mask, {body})"
    return f"void HANDLER(Reg *reg, const int *arg, u32 mask) {{ u64 {pointers}; {loop} }}", op


@functools.cache
def across_warp(text):
    """Shuffles, votes, matches and reductions. Registers: member mask, result, predicate, a, b, c."""
    op = Opcode(text)
    op.require(op.take("sync"))
    t = op.type
    if op.name == "shfl":
        mode = op.take("up", "down", "bfly", "idx")
        source = {
            "up": "(int)l - by",
            "down": "l + by",
            "bfly": "l ^ by",
            "idx": "(l & same) | (by & ~same)",
        }[mode]
        body = (
            f"int by = b[l] & 31, same = c[l] >> 8 & 31, edge = (l & same) | (c[l] & 31 & ~same), from = {source};"
            f"p[l] = from {'>=' if mode == 'up' else '<='} edge; if (!p[l]) from = l;"
            "d[l] = group & BIT(from) ? a[from] : POISON;"
        )
    elif op.name == "vote":
        value = {"ballot": "yes", "all": "yes == group", "any": "yes != 0", "uni": "yes == group || !yes"}
        body = f"u32 yes = votes & group; d[l] = {value[op.take(*value)]};"
    elif op.name == "match":
        value = "equal" if op.take("any", "all") == "any" else "p[l] ? group : 0"
        body = (
            f"u32 equal = 0; EACH(k, group) equal |= (u32)(({t})a[k] == ({t})a[l]) << k;"
            f"p[l] = equal == group; d[l] = {value};"
        )
    else:
        steps = {
            "add": "x + y",
            "min": "MIN(x, y)",
            "max": "MAX(x, y)",
            **{k: f"x {s} y" for k, s in LOGIC.items()},
        }
        op.require(t[0] != "f")
        body = f"{t} x = a[l]; EACH(k, group & ~BIT(l)) {{ {t} y = a[k]; x = {steps[op.take(*steps)]}; }} d[l] = x;"
    op.finish()
    return (
        "void HANDLER(Reg *reg, const int *arg, u32 mask) {"
        "u64 *a = reg[arg[3]], *b = reg[arg[4]], *c = reg[arg[5]], d[32], p[32] = {0};"
        "u32 votes = 0; EACH(l, mask) votes |= (u32)(a[l] & 1) << l;"
        f"EACH(l, mask) {{ u32 group = reg[arg[0]][l] & mask; {body} }}"
        "EACH(l, mask) reg[arg[1]][l] = d[l], reg[arg[2]][l] = p[l]; }"
    )


def atomic(op, space):
    """Returns (operation, C source of the new value given the old one, a, and the operands b and c)."""
    steps = {
        "add": "a + b",
        "min": "MIN(a, b)",
        "max": "MAX(a, b)",
        "exch": "b",
        "cas": "a == b ? c : a",
        "inc": "a >= b ? 0 : a + 1",
        "dec": "a == 0 || a > b ? b : a - 1",
        **{k: f"a {s} b" for k, s in LOGIC.items()},
    }
    name = op.take(*steps)
    op.require(name)
    op.take("noftz")
    op.flush = space != "shared"
    reads = " ".join(op.read(op.type, x, f"raw_{x}") for x in "abc")
    return (
        name,
        f"u64 HANDLER(u64 raw_a, u64 raw_b, u64 raw_c) {{ {reads} return {op.write(op.type, steps[name])}; }}",
    )
