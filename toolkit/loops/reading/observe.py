"""Learns the sizes that each nest is called with, by running the code around the nests in plain Python."""

from __future__ import annotations

import ast
import contextlib
import copy
import io
import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np

from toolkit.loops.loading import HELD
from toolkit.loops.reading.inference import bound_names

SECONDS = 0.5
RECORD, TICK, CHECKED = "_looplab_record", "_looplab_tick", "_looplab_checked"


@dataclass
class ObservedSizes:
    """A nest's integers, shapes and strides at its first call. `varying` names those that later calls changed."""

    values: dict[str, int] = field(default_factory=dict)
    varying: set[str] = field(default_factory=set)
    calls: int = 0

    @property
    def fixed(self) -> dict[str, int]:
        return {name: value for name, value in self.values.items() if name not in self.varying}

    def add(self, inputs: Mapping[str, Any]) -> None:
        values = {name: int(value) for name, value in inputs.items() if isinstance(value, int | np.integer)}
        for name, array in inputs.items():
            for axis in range(array.ndim if isinstance(array, np.ndarray) else 0):
                values |= {f"{name}.shape[{axis}]": array.shape[axis], f"{name}.strides[{axis}]": array.strides[axis]}
        self.values = self.values or values
        self.varying |= {name for name, value in self.values.items() if values.get(name) != value}
        self.calls += 1


def observe(
    tree: ast.FunctionDef,
    preamble: str,
    sites: Mapping[int, tuple[Mapping[str, str], Sequence[str]]],
    arguments: Sequence[Any],
    notice: Any = None,
) -> dict[int, ObservedSizes]:
    """`sites` gives, by line, each nest's prelude and parameters. The nests themselves are skipped.

    Code that is slow in Python, or that fails in it, ends the observation early. That costs only speed: the
    generated code tests every size that it relies on.
    """
    observations, deadline = {line: ObservedSizes() for line in sites}, time.monotonic() + SECONDS

    def tick() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    class Skipping(ast.NodeTransformer):
        def __init__(self, lines: Collection[int]) -> None:
            self.lines, self.repeated = lines, frozenset[str]()

        def visit(self, node: Any) -> Any:
            if isinstance(node, ast.For) and node.lineno in self.lines:
                prelude, inputs = sites[node.lineno]
                observations[node.lineno].varying |= self.repeated & set(inputs)
                lines = [f"{name} = {text}" for name, text in prelude.items()]
                values = ", ".join(f"{name!r}: {name}" for name in inputs)
                return ast.parse("\n".join([*lines, f"{RECORD}({node.lineno}, {{{values}}})"])).body
            if not isinstance(node, ast.For | ast.While):
                return self.generic_visit(node)
            outer, self.repeated = self.repeated, self.repeated | set(bound_names(node))
            self.generic_visit(node)
            self.repeated, node.body = outer, [*ast.parse(f"{TICK}()").body, *node.body]
            return node

    # Helpers meet arrays that the skipped nests never filled, so they check bounds, and tick if they might not end.
    module = ast.parse(preamble)
    for helper in (node for node in module.body if isinstance(node, ast.FunctionDef)):
        if "stencil(" in ast.unparse(helper.decorator_list[0]):
            continue
        endless = any(isinstance(node, ast.While) for node in ast.walk(helper))
        helper.decorator_list = [] if endless else [ast.Name(CHECKED)]
        if endless:
            Skipping(()).visit(helper)
    module.body.append(Skipping(sites).visit(copy.deepcopy(tree)))
    scope: dict[str, Any] = {RECORD: notice or (lambda line, inputs: observations[line].add(inputs)), TICK: tick}
    scope |= {
        "__name__": "looplab_kernel",
        "__held__": HELD,
        CHECKED: numba.njit(boundscheck=True, error_model="numpy"),
    }
    exec(ast.unparse(module), scope)
    random_state = np.random.get_state()
    with contextlib.suppress(Exception), warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        scope[tree.name](*arguments)
    np.random.set_state(random_state)
    return observations
