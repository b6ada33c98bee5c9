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
from toolkit.experiments.recorder import recorded_task
from toolkit.measuring.bench import Bench
from toolkit.measuring.messages import Build
from toolkit.measuring.references import setup_of
from toolkit.measuring.verify import Data
from toolkit.store.datasets import shard_of
from toolkit.tuning.stored import versions

# Each pass of timing: for the schedules within so many times the best, the seconds of calls and their least number.
PASSES = ((math.inf, 0.0003, 1), (3.0, 0.0005, 1), (1.3, 0.001, 2), (1.1, 0.001, 2))


@dataclass
class Entry:
    config: Config
    build: Build
    status: Status
    compile_seconds: float
    rough: float = math.inf  # the call that verified it, made while other workers compiled
    seconds: float = math.inf


class Sheet:
    """`about` names a template or holds a generated program, as a shard's header does."""

    def __init__(self, about: Mapping[str, Any]) -> None:
        self.about, self.entries, self.compile_seconds = dict(about), list[Entry](), dict[str, float]()
        self.drivers, self.nests = dict[str, Build](), dict[Any, str]()
        self.task = task = recorded_task(about)
        in_python = any(site.whole_arrays for site in task.program.sites)
        self.bench = Bench(setup_of(task.program, task.snapshot, task.space.target, 1, False, in_python))
        self.reference = self.bench.setup.reference
        self.bench.expect(self.reference, Data())

    def build(self, config: Config) -> Build:
        """Most rows of a whole space only put together nests that have been written already."""
        form = self.task.space.form_of(config)
        keys = [(form, *nest) for nest in enumerate(self.task.space.schedules(config))]
        if form not in self.drivers or not all(key in self.nests for key in keys):
            self.drivers[form] = whole = self.task.build(config)
            self.nests |= zip(keys, whole.nests, strict=True)
        return replace(self.drivers[form], nests=tuple(self.nests[key] for key in keys))

    def add(self, config: Config) -> Entry:
        bench, key, build = self.bench, (self.reference, Data()), self.build(config)
        for nest in (nest for nest in build.nests if nest not in self.compile_seconds):
            began = time.process_time()
            bench.compiled_nests(Build("", (nest,), build.flags))
            self.compile_seconds[nest] = time.process_time() - began
        entry = Entry(config, build, "ok", sum(self.compile_seconds[nest] for nest in build.nests))
        function, case = bench.ready(build), bench.cases[self.reference][Data()]
        finding, _, entry.rough = bench.verifier.check(function, case, bench.sensitivities.get(key))
        if finding != "right" and key not in bench.sensitivities:
            bench.sensitivity(*key)
            finding, _, entry.rough = bench.verifier.check(function, case, bench.sensitivities[key])
        if finding == "wrong":
            entry.status, entry.rough = "wrong", math.inf
        self.entries.append(entry)
        return entry

    def timed(self) -> dict[str, Any]:
        """The shard. Faster schedules are timed in more passes, so that their order is the surest."""
        bench, task, sound = self.bench, self.task, [entry for entry in self.entries if entry.status == "ok"]
        for entry in sorted(sound, key=lambda entry: entry.rough)[:1] * 2:  # fills the caches
            bench.once(entry.build)
        for within, window, calls in PASSES:
            best = min((entry.seconds for entry in sound), default=math.inf)
            for entry in (entry for entry in sound if entry.seconds <= within * best):
                function = bench.ready(entry.build)
                entry.seconds = min(entry.seconds, bench.stopwatch.fastest(function, window, calls))
        about = self.about | {"extents": task.sizes, "operations": task.program.operations, "versions": versions()}
        about["compile_seconds"] = [round(entry.compile_seconds, 3) for entry in self.entries]
        if len(task.space.nests) > 1 and "program" in about:
            about["shares"] = [self.shares(entry) for entry in self.entries]
        trials = [Trial(entry.config, entry.seconds, entry.status) for entry in self.entries]
        return shard_of(about | {"complete": True}, task.space, trials)

    def shares(self, entry: Entry) -> list[float]:
        """Of its time, in each nest."""
        function, count = self.bench.ready(entry.build), len(entry.build.nests)
        repeats = 0 if entry.status != "ok" else 3 if entry.seconds < 3e-4 else 1
        calls = [self.bench.shares(function, count) for _ in range(repeats)]
        return [float(f"{statistics.median(part):.3g}") for part in zip(*calls, strict=True)]
