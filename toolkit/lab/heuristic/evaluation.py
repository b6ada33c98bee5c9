"""How good a policy is on families that it never saw, beside the other ways to choose an action."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from toolkit.heuristic.actions import EVERY
from toolkit.heuristic.policy import COUNTS, Floats, Policy
from toolkit.lab.heuristic.table import Timings
from toolkit.lab.heuristic.training import ITERATIONS, Training

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
FOLDS = 5
CAUTIONS = (1.0, 2.0, 4.0, 7.0, 15.0)  # the odds to choose from
SAFE, KEPT = 0.98, 0.9  # so large a share of the programs must keep this much of numba's speed


def folds(timings: Timings, seed: int = 0) -> Iterator[Mask]:
    """The programs to hold out in turn: whole families, and each family once."""
    families = np.random.default_rng(seed).permutation(np.unique(timings.families))
    return (np.isin(timings.families, families[fold::FOLDS]) for fold in range(FOLDS))


def gains(timings: Timings, actions: Ints) -> Floats:
    """Each program's speed-up under its action."""
    return timings.speedups[np.arange(len(actions)), actions]


def regressed(timings: Timings, actions: Ints) -> Mask:
    """Whether each program is slower than its default, by Welch's one-tailed t-test at 5% over the rounds."""
    from scipy.stats import ttest_ind

    chosen, default = np.log(timings.times[np.arange(len(actions)), actions]), np.log(timings.times[:, 0])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # rounds may agree to the last digit
        return ttest_ind(chosen, default, axis=1, equal_var=False, alternative="greater").pvalue < 0.05


def score(timings: Timings, actions: Ints) -> dict[str, float]:
    speedups = gains(timings, actions)
    return {
        "geometric mean": float(np.exp(np.log(speedups).mean())),
        "mean": float(speedups.mean()),
        "no regression": float(1 - regressed(timings, actions).mean()),
        "worst": float(speedups.min()),
        "changed": float(np.mean(actions > 0)),
    }


def held_out(timings: Timings, actions: Sequence[int] = EVERY, seed: int = 0, iterations: int = ITERATIONS) -> Ints:
    """By iteration and program: the action of a policy that was trained without that program's family."""
    chosen = np.zeros((iterations, len(timings.names)), int)
    for unseen in folds(timings, seed):
        policies = Training(timings.instructions, actions, seed).run(timings.only(~unseen), iterations)
        chosen[:, unseen] = [policy.decide(timings.states[unseen]) for policy in policies]
    return chosen


def cautious(timings: Timings, seed: int = 0) -> Policy:
    """A policy trained on the whole table, with the least odds at which its held-out families are `SAFE`."""
    chosen = np.zeros((len(CAUTIONS), len(timings.names)), int)
    for unseen in folds(timings, seed):
        policy = Training(timings.instructions, timings.actions, seed).run(timings.only(~unseen))[-1]
        chosen[:, unseen] = [policy.decide(timings.states[unseen], odds) for odds in CAUTIONS]
    safe = [odds for odds, own in zip(CAUTIONS, chosen, strict=True) if np.mean(gains(timings, own) >= KEPT) >= SAFE]
    policy = Training(timings.instructions, timings.actions, seed).run(timings)[-1]
    return replace(policy, odds=min(safe, default=CAUTIONS[-1]))


def rivals(timings: Timings, actions: Sequence[int] = EVERY, seed: int = 0) -> dict[str, Ints]:
    """Each program's action by other means, on the same folds. All three have seen every action's time."""
    from sklearn.ensemble import RandomForestClassifier

    numbers, logs = np.array(actions), np.log(timings.speedups[:, list(actions)])
    labels = np.where(logs.max(axis=1) > 0.05, numbers[logs.argmax(axis=1)], 0)  # a smaller gain may be noise
    fixed, classified = np.zeros((2, len(labels)), int)
    for unseen in folds(timings, seed):
        fixed[unseen] = numbers[logs[~unseen].mean(axis=0).argmax()]
        forest = RandomForestClassifier(50, random_state=seed).fit(timings.states[~unseen], labels[~unseen])
        classified[unseen] = forest.predict(timings.states[unseen])
    return {"best fixed action": fixed, "classifier": classified, "optimum": numbers[logs.argmax(axis=1)]}


def transfer(source: Timings, target: Timings, seed: int = 0, iterations: int = 10) -> pd.DataFrame:
    """Held-out scores on `target` by iteration: going on from the source's table and policy, and from scratch."""
    chosen: dict[str, Any] = {s: np.zeros((iterations + 1, len(target.names)), int) for s in ("transfer", "scratch")}
    for unseen in folds(target, seed):
        warm = Training(source.instructions, seed=seed)
        warm.run(source.only(~np.isin(source.families, target.families[unseen])))
        for start, training in {"transfer": warm, "scratch": Training(target.instructions, seed=seed)}.items():
            policies = [training.policy, *training.run(target.only(~unseen), iterations)]
            chosen[start][:, unseen] = [policy.decide(target.states[unseen]) for policy in policies]
    rows = [{"start": s, "iteration": n} | score(target, row) for s in chosen for n, row in enumerate(chosen[s])]
    return pd.DataFrame(rows).assign(seed=seed)


def reliance(policy: Policy, timings: Timings, repeats: int = 10) -> pd.Series:
    """For each count, the share of probability that moves to other actions when it is shuffled among the programs."""
    rng, usual, moved = np.random.default_rng(0), policy.probabilities(timings.states), {}
    for column, name in enumerate(COUNTS):
        states = np.tile(timings.states, (repeats, 1, 1))
        states[..., column] = rng.permuted(states[..., column], axis=1)
        moved[name] = np.abs(policy.probabilities(states) - usual).sum(axis=-1).mean() / 2
    return pd.Series(moved).sort_values(ascending=False)
