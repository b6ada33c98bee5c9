"""Measures a kernel's configurations in a pool of workers, and verifies again those whose results are unclear."""

from __future__ import annotations

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from toolkit.core.errors import LooplabError
from toolkit.core.space import Config
from toolkit.core.task import Trial
from toolkit.measuring.deadline import PATIENCE_SHARE
from toolkit.measuring.messages import Build, Outcome
from toolkit.measuring.pool import START_SECONDS, Pool
from toolkit.measuring.process import Abandoned
from toolkit.measuring.references import stand_in, whole_reference

if TYPE_CHECKING:
    from toolkit.measuring.live import KernelTask, LiveTask

BuildFor = Callable[[Any], Build]  # builds one candidate, for the task or for its stand-in (see `references.stand_in`)

STAND_IN_STEPS = (0, 3, 1)  # limits on the steps of each loop around a nest, tried in turn; zero means no limit
NOTES = {
    "shorter": "The function magnifies rounding errors, so the schedule was verified with strict floats, and on the "
    "first steps of any loop around it.",
    "strict": "The function's threads give other results on each call, so the schedule was verified without them.",
}
ADVICE = " The function magnifies rounding errors; if no schedule passes, tune it with exact=True and no fastmath."


class KernelMeasurer:
    """Measures a kernel's trials. Set `stop`, from any thread, to cut the trial under way short."""

    def __init__(self, task: LiveTask, make_pool: Callable[..., Any] = Pool) -> None:
        self.task, self.stop = task, threading.Event()
        self.make_pool = make_pool
        self.pool = make_pool(task.setup(quick=True), START_SECONDS, self.abandoned)
        self.stand_in = functools.cache(self._stand_in)
        task.open.append(self)

    @property
    def width(self) -> int:
        return self.pool.width

    def abandoned(self) -> bool:
        """Whether to give up the request under way. That kills its worker, so it is the last resort."""
        deadline = self.pool.deadline
        if deadline.awaits_first_trial:  # the finals compile and call it all again
            deadline.foresee(deadline.spent, f"there is no trial yet, as it is still {self.pool.doing}")
        return self.stop.is_set() or deadline.overdue(deadline.seconds * PATIENCE_SHARE) or deadline.fruitless()

    def measure(self, configs: Sequence[Config]) -> Iterator[Trial]:
        try:
            for number, outcome in self.outcomes([lambda task, c=config: task.build(c) for config in configs]):
                yield Trial(configs[number], outcome.seconds, outcome.status, outcome.message, parts=outcome.parts)
        except Abandoned:
            return

    def outcomes(self, forms: Sequence[BuildFor]) -> Iterator[tuple[int, Outcome]]:
        """Yield each candidate's position and outcome.

        If rounding makes the comparison unclear, the same schedule is verified with strict floats, or on fewer steps,
        instead. The time is still the candidate's own.
        """
        doubtful: dict[int, Outcome] = {}
        for number, outcome in self.first_outcomes([form(self.task) for form in forms]):
            if outcome.stand_in:
                doubtful[number] = outcome
            else:
                yield number, outcome
        for steps in STAND_IN_STEPS:
            kind = "shorter" if steps else "strict"
            numbers = [number for number, outcome in doubtful.items() if outcome.stand_in == kind]
            for position, proof in self.stand_in_outcomes([forms[number] for number in numbers], steps).items():
                outcome = doubtful.pop(number := numbers[position])
                if proof.status == "ok":
                    self.pool.best = min(self.pool.best, outcome.seconds)
                    yield number, Outcome("ok", outcome.seconds, NOTES[kind], parts=outcome.parts)
                elif proof.stand_in and steps != STAND_IN_STEPS[-1]:
                    doubtful[number] = replace(outcome, stand_in="shorter")
                else:
                    yield number, Outcome("wrong", message=outcome.message + (ADVICE if proof.stand_in else ""))

    def first_outcomes(self, builds: Sequence[Build]) -> Iterator[tuple[int, Outcome]]:
        """Measure the builds. If one disagrees with a NumPy reference, go on with numba's as the reference."""
        left = dict(enumerate(builds))
        if self.pool.setup.in_python:
            with contextlib.suppress(LooplabError):
                for number, outcome in self.pool.measure(builds):
                    if outcome.status == "wrong":
                        break
                    del left[number]
                    yield number, outcome
                else:
                    return
            old, self.pool = self.pool, self.make_pool(self.task.setup(), self.pool.start_seconds, self.abandoned)
            self.pool.deadline, self.pool.best = old.deadline, old.best
            old.close()
        numbers = list(left)
        yield from ((numbers[place], outcome) for place, outcome in self.pool.measure(list(left.values())))

    def stand_in_outcomes(self, forms: Sequence[BuildFor], steps: int) -> dict[int, Outcome]:
        """Verify these candidates with strict floats and this limit on steps. Returns the outcomes by position."""
        if not forms:
            return {}
        task, reference = self.stand_in(steps)
        try:
            return dict(self.pool.measure([replace(form(task), file=None, reference=reference) for form in forms]))
        except LooplabError as error:  # the shorter reference failed, which says nothing against the function
            return dict.fromkeys(range(len(forms)), Outcome("error", message=str(error)))

    def _stand_in(self, steps: int) -> tuple[KernelTask, Any]:
        task: Any = copy.copy(self.task)
        task.program = stand_in(task.program, steps)
        reference, usual = whole_reference(task.program), self.pool.setup.reference
        return task, usual if reference.module == usual.module else reference

    def close(self) -> None:
        if self in self.task.open:
            self.task.open.remove(self)
        self.pool.close()
