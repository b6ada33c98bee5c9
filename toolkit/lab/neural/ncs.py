"""The neural configuration scorer (Hossain et al.): five small networks read a candidate's IR, and vote."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray

from toolkit.core.errors import LooplabError
from toolkit.core.space import Config
from toolkit.core.task import Task
from toolkit.features.tokens import VERSION, WINDOW, Tokens, ir_tokens
from toolkit.lab.neural.training import checked_epochs, in_batches, load_weights, save_weights, train
from toolkit.models.metrics import ranks

PERCENTILES = (50, 60, 70, 80, 90)
VOCABULARY, PADDING, UNKNOWN = 256, 0, 1
BATCH, STRIDE = 32, 4
SPAN = 2 * STRIDE
READS = f"an NCS for tokens of version {VERSION}"


class Voter(eqx.Module):
    """Embeds the tokens, convolves twice and pools. The output is the log-odds that the candidate clears a bar."""

    embedding: jax.Array
    first: eqx.nn.Linear
    second: eqx.nn.Linear
    verdict: eqx.nn.Linear

    def __init__(self, key: jax.Array) -> None:
        keys = jax.random.split(key, 4)
        self.embedding = jax.random.normal(keys[0], (VOCABULARY, 8)).at[UNKNOWN].set(0)
        self.first, self.second = eqx.nn.Linear(SPAN * 8, 24, key=keys[1]), eqx.nn.Linear(SPAN * 24, 32, key=keys[2])
        self.verdict = eqx.nn.Linear(2 * 32, 1, key=keys[3])

    def __call__(self, ids: jax.Array) -> jax.Array:
        found = convolve(self.second, convolve(self.first, self.embedding[ids] * (ids != PADDING)[:, None]))
        return self.verdict(jnp.concatenate([found.mean(axis=0), found.max(axis=0)]))[0]


def convolve(layer: eqx.nn.Linear, sequence: jax.Array) -> jax.Array:
    """The layer on every SPAN items, STRIDE apart. As one matrix product it trains quickly on a CPU."""
    steps = jnp.pad(sequence, ((0, STRIDE), (0, 0))).reshape(len(sequence) // STRIDE + 1, -1)
    return jax.nn.relu(jax.vmap(layer)(jnp.concatenate([steps[:-1], steps[1:]], axis=1)))


def cross_entropy(voter: Voter, ids: jax.Array, clears: jax.Array) -> jax.Array:
    return optax.sigmoid_binary_cross_entropy(jax.vmap(voter)(ids), clears).mean()


class NCS:
    """A scorer for `Scored`. Each network says whether a candidate is faster than one of PERCENTILES of the trials.

    The score is the count of votes, negated. With `soft` it is the sum of the five probabilities, which has no ties.
    """

    def __init__(self, *, epochs: int = 30, soft: bool = False, seed: int = 0) -> None:
        self.epochs, self.soft, self.seed = checked_epochs(epochs), soft, seed
        self.voters: list[Voter] = []
        self.vocabulary: list[str] = []

    def fit(self, history: Iterable[Any], *, start: NCS | None = None) -> Self:
        """Learn from datasets that have tokens, or from pairs `(task, run)`, whose trials are compiled for their IR.

        With `start`, a fitted NCS, it goes on from that one's vocabulary and weights.
        """
        sequences: list[Tokens] = []
        beaten: list[float] = []
        for entry in history if isinstance(history, Iterable) else [history]:
            task, record = entry if isinstance(entry, tuple) else (entry, entry)
            if not hasattr(record, "trials"):
                raise LooplabError(f"A history is a list of datasets or of pairs (task, run); it has {entry!r:.60}.")
            seconds = [trial.seconds for trial in record.trials]
            if len(set(seconds)) > 1:
                sequences += ir_tokens(task, [trial.config for trial in record.trials])
                # Within one size, the order of the speed-ups over the default is the order of the times.
                beaten += list(100 - 100 * (ranks(seconds) + 0.5) / len(seconds))
        if not sequences:
            raise LooplabError("The history has nothing to learn from. Give it trials whose times differ.")
        counts = Counter(token for sequence in sequences for token in sequence)
        self.vocabulary = start.vocabulary if start else [token for token, _ in counts.most_common(VOCABULARY - 2)]
        keys = jax.random.split(jax.random.key(self.seed), len(PERCENTILES))
        firsts = start._fitted() if start else list(map(Voter, keys))
        ids, rng, self.voters = self.encode(sequences), np.random.default_rng(self.seed), []
        each = math.ceil(len(ids) / BATCH)
        for first, bar in zip(firsts, PERCENTILES, strict=True):
            clears = (np.array(beaten) > bar).astype(np.float32)
            epochs = (np.resize(rng.permutation(len(ids)), (each, BATCH)) for _ in range(self.epochs))
            batches = [(ids[rows], clears[rows]) for epoch in epochs for rows in epoch]
            self.voters.append(train(first, cross_entropy, batches, len(batches), rate=0.01))
        return self

    def encode(self, sequences: Sequence[Tokens]) -> NDArray[np.int16]:
        numbers = {token: number for number, token in enumerate(self.vocabulary, 2)}
        ids = np.full((len(sequences), WINDOW), PADDING, np.int16)
        for row, sequence in zip(ids, sequences, strict=True):
            row[: len(sequence)] = [numbers.get(token, UNKNOWN) for token in sequence[:WINDOW]]
        return ids

    def probabilities(self, sequences: Sequence[Tokens]) -> NDArray[np.float64]:
        """For each candidate and percentile, the chance that it clears it; zero for one that did not compile."""
        ids = self.encode(sequences)
        odds = np.column_stack([in_batches(voter, BATCH, ids) for voter in self._fitted()])
        return (0.5 + 0.5 * np.tanh(odds / 2)) * (ids[:, :1] != PADDING)

    def votes(self, sequences: Sequence[Tokens]) -> NDArray[np.int64]:
        """From 0 to 5; more is faster."""
        return (self.probabilities(sequences) > 0.5).sum(axis=1)

    def __call__(self, task: Task, configs: list[Config]) -> NDArray[Any]:
        self._fitted()
        sequences = ir_tokens(task, configs)
        return -(self.probabilities(sequences).sum(axis=1) if self.soft else self.votes(sequences))

    def save(self, path: str | Path) -> None:
        save_weights(path, self._fitted(), READS, vocabulary=self.vocabulary, soft=self.soft)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        voters, header = load_weights(path, [Voter(jax.random.key(0))] * len(PERCENTILES), READS)
        scorer = cls(soft=header["soft"])
        scorer.voters, scorer.vocabulary = voters, header["vocabulary"]
        return scorer

    def _fitted(self) -> list[Voter]:
        if not self.voters:
            raise LooplabError("This NCS has not been fitted. Call fit(history) first.")
        return self.voters

    def __repr__(self) -> str:
        return f"NCS(epochs={self.epochs}, soft={self.soft})"
