"""The training loop: put the behaviour policy into the compiler, collect rewards, and learn from them."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from toolkit.core.errors import LooplabError
from toolkit.heuristic.actions import EVERY, NAMES
from toolkit.heuristic.policy import COUNTS, Floats, Policy, State, is_known, padded
from toolkit.lab.datasets import FORMAT, read_json, write_json
from toolkit.lab.heuristic.qtable import QTable

TEMPERATURE, TOLL = 0.05, 0.05
EXPLORED = 0.5  # the share of programs that take their stalest action, in place of one drawn from the policy
ITERATIONS = 30
Observation = tuple[State, int, float]


class Programs(Protocol):
    """A recorded table or the live compiler."""

    @property
    def states(self) -> Any: ...

    @property
    def instructions(self) -> str: ...

    def rewards(self, actions: Any, rng: np.random.Generator) -> Floats: ...


class Training:
    """The Q-table, the policy, and the `log` of each iteration's states, actions and rewards."""

    def __init__(self, instructions: str, actions: Sequence[int] = EVERY, seed: int = 0) -> None:
        self.table, self.policy, self.seed = QTable(), Policy.untrained(instructions, actions, seed), seed
        self.log: list[list[Observation]] = []

    def step(self, programs: Programs) -> Policy:
        """One iteration."""
        rng, states = np.random.default_rng([self.seed, len(self.log)]), [*map(tuple, programs.states.tolist())]
        actions = self.behaviour(states, rng)
        rewards = programs.rewards(actions, rng)
        if np.isnan(rewards).any():
            raise LooplabError("This table lacks some of the policy's actions. Train on widths only, or record them.")
        self.policy = replace(self.policy, instructions=programs.instructions)
        return self.learn(zip(states, actions, rewards.tolist(), strict=True))

    def behaviour(self, states: Sequence[State], rng: np.random.Generator) -> list[int]:
        """The frozen policy's draws, with some exploration. The default's reward is 1, so it is never tried."""
        others = np.array(self.policy.actions[1:])
        chances = np.log(self.policy.probabilities(states)[:, 1:] + 1e-12)
        ages = -np.array([[self.table.last_seen(state, action) for action in others.tolist()] for state in states])
        scores = np.where(rng.random((len(states), 1)) < EXPLORED, 100 * ages, chances)
        return others[(scores + rng.gumbel(size=scores.shape)).argmax(axis=1)].tolist()

    def learn(self, observations: Iterable[Observation]) -> Policy:
        """Update the Q-table and fit the network. The observations may come from any policy at all."""
        now, seen = len(self.log), [(padded(state), action, reward) for state, action, reward in observations]
        if not seen or not all(len(s) == len(COUNTS) and a in EVERY and 0 < r < np.inf for s, a, r in seen):
            raise LooplabError(f"Give observations of {len(COUNTS)} counts, an action's number and a speed-up above 0.")
        for state, action, reward in seen:
            self.table.update(state, action, reward, now)
        states, targets = self.table.boltzmann(self.policy.actions, TEMPERATURE, TOLL)
        self.policy = self.policy.fitted(states, targets, np.random.default_rng([self.seed, now, 1]))
        self.log.append(seen)
        return self.policy

    def run(self, programs: Programs, iterations: int = ITERATIONS) -> list[Policy]:
        """The policy after each of so many more iterations."""
        return [self.step(programs) for _ in range(iterations)]

    def copy(self) -> Training:
        twin = copy.copy(self)
        twin.table, twin.log = replace(self.table, entries=dict(self.table.entries)), list(self.log)
        return twin

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `policy.npz` for the compiler, and `training.json.gz` to resume from."""
        policy = self.policy
        about = {"format": FORMAT, "counts": COUNTS, "names": NAMES, "seed": self.seed, "actions": policy.actions}
        weights = {"layers": [layer.tolist() for layer in policy.layers], "limits": policy.limits.tolist()}
        write_json(checkpoint(folder), about | weights | {"instructions": policy.instructions, "log": self.log})
        policy.save(Path(folder, "policy.npz"))

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Training:
        saved = read_json(checkpoint(folder))
        if not is_known(saved.get("counts")) or not (names := saved.get("names")) or names != list(NAMES[: len(names)]):
            raise LooplabError(f"{folder} was trained with other counts or actions. Train into a new folder.")
        training = cls(saved["instructions"], saved["actions"], saved["seed"])
        training.policy = Policy.of(saved["layers"], saved["limits"], training.policy.actions, saved["instructions"])
        training.log = [[(padded(state), action, reward) for state, action, reward in seen] for seen in saved["log"]]
        for now, seen in enumerate(training.log):
            for observation in seen:
                training.table.update(*observation, now)
        return training


def checkpoint(folder: str | os.PathLike[str]) -> Path:
    return Path(folder, "training.json.gz")
