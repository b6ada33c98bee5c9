"""The end of a search: time the finalists again, interleaved, and verify the winner's real module."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from toolkit.core.space import Config
from toolkit.core.task import Trial
from toolkit.measuring.live import KernelMeasurer
from toolkit.measuring.messages import Build
from toolkit.measuring.pool import COMPILE_SECONDS

FINALISTS, CLOSE = 5, 1.15
MARGIN = 0.98  # a schedule must beat the function as written by this much to replace it


@dataclass(frozen=True)
class Verdict:
    """`config` is the best schedule, and `seconds` its second timing. `kept` says that the function as written won.

    With `at_least`, the function as written had not ended after `written_seconds`.
    """

    config: Config
    seconds: float
    written_seconds: float
    at_least: bool
    kept: bool


def finals(
    measurer: KernelMeasurer, trials: Sequence[Trial], keep: Callable[[str], str | None]
) -> tuple[Verdict | None, str]:
    """The verdict and the winner's module. `keep` writes a module to the file that its code is cached beside."""
    task, pool, deadline = measurer.task, measurer.pool, measurer.pool.deadline
    ranked = sorted((trial for trial in trials if trial.ok), key=lambda trial: trial.seconds)
    close = [trial.config for trial in ranked[:FINALISTS] if trial.seconds <= CLOSE * ranked[0].seconds]
    configs = [close[number] for number in pool.begin_finals([task.build(config) for config in close])]
    written, best = Build(pool.setup.written), ranked[0].seconds
    wait = max(deadline.wait, 3 * best, 0.05) if task.sampled else COMPILE_SECONDS

    def as_written() -> float:
        """One call; infinite if it had not ended after `wait`, which costs the worker."""
        pool.ask(COMPILE_SECONDS, "build", written)
        once = pool.ask(wait, "once", written)
        return once if isinstance(once, float) else math.inf

    def finished(config: Config) -> str | None:
        module = task.module(config).standalone()
        forms = [Build(module, file=keep(module)), task.build(config, general=True)]
        if faults := [outcome.message for _, outcome in pool.measure(forms) if outcome.status != "ok"]:
            warnings.warn(f"A finalist failed in its finished form, and was passed over. {faults[0]}", stacklevel=3)
        return None if faults else module

    # A function that may be very slow runs last, when its worker is no longer needed.
    written_seconds = math.inf if task.sampled else as_written()
    rivals = [written] * (written_seconds < max(2 * best, 0.02))
    times = pool.ask(COMPILE_SECONDS, "race", [*map(task.build, configs), *rivals], deadline.race)
    if not isinstance(times, list):
        message = f"The finalists could not be timed again, so the function stays as written. {times.message}"
        warnings.warn(message, stacklevel=2)
        return None, written.module
    written_seconds = times.pop() if rivals else written_seconds
    order = sorted(zip(times, configs, strict=True), key=lambda pair: pair[0])
    modules = ((timed, config, finished(config)) for timed, config in order if timed <= MARGIN * written_seconds)
    seconds, config, module = next((entry for entry in modules if entry[2]), (*order[0], None))
    if task.sampled and (written_seconds := as_written()) < 2 * seconds:
        again = pool.ask(COMPILE_SECONDS, "race", [task.build(config), written], deadline.race)
        seconds, written_seconds = again if isinstance(again, list) else (seconds, written_seconds)
    verdict = Verdict(config, seconds, min(written_seconds, wait), written_seconds == math.inf, kept=False)
    if module and seconds <= MARGIN * written_seconds:
        return verdict, module
    pool.ask(COMPILE_SECONDS, "build", Build(written.module, file=keep(written.module)))
    return replace(verdict, kept=True), written.module
