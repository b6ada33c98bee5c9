"""The race: several searchers, and the user, on one task with the same number of trials."""

from __future__ import annotations

import copy
import itertools
import math
from contextlib import closing
from typing import Any

import ipywidgets as widgets

from toolkit.core.errors import LooplabError
from toolkit.core.loop import Budget, Search
from toolkit.core.task import Task, Trial
from toolkit.measuring.table import Table
from toolkit.tuning.run import Run
from toolkit.tuning.tune import checked, prepared
from toolkit.viz.searches import YOU, palette, race
from toolkit.viz.style import figure
from toolkit.viz.widgets import parts
from toolkit.viz.widgets.explorer import Explorer
from toolkit.viz.widgets.searching import Searchers, Searching, named

TIE = 1.03  # closer than this, live timings cannot tell two schedules apart


class Race(Searching):
    """Searchers take turns, trial by trial, on a live task or a table. `runs` holds each one's Run.

    With an `explorer` of the same task, its first `trials` attempts enter as "You".
    """

    def __init__(
        self,
        task: Task,
        searchers: Searchers = None,
        *,
        trials: int = 30,
        seed: int = 0,
        explorer: Explorer | None = None,
    ) -> None:
        self.task, self.searchers, self.explorer = checked(task), named(searchers), explorer
        if explorer is not None and explorer.task.identity() != task.identity():
            raise LooplabError("The explorer is of another task, so its times do not compare. Use Race(explorer.task).")
        if YOU in self.searchers:
            raise LooplabError(f"{YOU!r} is the label of the explorer's attempts. Give the searcher another.")
        self.limit = Budget(trials).trials or 1
        super().__init__(f"Race: {parts.caption(task)}")
        self.runs: dict[str, Run] = {}
        self.measurer: Any = None
        box = {"indent": False, "layout": {"width": "auto"}}
        self.entered = {label: widgets.Checkbox(True, description=label, **box) for label in self.searchers}
        self.trials, self.seed = parts.number("Trials each", trials), parts.number("Seed", seed)
        self.settings = [*self.entered.values(), self.trials, self.seed]
        self.plot, self.standings = parts.Picture("Each entrant's best time after each trial"), widgets.HTML()
        self.lay_out(parts.row(*self.settings), self.toolbar, self.status, self.plot, self.standings)
        self.say("Press Start." + " Your attempts in the explorer are entered." * bool(explorer), "quiet")
        if explorer is not None:
            explorer.observe(self._attempted, "measurements")

    def _attempted(self, _: Any) -> None:
        with self._lock:
            if self.state == "idle" and self.runs:
                self.later(self.redraw)

    def search(self) -> None:
        task, budget, searchers = self.task, Budget(self.trials.value), {}
        for label in (label for label, box in self.entered.items() if box.value):
            searcher = prepared(copy.deepcopy(self.searchers[label]), task)
            searchers[label + " (pretrained)" * bool(getattr(searcher, "pretrained", False))] = searcher
        if not searchers or self.seed.value < 0:
            raise LooplabError("A race needs a searcher, and a seed that is not negative. Tick one, and start again.")
        with closing(task.measurer()) as self.measurer:  # shared, so that all meet the same workers and the same drift
            options = {"seed": self.seed.value, "stopping": self.stopping}
            searches = {label: Search(task, s, self.measurer, budget, **options) for label, s in searchers.items()}
            self.limit = self.trials.value
            self.runs = {
                label: Run(task.name, task.space, task.sizes, s.trials, label) for label, s in searches.items()
            }
            for _ in self.paced(itertools.zip_longest(*searches.values())):
                done = max(len(run.trials) for run in self.runs.values())
                self.progress.value = done / self.limit
                self.say(f"Searching: {done} of {self.limit} trials each.")
        for label, search in searches.items():
            self.runs[label].stopped = search.stopped
        ending = "Stopped" if self.stopping() else "Finished"
        self.say(f"{ending}. One seed is partly luck: try another, or average many with tk.compare.")

    def interrupt(self) -> None:
        if self.task.live and self.measurer:
            self.measurer.stop.set()

    @property
    def entrants(self) -> dict[str, list[Trial]]:
        """Everyone's trials, the user's included."""
        own = self.explorer.own_trials[: self.limit] if self.explorer else []
        return {label: list(run.trials) for label, run in self.runs.items()} | ({YOU: own} if own else {})

    def verdict(self) -> str:
        """How the user stands against the best searcher, after as many trials as both have had."""
        entrants = self.entrants
        count = min(len(entrants.get(YOU, ())), max((len(run.trials) for run in self.runs.values()), default=0))
        if not count:
            return ""
        bests = {name: min((t.seconds for t in trials[:count]), default=math.inf) for name, trials in entrants.items()}
        own, rival = bests.pop(YOU), min(bests, key=lambda name: bests[name])
        tied = max(own, bests[rival]) <= (TIE if self.task.live else 1) * min(own, bests[rival])
        standing = "are level with" if tied else "beat" if own < bests[rival] else "trail"
        times = f"{parts.cost(self.task, own)} against {parts.cost(self.task, bests[rival])}"
        tries = "1 try" if count == 1 else f"{count} tries"
        return f"After {tries} each, you {standing} the best searcher, {rival}: {times}."

    def draw(self) -> None:
        entrants = {name: trials for name, trials in self.entrants.items() if trials}
        if not entrants:
            return
        colours, rows = palette(entrants) | {YOU: "currentColor"}, []
        for name, trials in entrants.items():
            at, best = min(enumerate(trials, 1), key=lambda pair: pair[1].seconds)
            cells = [name, parts.cost(self.task, best.seconds), f"at trial {at} of {len(trials)}"]
            rows.append((cells, best.seconds, colours[name]))
        failed = [trial for trials in entrants.values() for trial in trials if not trial.ok]
        problem = parts.text(failed and f"{len(failed)} trials failed. {failed[-1].message}", "bad")
        table = parts.speeds(sorted(rows, key=lambda row: row[1]))
        self.standings.value = parts.text(self.verdict(), "title") + table + problem
        known = isinstance(self.task, Table) and self.task.optimum < math.inf
        reference = {"Optimum": self.task.optimum} if known else None  # type: ignore[attr-defined]
        ax = race(entrants, reference=reference, ax=figure(width=9, height=3).axes[0])
        ax.set_xlim(0, self.limit)
        self.plot.show(ax)

    def release(self) -> None:
        self.stop()
        if self.explorer is not None:
            self.explorer.unobserve(self._attempted, "measurements")
