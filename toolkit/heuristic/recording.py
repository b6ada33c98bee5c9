"""Times programs under actions: workers compile side by side, and then each times alone."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np

from toolkit.core.errors import LooplabError
from toolkit.heuristic.actions import EVERY, NAMES
from toolkit.heuristic.benchmark import Benchmark, build, measure
from toolkit.heuristic.pipeline import source_of
from toolkit.heuristic.policy import COUNTS, Floats
from toolkit.heuristic.table import row_times
from toolkit.loops.target import host
from toolkit.measuring.machine import turn, worker_count
from toolkit.measuring.process import Failure, Worker, idle
from toolkit.store.datasets import FORMAT, read_json, write_json

BATCH, BATCHES = 3, 12  # programs for each worker between timings; batches before it is replaced, to free its code
PATIENCE = 300  # seconds for one program


def rows(jobs: Sequence[tuple[Benchmark, Sequence[int]]]) -> Iterator[dict[str, Any]]:
    """Build and time each program under the default and its actions. Yields rows by name, a batch at a time."""
    if len({benchmark.name for benchmark, _ in jobs}) < len(jobs):
        raise LooplabError("Two programs have the same name. Give each its own.")
    count = min(worker_count(0), len(jobs)) or 1
    batches = [jobs[start : start + BATCH * count] for start in range(0, len(jobs), BATCH * count)]
    for first in range(0, len(batches), BATCHES):
        with contextlib.ExitStack() as stack:
            workers = idle.take(count, threads=1)
            for worker in workers:
                stack.callback(worker.close)
            for batch in batches[first : first + BATCHES]:
                placed = [(workers[n * count // len(batch)], *job) for n, job in enumerate(batch)]
                with turn():
                    for worker, benchmark, actions in placed:
                        worker.send(build, benchmark, source_of(benchmark.function), actions)
                    for worker, benchmark, _ in placed:
                        answer(benchmark.name, worker)
                    timed = {}
                    for worker, benchmark, _ in placed:
                        worker.send(measure, benchmark.name)
                        timed[benchmark.name] = answer(benchmark.name, worker)
                yield timed


def answer(name: str, worker: Worker) -> Any:
    try:
        return worker.receive(PATIENCE)
    except Failure as failure:
        gist = failure.message.strip()[:300]
        raise LooplabError(f"The program {name} could not be timed ({gist}). Mend it or leave it out.") from None


def record(
    benchmarks: Sequence[Benchmark], path: str | os.PathLike[str], actions: Sequence[int] = EVERY, seconds: float = 1e9
) -> int:
    """Add the programs that the table at `path` lacks, for about so many seconds. Returns how many it still lacks."""
    deadline, path = time.monotonic() + seconds, Path(path)
    header: Mapping[str, Any] = {
        "format": FORMAT,
        "cpu": host().cpu,
        "instructions": host().instructions,
        "numba": numba.__version__,
        "llvm": ".".join(map(str, llvmlite.binding.llvm_version_info)),
        "counts": list(COUNTS),
        "actions": [NAMES[number] for number in actions],
    }
    table = read_json(path) if path.exists() else {**header, "programs": {}}
    if differing := [key for key in header if table.get(key) != header[key]]:
        raise LooplabError(f"{path} was recorded with other {' and '.join(differing)}. Record into a new file.")
    missing = [(benchmark, actions) for benchmark in benchmarks if benchmark.name not in table["programs"]]
    for batch in rows(missing):
        table["programs"] |= batch
        write_json(path, table)
        if time.monotonic() > deadline:
            break
    return sum(benchmark.name not in table["programs"] for benchmark in benchmarks)


class Live:
    """The compiler itself, for the training loop: each iteration builds and times every program afresh."""

    def __init__(self, benchmarks: Sequence[Benchmark]) -> None:
        self.benchmarks, self.instructions = benchmarks, host().instructions
        self.states = np.array([row["state"] for row in self.timed([0] * len(benchmarks))])

    def timed(self, actions: Sequence[int]) -> list[dict[str, Any]]:
        jobs = [(benchmark, [action]) for benchmark, action in zip(self.benchmarks, actions, strict=True)]
        return [row for batch in rows(jobs) for row in batch.values()]

    def rewards(self, actions: Sequence[int], rng: np.random.Generator) -> Floats:
        medians = np.median([row_times(row) for row in self.timed(actions)], axis=2)
        return medians[:, 0] / medians[np.arange(len(actions)), actions]
