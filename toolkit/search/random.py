"""Random search: the baseline that every other searcher must beat."""

from __future__ import annotations

import numpy as np

from toolkit.core.space import Config
from toolkit.core.task import Task, Trial
from toolkit.search.unseen import Unseen


class Random:
    """Samples the space uniformly, without repeats."""

    def start(self, task: Task, rng: np.random.Generator) -> None:
        self.unseen = Unseen(task.space, rng)

    def ask(self, count: int) -> list[Config]:
        return self.unseen.take(self.unseen.sample(count), count)

    def tell(self, trial: Trial) -> None:
        self.unseen.mark(trial.config)

    def __repr__(self) -> str:
        return "Random()"
