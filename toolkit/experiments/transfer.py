"""What a model of some kernels is worth on others. Every figure comes from a model that never saw the task."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from toolkit.core.loop import Budget, Search, Searcher
from toolkit.core.space import Config
from toolkit.core.task import Measurer, Task, Trial
from toolkit.experiments.compare import Comparison, compare
from toolkit.experiments.ranking import examples, marks
from toolkit.measuring.table import Table
from toolkit.models.model import Model
from toolkit.models.pretrained import train_prior
from toolkit.search.guided import Guided
from toolkit.store.datasets import Dataset

ALIASES = {"batched_matmul": "matmul", "three_mm": "matmul"}  # left in, these would give matmul away


def operator(dataset: Dataset) -> str:
    """What a recorded task computes, whatever its sizes, float type and instruction set."""
    return ALIASES.get(dataset.about["template"], dataset.about["template"])


def prior_without(name: str, corpus: Iterable[Dataset]) -> Model:
    """A ranker trained on every operator but this one."""
    return train_prior(shard for shard in corpus if operator(shard) != name)


def zero_shot(prior: Model, table: Table) -> Guided:
    """A searcher that measures a table's rows in the prior's order, whatever their times turn out to be."""
    order = np.argsort(prior.predict(examples(table, "loops")[0]), kind="stable")
    return Guided(first=[table.trials[row].config for row in order], pretrained=False)


def prior_marks(prior: Model, table: Table) -> dict[str, float]:
    """How well a prior orders a table. The rows are shuffled, lest the order of their recording break ties."""
    features, seconds = examples(table, "loops")
    rows = np.random.default_rng(0).permutation(len(seconds))
    return marks(seconds[rows], prior.predict(features[rows]))


def trials_needed(table: Table, searcher: Searcher, seed: int, within: float = 0.1) -> int:
    """How many trials a search takes to come within this much of the table's best time."""
    search = Search(table, copy.copy(searcher), table, Budget(), seed=seed)
    next((trial for trial in search if trial.seconds <= (1 + within) * table.optimum), None)
    return len(search.trials)


def left_out(name: str, corpus: Sequence[Dataset], spaces: Sequence[Dataset] = (), seeds: int = 10) -> pd.DataFrame:
    """Replay one operator's shards and whole spaces, cold and with a prior that never saw that operator.

    A row holds one task and seed: the prior's `marks`, what five random rows would score, and `trials_needed`.
    """
    prior, found = prior_without(name, corpus), []
    for group, tables in (("corpus", corpus), ("spaces", spaces)):
        for table in (table for table in tables if operator(table) == name):
            case: dict[str, Any] = {"group": group, "operator": name, "task": table.name, **prior_marks(prior, table)}
            searchers = {"cold": Guided(pretrained=False), "fine_tuned": Guided(pretrained=prior)}
            case["zero_shot"] = trials_needed(table, zero_shot(prior, table), 0)
            seconds = np.array([trial.seconds for trial in table.trials])
            for seed in range(seeds):
                chance = marks(seconds, np.random.default_rng(seed).random(len(seconds)))["top5"]
                needed = {label: trials_needed(table, searcher, seed) for label, searcher in searchers.items()}
                found.append(case | {"seed": seed, "chance_top5": chance} | needed)
    return pd.DataFrame(found)


def crosswise(sources: Mapping[str, Sequence[Dataset]], targets: Mapping[str, Sequence[Dataset]]) -> pd.DataFrame:
    """The `marks` of a prior from each source on each target's shards.

    Each template's shapes are dealt into two halves, and a prior is trained on one and scored on the other. So it
    never sees the shape that it is scored on, even when source and target are the same.
    """
    shapes: dict[str, list[Any]] = {}

    def half(shard: Dataset) -> int:
        seen = shapes.setdefault(shard.about["template"], [])
        seen += [shard.about["sizes"]] * (shard.about["sizes"] not in seen)
        return seen.index(shard.about["sizes"]) % 2

    found = []
    for source, shards in sources.items():
        priors = [train_prior(shard for shard in shards if half(shard) != scored) for scored in (0, 1)]
        for target, tables in targets.items():
            case = {"source": source, "target": target}
            found += [case | {"task": table.name} | prior_marks(priors[half(table)], table) for table in tables]
    return pd.DataFrame(found)


def live_race(searchers: Mapping[str, Any], task: Task, *, trials: int, seeds: int) -> Comparison:
    """`compare` on a live task, but all searches share their workers, and a schedule is measured only once."""
    with closing(task.measurer()) as workers:
        return compare(searchers, _MeasuredOnce(task, workers), trials=trials, seeds=seeds, progress=False)


class _MeasuredOnce(Task):
    def __init__(self, task: Task, workers: Measurer) -> None:
        super().__init__(task.name, task.space, task.sizes)
        self.workers, self.width, self.known = workers, workers.width, dict[bytes, Trial]()

    def measurer(self) -> Measurer:
        return self

    def measure(self, configs: Sequence[Config]) -> Iterator[Trial]:
        asked = dict(zip(self.space.keys(self.space.points(configs)), configs, strict=True))
        new = [config for key, config in asked.items() if key not in self.known]
        for trial in self.workers.measure(new) if new else ():
            self.known[self.space.keys(self.space.points([trial.config]))[0]] = trial
        return (dataclasses.replace(self.known[key], config=config) for key, config in asked.items())

    def close(self) -> None:
        pass
