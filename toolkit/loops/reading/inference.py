"""Asks numba for the type of each variable at each use, without compiling to machine code."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

from numba import types
from numba.extending import intrinsic

from toolkit.loops.runtime.internals import infer_types

Position = tuple[int, int]
PROBE = "_looplab_probe"


def position(node: ast.expr) -> Position:
    return node.lineno, node.col_offset


def bound_names(tree: ast.AST) -> list[str]:
    """Every name that is assigned under this node, once for each assignment."""
    return [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def infer(tree: ast.FunctionDef, scope: Mapping[str, Any], argument_types: Sequence[Any], **options: Any) -> None:
    """Run numba's type inference; raises numba's error for a function that it cannot compile."""
    namespace = dict(scope)
    exec(compile(ast.fix_missing_locations(ast.Module([tree], [])), f"<{tree.name}>", "exec"), namespace)
    infer_types(namespace[tree.name], argument_types, **options)


def variable_types(
    tree: ast.FunctionDef, scope: Mapping[str, Any], argument_types: Sequence[Any], everywhere: bool, **options: Any
) -> dict[Position, Any]:
    """The type of each local variable where it is read: in loops, or `everywhere`."""
    local = {
        *bound_names(tree),
        *(parameter.arg for parameter in ast.walk(tree.args) if isinstance(parameter, ast.arg)),
    }
    labels: list[Position] = []
    found: dict[Position, Any] = {}

    @intrinsic(prefer_literal=True)
    def probe(typing: Any, label: Any, value: Any) -> Any:
        found[labels[label.literal_value]] = types.unliteral(value)  # called again as a type widens; the last stands
        return value(label, value), None

    def probed(node: ast.Name) -> ast.Call:
        labels.append(position(node))
        return ast.Call(ast.Name(PROBE, ast.Load()), [ast.Constant(len(labels) - 1), ast.Name(node.id, ast.Load())], [])

    class Probing(ast.NodeTransformer):
        depth = int(everywhere)

        def visit(self, node: Any) -> Any:
            if isinstance(node, ast.Lambda | ast.ListComp | ast.FunctionDef):
                return node
            if self.depth and isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in local:
                return probed(node)
            if self.depth and isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                return [ast.Expr(probed(node.target)), self.generic_visit(node)]
            self.depth += isinstance(node, ast.For)
            self.generic_visit(node)
            self.depth -= isinstance(node, ast.For)
            return node

    marked = copy.deepcopy(tree)
    Probing().generic_visit(marked)
    infer(marked, {**scope, PROBE: probe}, argument_types, **options)
    return found


def short_error(error: Exception, lines: Mapping[int, str]) -> str:
    """The gist of one of numba's long messages, with the user's line where it names one."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    gist = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
    ends = ("There are", "During:", "File ", "Known signatures")
    gist = gist[: next((n for n, line in enumerate(gist) if n and line.startswith(ends)), 4)][:4]
    numbers = [int(number) for number in re.findall(r'File "<\w+>", line (\d+)', text)]
    place = next((f"Line {number}, `{lines[number]}`: " for number in numbers if number in lines), "")
    return place + " ".join(gist)
