"""`tune`: one call from a task to a run."""

from __future__ import annotations

import copy
import functools
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, cast

from toolkit.core.errors import LooplabError
from toolkit.core.loop import HOPELESS_AFTER, INTERRUPTIONS, Budget, Search, Searcher
from toolkit.core.progress import progress_bar
from toolkit.core.task import Task, Trial
from toolkit.measuring.objective import Objective
from toolkit.measuring.process import Unverifiable
from toolkit.tuning import objective_runs, results
from toolkit.tuning.run import Run, duration
from toolkit.tuning.stored_runs import Keeper, load_run, with_stored_knobs

DEFAULT_SECONDS, DEFAULT_TRIALS = 20, 100  # for a kernel, and for other tasks


class Tuning:
    """A run under way. Iterate over it for each trial as it ends; `run` is always up to date.

    `stop()` may be called from any thread. The arguments are those of `tune`.
    """

    def __init__(
        self,
        task: Task,
        searcher: Searcher | None = None,
        *,
        trials: int | None = None,
        seconds: float | None = None,
        patience: int | None = None,
        seed: int | None = None,
        threads: int | None = None,
        name: str | None = None,
        client: Any = None,
    ) -> None:
        self.started = time.monotonic()
        self.live = checked(task).live
        self.budget = Budget(trials, seconds, patience)
        if self.budget == Budget():
            self.budget = Budget(seconds=DEFAULT_SECONDS) if self.live else Budget(trials=DEFAULT_TRIALS)
        if seed is not None and (isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0):
            raise LooplabError(f"seed must be a whole number that is not negative, not {seed!r}.")
        self.is_objective = isinstance(task, Objective)
        if not self.live and threads not in (None, 1):
            raise LooplabError("threads is for kernels. An objective runs several trials at once with its own jobs=.")
        if client is not None and not (self.live or self.is_objective):
            raise LooplabError("client is for kernels and objectives. A table is replayed in this process.")
        self.task: Any = task
        if self.live and (threads is not None or client is not None):
            from toolkit.measuring.cluster import common_target

            self.task = cast(Any, task).on(threads, None if client is None else common_target(client))
        self.task = with_stored_knobs(self.task, name) if self.live and name else self.task
        self.searcher, self.seed, self.client = prepared(searcher, self.task), seed, client
        self.run = Run(task.name, self.task.space, task.sizes, [], type(self.searcher).__name__, name=name)
        self.measurer: Any = None
        self.stopping = False

    def stop(self) -> None:
        """End the search within a second. Its trials are kept, and the best of them stands without finals."""
        self.stopping = True
        if self.live and self.measurer:
            self.measurer.stop.set()
        elif hasattr(self.measurer, "stopped"):
            self.measurer.stopped.set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Use between two trials: the time spent inside counts neither against the budget nor in `elapsed`."""
        began = time.monotonic()
        yield
        self.started += (waited := time.monotonic() - began)
        self.search.started = self.started
        if self.live:
            self.measurer.pool.deadline.end += waited

    def __iter__(self) -> Iterator[Trial]:
        task, run = self.task, self.run
        self.key = task.kernel.key(task.program.types, task.space.target) if self.live else None
        details = {"searcher": run.searcher, "seed": None if self.seed is None else int(self.seed)}
        with (
            closing(self.open_measurer()) as self.measurer,
            closing(Keeper(task, run.name, details, self.key)) as keeper,
        ):
            if self.is_objective:
                objective_runs.resume(task, keeper, self.measurer)
            run.name, run.trials[:], run.stopped = keeper.name, keeper.earlier, "stopped"
            self.resumed = len(run.trials)
            self.set_deadline()
            try:
                yield from self.trials(keeper)
                if self.live:
                    results.conclude(self.measurer, run, self.stopping)
                elif self.is_objective and not self.stopping:
                    end = self.started + (self.budget.seconds or math.inf)
                    if len(run.trials) > self.resumed or "winner" not in keeper.result:
                        objective_runs.conclude(task, self.measurer, run, end)
            except Unverifiable as error:
                results.keep_as_written(self.measurer, run, str(error))
            except BaseException as error:
                run.stopped = "interrupted" if isinstance(error, KeyboardInterrupt) else run.stopped
                if not isinstance(error, Exception) or (self.live and any(trial.ok for trial in run.trials)):
                    if self.live:
                        results.without_finals(self.measurer, run)
                    self.keep(keeper)
                raise
            self.keep(keeper)

    def trials(self, keeper: Keeper) -> Iterator[Trial]:
        run, baseline = self.run, self.task.procedure.baseline if self.is_objective else None
        first = [baseline] if baseline and self.task.space.offers(baseline) else []
        search = self.search = Search(
            self.task, self.searcher, self.measurer, self.budget, seed=self.seed,
            earlier=keeper.earlier, started=self.started, stopping=self.over, first=first,
        )  # fmt: skip
        for trial in search:
            keeper.append(trial)
            run.trials.append(trial)
            yield trial
        run.stopped = "seconds" if search.stopped == "stopped" and not self.stopping else search.stopped
        if self.is_objective and len(run.trials) >= HOPELESS_AFTER and not any(trial.ok for trial in run.trials):
            raise LooplabError(f"All {len(run.trials)} trials failed. The first said:\n{run.trials[0].message}")

    def keep(self, keeper: Keeper) -> None:
        run = self.run
        if self.is_objective and len(run.trials) == self.resumed and not run.result and "winner" in keeper.result:
            run.result = load_run(str(run.name)).result  # nothing has changed since its finals
        keeper.finish(run)
        if self.live and "winner" in run.result:
            winner = self.task.kernel.learn(run.result | {"name": run.name or "unstored"}, run.module)
            run.compiled = self.task.compiled(winner)
        elif self.live and self.task.kernel.hosted:
            run.compiled = self.task.compiled(None)

    def open_measurer(self) -> Any:
        if self.client is None:
            return self.task.measurer()
        from toolkit.measuring.cluster import ClusterPool, survey

        if self.is_objective:
            from toolkit.measuring.objective_workers import OnCluster

            survey(self.client)
            return OnCluster(self.task.procedure, self.client)
        from toolkit.measuring.measurer import KernelMeasurer

        return KernelMeasurer(self.task, functools.partial(ClusterPool, self.client, self.task.space.target))

    def set_deadline(self) -> None:
        """`seconds` covers the whole call, so a kernel's search leaves time for its finals."""
        if self.live and (seconds := self.budget.seconds):
            pool = self.measurer.pool
            pool.deadline.end, pool.deadline.seconds = self.started + seconds, seconds
            pool.deadline.waits, pool.start_seconds = self.task.sampled, max(seconds, 15)

    def over(self) -> bool:
        if self.is_objective and (budget := self.budget.seconds) and (made := self.run.trials[self.resumed :]):
            spent = time.monotonic() - self.started
            return self.stopping or spent > budget - objective_runs.finals_seconds(self.task, made, spent, budget)
        deadline = self.measurer.pool.deadline if self.live else None
        return self.stopping or bool(deadline and (deadline.too_late_to_build() or deadline.fruitless()))


def checked(task: Any) -> Task:
    if not isinstance(task, Task):
        hint = (
            "Give it example arguments: kernel.task(...)."
            if hasattr(task, "task")
            else "Make one with kernel.task, objective or load_table."
        )
        raise LooplabError(f"{task!r:.80} is not a task. {hint}")
    return task


def checked_searcher(searcher: Any) -> Any:
    """The searcher, once it is known to have the right methods. None stands for `Guided()`."""
    if searcher is None:
        from toolkit.search.guided import Guided

        searcher = Guided()
    if isinstance(searcher, type) or not all(callable(getattr(searcher, m, None)) for m in ("start", "ask", "tell")):
        hint = f" Did you mean trials={searcher}?" if isinstance(searcher, int) else ""
        raise LooplabError(f"A searcher has start, ask and tell, as tk.Random() does; {searcher!r} has not.{hint}")
    return searcher


def prepared(searcher: Any, task: Any) -> Any:
    """The searcher to use. On a kernel, `Guided` gets the pretrained ranker unless it is told to start cold.

    By default, a kernel with several nests has them searched apart.
    """
    if searcher is None and task.live and not (task.space.own or task.space.where) and len(task.space.groups()) > 1:
        from toolkit.search.by_nest import ByNest

        return ByNest()
    searcher = checked_searcher(searcher)
    if task.live and getattr(searcher, "pretrained", False) is None:
        searcher = copy.copy(searcher)
        searcher.pretrained, searcher.first = True, [*searcher.first, task.space.default]
    return searcher


def tune(
    task: Task,
    searcher: Searcher | None = None,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    patience: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    name: str | None = None,
    progress: bool = True,
    client: Any = None,
) -> Run:
    """Search a task's space until `trials`, `seconds` or `patience` runs out; Ctrl-C returns the run so far.

    Without a budget, a kernel gets 20 seconds and any other task 100 trials. A kernel's runs are always stored,
    others only with a `name`; the same name resumes a run, and `trials` is then the total. `client` is a Dask
    client whose workers measure a kernel or an objective.
    """
    budget: dict[str, Any] = {"trials": trials, "seconds": seconds, "patience": patience}
    tuning = Tuning(task, searcher, **budget, seed=seed, threads=threads, name=name, client=client)
    steps, bar, best = iter(tuning), trials_bar(tuning) if progress else None, math.inf
    try:
        for trial in steps:
            if bar is not None:
                best = min(best, trial.seconds) if bar.n else min(t.seconds for t in tuning.run.trials)
                bar.set_postfix_str(f"best {duration(best) if tuning.live else f'{best:.6g}'}", refresh=False)
                bar.update(len(tuning.run.trials) - bar.n)
    except KeyboardInterrupt:
        tuning.run.stopped = "interrupted"
        INTERRUPTIONS.append(time.monotonic())
    finally:
        steps.close()  # type: ignore[attr-defined]
        if bar is not None:
            bar.close()
    return tuning.run


def trials_bar(tuning: Tuning) -> Any:
    return progress_bar(total=tuning.budget.trials, desc=tuning.run.task_name, unit=" trials")


def measure(task: Task, config: Mapping[str, Any]) -> Trial:
    """Measure one configuration. For a kernel, knobs that are left out take their rule-of-thumb values."""
    config = task.completed(config) if checked(task).live else dict(config)  # type: ignore[attr-defined]
    if reason := task.space.why_not(config):
        raise LooplabError(f"This configuration cannot be measured: {reason}.")
    with closing(task.measurer()) as measurer:
        return next(iter(list(measurer.measure([dict(config)]))))
