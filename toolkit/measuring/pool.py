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
from toolkit.measuring.deadline import Deadline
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
        self.best, self.deadline = math.inf, Deadline()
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
                    if method == "build" and self.deadline.overdue():
                        answers[number] = worker, None
                        continue
                    worker.built |= {build.module, *build.nests}
                began = time.monotonic()
                worker.send(method, build, *more)
                answers[number] = worker, (answer := self.answer(worker, COMPILE_SECONDS))
                if method == "build":
                    self.deadline.driver = max(self.deadline.driver, time.monotonic() - began - answer.seconds)

        with ThreadPoolExecutor(len(workers)) as threads:
            try:
                list(threads.map(serve, workers))
            except BaseException:
                self.close()
                raise
        answers |= zip(waiting, self.each(method, list(waiting.values()), *more), strict=True) if waiting else {}
        return [answers[number] for number in range(len(builds))]

    def answer(self, worker: Worker, seconds: float, late: Callable[[], bool] = lambda: False) -> Any:
        try:
            return worker.receive(seconds, lambda: self.abandoned() or late())
        except Failure as failure:
            return Outcome(failure.status, message=failure.message)

    def measure(self, builds: Sequence[Build]) -> Iterator[tuple[int, Outcome]]:
        """Yields each one's position with its outcome. Those that the deadline cuts off are left out."""
        with turn(self.abandoned):
            compiled = self.each("build", builds)
        for number, (worker, built) in enumerate(compiled):
            if built is None or (self.deadline.overdue() and not worker.alive):
                continue
            began = time.monotonic()
            outcome = self.trial(worker, builds[number]) if built.status == "ok" else built
            if outcome.seconds < self.best:
                self.best, self.deadline.nests = outcome.seconds, built.seconds
                self.deadline.trial = time.monotonic() - began
            yield number, outcome

    def trial(self, worker: Worker, build: Build) -> Outcome:
        with turn(self.abandoned):
            worker = worker if worker.alive else self.each("build", [build])[0][0]
            worker.send("trial", build, self.best)
            slowest = min(PATIENCE * self.best, 20 * self.best + 20) if self.best < math.inf else 0.0
            patience = max(LEAST_PATIENCE, 2 * self.started_in, slowest)
            outcome = self.answer(worker, patience, lambda: self.deadline.overdue(self.deadline.wait))
            if self.setup.threads > 1:
                time.sleep(0.01)  # a worker's threads spin for a while after their last call
            return outcome

    def begin_finals(self, builds: Sequence[Build]) -> list[int]:
        """Which of these, the best first, to race. With little time, only those that need no second compilation."""
        hurried = len(builds) * self.deadline.nests > self.deadline.race and self.deadline.seconds < math.inf
        self.deadline.end, self.workers = math.inf, [worker for worker in self.workers if worker.alive]
        self.size = max(len(self.workers), 1)
        self.workers.sort(key=lambda worker: not worker.built >= {*builds[0].nests})
        held = self.workers[0].built if self.workers else set()
        return [n for n, build in enumerate(builds) if not hurried or not n or held >= {*build.nests}]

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
