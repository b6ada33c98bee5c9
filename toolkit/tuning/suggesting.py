"""`suggest`: a schedule from the pretrained ranker alone."""

from __future__ import annotations

from typing import Any, cast

from toolkit.core.errors import LooplabError
from toolkit.core.task import Task
from toolkit.tuning.tune import checked


def suggest(task: Task) -> dict[str, Any]:
    """The configuration that the pretrained ranker likes best for a kernel. Nothing is compiled or measured."""
    import numpy as np

    from toolkit.search.guided import Guided

    if not checked(task).live:
        raise LooplabError("The pretrained ranker knows loops only. For other tasks, tune with Guided(history=...).")
    searcher = Guided(pretrained=True, explore=0, candidates=4000)
    searcher.start(task, np.random.default_rng(0))
    return next(iter(searcher.ask(1)), None) or cast(Any, task).space.default
