"""A function for given argument types: the subregions that were found in it, and why other statements were refused."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numba

from toolkit.compiler.driver.partition import Partitioner
from toolkit.compiler.frontend.builder import Rules, seen_inputs
from toolkit.compiler.frontend.inlining import NO_FASTMATH
from toolkit.compiler.frontend.normalisation import prepared
from toolkit.compiler.frontend.numba_types import Types, infer, short_error, variable_types
from toolkit.compiler.frontend.observed_values import Visits, observe
from toolkit.compiler.frontend.scopes import Function
from toolkit.compiler.frontend.step_counts import counted_steps
from toolkit.compiler.ir.legality import Recurrence
from toolkit.compiler.passes.guards import fault
from toolkit.compiler.passes.pipeline import FORMS
from toolkit.compiler.passes.subregions import Subregion
from toolkit.compiler.refusals import Refusal
from toolkit.compiler.runtime import internals
from toolkit.compiler.runtime.linking import type_names
from toolkit.compiler.runtime.values import SUMS
from toolkit.compiler.schedules.summary import NestSummary
from toolkit.compiler.source.capture import Source, without_knobs
from toolkit.compiler.source.frozen_globals import refuse_changed
from toolkit.compiler.source.liveness import Liveness
from toolkit.compiler.source.loader import load_module
from toolkit.compiler.syntax import Names, key_of
from toolkit.core.errors import LooplabError

MAX_STATEMENTS = 400
LIBERTIES = ("contract", "nnan", "ninf", "nsz", "arcp", "afn")


class Uncompilable(LooplabError, numba.TypingError):
    """numba refuses the function."""


def float_flags(exact: bool, fastmath: Any) -> tuple[str, ...]:
    """The fast-math flags, which say how scheduled code may change floating-point results."""
    asked = LIBERTIES if fastmath is True or "fast" in (fastmath or ()) else fastmath or ()
    return () if exact else (SUMS, *(flag for flag in LIBERTIES if flag in asked))


class Forms:
    """A function's subregions under each distinct form, and why other statements were refused."""

    forms: dict[str, list[Subregion]]
    refusals: dict[ast.stmt, Refusal]
    types: tuple[str, ...]
    knobs: dict[str, Sequence[Any]]
    written: ast.FunctionDef
    lines: dict[int, str]  # its source, by line
    host: str  # what runs the statements that are not compiled
    notes: Sequence[tuple[int, str]] = ()  # further remarks for the user, each with its line
    form = FORMS[0].name

    @property
    def hinted_loops(self) -> list[ast.stmt]:
        return []

    @property
    def hints(self) -> tuple[str, ...]:
        return ()

    def under(self, form: str) -> Self:
        """The same program, with the subregions of one of its forms."""
        other = copy.copy(self)
        other.form = form
        return other

    @property
    def subregions(self) -> list[Subregion]:
        return self.forms[self.form]

    @property
    def summaries(self) -> list[NestSummary]:
        return [summary for subregion in self.subregions for summary in subregion.summaries]

    @property
    def other_forms(self) -> dict[str, list[NestSummary]]:
        return {form: self.under(form).summaries for form in list(self.forms)[1:]}

    @property
    def sizes(self) -> dict[str, float]:
        """The loop extents of the nest that does the most work."""
        main = max(self.summaries, key=lambda found: found.work, default=None)
        return dict(zip(main.loops, main.extents, strict=True)) if main else {}

    @property
    def operations(self) -> float:
        """Arithmetic operations in one call, in the nests alone; zero if their sizes are not known."""
        known = all(subregion.observed.calls for subregion in self.subregions)
        return sum(found.iterations * found.operations for found in self.summaries) if known else 0.0


class Program(Forms):
    """A function that numba compiles. `arguments`, if given, show the sizes; they may be changed.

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
        self.types, self.written, self.lines, self.host = type_names(argument_types), source.tree, source.lines, "numba"
        self.exact, self.flags = exact, float_flags(exact, options.get("fastmath"))
        self.namespace: dict[str, Any] = vars(load_module(source.preamble))
        for helper in source.compiled:
            refuse_changed(helper)
        firsts = [values[0] for values in self.knobs.values()]
        self.prepare()
        self.variable_types = self.typed([*argument_types, *map(numba.typeof, firsts)])
        self.steps = {} if arguments is None else self.counted(arguments)
        self.visits = {} if arguments is None else self.observed(arguments)
        self.forms = {FORMS[0].name: []}
        self.refusals = {}
        self.exact_names: set[str] = set()  # the variables and arrays whose floats decide an integer
        if isinstance(self.variable_types, Refusal):
            self.refusals = {node: self.variable_types for node in self.tree.body if isinstance(node, ast.For)}
        else:
            forced = self.options.get("locals", {})
            function = Function(self.variable_types, Liveness(self.tree), self.namespace, source.helpers, forced)
            self.find(function)
            if any(NO_FASTMATH in refusal.reason for refusal in self.refusals.values()):
                # fastmath is only a permission, so the nests can give it up to inline a stricter helper.
                self.flags = float_flags(exact, False)
                self.find(function)

    def prepare(self) -> None:
        """Inline the helpers that run under the same rules as the function."""
        source, self.names = self.source, Names(self.source.taken)

        def follows(name: str) -> bool:
            value = self.namespace[name]
            if numba.extending.is_jitted(value):
                return not (name in source.kernels or value.locals or internals.declared(value))
            return True

        helpers = {name: tree for name, tree in source.helpers.items() if follows(name)}
        self.prepared = prepared(source.tree, helpers, self.namespace, self.names)
        self.tree = without_knobs(self.prepared, self.knobs, as_parameters=True)

    def observed(self, arguments: Sequence[Any]) -> dict[int, Visits]:
        firsts = [values[0] for values in self.knobs.values()]
        return observe(self.tree, self.source.preamble, [*arguments, *firsts])

    def counted(self, arguments: Sequence[Any]) -> dict[int, float]:
        helpers = [copy.copy(tree) for tree in self.source.trees[1:]]
        for helper in helpers:
            helper.decorator_list = []
        return counted_steps(self.tree, helpers, self.namespace, [*arguments, *(v[0] for v in self.knobs.values())])

    def typed(self, argument_types: Sequence[Any]) -> Types | Refusal:
        """Each variable's type at each use, or why nothing in this function can be read."""
        options = {"locals": self.options["locals"]} if "locals" in self.options else {}
        if sum(isinstance(node, ast.stmt) for node in ast.walk(self.source.tree)) > MAX_STATEMENTS:
            reason = f"the function has over {MAX_STATEMENTS} statements; move its hot loops into one of their own"
        elif any(len(set(map(numba.typeof, values))) > 1 for values in self.knobs.values()):
            reason = "one of your knobs has values of several types; give them one"
        else:
            try:
                return variable_types(self.tree, Liveness(self.tree).after, self.namespace, argument_types, **options)
            except Exception:  # the calls that record types can hide a constant that numba needs
                reason = "the types of its variables could not be learned"
        self.prepared = copy.deepcopy(self.source.tree)
        self.tree = without_knobs(self.prepared, self.knobs, as_parameters=True)
        try:
            infer(self.tree, self.namespace, argument_types, **options)
        except Exception as error:
            raise Uncompilable(
                f"numba cannot compile {self.source.name}({', '.join(self.types)}). "
                f"{short_error(error, self.source.lines)} Write that line in a way that numba takes, or put @tk.kernel "
                "on the plain function, with no njit and no signature, so that Python runs what is not compiled."
            ) from None
        return Refusal(self.tree.lineno, reason)

    def find(self, function: Function) -> None:
        rules = Rules(self.flags, checks=self.options.get("error_model", "python") == "python")
        finder = Partitioner(function, self.tree, rules, self.options, self.visits, self.names, self.source.numba)
        finder.steps = self.steps
        subregions, self.refusals = finder.find(FORMS[0])
        self.forms = {FORMS[0].name: subregions}
        self.exact_names = finder.exact
        known = [signature(self.forms[FORMS[0].name])]
        for form in FORMS[1:] if self.visits else ():
            subregions = finder.find(form)[0] if finder.may_differ(form, self.forms[FORMS[0].name]) else []
            if subregions and signature(subregions) not in known:
                known.append(signature(subregions))
                self.forms[form.name] = subregions
        for subregion in (subregion for subregions in self.forms.values() for subregion in subregions):
            subregion.specialises = not self.knobs  # with knobs of the user's, any size may follow from them
            self.names.taken |= subregion.names.taken

    @property
    def hinted_loops(self) -> list[ast.stmt]:
        """The innermost loops that run as written, and hold no subregion."""
        loops = [node for node in self.refusals if isinstance(node, ast.For | ast.While)]
        innermost = [n for n in loops if sum(isinstance(inner, ast.For | ast.While) for inner in ast.walk(n)) == 1]
        within = {node for subregion in self.subregions if subregion.whole_arrays for node in subregion.nodes}
        return [loop for loop in innermost if not within & set(ast.walk(loop))]

    @property
    def leaves_loops(self) -> bool:
        """Whether LLVM's own knobs have something to work on: an innermost loop as written, or no nest at all."""
        return not self.subregions or bool(self.hinted_loops)

    def faults(self, arguments: Sequence[Any]) -> dict[int, str]:
        """Why each subregion would run as written for these arguments, by its number. The arguments may be changed."""
        visits, found = self.observed(arguments), {}
        for number, subregion in enumerate(self.subregions):
            runs = visits.get(key_of(subregion.nodes[0]), Visits()).variables
            if runs and all(reasons := [fault(subregion, seen_inputs(subregion.observed_values, run)) for run in runs]):
                found[number] = reasons[0]
        return found

    @property
    def hints(self) -> tuple[str, ...]:
        """The knobs of LLVM's that can change the code.

        LLVM vectorises no recurrence, and no loop that may end early.
        """
        unread = isinstance(self.variable_types, Refusal)
        loops = [node for node in ast.walk(self.tree) if isinstance(node, ast.For)] if unread else self.hinted_loops
        if not loops or self.options.get("parallel"):
            return ()
        exits = (ast.While, ast.Break, ast.Return, ast.Raise)
        steady = [loop for loop in loops if not any(isinstance(node, exits) for node in ast.walk(loop))]
        free = [loop for loop in steady if not isinstance(self.refusals.get(loop), Recurrence)]
        return ("llvm_width", "llvm_interleave", "llvm_unroll") if free else ("llvm_unroll",)


def signature(subregions: Sequence[Subregion]) -> list[Any]:
    """A value that is equal for two forms if they differ only in their names."""
    return [(s.pattern, s.extents, s.operations, s.calls) for subregion in subregions for s in subregion.summaries]
