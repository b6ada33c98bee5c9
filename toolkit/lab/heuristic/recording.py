"""Times programs under actions: workers compile side by side, and then each times alone."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np

from toolkit.compiler.target import host
from toolkit.core.errors import LooplabError
from toolkit.heuristic.actions import EVERY, NAMES
from toolkit.heuristic.benchmark import Benchmark, build
from toolkit.heuristic.pipeline import source_of
from toolkit.heuristic.policy import COUNTS, Floats, is_known
from toolkit.lab.batches import in_batches
from toolkit.lab.datasets import FORMAT, read_json, write_json
from toolkit.lab.heuristic.table import row_times
from toolkit.measuring.process import Failure


def rows(jobs: Sequence[tuple[Benchmark, Sequence[int]]]) -> Iterator[dict[str, Any]]:
    """Build and time each program under the default and its actions. Yields rows by name, a batch at a time."""
    if len({benchmark.name for benchmark, _ in jobs}) < len(jobs):
        raise LooplabError("Two programs have the same name. Give each its own.")
    work = {benchmark.name: (benchmark, source_of(benchmark.function), actions) for benchmark, actions in jobs}
    for batch in in_batches(build, work):
        yield {name: row for name, row in batch.items() if not isinstance(row, Failure)}
        for name, failure in ((name, row) for name, row in batch.items() if isinstance(row, Failure)):
            gist = failure.message.strip()[:300]
            raise LooplabError(f"The program {name} could not be timed ({gist}). Mend it or leave it out.")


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
    if is_known(table.get("counts")) and table["counts"] != header["counts"]:  # an earlier release's table goes on
        table |= {key: header[key] for key in ("counts", "actions") if set(table[key]) <= set(header[key])}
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
        found = {name: row for batch in rows(jobs) for name, row in batch.items()}
        return [found[benchmark.name] for benchmark in self.benchmarks]

    def rewards(self, actions: Sequence[int], rng: np.random.Generator) -> Floats:
        medians = np.median([row_times(row) for row in self.timed(actions)], axis=2)
        return medians[:, 0] / medians[np.arange(len(actions)), actions]
