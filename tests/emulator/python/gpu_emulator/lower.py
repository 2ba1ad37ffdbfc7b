"""Turns a PTX kernel into a flat list of steps over numbered registers, with calls inlined."""

import re
from collections import ChainMap
from dataclasses import dataclass, field

from . import instructions, native, ptx
from .errors import Unsupported
from .native import SPACES

ORDERING = ("volatile", "relaxed", "acquire", "release", "acq_rel")
HINTS = ("weak", "cta", "gpu", "sys", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt")


class Label:
    targets = ()  # set for the table of an indexed branch


@dataclass(eq=False)
class Step:
    kind: int
    text: str = ""
    source: str | None = None  # of the C handler
    arg: list = field(default_factory=list)
    target: Label | None = None
    fields: dict = field(default_factory=dict)  # further members of Instr


@dataclass
class Symbol:
    space: str
    address: int


def round_up(n, to):
    return -(-n // to) * to


class Program:
    def __init__(self, module, function):
        self.module = module
        self.steps = []  # Steps and Labels
        self.registers = {name: i for i, name in enumerate(native.SPECIAL_REGISTERS)}
        self.constants = {}
        self.local_bytes = self.param_bytes = self.static_bytes = 0
        self.params = []  # (offset, size)
        self.shared = {}  # variable -> (offset, size)
        self.dynamic_symbol = Symbol("shared", self._shared_address(0, 0))
        self.granule = 16  # the smallest access that may reach shared memory
        self.sink, self.carry = self._register("sink"), self._register("carry")
        scope = ChainMap()
        for p in function.params:
            offset = round_up(self.param_bytes, p.align)
            self.params.append((offset, p.size))
            self.param_bytes, scope[p.name] = offset + p.size, Symbol("param", offset)
        self._inline(function, scope, None, ())
        self.steps.append(Step(native.EXIT))

    # Names

    def _register(self, key):
        return self.registers.setdefault(key, len(self.registers))

    def _constant(self, value):
        self.constants[self._register(value)] = value
        return self._register(value)

    @staticmethod
    def _shared_address(index, offset):
        """Array 0 is the dynamic one. Arrays lie far apart but keep their alignment."""
        return ((2 * index + 3) << (native.SHARED_BITS - 1)) + offset % 128

    def _declare(self, v):
        if v.space in ("local", "param"):
            offset = round_up(self.local_bytes, v.align)
            self.local_bytes = offset + v.size
            return Symbol("local", offset)
        if v.space != "shared":
            return Symbol(v.space, self.module.address(v))
        if v.size is None:
            return self.dynamic_symbol
        if v.name not in self.shared:
            self.shared[v.name] = round_up(self.static_bytes, v.align), v.size
            self.static_bytes = sum(self.shared[v.name])
        return Symbol(
            "shared", self._shared_address(1 + list(self.shared).index(v.name), self.shared[v.name][0])
        )

    def _find(self, name, scope):
        """A register number, Symbol or Label."""
        family = name.rstrip("0123456789") + "<>"
        for level in scope.maps:
            if name in level:
                return self._register(level[name]) if isinstance(level[name], tuple) else level[name]
            if family in level:
                return self._register((level[family], name))
        if name in native.SPECIAL_REGISTERS:
            return self.registers[name]
        if name in self.module.variables:
            return self._declare(ptx.variable(self.module.variables[name]))
        raise Unsupported(f"the PTX name {name}")

    def _value(self, text, scope, type=None):
        """The register that holds an operand."""
        if text == "_":
            return self.sink
        if text[0] == "!":
            result = self._register("negated")
            self._compute("not.pred", [result], [self._value(text[1:], scope)], weight=0)
            return result
        number = 32 if text == "WARP_SZ" else ptx.literal(text, type)
        if number is not None:
            return self._constant(number)
        name, _, offset = text.partition("+")
        found = self._find(name.strip(), scope)
        return self._constant(found.address + int(offset or "0", 0)) if isinstance(found, Symbol) else found

    # Functions

    def _inline(self, function, scope, after, callers):
        """Labels may be used before they appear, so declarations are read in a pass of their own."""
        todo, label = [], None
        for brace, name, text in ptx.statements(function.body):
            if brace:
                scope = scope.new_child() if brace == "{" else scope.parents
            elif name:
                label = scope[name] = Label()
                todo.append((label, scope))
            elif text.startswith(".reg"):
                for register in re.sub(r"^(\.\w+\s*)+", "", text).split(","):
                    scope[re.sub(r"<\d+>", "<>", register.strip())] = (object(),)
            elif text.startswith(".branchtargets"):
                label.targets = ptx.parts(text.split(None, 1)[1])
            elif text.startswith("."):
                if not text.startswith(".pragma"):
                    variable = ptx.variable(text)
                    scope[variable.name] = self._declare(variable)
            else:
                todo.append((text, scope))
        for item, scope in todo:
            if isinstance(item, Label):
                self.steps.append(item)
            else:
                self._instruction(item, scope, after, callers)

    def _call(self, operands, scope, callers):
        results = ptx.parts(operands.pop(0)) if operands[0][0] == "(" else []
        name, arguments = operands[0], ptx.parts(operands[1]) if len(operands) > 1 else []
        if name == "__assertfail":
            return self.steps.append(Step(native.TRAP, "assert"))
        if name not in self.module.functions or name in callers:
            raise Unsupported(f"external, indirect or recursive device calls ({name})")
        callee, after = self.module.functions[name], Label()
        bound = {
            p.name: self._find(a, scope) for p, a in zip(callee.results + callee.params, results + arguments)
        }
        self._inline(callee, ChainMap(bound), after, (*callers, name))
        self.steps.append(after)

    # Instructions

    def _instruction(self, text, scope, after, callers):
        negated, guard, opcode, operands = ptx.instruction(text)
        guard = {"guard": self._value(guard, scope), "negate": negated} if guard else {}
        name = opcode.partition(".")[0]
        if name == "call":
            skip = Label()
            if guard:
                self.steps.append(
                    Step(native.BRANCH, text, target=skip, fields={**guard, "negate": not negated})
                )
            self._call(operands, scope, callers)
            return self.steps.append(skip)
        if name == "brx" and not guard:
            test, index = self._register("case"), self._value(operands[0], scope)
            for case, target in enumerate(self._find(operands[1], scope).targets):
                self._compute("setp.eq.u32", [test], [index, self._constant(case)], weight=0)
                self.steps.append(
                    Step(
                        native.BRANCH,
                        text,
                        target=self._find(target, scope),
                        fields={"guard": test, "weight": 0},
                    )
                )
            self.steps.append(Step(native.TRAP))
        elif name == "bra" or (name == "ret" and after):
            self.steps.append(
                Step(native.BRANCH, target=self._find(operands[0], scope) if operands else after)
            )
        elif name in ("ret", "exit", "trap", "membar", "nanosleep", "prefetch") or re.fullmatch(
            r"fence(\.sc|\.acq_rel)?\.\w+", opcode
        ):
            self.steps.append(
                Step({"ret": native.EXIT, "exit": native.EXIT, "trap": native.TRAP}.get(name, native.NOP))
            )
        elif name in ("ld", "ldu", "st", "atom", "red"):
            self._memory(instructions.Opcode(opcode), operands, scope)
        elif name in ("bar", "barrier"):
            self._barrier(instructions.Opcode(opcode), operands, scope)
        elif name in ("shfl", "vote", "match", "redux"):
            results, inputs = ptx.parts(operands[0]) + ["_"], operands[1:-1] + ["0", "0"]
            arg = [self._value(x, scope) for x in (operands[-1], *results[:2], *inputs[:3])]
            self.steps.append(Step(native.WARP, source=instructions.across_warp(opcode), arg=arg))
        else:
            results, inputs = ptx.parts(operands[0]) if operands else [], ptx.parts(",".join(operands[1:]))
            type = instructions.arithmetic(opcode, len(results), len(inputs))[1].type
            self._compute(
                opcode,
                [self._value(x, scope) for x in results],
                [self._value(x, scope, type) for x in inputs],
            )
        self.steps[-1].text = text
        self.steps[-1].fields.update(guard)

    def _compute(self, opcode, results, inputs, **fields):
        source, op = instructions.arithmetic(opcode, len(results), len(inputs))
        arg = results + [self.carry] * op.carry_out + inputs + [self.carry] * op.carry_in
        fields = {"weight": op.weight, "tally": native.COUNTERS.index(op.tally), **fields}
        self.steps.append(Step(native.ALU, source=source, arg=arg, fields=fields))

    def _memory(self, op, operands, scope):
        """Registers: the address, then the values (for an atomic: the old value and two operands)."""
        op.require(op.type)
        space, count = op.take(*SPACES) or "generic", int((op.take("v2", "v4") or "v1")[1])
        size, source = instructions.bits(op.type) // 8, None
        flags = native.SIGNED * (op.type[0] == "s")
        ordered = op.take(*ORDERING)
        while op.take(
            *HINTS, *(m for m in op.modifiers if m.startswith(("L1::", "L2::")) and "hint" not in m)
        ):
            pass
        address = operands.pop(0 if op.name in ("st", "red") else 1)
        values = ptx.parts(",".join(operands))
        if op.name in ("atom", "red"):
            op.require(count == 1)
            kind, values = native.ATOMIC, (["_"] * (op.name == "red") + values + ["0"])[:3]
            operation, source = instructions.atomic(op, space)
            flags |= native.UNORDERED * (operation == "cas")
            flags |= native.CAS_LOOP * (operation not in ("cas", "exch") and (size != 4 or op.type[0] == "f"))
        else:
            op.require(len(values) == count)
            kind = native.STORE if op.name == "st" else native.LOAD
            flags |= native.UNORDERED * bool(ordered)
        op.finish()
        base, _, offset = (x.strip() for x in address.strip("[]").partition("+"))
        symbol = None if base[0].isdigit() else self._find(base, scope)
        if isinstance(symbol, Symbol):
            space = symbol.space  # the parameters of a device function live in local memory
            flags |= native.UNIFORM * (space == "param")
        if space in ("shared", "generic"):
            self.granule = min(self.granule, size * count)
        arg = [self._value(base, scope), *(self._value(x, scope, op.type) for x in values)]
        self.steps.append(
            Step(
                kind,
                source=source,
                arg=arg,
                fields={
                    "space": SPACES[space],
                    "size": size,
                    "count": count,
                    "flags": flags,
                    "offset": int(offset or "0", 0),
                },
            )
        )

    def _barrier(self, op, operands, scope):
        """Registers: the result and the vote of a reduction, or the member mask of __syncwarp."""
        op.take("cta")
        flags = native.ANY_SITE * (op.name == "barrier" and not op.take("aligned"))
        if op.take("warp") and op.take("sync"):
            kind, flags, arg = native.WARP, native.ANY_SITE, [self._value(operands[0], scope)]
        elif op.take("red"):
            op.require(len(operands) == 3 and operands[1] == "0")
            flags = {"popc": native.COUNT_VOTES, "and": native.ALL_VOTES, "or": native.ANY_VOTES}[
                op.take("popc", "and", "or")
            ]
            kind, arg = native.BARRIER, [self._value(operands[0], scope), self._value(operands[2], scope)]
        else:
            op.require(op.take("sync") and operands == ["0"])
            kind, arg = native.BARRIER, []
        op.finish()
        self.steps.append(Step(kind, arg=arg, fields={"flags": flags}))
