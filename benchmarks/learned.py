"""What the learned models are worth on programs that they never saw: python benchmarks/learned.py [PART...]

`ranker` and `policy` read recorded timings. `guesses` races live, and takes a few minutes.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from toolkit.heuristic.policy import shipped
from toolkit.lab import transfer
from toolkit.lab.datasets import load_datasets
from toolkit.lab.first_guess import first_guesses
from toolkit.lab.heuristic import evaluation
from toolkit.lab.heuristic.table import load_timings
from toolkit.lab.statistics import mean_interval


def shown(samples: Any) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(*map(float, mean_interval(samples)))


def ranker() -> None:
    """A prior of the generated programs alone, on the templates. The intervals are over operators."""
    results = transfer.unseen_templates()
    for group, rows in results.groupby("group", sort=False):
        means = rows.groupby("operator").mean(numeric_only=True)
        print(f"{group}: top-1 {shown(means['top1'])}, top-5 {shown(means['top5'])}")
        cold, warm = means["cold"].mean(), means["fine_tuned"].mean()
        print(f"  trials to come within 10%: {cold:.1f} cold, {warm:.1f} with the prior")
        print(f"  share of an operator's trials that is saved: {shown(1 - means['fine_tuned'] / means['cold'])}")
    programs = load_datasets("generated")
    print(f"{sum(len(shard.trials) for shard in programs):,} trials of {len({s.name for s in programs}):,} programs")


def policy() -> None:
    timings = load_timings("unseen-avx2")
    own = shipped(timings.instructions)
    assert own is not None
    score = evaluation.score(timings, own.decide(timings.states))
    print(f"{len(timings.names)} programs, odds {own.odds:g}:", {name: round(mark, 3) for name, mark in score.items()})


def guesses() -> None:
    """The share of a long search's speed that comes with no trial and with eight, and what a suggestion costs."""
    shares = first_guesses(load_datasets("unseen"))
    for guess in ("rule of thumb", "suggestion", "eight trials"):
        mean, low, high = np.exp(mean_interval(np.log(shares[guess] / shares["long search"])))
        print(f"{guess}: {mean:.3f} ({low:.3f} to {high:.3f})")
    print("Milliseconds for a suggestion:", (1000 * shares["cost"]).quantile([0.5, 0.75, 0.9, 1]).round().to_dict())


if __name__ == "__main__":
    for part in sys.argv[1:] or ("ranker", "policy", "guesses"):
        {"ranker": ranker, "policy": policy, "guesses": guesses}[part]()
