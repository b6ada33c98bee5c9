"""How well scores order measured times. Lower scores mean faster, and a failure's time is infinite."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toolkit.core.errors import LooplabError


def ranks(values: ArrayLike) -> NDArray[np.float64]:
    """Each value's place from 0, lowest first. Equal values share the mean of their places."""
    array = np.asarray(values, float)
    ordered = np.sort(array)
    return (np.searchsorted(ordered, array, "left") + np.searchsorted(ordered, array, "right") - 1) / 2


def pairwise_accuracy(seconds: ArrayLike, scores: ArrayLike) -> float:
    """The share of pairs with unequal times that the scores put in order; equal scores count half. NaN if none."""
    times, guesses = map(ranks, _paired(seconds, scores))
    agreement = pairs = 0.0
    for start in range(0, len(times), 256):
        rows = slice(start, start + 256)
        faster = times[rows, None] < times
        agreement += np.sign(guesses - guesses[rows, None])[faster].sum()
        pairs += faster.sum()
    return float(0.5 + agreement / pairs / 2) if pairs else math.nan


def spearman(seconds: ArrayLike, scores: ArrayLike) -> float:
    """The correlation of the two orders; NaN if either is constant."""
    times, guesses = (ranks(values) - (len(values) - 1) / 2 for values in _paired(seconds, scores))
    spread = math.sqrt((times @ times) * (guesses @ guesses))
    return float(times @ guesses / spread) if spread else math.nan


def top_k(seconds: ArrayLike, scores: ArrayLike, k: int = 1) -> float:
    """The best time of all over the best time among the `k` lowest scores; 0 if those all failed."""
    if k < 1:
        raise LooplabError(f"k must be 1 or more, not {k!r}.")
    times, guesses = _paired(seconds, scores)
    found = times[np.argsort(guesses, kind="stable")[:k]].min(initial=math.inf)
    return 0.0 if found == math.inf else 1.0 if found == times.min() else float(times.min() / found)


def _paired(seconds: ArrayLike, scores: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    times, guesses = np.asarray(seconds, float), np.asarray(scores, float)
    if times.ndim != 1 or times.shape != guesses.shape:
        raise LooplabError(f"Give one score for each time: the shapes are {times.shape} and {guesses.shape}.")
    return np.where(np.isnan(times), np.inf, times), guesses
