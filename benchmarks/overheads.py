"""What tuning itself costs: python benchmarks/overheads.py [trials] [candidates] [memory] [jit]"""

import dataclasses
import functools
import os
import sys
import tempfile
import time
from typing import Any

import numba
import numpy as np
import psutil

import toolkit as tk
from toolkit.compiler.target import host
from toolkit.features.statistics import loop_statistics
from toolkit.heuristic.policy import shipped
from toolkit.lab.heuristic.suite import sample
from toolkit.lab.statistics import mean_interval
from toolkit.models.pretrained import load_prior
from toolkit.tuning.tune import Tuning


def trials() -> None:
    task, start = tk.kernels.matmul.task(*tk.kernels.matmul.example()), time.perf_counter()
    tk.tune(task, trials=96, seed=0, progress=False)
    print(f"{96 * 60 / (time.perf_counter() - start):.0f} trials a minute on a 768³ matmul, start and finals included")


def candidates() -> None:
    for template in (tk.kernels.matmul, tk.kernels.convolution):
        space, model, rng = template.task(*template.example()).space, load_prior(), np.random.default_rng(0)
        start = time.perf_counter()
        for _ in range(20):
            points = space.sample(1000, rng)
            space.keys(points)
            model.predict(loop_statistics(space, points))
        rate = 20_000 / (time.perf_counter() - start)
        print(f"{rate:,.0f} candidates a second generated, featurised and scored: {template}")


def memory() -> None:
    task, me = tk.kernels.matvec.task(*tk.kernels.matvec.example(m=100, n=100)), psutil.Process()
    peaks = [0.0] * 5
    for number, _ in enumerate(Tuning(task, trials=1000, seed=0)):
        total = sum(process.memory_info().rss for process in [me, *me.children()])
        peaks[number // 200] = max(peaks[number // 200], total / 1e6)
    print("Peak MB of all processes in each 200 of 1,000 trials:", *map(round, peaks))


def jit() -> None:
    """On the suite's programs, with the shipped policy made too wary to leave the default. The sides take turns."""
    own = shipped(host().instructions)
    assert own is not None
    policy, seconds = dataclasses.replace(own, odds=np.inf), np.zeros((40, 2))
    sides: list[Any] = [functools.partial(tk.jit, policy=policy), numba.njit]
    for number, program in enumerate(sample()):
        types = tuple(map(numba.typeof, program.cases()[0]))
        for side in (0, number % 2, 1 - number % 2):  # the first compiles the library code that both then share
            start = time.perf_counter()
            sides[side](program.function, **program.options).compile(types)
            seconds[number, side] = time.perf_counter() - start
    mean, low, high = np.expm1(mean_interval(np.log(seconds[:, 0] / seconds[:, 1])))
    print(f"tk.jit adds {mean:.0%} ({low:.0%} to {high:.0%}) to njit's compile time when it keeps the default")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (trials, candidates, memory, jit)}
    with tempfile.TemporaryDirectory() as os.environ["LOOPLAB_HOME"]:
        for name in sys.argv[1:] or parts:
            parts[name]()
