"""Means over seeds, with bootstrap intervals."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toolkit.core.errors import LooplabError

Floats = NDArray[np.float64]
RESAMPLES = 2000


def mean_interval(samples: ArrayLike, confidence: float = 0.95) -> tuple[Floats, Floats, Floats]:
    """The mean along the first axis, and the low and high ends of its interval, which are NaN for one sample.

    The plain percentile bootstrap is too narrow for few samples, so the percentiles are moved out as far as
    Student's t would move them (the expanded percentile interval). The same samples always give the same interval.
    """
    from scipy.special import ndtr, stdtrit

    values = np.asarray(samples, float)
    if not 0 < confidence < 1:
        raise LooplabError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}.")
    if not values.ndim or not len(values):
        raise LooplabError("An interval needs a list of samples. Give at least two.")
    count, mean = len(values), values.mean(axis=0)
    if count == 1:
        return mean, mean * math.nan, mean * math.nan
    tail = ndtr(math.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 - confidence) / 2))
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    with np.errstate(invalid="ignore"):  # an infinite sample has no interval
        low, high = np.quantile(np.tensordot(draws, values, 1) / count, [tail, 1 - tail], axis=0)
    return mean, np.minimum(low, mean), np.maximum(high, mean)
