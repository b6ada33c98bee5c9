"""Counts the steps of inner loops whose length the data decide, by running a sample of them on the example in Python.

The counts only describe a nest, to the ranker and to the user. No generated code relies on them.
"""

from __future__ import annotations

import ast
import copy
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.compiler.frontend.rehearsal import Enough, rehearse
from toolkit.compiler.syntax import bound_names, jumps, nodes_in, read_in

MOST_STEPS, LONGEST = 8000, 0.5  # of all loops together; and the seconds, for steps that work on whole arrays
SAMPLES = 64  # steps of the outermost loop; those inside it take two each
LARGEST = 1 << 28  # bytes of arguments that are worth copying for this
ANY_LINE = 0  # stands for a loop that has moved to another line, as one in an inlined helper may have


def counted_steps(
    tree: ast.FunctionDef, helpers: Iterable[ast.FunctionDef], namespace: Mapping[str, Any], arguments: Sequence[Any]
) -> dict[int, float]:
    """The mean steps of each such loop, by its line. The arguments are not changed.

    `helpers` must be all that it calls: compiled code must not meet the values that a sample of the steps leaves.
    """
    functions = [*helpers, tree]
    inner = [loop for own in functions for loop in data_loops(own, is_inside=own is not tree)]
    if not inner or sum(getattr(value, "nbytes", 0) for value in arguments) > LARGEST:
        return {}
    counter, lines = StepCounter(), {loop.lineno for loop in inner}
    module = ast.Module([Counting(lines, own is tree).generic_visit(copy.deepcopy(own)) for own in functions], [])  # type: ignore[misc]
    copies = [value.copy() if isinstance(value, np.ndarray) else value for value in arguments]
    rehearse(module, {**namespace, "_looplab_counter": counter}, tree.name, copies)
    means = {line: max(statistics.fmean(counts), 1.0) for line, counts in counter.counts.items()}
    return means | {ANY_LINE: max(means.values())} if means else {}


def data_loops(node: ast.AST, is_inside: bool) -> Iterator[ast.For | ast.While]:
    """The loops inside another that may end early, or whose bounds come from an array."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.For | ast.While):
            if is_inside and (isinstance(child, ast.While) or has_exit(child) or is_ragged(child, node)):
                yield child
            yield from data_loops(child, True)
        elif isinstance(child, ast.stmt):
            yield from data_loops(child, is_inside)


def has_exit(loop: ast.For) -> bool:
    return bool(jumps(loop.body) - {ast.Continue})


def is_ragged(loop: ast.For, around: ast.AST) -> bool:
    cells = [part for part in nodes_in(loop.iter) if isinstance(part, ast.Subscript)]
    assigned = {name for own in getattr(around, "body", ()) if isinstance(own, ast.Assign) for name in bound_names(own)}
    return any(not isinstance(cell.value, ast.Attribute) for cell in cells) or bool(assigned & read_in(loop.iter))


class StepCounter:
    def __init__(self) -> None:
        self.counts: dict[int, list[int]] = defaultdict(list)
        self.left, self.end, self.random = MOST_STEPS, time.monotonic() + LONGEST, random.Random(0)

    def whole(self, line: int, source: Iterable[Any]) -> Iterator[Any]:
        """Every step. A run that the budget cuts off is counted only if it is the first."""
        count = 0
        try:
            for count, step in enumerate(source, 1):  # noqa: B007
                self.left -= 1
                if self.left < 0 or time.monotonic() > self.end:
                    raise Enough
                yield step
        finally:
            if line and (self.left >= 0 or not self.counts[line]):
                self.counts[line].append(count)

    def some(self, count: int, source: Any) -> Iterator[Any]:
        """So many steps at random, or the first ones of an iterator."""
        if not isinstance(source, range | np.ndarray):
            return (step for _, step in zip(range(count), source, strict=False))
        return (source[place] for place in self.random.sample(range(len(source)), min(count, len(source))))

    def endless(self) -> Iterator[None]:
        while True:
            yield None


class Counting(ast.NodeTransformer):
    """Has each loop on these `lines` counted. If it `samples`, the loops around those take only some of their steps."""

    def __init__(self, lines: set[int], samples: bool) -> None:
        self.lines, self.samples, self.depth = lines, samples, 0

    def visit(self, node: Any) -> Any:
        if not isinstance(node, ast.For | ast.While):
            return self.generic_visit(node)
        is_counted, samples = node.lineno in self.lines, self.samples
        inside = [part for own in node.body for part in nodes_in(own)]
        is_around = samples and not is_counted and any(isinstance(p, ast.For | ast.While | ast.Call) for p in inside)
        self.samples, self.depth = samples and not is_counted, self.depth + 1
        self.generic_visit(node)
        self.samples, self.depth = samples, self.depth - 1
        loop: Any = node
        if isinstance(node, ast.While):
            leave = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], [])
            steps = ast.parse("_looplab_counter.endless()", mode="eval").body
            loop = ast.For(ast.Name("_looplab_step"), steps, [*node.body, leave], [], lineno=node.lineno)
        call: Any = ast.parse(
            f"_looplab_counter.some({2 if self.depth else SAMPLES})"
            if is_around
            else f"_looplab_counter.whole({node.lineno if is_counted else 0})",
            mode="eval",
        ).body
        call.args.append(loop.iter)
        loop.iter = call
        return ast.If(node.test, [loop], []) if isinstance(node, ast.While) else loop
