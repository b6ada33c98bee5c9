"""Tiles across nests: an outer loop calls each nest for a few rows at a time.

`strips` takes several nests through their rows together, so that what one leaves for the next is still in the cache.
`slabs` does so for several steps of a time loop. `wavefront` runs a loop with dependences along its diagonals.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from toolkit.compiler.ir.tree import Access, Affine, Local, Loop, declared, perfect, substituted
from toolkit.compiler.passes.subregions import Step, Subregion
from toolkit.compiler.runtime.values import size_of
from toolkit.compiler.schedules.nests import Nest
from toolkit.compiler.syntax import Names

STRIP_BYTES, SLAB_BYTES, CACHED_BYTES = 256 << 10, 4 << 20, 16 << 20
WAVE_ROWS = 24


def row_of(nest: Nest, access: Access) -> tuple[int, Affine] | None:
    """The axis that an access walks along with the nest's first loop, and how far ahead of that loop it is."""
    var, loops = nest.band[0].var, {loop.var for loop in access.loops}
    for axis, index in enumerate(access.cell.indices):
        if isinstance(index, Affine) and index.names & loops == {var} and index[var] == 1:
            return axis, index.given({var: 0})
    return None


def lag(earlier: Nest, later: Nest) -> float:
    """How many rows the later nest must stay behind the earlier; infinity if no number is enough."""
    most, private = -math.inf, declared(earlier.body) | declared(later.body)
    for a, b in itertools.product(earlier.accesses, later.accesses):
        if a.cell.array == b.cell.array and (a.writes or b.writes) and a.cell.array not in private:
            x, y = row_of(earlier, a), row_of(later, b)
            gap = (y[1] - x[1]).constant if x and y and x[0] == y[0] else None
            most = max(most, math.inf if gap is None else gap)
    return most


def delays(nests: Sequence[Nest], known: Sequence[int] = ()) -> list[int] | None:
    """How many rows each nest must stay behind the first; None if that is too many, or not known.

    `known` has the answer for the first few.
    """
    found: list[float] = list(known)
    for nest in nests[len(found) :]:
        lags = [delay + lag(earlier, nest) for delay, earlier in zip(found, nests, strict=False)]
        found.append(max(lags) if max(lags, default=-math.inf) > -math.inf else 0)
    return None if any(abs(delay) > 64 for delay in found) else list(map(int, found))


def is_banded(step: Step) -> bool:
    return isinstance(step.what, Nest) and bool(step.what.band) and not step.depth and not step.what.within


def row_bytes(subregion: Subregion, nests: Sequence[Nest]) -> int:
    """What the nests touch for each step of their first loops."""
    sizes, found = subregion.sizes(subregion.observed.values), {}
    for nest in nests:
        for access in nest.accesses:
            if row := row_of(nest, access):
                name, axes = access.cell.array, range(len(access.cell.indices))
                cells = math.prod(sizes.get(f"{name}.shape[{axis}]", 1) for axis in axes if axis != row[0])
                found[name] = cells * size_of(access.cell.dtype)
    return max(sum(found.values()), 1)


def row_count(subregion: Subregion, nests: Sequence[Nest]) -> int:
    return max(
        (nest.band[0].stop - nest.band[0].start).given(subregion.observed.values).constant or 0 for nest in nests
    )


def calls(
    subregion: Subregion,
    nests: Sequence[Nest],
    lags: Sequence[int],
    front: str,
    rows: int,
    depth: int,
    names: Names,
    times: float,
) -> list[Step]:
    """Steps that call each nest for the rows from `front` on. Each nest stays behind by its lag."""
    steps, (low, high) = [], (names.numbered(word) for word in ("first_row", "end_row"))
    subregion.counters |= {low: 0, high: rows}
    for nest, behind in zip(nests, lags, strict=True):
        loop, start = nest.band[0], Affine.of(front) - behind
        line = f"{low}, {high} = max({start}, {loop.start}), min({start + rows}, {loop.stop})"
        strip = replace(nest, band=(replace(loop, start=Affine.of(low), stop=Affine.of(high)), *nest.band[1:]))
        steps += [Step(line, depth), Step(f"if {low} < {high}:", depth), Step(strip, depth + 1, times)]
    return steps


def reach(nests: Sequence[Nest], lags: Sequence[int]) -> tuple[str, str]:
    """Source text for the first and the last value of the row counter `front`."""
    ends = [
        dict.fromkeys(str(getattr(n.band[0], end) + lag) for n, lag in zip(nests, lags, strict=True))
        for end in ("start", "stop")
    ]
    start, stop = (
        f"{way}({', '.join(own)})" if len(own) > 1 else next(iter(own))
        for way, own in zip(("min", "max"), ends, strict=True)
    )
    return start, stop


def strips(subregion: Subregion, live: Collection[str], names: Names) -> None:
    """Make neighbouring nests pass over their rows together, and shrink their temporaries to a few rows."""
    groups, behind = list[list[Step]](), None  # the delays of the last group's members
    for step in (step for step in subregion.steps if not isinstance(step.what, Local)):
        members: list[Any] = [*groups[-1], step] if groups else []
        may_join = members and all(map(is_banded, members))
        behind = delays([member.what for member in members], behind or ()) if may_join else None
        groups[-1:] = [[*groups[-1], step]] if behind else [*groups[-1:], [step]]
    steps = [step for step in subregion.steps if isinstance(step.what, Local)]
    for group in groups:
        nests: list[Nest] = [step.what for step in group]  # type: ignore[misc]
        if (
            len(group) < 2
            or (count := row_count(subregion, nests)) * (each := row_bytes(subregion, nests)) < 3 * STRIP_BYTES
            or count < 2
        ):
            steps += group
            continue
        lags, elsewhere = (
            delays(nests) or [],
            {a.cell.array for n in subregion.pieces if not any(n is own for own in nests) for a in n.accesses},
        )
        spreads = {}
        for name in subregion.arrays.keys() - elsewhere - set(live):
            uses = [
                (row_of(n, a), d) for n, d in zip(nests, lags, strict=True) for a in n.accesses if a.cell.array == name
            ]
            places = [(row[1] - behind).constant if row and not row[0] else None for row, behind in uses]
            if places and None not in places:
                spreads[name] = max(places) - min(places)  # type: ignore
        spread = max(spreads.values(), default=0)
        least = 1 if all(len(nest.band) > 1 and len(nest.band) + len(nest.levels) > 2 for nest in nests) else 8
        ring = 1 << max(max(STRIP_BYTES // each, least).bit_length() - 1, (spread + least - 1).bit_length())
        rows, front = ring - spread, names.numbered("front")
        if rows >= count:
            steps += group
            continue
        subregion.rings |= dict.fromkeys(spreads, ring)
        steps += [Step(f"for {front} in range({', '.join(reach(nests, lags))}, {rows}):")]
        steps += calls(subregion, nests, lags, front, rows, 1, names, count / rows)
    subregion.steps = steps


def slabs(subregion: Subregion, count: str, times: float, names: Names) -> bool:
    """Make a subregion that is the body of a time loop do `count` of its steps, if that is right and worth while."""
    work = [step for step in subregion.steps if not isinstance(step.what, Local)]
    nests: list[Nest] = [step.what for step in work]  # type: ignore[misc]
    if (
        not work
        or subregion.checks
        or subregion.exits
        or not all(map(is_banded, work))
        or (lags := delays(nests)) is None
    ):
        return False
    pairs = itertools.product(zip(nests, lags, strict=True), repeat=2)
    slope, each = max(max(d + lag(a, b) - e for (a, d), (b, e) in pairs), 0), row_bytes(subregion, nests)
    if slope > 64 or row_count(subregion, nests) * each < CACHED_BYTES // 8:
        return False
    rows, depth = max(2 * STRIP_BYTES // each - 2, 4), max(min(SLAB_BYTES // each // max(int(slope), 1), 64), 2)
    first, span, front, step, here = (names.numbered(w) for w in ("first_step", "span", "front", "step", "here"))
    start, stop = reach(nests, lags)
    subregion.steps = [step for step in subregion.steps if isinstance(step.what, Local)] + [
        Step(f"for {first} in range(0, {count}, {depth}):"),
        Step(f"{span} = min({count} - {first}, {depth})", 1),
        Step(f"for {front} in range({start}, {stop} + {span} * {int(slope)}, {rows}):", 1),
        Step(f"for {step} in range({span}):", 2),
        Step(f"{here} = {front} - {step} * {int(slope)}", 3),
        *calls(subregion, nests, lags, here, rows, 3, names, times * row_count(subregion, nests) / rows),
    ]
    return True


def wavefront(subregion: Subregion, nest: Nest, skew: int, names: Names) -> list[Step]:
    """The nest's two loops in strips of rows. Within one, each row runs `skew` cells behind the row above."""
    outer, inner = perfect(nest.body[0])  # type: ignore[arg-type]
    top, wave, low, high = (names.numbered(word) for word in ("top", "wave", "first_row", "end_row"))
    rows, columns = (
        (loop.stop - loop.start).given(subregion.observed.values).constant or 256 for loop in (outer, inner)
    )
    subregion.counters |= {low: 0, high: WAVE_ROWS, wave: 0}
    body = substituted(inner.body, {inner.var: Affine.of(wave) - Affine.of(outer.var) * skew})
    diagonal = replace(
        nest, band=(Loop(outer.var, Affine.of(low), Affine.of(high), (), outer.line),), body=body, scheduled=True
    )
    first, here = inner.start + Affine.of(top) * skew, Affine.of(wave)
    lines = {
        f"for {top} in range({outer.start}, {outer.stop}, {WAVE_ROWS}):": 0,
        f"for {wave} in range({first}, {inner.stop + (Affine.of(top) + (WAVE_ROWS - 1)) * skew}):": 1,
        f"{low} = max({top}, ({here - inner.stop}) // {skew} + 1)": 2,
        f"{high} = min({top} + {WAVE_ROWS}, {outer.stop}, ({here - inner.start}) // {skew} + 1)": 2,
    }
    around = [Step(line, depth, brief=True) for line, depth in lines.items()]
    return [*around, Step(diagonal, 2, rows * columns / WAVE_ROWS)]
