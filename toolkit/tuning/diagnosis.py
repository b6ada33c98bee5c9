"""Whether a search is stuck exploiting or wandering, and what to change."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from toolkit.core.space import Points, Space
from toolkit.core.task import Trial

Verdict = Literal["stuck exploiting", "wandering", "healthy", "too early"]

FEWEST_TRIALS = 30
RECENT = 60  # at most this many trials, from the run's later half, show what it is doing now
REAL_GAIN = 0.01  # a smaller improvement does not end a plateau
MOST_LEADERS = 200
NARROW, WIDE = 0.12, 0.55
WEAK_MODEL = 0.6
NEARBY = 3  # trials this close together were scored by one fit, or by two in a row
FEWEST_PAIRS = 30


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """`plateau` counts the trials since the best time last fell by 1%.

    `diversity` is how far recent trials lay from the faster half of the earlier ones: 0 for their one-knob
    neighbours, 1 for random configurations, and None in a space where those are the same.
    `accuracy` is the share of pairs that the model ordered rightly before they were measured; None without a model.
    """

    verdict: Verdict
    trials: int
    plateau: int
    diversity: float | None
    accuracy: float | None
    advice: str

    def __str__(self) -> str:
        if self.verdict == "too early":
            return f"It is too early to tell. {self.advice}"
        progress = f"gained less than {REAL_GAIN:.0%} in the last {self.plateau} of its {self.trials} trials"
        sentences = [
            f"The search is {self.verdict}.",
            f"It {progress if self.plateau > 1 else 'has just improved'}.",
        ]
        if self.diversity is not None:
            sentences.append(
                f"Its recent trials stray {self.diversity:.0%} as far from the fast ones as random ones would."
            )
        if self.accuracy is not None:
            sentences.append(f"The model ordered {self.accuracy:.0%} of pairs of unseen trials rightly; chance is 50%.")
        return " ".join([*sentences, self.advice])

    def __repr__(self) -> str:
        return textwrap.fill(str(self), 100)


def diagnose(space: Space, trials: Sequence[Trial]) -> Diagnosis:
    """Judge a search from its trials, in the order in which they were measured."""
    count, plateau, accuracy = len(trials), _plateau(trials), _accuracy(trials)
    sample = space.sample(1000, np.random.default_rng(0))
    inside = [trial for trial in trials if space.offers(trial.config)]
    points = space.points(trial.config for trial in inside)
    diversity = _diversity(points, [trial.seconds for trial in inside], sample[:200])

    verdict: Verdict
    if not any(trial.ok for trial in trials):
        verdict, advice = "too early", "No trial has succeeded; a failed trial's `message` says why."
    elif set(space.keys(sample)) <= set(space.keys(points)):
        verdict, advice = "healthy", "It has measured all or nearly all of the space, so there is nothing to change."
    elif count < FEWEST_TRIALS:
        verdict, advice = "too early", f"Run at least {FEWEST_TRIALS} trials; this run has {count}."
    elif diversity is not None and diversity < NARROW and plateau >= count / 2:
        verdict = "stuck exploiting"
        advice = (
            "It may have found the optimum, but it is not looking elsewhere. Explore more, as with "
            "Guided(explore=0.4), begin more widely with Guided(starts=30, pretrained=False), or see whether another "
            "seed ends here too."
        )
    elif diversity is not None and diversity > WIDE:
        verdict, advice = "wandering", _focusing_advice(accuracy)
    elif plateau >= count / 2:
        verdict, advice = "healthy", "It still looks around and finds nothing better; patience= would end it sooner."
    else:
        verdict, advice = "healthy", "It improved in its later half, so more trials may pay."
    return Diagnosis(verdict, count, plateau, diversity, accuracy, advice)


def _focusing_advice(accuracy: float | None) -> str:
    if accuracy is None:
        return "No model steers it, or none for long. Guided() spends its trials where they are likely to be fast."
    if accuracy < WEAK_MODEL:
        return (
            "The model is too weak for this space, or noise hides the differences. Narrow the space with "
            "task.restrict(), or give the model more to go on with Guided(features=) or Guided(history=)."
        )
    return "The model is worth more trust. Explore less, as with Guided(explore=0.1)."


def _plateau(trials: Sequence[Trial]) -> int:
    bar, since = math.inf, 0
    for trial in trials:
        since += 1
        if trial.seconds < bar:
            bar, since = trial.seconds - REAL_GAIN * abs(trial.seconds), 0
    return since


def _diversity(points: Points, seconds: list[float], sample: Points) -> float | None:
    """Any search tries its leaders' neighbours, so only the knobs changed beyond the first count as looking around."""
    own = random = 0.0
    for now in range(max(len(points) // 2, len(points) - RECENT, 1), len(points)):
        leaders = points[np.argsort(seconds[:now], kind="stable")[: min((now + 1) // 2, MOST_LEADERS)]]
        changed = (np.vstack([points[now], sample])[:, None] != leaders).sum(axis=2).min(axis=1)
        beyond = np.maximum(changed - 1, 0)
        own, random = own + beyond[0], random + beyond[1:].sum() / max(len(sample), 1)
    return float(own / random) if random else None


def _accuracy(trials: Sequence[Trial]) -> float | None:
    """Scores from fits far apart are on different scales, so only trials close in the run are compared."""
    scored = [(t.predicted, t.seconds) for t in trials if t.predicted is not None and math.isfinite(t.predicted)]
    credits = [
        0.5 if score == other_score else float((score < other_score) == (seconds < other_seconds))
        for i, (score, seconds) in enumerate(scored)
        for other_score, other_seconds in scored[i + 1 : i + 1 + NEARBY]
        if seconds != other_seconds
    ]
    return sum(credits) / len(credits) if len(credits) >= FEWEST_PAIRS else None
