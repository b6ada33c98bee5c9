"""What a kernel costs in place of an njit function: python benchmarks/drop_in.py [start] [shapes] [worker] [table]

Peak memory is read from /proc, so the last two need Linux.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numba
import numpy as np

import toolkit as tk
from toolkit.measuring.process import idle
from toolkit.store.database import Store

TABLE_PROGRAM = """
import time
start = time.perf_counter()
import numba, numpy as np
TABLE = np.random.default_rng(0).random(5_000_000)

def lookup(index, out):
    for i in range(len(index)):
        out[i] = TABLE[index[i]]

index, out = np.arange(1000), np.zeros(1000)
{}
assert (out == TABLE[:1000]).all()
print(time.perf_counter() - start, open("/proc/self/status").read())
"""
START_PROGRAM = """
import time
marks = [time.perf_counter()]
import numpy as np
{}

def products(x, y, out):
    for i in range(len(x)):
        for j in range(len(y)):
            for k in range(x.shape[1]):
                out[i, j] += x[i, k] * y[j, k]

def differences(x, y, out):
    for i in range(len(x)):
        for j in range(len(y)):
            for k in range(x.shape[1]):
                out[i, j] += abs(x[i, k] - y[j, k])

arguments = np.random.default_rng(0).random((3, 200, 200))
for function in (products, differences):
    {}(*arguments)
    marks.append(time.perf_counter())
print(*np.diff(marks))
"""
# A search may keep the function as written, so the winner is that of a run that is stopped before its finals.
TUNE = """
import toolkit as tk
from toolkit.tuning.tune import Tuning
kernel = tk.kernel(numba.njit(lookup))
for trial in (tuning := Tuning(kernel.task(index, out), seed=0)):
    tuning.stop()
assert kernel.status(index, out).tuned
kernel(index, out)
"""


def column_sums(x: Any, out: Any) -> None:
    for j in range(x.shape[1]):
        for i in range(x.shape[0]):
            out[j] += x[i, j]


def damped(u: Any, v: Any) -> None:
    for i in range(len(u)):
        v[i] = 0.5 * v[i] - u[i]
        u[i] += 0.5 * v[i]


def output_of(program: str, home: str = "") -> str:
    """Runs it in a new process, from a file, so that its functions have a source."""
    home = home or os.environ["LOOPLAB_HOME"]
    (script := Path(home) / "program.py").write_text(program, "utf-8")
    return subprocess.check_output([sys.executable, script], text=True, env=os.environ | {"LOOPLAB_HOME": home})


def start() -> None:
    """A new process imports, searches for eight trials and calls the winner; then it does so for a second function."""
    search = "tk.tune(tk.kernel({}).task(*arguments), trials=8, seed=0, progress=False).compile()"
    sides = {
        "numba's first calls": ("import numba", "numba.njit(function)"),
        "searches under njit": ("import numba, toolkit as tk", search.format("numba.njit(function)")),
        "searches of plain functions": ("import toolkit as tk", search.format("function")),
    }

    def seconds(side: tuple[str, str]) -> list[float]:
        with tempfile.TemporaryDirectory() as home:
            return list(map(float, output_of(START_PROGRAM.format(*side), home).split()))

    medians = np.median([list(map(seconds, sides.values())) for _ in range(5)], axis=0)
    for name, (first, second), units in zip(sides, medians, medians / medians[0, 0], strict=True):
        print(f"{name}: {first:.2f} and {second:.2f} s, or {units[0]:.1f} and {units[1]:.1f} of numba's first call")


def copy_run(name: str, shapes: list[list[list[int]]]) -> None:
    """Store a run's winner again, as if it had been tuned for each of these shapes."""
    with Store() as store:
        run = store.load(name)
        fields = {name: getattr(run, name) for name in ("task_name", "identity", "knobs", "sizes", "details")}
        for tuned in shapes:
            copy = store.begin(None, **fields)
            store.finish(copy.id, result=(run.result or {}) | {"shapes": tuned}, module=run.module)


def shapes() -> None:
    """Each call has a shape of its own, and the two sides take turns."""
    cells, plain = np.ones(40_000), numba.njit(column_sums)
    calls = [(cells[: m * n].reshape(m, n), np.zeros(n)) for m in range(1, 51) for n in range(1, 51)]
    task = tk.kernel(numba.njit(column_sums)).task(cells.reshape(200, 200), np.zeros(200))
    tk.tune(task, trials=4, seed=0, name="first", progress=False)
    for runs in (1, 1000):
        copy_run("first", [[[m, n], [n]] for m in range(5, 140, 5) for n in range(5, 190, 5)][: runs - 1])
        kernel, seconds = tk.kernel(numba.njit(column_sums)), np.zeros((len(calls), 2))
        for number, arguments in enumerate(calls):
            for side in (number % 2, 1 - number % 2):
                began = time.perf_counter()
                (kernel, plain)[side](*arguments)
                seconds[number, side] = time.perf_counter() - began
        assert kernel.status(*calls[-1]).tuned
        more = (seconds[1:, 0] - seconds[1:, 1]) * 1e6  # the first call compiles or loads
        print(
            f"{runs} stored runs: a new shape takes {np.median(more):.2f} µs more than under njit as a median, "
            f"{more.mean():.2f} as a mean and {more.max():.0f} at most"
        )


def peak_megabytes(status: str) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def worker() -> None:
    """The greatest peak of a worker in a whole search, beyond that of the same search on tiny arguments."""

    def peak(function: Any, shapes: Any) -> tuple[float, float]:
        idle.dismiss()
        arguments = [np.random.default_rng(0).random(shape) for shape in shapes]
        tk.tune(tk.kernel(numba.njit(function)).task(*arguments), trials=4, seed=0, progress=False)
        statuses = [Path(f"/proc/{worker.process.pid}/status").read_text("utf-8") for worker in idle.timers]
        return max(map(peak_megabytes, statuses)), sum(argument.nbytes for argument in arguments) / 1e6

    for function, small, large in [
        (column_sums, [(99, 99), (99,)], [(250_000, 100), (100,)]),
        (damped, [(999,)] * 2, [(12_500_000,)] * 2),
    ]:
        (base, _), (most, size) = peak(function, small), peak(function, large)
        print(f"{function.__name__}: {base:.0f} MB, and {(most - base) / size:.2f} times {size:.0f} MB of arguments")


def table() -> None:
    """A new process, from its first import to the end of its first call of a function that reads a 40 MB global."""

    def process(action: str) -> tuple[float, float]:
        output = output_of(TABLE_PROGRAM.format(action))
        return float(output.split()[0]), peak_megabytes(output)

    def report(label: str, action: str, rounds: int = 5) -> None:
        seconds, megabytes = np.median([process(action) for _ in range(rounds)], axis=0)
        print(f"{label}: {seconds:.2f} s, {megabytes:.0f} MB")

    ours = "import toolkit as tk; tk.kernel(numba.njit(lookup))(index, out)"
    report("njit", "numba.njit(lookup)(index, out)")
    report("a kernel that is not tuned", ours)
    report("a search of one trial", TUNE, rounds=1)
    report("a tuned kernel", ours)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, shapes, worker, table)}
    with tempfile.TemporaryDirectory() as os.environ["LOOPLAB_HOME"]:
        for name in sys.argv[1:] or parts:
            parts[name]()
