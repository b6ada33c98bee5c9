"""Runs a shortened copy of a function in Python, to learn from it, without effects outside its arguments."""

from __future__ import annotations

import ast
import contextlib
import operator
import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

STAND_INS = "_looplab_stand_ins"
LONGEST_RANGE = 10**6  # of one that Python would go through in a single expression
GROWING = {ast.Mult: "mul", ast.Pow: "pow", ast.LShift: "lshift"}  # what can make Python's integers huge
CONSUMERS = (sum, min, max, any, all, list, set, tuple, sorted)


class Enough(BaseException):
    """Ends a rehearsal that has used up its budget."""


class StandIns:
    """What a rehearsal calls in place of things that have an effect or may take very long.

    Nothing that other threads share is touched, so output is not redirected and no generator is rewound.
    """

    def __init__(self) -> None:
        self.generators = {np.random: np.random.RandomState(0), random: random.Random(0)}

    def callee(self, function: Any) -> Any:
        if function is print:
            return lambda *_, **__: None
        if any(function is own for own in CONSUMERS):
            return lambda *values, **options: function(*map(self.short, values), **options)
        name = getattr(function, "__name__", "")
        for module, generator in self.generators.items():
            if getattr(module, name, None) is function:
                return getattr(generator, name)
        return function

    def short(self, source: Any) -> Any:
        if isinstance(source, range) and len(source) > LONGEST_RANGE:
            raise Enough
        return source

    def wrapping(self, name: str, left: Any, right: Any) -> Any:
        """An operation in which integers wrap around, as compiled ones do."""
        operation: Callable[[Any, Any], Any] = getattr(operator, name)
        return int(operation(np.int64(left), right)) if type(left) is type(right) is int else operation(left, right)


class Substituting(ast.NodeTransformer):
    def through(self, method: str, *arguments: ast.expr) -> ast.Call:
        return ast.Call(ast.Attribute(ast.Name(STAND_INS), method), list(arguments), [])

    def visit(self, node: Any) -> Any:
        self.generic_visit(node)
        match node:
            case ast.Call():
                node.func = self.through("callee", node.func)
            case ast.comprehension():
                node.iter = self.through("short", node.iter)
            case ast.BinOp(left, op, right) if type(op) in GROWING:
                return self.through("wrapping", ast.Constant(GROWING[type(op)]), left, right)
            case ast.AugAssign(ast.Name() as name, op, right) if type(op) in GROWING:
                return ast.Assign([name], self.through("wrapping", ast.Constant(f"i{GROWING[type(op)]}"), name, right))
        return node


def rehearse(module: ast.Module, scope: dict[str, Any], name: str, arguments: Sequence[Any]) -> None:
    """Run the module in `scope` and call its function `name`. An error in that call only ends it."""
    for function in (node for node in module.body if isinstance(node, ast.FunctionDef) and not node.decorator_list):
        Substituting().visit(function)
    scope[STAND_INS] = StandIns()
    exec(ast.unparse(ast.fix_missing_locations(module)), scope)
    with contextlib.suppress(Exception, Enough), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        scope[name](*arguments)
