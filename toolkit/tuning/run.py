"""The result of tuning."""

from __future__ import annotations

from dataclasses import dataclass

from toolkit.core.space import Space
from toolkit.core.task import Trial


@dataclass
class Run:
    task_name: str
    space: Space
    sizes: dict[str, float]
    trials: list[Trial]
    searcher: str = ""
    stopped: str = ""

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.seconds)
