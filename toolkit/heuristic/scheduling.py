"""Carries out a schedule action: the user's function with its nests replaced, under the user's own rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numba import config

from toolkit.core.errors import LooplabError
from toolkit.heuristic.actions import Action
from toolkit.loops.loading import load_module
from toolkit.loops.program import Program
from toolkit.loops.reading.capture import capture
from toolkit.loops.schedules.space import ScheduleSpace
from toolkit.loops.target import host
from toolkit.loops.writing.module import Module

SHORT_SUM, LIGHT = 4, {"vectors": 1, "rows": 4}


def guarded(module: Module) -> Module:
    """No size is known, so a loop that turns out too short to fill a vector runs as written."""
    for writer in module.writers:
        filled = []
        for nest in writer.site.nests:
            schedule, levels = writer.schedule(nest), [[loop] for loop in nest.band] + nest.levels
            lengths = [loop.stop - loop.start for loop in levels[schedule.vector] if schedule.vector >= 0]
            known = [
                n
                for n in lengths
                if n.terms and {name.partition(".")[0] for name in n.names} <= writer.site.inputs.keys()
            ]
            filled += [f"{n} >= {schedule.width}" for n in known]
        writer.conditions[:0] = dict.fromkeys(filled)
    return module


def read(function: Any, definition: Any, types: Sequence[Any], flags: Any) -> Program:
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
    program = Program(source, types, options, exact=not ("fast" in fastmath or {"reassoc", "contract"} <= fastmath))
    if not program.sites:
        raise LooplabError(str(next(iter(program.refusals.values()), "it has no loop")))
    return program


def scheduled(function: Any, definition: Any, types: Sequence[Any], flags: Any, action: Action) -> tuple[Any, str]:
    """A Python function for numba to compile in place of this one, and its schedule in words."""
    program = read(function, definition, types, flags)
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
    module = guarded(Module(program, space.schedules(chosen), {}, host().vector_bytes))
    made = getattr(load_module(module.linked("final")), module.name["scheduled"])
    # numba's cache and its messages find a function by these names.
    made.__module__, made.__name__, made.__qualname__ = function.__module__, function.__name__, function.__qualname__
    return made, space.describe(chosen)
