"""Rewrites a kernel's syntax tree into what CuPy's transpiler handles correctly.

Fields, elements, operators and assignments become calls, which the bridge gives their meaning.
"""

import ast
import copy
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any


def _call(name: str, *arguments: Any) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Name(f"__{name}"), nodes, [])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, local_names: tuple[str, ...]) -> None:
        self._local_names, self._n_temporaries = local_names, 0

    def _renamed(self, name: str) -> str:
        if re.search(r"in\d", name):
            raise SyntaxError(f"CuPy takes part of the name {name} for an operand; choose another")
        return name + "_" if name in self._local_names else name  # it may be a keyword of C++

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self._renamed(node.id))

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(self._renamed(node.arg))

    def visit_Attribute(self, node: ast.Attribute) -> ast.Call:
        self._renamed(node.attr)
        return _call("load", _call("field", self.visit(node.value), node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> ast.Call:
        if not isinstance(node.slice, ast.Slice):
            return _call("load", _call("element", self.visit(node.value), self.visit(node.slice)))
        if node.slice.lower is None or node.slice.upper or node.slice.step:
            raise SyntaxError("The only slice that kernels have is buffer[start:]")
        return _call("rest", self.visit(node.value), self.visit(node.slice.lower))

    def visit_BinOp(self, node: ast.BinOp) -> ast.Call:
        return _call("operate", node.op, self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.Call:
        if len(node.ops) > 1:
            raise SyntaxError("Kernels cannot chain comparisons")
        return _call("operate", node.ops[0], self.visit(node.left), self.visit(node.comparators[0]))

    def visit_IfExp(self, node: ast.IfExp) -> ast.Call:
        return _call("choose", *map(self.visit, (node.test, node.body, node.orelse)))

    def _assign(self, target: ast.expr, value: ast.expr) -> ast.stmt:
        if isinstance(target, ast.Name):
            name = self._renamed(target.id)
            return ast.Assign([ast.Name(name)], _call("same_type", name, value))
        return ast.Expr(_call("store", self.visit(target).args[0], value))

    def visit_Assign(self, node: ast.Assign) -> Any:
        (target,) = node.targets
        if not (isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)):
            return self._assign(target, self.visit(node.value))
        saves, stores = [], []
        for each, value in zip(target.elts, map(self.visit, node.value.elts), strict=True):
            if not isinstance(value, ast.Constant):
                self._n_temporaries += 1
                name = f"temporary_{self._n_temporaries}"
                saves.append(ast.Assign([ast.Name(name)], value))
                value = ast.Name(name)
            stores.append(self._assign(each, value))
        return [*saves, *stores]

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        current = copy.deepcopy(node.target)
        return self._assign(node.target, self.visit(ast.BinOp(current, node.op, node.value)))

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for each in result if isinstance(result, list) else [result]:
            ast.copy_location(each, node)  # so that an error shows the line
        return result


def rewrite_ast(function: Callable[..., Any]) -> tuple[ast.FunctionDef, str]:
    """The function's new tree, and its source for error messages."""
    source = textwrap.dedent(inspect.getsource(function.__code__))
    tree = ast.parse(source).body[0]
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list, tree.returns = [], None
    return ast.fix_missing_locations(_Rewriter(function.__code__.co_varnames).visit(tree)), source
