"""The pass in numba's pipeline: once a function is typed, read its state, ask for an action, and apply it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numba

from toolkit.compiler.runtime.internals import cache_on_disk, core, hintable_passes, note_first_calls
from toolkit.compiler.source.definitions import definition
from toolkit.core.errors import LooplabError
from toolkit.heuristic.actions import ACTIONS, Action
from toolkit.heuristic.policy import FORECASTS, Policy, State, has_work
from toolkit.heuristic.state import read_state


@dataclass
class Decision:
    """What was chosen for one signature, and with what probability. `applied` is false if it proved not legal."""

    state: State
    action: str
    probability: float
    applied: bool = True
    detail: str = ""
    refusal: str = ""  # why the ranker could make no forecast

    def __str__(self) -> str:
        outcome = self.detail if self.applied else f"The default was kept: {self.detail}"
        if self.refusal and not outcome:
            outcome = f"It has no schedule: {self.refusal}"
        return f"{self.action}, with probability {self.probability:.2f}. {outcome}".strip()


@dataclass(frozen=True)
class Advisor:
    """What the pass needs.

    `choose` gives an action's number and probability, and `written` is the function's source.
    """

    choose: Callable[[State], tuple[int, float]]
    written: Any
    choices: dict[Any, Decision]
    failed: Callable[[Exception], None]
    wanted: Callable[[Decision], bool] = lambda choice: True  # the recorder has no use for the same code twice
    examples: dict[Any, Sequence[Any]] = field(default_factory=dict)  # by thread, the call that is being compiled
    reads_forecasts: bool = True  # they cost a reading of the function, so a policy that ignores them gets none


class Replaced(Exception):
    """Ends the pipeline, since the function in `args[0]` is to be compiled instead."""


class Unwanted(Exception):
    """Ends the pipeline with nothing compiled."""


def source_of(function: Any) -> Any:
    with contextlib.suppress(LooplabError):
        return definition(function)


class Plans:
    """The schedules for the function that numba is compiling. If it can have none, asking for one raises."""

    def __init__(self, state: Any) -> None:
        self.state, self.forecast = state, functools.cache(self._forecast)

    def check_flags(self) -> None:
        if self.state.flags.auto_parallel.enabled or self.state.flags.debuginfo or self.state.func_id.is_generator:
            raise LooplabError("parallel code, debug builds and generators are left to numba")

    def program(self, example: Sequence[Any] | None) -> Any:
        from toolkit.heuristic.scheduling import read

        state = self.state
        self.check_flags()
        if state.advisor.written is None:
            raise LooplabError("its source cannot be found")
        if state.locals or any("RecursiveCall" in type(kind).__name__ for kind in state.typemap.values()):
            raise LooplabError("it calls itself, or overrides types with `locals=`")
        return read(state.func_id.func, state.advisor.written, state.args, state.flags, example)

    def _forecast(self) -> Any:
        from toolkit.heuristic.forecast import Forecast

        return Forecast(self.program(self.state.advisor.examples.get(threading.get_ident())))

    def with_forecasts(self, counts: State) -> tuple[State, str]:
        """The counts with the forecasts filled in, or as they are with the reason that the function has none."""
        from toolkit.models.pretrained import load_prior

        load_prior()  # a ranker that does not load is a fault to warn of, unlike a function that has no schedule
        try:
            return (*counts[: -len(FORECASTS)], *self.forecast().counts), ""
        except LooplabError as refusal:
            return counts, str(refusal)

    def scheduled(self, action: Action) -> tuple[Any, str]:
        """The function to compile in place of the user's, and its schedule in words."""
        from toolkit.heuristic.scheduling import by_rule, scheduled

        if action.ranked:
            forecast = self.forecast()
            program, space = forecast.program, forecast.space
            chosen = forecast.favourite if action.climbs else forecast.rule_of_thumb
        else:
            space, chosen = by_rule(program := self.program(None), action)
        return scheduled(self.state.func_id.func, program, space, chosen), space.describe(chosen)


@core.compiler_machinery.register_pass(mutates_CFG=False, analysis_only=True)
class Advise(core.compiler_machinery.AnalysisPass):
    _name = "looplab_advise"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        advisor, flags, made = state.advisor, state.flags, None
        state.advised = True
        counts, plans = read_state(state.func_ir, state.typemap, flags), Plans(state)
        counts, why = plans.with_forecasts(counts) if advisor.reads_forecasts and has_work(counts) else (counts, "")
        number, probability = advisor.choose(counts)
        action = ACTIONS[number]
        choice = advisor.choices[tuple(state.args)] = Decision(counts, action.name, probability, refusal=why)
        try:
            if number:
                plans.check_flags()
            if action.schedule:
                made, choice.detail = plans.scheduled(action)
            state.metadata["hints"] = (action.width, action.interleave, 0)
        except LooplabError as refusal:
            choice.applied, choice.detail = False, str(refusal)
        if not advisor.wanted(choice):
            raise Unwanted
        if made:
            raise Replaced(made)
        return False


def advised(advisor: Advisor) -> Any:
    """The pipeline for `numba.njit(pipeline_class=)`. If it fails, numba's own pipeline compiles the function."""

    class Advised(core.compiler.Compiler):
        def __init__(self, *context: Any) -> None:
            super().__init__(*context)
            self.context, self.state.advisor = context, advisor

        def define_pipelines(self) -> list[Any]:
            manager = hintable_passes(self.state)
            manager.add_pass_after(Advise, core.typed_passes.NopythonTypeInference)
            manager.finalize()
            return [manager]

        def compile_extra(self, function: Any) -> Any:
            try:
                try:
                    return super().compile_extra(function)
                except Replaced as replaced:
                    plain = core.compiler.Compiler(*self.context)
                    plain.state.return_type = self.state.return_type
                    return plain.compile_extra(replaced.args[0])
            except Exception as error:
                if isinstance(error, Unwanted) or (isinstance(error, numba.NumbaError) and "advised" not in self.state):
                    raise
                fault = error
            advisor.choices.pop(tuple(self.state.args), None)
            result = core.compiler.Compiler(*self.context).compile_extra(function)
            advisor.failed(fault)
            return result

    return Advised


def advised_dispatcher(
    function: Any, policy: Policy, choices: Any, failed: Any, options: Mapping[str, Any], written: Any = None
) -> Any:
    """A dispatcher that follows the policy, and whose disk cache holds no other policy's code."""

    def enable_caching() -> None:
        from toolkit.core.digests import fingerprint

        cache_on_disk(dispatcher, policy.fingerprint, fingerprint(), fingerprint(Path(__file__).parent))

    written = written or source_of(function)
    advisor = Advisor(policy.choose, written, choices, failed, reads_forecasts=policy.reads_forecasts)
    dispatcher = numba.njit(function, **{**options, "cache": False}, pipeline_class=advised(advisor))
    note_first_calls(dispatcher, advisor.examples)
    dispatcher.enable_caching, dispatcher.written = enable_caching, written
    if options.get("cache"):
        enable_caching()
    return dispatcher
