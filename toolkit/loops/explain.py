"""Says, line by line, what was scheduled, what was refused, and what the user could change."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from toolkit.loops.analysis import legality
from toolkit.loops.program import Program
from toolkit.loops.rewrites.nests import Nest
from toolkit.loops.tree import Load, Loop, Op, Refusal, accesses, carried, expressions, spelled, walk


def explain(program: Program) -> str:
    notes = [note for site in program.sites for nest in site.nests for note in about(nest, site.loop)]
    if program.strict_line:
        notes.append((program.strict_line, "floats decide an integer here, so none is fused or reordered."))
    scheduled = [site.node.lineno for site in program.sites]
    for line, refusal in program.refusals.items():
        loop = next(n for n in ast.walk(program.tree) if isinstance(n, ast.For | ast.While) and n.lineno == line)
        instead = any(line < inner <= (loop.end_lineno or line) for inner in scheduled)
        outcome = f"The loop on line {line} keeps its order" + ("; loops inside it are scheduled." if instead else ".")
        notes.append((refusal.line, f"{refusal.reason}. {outcome}"))
    lines = [f"Line {n}, `{program.source.lines.get(n, '')}`: {text}" for n, text in sorted(dict.fromkeys(notes))]
    if program.leaves_loops:
        lines.append("What is not scheduled gets LLVM's own knobs: vector width, interleaving and unrolling.")
    return "\n".join(lines)


def about(nest: Nest, written: Loop) -> Iterator[tuple[int, str]]:
    if names := [loop.var for loop in nest.band]:
        subject = f"loops {', '.join(names)} are" if len(names) > 1 else f"the steps of loop {names[0]} are"
        yield nest.line, f"{subject} independent: free to be reordered, tiled, vectorised and shared among threads."
    if nest.within:
        yield nest.line, f"triangular, so tiles run where `{spelled(nest.within)}` holds, with the rest masked."
    for loop in (loop for level in nest.levels for loop in level):
        try:
            combined = nest.lane_reductions(loop)
            what = " and ".join(f"the {how} {name.removesuffix('_cell')}" for name, how in combined.items())
            tiles = ", or tiled" * (nest.sections is not None and loop is nest.sections[1])
            yield loop.line, f"loop {loop.var} {f'computes {what}, and ' * bool(what)}can be vectorised{tiles}."
        except Refusal as refusal:
            yield refusal.line, f"{refusal.reason}, so loop {loop.var} is not vectorised."
        yield from widened(loop)
    for access in nest.accesses:
        if access.cell.masked:
            shown = spelled(Load(access.cell.kind, access.cell.array, access.cell.indices))
            yield access.line, f"{shown} may wrap around or depends on the data, so it is loaded with more care."
    if not nest.band and (reason := legality.dependence(written, list(accesses((written,))))):
        yield reason.line, f"{reason.reason}, so it is kept in a register as a reduction."


def widened(loop: Loop) -> Iterator[tuple[int, str]]:
    """A float64 total over float32 data is kept as written, though it halves the lanes."""
    widens = any(
        isinstance(part, Op) and part.op == "cast" and (part.kind, part.operands[0].kind) == ("float64", "float32")
        for part in expressions(loop.body)
    )
    for name, kind in carried(loop.body).items():
        if widens and kind == "float64":
            line = next(s.line for s, _ in walk(loop.body) if getattr(s, "name", "") == name)
            advice = "Start it from np.float32(0) if float32 is precise enough."
            yield line, f"{name} is a float64 total of float32 values, which halves the lanes. {advice}"
