"""What it costs that Python hosts a kernel: python benchmarks/hosting.py [overhead] [no_gain] [memory]

The proportional set size (PSS) counts a shared page once over all processes, so the last part needs Linux.
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import psutil
import threadpoolctl

import toolkit as tk
from toolkit.measuring.process import idle

Call = Callable[[], Any]
ROUNDS, ROUND_SECONDS = 41, 0.02
WARM_SECONDS = 4  # a kernel looks for regions after 0.2 s in its statements, and then ever more rarely
rng = np.random.default_rng(0)


def one_region(x: Any, y: Any) -> Any:
    return ((x * y + 1) * x - y) * ((x - y) * y + 2) + x


def three_regions(x: Any, y: Any) -> Any:
    u = ((x * y + 1) * x - y) * ((x - y) * y + 2) + x
    u.sort()
    v = ((u * y + 1) * u - y) * ((u - y) * y + 2) + u
    v.sort()
    return ((v * y + 1) * v - y) * ((v - y) * y + 2) + v


def median_gap(x: Any) -> Any:
    ordered = np.sort(x)
    return ordered[len(x) // 2 + 1] - ordered[len(x) // 2]


def solved(a: Any, b: Any) -> Any:
    x = np.linalg.solve(a, b)
    return x / np.linalg.norm(x)


def word_counts(words: list[str]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts


def greeting(name: str, count: int) -> str:
    return "Hello, " + name.title() + "!" * count


def column_spread(x: Any) -> Any:
    return np.sqrt(((x - x.mean(axis=0)) ** 2).mean(axis=0))


def damped(u: Any, v: Any) -> None:
    v[:] = 0.5 * v - u
    u += 0.5 * v


def warmed(function: Any, arguments: Sequence[Any]) -> Any:
    """A kernel that has been called for long enough to compile whatever it is going to."""
    kernel, end = tk.kernel(function), time.perf_counter() + WARM_SECONDS
    while time.perf_counter() < end:
        kernel(*arguments)
    return kernel


def by_turns(calls: Sequence[Call]) -> Any:
    """The seconds of each call, with a row for each round."""
    number = max(1, int(ROUND_SECONDS / min(timeit.repeat(calls[0], number=1, repeat=5))))
    seconds = np.zeros((ROUNDS, len(calls)))
    for row in seconds:
        for place in rng.permutation(len(calls)):
            row[place] = timeit.timeit(calls[place], number=number) / number
    return seconds


def shown(samples: Any) -> str:
    low, middle, high = statistics.quantiles(samples, n=4)
    return f"{middle:.3f} (quartiles {low:.3f} to {high:.3f})"


def region_calls(kernel: Any, arguments: Sequence[Any]) -> list[Call]:
    """The code of each region that a call runs, with the inputs that it gets."""
    found: list[Call] = []

    def noted(code: Callable[..., Any], *inputs: Any) -> Any:
        found.append(partial(code, *inputs))
        return code(*inputs)

    versions = [version for gate in kernel.host.gates for own in gate.versions for version in own if version.code]
    for version in versions:
        version.code = partial(noted, version.code)
    kernel(*arguments)
    for version in versions:
        version.code = version.code.args[0]
    return found


def overhead() -> None:
    """A kernel's call, less its regions' own code and its sorts, on arrays of eight numbers."""
    arguments = list(rng.random((2, 8)))
    for function, count in ((one_region, 1), (three_regions, 3)):
        kernel = warmed(function, arguments)
        parts = region_calls(kernel, arguments)
        assert len(parts) == count, f"{len(parts)} of the {count} regions of {function.__name__} are compiled"
        sorts = [rng.random(8).sort] * (count - 1)
        times = by_turns([partial(function, *arguments), partial(kernel, *arguments), *parts, *sorts])
        more = (times[:, 1] - times[:, 2:].sum(axis=1)) / count
        print(f"{function.__name__}: {shown(more * 1e6)} µs a region, whose own code takes ", end="")
        print(f"{np.median(times[:, 2]) * 1e6:.2f} µs; kernel over function {shown(times[:, 1] / times[:, 0])}")


def no_gain() -> None:
    """Functions that spend their time in calls that are not read, or in Python's own objects."""
    cases: list[tuple[Any, list[Any]]] = [
        *((median_gap, [rng.random(size)]) for size in (20_000, 1_500_000)),
        *((solved, [rng.random((size, size)), rng.random(size)]) for size in (120, 800)),
        (word_counts, [[str(number) for number in rng.integers(50, size=1000)]]),
        (greeting, ["ada", 3]),
    ]
    for function, arguments in cases:
        with threadpoolctl.threadpool_limits(1):
            times = by_turns([partial(function, *arguments), partial(warmed(function, arguments), *arguments)])
        plain, more = np.median(times[:, 0]) * 1e6, np.median(times[:, 1] - times[:, 0]) * 1e6
        print(f"{function.__name__}, {plain:.1f} µs: kernel over function {shown(times[:, 1] / times[:, 0])}, ", end="")
        print(f"{more:+.2f} µs")


def megabytes() -> float:
    """The PSS of this process and of all that it has started."""
    total, me = 0, psutil.Process()
    for process in [me, *me.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):  # a worker may have ended
            total += process.memory_full_info().pss
    return total / 1e6


def peak_megabytes(work: Call) -> float:
    with ThreadPoolExecutor(1) as thread:
        job, peak = thread.submit(work), megabytes()
        while not job.done():
            time.sleep(0.02)
            peak = max(peak, megabytes())
        job.result()
    return peak


def memory() -> None:
    """The peak from `task()` to the end of a search. The user's own arguments count too."""

    def search(function: Any, arguments: Sequence[Any]) -> None:
        run = tk.tune(tk.kernel(function).task(*arguments), trials=6, seed=0, progress=False)
        assert any(trial.status == "ok" for trial in run.trials)

    for function, shapes in ((column_spread, [(250_000, 100)]), (damped, [(12_500_000,)] * 2)):
        idle.dismiss()
        arguments = [rng.random(shape) for shape in shapes]
        plain, peak = (peak_megabytes(w) for w in (partial(function, *arguments), partial(search, function, arguments)))
        size = sum(argument.nbytes for argument in arguments) / 1e6
        print(f"{function.__name__}, {size:.0f} MB of arguments: {peak:.0f} MB in all processes while tuning, ", end="")
        print(f"{peak / plain:.1f} times the {plain:.0f} MB during one plain call")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, no_gain, memory)}
    with tempfile.TemporaryDirectory() as os.environ["LOOPLAB_HOME"]:
        for name in sys.argv[1:] or parts:
            parts[name]()
