"""Writes one site: its nests and tests as functions, and the statements that call them in place of the user's."""

from __future__ import annotations

import ast
import copy
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from toolkit.loops.analysis.guards import unit_strides
from toolkit.loops.program import Program
from toolkit.loops.reading.inference import key_of, local_names
from toolkit.loops.reading.liveness import Liveness
from toolkit.loops.reading.observe import Seen
from toolkit.loops.rewrites.nests import Nest
from toolkit.loops.runtime.combining import OPERATORS
from toolkit.loops.runtime.linking import python_type
from toolkit.loops.runtime.values import size_of
from toolkit.loops.schedules.plans import Schedule
from toolkit.loops.sites import Site, Step
from toolkit.loops.tree import Local, Names, written
from toolkit.loops.writing.emit import Emitter, specialised

SAMPLED_SHARE = 32
LARGE_BYTES = 4 << 20  # from here on, NumPy asks for huge pages
NEUTRAL = {"sum": "0", "product": "1"}


def sample_of(site: Site) -> int:
    """How many of the outermost loop's last iterations a sampled reference runs as written; zero for all of them."""
    if not (loop := site.loop):
        return 0
    length, source = (loop.stop - loop.start).given(site.fixed), getattr(site.nodes[0], "iter", None)
    plain = isinstance(source, ast.Call) and len(source.args) < 3 and "range" in ast.unparse(source.func)
    outermost = all(nest.band and not nest.merged and nest.band[0].var == loop.var for nest in site.nests)
    masked = any(access.cell.masked for nest in site.nests for access in nest.accesses)
    possible = plain and outermost and not masked and not length.terms and length.offset >= 4
    return max(length.offset // SAMPLED_SHARE, 1) if possible else 0


def indented(lines: Sequence[str], depth: int = 1) -> list[str]:
    return [textwrap.indent(line, "    " * depth) for line in lines]


class SiteWriter:
    """`words` gives the module's name for each of the runtime's functions."""

    def __init__(
        self, program: Program, site: Site, number: int, schedules: Sequence[Schedule], names: Names,
        words: Mapping[str, str], vector_bytes: int,
    ) -> None:  # fmt: skip
        self.program, self.site, self.names, self.words, self.vector_bytes = program, site, names, words, vector_bytes
        self.plans = {
            id(n): (schedule, summary)
            for n, schedule, summary in zip(site.nests, schedules, site.summaries, strict=True)
        }
        self.numba = program.source.numba
        roles = ("fits", "at_tuned_sizes", "as_written", "site", "ready", "tuned", "advise")
        self.name = {role: names.fresh(f"{role}_{number}") for role in roles}
        self.functions = {
            (role, id(nest)): names.fresh(f"{role}_{number}_{place}")
            for place, nest in enumerate(site.nests + [piece for piece in site.pieces if not piece.scheduled], 1)
            for role in ("nest", "tuned_nest", "threaded_nest")
        }
        self.conditions = list(site.conditions)

    # Functions

    def header(self, name: str, parameters: Mapping[str, str], results: Sequence[str] = ()) -> str:
        listed = ", ".join(f'{parameter}: "{kind}"' for parameter, kind in parameters.items())
        return f"def {name}({listed})" + (f' -> "{", ".join(results)}":' if results else ":")

    def schedule(self, nest: Nest) -> Schedule:
        return self.plans[id(nest)][0] if nest.scheduled else Schedule.as_written()

    def nest_header(self, name: str, nest: Nest) -> str:
        part = {self.words["part"]: "int64"} if self.schedule(nest).thread >= 0 else {}
        return self.header(name, self.site.parameters(nest) | part, list(nest.result_kinds.values()))

    def nest(self, nest: Nest, tuned: bool, shortened: int = 0) -> str:
        """One nest's function: with the tuned sizes as constants, or for any sizes."""
        site, summary = self.site, self.plans[id(nest)][1] if nest.scheduled else None
        known = site.sizes(site.fixed if tuned else unit_strides(site))
        lines, own = [self.nest_header(self.functions["tuned_nest" if tuned else "nest", id(nest)], nest)], nest
        for array, kind in site.parameters(nest).items():
            axes = range(kind.count(":") - kind.count("::"))
            facts = {f: tuple(known.get(f"{array}.{f}[{axis}]") for axis in axes) for f in ("shape", "strides")}
            facts |= {"ring": (site.rings.get(array),)}
            if stated := [f"{field}={numbers}" for field, numbers in facts.items() if set(numbers) - {None}]:
                lines.append(f"    assume({array}, {', '.join(stated)})")
        if shortened:
            own = replace(nest, band=(replace(nest.band[0], stop=nest.band[0].stop - shortened), *nest.band[1:]))
        names = Names(self.names.taken)
        lines += Emitter(
            specialised(own, known), summary, self.schedule(nest), names, self.words["part"], self.vector_bytes
        ).lines
        return "\n".join(lines + [f"    return {', '.join(nest.results)}"] * bool(nest.results))

    def test(self, role: str, conditions: Sequence[str], purpose: str) -> str:
        header, joined = (
            self.header(self.name[role], self.site.inputs, ["bool"]),
            "\n        and ".join(conditions or ["True"]),
        )
        return f'@{self.words["lowered"]}()\n{header}\n    """{purpose}"""\n    return (\n        {joined}\n    )'

    # Statements

    def replace_in(self, function: ast.FunctionDef, mode: str, slots: Iterator[int], fill: str) -> list[str]:
        """Put calls in place of the site's statements, which stay as the way out. Returns the definitions they need."""
        site, self.mode, self.slots, self.fill = self.site, mode, slots, fill
        self.shortened = sample_of(site) if mode == "sampled" else 0
        if mode == "sampled" and not self.shortened:
            return []
        self.definitions = [
            self.test("fits", self.conditions, "Every index is in bounds, and no written array overlaps.")
        ]
        self.firsts: list[str] = []  # for the start of the function
        arguments = ", ".join(site.inputs)
        lines, test = [f"{name} = {text}" for name, text in site.prelude.items()], f"{self.name['fits']}({arguments})"
        if site.fixed:
            conditions = [f"{size} == {value}" for size, value in site.fixed.items()]
            self.definitions.append(self.test("at_tuned_sizes", conditions, "The sizes are those that were tuned."))
            self.tuned = f"{self.name['at_tuned_sizes']}({arguments})"
            if mode != "final":
                test += f" and {self.tuned}"
            elif not site.loop:
                lines, self.tuned = [*lines, f"{self.name['tuned']} = {self.tuned}"], self.name["tuned"]
        if site.checks:
            ready = self.name["ready"]
            lines += [
                f"{ready} = {test}",
                f"if {ready}:",
                *indented([*self.steps(site.checks), f"{ready} = not {site.failed}"]),
            ]
            test = ready
        lines += [f"if {test}:", *indented(self.steps(site.steps) or ["pass"])]
        blocks = [getattr(node, field, None) for node in ast.walk(function) for field in ("body", "orelse")]
        places = ((block, n) for block in blocks if isinstance(block, list) for n in range(len(block)))
        block, start = next((block, n) for block, n in places if key_of(block[n]) == key_of(site.nodes[0]))
        own = block[start : start + len(site.nodes)]
        block[start : start + len(own)] = (self.for_numpy if self.program.refused else self.for_numba)(lines, own)
        function.body[:0] = ast.parse("\n".join(self.firsts)).body
        return self.definitions

    def taken(self) -> list[str]:
        """The function's own names that the site's statements read."""
        nodes, local = self.site.nodes, local_names(self.program.tree)
        live = Liveness(self.program.tree).before(nodes, set(self.site.results), (set(), set()))
        return sorted(live & local)

    def for_numba(self, lines: list[str], own: list[ast.stmt]) -> list[ast.stmt]:
        site = self.site
        results = {name: result.text for name, result in site.results.items() if result.text != name}
        lines += indented([f"{', '.join(results)} = {', '.join(results.values())}"] * bool(results))
        *before, choice = ast.parse("\n".join(lines)).body
        assert isinstance(choice, ast.If)
        choice.orelse = self.way_out(own)
        choice.body += copy.deepcopy(site.leftover)
        if self.shortened and site.loop:
            sample: Any = copy.deepcopy(own[0])
            sample.iter = ast.parse(f"range({site.loop.stop - self.shortened}, {site.loop.stop})", mode="eval").body
            choice.body.append(sample)
        return [*before, choice]

    def way_out(self, own: list[ast.stmt]) -> list[ast.stmt]:
        """numba takes seconds over array code. Where the guards are expected to hold, that can wait until they fail."""
        site, source, types = self.site, self.program.source, self.program.variable_types
        kinds = [spelled_type(types.get(result.key), self.numba) for result in site.results.values()]  # type: ignore[union-attr]
        expected = site.faults and not any(site.faults) and not site.parallel
        if (
            not (site.whole_arrays and expected and all(kinds))
            or source.held
            or source.kernels
            or self.program.options.get("locals")
        ):
            return own
        name, taken, results = self.name["as_written"], ", ".join(self.taken()), "".join(f"{r}, " for r in site.results)
        body = "\n".join(indented([*map(ast.unparse, own), f"return ({results})"]))
        compiled = f"{self.numba}.njit({name}, {source.options})"
        self.definitions.append(f"def {name}({taken}):\n{body}")
        self.definitions.append(
            f"{name} = {self.words['deferred']}({compiled}, {self.numba}.types.Tuple([{', '.join(kinds)}]))"
        )
        return ast.parse(f"{results}{' = ' * bool(results)}{name}(({taken}{',' * bool(taken)}))").body

    def for_numpy(self, lines: list[str], own: list[ast.stmt]) -> list[ast.stmt]:
        site, name, seen = self.site, self.name["site"], self.program.visits[key_of(self.site.nodes[0])].variables[-1]
        taken = [own for own in self.taken() if own in seen]
        texts = "".join(f"{result.text}, " for result in site.results.values())
        body = indented([*lines, f"    return ({texts}True,)", "return None"])
        stored = [n for n, own in enumerate(taken) if own in written(site.body)]
        kinds = [result.kind.replace("bool", "bool_") for result in site.results.values()]
        wanted = tuple(python_type(example(seen[own])) for own in taken)
        self.definitions.append("\n".join([f"def {name}({', '.join(taken)}):", *body]))
        self.definitions.append(f"{name} = {self.words['from_python']}({name}, {wanted}, {stored}, {[*kinds, '']})")
        done, results = self.name["ready"], "".join(f"{result}, " for result in site.results)
        *before, choice = ast.parse(f"{done} = {name}({', '.join(taken)})\nif {done}: {results}{done}, = {done}").body
        assert isinstance(choice, ast.If)
        choice.body, choice.orelse = choice.body + copy.deepcopy(site.leftover), own
        return [*before, choice]

    def steps(self, steps: Sequence[Step]) -> list[str]:
        lines = []
        for step in steps:
            what = step.what
            own = (
                [what]
                if isinstance(what, str)
                else self.allocation(what)
                if isinstance(what, Local)
                else self.call(what)
            )
            lines += indented(own, step.depth)
        return lines

    def allocation(self, array: Local) -> list[str]:
        """A temporary of a site that runs again and again is made once, or when its shape changes."""
        site, name, numpy = self.site, array.name, self.words["numpy"]
        kind, ndim = site.made.get(name, (array.kind, len(array.shape)))
        lengths = [site.rings[name], *array.shape[1:ndim]] if name in site.rings else array.shape[:ndim]
        shape, dtype = (
            f"({', '.join(map(str, lengths))}{',' * (ndim == 1)})",
            f"{numpy}.{kind.replace('bool', 'bool_')}",
        )
        made = f"{numpy}.{self.fill}({shape}, {dtype})"
        if not site.repeated or self.program.refused or any(name in result.needs for result in site.results.values()):
            return [f"{name} = {made}", *self.advice(array, name)]
        kept = self.names.numbered(f"{name}_kept")
        self.firsts.append(f"{kept} = {numpy}.empty({(0,) * ndim}, {dtype})")
        return [
            f"if {kept}.shape != {shape}:",
            f"    {kept} = {made}",
            *indented(self.advice(array, kept)),
            f"{name} = {kept}",
        ]

    def advice(self, array: Local, name: str) -> list[str]:
        """Lines that ask for huge pages for a new array, if it can be large."""
        site, advise = self.site, self.name["advise"]
        sizes = site.sizes({} if self.mode == "final" else site.fixed)
        lengths = [sizes.get(f"{array.name}.shape[{axis}]", LARGE_BYTES) for axis in range(len(array.shape))]
        if math.prod(lengths) * size_of(array.kind) < LARGE_BYTES:
            return []
        header = self.header(advise, {"address": "int64", "size": "int64"})
        definition = f"@{self.words['lowered']}()\n{header}\n    huge_pages(address, size)"
        self.definitions += [definition] * (definition not in self.definitions)
        return [f"if {name}.nbytes >= {LARGE_BYTES}:", f"    {advise}({name}.ctypes.data, {name}.nbytes)"]

    def call(self, nest: Nest) -> list[str]:
        site, schedule, part = self.site, self.schedule(nest), self.words["part"]
        threaded = schedule.thread >= 0
        specialises = bool(site.fixed) and nest.scheduled
        variants = [True, False] if specialises and self.mode == "final" else [specialises]
        names = [self.functions["tuned_nest" if variant else "nest", id(nest)] for variant in variants]
        if self.mode == "driver" and nest.scheduled:
            header = self.nest_header("nest", nest) + " pass"
            self.definitions.append(f"{names[0]} = {self.words['slot']}({next(self.slots)}, {header!r})")
        else:
            decorator = (
                f"# {schedule}\n" * nest.scheduled
                + f"@{self.words['lowered']}({', '.join(map(repr, self.program.flags))})"
            )
            self.definitions += [f"{decorator}\n{self.nest(nest, variant, self.shortened)}" for variant in variants]
        own = {name: self.names.numbered(f"{name}_parts") for name in nest.merged if threaded}
        shown = {name: f"{parts}[{part}]" for name, parts in own.items()}
        given = ", ".join([*(shown.get(name, name) for name in site.parameters(nest)), *[part] * threaded])
        results = ", ".join(shown.get(name, name) for name in nest.results)
        lines = [f"{results}{' = ' * bool(results)}{function}({given})" for function in names]
        lines = lines if len(lines) == 1 else [f"if {self.tuned}:", f"    {lines[0]}", "else:", f"    {lines[1]}"]
        if not threaded:
            return lines
        wrapper = self.functions["threaded_nest", id(nest)]
        chooses = [] if len(variants) == 1 or site.loop else [self.tuned]
        arguments = ", ".join([*site.parameters(nest), *own.values(), *chooses])
        loop = [f"def {wrapper}({arguments}):", f"    for {part} in {self.numba}.prange({schedule.threads}):"]
        self.definitions.append(f"{self.numba}.get_num_threads()  # starts the threads, which cached code would not do")
        self.definitions.append("\n".join([f"@{self.numba}.njit(parallel=True)", *loop, *indented(lines, 2)]))
        before, after = self.merging(nest, own, schedule.threads)
        return [*before, f"{wrapper}({arguments})", *after]

    def merging(self, nest: Nest, own: Mapping[str, str], threads: int) -> tuple[list[str], list[str]]:
        """Lines that give each thread its `own` totals and copies, and lines that join those, in the threads' order."""
        numpy, part, before, after, steps = self.words["numpy"], self.words["part"], [], [], []
        for name, parts in own.items():
            way = nest.merged[name]
            if name not in nest.results:
                before.append(f"{parts} = {self.words['copies']}({name}, {threads}, {way != 'sum'})")
                after.append(f"{self.words['merge']}({name}, {parts}, {way != 'sum'}, {way == 'min'})")
                continue
            kind, start = f"{numpy}.{nest.result_kinds[name].replace('bool', 'bool_')}", NEUTRAL.get(way, name)
            before.append(f"{parts} = {numpy}.full({threads}, {start}, {kind})")
            if way.startswith("arg"):
                steps.append(f"if {parts}[{part}] {'<' if way == 'argmin' else '>'} {name}:")
                steps += [f"    {n} = {own[n]}[{part}]" for n in own if n == name or nest.merged[n] == f"with {name}"]
            elif op := OPERATORS.get(way):
                function = f"{numpy}.{op}" if op.endswith("imum") else op
                joined = f"{function}({name}, {parts}[{part}])" if op.isalpha() else f"{name} {op} {parts}[{part}]"
                steps.append(f"{name} = {kind}({joined})")
        return before, after + [f"for {part} in range({threads}):", *indented(steps)] * bool(steps)


def spelled_type(given: Any, module: str) -> str:
    """A number's or an array's type as source text; empty for any other."""
    if type(given) is numba.types.Array:
        element = spelled_type(given.dtype, module)
        return element and f"{module}.types.Array({element}, {given.ndim}, {given.layout!r}, {not given.mutable})"
    simple = isinstance(given, numba.types.Number | numba.types.Boolean)
    return f"{module}.types.{given.name.replace('bool', 'boolean')}" if simple else ""


def example(value: Any) -> Any:
    """A value of the same type as one that was observed."""
    if isinstance(value, tuple):
        return type(value)(*map(example, value)) if hasattr(value, "_fields") else tuple(map(example, value))
    if not isinstance(value, Seen):
        return value
    array = np.empty((4,) * len(value.shape), value.dtype, "F" if value.layout == "F" else "C")
    return array[..., ::2] if value.layout == "A" else array
