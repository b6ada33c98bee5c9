"""Assembles generated modules: the user's function with its nests replaced, and all that it needs around it."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import itertools
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from toolkit.loops.loading import digest
from toolkit.loops.program import Program, Site
from toolkit.loops.reading.capture import Source, without_knobs
from toolkit.loops.rewrites.sums import mark_running_sums
from toolkit.loops.schedules.plans import Schedule
from toolkit.loops.schedules.space import HINTS
from toolkit.loops.tree import Names
from toolkit.loops.writing.emit import Emitter, specialised
from toolkit.loops.writing.guards import fitting, unit_strides

RUNTIME = (
    "values",
    "formulas",
    "coefficients",
    "approximations",
    "elementary",
    "memory",
    "ordering",
    "lowering",
    "internals",
    "linking",
)
PROVIDED = ("lowered", "dispatching", "hinted", "running_sum")
SAMPLED_SHARE = 32


class Module:
    """The source of a program under one schedule for each nest.

    `settings` holds the values of LLVM's knobs and of the user's own.
    """

    def __init__(
        self, program: Program, schedules: Sequence[Schedule], settings: Mapping[str, Any], vector_bytes: int
    ) -> None:
        self.program, self.settings, self.vector_bytes = program, settings, vector_bytes
        self.names = Names(program.names.taken)
        self.name = {word: self.names.fresh(word) for word in (*PROVIDED, "slot", "part", "runtime", "scheduled")}
        remaining = iter(zip(schedules, program.summaries, strict=True))
        self.parts = [[(nest, *next(remaining)) for nest in site.nests] for site in program.sites]
        self.functions = {
            (role, *key): self.names.fresh(f"{role}_{'_'.join(str(number + 1) for number in key)}")
            for s, parts in enumerate(self.parts)
            for role, keys in [(role, [(s,)]) for role in ("fits", "at_tuned_sizes")]
            + [(role, [(s, n) for n in range(len(parts))]) for role in ("nest", "tuned_nest", "threaded_nest")]
            for key in keys
        }

    def header(self, name: str, site: Site, results: Sequence[str] = (), threaded: bool = False) -> str:
        inputs = site.inputs | ({self.name["part"]: "int64"} if threaded else {})
        parameters = ", ".join(f'{parameter}: "{kind}"' for parameter, kind in inputs.items())
        return f"def {name}({parameters})" + (f' -> "{", ".join(results)}":' if results else ":")

    def nest(self, s: int, n: int, tuned: bool, shortened: int = 0) -> str:
        """One nest's function: with the tuned sizes as constants, or for any sizes."""
        site, (nest, schedule, summary) = self.program.sites[s], self.parts[s][n]
        if shortened:
            nest = replace(nest, band=(replace(nest.band[0], stop=nest.band[0].stop - shortened), *nest.band[1:]))
        known = site.fixed if tuned else unit_strides(site)
        name = self.functions["tuned_nest" if tuned else "nest", s, n]
        lines = [self.header(name, site, [site.inputs[result] for result in nest.results], schedule.thread >= 0)]
        for array, kind in site.inputs.items():
            axes = range(kind.count(":") - kind.count("::"))
            facts = {f: tuple(known.get(f"{array}.{f}[{axis}]") for axis in axes) for f in ("shape", "strides")}
            if stated := [f"{field}={numbers}" for field, numbers in facts.items() if set(numbers) - {None}]:
                lines.append(f"    assume({array}, {', '.join(stated)})")
        nest = specialised(nest, known)
        lines += Emitter(nest, summary, schedule, Names(self.names.taken), self.name["part"], self.vector_bytes).lines
        return "\n".join(lines + [f"    return {', '.join(nest.results)}"] * bool(nest.results))

    def nests(self, general: bool = False) -> list[str]:
        """The functions that fill the slots of `driver()`."""
        sites = self.program.sites
        return [
            self.nest(s, n, bool(site.fixed) and not general)
            for s, site in enumerate(sites)
            for n in range(len(site.nests))
        ]

    def test(self, role: str, s: int, conditions: Sequence[str], purpose: str) -> str:
        header = self.header(self.functions[role, s], self.program.sites[s], ["bool"])
        joined = "\n        and ".join(conditions or ["True"])
        return f'@{self.name["lowered"]}()\n{header}\n    """{purpose}"""\n    return (\n        {joined}\n    )'

    def assembled(self, mode: str, fill: str = "empty") -> str:
        """`mode` is "final"; "driver", whose nests are slots that a worker fills; or "sampled", in which the last
        iterations of each outermost loop run as written and the rest as scheduled.
        """
        program, source, name = self.program, self.program.source, self.name
        pieces, calls, slots = [source.preamble + source.winners * (mode != "sampled")], {}, itertools.count()
        for s, site in enumerate(program.sites):
            arguments, shortened = ", ".join(site.inputs), sample_of(site) if mode == "sampled" else 0
            if mode == "sampled" and not shortened:
                continue
            tests = [f"{self.functions['fits', s]}({arguments})"]
            pieces.append(
                self.test("fits", s, fitting(site), "Every index is in bounds, and no written array overlaps.")
            )
            tuned = f"{self.functions['at_tuned_sizes', s]}({arguments})"
            if site.fixed:
                conditions = [f"{size} == {value}" for size, value in site.fixed.items()]
                pieces.append(self.test("at_tuned_sizes", s, conditions, "The sizes are those that were tuned."))
                tests += [tuned] * (mode != "final")
            lines = []
            for n, (nest, schedule, _) in enumerate(self.parts[s]):
                threaded, results = schedule.thread >= 0, ", ".join(nest.results)
                variants = [True, False] if site.fixed and mode == "final" else [bool(site.fixed)]
                names = [self.functions["tuned_nest" if variant else "nest", s, n] for variant in variants]
                if mode == "driver":
                    header = self.header("nest", site, [site.inputs[r] for r in nest.results], threaded)
                    pieces.append(f"{names[0]} = {name['slot']}({next(slots)}, {header + ' pass'!r})")
                else:
                    decorator = f"@{name['lowered']}({', '.join(map(repr, program.flags))})"
                    pieces += [f"# {schedule}\n{decorator}\n{self.nest(s, n, v, shortened)}" for v in variants]
                given = arguments + f", {name['part']}" * threaded
                call = [f"{results}{' = ' * bool(results)}{function}({given})" for function in names]
                call = call if len(call) == 1 else [f"if {tuned}:", f"    {call[0]}", "else:", f"    {call[1]}"]
                if threaded:
                    wrapper, numba = self.functions["threaded_nest", s, n], source.numba
                    loop = (
                        f"def {wrapper}({arguments}):\n    for {name['part']} in {numba}.prange({schedule.threads}):\n"
                    )
                    body = textwrap.indent("\n".join(call), " " * 8)
                    pieces.append(f"{numba}.get_num_threads()  # starts the threads, which cached code would not do")
                    pieces.append(f"@{numba}.njit(parallel=True)\n{loop}{body}")
                    call = [f"{wrapper}({arguments})"]
                lines += call
            calls[site.node.lineno] = (site, " and ".join(tests), lines, shortened)
        own = {knob: self.settings[knob] for knob in program.knobs}
        written = refilled(without_knobs(source.tree, own), fill)
        scheduled = Replacing(calls).visit(copy.deepcopy(written))
        scheduled.name = name["scheduled"]
        hints = [self.settings.get(hint, 0) for hint in HINTS]
        pipeline = f"{name['hinted']}({', '.join(map(str, hints))})" if any(hints) else None
        if pipeline and program.flags:
            mark_running_sums(scheduled, program.variable_types, name["running_sum"])
        options = [source.signatures, source.checked if mode == "sampled" else source.options]
        tuned = f"{{{program.types}: ({scheduled.name}, {pipeline})}}"
        arguments = ", ".join(filter(None, [source.name, tuned, *options]))
        pieces += [ast.unparse(scheduled), ast.unparse(written), f"{source.name} = {name['dispatching']}({arguments})"]
        return "\n\n\n".join(pieces) + "\n"

    def linked(self, mode: str, fill: str = "empty") -> str:
        """The module, with the runtime imported from this package."""
        slots = [f"from toolkit.loops.loading import slot as {self.name['slot']}"] * (mode == "driver")
        return "\n".join([imports(self.name), *slots, self.assembled(mode, fill)])

    def standalone(self) -> str:
        """The module with the runtime inside it, in a scope of its own: it needs only numba and NumPy."""
        name, kernel = self.name, self.program.source.name
        title = f"{kernel}({', '.join(self.program.types)})".replace("\\", "").replace('"', "")
        return (
            f'"""{title}, tuned by Looplab.\n\n'
            "It needs only numba and NumPy, and is right on any CPU and for any arguments. The kernel is last in\n"
            f'this file; `{name["runtime"]}` is the small compiler that turns its nests into vector code.\n"""\n\n'
            f"from __future__ import annotations\n\n\ndef {name['runtime']}():\n"
            + shielded(kernel)
            + textwrap.indent(runtime_text(), "    ")
            + f"\n    return {', '.join(PROVIDED)}\n\n\n"
            + f"{', '.join(name[word] for word in PROVIDED)} = {name['runtime']}()\n\n"
            + self.program.source.embedded(self.assembled("final"))
        )


class Replacing(ast.NodeTransformer):
    """Puts calls of the nests in place of each scheduled loop, which stays as the way out."""

    def __init__(self, calls: Mapping[int, tuple[Site, str, list[str], int]]) -> None:
        self.calls = calls

    def visit_For(self, node: ast.For) -> Any:
        if node.lineno not in self.calls:
            return self.generic_visit(node)
        site, test, lines, shortened = self.calls[node.lineno]
        prelude = [f"{name} = {text}" for name, text in site.prelude.items()]
        *before, choice = ast.parse("\n".join([*prelude, f"if {test}:", *(f"    {line}" for line in lines)])).body
        assert isinstance(choice, ast.If)
        choice.orelse = [node]
        if shortened:
            sample = copy.deepcopy(node)
            sample.iter = ast.parse(f"range({site.loop.stop - shortened}, {site.loop.stop})", mode="eval").body
            choice.body.append(sample)
        return [*before, choice]


def sample_of(site: Site) -> int:
    """How many of the outermost loop's last iterations a sampled reference runs as written; zero for all of them."""
    length, source = (site.loop.stop - site.loop.start).given(site.fixed), site.node.iter
    plain = isinstance(source, ast.Call) and len(source.args) < 3 and "range" in ast.unparse(source.func)
    outermost = all(nest.band and nest.band[0].var == site.loop.var for nest in site.nests)
    masked = any(access.cell.masked for nest in site.nests for access in nest.accesses)
    possible = plain and outermost and not masked and not length.terms and length.offset >= 4
    return max(length.offset // SAMPLED_SHARE, 1) if possible else 0


def as_written(
    source: Source, knobs: Mapping[str, Sequence[Any]], options: str, fill: str = "empty", declared: bool = True
) -> str:
    """A module that defines the user's function, compiled with these options."""
    tree = refilled(without_knobs(source.tree, {knob: values[0] for knob, values in knobs.items()}), fill)
    names = {word: Names(source.taken).fresh(word) for word in PROVIDED}
    arguments = ", ".join(filter(None, [source.name, "{}", source.signatures * declared, options]))
    head = f"{imports(names)}\n{source.preamble}{source.winners * (options == source.options)}"
    return f"{head}\n\n\n{ast.unparse(tree)}\n\n\n{source.name} = {names['dispatching']}({arguments})\n"


def imports(names: Mapping[str, str]) -> str:
    """Lines that import the runtime from this package, under these names."""
    homes = dict.fromkeys(PROVIDED, "linking") | {"hinted": "internals"}
    return "\n".join(
        f"from toolkit.loops.runtime.{home} import {word}" + f" as {names[word]}" * (names[word] != word)
        for word, home in homes.items()
    )


def scoped(source: Source, name: str, modules: Sequence[Module]) -> str:
    """Lines that bind a kernel that `source` calls to these winners of it, each in a scope of its own."""
    names, lines, tuned = Names(source.taken), [], []
    provided = {word: names.fresh(word) for word in PROVIDED}
    for module in modules:
        maker, inner = names.fresh(f"tuned_{name}"), module.program.source
        head = f"def {maker}({', '.join(module.name[word] for word in PROVIDED)}):"
        lines += [head + "\n" + indented(f"{module.assembled('final')}return {inner.name}")]
        tuned += [f"{module.program.types}: {maker}({', '.join(provided.values())})"]
    arguments = ", ".join(filter(None, [f"{name}.py_func", f"{{{', '.join(tuned)}}}", inner.signatures, inner.options]))
    return "\n\n\n".join(["", *lines, f"{name} = {provided['dispatching']}({arguments})"])


def indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def refilled(tree: ast.FunctionDef, fill: str) -> ast.FunctionDef:
    """With "zeros" or "ones" in place of np.empty. Cells that differ between the two are undefined."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr in ("empty", "empty_like"):
            node.attr = node.attr.replace("empty", fill)
    return tree


def shielded(kernel: str) -> str:
    """Keeps a kernel that is named like a built-in function from hiding it from the runtime."""
    return f"    from builtins import {kernel}\n" * hasattr(builtins, kernel)


@functools.cache
def runtime_text() -> str:
    texts = [(Path(__file__).parents[1] / "runtime" / f"{name}.py").read_text("utf-8") for name in RUNTIME]
    own_imports = re.compile(r"^from (toolkit|__future__)\S* import (\([^)]*\)|.*)\n", re.MULTILINE)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(own_imports.sub("", text) for text in texts))


@functools.cache
def fingerprint(folder: Path = Path(__file__).parents[1]) -> str:
    """Changes with any change to the code in a folder, by default the compiler's."""
    return digest("".join(file.read_text("utf-8") for file in sorted(folder.rglob("*.py"))))
