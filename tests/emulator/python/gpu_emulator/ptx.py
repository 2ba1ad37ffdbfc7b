"""Splits PTX text into functions, variables and statements."""

import math
import re
import struct
from typing import NamedTuple

from .errors import Unsupported

_NOISE = re.compile(r"//[^\n]*|/\*.*?\*/|^[ \t]*\.(?:loc|file)\s[^\n]*", re.S | re.M)
_FUNCTION = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)([{;])")
_GLOBAL = re.compile(
    r"^(?:\.(?:visible|extern|weak|common) +)*\.(?:global|const|shared)\s[^=;]*?([\w$]+)\s*(?:[\[=][^;]*)?;",
    re.M,
)
_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+)\s*:|([^;]+);)")
_INSTRUCTION = re.compile(r"(?:@(!?)([%\w$]+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")


class Function(NamedTuple):
    is_kernel: bool
    results: list
    params: list
    directives: str
    body: str


class Variable(NamedTuple):
    name: str
    space: str
    type: str
    align: int
    size: int | None  # None for an array of unknown length: dynamic shared memory
    values: list


def variable(text):
    declaration, _, values = text.rstrip(";").partition("=")
    space = re.search(r"\.(global|const|shared|local|param)\b", declaration)
    element = re.search(r"\.([busf](?:8|16|32|64))\b", declaration)
    name = re.search(r"([%\w$]+)\s*((?:\[\d*\])*)\s*$", declaration)
    if not (space and element and name) or re.search(r"\.(v\d|attribute)\b", declaration):
        raise Unsupported(f"the PTX declaration {declaration.strip()}")
    width, values = int(element[1][1:]) // 8, re.findall(r"[^\s{},]+", values)
    align = None if ".ptr" in declaration else re.search(r"\.align\s+(\d+)", declaration)
    lengths = [int(n) if n else len(values) for n in re.findall(r"\[(\d*)\]", name[2])]
    return Variable(
        name[1],
        space[1],
        element[1],
        int(align[1]) if align else width,
        width * math.prod(lengths) or None,
        values,
    )


def literal(text, type):
    """The bits of a number used as a value of `type`, or None if the text is not a number."""
    if not re.match(r"-?\d", text):
        return None
    if re.fullmatch(r"0[fFdD][0-9a-fA-F]+", text):
        written, raw = "f32" if text[1] in "fF" else "f64", int(text[2:], 16)
        if type not in ("f32", "f64") or type == written:
            return raw
        value = struct.unpack(">f" if written == "f32" else ">d", bytes.fromhex(text[2:]))[0]
    elif "." in text:
        value = float(text)
    else:
        text = text.rstrip("U")
        return int(text, 8 if re.fullmatch(r"-?0\d+", text) else 0) % 2**64
    return int.from_bytes(struct.pack("<f" if type == "f32" else "<d", value), "little")


def module(text):
    """Returns ({name: Function}, {name: text of a module-level variable})."""
    text = _NOISE.sub("", text)
    functions, outside, position = {}, [], 0
    while match := _FUNCTION.search(text, position):
        outside.append(text[position : match.start()])
        position = match.end()
        if match[6] == ";":
            continue
        depth = 1
        for brace in re.compile("[{}]").finditer(text, position):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                break
        results, params = (
            [variable(p) for p in (group or "").split(",") if p.strip()] for group in match.group(2, 4)
        )
        functions[match[3]] = Function(
            match[1] == "entry", results, params, match[5], text[position : brace.start()]
        )
        position = brace.end()
    return functions, {m[1]: m[0] for m in _GLOBAL.finditer("\n".join([*outside, text[position:]]))}


def statements(body):
    """Yields (brace, label, statement), of which exactly one is set."""
    for match in _STATEMENT.finditer(body.rstrip()):
        yield match[1], match[2], match[3] and " ".join(match[3].split())


def instruction(text):
    """Returns (guard is negated, guard, opcode, operands)."""
    negated, guard, opcode, rest = _INSTRUCTION.fullmatch(text).groups()
    return bool(negated), guard, opcode, [operand.strip() for operand in _OPERAND.findall(rest)]


def parts(operand):
    """The members of `{a, b}`, `(a, b)` or `a|b`."""
    return re.findall(r"[^\s,|{}()]+", operand)
