"""When a search with a time budget must end, so that its finals fit in the budget too."""

from __future__ import annotations

import math
import time
import warnings
from dataclasses import dataclass, field

RACE_SHARE, WAIT_SHARE = 1 / 25, 1 / 20  # of the budget: for the finalists, and for a very slow function as written
PATIENCE_SHARE = 1 / 3  # of the budget: how long work that is under way may go on when the finals are due
SLOWER_BUILD = 2.5  # the next schedule may take so many times as long to compile as the longest so far
LONGEST_RACE, LONGEST_WAIT = 1.0, 10.0
LEEWAY, FIRST_TRIAL = 1.25, 12.5  # a first trial may take so many times the budget, and so many seconds in any case


@dataclass
class Deadline:
    """`end` is a `time.monotonic()`. The costs are seconds as measured in this run, since machines differ."""

    end: float = math.inf
    seconds: float = math.inf
    waits: bool = False  # whether the function as written may use up its whole wait
    recompiles: bool = True  # whether the finals compile the winner again, in its finished form
    driver: float = 0.0  # to compile the function around the nests
    nests: float = math.inf  # to compile the best schedule so far; until there is one, the search is never overdue
    trial: float = 0.0  # to verify and time it
    longest: float = 0.0  # to compile any schedule so far
    began: float = field(default_factory=time.monotonic)
    warned: bool = False

    @property
    def race(self) -> float:
        """The seconds for timing the finalists: a share of the budget, or without one, of the time taken so far."""
        seconds = self.seconds if self.seconds < math.inf else time.monotonic() - self.began
        return min(seconds * RACE_SHARE, LONGEST_RACE)

    @property
    def wait(self) -> float:
        return min(self.seconds * WAIT_SHARE, LONGEST_WAIT)

    @property
    def spent(self) -> float:
        """The seconds of the budget that have been used. It is zero without a budget, and during the finals."""
        return time.monotonic() - self.end + self.seconds if self.end < math.inf else 0.0

    @property
    def awaits_first_trial(self) -> bool:
        return self.nests == math.inf

    @property
    def finals(self) -> float:
        # The finished module holds each nest for any sizes too, which is far more code, and numba optimises it again.
        compiling = 1.5 * self.driver + 7 * self.nests if self.recompiles else self.race
        return compiling + 3 * self.trial + self.race + self.wait * self.waits

    def note_best(self, nests: float, call: float) -> None:
        """Take in the seconds to compile the nests of a new best schedule, and to call it."""
        first, self.nests, self.trial = self.awaits_first_trial, nests, 2 * call + 0.03
        if first:
            self.foresee(self.finals, f"compiling takes {self.driver + nests:.2g} s and a call {call:.2g} s")

    def overdue(self, grace: float = 0.0) -> bool:
        """Whether the finals should have begun, over `grace` seconds ago. The search gets half the budget at least."""
        return self.nests < math.inf and time.monotonic() > self.end - min(self.finals, self.seconds / 2) + grace

    def too_late_to_build(self) -> bool:
        """Whether to begin no further schedule. One that has to be cut off costs its worker, and all its code."""
        is_tight = self.overdue(min(self.seconds * PATIENCE_SHARE - SLOWER_BUILD * self.longest, 0.0))
        return is_tight and self.spent > self.seconds / 2

    def fruitless(self) -> bool:
        """Whether the time is over and no trial has succeeded."""
        return self.awaits_first_trial and self.spent > max(LEEWAY * self.seconds, FIRST_TRIAL)

    def foresee(self, more: float, cause: str) -> None:
        """Warn, once, if `more` seconds of further work cannot fit in the budget."""
        if not self.warned and self.end < math.inf and self.spent + more > LEEWAY * self.seconds + 1.5:
            self.warned = True
            warnings.warn(
                f"seconds={self.seconds:g} may not be kept: {cause}, so one verified schedule and its finals may take "
                f"{self.spent + more:.0f} s or more.",
                stacklevel=1,
            )
