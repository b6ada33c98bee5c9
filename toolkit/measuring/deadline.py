"""When a search with a time budget must end, so that its finals fit in the budget too."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

RACE_SHARE, WAIT_SHARE = 1 / 25, 1 / 20  # of the budget: for the finalists, and for a very slow function as written
LONGEST_RACE, LONGEST_WAIT = 1.0, 10.0


@dataclass
class Deadline:
    """`end` is a `time.monotonic()`. The costs are seconds as measured in this run, since machines differ."""

    end: float = math.inf
    seconds: float = math.inf
    waits: bool = False  # whether the function as written may use up its whole wait
    driver: float = 0.0  # to compile the function around the nests
    nests: float = math.inf  # to compile the best schedule so far; until there is one, the search is never overdue
    trial: float = 0.0  # to verify and time it

    @property
    def race(self) -> float:
        return min(self.seconds * RACE_SHARE, LONGEST_RACE)

    @property
    def wait(self) -> float:
        return min(self.seconds * WAIT_SHARE, LONGEST_WAIT)

    def overdue(self, grace: float = 0.0) -> bool:
        """Whether the finals should have begun, over `grace` seconds ago. The search gets half the budget at least."""
        # The finished module holds each nest for any sizes too, which is far more code, and numba optimises it again.
        finals = 2 * self.driver + 7 * self.nests + 2 * self.trial + self.race + self.wait * self.waits
        return self.nests < math.inf and time.monotonic() > self.end - min(finals, self.seconds / 2) + grace
