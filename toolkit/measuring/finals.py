"""The end of a search: time the finalists again, interleaved, and verify the winner's real module."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from toolkit.core.space import Config
from toolkit.core.task import Trial
from toolkit.measuring.live import KernelMeasurer
from toolkit.measuring.messages import Build
from toolkit.measuring.pool import COMPILE_SECONDS

FINALISTS, CLOSE = 5, 1.15
MARGIN = 0.98  # a schedule must beat the function as written by this much to replace it
LONGEST_WAIT = 10.0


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
    measurer: KernelMeasurer, trials: Sequence[Trial], seconds: float | None, keep: Callable[[str], str | None]
) -> tuple[Verdict | None, str]:
    """The verdict and the winner's module. `keep` writes a module to the file that its code is cached beside."""
    task, pool, measurer.deadline = measurer.task, measurer.pool, math.inf
    ranked = sorted((trial for trial in trials if trial.ok), key=lambda trial: trial.seconds)
    configs = [trial.config for trial in ranked[:FINALISTS] if trial.seconds <= CLOSE * ranked[0].seconds]
    written, best = Build(pool.setup.written), ranked[0].seconds
    wait = max(min(LONGEST_WAIT, (seconds or math.inf) / 20), 3 * best, 0.05) if task.sampled else COMPILE_SECONDS
    pool.ask(COMPILE_SECONDS, "build", written)
    once = pool.ask(wait, "once", written)
    at_least = not isinstance(once, float)
    pool.size = 1 if at_least else pool.size  # that ended a worker, and another is not worth starting now
    rivals = [written] * (not at_least and (once < 2 * best or once < 0.02))
    times = pool.ask(COMPILE_SECONDS, "race", [*map(task.build, configs), *rivals], min((seconds or 20) / 25, 1.0))
    if not isinstance(times, list):
        warnings.warn(
            f"The finalists could not be timed again, so the function stays as written. {times.message}", stacklevel=2
        )
        return None, written.module
    written_seconds = times.pop() if rivals else wait if at_least else once
    for timed, config in sorted(zip(times, configs, strict=True), key=lambda pair: pair[0]):
        if timed > MARGIN * written_seconds and not at_least:
            break
        module = task.module(config).standalone()
        forms = [Build(module, file=keep(module)), task.build(config, general=True)]
        faults = [outcome.message for _, outcome in pool.measure(forms) if outcome.status != "ok"]
        if not faults:
            return Verdict(config, timed, written_seconds, at_least, False), module
        warnings.warn(f"A finalist failed in its finished form, and was passed over. {faults[0]}", stacklevel=2)
    pool.ask(COMPILE_SECONDS, "build", Build(written.module, file=keep(written.module)))
    return Verdict(configs[times.index(min(times))], min(times), written_seconds, at_least, True), written.module
