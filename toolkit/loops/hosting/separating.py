"""Splits a statement into simpler ones with the same meaning, so that its array arithmetic stands apart from its calls.

`y = np.sort(a * b) + 1` becomes `t1 = a * b`, `t2 = np.sort(t1)` and `y = t2 + 1`. The first and the last can then be
compiled. Everything is still evaluated in Python's order.
"""

from __future__ import annotations

import ast
import builtins
import copy
import itertools
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from toolkit.loops.reading.numpy_functions import is_product, is_readable
from toolkit.loops.reading.purity import Purity

TEMPORARY = "_looplab_t"
OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call)


class Separator:
    """`stable` names the variables that no call can change, and `local` all of the function's own."""

    def __init__(self, namespace: Mapping[str, Any], local: Collection[str], stable: Collection[str]) -> None:
        self.purity, self.stable = Purity({}, {**vars(builtins), **namespace}, local), stable
        self.numbers = itertools.count(1)

    def named(self, value: ast.expr, out: list[ast.stmt], at: ast.AST) -> ast.Name:
        """A new variable for a value, whose assignment is added to `out`."""
        name = f"{TEMPORARY}{next(self.numbers)}"
        out.append(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), at))
        return ast.Name(name, ast.Load())

    def pieces(self, statement: ast.stmt) -> list[ast.stmt]:
        node, out = copy.deepcopy(statement), list[ast.stmt]()
        match node:
            case ast.Assign([ast.Name() | ast.Tuple() | ast.Subscript() as target], value) if not is_field(target):
                node.value = self.separated(value, out, node, alone=not isinstance(target, ast.Subscript))
            case ast.Expr(value):
                node.value = self.separated(value, out, node, alone=True)
            case ast.AugAssign(target, _, value) if self.is_stable(target) or not self.may_change_target(node):
                node.value = self.separated(value, out, node)
                node.value = self.computed(node.value, out, node) if is_field(target) else node.value
            case ast.Assign(_, value):
                node.value = self.computed(self.separated(value, out, node), out, node)
        return [*out, node]

    def computed(self, value: ast.expr, out: list[ast.stmt], at: ast.stmt) -> ast.expr:
        """A variable in place of a value, if that takes any arithmetic."""
        computes = any(isinstance(part, OPERATIONS) for part in ast.walk(value))
        return self.named(value, out, at) if computes and isinstance(value, (*OPERATIONS, ast.Subscript)) else value

    def separated(self, node: Any, out: list[ast.stmt], at: ast.stmt, alone: bool = False) -> ast.expr:
        """What is left of an expression once its calls are in `out`. One that stands `alone` stays where it is."""
        places = operands_of(node)
        if not places:
            return self.named(node, out, at) if not alone and self.has_effects(node) else node
        apart, operands, befores = self.stands_apart(node), [], [list[ast.stmt]() for _ in places]
        for place, before in zip(places, befores, strict=True):
            operand = self.separated(value_at(place), before, at)
            operands.append(self.computed(operand, before, at) if apart else operand)
        for number, ((holder, field, index), operand) in enumerate(zip(places, operands, strict=True)):
            out += befores[number]
            if any(befores[number + 1 :]) and not self.is_stable(operand):  # it must come before those
                operand = self.named(operand, out, at)
            if index is None:
                setattr(holder, field, operand)
            else:
                getattr(holder, field)[index] = operand
        return self.named(node, out, at) if apart and not alone else node

    def stands_apart(self, node: ast.expr) -> bool:
        """Whether it is a product that the BLAS may compute, or a call that may not be read."""
        function = self.purity.called(node.func) if isinstance(node, ast.Call) else None
        if is_product(node, function):
            return True
        if not isinstance(node, ast.Call) or function in (len, min, max, pow, round, complex):
            return False
        return not is_readable(node, function) or self.has_effects(node, deep=False)

    def has_effects(self, node: ast.AST, deep: bool = True) -> bool:
        calls = [part for part in (ast.walk(node) if deep else [node]) if isinstance(part, ast.Call)]
        return not all(map(self.purity.is_pure, calls))

    def may_change_target(self, node: ast.AugAssign) -> bool:
        """Python reads the target of a `+=` first. A method that is not read may be the user's, whatever its name."""
        calls = [part for part in ast.walk(node) if isinstance(part, ast.Call) and not self.purity.called(part.func)]
        return self.has_effects(node) or any(self.stands_apart(call) and not is_product(call, None) for call in calls)

    def is_stable(self, node: ast.expr) -> bool:
        """Whether it has the same value before a call and after it."""
        if isinstance(node, ast.Name) and (node.id in self.stable or node.id.startswith(TEMPORARY)):
            return True
        known = self.purity.called(node)
        return isinstance(node, ast.Constant) or isinstance(known, ModuleType) or callable(known)


Place = tuple[ast.AST, str, int | None]  # a node, one of its fields, and the position in that field if it is a list


def operands_of(node: ast.expr) -> list[Place]:
    """The parts of an expression that are always evaluated, in their order; none if it cannot be taken apart."""
    if any(isinstance(part, ast.Starred) for part in ast.iter_child_nodes(node)):
        return []
    match node:
        case ast.BinOp():
            return [(node, "left", None), (node, "right", None)]
        case ast.UnaryOp():
            return [(node, "operand", None)]
        case ast.Compare(_, [_]):
            return [(node, "left", None), (node, "comparators", 0)]
        case ast.Attribute():
            return [(node, "value", None)]
        case ast.Subscript(_, index) if not any(isinstance(part, ast.Call) for part in ast.walk(index)):
            return [(node, "value", None)]
        case ast.Tuple(members) | ast.List(members):
            return [(node, "elts", place) for place in range(len(members))]
        case ast.Call(function, arguments, keywords) if all(keyword.arg for keyword in keywords):
            owner: Place = (function, "value", None) if isinstance(function, ast.Attribute) else (node, "func", None)
            given: list[Place] = [(node, "args", place) for place in range(len(arguments))]
            return [owner, *given, *((keyword, "value", None) for keyword in keywords)]
    return []


def value_at(place: Place) -> ast.expr:
    holder, field, index = place
    return getattr(holder, field) if index is None else getattr(holder, field)[index]


def is_field(target: ast.expr) -> bool:
    """Whether it is an attribute, or an item with a string for its key. Only Python can assign to those."""
    key = getattr(getattr(target, "slice", None), "value", None)
    return isinstance(target, ast.Attribute) or isinstance(key, str)
