"""Workers that compile side by side, and then verify and time one at a time."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from toolkit.core.errors import LooplabError
from toolkit.measuring.machine import turn, worker_count
from toolkit.measuring.messages import Build, Outcome, Setup
from toolkit.measuring.process import Failure, Worker

BUILDS_A_WORKER = 400  # compiled code is never freed, so a worker is replaced after so many builds
COMPILE_SECONDS = 120.0
LEAST_PATIENCE, PATIENCE = 3.0, 200  # a candidate has hung after so many seconds, and so many times the best


class Pool:
    """`abandoned` is asked while waiting; when it says so, the request raises `Abandoned`."""

    def __init__(self, setup: Setup, start_seconds: float, abandoned: Callable[[], bool] = lambda: False) -> None:
        self.setup, self.start_seconds, self.abandoned = setup, start_seconds, abandoned
        self.width = worker_count(setup.snapshot.nbytes)
        self.workers: list[Worker] = []
        self.best = math.inf
        self.started_in = 0.0

    def staffed(self, count: int) -> list[Worker]:
        """At least `count` workers that are ready. New ones start and warm up while nothing is timed."""
        for worker in self.workers:
            if len(worker.built) >= BUILDS_A_WORKER:
                worker.close()
        self.workers = [worker for worker in self.workers if worker.alive]
        new, began = [Worker(self.setup.threads) for _ in range(count - len(self.workers))], time.monotonic()
        self.workers += new
        for worker in new:
            worker.send("start", self.setup)
        try:
            for worker in new:
                worker.receive(self.start_seconds, self.abandoned)
        except Failure as failure:
            self.close()
            raise LooplabError(self.cannot_start(failure)) from None
        except BaseException:
            self.close()
            raise
        self.started_in = max(self.started_in, time.monotonic() - began)
        return self.workers

    def cannot_start(self, failure: Failure) -> str:
        name = self.setup.name
        if failure.status == "timeout":
            return (
                f"{name} as written had not ended after {self.start_seconds:.3g} s, which is too slow for this budget. "
                "Tune on smaller arguments (the schedule serves larger ones too), or give it more seconds."
            )
        if failure.message.startswith("IndexError"):
            return (
                f"{name} as written indexes out of bounds with these arguments. Check their shapes against its loops."
            )
        return f"{name} as written fails with these arguments: {failure.message} Mend it, or pass others."

    def each(self, method: str, builds: Sequence[Build], *more: Any) -> list[tuple[Worker, Any]]:
        """Ask one worker for each build, all at once; a worker that has the build compiled already is preferred."""
        idle, chosen = list(self.staffed(len(builds))), []
        for build in builds:
            worker = max(idle, key=lambda worker: len(worker.built & {*build.nests}))
            idle.remove(worker)
            worker.built |= {build.module, *build.nests}
            worker.send(method, build, *more)
            chosen.append(worker)
        try:
            return [(worker, self.answer(worker, COMPILE_SECONDS)) for worker in chosen]
        except BaseException:
            self.close()
            raise

    def answer(self, worker: Worker, seconds: float) -> Any:
        try:
            return worker.receive(seconds, self.abandoned)
        except Failure as failure:
            return Outcome(failure.status, message=failure.message)

    def measure(self, builds: Sequence[Build]) -> Iterator[tuple[int, Outcome]]:
        """Up to `width` builds; yields each one's position with its outcome."""
        with turn(self.abandoned):
            compiled = self.each("build", builds)
        for number, (worker, outcome) in enumerate(compiled):
            if outcome.status == "ok":
                with turn(self.abandoned):
                    worker.send("trial", builds[number], self.best)
                    slowest = PATIENCE * self.best if self.best < math.inf else 0.0
                    outcome = self.answer(
                        worker, max(LEAST_PATIENCE, 2 * self.started_in, min(slowest, 20 * self.best + 20))
                    )
                    self.rest()
            self.best = min(self.best, outcome.seconds)
            yield number, outcome

    def rest(self) -> None:
        if self.setup.threads > 1:
            time.sleep(0.01)  # a worker's threads spin for a while after their last call

    def inspect(self, builds: Sequence[Build], form: str) -> list[str]:
        """Each build's optimised "ir" or "assembly"; empty for one that does not compile."""
        answers = []
        for start in range(0, len(builds), self.width):
            with turn(self.abandoned):
                answers += [answer for _, answer in self.each("inspect", builds[start : start + self.width], form)]
        return [answer if isinstance(answer, str) else "" for answer in answers]

    def ask(self, seconds: float, method: str, *arguments: Any) -> Any:
        """One request to the first worker; a failure comes back as an `Outcome`."""
        with turn(self.abandoned):
            worker = self.staffed(1)[0]
            worker.send(method, *arguments)
            return self.answer(worker, seconds)

    def close(self) -> None:
        for worker in self.workers:
            with contextlib.suppress(OSError):
                worker.close()
        self.workers = []
