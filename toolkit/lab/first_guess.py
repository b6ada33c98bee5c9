"""Where a first guess loses speed: the ranker's suggestion and a short search, raced against a recorded long search."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from toolkit.compiler.schedules.space import ScheduleSpace
from toolkit.core.errors import LooplabError
from toolkit.core.loop import Budget, Search
from toolkit.core.space import Config
from toolkit.core.task import Trial
from toolkit.lab.batches import in_batches
from toolkit.lab.datasets import Dataset
from toolkit.lab.timing_sheets import Sheet
from toolkit.measuring.process import Failure
from toolkit.measuring.timing import interleaved
from toolkit.models.pretrained import load_prior
from toolkit.search.favourites import favourite
from toolkit.tuning.tune import prepared

FEW_TRIALS, ROUNDS, WINDOW = 8, 5, 0.001
# Each rung mends one more kind of choice. What it gains over the rung before is the loss that is due to that choice.
RUNGS = {"tiles": "best tiles", "vector loop": "best vector loop", "form": "long search", "noise": "fastest"}


def assembled(space: ScheduleSpace, trials: Sequence[Trial], base: Config, held: str = "") -> tuple[float, Config]:
    """The expected seconds and the configuration in which each group of nests has its fastest schedule of the trials.

    The form is that of `base`, and so is the knob `held` of each group.
    """
    form, config = space.form_of(base), dict(base)
    own = [trial for trial in trials if trial.ok and space.form_of(trial.config) == form]
    expected = own[0].seconds if own else np.inf
    for group in (group for group in space.groups() if group.form == form and group.nests):
        times = [sum(t.parts[nest] for nest in group.nests) if t.parts else t.seconds for t in own]
        knob = group.prefix + held
        alike = [row for row, trial in enumerate(own) if trial.config.get(knob) == base.get(knob)]
        if (best := min(alike, key=times.__getitem__, default=None)) is not None:
            config |= {group.prefix + name: own[best].config[group.prefix + name] for name in group.space.names}
            expected += times[best] - times[0]
    return expected, config


class SheetMeasurer:
    """Measures a search's trials in a sheet, in batches as long as those of a live search on two cores."""

    width = 4

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet

    def measure(self, configs: Sequence[Config]) -> Iterator[Trial]:
        for entry in map(self.sheet.add, configs):
            entry.seconds = self.sheet.roughly(entry)
            parts = tuple(entry.seconds * share for share in self.sheet.shares(entry))
            yield Trial(entry.config, entry.seconds, entry.status, parts=parts)

    def close(self) -> None:
        pass


def guesses(about: dict[str, Any], trials: Sequence[Trial]) -> Callable[[], dict[str, float]]:
    """In a worker: compile one program's guesses and rungs. Returns the function that races them."""
    sheet, prior = Sheet(about), load_prior()
    space, began = sheet.task.space, time.process_time()
    suggestion = favourite(space, prior)
    cost = time.process_time() - began
    forms = [assembled(space, trials, space.in_form(form)) for form in space.forms]
    (_, best), *others = sorted(forms, key=lambda pair: pair[0])
    configs = {
        "rule of thumb": [space.default],
        "suggestion": [suggestion],
        "best tiles": [assembled(space, trials, suggestion, "vector")[1]],
        "best vector loop": [assembled(space, trials, suggestion)[1]],
        "long search": [best],
        "fastest": [config for _, config in others[:1]] + [min(trials, key=lambda trial: trial.seconds).config],
    }
    search = Search(sheet.task, prepared(None, sheet.task), SheetMeasurer(sheet), Budget(FEW_TRIALS), seed=0)
    configs["eight trials"] = [trial.config for trial in sorted(search, key=lambda trial: trial.seconds)[:3]]
    entries = {name: [sheet.add(config) for config in own] for name, own in configs.items()}

    def race() -> dict[str, float]:
        builds = list({entry.build: None for own in entries.values() for entry in own if entry.status == "ok"})
        rounds = interleaved(builds, lambda build: sheet.way.fastest(build, WINDOW, 2), ROUNDS)
        seconds = dict(zip(builds, map(statistics.median, rounds), strict=True))
        found = {name: min(seconds.get(entry.build, np.inf) for entry in own) for name, own in entries.items()}
        return found | {"fastest": min(seconds.values()), "cost": cost}

    return race


def first_guesses(tables: Iterable[Dataset]) -> pd.DataFrame:
    """Race the guesses for each of these long searches, on this machine. It must have the tables' instructions.

    Each column is a share of the fastest schedule's speed, except `cost`, the CPU seconds that the suggestion took.
    """
    tables = list(tables)
    jobs = {table.name: ({key: table.about[key] for key in ("program", "dtype")}, table.trials) for table in tables}
    found = {name: row for batch in in_batches(guesses, jobs) for name, row in batch.items()}
    for name, failure in ((name, row) for name, row in found.items() if isinstance(row, Failure)):
        raise LooplabError(f"{name} could not be raced ({failure.message[-300:]}). Record it on this machine.")
    seconds = pd.DataFrame.from_dict(found, orient="index").loc[list(jobs)].rename_axis("program")
    shares = seconds.drop(columns="cost").rdiv(seconds["fastest"], axis=0).round(4)
    return shares.assign(cost=seconds["cost"].round(4), family=[table.about["template"] for table in tables])


def losses_by_cause(shares: pd.DataFrame) -> pd.DataFrame:
    """For each program, the suggestion's loss by its causes. They are logarithms of time, so they add up."""
    ladder = np.log(shares[["suggestion", *RUNGS.values()]].cummax(axis=1))
    return ladder.diff(axis=1).iloc[:, 1:].set_axis(list(RUNGS), axis=1)
