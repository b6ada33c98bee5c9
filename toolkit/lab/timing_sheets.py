"""Inside a worker of a long recording: the schedules of one program, compiled and verified now, and timed later."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from toolkit.core.space import Config
from toolkit.core.task import Status, Trial
from toolkit.features import tokens
from toolkit.lab.datasets import shard_of
from toolkit.lab.programs.tasks import recorded_task
from toolkit.measuring.bench import Bench
from toolkit.measuring.messages import Build
from toolkit.measuring.references import setup_of
from toolkit.measuring.region_bench import RegionBench
from toolkit.measuring.verify import Data
from toolkit.store.identity import versions

# Each pass of timing: for the schedules within so many times the best, the seconds of calls and their least number.
PASSES = ((math.inf, 0.0003, 1), (3.0, 0.0005, 1), (1.3, 0.001, 2), (1.1, 0.001, 2))
LONG_CALL = 0.01  # seconds; the first call of a longer one finds the caches as any other does


@dataclass
class Entry:
    config: Config
    build: Build
    status: Status
    compile_seconds: float
    rough: float = math.inf  # the call that verified it, made while other workers compiled
    seconds: float = math.inf
    tokens: str = ""
    costs: tuple[float, ...] = ()  # the seconds to compile it, to tokenise it and to verify it


class WholeFunction:
    """How a sheet measures a function that numba compiles."""

    def __init__(self, task: Any) -> None:
        in_python = any(subregion.whole_arrays for subregion in task.program.subregions)
        self.task, self.bench = (
            task,
            Bench(setup_of(task.program, task.snapshot, task.space.target, 1, False, in_python)),
        )
        self.drivers, self.nests = dict[str, Build](), dict[Any, str]()
        self.key = self.bench.setup.reference, Data()
        self.bench.expect(*self.key)

    def build(self, config: Config) -> Build:
        """Most rows of a whole space only put together nests that have been written already."""
        form = self.task.space.form_of(config)
        keys = [(form, *nest) for nest in enumerate(self.task.space.schedules(config))]
        if form not in self.drivers or not all(key in self.nests for key in keys):
            self.drivers[form] = whole = self.task.build(config)
            self.nests |= zip(keys, whole.nests, strict=True)
        return replace(self.drivers[form], nests=tuple(self.nests[key] for key in keys))

    def compile(self, build: Build, place: int) -> None:
        self.bench.compiled_nests(Build("", (build.nests[place],), build.flags))

    def verified(self, build: Build) -> float:
        """The seconds of one call; infinity if its results are wrong."""
        bench, key = self.bench, self.key
        function, case = bench.ready(build), bench.cases[key[0]][key[1]]
        finding, _, seconds = bench.verifier.check(function, case, bench.sensitivities.get(key))
        if finding != "right" and key not in bench.sensitivities:
            bench.sensitivity(*key)
            finding, _, seconds = bench.verifier.check(function, case, bench.sensitivities[key])
        return math.inf if finding == "wrong" else seconds

    def fastest(self, build: Build, window: float, calls: int) -> float:
        return self.bench.stopwatch.fastest(self.bench.ready(build), window, calls)

    def shares(self, build: Build, seconds: float) -> list[float]:
        function = self.bench.ready(build)
        calls = [self.bench.shares(function, len(build.nests)) for _ in range(3 if seconds < 3e-4 else 1)]
        return [statistics.median(part) for part in zip(*calls, strict=True)]


class EachRegion:
    """How a sheet measures a plain function."""

    def __init__(self, task: Any) -> None:
        self.build, self.bench = task.build, RegionBench(task.setup())
        self.bench.expect(self.bench.setup.reference, Data())

    def compile(self, build: Build, place: int) -> None:
        self.bench.checkers[place].load(build.nests[place])

    def verified(self, build: Build) -> float:
        return self.bench.whole([checker.verified(text)[1] for checker, text in self.bench.texts(build)])

    def fastest(self, build: Build, window: float, calls: int) -> float:
        return self.bench.whole([own.timed(own.load(text), window, calls) for own, text in self.bench.texts(build)])

    def shares(self, build: Build, seconds: float) -> list[float]:
        each = [(own, text, own.timed(own.load(text))) for own, text in self.bench.texts(build)]
        whole = self.bench.whole([spent for *_, spent in each])
        return [one[0].example.calls * one[2] * share / whole for one in each for share in self.bench.shares(*one)]


class Sheet:
    """The schedules of one program, for one shard of a dataset.

    `about` names a template or holds a generated program, as a shard's header does. `with_tokens` keeps the tokens of
    each schedule's IR, if the program is one nest under `njit`.
    """

    def __init__(self, about: Mapping[str, Any], with_tokens: bool = False) -> None:
        self.about, self.entries, self.compile_seconds = dict(about), list[Entry](), dict[str, float]()
        self.task = recorded_task(about)
        self.way = (EachRegion if self.task.kernel.hosted else WholeFunction)(self.task)
        self.with_tokens = with_tokens and not self.task.kernel.hosted and len(self.task.space.nests) == 1

    def add(self, config: Config) -> Entry:
        build = self.way.build(config)
        for place, nest in enumerate(build.nests):
            if nest not in self.compile_seconds:
                began = time.process_time()
                self.way.compile(build, place)
                self.compile_seconds[nest] = time.process_time() - began
        began, compiling = time.process_time(), sum(self.compile_seconds[nest] for nest in build.nests)
        rough, verified = self.way.verified(build), time.process_time()
        self.entries.append(entry := Entry(config, build, "ok" if rough < math.inf else "wrong", compiling, rough))
        if self.with_tokens:
            entry.tokens = " ".join(tokens.tokenise(self.way.bench.inspect(build, "ir")))
            entry.costs = tuple(
                round(cost, 4) for cost in (compiling, time.process_time() - verified, verified - began)
            )
        return entry

    def as_written(self) -> Build:
        """The function with no schedule, compiled."""
        self.way.bench.build(build := Build(self.way.bench.setup.written))
        return build

    def roughly(self, entry: Entry) -> float:
        """An entry's seconds with warm caches, to steer a search. Other workers may be compiling meanwhile."""
        if entry.rough < LONG_CALL:
            entry.rough = min(entry.rough, self.way.fastest(entry.build, 0.0005, 1))
        return entry.rough

    def timed(self) -> dict[str, Any]:
        """The shard. Faster schedules are timed in more passes, so that their order is the surest."""
        task, sound = self.task, [entry for entry in self.entries if entry.status == "ok"]
        for entry in sorted(sound, key=lambda entry: entry.rough)[:1] * 2:  # fills the caches
            self.way.bench.once(entry.build)
        for within, window, calls in PASSES:
            best = min((entry.seconds for entry in sound), default=math.inf)
            for entry in (entry for entry in sound if entry.seconds <= within * best):
                entry.seconds = min(entry.seconds, self.way.fastest(entry.build, window, calls))
        about = self.about | {"extents": task.sizes, "operations": task.program.operations, "versions": versions()}
        about["compile_seconds"] = [round(entry.compile_seconds, 3) for entry in self.entries]
        if len(task.space.nests) > 1 and "program" in about:
            about["shares"] = [self.shares(entry) for entry in self.entries]
        if self.with_tokens:
            about |= {"token_version": tokens.VERSION, "tokens": [entry.tokens for entry in self.entries]}
            about["costs"] = [entry.costs for entry in self.entries]
        trials = [Trial(entry.config, entry.seconds, entry.status) for entry in self.entries]
        return shard_of(about | {"complete": True}, task.space, trials)

    def shares(self, entry: Entry) -> list[float]:
        """The share of an entry's time that is spent in each nest."""
        shares = self.way.shares(entry.build, entry.seconds) if entry.status == "ok" else []
        return [float(f"{share:.3g}") for share in shares]
