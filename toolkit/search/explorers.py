"""Ways to generate candidates for a cost model to choose among. None of them measures anything.

An explorer is a function `(space, parents, score, count, rng) -> points`. It starts from `parents`, the most
promising first, and may spend about `count` predictions. `score` is infinite for what cannot be proposed.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from toolkit.core.space import Points, Space
from toolkit.features.knobs import oddness

Score = Callable[[Points], NDArray[np.float64]]
Explorer = Callable[[Space, Points, Score, int, np.random.Generator], Points]


def neighbours(space: Space, parents: Points, score: Score, count: int, rng: np.random.Generator) -> Points:
    """What differs in one knob from one of the two best parents, and blends of the best with the runners-up."""
    others = parents[rng.integers(min(len(parents), 8), size=count // 4)]
    blends = space.cross(np.broadcast_to(parents[0], others.shape), others, rng)
    blends[len(blends) // 3 :] = space.mutate(blends[len(blends) // 3 :], rng)
    return np.concatenate([blends, rng.permutation(space.neighbours(parents[:2]))])[:count]


def evolution(space: Space, parents: Points, score: Score, count: int, rng: np.random.Generator) -> Points:
    """Four generations bred from the parents, with the model choosing who survives."""
    size, survivors, found = max(count // 4, 1), parents, []
    for _ in range(4):
        mothers, fathers = survivors[rng.integers(len(survivors), size=(2, size))]
        children = np.unique(space.mutate(space.cross(mothers, fathers, rng), rng), axis=0)
        found.append(children[np.argsort(score(children), kind="stable")[: max(size // 8, 1)]])
        survivors = np.concatenate([parents[:5], found[-1]])
    return np.concatenate(found)


def annealing(space: Space, parents: Points, score: Score, count: int, rng: np.random.Generator) -> Points:
    """Annealing chains that walk on the model's scores, side by side, from the parents."""
    steps, found = 12, []
    here = parents[np.arange(max(count // steps, 1)) % len(parents)]
    energy = np.full(len(here), np.inf)
    for cooled in np.linspace(1, 0, steps):
        there = space.mutate(here, rng)
        new = score(there)
        allowed = np.isfinite(new)
        heat = cooled * new[allowed].std() / 2 if allowed.any() else 0.0
        moves = allowed & (new <= energy + heat * rng.exponential(size=len(here)))
        here[moves], energy[moves] = there[moves], new[moves]
        found.append(there[moves])
    return np.concatenate(found)


def round_first(space: Space, points: Points, rng: np.random.Generator) -> Points:
    """These points in a random order that favours powers of two, as hardware does. It serves until there is a model."""
    return points[np.argsort(3 * oddness(space, points) - rng.gumbel(size=len(points)))]


EXPLORERS: dict[str, Explorer] = {"neighbours": neighbours, "evolution": evolution, "annealing": annealing}
