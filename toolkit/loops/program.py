"""A function for given argument types: the nests that were found in it, and why other loops were refused."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numba

from toolkit.core.errors import LooplabError
from toolkit.loops.analysis.legality import rounds_to_integers
from toolkit.loops.loading import load_module
from toolkit.loops.reading.capture import Source, without_knobs
from toolkit.loops.reading.frozen import refuse_changed
from toolkit.loops.reading.inference import infer, short_error, variable_types
from toolkit.loops.reading.liveness import Liveness
from toolkit.loops.reading.observe import ObservedSizes, observe
from toolkit.loops.reading.reader import Reader
from toolkit.loops.rewrites.nests import Nest, nests_of, with_masked_loads
from toolkit.loops.runtime.linking import type_names
from toolkit.loops.runtime.values import SUMS, size_of
from toolkit.loops.schedules.summary import NestSummary, summarise
from toolkit.loops.tree import Affine, Loop, Names, Refusal, Var, assigned, exposed, expressions, subexpressions, walk

MAX_STATEMENTS = 400
LIBERTIES = ("contract", "nnan", "ninf", "nsz", "arcp", "afn")


@dataclass
class Site:
    """One `for` statement of the function, and the nests that can stand in for it."""

    node: ast.For
    loop: Loop
    nests: list[Nest]
    inputs: dict[str, str]
    prelude: dict[str, str]
    observed: ObservedSizes = field(default_factory=ObservedSizes)
    fixed: dict[str, int] = field(default_factory=dict)  # the sizes that the specialised code takes as constants

    @property
    def summaries(self) -> list[NestSummary]:
        itemsizes = {name: size_of(kind.partition("[")[0]) for name, kind in self.inputs.items()}
        sizes = dict(self.observed.values)
        for name, kind in self.inputs.items():
            if kind.endswith("[::1, :]"):
                sizes = {f"{name}.strides[0]": itemsizes[name], f"{name}.strides[1]": 256 * itemsizes[name]} | sizes
        return [summarise(nest, itemsizes, sizes, self.observed.calls) for nest in self.nests]


def float_flags(exact: bool, fastmath: Any) -> tuple[str, ...]:
    """What scheduled code may do to floats."""
    asked = LIBERTIES if fastmath is True or "fast" in (fastmath or ()) else fastmath or ()
    return () if exact else (SUMS, *(flag for flag in LIBERTIES if flag in asked))


def is_prange(node: ast.stmt, namespace: Mapping[str, Any]) -> bool:
    called = ast.unparse(node.iter.func) if isinstance(node, ast.For) and isinstance(node.iter, ast.Call) else ""
    return called.endswith(".prange") or namespace.get(called) is numba.prange


class Program:
    """`arguments`, if given, are examples from which the nests' sizes are learned; they may be changed.

    `knobs` lists the user's own: each with its value in the function as written, and then those to try.
    """

    def __init__(
        self,
        source: Source,
        argument_types: Sequence[Any],
        options: Mapping[str, Any],
        *,
        exact: bool = False,
        arguments: Sequence[Any] | None = None,
        knobs: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.source, self.options, self.knobs = source, dict(options), dict(knobs or {})
        self.types = type_names(argument_types)
        self.exact, self.flags = exact, float_flags(exact, options.get("fastmath"))
        self.strict_line: int | None = None  # where floats decide integers, so that they must stay as written
        self.names = Names(source.taken)
        self.sites: list[Site] = []
        self.refusals: dict[int, Refusal] = {}  # by the line of the loop that was left as written
        self.namespace: dict[str, Any] = vars(load_module(source.preamble))
        for helper in source.compiled:
            refuse_changed(helper)
        firsts = [values[0] for values in self.knobs.values()]
        self.tree = without_knobs(source.tree, self.knobs, as_parameters=True)
        self.liveness = Liveness(self.tree)
        self.variable_types = self.typed([*argument_types, *map(numba.typeof, firsts)])
        self.find(self.tree.body)
        if self.flags and (line := rounds_to_integers([site.loop for site in self.sites])):
            self.flags, self.strict_line, self.sites, self.refusals = (), line, [], {}
            self.find(self.tree.body)
        observations = {}
        if arguments is not None and self.sites:
            observations = self.observed(arguments)
        self.sites = [
            site for site in self.sites if self.settled(site, observations.get(site.node.lineno, ObservedSizes()))
        ]
        self.summaries = [found for site in self.sites for found in site.summaries]

    def observed(self, arguments: Sequence[Any], notice: Any = None) -> dict[int, ObservedSizes]:
        """The sizes at each site, by its line. `notice` is called with that line and the site's inputs."""
        wanted = {site.node.lineno: (site.prelude, list(site.inputs)) for site in self.sites}
        firsts = [values[0] for values in self.knobs.values()]
        return observe(self.tree, self.source.preamble, wanted, [*arguments, *firsts], notice)

    def typed(self, argument_types: Sequence[Any]) -> dict[Any, Any] | Refusal:
        """Each variable's type at each use, or why no loop of this function can be read."""
        line, given = self.tree.lineno, (self.tree, self.namespace, argument_types)
        options = {"locals": self.options["locals"]} if "locals" in self.options else {}
        if sum(isinstance(node, ast.stmt) for node in ast.walk(self.tree)) > MAX_STATEMENTS:
            reason = f"the function has over {MAX_STATEMENTS} statements; move its hot loops into one of their own"
        elif any(len(set(map(numba.typeof, values))) > 1 for values in self.knobs.values()):
            reason = "one of your knobs has values of several types; give them one"
        elif options:
            reason = "`locals=` overrides the variables' types; cast their values instead"
        else:
            try:
                return variable_types(*given, everywhere=False)
            except Exception:  # the probes can get in the way of a constant that numba needs
                reason = "the types of its variables could not be learned"
        try:
            infer(*given, **options)
        except Exception as error:
            raise LooplabError(
                f"numba cannot compile {self.source.name}({', '.join(self.types)}). "
                f"{short_error(error, self.source.lines)} Mend the function, or pass the arguments it is written for."
            ) from None
        return Refusal(line, reason)

    def find(self, body: Sequence[ast.AST], shared: frozenset[str] = frozenset()) -> None:
        """Take each outermost loop that can be scheduled; look inside those that cannot.

        `shared` names what a parallel loop around them carries. numba must see those sums as they are written.
        """
        for node in body:
            if isinstance(node, ast.For):
                try:
                    self.sites.append(self.site(node, shared))
                    continue
                except Refusal as refusal:
                    self.refusals[node.lineno] = refusal
            if isinstance(node, ast.While):
                self.refusals[node.lineno] = Refusal(node.lineno, "a `while` loop has no known length")
            if isinstance(node, ast.For | ast.While | ast.If):
                parallel = self.options.get("parallel") and is_prange(node, self.namespace)
                self.find(node.body + node.orelse, shared | (self.liveness.at[node] if parallel else set()))

    def site(self, node: ast.For, shared: frozenset[str]) -> Site:
        if isinstance(self.variable_types, Refusal):
            raise self.variable_types
        names, live = Names(self.names.taken), self.liveness.after[node]
        reader = Reader(self.namespace, self.source.helpers, names, self.options.get("error_model") == "python")
        loop = reader.read(node, self.variable_types, self.liveness.at[node])
        outlives = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)} & live
        if unread := outlives - set(assigned((loop,))):
            raise Refusal(node.lineno, f"the last value of {min(unread)} is used after the loop")
        nests = nests_of(loop, live, self.flags, names)
        if summed := shared & {name for nest in nests for name in nest.results}:
            raise Refusal(node.lineno, f"the threads of the prange around it share {min(summed)}; use a local total")
        kinds = {part.name: part.kind for part in expressions((loop,)) if isinstance(part, Var)}
        incoming = {name: kinds[name] for name in sorted(exposed((loop,))) if name not in reader.inputs}
        if stray := set(incoming) - self.liveness.at[node]:
            raise Refusal(node.lineno, f"{min(stray)} may be read before it is assigned")
        if not any(nest.accesses or nest.results for nest in nests):
            raise Refusal(node.lineno, "it has no effect")
        self.names = names
        return Site(node, loop, nests, reader.inputs | incoming, reader.prelude)

    def settled(self, site: Site, observed: ObservedSizes) -> bool:
        """Finish a site now that its sizes are known, or refuse it."""
        try:
            site.nests = [with_masked_loads(nest, observed.values or None) for nest in site.nests]
            masked = [access for nest in site.nests for access in nest.accesses if access.cell.masked]
            if masked and self.options.get("boundscheck"):
                raise Refusal(masked[0].line, "boundscheck=True may raise here, so the loop keeps its order")
        except Refusal as refusal:
            self.refusals[site.node.lineno] = refusal
            return False
        loops = [s for s, _ in walk((site.loop,)) if isinstance(s, Loop)]
        indices = [
            part for nest in site.nests for a in nest.accesses for i in a.cell.indices for part in subexpressions(i)
        ]
        sizes = {name for loop in loops for name in loop.bound_names}
        sizes |= {name for part in indices if isinstance(part, Affine) for name in part.names}
        site.observed = observed
        # With knobs of the user's, any size may follow from them.
        site.fixed = {} if self.knobs else {n: v for n, v in observed.fixed.items() if n in sizes or "[" in n}
        return True

    @property
    def leaves_loops(self) -> bool:
        """Whether LLVM's own knobs have something to work on: an innermost loop as written, or no nest at all."""
        loops = [node for node in ast.walk(self.tree) if isinstance(node, ast.For | ast.While)]
        innermost = [n for n in loops if sum(isinstance(inner, ast.For | ast.While) for inner in ast.walk(n)) == 1]
        return not self.sites or any(node.lineno in self.refusals for node in innermost)

    @property
    def takes_hints(self) -> bool:
        return self.leaves_loops and not self.options.get("parallel")

    @property
    def sizes(self) -> dict[str, float]:
        """The loop extents of the nest that does the most work."""
        main = max(self.summaries, key=lambda found: found.work, default=None)
        return dict(zip(main.loops, main.extents, strict=True)) if main else {}

    @property
    def operations(self) -> float:
        """Arithmetic operations in one call, in the nests alone; zero if their sizes are not known."""
        known = all(site.observed.calls for site in self.sites)
        return sum(found.iterations * found.operations for found in self.summaries) * known
