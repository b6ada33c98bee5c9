"""Reads one `for` statement of the user's function into a tree."""

from __future__ import annotations

import ast
import builtins
import contextlib
import dis
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba import types

from toolkit.loops.reading import expressions as build
from toolkit.loops.reading.expressions import Unsupported, as_index, held_as, kind_of, unified
from toolkit.loops.reading.inference import Position, bound_names, position
from toolkit.loops.reading.inlining import inline
from toolkit.loops.reading.scopes import Scope, View
from toolkit.loops.runtime.linking import type_names
from toolkit.loops.runtime.lowering import COMPARISONS, SYMBOLS
from toolkit.loops.tree import (
    Affine,
    Assign,
    Body,
    Expr,
    If,
    Load,
    Loop,
    Names,
    Op,
    Refusal,
    Statement,
    Store,
    Var,
    cast,
)

REMEDIES = {
    ast.Break: "`break` makes the loop's length depend on the data",
    ast.While: "a `while` loop has no known length; write it as a `for` over a range",
    ast.Return: "`return` makes the loop's length depend on the data",
    ast.Raise: "a loop that can raise keeps its order; test before the loop",
    ast.Assert: "a loop that can raise keeps its order; test before the loop",
    ast.Slice: "slices of arrays are not scheduled; write a loop over their elements",
}


class Reader:
    """After `read`, `inputs` holds the nest's parameters with their types, and `prelude` what to compute before it."""

    def __init__(
        self, namespace: Mapping[str, Any], helpers: Mapping[str, ast.FunctionDef], names: Names, raises: bool
    ) -> None:
        self.namespace, self.helpers, self.names, self.raises = namespace, helpers, names, raises
        self.inputs: dict[str, str] = {}
        self.prelude: dict[str, str] = {}
        self.loops: list[str] = []
        self.calling: list[str] = []
        self.out: list[Statement] = []

    def read(self, node: ast.For, variable_types: Mapping[Position, Any], live: set[str]) -> Loop:
        """`live` names the variables that the code after the loop, or its next round, reads."""
        self.scope, self.live, self.line = Scope(node, variable_types), live, node.lineno
        try:
            (loop,) = sealed(self.block([node]))
        except Unsupported as error:
            raise Refusal(self.line, str(error)) from None
        assert isinstance(loop, Loop)
        return loop

    @contextlib.contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, bindings, self.out = self.out, dict(self.scope.bindings), []
        yield self.out
        self.out, self.scope.bindings = outer, bindings

    def block(self, nodes: Sequence[ast.stmt]) -> Body:
        with self.nested() as out:
            self.statements(nodes)
        return tuple(out)

    def statements(self, nodes: Sequence[ast.stmt]) -> None:
        for number, node in enumerate(nodes):
            self.line = self.line if self.calling else node.lineno
            if isinstance(node, ast.If) and any(map(leaves, node.body + node.orelse)):
                # What follows an `if` that may continue or return belongs to each branch that does neither.
                rest = list(nodes[number + 1 :])
                self.branches(node.test, node.body + rest, node.orelse + rest)
                return
            if isinstance(node, ast.Continue):
                return
            if isinstance(node, ast.Return) and self.calling and len(self.loops) == self.scope.depth:
                self.scope.returns.append((self.out, None if node.value is None else self.values(node.value)))
                return
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.For(orelse=[]):
                self.loop(node)
            case ast.If(test, body, orelse):
                self.branches(test, body, orelse)
            case ast.Assign(targets, value):
                given = self.values(value)
                if len(targets) > 1 or isinstance(given, list):
                    given = [self.kept(part) for part in given] if isinstance(given, list) else self.kept(given)
                for target in targets:
                    self.assign(target, given)
            case ast.AugAssign(target, op, value):
                self.assign(target, self.binary(SYMBOLS.get(type(op), "@"), self.scalar(target), self.scalar(value)))
            case ast.Expr(ast.Call(ast.Name(name), arguments, [])) if name in self.helpers:
                inline(self, name, arguments, stores=True)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                raise unsupported(node)

    def loop(self, node: ast.For) -> None:
        line, source, target, element = self.line, node.iter, node.target, None
        function = self.outside(source.func) if isinstance(source, ast.Call) and not source.keywords else None
        if isinstance(source, ast.Call) and function in (range, numba.prange):
            given = [as_index(self.scalar(argument)) for argument in source.args]
            start, stop, step = [Affine(), *given, Affine((), 1)] if len(given) == 1 else [*given, Affine((), 1)][:3]
        else:  # `for x in array` or `for i, x in enumerate(array)`
            element = target
            if function is enumerate and isinstance(source, ast.Call) and isinstance(target, ast.Tuple):
                (target, element), source = target.elts, source.args[0] if len(source.args) == 1 else source
            view = self.view(source)
            start, stop, step = Affine(), self.length(view, 0), Affine((), 1)
        if not isinstance(start, Affine) or not isinstance(stop, Affine) or not isinstance(target, ast.Name):
            raise Unsupported("this loop's bounds depend on the data, or on other loops in a way that is not linear")
        if not isinstance(step, Affine) or step.terms or not step.offset:
            raise Unsupported("a loop's step must be a constant")
        counted = element is not target
        name = target.id if counted else f"{target.id}_index"
        if self.calling or name in self.loops or not counted or name in self.scope.variables or name in self.live:
            name = self.names.fresh(self.scope.prefix + name)
        index, length = Affine.of(name), (stop - start) * (1 if step.offset > 0 else -1)
        if step.offset != 1 or (start.names & set(self.loops) and not length.names & set(self.loops)):
            count = self.binary("//", length + (abs(step.offset) - 1), Affine((), abs(step.offset)))
            index, start, stop = start + index * step.offset, Affine(), length if abs(step.offset) == 1 else count
            if not isinstance(stop, Affine):
                raise Unsupported("a loop with a step cannot also have bounds that depend on another loop")
        if counted and target.id in bound_names(ast.Module(node.body, [])):
            raise Unsupported(f"the loop's variable {target.id} is assigned inside it; use another name")
        self.loops.append(name)
        with self.nested() as body:
            if counted:
                self.scope.bindings[target.id] = index
            if element is not None:
                self.assign(element, self.indexed(view, [index]))
            self.statements(node.body)
        self.loops.pop()
        self.scope.bindings.pop(target.id, None)
        if counted:
            self.scope.counters.add(target.id)
            self.keep_apart(target.id)
        self.out.append(Loop(name, start, stop, tuple(body), line))

    def keep_apart(self, name: str) -> None:
        if name in self.scope.counters and name in self.scope.variables:
            raise Unsupported(f"{name} is both a loop's variable and an ordinary one; use another name")

    def branches(self, test: ast.expr, yes: Sequence[ast.stmt], no: Sequence[ast.stmt]) -> None:
        line, condition, arms = self.line, cast(self.scalar(test), "bool"), list[Any]()
        self.scope.pruned |= build.is_constant(condition)
        for nodes in (yes, no):
            with self.nested() as out:
                self.statements(nodes)
            arms.append(out)
        self.out.append(If(condition, arms[0], arms[1], line))  # the arms stay open lists until `sealed`

    def assign(self, target: ast.expr, value: Any) -> None:
        scope = self.scope
        if isinstance(target, ast.Tuple) and isinstance(value, list) and len(value) == len(target.elts):
            for part, given in zip(target.elts, value, strict=True):
                self.assign(part, given)
        elif isinstance(target, ast.Subscript) and isinstance(value, Expr):
            cell = self.scalar(target)
            assert isinstance(cell, Load)
            self.out.append(Store(cell, cast(value, cell.kind), self.line))
        elif not isinstance(target, ast.Name) or isinstance(value, list):
            raise Unsupported("only numbers can be assigned in a scheduled loop")
        elif isinstance(value, View | Affine) and self.is_alias(target.id, value):
            scope.bindings[target.id] = value
        elif isinstance(value, View):
            raise Unsupported(f"the array {target.id} is exchanged for another inside the loop")
        else:
            variable = self.variable(target.id, value.kind)
            self.out.append(Assign(variable.name, cast(value, variable.kind), self.line))

    def is_alias(self, name: str, value: View | Affine) -> bool:
        """Whether a name can simply stand for its value. Its uses outside this block are then refused."""
        once = self.scope.assignments[name] == 1 and name not in self.scope.variables
        plain = isinstance(value, View) or self.kinds_read(name) <= {"int64"}
        return once and plain and (bool(self.calling) or name not in self.live)

    def kinds_read(self, name: str) -> set[str]:
        uses = [n for n in ast.walk(self.scope.region) if isinstance(n, ast.Name) and n.id == name]
        return {kind_of(self.scope.types[position(use)]) for use in uses if position(use) in self.scope.types}

    def variable(self, name: str, kind: str) -> Var:
        """numba may give a variable another type at each use; here it has one that holds them all."""
        if name not in self.scope.variables:
            kinds = self.kinds_read(name) or {kind}
            common = unified(sorted(kinds))
            if len(kinds) > 1 and kinds & {"int64", "uint64"} - {common}:
                raise Unsupported(f"{name} is an integer in one place and a {common} in another; use two names")
            own = self.names.fresh(self.scope.prefix + name) if self.calling else name
            self.scope.variables[name] = Var(common, own)
            self.keep_apart(name)
        return self.scope.variables[name]

    def kept(self, value: Any) -> Any:
        """A value that later assignments cannot change."""
        if isinstance(value, View | Affine):
            return value
        variable = Var(value.kind, self.names.fresh("value"))
        self.out.append(Assign(variable.name, value, self.line))
        return variable

    def given(self, text: str, given_type: Any) -> Any:
        """Something that the nest does not change, and takes as a parameter."""
        name = text
        if not text.isidentifier():
            known = {source: name for name, source in self.prelude.items()}
            name = known.get(text) or self.names.fresh(f"fixed_{len(self.prelude)}")
            self.prelude[name] = text
        if isinstance(given_type, types.Array) and given_type.ndim and given_type.aligned:
            kind_of(given_type.dtype)
            self.inputs[name] = type_names([given_type])[0]
            return View(name, given_type, (None,) * given_type.ndim)
        kind = kind_of(given_type)
        self.inputs[name] = "int64" if "int" in kind else kind
        return held_as(Affine.of(name), kind) if "int" in kind else Var(kind, name)

    def outside(self, node: ast.expr) -> Any:
        """The value of a global or of a module's attribute; None for anything else."""
        if isinstance(node, ast.Name) and position(node) not in self.scope.types:
            return self.namespace.get(node.id, getattr(builtins, node.id, None))
        owner = self.outside(node.value) if isinstance(node, ast.Attribute) else None
        return getattr(owner, getattr(node, "attr", ""), None) if isinstance(owner, ModuleType) else None

    def values(self, node: ast.expr) -> Any:
        return [self.value(part) for part in node.elts] if isinstance(node, ast.Tuple) else self.value(node)

    def scalar(self, node: ast.expr) -> Expr:
        value = self.value(node)
        if not isinstance(value, Expr):
            raise Unsupported("arithmetic on whole arrays is not scheduled; write a loop over their elements")
        return value

    def view(self, node: ast.expr) -> View:
        value = self.value(node)
        if not isinstance(value, View):
            raise Unsupported(f"`{ast.unparse(node)}` is not an array")
        return value

    def length(self, view: View, axis: int) -> Affine:
        open_axes = [number for number, index in enumerate(view.indices) if index is None]
        return Affine.of(f"{view.array}.shape[{open_axes[axis]}]")

    def indexed(self, view: View, given: Sequence[Expr | None]) -> View | Load:
        indices, open_axes = list(view.indices), [n for n, index in enumerate(view.indices) if index is None]
        if len(given) > len(open_axes):
            raise Unsupported("an array has too many indices")
        for axis, index in zip(open_axes, given, strict=False):
            from_end = isinstance(index, Affine) and not index.terms and index.offset < 0
            indices[axis] = Affine.of(f"{view.array}.shape[{axis}]") + index.offset if from_end else index  # type: ignore
        if None in indices:
            return View(view.array, view.type, tuple(index and self.kept(index) for index in indices))
        return Load(kind_of(view.type.dtype), view.array, tuple(filter(None, indices)))

    def name(self, node: ast.Name) -> Any:
        scope, seen = self.scope, self.scope.types.get(position(node))
        if node.id in scope.bindings:
            bound = scope.bindings[node.id]
            return held_as(bound, kind_of(seen)) if isinstance(bound, Affine) and seen is not None else bound
        if seen is None:
            raise Unsupported(f"the type of {node.id} is not known")
        if node.id not in scope.assignments:
            return self.given(node.id, seen)
        if isinstance(seen, types.Array):
            raise Unsupported(f"the array {node.id} is exchanged for another inside the loop")
        return cast(self.variable(node.id, kind_of(seen)), kind_of(seen))

    def value(self, node: ast.expr) -> Any:
        outside = self.outside(node)
        if isinstance(outside, np.ndarray):
            return self.given(ast.unparse(node), numba.typeof(outside))
        if outside is not None:
            return build.constant(outside)
        if isinstance(node, ast.BinOp | ast.UnaryOp) and not any(isinstance(n, ast.Name) for n in ast.walk(node)):
            # Python folds literals before numba sees them, by its own rules: 2**-1 is 0.5.
            code = compile(ast.unparse(node), "", "eval")
            if not any("BINARY" in step.opname for step in dis.get_instructions(code)):
                return build.constant(eval(code))
        match node:
            case ast.Constant(number):
                return build.constant(number)
            case ast.Name():
                return self.name(node)
            case ast.Subscript(ast.Name() as owner) | ast.Attribute(ast.Name() as owner) if self.is_tuple(owner):
                return self.member(node, owner)
            case ast.Subscript(ast.Attribute(array, "shape"), axis):
                index = self.scalar(axis)
                if isinstance(index, Affine) and not index.terms:
                    return self.length(self.view(array), index.offset)
            case ast.Attribute(array, "size"):
                view = self.view(array)
                lengths: list[Expr] = [self.length(view, axis) for axis in range(view.indices.count(None))]
                return reduce(lambda a, b: self.binary("*", a, b), lengths)
            case ast.Subscript(array, index):
                view, parts = self.view(array), index.elts if isinstance(index, ast.Tuple) else [index]
                return self.indexed(view, [None if ast.unparse(p) == ":" else as_index(self.scalar(p)) for p in parts])
            case ast.BinOp(left, op, right):
                return self.binary(SYMBOLS.get(type(op), "@"), self.scalar(left), self.scalar(right))
            case ast.UnaryOp(op, operand):
                return build.unary(op, self.scalar(operand))
            case ast.Compare(left, [op], [right]) if type(op) in COMPARISONS:
                return build.binary(COMPARISONS[type(op)], self.scalar(left), self.scalar(right))
            case ast.Compare(left, [op, *ops], [middle, *rest]) if ops:
                return self.value(
                    ast.BoolOp(ast.And(), [ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest)])
                )
            case ast.BoolOp(op, [first, *rest]):
                test, other = self.scalar(first), ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
                return self.choice(test, *((other, test) if isinstance(op, ast.And) else (test, other)))
            case ast.IfExp(test, yes, no):
                return self.choice(self.scalar(test), yes, no)
            case ast.Call(ast.Attribute(ast.Attribute(array, "dtype"), "type"), [number], []):
                return cast(self.scalar(number), kind_of(self.view(array).type.dtype))
            case ast.Call(ast.Name(name), arguments, []) if name in self.helpers:
                return inline(self, name, arguments, stores=False)
            case ast.Call(function, arguments, []) if callable(called := self.outside(function)):
                return self.length(self.view(arguments[0]), 0) if called is len else self.call(called, arguments)
        raise unsupported(node)

    def is_tuple(self, node: ast.Name) -> bool:
        return isinstance(self.scope.types.get(position(node)), types.BaseTuple) or isinstance(
            self.outside(node), tuple
        )

    def member(self, node: Any, owner: ast.Name) -> Any:
        whole = self.scope.types.get(position(owner)) or numba.typeof(self.outside(owner))
        key = getattr(node, "attr", None) or getattr(node.slice, "value", None)
        if not isinstance(key, int | str) or owner.id in self.scope.assignments:
            raise Unsupported("a tuple can be read only at a constant place, and not made inside the loop")
        return self.given(ast.unparse(node), whole[whole.fields.index(key) if isinstance(key, str) else key])

    def binary(self, op: str, left: Expr, right: Expr) -> Expr:
        if op not in build.OPERATORS:
            raise Unsupported(f"`{op}` is not scheduled; write its loops out")
        self.refuse_raising(op, right)
        return self.hoisted(build.binary(op, left, right))

    def call(self, function: Any, arguments: Sequence[ast.expr]) -> Expr:
        values = [self.scalar(argument) for argument in arguments]
        if function in (pow, math.pow):
            self.refuse_raising("**", values[-1])
        return self.hoisted(build.call(function, values))

    def refuse_raising(self, op: str, right: Expr) -> None:
        if self.raises and op in ("/", "//", "%", "**") and not is_safe_divisor(right, op):
            raise Unsupported("a division by zero would raise here; use error_model='numpy'")

    def hoisted(self, expr: Expr) -> Expr:
        """Integer arithmetic on what the nest does not change is done before it, which keeps indices affine."""
        if not isinstance(expr, Op) or expr.kind != "int64" or expr.op not in ("*", "//", "%", "min", "max"):
            return expr
        a, b = expr.operands
        if not isinstance(a, Affine) or not isinstance(b, Affine) or (a.names | b.names) & set(self.loops):
            return expr
        return self.given(f"{expr.op}({a}, {b})" if expr.op.isalpha() else f"({a}) {expr.op} ({b})", types.int64)

    def choice(self, test: Expr, *arms: ast.expr | Expr) -> Expr:
        blocks, values = [], []
        for arm in arms:
            with self.nested() as out:
                values.append(self.scalar(arm) if isinstance(arm, ast.expr) else arm)
            blocks.append(out)
        if build.is_constant(test) and values[0].kind != values[1].kind:
            raise Unsupported(build.MIXED)
        if not any(blocks):
            return build.select(test, *values)
        result = Var(unified([value.kind for value in values]), self.names.fresh("chosen"))
        yes, no = (
            (*b, Assign(result.name, cast(v, result.kind), self.line)) for b, v in zip(blocks, values, strict=True)
        )
        self.out.append(If(cast(test, "bool"), yes, no, self.line))
        return result


def leaves(node: ast.AST) -> bool:
    """Whether a statement may skip the rest of the block that holds it."""
    inner = [] if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Continue | ast.Return) or any(map(leaves, inner))


def sealed(body: Sequence[Statement]) -> Body:
    """Statements with the arms of each `if` frozen, once inlined helpers' results have been assigned in them."""
    return tuple(
        extremum(If(s.test, sealed(s.body), sealed(s.orelse), s.line))
        if isinstance(s, If)
        else Loop(s.var, s.start, s.stop, sealed(s.body), s.line)
        if isinstance(s, Loop)
        else s
        for s in body
    )


def extremum(statement: If) -> Statement:
    """`if x > best: best = x` is exactly `best = max(best, x)`, NaN included, and so a reduction."""
    match statement:
        case If(Op(_, "<" | ">" as op, (left, right)), (Assign() | Store() as update,), ()):
            old = update.target if isinstance(update, Store) else Var(update.value.kind, update.name)
            if {left, right} == {old, update.value}:
                new = Op(old.kind, "max" if (op == ">") == (right == old) else "min", (old, update.value))
                return Store(old, new, update.line) if isinstance(old, Load) else Assign(old.name, new, update.line)
    return statement


def is_safe_divisor(expr: Expr, op: str) -> bool:
    while isinstance(expr, Op) and expr.op == "cast" and build.is_float(expr.kind):
        expr = expr.operands[0]
    if isinstance(expr, Affine) and not expr.terms:
        return expr.offset > 0 or (expr.offset < 0 and op != "**")
    return isinstance(expr, build.Const) and expr.text[0].isdigit() and float(expr.text) > 1e-30


def unsupported(node: ast.AST) -> Unsupported:
    return Unsupported(REMEDIES.get(type(node)) or f"`{ast.unparse(node).splitlines()[0]:.50}` has no vector form")
