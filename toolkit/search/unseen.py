"""What every searcher keeps track of: which points it may still propose."""

from __future__ import annotations

import numpy as np

from toolkit.core.space import Config, Points, Space


class Unseen:
    """The allowed points of a space that have been neither proposed nor measured.

    Points that share a key are one configuration, so seeing one of them uses up the others.
    """

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self.space, self.rng = space, rng
        self._seen: set[bytes] = set()
        self._left: Points | None = None  # listed only once sampling has failed

    def among(self, points: Points) -> Points:
        """Those of these points that are allowed and unseen, one for each key, in their order."""
        points = self.space.settled(points[self.space.allows(points)])
        rows: dict[bytes, int] = {}
        for row, key in enumerate(self.space.keys(points)):
            if key not in self._seen:
                rows.setdefault(key, row)
        return points[list(rows.values())]

    def sample(self, count: int) -> Points:
        """Up to `count` unseen points at random; none only when the space is used up."""
        if self._left is None:
            for draws in (count + 4, count + 200, count + 5000):
                points = self.among(self.space.sample(draws, self.rng))
                if len(points):
                    return points[:count]
            listed = self.space.listed()
            if listed is None:
                return points
            self._left = self.among(self.rng.permutation(listed))
        self._left = self.among(self._left)
        return self.rng.permutation(self._left)[:count]

    def take(self, points: Points, count: int) -> list[Config]:
        """The first `count` unseen points of these as configurations, which are seen from now on."""
        points = self.among(points)[:count]
        self._seen.update(self.space.keys(points))
        return self.space.configs(points)

    def mark(self, config: Config) -> Points:
        """Count a configuration as seen, and return its point. Call this in `tell`, for a resumed run's sake."""
        points = self.space.points([config])
        self._seen.update(self.space.keys(points))
        return points[0]
