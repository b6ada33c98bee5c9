"""The named ways to turn points into a model's input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.core.errors import LooplabError
from toolkit.core.space import Points, Space
from toolkit.features import statistics
from toolkit.features.knobs import knob_feature_names, knob_features

Extractor = Callable[[Space, Points], Any]


def loops_and_knobs(space: Space, points: Points) -> NDArray[np.float32]:
    """Loop statistics, then one column a knob."""
    return np.hstack([statistics.loop_statistics(space, points), knob_features(space, points, compact=True)])


def extractor(features: str | Extractor | None, space: Space) -> Extractor:
    """The function `(space, points) -> features` that "knobs", "loops" or None (the best at hand) stands for."""
    if callable(features):
        return features
    if features not in (None, "knobs", "loops"):
        raise LooplabError(f"features must be 'knobs', 'loops' or a function of (space, points), not {features!r}.")
    if features != "knobs" and statistics.has_loops(space):
        return statistics.loop_statistics if features == "loops" else loops_and_knobs
    if features == "loops":
        raise LooplabError("This task has no loop schedule, so it has no loop statistics. Use features='knobs'.")
    return knob_features


def feature_names(extract: Extractor, space: Space) -> list[str] | None:
    """The columns of one of our extractors, or the `names` attribute of anyone else's."""
    if extract is knob_features:
        return knob_feature_names(space)
    if extract is statistics.loop_statistics:
        return list(statistics.NAMES)
    if extract is loops_and_knobs:
        return [*statistics.NAMES, *knob_feature_names(space, compact=True)]
    return getattr(extract, "names", None)
