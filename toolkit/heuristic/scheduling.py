"""Carries out a schedule action: the user's function with its nests replaced, under the user's own rules."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba import config
from numpy.lib.array_utils import byte_bounds

from toolkit.compiler.backend.module import Module
from toolkit.compiler.driver.program import Program
from toolkit.compiler.schedules.space import FORM, ScheduleSpace
from toolkit.compiler.source.capture import Source, capture
from toolkit.compiler.source.loader import load_module
from toolkit.compiler.target import host
from toolkit.core.errors import LooplabError
from toolkit.core.space import Config
from toolkit.heuristic.actions import Action
from toolkit.measuring.arguments import Arguments, Snapshot

SHORT_SUM, LIGHT = 4, {"vectors": 1, "rows": 4}
WARM_UP = 2000  # a first call with fewer operations is taken to be a warm-up, whose sizes are not typical
MOST_BYTES = 256 << 20  # larger arguments are not copied to learn their sizes
PURE = ("numpy", "math", "cmath", "numba", "toolkit")  # packages whose functions leave no trace outside


def guarded(module: Module) -> Module:
    """Add guards so that a loop too short to fill a vector runs as written, unless it was known to be short."""
    for writer in module.writers:
        filled = []
        for nest in writer.subregion.nests:
            schedule, levels = writer.schedule(nest), [[loop] for loop in nest.band] + nest.levels
            lengths = [loop.stop - loop.start for loop in levels[schedule.vector] if schedule.vector >= 0]
            known = [
                n
                for n in lengths
                if n.terms and {name.partition(".")[0] for name in n.names} <= writer.subregion.inputs.keys()
            ]
            seen = writer.subregion.observed.values
            filled += [f"{n} >= {schedule.width}" for n in known if (n.given(seen).constant or 64) >= schedule.width]
        writer.conditions[:0] = dict.fromkeys(filled)
    return module


def copied(example: Sequence[Any] | None, source: Source, types: Sequence[Any]) -> Sequence[Any] | None:
    """A copy of the first call's arguments, if a few steps of the function can be run on it without any effect."""
    example = [getattr(value, "value", value) for value in example or ()]  # numba wraps a default
    plain = all(type(value) is np.ndarray or isinstance(value, int | float | complex | np.number) for value in example)
    spans = (byte_bounds(value) for value in example if type(value) is np.ndarray)  # a view's gaps are copied too
    if not plain or len(example) != len(types) or sum(high - low for low, high in spans) > MOST_BYTES:
        return None
    nodes = [node for tree in (ast.parse(source.preamble), source.tree) for node in ast.walk(tree)]
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    packages = {getattr(node, "module", node.names[0].name).partition(".")[0] for node in imports}
    escapes = source.held or packages - {*PURE} or any(isinstance(node, ast.With) for node in nodes)
    return None if escapes else Arguments(Snapshot(example)).values


def read(function: Any, definition: Any, types: Sequence[Any], flags: Any, example: Any = None) -> Program:
    """The nests that may be rearranged under numba's `flags` with no change in results or errors."""
    fastmath = flags.fastmath.flags if flags.fastmath else set()
    tree, lines = definition
    source = capture(function, tree, lines, {})
    if source.tree.args.vararg:
        raise LooplabError("it takes *arguments")
    # An inlined helper comes under its caller's rules, so it must not have asked for others.
    own = {name: getattr(vars(load_module(source.preamble))[name], "targetoptions", {}) for name in source.helpers}
    alike = [n for n, o in own.items() if o.get("fastmath") in (None, "fast" in fastmath)]
    models = {flags.error_model, *(own[name].get("error_model") for name in alike)}
    options = {
        "fastmath": fastmath,
        "error_model": "numpy" if models == {"numpy"} else "python",
        "boundscheck": flags.boundscheck or config.BOUNDSCHECK,
    }
    source = replace(source, helpers={name: source.helpers[name] for name in alike})
    exact, arguments = not ("fast" in fastmath or {"reassoc", "contract"} <= fastmath), copied(example, source, types)
    program = Program(source, types, options, exact=exact, arguments=arguments)
    if arguments is not None and sum(summary.work for summary in program.summaries) < WARM_UP:
        program = Program(source, types, options, exact=exact)
    for subregion in (subregion for subregions in program.forms.values() for subregion in subregions):
        subregion.faults = []  # so the statements as written are compiled too, and no call needs Python
    if not program.subregions:
        raise LooplabError(str(next(iter(program.refusals.values()), "it has no loop and no array code")))
    return program


def by_rule(program: Program, action: Action) -> tuple[ScheduleSpace, Config]:
    """The schedule of an action that does not ask the ranker."""
    summaries = program.summaries
    if action.short_sums:
        summaries = [
            replace(o, extents=o.extents[: o.band] + (SHORT_SUM,) * len(o.extents[o.band :])) for o in summaries
        ]
    space = ScheduleSpace(summaries, host())
    chosen = space.default
    for knob, value in chosen.items():
        if action.light and (most := LIGHT.get(knob.rpartition("_")[2])) and isinstance(value, int) and value:
            chosen[knob] = min(value, most)
    return space, chosen


def scheduled(function: Any, program: Program, space: ScheduleSpace, chosen: Config) -> Any:
    """A Python function for numba to compile in place of this one."""
    module = guarded(Module(program, space.schedules(chosen), {FORM: space.form_of(chosen)}, host().vector_bytes))
    made = getattr(load_module(module.linked("final")), module.name["scheduled"])
    # numba's cache and its messages find a function by these names.
    made.__module__, made.__name__, made.__qualname__ = function.__module__, function.__name__, function.__qualname__
    return made
