"""How little the trials so far say about a candidate. Trees give a prediction but no doubt; this supplies the doubt."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.core.space import Points, Space
from toolkit.features.knobs import magnitudes, powers_of_two

NOISE = 0.02


class Novelty:
    """A Gaussian process's standard deviation at each candidate: 0 where measured, 1 far from every trial.

    It depends on where the trials lie and not on their times, so it is the same whatever the cost model.
    """

    def __init__(self, space: Space, measured: Points, candidates: Points) -> None:
        self.space, self.candidates = space, candidates
        with _threads().limit(limits=1, user_api="blas"):  # idle BLAS threads spin, and would slow the next timing
            among = similarity(space, measured, measured) + NOISE * np.eye(len(measured))
            self.explained = np.linalg.inv(np.linalg.cholesky(among)) @ similarity(space, measured, candidates)

    def values(self) -> NDArray[np.float64]:
        return np.sqrt(np.maximum(1 - np.einsum("ij,ij->j", self.explained, self.explained), 0))

    def add(self, row: int) -> None:
        """Count this candidate as measured, so that the picks of one batch differ from each other."""
        alike = similarity(self.space, self.candidates[[row]], self.candidates)[0]
        left = alike - np.einsum("i,ij->j", self.explained[:, row], self.explained)
        self.explained = np.vstack([self.explained, left / np.sqrt(max(left[row], 0) + NOISE)])


def similarity(space: Space, these: Points, those: Points) -> NDArray[np.float64]:
    """1 for equal points, falling with their mean distance over the knobs."""
    distance = np.zeros((len(these), len(those)), np.float32)
    for knob in np.flatnonzero(space.lengths > 1):
        places, flags = _geometry(space)[knob]
        values, rows = np.unique(these[:, knob], return_inverse=True)
        mine, theirs = values[:, None], those[:, knob]
        apart = abs(places[mine] - places[theirs]) + 0.3 * (flags[mine] != flags[theirs])
        distance += (apart + (0.25 if places.any() else 1.0) * (mine != theirs)).astype(np.float32)[rows]
    return np.exp(-2 * distance.astype(float) / max((space.lengths > 1).sum(), 1))


@functools.lru_cache(maxsize=4)
def _geometry(space: Space) -> list[tuple[NDArray[np.float64], NDArray[np.bool_]]]:
    """For each knob, its values' places along a line (all 0 if they have no order), and which are powers of two."""
    geometry = []
    for values in space.knobs.values():
        sizes = magnitudes(values) if len(values) > 2 else None
        places = np.zeros(len(values)) if sizes is None else 0.9 * (sizes - sizes.min()) / (np.ptp(sizes) or 1)
        geometry.append((places, powers_of_two(values)))
    return geometry


@functools.cache
def _threads() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
