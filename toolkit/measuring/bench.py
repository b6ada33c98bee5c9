"""Inside a worker: compile candidates, verify them and time them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from toolkit.loops.inference import short_error
from toolkit.loops.loading import CompiledNest, fill, load_function
from toolkit.measuring.arguments import Arguments
from toolkit.measuring.calm import Probe
from toolkit.measuring.messages import Build, Outcome, Setup
from toolkit.measuring.verify import Verifier

WINDOW = 0.008  # a candidate is called again and again for this long, and its fastest call counts
BURST, FINAL_ROUNDS = 0.001, 9
WAIT, LONG_WAIT = 0.03, 0.3  # for a calm moment: of a candidate within twice the best, and of any in a recording
HOPELESS, BRIEF = 4, 0.004  # over so many times the best, and over so many seconds, one call is enough


class Bench:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.arguments = setup, Arguments(setup.snapshot)
        self.nests: dict[str, CompiledNest] = {}
        self.drifts: bool | None = None
        self.probe = Probe()
        if "parallel" in setup.written or setup.threads > 1:
            numba.set_num_threads(setup.threads)
        self.signature = tuple(map(numba.typeof, self.arguments.values))
        self.verifier = Verifier(setup, self.arguments)

    def compile_nests(self, build: Build) -> None:
        self.nests |= {text: CompiledNest(text, build.flags) for text in build.nests if text not in self.nests}

    def ready(self, build: Build) -> Any:
        """Compile what is new in a build, and make it the one that its module runs."""
        self.compile_nests(build)
        function = load_function(build.module, self.setup.name, build.file)
        if self.signature not in function.overloads:
            if not build.file:  # see worker.listen; cached code must keep the user's own options
                function.targetoptions["nogil"] = True
            function.compile(self.signature)
        fill([self.nests[text] for text in build.nests])
        return function

    def build(self, build: Build) -> Outcome:
        """Its seconds are those spent on the nests."""
        try:
            began = time.perf_counter()
            self.compile_nests(build)
            seconds = time.perf_counter() - began
            self.ready(build)
        except Exception as error:
            return Outcome("compile_error", message=f"{type(error).__name__}: {short_error(error, {})}")
        return Outcome("ok", seconds)

    def inspect(self, build: Build, form: str) -> str:
        """The optimised LLVM "ir" or the "assembly" of a build's nests, or of its whole function if it has none."""
        function = self.ready(build)
        libraries = [self.nests[text].library for text in build.nests] or [function.overloads[self.signature].library]
        return "\n".join(library.get_llvm_str() if form == "ir" else library.get_asm_str() for library in libraries)

    def trial(self, build: Build, best: float) -> Outcome:
        """Verify and time. A candidate far behind `best` is verified on the user's data only, and timed once."""
        function, (given, *others) = self.ready(build), self.verifier.cases
        try:
            fault, first = self.verifier.check(function, given)
            if not fault and first > max(HOPELESS * best, BRIEF):
                return Outcome("ok", first)
            for case in others:
                fault = fault or self.verifier.check(function, case)[0]
            if fault:
                return Outcome("wrong", message=fault)
            self.arguments.restore(given.contents)
            wait = LONG_WAIT if self.setup.thorough else WAIT * (first < 2 * best + BURST)
            return Outcome("ok", min(first, self.steady(function, wait, calls=1 + (first < 1.5 * best))))
        except Exception as error:
            return Outcome("error", message=f"{type(error).__name__}: {error}")

    def steady(self, function: Callable[..., Any], wait: float, calls: int = 1) -> float:
        """The fastest call in the window, which grows by up to `wait` until the core was calm around a call."""
        best, calm, undisturbed, end = np.inf, self.probe.calm(), False, time.perf_counter() + WINDOW
        while calls > 0 or time.perf_counter() < end + wait * (not undisturbed):
            best, calls = min(best, self.fastest(function)), calls - 1
            before, calm = calm, self.probe.calm()
            undisturbed |= before and calm
        return best

    def fastest(self, function: Callable[..., Any]) -> float:
        """The fastest in a burst of calls. A kernel that updates its arguments starts each afresh."""
        arguments, verifier, clock = self.arguments, self.verifier, time.perf_counter
        given = verifier.cases[0].contents
        if self.drifts is None:
            arguments.restore(given)
            function(*arguments.values)
            once = arguments.contents()
            function(*arguments.values)
            self.drifts = not all(map(np.array_equal, once, arguments.blocks))
        best, deadline = np.inf, clock() + BURST
        while best == np.inf or clock() < deadline:
            if self.drifts:
                arguments.restore(given, verifier.written)
            values, start = arguments.values, clock()
            function(*values)
            best = min(best, clock() - start)
        return best

    def once(self, build: Build) -> float:
        return self.verifier.effects(self.ready(build), self.verifier.cases[0].contents)[1]

    def race(self, builds: Sequence[Build], seconds: float) -> list[float]:
        """Each build's median over interleaved rounds, for about so many seconds."""
        self.arguments.restore(self.verifier.cases[0].contents)
        deadline, rounds = time.perf_counter() + seconds, list[list[float]]()
        while not rounds or (len(rounds) < FINAL_ROUNDS and time.perf_counter() < deadline):
            rounds.append([self.steady(self.ready(build), WAIT / 2) for build in builds])
        return [statistics.median(times) for times in zip(*rounds, strict=True)]
