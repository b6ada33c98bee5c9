"""`compare`: run searchers over tasks and shared seeds."""

from __future__ import annotations

import copy
import itertools
import numbers
import pickle
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import joblib
import numpy as np
from tqdm.auto import tqdm

from toolkit.core.errors import LooplabError
from toolkit.core.loop import Budget, Searcher
from toolkit.core.space import Config
from toolkit.core.task import Task, Trial
from toolkit.experiments.comparison import Comparison, Curve
from toolkit.measuring.table import Table
from toolkit.tuning.stored import versions
from toolkit.tuning.tune import tune

__all__ = ["Comparison", "compare"]

Entrant = Searcher | Callable[[Task], Searcher]


def compare(
    searchers: Mapping[str, Entrant] | Iterable[Entrant],
    tasks: Task | Mapping[str, Task] | Iterable[Task],
    *,
    trials: int | None = None,
    seconds: float | None = None,
    patience: int | None = None,
    seeds: int | Iterable[int] = 10,
    jobs: int | None = None,
    progress: bool = True,
) -> Comparison:
    """Run every searcher on every task with the same seeds and the same budget.

    A searcher may be given as a function `task -> searcher`. Each run gets a copy of it, which starts cold unless
    its `pretrained` was set; then its label says so. Tables replay in `jobs` processes, by default one a core, and
    their clock is the search's own time plus the recorded seconds. Live tasks run one at a time.
    """
    budget, seed_list = Budget(trials, seconds, patience), _seeds(seeds)
    if budget == Budget():
        raise LooplabError("A fair comparison needs a budget. Pass trials=, seconds= or patience=.")
    if jobs is not None and not (isinstance(jobs, numbers.Integral) and (jobs > 0 or jobs == -1)):
        raise LooplabError(f"jobs must be a count of processes, or None for one a core, not {jobs!r}.")
    named_tasks = _labelled("tasks", tasks)
    if strangers := [task for task in named_tasks.values() if not isinstance(task, Task)]:
        raise LooplabError(f"{strangers[0]!r:.60} is not a task. Use load_table, objective or kernel.task to make one.")
    entrants = _entrants(_labelled("searchers", searchers), named_tasks)
    workers = joblib.cpu_count(only_physical_cores=True) if jobs in (None, -1) else int(jobs or 1)

    # A table travels to a worker once for several seeds. Live searchers take turns, so they share any drift.
    tables = [name for name, task in named_tasks.items() if isinstance(task, Table)]
    shares = [seed_list[i::workers] for i in range(min(workers, len(seed_list)))]
    replays = list(itertools.product(tables, shares, entrants))
    live = list(
        itertools.product([name for name in named_tasks if name not in tables], [[s] for s in seed_list], entrants)
    )
    found: dict[tuple[str, str, int], Curve] = {}
    keys = list(itertools.product(named_tasks, entrants, seed_list))
    with tqdm(total=len(keys), unit="run", disable=not progress, leave=False, delay=2) as bar:
        for pieces, processes in ((replays, workers if len(replays) > 1 else 1), (live, 1)):
            calls = (joblib.delayed(_run)(t, named_tasks[t], s, entrants[s][t], some, budget) for t, some, s in pieces)
            try:
                for curves in joblib.Parallel(processes, backend="loky", return_as="generator")(calls):
                    found |= {(curve.task, curve.searcher, curve.seed): curve for curve in curves}
                    bar.update(len(curves))
            except pickle.PicklingError as error:
                raise LooplabError("A searcher or a table cannot be sent to another process. Pass jobs=1.") from error

    settings = {rule: np.array(limit).item() for rule, limit in asdict(budget).items()} | {
        "seeds": seed_list,
        "searchers": {label: _described(next(iter(made.values()))) for label, made in entrants.items()},
        "tasks": {name: _facts(task) for name, task in named_tasks.items()},
        "versions": versions(),
    }
    return Comparison(tuple(found[key] for key in keys), settings)


def _run(name: str, task: Task, label: str, searcher: Searcher, seeds: Sequence[int], budget: Budget) -> list[Curve]:
    curves, replay = [], isinstance(task, Table)
    for seed in seeds:
        own = copy.deepcopy(searcher)
        if replay and budget.seconds:
            own = _OnReplayClock(own, budget.seconds)
        try:
            trials = tune(task, own, **asdict(budget), seed=seed, progress=False).trials
        except Exception as error:
            error.add_note(f"Raised while {label} searched {name} with seed {seed}.")
            raise
        steps = np.diff([0.0, *(trial.elapsed for trial in trials)]) + [_charge(t) if replay else 0 for t in trials]
        durations = tuple(float(f"{step:.3g}") for step in steps)  # further digits are noise that would fill the file
        curves.append(Curve(name, label, seed, tuple(float(trial.seconds) for trial in trials), durations))
    return curves


def _charge(trial: Trial) -> float:
    return max(trial.seconds, 0.0) if trial.ok else 0.0


class _OnReplayClock:
    """Ends a replay when the search's own time and the recorded seconds together have used the budget."""

    def __init__(self, searcher: Searcher, seconds: float) -> None:
        self.searcher, self.left = searcher, seconds

    def start(self, task: Task, rng: np.random.Generator) -> None:
        self.started, self.begun = time.monotonic(), False
        self.searcher.start(task, rng)

    def ask(self, count: int) -> list[Config]:
        return [] if self.begun and time.monotonic() - self.started >= self.left else self.searcher.ask(count)

    def tell(self, trial: Trial) -> None:
        self.left, self.begun = self.left - _charge(trial), True
        self.searcher.tell(trial)


def _entrants(searchers: dict[str, Any], tasks: dict[str, Task]) -> dict[str, dict[str, Searcher]]:
    """For each label, the searcher for each task."""
    entrants = {}
    for label, given in searchers.items():
        made = {name: _searcher(given, task) for name, task in tasks.items()}
        pretrained = any(getattr(searcher, "pretrained", False) for searcher in made.values())
        entrants[f"{label} (pretrained)" if pretrained and "pretrained" not in label.lower() else label] = made
    return entrants


def _searcher(given: Any, task: Task) -> Searcher:
    if isinstance(given, type):
        given = given()
    elif callable(given) and not hasattr(given, "ask"):
        given = given(task)
    if lacking := [method for method in ("start", "ask", "tell") if not hasattr(given, method)]:
        raise LooplabError(f"{given!r:.60} is not a searcher: it lacks {', '.join(lacking)}. Try tk.Random().")
    if getattr(given, "pretrained", False) is None:
        given = copy.copy(given)
        given.pretrained = False
    return given


def _labelled(kind: str, given: Any) -> dict[str, Any]:
    """A dict keeps its labels. Otherwise the name serves, then the repr for namesakes, and at last a number."""
    if isinstance(given, Mapping):
        labels, items = list(map(str, given)), list(given.values())
    else:
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        names = [i.name if isinstance(i, Task) else getattr(i, "__name__", type(i).__name__) for i in items]
        labels = [name if names.count(name) == 1 else _described(i) for name, i in zip(names, items, strict=True)]
    if not items:
        raise LooplabError(f"There are no {kind} to compare. Give at least one.")
    counts, labelled = Counter[str](), {}
    for label, item in zip(labels, items, strict=True):
        counts[label] += 1
        labelled[f"{label} {counts[label]}" if labels.count(label) > 1 else label] = item
    return labelled


def _described(item: Any) -> str:
    if isinstance(item, Task):
        return " ".join([item.name, *(f"{name}={size:g}" for name, size in item.sizes.items())])
    if type(item).__repr__ is object.__repr__:
        return type(item).__name__
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(item))[:300]


def _facts(task: Task) -> dict[str, Any]:
    if isinstance(task, Table):
        return {"replay": True, "optimum": task.optimum, "rows": len(task.trials), "sizes": task.sizes}
    return {"replay": False, "optimum": None, "sizes": task.sizes}


def _seeds(seeds: Any) -> list[int]:
    listed = list(range(seeds) if isinstance(seeds, numbers.Integral) else seeds if isinstance(seeds, Iterable) else ())
    if (
        not listed
        or not all(isinstance(s, numbers.Integral) and int(s) >= 0 for s in listed)
        or len(set(listed)) < len(listed)
    ):
        raise LooplabError(f"seeds must be a count above zero or a list of distinct whole numbers, not {seeds!r}.")
    return list(map(int, listed))
