"""What a guided search believes before its first trial, and how far it goes on believing it."""

from __future__ import annotations

import functools
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.core.errors import LooplabError
from toolkit.core.space import Points, Space
from toolkit.core.task import Record
from toolkit.features import statistics
from toolkit.features.extractors import Extractor, loops_and_knobs
from toolkit.features.knobs import knob_features
from toolkit.models.metrics import spearman
from toolkit.models.model import Model, fit_records, fresh
from toolkit.models.pretrained import SHIPPED, load_prior
from toolkit.models.ranker import Ranker
from toolkit.search.history import shared_knobs

FADE = [10.0, 1.0]


@dataclass(frozen=True)
class Prior:
    """A model trained elsewhere, with the extractor that feeds it."""

    model: Model
    extract: Extractor


def from_history(
    records: list[Record], space: Space, model: Any, extract: Extractor, rng: np.random.Generator
) -> list[Prior]:
    """Models of the records: by loop statistics where both sides have loops, otherwise by the knobs that they share."""
    by_knobs = functools.partial(knob_features, like=space)
    loops = extract is not knob_features and statistics.has_loops(space)
    schedules = [record for record in records if loops and statistics.has_loops(record.space)]
    others = [r for r in records if not any(r is other for other in schedules) and shared_knobs(r.space, space)]
    plans: list[tuple[list[Record], Extractor]] = [(schedules, statistics.loop_statistics), (others, by_knobs)]
    if extract not in (knob_features, loops_and_knobs, statistics.loop_statistics):
        plans = [(schedules + [r for r in others if r.space.names == space.names and not loops], extract)]
    return [Prior(fit_records(fresh(model, rng), some, way), way) for some, way in plans if some]


def from_pretrained(pretrained: Any, space: Space) -> list[Prior]:
    """The prior that `Guided(pretrained=)` names. The shipped one is simply left out for a task without loops."""
    if pretrained is None or pretrained is False:
        return []
    if pretrained is True:
        if not statistics.has_loops(space) or not SHIPPED.exists():
            return []
        pretrained = SHIPPED
    model = load_prior(pretrained) if isinstance(pretrained, str | Path) else pretrained
    if not hasattr(model, "predict"):
        raise LooplabError(f"pretrained must be True, False, a model's path or a fitted model, not {pretrained!r}.")
    if callable(getattr(model, "features", None)):
        return [Prior(model, model.features)]
    if not statistics.has_loops(space):
        warnings.warn(
            "The pretrained model reads loop statistics and this task has none, so it is not used.", stacklevel=2
        )
        return []
    if isinstance(model, Ranker) and model.feature_version_ is not None:
        model.require(statistics.NAMES, statistics.VERSION)
    return [Prior(model, statistics.loop_statistics)]


def trust(seconds: NDArray[np.float64], scores: NDArray[np.float64]) -> float:
    """A prior's weight beside the task's own model: it fades as trials come in, and at once if they contradict it."""
    agreement = np.nan_to_num(spearman(seconds, scores))
    return FADE[0] / max(len(seconds), 1) * float(np.clip(0.5 + FADE[1] * agreement, 0, 1))
