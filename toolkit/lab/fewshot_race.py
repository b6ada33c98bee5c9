"""Few-shot methods on equal budgets. Each search chooses its own trials, and all share a target's recorded times."""

from __future__ import annotations

import copy
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from toolkit.core.loop import Budget, Search
from toolkit.core.space import Config, Points, row_keys
from toolkit.core.task import Task, Trial
from toolkit.lab import neural
from toolkit.lab.datasets import Dataset, load_datasets
from toolkit.lab.fewshot import SOURCES, TARGETS, sources, target
from toolkit.lab.statistics import mean_interval
from toolkit.search.copula import Copula
from toolkit.search.genetic import Genetic
from toolkit.search.guided import Guided
from toolkit.search.random import Random
from toolkit.search.reuse import Reuse
from toolkit.search.scored import RankerScorer, Scored, Scorer

SEEDS, BUDGET, KEEP = range(10), 30, 0.15
MARKS = (1, 3, 5, 10, 30)
POOL, WHOLE = 4, 1000  # a scorer's first pool is for so many trials: a fifth of a space, or all of it
CORPUS_EPOCHS = 8
RUN = ["kernel", "n", "seed"]


class Afterwards(Random):
    """The NCS paper's experiment: the trials of a finished search, put in the scorer's order."""

    def __init__(self, trials: Sequence[Trial], scorer: Scorer) -> None:
        self.configs, self.scorer = [trial.config for trial in trials], scorer

    def start(self, task: Task, rng: np.random.Generator) -> None:
        super().start(task, rng)
        self.queue = task.space.points(self.configs)[np.argsort(self.scorer(task, self.configs), kind="stable")]

    def ask(self, count: int) -> list[Config]:
        return self.unseen.take(self.queue, count)


def remembered(answer: Callable[[Points], Any], collect: Callable[[list[Any]], Any]) -> Callable[[Points], Any]:
    """`answer`, computed once for each point. Hundreds of searches ask about the few points of a small space."""
    known: dict[bytes, Any] = {}

    def look_up(points: Points) -> Any:
        keys = row_keys(points)
        if new := [row for row, key in enumerate(keys) if key not in known]:
            known.update(zip([keys[row] for row in new], answer(points[new]), strict=True))
        return collect([known[key] for key in keys])

    return look_up


@functools.cache
def from_corpus() -> Any:
    """An NCS that has learned from all generated programs that were recorded with their tokens."""
    return neural.NCS(epochs=CORPUS_EPOCHS).fit(s for s in load_datasets("generated") if "tokens" in s.about)


def race(family: str, *, seeds: Sequence[int] = SEEDS, trials: int = BUDGET) -> pd.DataFrame:
    """Every method on each target of a family, with a row for each new best and for each of MARKS.

    `best` is the best time so far. `wall` adds the CPU time of training and of the searcher itself to the recorded
    mean costs of building, tokenising and timing. A candidate that is built for its IR is not built again. Training
    on the corpus is not counted, since it is done once for all families.
    """
    history, general = sources(family), from_corpus()
    began, ncs = time.process_time(), neural.NCS().fit(history, start=general)
    training, rows = time.process_time() - began, []
    soft, sizes_only, corpus_only = copy.copy(ncs), neural.NCS().fit(history), copy.copy(general)
    soft.soft = sizes_only.soft = corpus_only.soft = True
    trees = RankerScorer(history)
    read: list[Config] = []
    finished: dict[str, list[Trial]] = {}

    def counted(scorer: Scorer) -> Scorer:
        def score(task: Task, configs: list[Config]) -> Any:
            read.extend(configs)
            return scorer(task, configs)

        return score

    methods: dict[str, Callable[[], Any]] = {
        "random": Random,
        "reuse": lambda: Reuse(history),
        "copula": lambda: Copula(history, keep=KEEP),
        "NCS": lambda: Scored(Random(), counted(soft), ahead=WHOLE),
        "NCS, corpus only": lambda: Scored(Random(), counted(corpus_only), ahead=WHOLE),
        "NCS, sizes only": lambda: Scored(Random(), counted(sizes_only), ahead=WHOLE),
        "copula + NCS": lambda: Scored(Copula(history, keep=KEEP), counted(ncs), ahead=POOL),
        "copula + soft NCS": lambda: Scored(Copula(history, keep=KEEP), counted(soft), ahead=POOL),
        "NCS afterwards": lambda: Afterwards(finished["copula"], counted(ncs)),
        "LightGBM": lambda: Scored(Random(), trees, ahead=WHOLE),
        "copula + LightGBM": lambda: Scored(Copula(history, keep=KEEP), trees, ahead=POOL),
        "warm guided": lambda: Guided(history=history, pretrained=False),
        "genetic": Genetic,
        "genetic + NCS": lambda: Scored(Genetic(), counted(ncs), ahead=POOL),
    }

    def run(task: Dataset, method: str, seed: int) -> Iterator[dict[str, Any]]:
        read.clear()
        (build, tokenise, timing), best = np.mean(task.about["costs"], axis=0), np.inf
        began = time.process_time()
        search = Search(task, methods[method](), task, Budget(trials), seed=seed)
        for number, trial in enumerate(search, 1):
            if trial.seconds < best or number in (*MARKS, trials):
                best, built = min(best, trial.seconds), max(len(read), number)
                own = time.process_time() - began + training * bool(read)
                wall = own + built * build + len(read) * tokenise + number * timing
                yield {"method": method, "trial": number, "best": best, "built": built, "wall": round(wall, 3)}
        finished[method] = search.trials

    for n in TARGETS[family]:
        task, kind = target(family, n), "interpolated" if n < max(SOURCES[family]) else "extrapolated"
        space: Any = task.space
        space.keys, space.allows = (
            remembered(space.keys, list),
            remembered(space.allows, lambda own: np.array(own, bool)),
        )
        about = {"kernel": family, "n": n, "kind": kind, "optimum": task.optimum}
        about |= {"written": task.about["written_seconds"], "training": round(training, 2)}
        rows += [about | {"seed": s} | row for s in seeds for method in methods for row in run(task, method, s)]
    return pd.DataFrame(rows)


def to_reach(results: pd.DataFrame, *, budget: int = BUDGET, slack: float = 0.0) -> pd.DataFrame:
    """For each search, the trial and wall time at which it matched the plain copula's best of `budget` trials.

    It may be slower by the share `slack`. One that never `reached` it is charged the whole budget, which must be one
    of MARKS. `saved` is the copula's own count less this one, as a share of the budget.
    """
    rows = results[results["trial"] <= budget]
    rows = rows.join(rows[rows["method"] == "copula"].groupby(RUN)["best"].min().rename("goal"), on=RUN)
    rows["reached"] = rows["best"] <= rows["goal"] * (1 + slack)
    ends = rows[rows["reached"] | (rows["trial"] == budget)].groupby([*RUN, "method"], sort=False).head(1)
    ends = ends.join(ends[ends["method"] == "copula"].set_index(RUN)["trial"].rename("copula"), on=RUN)
    return ends.assign(saved=(ends["copula"] - ends["trial"]) / budget)


def over_targets(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Each method's mean with its 95% interval. Seeds share a target's times, so the samples are the targets."""
    means = rows.groupby(["method", "kernel", "n"], sort=False)[column].mean()
    found = {method: mean_interval(values) for method, values in means.groupby("method", sort=False)}
    table = pd.DataFrame.from_dict(found, orient="index", columns=["mean", "low", "high"]).astype(float)
    return table.clip(upper=1) if column == "share" else table
