"""Reads a run of statements as one tree, with what it takes from the code before and gives to the code after."""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numba import types

from toolkit.loops.reading.building import Rules
from toolkit.loops.reading.dynamic import as_entered, is_pythons, observed_type
from toolkit.loops.reading.inference import key_of
from toolkit.loops.reading.integers import ROOM
from toolkit.loops.reading.observe import Visits
from toolkit.loops.reading.scalars import Unsupported, kind_of
from toolkit.loops.reading.scopes import Function, Held, Scope
from toolkit.loops.reading.statements import StatementReader, sealed
from toolkit.loops.reading.values import Array, Complex, Scalar, converted, flattened
from toolkit.loops.rewrites.cleaning import needed
from toolkit.loops.runtime.linking import numba_type
from toolkit.loops.tree import (
    Affine,
    Assign,
    Body,
    Expr,
    Loop,
    Names,
    Op,
    Refusal,
    Var,
    assigned,
    changed,
    exposed,
    loaded,
    renamed,
    rewritten,
    substituted,
    written,
)


class Unread(Refusal):
    """A run could not be read because of one of its statements."""

    def __init__(self, line: int, reason: str, statement: ast.stmt) -> None:
        super().__init__(line, reason)
        self.statement = statement


@dataclass(frozen=True)
class Result:
    """How the code after a site gets one of its names: the Python that gives it, and the names in that."""

    text: str
    needs: frozenset[str]
    key: int  # of the name where it was last assigned
    kind: str = ""  # under NumPy's rules, that of one of NumPy's own numbers


class Reader(StatementReader):
    """After `read`, `results` holds the names that the code after the run may use."""

    def __init__(self, function: Function, names: Names, rules: Rules, visits: Visits, numba: str) -> None:
        super().__init__(names, rules, function.namespace, visits)
        self.function, self.numba = function, numba
        self.results: dict[str, Result] = {}
        self.meanings: dict[str, Any] = {}
        self.keys: dict[str, int] = {}
        self.working: list[ast.stmt] = []  # the statements that compute with whole arrays

    def read(self, nodes: Sequence[ast.stmt]) -> Body:
        self.own_names = len(nodes) == 1
        if self.rules.numpy and not self.visits.variables:
            raise Unread(
                nodes[0].lineno, "the example arguments did not reach it, so its types are not known", nodes[0]
            )
        for node in nodes:
            function = self.function
            if self.rules.numpy:
                function = as_entered(function, node, self.visits.variables[-1], self.meanings)
            self.scope, self.line, self.works = Scope(node, function, dict(self.meanings)), node.lineno, False
            self.keys |= {n.id: key_of(n) for n in ast.walk(node) if isinstance(n, ast.Name) and self.scope.type_of(n)}
            self.keys |= {
                n.id: key_of(n) for t in getattr(node, "targets", ()) for n in ast.walk(t) if isinstance(n, ast.Name)
            }
            try:
                self.loop_at_top(node) if isinstance(node, ast.For) else self.simple(node)
            except Unsupported as error:
                raise Unread(self.line, str(error), node) from None
            self.working += [node] * self.works
        for name in sorted(self.function.liveness.after[nodes[-1]] & self.meanings.keys()):
            try:
                self.results[name] = self.result(name, self.meanings[name])
            except Unsupported as error:
                last = [node for node in nodes if name in Scope(node, self.function).assignments][-1]
                raise Unread(last.lineno, str(error), last) from None
        return rewritten(substituted(sealed(self.out), self.equal), unmarked)

    def simple(self, node: ast.stmt) -> None:
        self.live = set()
        self.scope.assignments.clear()  # outside loops, each assignment simply gives a name a new meaning
        self.statement(node)
        self.meanings = self.scope.bindings

    def is_alias(self, name: str, value: Any) -> bool:
        if self.loops or self.calling:
            return super().is_alias(name, value)
        if name in self.function.locals:
            raise Unsupported(f"`locals=` gives {name} another type")
        return not isinstance(self.scope.region, ast.For) or super().is_alias(name, value)

    def loop_at_top(self, node: ast.For) -> None:
        liveness, scope = self.function.liveness, self.scope
        self.live, before = liveness.at[node], self.meanings
        with self.block() as out:
            self.read_loop(node)
        body, self.meanings = sealed(out), dict(scope.bindings)
        later, loop = liveness.after[node] & scope.assignments.keys() - scope.positions.keys(), body[-1]
        read_later = [Assign("", part, 0) for name in later for part in flattened(scope.variables.get(name, []))]
        steps = loop.body if isinstance(loop, Loop) and not loop.going else ()
        early = exposed(body) | exposed((*steps, *read_later))
        for name, variable in scope.variables.items():
            if self.rules.numpy and name in scope.arrays:
                raise Unsupported(f"{name} is an array in one place and a number in another; use two names")
            if not any(part.name in early for part in flattened(variable)):
                continue
            if name not in liveness.at[node]:
                raise Unsupported(f"{name} may be read before it is assigned")
            if self.rules.numpy:
                self.admit_incoming(name, before)
            if isinstance(variable, Var) and variable.name == name:
                self.inputs[name], self.sights[name] = variable.kind, operator.itemgetter(name)
            else:
                start = before[name] if name in before else self.incoming(name, variable)
                for place, given in self.pairs(variable, start):
                    self.put(place, given)
        self.out += body
        handed = {name for name, v in scope.variables.items() if all(part.name in early for part in flattened(v))}
        self.meanings |= {name: scope.variables[name] for name in later & handed}
        if later - handed:
            self.last_values(node, loop, later - handed)
        for name in later & scope.variables.keys():
            left = self.function.types.get((key_of(node), name))
            if isinstance(left, types.Number | types.Boolean):
                self.meanings[name] = converted(self.meanings[name], kind_of(left))

    def admit_incoming(self, name: str, before: Mapping[str, Any]) -> None:
        """Under NumPy's rules, a variable must also hold what it had before the loop."""
        if name in before:
            return self.admit(name, Held(self.common(name, [before[name]]), self.is_weak(before[name])))
        if name not in (entry := self.visits.variables[-1]):
            raise Unsupported(f"{name} may be read before it is assigned")
        self.admit(name, Held(kind_of(observed_type(entry[name])), is_pythons(entry[name])))
        if self.scope.variables[name] in self.totals and self.scope.variables[name].kind == "int64":
            self.margins |= {Affine.of(name) * sign + ROOM: self.line for sign in (1, -1)}
        return None

    def incoming(self, name: str, variable: Any) -> Any:
        if isinstance(variable, list):
            return [self.incoming(f"{name}[{n}]", member) for n, member in enumerate(variable)]
        return self.given(name, numba_type(self.inputs.get(name, variable.kind)))

    def last_values(self, node: ast.For, loop: Any, names: set[str]) -> None:
        """What the last step leaves in variables is computed again after the loop."""
        self.line, scope = node.lineno, self.scope
        reason = f"the last value of {min(names)} is used after the loop"
        counter = names & {getattr(node.target, "id", "")} & scope.counters
        plain = isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "range" and len(node.iter.args) < 3
        if (
            not isinstance(loop, Loop)
            or loop.going
            or node.orelse
            or names - counter - scope.variables.keys()
            or (counter and not plain)
        ):
            raise Unsupported(reason)
        self.assume(loop.stop - loop.start - 1, reason)
        self.meanings |= dict.fromkeys(counter, loop.stop - 1)
        own = {part.name: part for name in names - counter for part in flattened(scope.variables[name])}
        again = needed(substituted(loop.body, {loop.var: loop.stop - 1}), set(own))
        if exposed(again) & assigned(loop.body).keys() or loaded(again) & written(loop.body):
            raise Unsupported(reason)
        new = {name: self.names.numbered(name) for name in assigned(again)}
        self.out += renamed(again, new)
        for name in names - counter:
            if not isinstance(variable := scope.variables[name], Var):
                raise Unsupported(reason)
            self.meanings[name] = Var(variable.kind, new[variable.name])
            self.weak |= {self.meanings[name]} if self.is_weak(variable) else set()

    def result(self, name: str, value: Any) -> Result:
        needs: set[str] = set()

        def text(part: Any) -> str:
            if isinstance(part, list):
                if self.rules.numpy and any(isinstance(m, Scalar) and not self.is_weak(m) for m in part):
                    raise Unsupported(f"{name} is used later, and is a tuple of NumPy's numbers")
                return f"({''.join(f'{text(member)}, ' for member in part)})"
            if isinstance(part, Array):
                if not part.text or part.mask:
                    raise Unsupported(f"{name} is used later, and is not an array of its own")
                needs.add(part.base)
                return part.text
            if isinstance(part, Complex):
                return f"{self.numba}.{part.kind}(complex({text(part.real)}, {text(part.imag)}))"
            if not isinstance(part, Expr):
                raise Unsupported(f"{name} is used later, and is neither a number nor an array")
            if isinstance(part, Affine) and self.is_invariant(part):
                return str(part)
            variable = part if isinstance(part, Var) else self.copied(self.plain(part), name)
            needs.add(variable.name)
            return variable.name

        spelled = text(value)
        kind = value.kind if isinstance(value, Scalar) and not self.is_weak(value) else ""
        return Result(spelled, frozenset(needs), self.keys.get(name, 0), kind)


def unmarked(expr: Expr) -> Expr | None:
    """Without the marks that told Python's numbers from NumPy's."""
    marked = isinstance(expr, Op) and expr.op in ("own", "same") and expr.operands[0].kind == expr.kind
    return changed(expr.operands[0], unmarked) if marked else None  # type: ignore[union-attr]
