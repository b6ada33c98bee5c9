"""Which of the user's variables may still be read after a statement."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from toolkit.loops.reading.inference import bound_names

Jumps = tuple[set[str], set[str]]  # what is live where a `break` leads, and where a `continue` does


def read_in(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)}


class Liveness:
    """`after[statement]` holds the names that may be read after it, and `at[loop]` those at a loop's head."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.stmt, set[str]] = {}
        self.at: dict[ast.stmt, set[str]] = {}
        closures = [n for s in function.body for n in ast.walk(s) if isinstance(n, ast.FunctionDef | ast.Lambda)]
        self.always = {name for closure in closures for name in read_in(closure)}
        self.before(function.body, set(), (set(), set()))

    def before(self, body: Sequence[ast.stmt], live: set[str], jumps: Jumps) -> set[str]:
        """What is live before a block, given what is live after it."""
        for node in reversed(body):
            self.after[node] = live | self.always
            if isinstance(node, ast.For | ast.While):
                live = self.before_loop(node, live, jumps)
            elif isinstance(node, ast.If):
                live = read_in(node.test) | self.before(node.body, live, jumps) | self.before(node.orelse, live, jumps)
            elif isinstance(node, ast.Assign):
                live = live - {name for target in node.targets for name in bound_names(target)} | read_in(node)
            elif isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise):
                live = {ast.Break: jumps[0], ast.Continue: jumps[1]}.get(type(node), read_in(node))
            else:
                augmented = [n.target for n in ast.walk(node) if isinstance(n, ast.AugAssign)]
                leaves = any(isinstance(n, ast.Break | ast.Continue) for n in ast.walk(node))
                live = live | read_in(node) | {name for target in augmented for name in bound_names(target)}
                live |= jumps[0] | jumps[1] if leaves else set()
        return live

    def before_loop(self, node: ast.For | ast.While, live: set[str], jumps: Jumps) -> set[str]:
        source, own = (node.iter, set(bound_names(node.target))) if isinstance(node, ast.For) else (node.test, set())
        endless = isinstance(source, ast.Constant) and bool(source.value)
        head = set() if endless else self.before(node.orelse, live, jumps) | (set() if own else read_in(source))
        while not (again := self.before(node.body, head, (live, head)) - own) <= head:
            head = head | again
        self.at[node] = head | self.always
        return head | read_in(source)
