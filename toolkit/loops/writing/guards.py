"""The tests that generated code makes of its arguments, before it runs a nest in place of the loop as written."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from toolkit.loops.program import Program, Site
from toolkit.loops.rewrites.nests import bounds_margins
from toolkit.loops.runtime.values import size_of
from toolkit.loops.tree import Affine


def unit_strides(site: Site) -> dict[str, int]:
    """The contiguous axes of strided arrays, which the code for other sizes relies on too."""
    return {
        size: value
        for size, value in site.observed.fixed.items()
        if ".strides" in size and "::1" not in (kind := site.inputs[size.partition(".")[0]])
        if value == size_of(kind.partition("[")[0])
    }


def fitting(site: Site) -> list[str]:
    """What must hold for the nests to give the result of the loop as written."""
    found = [access for nest in site.nests for access in nest.accesses]
    tightest: dict[Any, int] = {}
    for margin in (margin for access in found if not access.cell.masked for margin in bounds_margins(access)):
        tightest[margin.terms] = min(margin.offset, tightest.get(margin.terms, margin.offset))
    conditions = [f"{Affine(terms, offset)} >= 0" for terms, offset in tightest.items() if terms or offset < 0]
    # A tiled reduction does the work around it in its first and last tile, so there must be one.
    conditions += [f"{n.sections[1].stop} > {n.sections[1].start}" for n in site.nests if n.sections]
    arrays, written = dict.fromkeys(a.cell.array for a in found), dict.fromkeys(a.cell.array for a in found if a.writes)
    conditions += [f"apart({a}, {b})" for a, b in itertools.combinations(arrays, 2) if a in written or b in written]
    for array in (array for array in written if "::1" not in site.inputs[array]):  # its own cells may coincide
        kind, _, axes = site.inputs[array].partition("[")
        reach = str(size_of(kind))
        for axis in sorted(
            range(axes.count(":")), key=lambda n: abs(site.observed.values.get(f"{array}.strides[{n}]", -99 + n))
        ):
            conditions.append(f"abs({array}.strides[{axis}]) >= {reach}")
            reach += f" + abs({array}.strides[{axis}]) * ({array}.shape[{axis}] - 1)"
    return list(dict.fromkeys(conditions + [f"{size} == {value}" for size, value in unit_strides(site).items()]))


def failing(program: Program, arguments: Sequence[Any]) -> dict[int, str]:
    """By line, why a site would run as written for these arguments, which may be changed."""
    tests, faults, passed = {site.node.lineno: fitting(site) for site in program.sites}, {}, set()

    def notice(line: int, inputs: dict[str, Any]) -> None:
        scope = inputs | {"apart": lambda a, b: not np.may_share_memory(a, b)}
        if test := next((test for test in tests[line] if not eval(test, scope)), None):
            shared = test.removeprefix("apart(").removesuffix(")").replace(",", " and")
            faults[line] = f"{shared} share memory" if test.startswith("apart(") else f"the schedule needs {test}"
        else:
            passed.add(line)

    program.observed(arguments, notice)
    return {line: fault for line, fault in faults.items() if line not in passed}
