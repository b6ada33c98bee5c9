"""`tune`: one call from a task to a run."""

from __future__ import annotations

from contextlib import closing

from toolkit.core.loop import Budget, Search, Searcher
from toolkit.core.task import Task
from toolkit.tuning.run import Run


def tune(
    task: Task,
    searcher: Searcher,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    patience: int | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Run:
    with closing(task.measurer()) as measurer:
        search = Search(task, searcher, measurer, Budget(trials, seconds, patience), seed=seed)
        return Run(task.name, task.space, task.sizes, list(search), type(searcher).__name__, search.stopped)
