"""The result of a race between searchers: tidy data, summaries with intervals, and a file to keep it in."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from toolkit.core.errors import LooplabError
from toolkit.core.task import Record
from toolkit.experiments.statistics import Floats, mean_interval
from toolkit.store.files import PathLike, read_text, write_text

FORMAT, VERSION = "looplab comparison", 1
By = Literal["trials", "seconds"]
At = float | Sequence[float] | Floats | None


@dataclass(frozen=True)
class Curve:
    """One run: each trial's measured seconds, and how long the run took from the trial before."""

    task: str
    searcher: str
    seed: int
    seconds: tuple[float, ...]
    durations: tuple[float, ...]

    def best(self, at: Floats, by: By) -> Floats:
        """The best time known at each budget. A run that ended sooner keeps its last."""
        spent = np.arange(1, len(self.seconds) + 1) if by == "trials" else np.cumsum(self.durations)
        return np.minimum.accumulate([math.inf, *self.seconds])[np.searchsorted(spent, at, side="right")]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Runs of several searchers on the same tasks and seeds.

    A run's *share* is the optimum over the best time that it has found, so 1 is perfect. A live task has no known
    optimum, and the best time of any of its runs stands in. Intervals are over seeds: they speak of these tasks.
    """

    curves: tuple[Curve, ...]
    settings: dict[str, Any]

    @classmethod
    def of_runs(cls, task: str, runs: Mapping[str, Sequence[Record]]) -> Comparison:
        """Finished live runs of one task, by searcher. They pair up by their places, and are cut to the shortest."""
        trials, curves = min(len(run.trials) for listed in runs.values() for run in listed), []
        for searcher, listed in runs.items():
            for seed, run in enumerate(listed):
                seconds, elapsed = zip(*((t.seconds, t.elapsed) for t in run.trials[:trials]), strict=True)
                curves.append(Curve(task, searcher, seed, seconds, tuple(np.diff([0, *elapsed]).tolist())))
        settings = {"trials": trials, "seconds": None, "patience": None, "seeds": sorted({c.seed for c in curves})}
        facts = {"searchers": {name: name for name in runs}, "tasks": {task: {"replay": False, "optimum": None}}}
        return cls(tuple(curves), settings | facts | {"versions": {}})

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(curve.task for curve in self.curves))

    @property
    def searchers(self) -> list[str]:
        return list(dict.fromkeys(curve.searcher for curve in self.curves))

    @cached_property
    def optima(self) -> dict[str, float]:
        """Each task's optimum, or its best known time."""
        optima = dict.fromkeys(self.tasks, math.inf)
        for curve in self.curves:
            optimum = self.settings["tasks"][curve.task]["optimum"]
            optima[curve.task] = min([optima[curve.task], *curve.seconds]) if optimum is None else optimum
        return optima

    @property
    def replayed(self) -> bool:
        return all(self.settings["tasks"][task]["replay"] for task in self.tasks)

    @property
    def quantity(self) -> Literal["share", "best"]:
        """What summaries show: the share, or the best cost itself where a cost of zero or less leaves no share."""
        return "share" if all(optimum > 0 for optimum in self.optima.values()) else "best"

    @property
    def quantity_label(self) -> str:
        if self.quantity == "best":
            return "Best cost"
        return "Share of the optimum" if self.replayed else "Share of the best known"

    @property
    def time_label(self) -> str:
        return "Search time + recorded kernel time (s)" if self.replayed else "Wall time (s)"

    def to_frame(self) -> pd.DataFrame:
        """One row a trial: task, searcher, seed, trial (from 1), seconds, best, elapsed and share."""
        frames = []
        for curve in self.curves:
            trial = np.arange(1, len(curve.seconds) + 1)
            best = np.minimum.accumulate(curve.seconds)
            columns = {"task": curve.task, "searcher": curve.searcher, "seed": curve.seed, "trial": trial}
            columns |= {"seconds": curve.seconds, "best": best, "elapsed": np.cumsum(curve.durations)}
            frames.append(pd.DataFrame(columns | {"share": self._shares(curve.task, best)}))
        return pd.concat(frames, ignore_index=True)

    def _shares(self, task: str, best: Floats) -> Floats:
        if self.optima[task] <= 0:
            return np.full(len(best), math.nan)
        return np.divide(self.optima[task], best, out=np.zeros(len(best)), where=np.isfinite(best))

    def extent(self, by: By = "trials") -> float:
        """The budget, or where there was none, the length of the longest run."""
        if by not in ("trials", "seconds"):
            raise LooplabError(f"by must be 'trials' or 'seconds', not {by!r}.")
        lengths = [len(curve.seconds) if by == "trials" else sum(curve.durations) for curve in self.curves]
        if math.isnan(sum(lengths)):
            raise LooplabError("This comparison was saved without its clock. Use by='trials'.")
        return self.settings[by] or max(lengths)

    def by_seed(self, at: At = None, by: By = "trials") -> dict[str, Floats]:
        """For each searcher a matrix of `quantity`, averaged over tasks: a row a seed, and a column a budget.

        Only the tasks and seeds that every searcher ran count, so rows pair up.
        """
        budgets, quantity = self._budgets(at, by), self.quantity
        values: dict[str, dict[tuple[int, str], Floats]] = {searcher: {} for searcher in self.searchers}
        for curve in self.curves:
            best = curve.best(budgets, by)
            values[curve.searcher][curve.seed, curve.task] = (
                best if quantity == "best" else self._shares(curve.task, best)
            )
        shared: dict[int, list[str]] = {}
        for seed, task in sorted(set.intersection(*map(set, values.values()))):
            shared.setdefault(seed, []).append(task)
        if not shared:
            raise LooplabError("These searchers have no task and seed in common. Narrow them with select().")
        return {
            searcher: np.array(
                [np.mean([runs[seed, task] for task in tasks], axis=0) for seed, tasks in shared.items()]
            )
            for searcher, runs in values.items()
        }

    def _budgets(self, at: At, by: By) -> Floats:
        extent = self.extent(by)
        if at is None:
            return np.array([extent if self.settings[by] else extent * (1 + 1e-9) if by == "seconds" else extent])
        budgets = np.atleast_1d(at)
        limit = self.settings[by] or math.inf
        if budgets.dtype.kind not in "iuf" or not ((budgets > 0) & (budgets <= limit)).all():
            raise LooplabError(f"at must be above 0 and within the budget of {extent:g} {by}, not {at!r}.")
        return budgets

    def summary(self, at: At = None, *, by: By | None = None, confidence: float = 0.95) -> pd.DataFrame:
        """Each searcher's mean share with its interval, at one budget or several; by default at the end."""
        by = by or self._usual_axis(at)
        return self._table(self.by_seed(at, by), self.quantity, at, by, confidence)

    def differences(
        self, baseline: str | None = None, at: At = None, *, by: By | None = None, confidence: float = 0.95
    ) -> pd.DataFrame:
        """Each searcher's share minus the baseline's (the first searcher's), paired by task and seed.

        `clear` says that the interval leaves out zero. No correction is made for the number of rows.
        """
        by, baseline = by or self._usual_axis(at), baseline or self.searchers[0]
        values = self.by_seed(at, by)
        _check_known("searcher", [baseline], self.searchers)
        paired = {searcher: rows - values[baseline] for searcher, rows in values.items() if searcher != baseline}
        table = self._table(paired, "difference", at, by, confidence)
        return table.assign(clear=(table["low"] > 0) | (table["high"] < 0))

    def _usual_axis(self, at: At) -> By:
        return "seconds" if at is None and self.settings["seconds"] and not self.settings["trials"] else "trials"

    def _table(self, values: dict[str, Floats], name: str, at: At, by: By, confidence: float) -> pd.DataFrame:
        rows = [
            (searcher, *row)
            for searcher, matrix in values.items()
            for row in zip(self._budgets(at, by), *mean_interval(matrix, confidence), strict=True)
        ]
        return pd.DataFrame(rows, columns=["searcher", by, name, "low", "high"])

    def select(self, *, tasks: str | Sequence[str] = (), searchers: str | Sequence[str] = ()) -> Comparison:
        """The runs of some tasks or searchers only. Shares keep their meaning."""
        tasks = _check_known("task", tasks, self.tasks)
        searchers = _check_known("searcher", searchers, self.searchers)
        curves = [curve for curve in self.curves if curve.task in tasks and curve.searcher in searchers]
        if not curves:
            raise LooplabError(f"None of {searchers} ran on {tasks}. Select others.")
        settings = self.settings | {
            "tasks": {task: self.settings["tasks"][task] | {"optimum": self.optima[task]} for task in tasks},
            "searchers": {searcher: self.settings["searchers"][searcher] for searcher in searchers},
        }
        return Comparison(tuple(sorted(curves, key=lambda curve: searchers.index(curve.searcher))), settings)

    def __add__(self, other: Comparison) -> Comparison:
        """The runs of both, made with the same budget. Where both have a run, the right one's stays."""
        ours, theirs = self.settings, other.settings
        unlike = [rule for rule in ("trials", "seconds", "patience") if ours[rule] != theirs[rule]]
        unlike += [f"task {t!r}" for t, facts in ours["tasks"].items() if theirs["tasks"].get(t, facts) != facts]
        if unlike:
            raise LooplabError(f"These comparisons differ in {', '.join(unlike)}. Run them with equal settings.")
        curves = {(curve.task, curve.searcher, curve.seed): curve for curve in self.curves + other.curves}
        both = {key: ours[key] | theirs[key] for key in ("tasks", "searchers", "versions")}
        return Comparison(tuple(curves.values()), ours | both | {"seeds": sorted({*ours["seeds"], *theirs["seeds"]})})

    def __repr__(self) -> str:
        by = self._usual_axis(None)
        heading = f"{self.quantity_label} after {self.extent(by):g} {by} on {', '.join(self.tasks)}"
        try:
            table = self.summary().sort_values(self.quantity, ascending=self.quantity == "best", kind="stable")
        except LooplabError as error:
            return f"{heading}: {error}"
        width, lines = max(map(len, self.searchers)), []
        for searcher, _, mean, low, high in table.itertuples(index=False):
            lines.append(
                f"  {searcher:{width}}  {mean:.3f}" + ("" if math.isnan(low) else f"  ({low:.3f} to {high:.3f})")
            )
        seeds = len(self.settings["seeds"])
        spread = f"mean of {seeds} seeds, with its 95% interval" if seeds > 1 else "one seed"
        return "\n".join([f"{heading}; {spread}", *lines])

    def save(self, path: PathLike, *, clock: bool = True) -> Path:
        """Write JSON, gzipped if the name ends in .gz. Equal comparisons give equal bytes.

        `clock=False` leaves out elapsed times, the only thing that differs when a replay is run again.
        """
        times = sorted({seconds for curve in self.curves for seconds in curve.seconds})  # replays repeat them often
        position = {seconds: i for i, seconds in enumerate(times)}
        runs = [
            [c.task, c.searcher, c.seed, [position[s] for s in c.seconds], _or_null(c.durations) if clock else None]
            for c in self.curves
        ]
        document = {"format": FORMAT, "version": VERSION, "settings": self.settings, "times": _or_null(times)}
        return write_text(path, json.dumps(document | {"runs": runs}, separators=(",", ":")) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> Comparison:
        try:
            document = json.loads(read_text(path))
            if document["format"] == FORMAT and document["version"] > VERSION:
                raise LooplabError("It was saved by a newer Looplab. Upgrade to read it.")
            times = [math.inf if seconds is None else float(seconds) for seconds in document["times"]]
            curves = []
            for task, searcher, seed, positions, clock in document["runs"]:
                durations = tuple(np.array(clock or [None] * len(positions), float).tolist())
                curves.append(Curve(task, searcher, seed, tuple(times[i] for i in positions), durations))
            comparison = cls(tuple(curves), document["settings"])
            repr(comparison)  # reads every setting, so that a fault shows here
            return comparison
        except LooplabError as error:
            raise LooplabError(f"{path}: {error}") from None
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise LooplabError(f"{path} is not a whole comparison ({error!r}). Save it again.") from None


def _or_null(values: Sequence[float]) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values]


def _check_known(kind: str, chosen: str | Sequence[str], known: list[str]) -> list[str]:
    names = [chosen] if isinstance(chosen, str) else list(chosen) or known
    if unknown := [name for name in names if name not in known]:
        raise LooplabError(f"There is no {kind} {unknown[0]!r}. Choose from {known}.")
    return names
