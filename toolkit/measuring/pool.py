"""Workers that compile side by side, and then verify and time one at a time."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
        self.size = worker_count(setup.snapshot.nbytes)
        self.width = 2 * self.size  # builds a batch: compile times vary, and two each keep the workers evenly busy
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
        """Ask for every build, side by side. One that is compiled already goes back to the worker that has it."""
        workers, answers = self.staffed(min(len(builds), self.size)), dict[int, tuple[Worker, Any]]()
        waiting, lock = dict(enumerate(builds)), threading.Lock()

        def mine(worker: Worker, build: Build) -> bool:
            holders = [other for other in workers if other.alive and build.nests and other.built >= {*build.nests}]
            return not holders or worker in holders

        def serve(worker: Worker) -> None:
            while worker.alive:
                with lock:
                    number = next((n for n, build in waiting.items() if mine(worker, build)), None)
                    if number is None:
                        return
                    build = waiting.pop(number)
                    worker.built |= {build.module, *build.nests}
                worker.send(method, build, *more)
                answers[number] = worker, self.answer(worker, COMPILE_SECONDS)

        with ThreadPoolExecutor(len(workers)) as threads:
            try:
                list(threads.map(serve, workers))
            except BaseException:
                self.close()
                raise
        answers |= zip(waiting, self.each(method, list(waiting.values()), *more), strict=True) if waiting else {}
        return [answers[number] for number in range(len(builds))]

    def answer(self, worker: Worker, seconds: float) -> Any:
        try:
            return worker.receive(seconds, self.abandoned)
        except Failure as failure:
            return Outcome(failure.status, message=failure.message)

    def measure(self, builds: Sequence[Build]) -> Iterator[tuple[int, Outcome]]:
        """Yields each one's position with its outcome."""
        with turn(self.abandoned):
            compiled = self.each("build", builds)
        for number, (worker, outcome) in enumerate(compiled):
            if outcome.status == "ok":
                with turn(self.abandoned):
                    worker = worker if worker.alive else self.each("build", [builds[number]])[0][0]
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
        with turn(self.abandoned):
            return [answer if isinstance(answer, str) else "" for _, answer in self.each("inspect", builds, form)]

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
