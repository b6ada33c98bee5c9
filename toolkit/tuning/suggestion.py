"""`suggest`: a schedule from the pretrained ranker alone."""

from __future__ import annotations

from typing import Any, cast

from toolkit.core.errors import LooplabError
from toolkit.core.task import Task
from toolkit.models.pretrained import load_prior
from toolkit.search.favourites import favourite
from toolkit.tuning.tune import checked


def suggest(task: Task) -> dict[str, Any]:
    """The configuration that the pretrained ranker likes best for a kernel. Nothing is compiled or measured."""
    if not checked(task).live:
        raise LooplabError("The pretrained ranker knows loops only. For other tasks, tune with Guided(history=...).")
    if reason := task.space.why_not(config := favourite(cast(Any, task.space), load_prior())):
        raise LooplabError(f"No allowed configuration was found ({reason}). Loosen `where`, or restrict fewer knobs.")
    return config
