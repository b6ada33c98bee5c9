"""Proves that a loop's iterations may run in any order. What cannot be proved is refused."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from toolkit.loops.runtime.values import SUMS, size_of
from toolkit.loops.tree import (
    Access,
    Affine,
    Assign,
    Expr,
    Load,
    Loop,
    Op,
    Refusal,
    Store,
    Var,
    carried,
    evaluated,
    extremes,
    spelled,
    subexpressions,
    variables,
    walk,
)


def dependence(loop: Loop, accesses: Sequence[Access]) -> Refusal | None:
    """Why two iterations of `loop` may touch one cell, if they may.

    Every loop in `access.loops` may differ between the two; all other names are taken to be equal.
    """
    for write, other in itertools.product([access for access in accesses if access.writes], accesses):
        if write.cell.array == other.cell.array and not same_iteration(loop.var, write, other):
            shown, name = spelled(write.cell), loop.var
            if write.affine is None or other.affine is None:
                return Refusal(write.line, f"the data decide which cell of {write.cell.array} is used, so two may meet")
            if write.cell == other.cell:
                return Refusal(write.line, f"several steps of loop {name} write {shown}")
            verb, remedy = (
                ("writes", "") if other.writes else ("reads", " (if you want the old values, write to a second array)")
            )
            return Refusal(
                write.line, f"loop {name} {verb} {spelled(other.cell)}, which another step may write{remedy}"
            )
    return None


def same_iteration(var: str, a: Access, b: Access) -> bool:
    """Whether `a` and `b` can touch the same cell only when `var` is the same in both."""
    if a.affine is None or b.affine is None:
        return False
    pairs, free = list(zip(a.affine, b.affine, strict=True)), {loop.var for loop in a.loops + b.loops}
    if any(never_equal(x, y, a.loops, b.loops) for x, y in pairs) or mirrored(var, pairs, a, b):
        return True
    equal: set[str] = set()
    shared = {x.var for x, y in zip(a.loops, b.loops, strict=False) if x is y}
    while newly := {v for v in shared - equal for x, y in pairs if pins(v, x, y, a, b, free - equal)}:
        equal |= newly
    return var in equal


def never_equal(x: Affine, y: Affine, x_loops: Sequence[Loop], y_loops: Sequence[Loop]) -> bool:
    (x_low, x_high), (y_low, y_high) = extremes(x, x_loops), extremes(y, y_loops)
    if any(not gap.terms and gap.offset > 0 for gap in (x_low - y_high, y_low - x_high)):
        return True
    free = {loop.var for loop in (*x_loops, *y_loops)}
    divisor = math.gcd(*(c for name, c in x.terms + y.terms if name in free), *(c for _, c in (x - y).terms))
    return divisor > 1 and (x.offset - y.offset) % divisor != 0


def pins(var: str, x: Affine, y: Affine, a: Access, b: Access, free: set[str]) -> bool:
    """Whether x = y forces `var` to be equal: the other terms together move less than one step of it."""
    step = x[var]
    if not step or step != y[var]:
        return False
    (x_low, x_high), (y_low, y_high) = (
        extremes(index.given({var: 0}), [loop for loop in access.loops if loop.var in free - {var}])
        for index, access in ((x, a), (y, b))
    )
    if any(bound.names & free for bound in (x_low, x_high, y_low, y_high)):
        return False
    return all(not gap.terms and gap.offset < abs(step) for gap in (x_high - y_low, y_high - x_low))


def mirrored(var: str, pairs: list[tuple[Affine, Affine]], a: Access, b: Access) -> bool:
    """`out[i, j]` and `out[j, i]` meet only on the diagonal, if j stays on one side of i."""
    shared = [x for x, y in zip(a.loops, b.loops, strict=False) if x is y]
    for outer, inner in itertools.combinations(shared, 2):
        i, j = Affine.of(outer.var), Affine.of(inner.var)
        one_side = any(not gap.terms and gap.offset >= 0 for gap in (inner.start - i, i + 1 - inner.stop))
        if one_side and var in (outer.var, inner.var) and (i, j) in pairs and (j, i) in pairs:
            return True
    return False


def reductions(loop: Loop, flags: Sequence[str]) -> dict[str, str]:
    """The variables that a loop carries, each with "sum", "min" or "max". Any other use of one is refused."""
    found = {}
    for name, kind in carried(loop.body).items():
        uses = [s for s, _ in walk(loop.body) if name in variables(evaluated(s)) or getattr(s, "name", "") == name]
        ways = {reduction(s.value, Var(kind, name), flags) if getattr(s, "name", "") == name else None for s in uses}  # type: ignore
        way = ways.pop()
        if ways or way is None:
            reason = f"each step of loop {loop.var} needs the {name} of the step before, and not as a sum, min or max"
            raise Refusal(uses[-1].line, reason)
        if kind.startswith("float") and SUMS not in flags:
            raise Refusal(uses[-1].line, f"floats must agree bit for bit, so the {way} {name} keeps its order")
        found[name] = way
    return found


def reduction(value: Expr, total: Var, flags: Sequence[str]) -> str | None:
    def holds(expr: Expr) -> bool:
        return total.name in variables([expr])

    def adds(expr: Expr) -> bool:
        """Casts are harmless while they keep to the total's sort of number, and lose none of its bits."""
        if not isinstance(expr, Op) or sum(map(holds, expr.operands)) != 1:
            return expr == total
        alike = expr.kind.startswith("float") == total.kind.startswith("float") and "bool" not in (
            expr.kind,
            total.kind,
        )
        signs = expr.op in ("+", "cast") or (expr.op == "-" and holds(expr.operands[0]))
        return (
            alike and signs and size_of(expr.kind) >= size_of(total.kind) and adds(next(filter(holds, expr.operands)))
        )

    if isinstance(value, Op) and value.op in ("min", "max"):
        first, second = value.operands
        either_order = "nnan" in flags or not total.kind.startswith("float")  # with NaN, max(x, best) forgets the past
        for kept, other in ((first, second), (second, first))[: 1 + either_order]:
            if not holds(other) and (kept == total or reduction(kept, total, flags) == value.op):
                return value.op
    return "sum" if adds(value) else None


def rounds_to_integers(loops: Sequence[Loop]) -> int | None:
    """The line on which computed floats decide an integer, if any: there the last bit of a float can show."""
    updates, computed = [s for s, _ in walk(tuple(loops)) if isinstance(s, Assign | Store)], set[str]()

    def rounded(expr: Expr) -> bool:
        """Whether a float comes of arithmetic in these loops, through variables or arrays, and is not just read."""
        if isinstance(expr, Op) and expr.op in ("cast", "neg", "abs", "min", "max", "select"):
            return expr.kind.startswith("float") and any(map(rounded, expr.operands))
        holder = expr.array if isinstance(expr, Load) else getattr(expr, "name", "")
        return expr.kind.startswith("float") and (isinstance(expr, Op) or holder in computed)

    while more := {s.name if isinstance(s, Assign) else s.target.array for s in updates if rounded(s.value)} - computed:
        computed |= more
    for loop in loops:
        statements = [statement for statement, _ in walk((loop,))]
        integers = any(isinstance(s, Assign | Store) and not s.value.kind.startswith("float") for s in statements)
        for statement in statements:
            for part in (part for expr in evaluated(statement) for part in subexpressions(expr)):
                decides = not part.kind.startswith("float") and (integers or part.kind != "bool")
                if isinstance(part, Op) and decides and any(map(rounded, part.operands)):
                    return statement.line
    return None


def escaping(loop: Loop, read_later: set[str]) -> list[Assign]:
    """Assignments whose last value is used after the loop, and that are no part of a reduction."""
    kept = carried(loop.body)
    return [s for s, _ in walk(loop.body) if isinstance(s, Assign) and s.name in read_later and s.name not in kept]
