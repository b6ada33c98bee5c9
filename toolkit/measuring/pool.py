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
from toolkit.measuring.machine import LONGEST_WAIT, turn, worker_count
from toolkit.measuring.messages import Build, Lesson, Outcome, Reference, Setup
from toolkit.measuring.process import Failure, Unverifiable, Worker, idle
from toolkit.measuring.verify import RANDOM_DATA, Data

COMPILE_SECONDS = 600.0  # numba can take minutes over a long array function
START_SECONDS = 120.0  # for a call of the reference
SLOW_COPY = 2e7  # bytes a second, at the least, in which a worker gets its arguments ready and sends its results
FIRST_BATCH = 2.0  # seconds of compiling, after which the first candidates are timed before more are compiled
LEAST_PATIENCE, PATIENCE = 3.0, 200  # a candidate has hung after so many seconds, and so many times the best
ALONE_BYTES = 64 << 20  # regions with larger inputs get one worker, as their calls take far longer than compiling


def warm(threads: int = 1, with_numba: bool = True) -> None:
    """Have idle workers ready for the next search. It returns at once."""
    with contextlib.suppress(OSError):  # the search itself will say why no process can be started
        for worker in idle.take(worker_count(0), threads, with_numba):
            idle.keep(worker)


class Pool:
    """The workers of one task. A request raises `Abandoned` if `abandoned()` becomes true while it waits."""

    def __init__(self, setup: Setup, start_seconds: float, abandoned: Callable[[], bool] = lambda: False) -> None:
        self.setup, self.start_seconds, self.abandoned = setup, start_seconds, abandoned
        self.size = 1 if setup.examples and setup.nbytes > ALONE_BYTES else worker_count(setup.nbytes)
        self.width = 2 * self.size  # builds a batch: compile times vary, and two each keep the workers evenly busy
        self.workers: list[Worker] = []
        self.lessons: list[Lesson] = []
        self.best, self.deadline = math.inf, Deadline(recompiles=setup.examples is None)
        self.reference_seconds: dict[Reference, float] = {}  # of a call on the user's arguments
        self.handling = 0.0  # seconds to copy, check and send the data of one call, which are no sign of a hang
        self.doing = "waiting for the machine"

    def turn(self) -> contextlib.AbstractContextManager[None]:
        return turn(self.abandoned, min(max(self.deadline.seconds / 4, 2.0), LONGEST_WAIT))

    def staffed(self, count: int) -> list[Worker]:
        """Start workers until at least `count` have the task, and return them all."""
        for worker in self.workers:
            if worker.is_worn_out:
                worker.close()
        self.workers = [worker for worker in self.workers if worker.alive]
        new = idle.take(count - len(self.workers), self.setup.threads, self.setup.examples is None)
        self.workers += new
        for worker in new:
            worker.send("start", self.setup)
        try:
            for worker in new:
                worker.receive(COMPILE_SECONDS, self.abandoned)
        except Failure as failure:
            self.close()
            raise Unverifiable(f"A worker could not take the arguments of {self.setup.name}. {failure}") from None
        return self.workers

    def each(
        self, method: str, builds: Sequence[Build], *more: Any, enough: Callable[[int], bool] = lambda number: False
    ) -> list[Any]:
        """Call a worker's `method` on every build, in parallel.

        A build that is compiled already goes to the worker that has it. A build is skipped, and its answer is None, if
        `enough(its position)` is true when its turn comes.
        """
        workers, answers = self.staffed(min(len(builds), self.size)), dict[int, Any]()
        waiting, lock = dict(enumerate(builds)), threading.Lock()
        if self.deadline.end == math.inf:  # none will be cut off, and with the longest first all workers end together
            waiting = dict(sorted(waiting.items(), key=lambda item: -sum(map(len, item[1].nests or [item[1].module]))))

        def mine(worker: Worker, build: Build) -> bool:
            holders = [other for other in workers if other.alive and other.built >= build.parts]
            if not holders and build.module == self.setup.written:  # numba has compiled most of its parts there
                holders = [
                    other for other in workers if other.alive and (self.setup.reference.module, None) in other.built
                ]
            return not holders or worker in holders

        def serve(worker: Worker) -> None:
            while worker.alive:
                with lock:
                    number = next((n for n, build in waiting.items() if mine(worker, build)), None)
                    if number is None:
                        return
                    build = waiting.pop(number)
                    if enough(number):
                        answers[number] = None
                        continue
                    worker.built |= build.parts
                began = time.monotonic()
                answers[number] = answer = self.request(worker, COMPILE_SECONDS, method, build, *more)
                if method == "build" and build.module != self.setup.reference.module:
                    self.deadline.driver = max(self.deadline.driver, time.monotonic() - began - answer.seconds)
                if method == "build" and answer.status == "ok":
                    self.deadline.longest = max(self.deadline.longest, answer.seconds)

        with ThreadPoolExecutor(len(workers) or 1) as threads:
            try:
                list(threads.map(serve, workers))
            except BaseException:
                for worker in workers:
                    worker.close()
                raise
        answers |= zip(waiting, self.each(method, list(waiting.values()), *more), strict=True) if waiting else {}
        return [answers[number] for number in range(len(builds))]

    def request(self, worker: Worker, seconds: float, *request: Any, late: Callable[[], bool] = lambda: False) -> Any:
        """Send a worker one request, and return its answer. A failure comes back as an `Outcome`."""
        worker.send(*request)
        try:
            return worker.receive(seconds, lambda: self.abandoned() or late())
        except Failure as failure:
            return Outcome(failure.status, message=failure.message)

    def prepared_worker(self, builds: Sequence[Build]) -> Worker | Outcome:
        """A worker that has these builds compiled, and all the reference's results.

        This is done before a timed request, so that compiling does not count against that request's time limit.
        """
        parts = {part for build in builds for part in build.parts}
        workers = [worker for worker in self.workers if worker.alive] or self.staffed(1)
        worker = max(workers, key=lambda worker: (worker.built >= parts, len(worker.built & parts)))
        for build in builds:
            if not worker.built >= build.parts:
                if (outcome := self.request(worker, COMPILE_SECONDS, "build", build)).status != "ok":
                    return outcome
                worker.built |= build.parts
        if news := [lesson for number, lesson in enumerate(self.lessons) if number not in worker.learned]:
            if failure := self.request(worker, COMPILE_SECONDS, "study", news):
                return failure
            worker.learned = set(range(len(self.lessons)))
        return worker

    def consult(self, modules: Sequence[str], seconds: float, *request: Any) -> Any:
        """Have one worker run the reference, for its results or their sensitivity. Keep those for the other workers."""
        worker = self.prepared_worker([Build(module) for module in modules if module])
        if isinstance(worker, Outcome):
            return Outcome("compile_error", message=worker.message)
        if isinstance(answer := self.request(worker, seconds, *request), tuple):
            worker.learned.add(len(self.lessons))
            self.lessons.append(answer)
        return answer

    def run_reference(self, reference: Reference) -> None:
        """Run the reference once for the whole pool: on the user's arguments, and on random data that it accepts."""
        self.doing, modules = "running the function as written", [reference.module]
        began, patience = time.monotonic(), self.start_seconds + self.setup.nbytes / SLOW_COPY
        given = self.consult(modules, patience, "expect", reference, Data())
        if isinstance(given, Outcome):
            raise self.no_reference(given)
        seconds = given[2].seconds
        self.handling = max(self.handling, time.monotonic() - began - seconds)
        self.deadline.foresee(6 * seconds, f"a call of the function as written takes {seconds:.2g} s")
        for data in RANDOM_DATA[-1:] if self.setup.may_not_end else RANDOM_DATA:
            patience = 10 * (seconds + self.handling) + LEAST_PATIENCE / (3 if self.setup.may_not_end else 1)
            answer = self.consult(modules, patience, "expect", reference, data, data != RANDOM_DATA[-1])
            if isinstance(answer, tuple) or (answer and answer.status != "error"):
                break
        self.reference_seconds[reference] = seconds

    def no_reference(self, outcome: Outcome) -> LooplabError:
        name = self.setup.name
        if outcome.status == "timeout":
            return Unverifiable(
                f"{name} as written had not ended after {self.start_seconds:.3g} s, which is too slow for this budget. "
                "Tune on smaller arguments (the schedule serves larger ones too), or give it more seconds."
            )
        if outcome.status != "error":
            return Unverifiable(f"{name} could not be run with bounds checks, as the reference. {outcome.message}")
        if outcome.message.startswith("IndexError"):
            return LooplabError(
                f"{name} as written indexes out of bounds with these arguments. Check their shapes against its loops."
            )
        return LooplabError(f"{name} as written fails with these arguments: {outcome.message} Mend it, or pass others.")

    def compile(self, builds: Sequence[Build]) -> list[Outcome | None]:
        """Compile the builds in parallel. Then run any reference that they need and that has not run yet."""
        references = {build.reference or self.setup.reference for build in builds} - self.reference_seconds.keys()
        first, deadline = [Build(reference.module) for reference in references], self.deadline

        def enough(number: int) -> bool:
            if number < len(first) or builds[number - len(first)].reference:
                return False
            if number > len(first) and deadline.awaits_first_trial and deadline.end < math.inf:
                return time.monotonic() > began + FIRST_BATCH
            has_nests = builds[number - len(first)].nests
            return deadline.too_late_to_build() if has_nests else deadline.overdue(-deadline.driver)

        with self.turn():
            self.doing, began = "compiling the function", time.monotonic()
            outcomes = self.each("build", [*first, *builds], enough=enough)[len(first) :]
            for reference in references:
                self.run_reference(reference)
        return outcomes

    def measure(self, builds: Sequence[Build]) -> Iterator[tuple[int, Outcome]]:
        """Yield each build's position with its outcome. Those that the deadline cuts off are left out."""
        left, deadline = dict(enumerate(builds)), self.deadline
        while left and any(outcomes := self.compile(list(left.values()))):
            for number, built in zip(list(left), outcomes, strict=True):
                if built is None:
                    continue
                build = left.pop(number)
                if deadline.overdue() and not any(w.alive and w.built >= build.parts for w in self.workers):
                    continue
                outcome = self.trial(build) if built.status == "ok" else built
                if outcome.seconds < self.best and not build.reference:
                    self.best = outcome.seconds if outcome.status == "ok" else self.best
                    deadline.note_best(built.seconds, outcome.seconds)
                yield number, outcome

    def trial(self, build: Build) -> Outcome:
        reference, self.doing = build.reference or self.setup.reference, "verifying a schedule"
        slowest = min(PATIENCE * self.best, 20 * self.best + 20) if self.best < math.inf else 0.0
        patience = max(LEAST_PATIENCE + 10 * (self.reference_seconds[reference] + self.handling), slowest)
        with self.turn():
            while isinstance(worker := self.prepared_worker([build]), Worker):
                late = lambda: self.deadline.overdue(self.deadline.wait + self.deadline.trial)  # noqa: E731
                answer = self.request(worker, patience, "trial", build, self.best, late=late)
                if self.setup.threads > 1:
                    time.sleep(0.01)  # a worker's threads spin for a while after their last call
                if isinstance(answer, Outcome):
                    return answer
                modules = [reference.module, reference.refilled, reference.relaxed]
                lesson = self.consult(modules, 3 * patience, "sensitivity", reference, answer)
                if isinstance(lesson, Outcome):  # then the usual tolerance stands
                    self.lessons.append((reference, answer, []))
            return worker

    def begin_finals(self, builds: Sequence[Build]) -> list[int]:
        """Lift the deadline, and return the positions of the builds to time again.

        The best build comes first. If time is short, only those that need no second compilation are chosen.
        """
        cost = self.deadline.nests if builds[0].nests else self.deadline.driver
        hurried = len(builds) * cost > self.deadline.race
        self.deadline.end = math.inf
        held = next((w.built for w in self.workers if w.alive and w.built >= builds[0].parts), set())
        return [n for n, build in enumerate(builds) if not hurried or not n or held >= build.parts]

    def inspect(self, builds: Sequence[Build], form: str) -> list[str]:
        """Each build's optimised "ir" or "assembly"; empty for one that does not compile."""
        with self.turn():
            return [answer if isinstance(answer, str) else "" for answer in self.each("inspect", builds, form)]

    def ask(self, seconds: float, method: str, *arguments: Any) -> Any:
        """One request, whose first argument's builds are compiled beforehand. A failure comes back as an `Outcome`."""
        builds = arguments[0] if isinstance(arguments[0], list) else [arguments[0]]
        with self.turn():
            worker = self.prepared_worker([build for build in builds if isinstance(build, Build)])
            return worker if isinstance(worker, Outcome) else self.request(worker, seconds, method, *arguments)

    def close(self) -> None:
        """Workers are kept for the next pool, unless this one was abandoned: another thread may be using them."""
        workers, self.workers = self.workers, []
        for worker in workers:
            if self.abandoned():
                worker.close()
            idle.give_back(worker)
