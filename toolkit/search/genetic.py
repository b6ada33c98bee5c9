"""Genetic search: breed the fast configurations."""

from __future__ import annotations

import bisect

import numpy as np

from toolkit.core.space import Config, Points
from toolkit.core.task import Task, Trial
from toolkit.search.options import describe, share, whole
from toolkit.search.unseen import Unseen


class Genetic:
    """A steady-state genetic search: each child competes with the population as soon as it is measured.

    The fastest `population` trials survive (elitism). Each parent is the fastest of `tournament` survivors drawn at
    random. A child takes each knob from either parent, and one knob mutates with probability `mutation`. After
    `restart` trials without a new best, or when all children have been seen, a fresh population starts.
    """

    def __init__(self, *, population: int = 10, tournament: int = 3, mutation: float = 0.5, restart: int = 60) -> None:
        self.population = whole("population", population, least=2)
        self.tournament = whole("tournament", tournament)
        self.mutation = share("mutation", mutation)
        self.restart = whole("restart", restart)

    def start(self, task: Task, rng: np.random.Generator) -> None:
        self.space, self.rng, self.unseen = task.space, rng, Unseen(task.space, rng)
        self.survivors: list[tuple[float, Points]] = []  # fastest first
        self.stalled = 0

    def ask(self, count: int) -> list[Config]:
        if len(self.survivors) == self.population:
            if self.stalled < self.restart and (children := self.unseen.take(self.breed(50 + 4 * count), count)):
                return children
            self.survivors, self.stalled = [], 0
        return self.unseen.take(self.unseen.sample(count), count)

    def breed(self, count: int) -> Points:
        children = self.space.cross(self.select(count), self.select(count), self.rng)
        mutates = self.rng.random(count) < self.mutation
        children[mutates] = self.space.mutate(children[mutates], self.rng, nearby=0.3)
        return children

    def select(self, count: int) -> Points:
        winners = self.rng.integers(len(self.survivors), size=(count, self.tournament)).min(axis=1)
        return np.array([point for _, point in self.survivors])[winners]

    def tell(self, trial: Trial) -> None:
        improved = not self.survivors or trial.seconds < self.survivors[0][0]
        self.stalled = 0 if improved else self.stalled + 1
        bisect.insort(self.survivors, (trial.seconds, self.unseen.mark(trial.config)), key=lambda member: member[0])
        del self.survivors[self.population :]

    def __repr__(self) -> str:
        return describe(self)
