"""The policy: a three-layer network from a function's counts to a probability for each action. NumPy alone."""

from __future__ import annotations

import hashlib
import io
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toolkit.core.errors import LooplabError
from toolkit.heuristic.actions import EVERY, NAMES
from toolkit.store.files import write_whole

State = tuple[int, ...]
Floats = NDArray[np.float64]

FORMAT = 1
# What the ranker expects of its choice, for the first call's sizes. All are logarithms, in quarters of an octave.
FORECASTS = ("forecast gain", "forecast gain by rule of thumb", "forecast time", "forecast steps in lanes")
COUNTS = (
    *("depth", "loops", "hot loops", "constant loops", "triangular loops", "bounds from data"),
    *("early exits", "branches", "helper calls", "array operations in loops", "operations around", "accesses around"),
    *("additions", "multiplications", "divisions", "bit operations", "comparisons", "minima and maxima", "roots"),
    *("library calls", "index operations", "integer operations", "float64 operations"),
    *(f"{how} {what}" for what in ("loads", "stores") for how in ("contiguous", "strided", "fixed", "indexed")),
    *("contiguous in an outer loop", "reused by an outer loop", "of unknown layout"),
    *("of 1 or 2 bytes", "of 4 bytes", "of 8 bytes", "recurrences"),
    *("carried floats", "carried integers", "carried by outer loops", "ordered sums", "raising divisions", "fastmath"),
    *("array operators", "array functions", "array slices", "array stores", "array reductions", "matrix products"),
    *("array axes", "while loops"),
    *FORECASTS,
)
LENGTHS = (44, 52, len(COUNTS))  # a release only adds counts at the end, which are zero in earlier files
WORK = [COUNTS.index(name) for name in ("array operators", "array reductions")]
HIDDEN = (48, 24)
STEP, DECAY, BORROWED = 0.01, 0.002, 0.25  # Adam's step size, weight decay, and the share of counts made noisy
ODDS = 7.0
POLICIES, SHIPPED = Path(__file__).with_name("policies"), {"AVX2": "avx2"}
# The actions adapt their lanes and registers to the CPU, so one instruction set can use another's policy.
BORROWING = {"AVX-512": "AVX2", "NEON": "AVX2"}


def padded(state: Sequence[Any]) -> State:
    return (*state, *[0] * (len(COUNTS) - len(state))) if len(state) in LENGTHS else tuple(state)


def widened(states: ArrayLike) -> Floats:
    """`padded`, for many states at once."""
    counts = np.asarray(states)
    return np.concatenate([counts, np.zeros((*counts.shape[:-1], len(COUNTS) - counts.shape[-1]))], axis=-1)


def is_known(counts: Any) -> bool:
    """Whether these are the names of the counts, in this release or an earlier one."""
    return any(counts == list(COUNTS[:length]) for length in LENGTHS)


def has_work(state: State) -> bool:
    """Whether the function has a loop or array code."""
    return any(state[column] for column in (COUNTS.index("depth"), *WORK))


def softmax(scores: Floats) -> Floats:
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Policy:
    """The network's weights. Each layer's last row is its bias, and counts are capped at the `limits` of training.

    An action must be `odds` times as probable as the default to replace it.
    """

    layers: tuple[Floats, ...]
    limits: Floats
    actions: tuple[int, ...]
    instructions: str
    odds: float = ODDS

    @classmethod
    def of(cls, layers: Sequence[Any], limits: Any, *about: Any) -> Policy:
        """A policy from stored weights, which may lack the counts that later releases added."""
        first, *rest = (np.array(layer, float) for layer in layers)
        first = np.vstack([first[:-1], np.zeros((len(COUNTS) - len(limits), first.shape[1])), first[-1:]])
        return cls((first, *rest), np.array(padded(limits), float), *about)

    @classmethod
    def untrained(cls, instructions: str, actions: Sequence[int] = EVERY, seed: int = 0) -> Policy:
        """A policy for which every action is equally probable, so that it keeps the default."""
        rng, sizes = np.random.default_rng(seed), (len(COUNTS), *HIDDEN)
        layers = [rng.normal(0, (1 / m) ** 0.5, (m + 1, n)) for m, n in itertools.pairwise(sizes)]
        return cls((*layers, np.zeros((sizes[-1] + 1, len(actions)))), np.zeros(len(COUNTS)), (*actions,), instructions)

    @property
    def reads_forecasts(self) -> bool:
        return bool(self.limits[-len(FORECASTS) :].any())

    def activations(self, states: ArrayLike) -> list[Floats]:
        """The input of each layer, and then the probabilities."""
        found = [np.log1p(np.minimum(widened(states), self.limits))]
        for layer in self.layers:
            scores = found[-1] @ layer[:-1] + layer[-1]
            found.append(softmax(scores) if layer is self.layers[-1] else np.maximum(scores, 0))
        return found

    def probabilities(self, states: ArrayLike) -> Floats:
        return self.activations(states)[-1]

    def decide(self, states: ArrayLike, odds: float | None = None) -> NDArray[np.int64]:
        """The number of each state's most probable action; the default where it is unsure, or there is no work."""
        chances, counts = self.probabilities(states), widened(states)
        knows_arrays = self.layers[0][WORK].any()  # a policy of the first release has no weights for array code
        works = (counts[..., 0] > 0) | (counts[..., WORK].any(axis=-1) & knows_arrays)
        sure = (chances.max(axis=-1) >= (self.odds if odds is None else odds) * chances[..., 0]) & works
        return np.where(sure, np.array(self.actions)[chances.argmax(axis=-1)], 0)

    def choose(self, state: State) -> tuple[int, float]:
        number = int(self.decide(state))
        return number, float(self.probabilities(state)[self.actions.index(number)])

    def fitted(self, states: ArrayLike, targets: Floats, rng: np.random.Generator, steps: int = 60) -> Policy:
        """Some steps of Adam on the KL divergence of this network from the `targets`, one row for each state."""
        counts = widened(states)
        policy = replace(self, layers=tuple(map(np.copy, self.layers)), limits=counts.max(axis=0))
        means, squares = ([np.zeros_like(layer) for layer in self.layers] for _ in range(2))
        for step in range(1, steps + 1):
            # Some counts are taken from other programs, so that no single one can stand for a family.
            borrowed = np.where(rng.random(counts.shape) < BORROWED, rng.permutation(counts), counts)
            borrowed[:, -len(FORECASTS) :] = counts[:, -len(FORECASTS) :]
            *inputs, chances = policy.activations(borrowed)
            error = (chances - targets) / len(counts)
            for layer, given, mean, square in reversed(list(zip(policy.layers, inputs, means, squares, strict=True))):
                gradient = np.vstack([given.T @ error + DECAY * layer[:-1], error.sum(axis=0)])
                error = (error @ layer[:-1].T) * (given > 0)
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient**2 - square)
                rate = STEP * (1 - step / (steps + 1)) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
                layer -= rate * mean / (np.sqrt(square) + 1e-8)
        return policy

    @property
    def fingerprint(self) -> str:
        numbers = b"".join(array.tobytes() for array in (*self.layers, self.limits))
        return hashlib.sha256(numbers + repr((self.actions, self.odds)).encode()).hexdigest()[:16]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to a file. The write is atomic, since a compiler may be reading it."""
        layers: dict[str, Any] = {f"layer{n}": layer.astype(np.float32) for n, layer in enumerate(self.layers)}
        words: Any = {"counts": "|".join(COUNTS), "actions": "|".join(NAMES[number] for number in self.actions)}
        about: dict[str, Any] = {"format": FORMAT, "instructions": self.instructions, "limits": self.limits}
        np.savez_compressed(archive := io.BytesIO(), **about, odds=self.odds, **layers, **words)
        write_whole(Path(path), archive.getvalue())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Policy:
        try:
            with open(path, "rb") as file, np.load(file) as fields:
                if fields["format"] != FORMAT or not is_known(str(fields["counts"]).split("|")):
                    raise ValueError("another version of Looplab wrote it")
                layers = tuple(fields[f"layer{n}"].astype(float) for n in range(len(HIDDEN) + 1))
                actions = tuple(NAMES.index(name) for name in str(fields["actions"]).split("|"))
                odds = float(fields.get("odds", ODDS))
                policy = cls.of(layers, fields["limits"], actions, str(fields["instructions"]), odds)
            chances = policy.probabilities(np.ones(len(COUNTS)))
            if chances.shape != (len(actions),) or not np.isfinite(chances).all() or actions[0]:
                raise ValueError("its weights are damaged")
        except Exception as error:  # a damaged archive fails in many ways
            raise LooplabError(f"{path} is not a readable policy ({error}). Train it again, or reinstall.") from None
        return policy


def shipped(instructions: str) -> Policy | None:
    """The policy that comes with Looplab for this instruction set, if there is one."""
    name = SHIPPED.get(BORROWING.get(instructions, instructions))
    return replace(Policy.load(POLICIES / f"{name}.npz"), instructions=instructions) if name else None
