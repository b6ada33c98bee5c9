"""Chooses a search's first trials together, so that they cover one another's mistakes.

The ranker's errors are alike for schedules that are alike. A Gaussian process of those errors gives many plausible sets
of true times, and each pick is the one that adds most to the best speed found, on average over those sets.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.core.space import Points
from toolkit.features.statistics import NAMES, loop_statistics
from toolkit.search.favourites import TOLL, climbed, scorer, varied
from toolkit.search.process import Vector, one_blas_thread
from toolkit.search.unseen import Unseen

CANDIDATES, DRAWS = 100, 400
# The variance of the errors, in squared powers of two, as fitted to programs that the ranker had not seen. One part is
# shared by all schedules with the same loop in the lanes, one by similar ones among those, and one by any similar ones.
SAME_LANES, BOTH, SIMILAR, NOISE = 0.013, 0.053, 0.043, 0.019
LEVEL = 10.0  # the variance of the error that all schedules share, which includes the time outside the nests
DISTANCES = {"vector_fill": 0.54, "vectors": 0.13, "rows": 0.11, "unroll": 0.02, "tile_loops": 0.07}
COUNTED = ("vectors", "rows", "unroll")  # these are compared by their logarithms


def covariance(space: Any, points: Points) -> NDArray[np.float64]:
    statistics, distance = loop_statistics(space, points).astype(float), 0.0
    for name, weight in DISTANCES.items():
        values = statistics[:, NAMES.index(name)]
        values = np.log2(values) if name in COUNTED else values
        distance = distance + weight * abs(values[:, None] - values)
    lanes = points[:, [name.endswith(("vector", "form")) for name in space.names]]
    same, similar = (lanes[:, None] == lanes).all(axis=2), np.exp(-distance)
    return LEVEL + SAME_LANES * same + (BOTH * same + SIMILAR) * similar + NOISE * np.eye(len(points))


class Portfolio:
    """The candidates for a kernel's first trials: the prior's best, and the best of several unlike kinds."""

    def __init__(self, space: Any, prior: Any, rng: np.random.Generator) -> None:
        self.space, self.rng, self.score = space, rng, scorer(space, prior, TOLL)
        points, scores = climbed(space, self.score, space.points(space.starts()), rng, steps=3)
        keys, order = space.keys(points), np.argsort(scores, kind="stable")
        distinct = order[np.sort(np.unique(np.array(keys, object)[order], return_index=True)[1])]
        points, scores = points[distinct], scores[distinct]
        rows = [*varied(space, points, scores, CANDIDATES // 3, 1.0), *range(min(CANDIDATES, len(points)))]
        self.points = points[list(dict.fromkeys(rows))]

    def picks(self, known: Points, seconds: Vector, waiting: Points, unseen: Unseen, count: int) -> Points:
        """Up to `count` unseen points, given the trials so far and those that are `waiting` to be measured."""
        fresh = unseen.among(self.points)
        points, told, taken = np.concatenate([known, waiting, fresh]), len(known), len(known) + len(waiting)
        if not len(fresh):
            return fresh
        scores, spread = self.score(points), covariance(self.space, points)
        with one_blas_thread():
            weights = np.linalg.solve(spread[:told, :told], spread[:told])
            mean = scores + surprises(seconds, scores[:told]) @ weights
            root = np.linalg.cholesky(spread - spread[:, :told] @ weights + 1e-6 * np.eye(len(points)))
            draws = mean[:, None] + root @ self.rng.normal(size=(len(points), DRAWS))
        speeds, rows = 2 ** (draws.min(axis=0) - draws), list(range(taken))
        for _ in range(min(count, len(fresh))):
            hopes = np.maximum(speeds, speeds[rows].max(axis=0, initial=0)).mean(axis=1)
            hopes[rows] = -1
            rows.append(int(hopes.argmax()))
        return points[rows[taken:]]


def surprises(seconds: Vector, scores: Vector) -> Vector:
    """How much slower each trial was than predicted, apart from what all share. None counts for more than twofold."""
    errors = np.log2(np.maximum(seconds, 1e-12)) - scores
    usual = np.median(errors[np.isfinite(errors)]) if np.isfinite(errors).any() else 0.0
    return np.clip(errors - usual, -1, 1)
