"""Learns the sizes at each statement by running the function in plain Python, with a few steps of each loop."""

from __future__ import annotations

import ast
import copy
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolkit.compiler.frontend.rehearsal import rehearse
from toolkit.compiler.source.loader import HELD
from toolkit.compiler.syntax import bound_names, key_of

SECONDS = 0.25  # after that, each loop takes only its first step
MOST_VISITS = 27
VISIT, STEPS = "_looplab_visit", "_looplab_steps"


@dataclass(frozen=True)
class Seen:
    """An array without its contents."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    span: tuple[int, int]
    layout: str

    @classmethod
    def of(cls, value: Any) -> Any:
        if isinstance(value, tuple):
            parts = map(cls.of, value)
            return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
        if not isinstance(value, np.ndarray):
            return value
        layout = "C" if value.flags.c_contiguous else "F" if value.flags.f_contiguous else "A"
        return cls(value.dtype, value.shape, value.strides, np.lib.array_utils.byte_bounds(value), layout)

    def in_pairs(self) -> Seen:
        """The array as a nest sees it: a complex array has a last axis for its two parts."""
        if self.dtype.kind != "c":
            return self
        part = np.dtype(f"f{self.dtype.itemsize // 2}")
        return Seen(part, (*self.shape, 2), (*self.strides, part.itemsize), self.span, self.layout)


@dataclass
class Visits:
    """The local variables before a statement on some of its runs, and an estimate of how often it runs."""

    variables: list[dict[str, Any]] = field(default_factory=list)
    calls: float = 0
    repeated: frozenset[str] = frozenset()  # what the loops around it assign


@dataclass
class ObservedSizes:
    """A subregion's integers, shapes and strides on one of its runs. `varying` names those that differ on others."""

    values: dict[str, int] = field(default_factory=dict)
    varying: set[str] = field(default_factory=set)
    calls: int = 0
    steps: Mapping[int, float] = field(default_factory=dict)  # of the loops that the data end, by line

    @property
    def fixed(self) -> dict[str, int]:
        return {name: value for name, value in self.values.items() if name not in self.varying}

    @classmethod
    def of(cls, runs: Sequence[Mapping[str, Any]], visits: Visits, typical: int = 0) -> ObservedSizes:
        found = [sizes_in(run) for run in runs]
        values = found[typical] if found else {}
        varying = {
            name for name in values if name in visits.repeated or any(f.get(name) != values[name] for f in found)
        }
        return cls(values, varying, round(visits.calls) if found else 0)


def sizes_in(variables: Mapping[str, Any]) -> dict[str, int]:
    values = {name: int(value) for name, value in variables.items() if isinstance(value, int | np.integer)}
    for name, array in ((name, value.in_pairs()) for name, value in variables.items() if isinstance(value, Seen)):
        for axis, (length, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
            values |= {f"{name}.shape[{axis}]": length, f"{name}.strides[{axis}]": stride}
    return values


class Sampling(ast.NodeTransformer):
    """Shortens every loop, and with `visits` puts a call before each statement that records it."""

    def __init__(self, visits: dict[int, Visits] | None) -> None:
        self.visits, self.repeated = visits, frozenset[str]()

    def visit(self, node: Any) -> Any:
        if not isinstance(node, ast.stmt) or isinstance(node, ast.FunctionDef):
            return node
        notes = []
        if self.visits is not None:
            self.visits[key_of(node)].repeated = self.repeated
            notes = ast.parse(f"{VISIT}({key_of(node)}, {VISIT}.locals())").body
        if isinstance(node, ast.Raise | ast.Assert):  # the values are not the real ones
            return [*notes, ast.Pass()]
        if not isinstance(node, ast.For | ast.While):
            after = ast.parse(f"{VISIT}({-key_of(node)}, {VISIT}.locals())").body
            return [*notes, self.generic_visit(node), *(after if notes and isinstance(node, ast.Assign) else [])]
        outer, self.repeated = self.repeated, self.repeated | set(bound_names(node))
        self.generic_visit(node)
        self.repeated = outer
        if isinstance(node, ast.While):
            leave = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Break()], [])
            node = ast.For(ast.Name("_looplab_step"), ast.Constant(None), [leave, *node.body], [], lineno=0)
        node.iter = ast.Call(ast.Name(STEPS), [node.iter], [])
        return [*notes, ast.Try([node], [ast.ExceptHandler(ast.Name("Exception"), None, [ast.Pass()])], [], [])]


def observe(tree: ast.FunctionDef, preamble: str, arguments: Sequence[Any]) -> dict[int, Visits]:
    """Run the function briefly in Python, and return the visits of each statement by its key.

    The negated key gives the visits after an assignment. The arguments may be changed, and helpers run in Python too.
    An error ends the observation early. That costs only speed, as generated code tests every size that it relies on.
    """
    visits: dict[int, Visits] = defaultdict(Visits)
    deadline, weights = time.monotonic() + SECONDS, [1.0]

    def visit(key: int, variables: Mapping[str, Any]) -> None:
        visits[key].calls += weights[-1]
        if len(visits[key].variables) < MOST_VISITS:
            visits[key].variables.append({name: Seen.of(value) for name, value in variables.items()})

    def steps(source: Any) -> Iterator[Any]:
        """The first, middle and last steps where those can be had, and otherwise the first three."""
        count, source = (3 if time.monotonic() < deadline else 1), range(100) if source is None else source
        if isinstance(source, range | np.ndarray):
            length, places = len(source), sorted({0, len(source) // 2, len(source) - 1})
            chosen = [source[place] for place in places[: min(count, length)]]
        else:
            chosen, length = [step for _, step in zip(range(count), source, strict=False)], 100
        weights.append(weights[-1] * length / max(len(chosen), 1))
        try:
            yield from chosen
        finally:
            weights.pop()

    module = ast.parse(preamble)
    for helper in (node for node in module.body if isinstance(node, ast.FunctionDef)):
        decorator = "".join(map(ast.unparse, helper.decorator_list))
        if "stencil(" not in decorator:
            helper.decorator_list = []
            Sampling(None).generic_visit(helper)
    module.body.append(Sampling(visits).generic_visit(copy.deepcopy(tree)))  # type: ignore[arg-type]
    vars(visit)["locals"] = locals  # the function may have its own use for that name
    scope: dict[str, Any] = {VISIT: visit, STEPS: steps, "__name__": "looplab_kernel", "__held__": HELD}
    rehearse(module, scope, tree.name, arguments)
    return visits
