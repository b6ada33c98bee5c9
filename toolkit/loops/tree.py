"""The compiler's view of a loop nest: a frozen tree of loops, assignments, stores and typed expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace


class Refusal(Exception):
    """A loop is left as it is written. The message says why, and what the user could change."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line, self.reason = line, reason


class Names:
    """Hands out names that collide with none of the user's."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def wrapped(number: int) -> int:
    """An integer as 64 bits hold it."""
    return (number + 2**63) % 2**64 - 2**63


@dataclass(frozen=True)
class Affine:
    """A sum of loop variables and of integers that the nest does not change, each times a constant."""

    terms: tuple[tuple[str, int], ...] = ()
    offset: int = 0
    kind: str = "int64"

    @classmethod
    def of(cls, name: str) -> Affine:
        return cls(((name, 1),))

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self.terms}

    def __getitem__(self, name: str) -> int:
        return dict(self.terms).get(name, 0)

    def __add__(self, other: Affine | int) -> Affine:
        other = Affine((), other) if isinstance(other, int) else other
        terms = ((name, wrapped(self[name] + other[name])) for name in sorted(self.names | other.names))
        return Affine(tuple(term for term in terms if term[1]), wrapped(self.offset + other.offset))

    def __mul__(self, factor: int) -> Affine:
        return Affine(tuple((name, c * factor) for name, c in self.terms), self.offset * factor) + 0

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def given(self, values: Mapping[str, Affine | int]) -> Affine:
        total = Affine((), self.offset)
        for name, coefficient in self.terms:
            total += values.get(name, Affine.of(name)) * coefficient
        return total

    def __str__(self) -> str:
        terms = sorted(self.terms, key=lambda term: term[1] < 0)
        parts = [(c, name if abs(c) == 1 else f"{abs(c)} * {name}") for name, c in terms]
        if self.offset or not parts:
            parts.insert(len(parts) * (not parts or parts[0][0] > 0), (self.offset, str(abs(self.offset))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


@dataclass(frozen=True)
class Const:
    kind: str
    text: str


@dataclass(frozen=True)
class Var:
    kind: str
    name: str


@dataclass(frozen=True)
class Load:
    """`masked` marks a load that may wrap around, or that is in bounds only where an `if` holds."""

    kind: str
    array: str
    indices: tuple[Expr, ...]
    masked: bool = False


@dataclass(frozen=True)
class Op:
    """An operator, a function, "cast" or "select". The operands already have the types that it works in."""

    kind: str
    op: str
    operands: tuple[Expr, ...]


Expr = Affine | Const | Var | Load | Op


@dataclass(frozen=True)
class Assign:
    name: str
    value: Expr
    line: int = field(compare=False)


@dataclass(frozen=True)
class Store:
    target: Load
    value: Expr
    line: int = field(compare=False)


@dataclass(frozen=True)
class If:
    test: Expr
    body: Body
    orelse: Body
    line: int = field(compare=False)


@dataclass(frozen=True)
class Loop:
    """A loop with a step of one; the reader folds any other step into the indices."""

    var: str
    start: Affine
    stop: Affine
    body: Body
    line: int = field(compare=False)

    @property
    def bound_names(self) -> set[str]:
        return self.start.names | self.stop.names


Statement = Assign | Store | If | Loop
Body = tuple[Statement, ...]


@dataclass(frozen=True)
class Access:
    """A load or a store, with the loops around it, outermost first."""

    cell: Load
    writes: bool
    loops: tuple[Loop, ...]
    conditional: bool
    line: int

    @property
    def affine(self) -> tuple[Affine, ...] | None:
        indices = tuple(index for index in self.cell.indices if isinstance(index, Affine))
        return indices if len(indices) == len(self.cell.indices) else None


def operands(expr: Expr) -> tuple[Expr, ...]:
    return expr.operands if isinstance(expr, Op) else expr.indices if isinstance(expr, Load) else ()


def subexpressions(expr: Expr) -> Iterator[Expr]:
    yield expr
    for operand in operands(expr):
        yield from subexpressions(operand)


def evaluated(statement: Statement) -> tuple[Expr, ...]:
    """What a statement itself evaluates, apart from the statements inside it."""
    match statement:
        case Assign(_, value) | If(value):
            return (value,)
        case Store(target, value):
            return (value, *target.indices)
    return (statement.start, statement.stop)


def inside(statement: Statement) -> Body:
    return statement.body + getattr(statement, "orelse", ()) if isinstance(statement, Loop | If) else ()


def walk(body: Body, loops: tuple[Loop, ...] = ()) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """Every statement, with the loops around it."""
    for statement in body:
        yield statement, loops
        yield from walk(inside(statement), (*loops, statement) if isinstance(statement, Loop) else loops)


def expressions(body: Body) -> Iterator[Expr]:
    return (part for statement, _ in walk(body) for expr in evaluated(statement) for part in subexpressions(expr))


def accesses(body: Body, loops: tuple[Loop, ...] = (), conditional: bool = False) -> Iterator[Access]:
    def loads(expr: Expr, guarded: bool, line: int) -> Iterator[Access]:
        if isinstance(expr, Load):
            yield Access(expr, False, loops, guarded, line)
        for position, operand in enumerate(operands(expr)):
            yield from loads(operand, guarded or (position > 0 and getattr(expr, "op", "") == "select"), line)

    for statement in body:
        for expr in evaluated(statement):
            yield from loads(expr, conditional, statement.line)
        if isinstance(statement, Store):
            yield Access(statement.target, True, loops, conditional, statement.line)
        deeper = (*loops, statement) if isinstance(statement, Loop) else loops
        yield from accesses(inside(statement), deeper, conditional or isinstance(statement, If))


def variables(exprs: Iterable[Expr]) -> set[str]:
    return {part.name for expr in exprs for part in subexpressions(expr) if isinstance(part, Var)}


def assigned(body: Body) -> dict[str, str]:
    """The variables that a body assigns, with their kinds."""
    return {statement.name: statement.value.kind for statement, _ in walk(body) if isinstance(statement, Assign)}


def exposed(body: Body) -> set[str]:
    """The variables that a body may read before it has assigned them."""

    def scan(statements: Body, defined: set[str]) -> set[str]:
        for statement in statements:
            found.update(variables(evaluated(statement)) - defined)
            if isinstance(statement, Assign):
                defined = defined | {statement.name}
            elif isinstance(statement, If):
                defined = scan(statement.body, defined) & scan(statement.orelse, defined)
            elif isinstance(statement, Loop):
                scan(statement.body, defined)
        return defined

    found: set[str] = set()
    scan(body, set())
    return found


def carried(body: Body) -> dict[str, str]:
    """The variables that one pass through a loop's body hands to the next."""
    early = exposed(body)
    return {name: kind for name, kind in assigned(body).items() if name in early}


def rewritten(body: Body, change: Callable[[Expr], Expr | None]) -> Body:
    """Replace each expression for which `change` gives one. A store whose target becomes a variable assigns it."""

    def expr(old: Expr) -> Expr:
        if new := change(old):
            return new
        if isinstance(old, Load):
            return replace(old, indices=tuple(map(expr, old.indices)))
        return replace(old, operands=tuple(map(expr, old.operands))) if isinstance(old, Op) else old

    def statement(old: Statement) -> Statement:
        match old:
            case Assign(name, value, line):
                return Assign(name, expr(value), line)
            case Store(target, value, line):
                new = expr(target)
                assert isinstance(new, Var | Load)
                return Assign(new.name, expr(value), line) if isinstance(new, Var) else Store(new, expr(value), line)
            case If(test, yes, no, line):
                return If(expr(test), rewritten(yes, change), rewritten(no, change), line)
        start, stop = expr(old.start), expr(old.stop)
        assert isinstance(start, Affine) and isinstance(stop, Affine)
        return Loop(old.var, start, stop, rewritten(old.body, change), old.line)

    return tuple(map(statement, body))


def extremes(index: Affine, loops: Iterable[Loop]) -> tuple[Affine, Affine]:
    """Bounds on an index over all iterations of these loops, in terms of what lies outside them."""
    low = high = index
    for loop in reversed(tuple(loops)):
        first, last = loop.start, loop.stop - 1
        low = low.given({loop.var: first if low[loop.var] > 0 else last})
        high = high.given({loop.var: last if high[loop.var] > 0 else first})
    return low, high


def cast(expr: Expr, kind: str) -> Expr:
    return expr if expr.kind == kind else Op(kind, "cast", (expr,))


def spelled(expr: Expr, instead: Mapping[Load, str] | None = None) -> str:
    """An expression as source text, with the loads in `instead` written as that says."""

    def operand(part: Expr) -> str:
        text = spelled(part, instead)
        infix = isinstance(part, Op) and (part.op in ("select", "not", "neg") or not part.op.isalnum())
        return f"({text})" if infix or (isinstance(part, Affine | Const) and (" " in text or text[0] == "-")) else text

    match expr:
        case Const(_, text) | Var(_, text):
            return text
        case Load(_, array, indices, masked):
            inner = ", ".join(spelled(index, instead) for index in indices)
            return (instead or {}).get(expr) or (f"take({array}, {inner})" if masked else f"{array}[{inner}]")
        case Op(_, "select", (test, yes, no)):
            return f"{operand(yes)} if {operand(test)} else {operand(no)}"
        case Op(_, "not" | "neg" | "~" as op, (only,)):
            return {"not": "not ", "neg": "-", "~": "~"}[op] + operand(only)
        case Op(kind, op, parts) if op.isalnum():
            return f"{kind if op in ('cast', 'same') else op}({', '.join(spelled(part, instead) for part in parts)})"
        case Op(_, op, parts):
            return f" {op} ".join(map(operand, parts))
    return str(expr)
