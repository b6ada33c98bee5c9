"""Cuts the runtime down to what one exported module uses.

Lowering depends only on the nests, so they are lowered once with every statement of that code counted, and whatever
did not run is left out. The rest of the runtime works with numba, and is kept or dropped a whole definition at a time.
"""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from llvmlite import ir

from toolkit.loops.runtime.linking import symbol_of
from toolkit.loops.writing.module import RUNTIME, runtime_text

Nests = Sequence[tuple[ast.FunctionDef, tuple[str, ...]]]  # each with its flags
LOWERING = RUNTIME[: RUNTIME.index("internals")]
ASKS_THE_CPU = "has_fma"  # lowering is followed for both of its answers
PURE = {"isinstance", "len", "any", "all", "abs", "getattr", "startswith", "endswith", "isalpha", "at"}
PURE |= {"items", "is_int", "is_vector", "size_of", "may_hold"}
MARK, WIDTH = "_ran", 116


def pruned_runtime(wanted: Collection[str], nests: Nests) -> str:
    """The definitions that these names need, for these nests and no others."""
    whole = bare(ast.parse(runtime_text(LOWERING)))
    counts = Counter[int]()
    for number, node in enumerate(ast.walk(whole)):
        vars(node)["number"] = number
    expected = lowered_by(Counting().visit(copy.deepcopy(whole)), nests, counts)
    rest = bare(ast.parse(runtime_text(RUNTIME[len(LOWERING) :]))).body
    for node in rest:
        if "ONLY_NESTS" in bound(node):
            node.value = ast.Constant(" ".join(sorted({symbol_of(*nest) for nest in nests})))  # type: ignore[attr-defined]
    cut = Cutting(counts).visit(copy.deepcopy(whole))
    try:
        same = lowered_by(cut, nests, Counter()) == expected
    except Exception:  # then nothing is cut from it
        same = False
    kept = needed([*(cut if same else whole).body, *rest], wanted)
    return packed(ast.unparse(ast.fix_missing_locations(ast.Module(kept, []))))


def packed(text: str) -> str:
    """The same code with short statements sharing a line, as nobody is meant to edit it."""

    def depth(line: str) -> int:
        return len(line) - len(line.lstrip())

    def is_simple(line: str) -> bool:
        return not line.endswith(":") and not line.lstrip().startswith("@")

    joined: list[str] = []
    for line in (" " * (depth(line) // 2) + line.lstrip() for line in text.split("\n") if line):
        fits = joined and len(joined[-1]) + len(line.lstrip()) + 2 <= WIDTH
        if fits and is_simple(line) and is_simple(joined[-1]) and depth(line) == depth(joined[-1]):
            line = f"{joined.pop()}; {line.lstrip()}"
        joined.append(line)
    lines: list[str] = []
    for before, line, after in zip(["", *joined], joined, [*joined[1:], ""], strict=False):
        alone = before.endswith(":") and is_simple(line) and depth(after) < depth(line)
        lines.append(f"{lines.pop()} {line.lstrip()}" if alone and len(before + line.lstrip()) < WIDTH else line)
    return result if ast.dump(ast.parse(result := "\n".join(lines))) == ast.dump(ast.parse(text)) else text


def bare(module: ast.Module) -> ast.Module:
    """Without docstrings, and with only those annotations that dataclasses read."""
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [s for s in node.body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
            node.body = node.body or [ast.Pass()]
        if isinstance(node, ast.Module | ast.FunctionDef):
            node.body = [
                ast.copy_location(ast.Assign([s.target], s.value), s) if isinstance(s, ast.AnnAssign) and s.value else s
                for s in node.body
            ]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        if isinstance(node, ast.arg):
            node.annotation = None
        if isinstance(node, ast.AnnAssign):
            node.annotation = ast.Name("object", ast.Load())
    return module


def lowered_by(module: ast.Module, nests: Nests, counts: Counter[int]) -> list[str]:
    """The LLVM code that this version of the runtime gives for each nest, on CPUs with and without fused operations."""
    scope: dict[str, Any] = {"__name__": __name__, MARK: counts.update}
    exec(compile(ast.fix_missing_locations(module), "<runtime>", "exec", dont_inherit=True), scope)
    texts = []
    for fused in (True, False):
        scope[ASKS_THE_CPU] = lambda fused=fused: fused
        for tree, flags in nests:
            scope["Lowering"](code := ir.Module(), "nest", tree, flags)
            texts.append(str(code))
    return texts


def blocks_of(node: ast.AST) -> list[str]:
    return [name for name in ("body", "orelse") if isinstance(getattr(node, name, None), list)]


class Counting(ast.NodeTransformer):
    """Counts the runs of each statement, and of each side of a conditional expression."""

    def visit(self, node: Any) -> Any:
        self.generic_visit(node)
        for name in ("body", "orelse") if isinstance(node, ast.IfExp) else ():
            mark = ast.parse(f"{MARK}([{getattr(node, name).number}])", mode="eval").body
            setattr(node, name, ast.BoolOp(ast.Or(), [mark, getattr(node, name)]))
        for name in blocks_of(node):
            marked = [(ast.parse(f"{MARK}([{s.number}])").body[0], s) for s in getattr(node, name)]
            setattr(node, name, [statement for pair in marked for statement in pair])
        return node


class Cutting(ast.NodeTransformer):
    """Leaves out what never ran, and the tests that always came out the same way."""

    def __init__(self, counts: Counter[int]) -> None:
        self.counts = counts

    def count(self, block: Sequence[Any]) -> int:
        return self.counts[block[0].number] if block else 0

    def visit_Module(self, node: ast.Module) -> ast.Module:
        functions = [s for s in node.body if isinstance(s, ast.FunctionDef) and s.name != ASKS_THE_CPU]
        self.unused = {function.name for function in functions if not self.count(function.body)}
        node.body = self.block(node.body)
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(None) if node.id in self.unused and isinstance(node.ctx, ast.Load) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        taken = [side for side in (node.body, node.orelse) if self.count([side])]
        return self.visit(taken[0]) if len(taken) == 1 and is_pure(node.test) else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, node = getattr(node.func, "id", None), self.generic_visit(node)  # type: ignore[assignment]
        node.func = ast.Name(name, ast.Load()) if name else node.func
        return node

    def block(self, body: Iterable[Any]) -> list[ast.stmt]:
        return [kept for node in body if self.counts[node.number] for kept in self.statement(node)]

    def statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, ast.FunctionDef) and node.name == ASKS_THE_CPU:
            return [node]
        if isinstance(node, ast.FunctionDef) and not self.count(node.body):
            return []
        if isinstance(node, ast.If) and self.count(node.body) in (0, self.count([node])):
            effects = [] if is_pure(node.test) else [ast.Expr(self.visit(node.test))]
            return [*effects, *self.block(node.body), *self.block(node.orelse)]
        if isinstance(node, ast.For) and not self.count(node.body) and not node.orelse and is_pure(node.iter):
            return []
        if isinstance(node, ast.Match):
            node.cases = [case for case in node.cases if self.count(case.body)]
            for case in node.cases:
                case.body = self.block(case.body) or [ast.Pass()]
            return [node] if node.cases else []
        idle = {s.name for s in ast.walk(node) if isinstance(s, ast.FunctionDef) and not self.count(s.body)}
        blocks = {name: self.block(getattr(node, name)) for name in blocks_of(node)}
        vars(node).update({name: [] for name in blocks})
        self.generic_visit(node)
        vars(node).update(blocks, **({"body": [ast.Pass()]} if blocks and not blocks["body"] else {}))
        if isinstance(node, ast.FunctionDef):  # `idle` inner functions may be passed on, though never called
            forget_unread(node)
            node.body[:0] = [ast.parse(f"{name} = None").body[0] for name in sorted(idle & names_in(node))]
        return [node]


def forget_unread(function: ast.FunctionDef) -> None:
    """Drop the assignments to variables that only the code which was cut had read."""
    read = {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    read |= {name for node in ast.walk(function) if isinstance(node, ast.AugAssign) for name in names_in(node.target)}

    def is_unread(node: ast.stmt) -> bool:
        return isinstance(node, ast.Assign) and is_pure(node.value) and not bound(node) & read

    for block in [getattr(node, name) for node in ast.walk(function) for name in blocks_of(node)]:
        block[:] = [statement for statement in block if not is_unread(statement)] or [ast.Pass()] * bool(block)


def is_pure(test: ast.expr) -> bool:
    calls = [node.func for node in ast.walk(test) if isinstance(node, ast.Call)]
    known = all(getattr(called, "id", None) in PURE or getattr(called, "attr", None) in PURE for called in calls)
    return known and not any(isinstance(node, ast.NamedExpr) for node in ast.walk(test))


def bound(node: ast.stmt) -> set[str]:
    """The names that a module's statement binds."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name for alias in node.names}
    targets = getattr(node, "targets", [node.target] if isinstance(node, ast.AugAssign) else [])
    return {name for target in targets for name in names_in(target)}


def names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def needed(body: Sequence[ast.stmt], wanted: Collection[str]) -> list[ast.stmt]:
    """The statements that define these names and all that they refer to, with the imports first and once."""
    names, facts = set(wanted), [(node, bound(node), names_in(node)) for node in body]
    while more := {name for _, binds, reads in facts if binds & names for name in reads} - names:
        names |= more
    kept, imports = [node for node, binds, _ in facts if binds & names], dict[str | None, set[str]]()
    for node in kept:
        if isinstance(node, ast.Import | ast.ImportFrom):
            aliases = [ast.unparse(alias) for alias in node.names if (alias.asname or alias.name) in names]
            imports.setdefault(getattr(node, "module", None), set()).update(aliases)
    lines = [f"from {home} " * bool(home) + f"import {', '.join(sorted(own))}" for home, own in imports.items()]
    return [*ast.parse("\n".join(lines)).body, *(n for n in kept if not isinstance(n, ast.Import | ast.ImportFrom))]
