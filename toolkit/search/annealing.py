"""Simulated annealing: walk between neighbours, less and less willing to get slower."""

from __future__ import annotations

import math

import numpy as np

from toolkit.core.space import Config, Points
from toolkit.core.task import Task, Trial
from toolkit.search.options import describe, share, whole
from toolkit.search.unseen import Unseen


class Annealing:
    """Walks from the best of `starts` random trials, one knob at a time.

    A step that is slower by the share d is accepted with probability exp(-d / temperature), and each step
    multiplies the temperature by `cooling`. When every neighbour has been seen, a new walk starts hot.
    """

    def __init__(self, *, starts: int = 12, temperature: float = 0.05, cooling: float = 0.95) -> None:
        self.starts = whole("starts", starts)
        self.temperature = share("temperature", temperature)
        self.cooling = share("cooling", cooling)

    def start(self, task: Task, rng: np.random.Generator) -> None:
        self.space, self.rng, self.unseen = task.space, rng, Unseen(task.space, rng)
        self.restart()

    def restart(self) -> None:
        self.here: Points | None = None
        self.seconds, self.heat, self.steps = math.inf, self.temperature, 0

    def ask(self, count: int) -> list[Config]:
        if self.here is not None and self.steps >= self.starts:
            steps = self.space.mutate(np.tile(self.here, (50 + 4 * count, 1)), self.rng, nearby=0.3)
            if configs := self.unseen.take(steps, count):
                return configs
            self.restart()
        return self.unseen.take(self.unseen.sample(count), count)

    def tell(self, trial: Trial) -> None:
        point = self.unseen.mark(trial.config)
        self.steps += 1
        tolerated = 0.0
        if self.steps > self.starts and self.here is not None:
            tolerated = self.heat * self.rng.exponential() * abs(self.seconds)
            self.heat *= self.cooling
        if trial.ok and trial.seconds <= self.seconds + tolerated:
            self.here, self.seconds = point, trial.seconds

    def __repr__(self) -> str:
        return describe(self)
