"""A program to train on, and what a worker process does with it: build it under each action, verify it, time it."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np

from toolkit.heuristic.actions import ACTIONS
from toolkit.heuristic.pipeline import Advisor, Choice, Unwanted, advised

ROUNDS, WINDOW = 6, 0.0005  # in each round, the fastest call in so many seconds counts
TOLERANCE = 1e-3  # under fastmath; a Python float does not show whether it was summed in float32
BUILT: dict[str, tuple[Benchmark, dict[str, Any], dict[str, Any]]] = {}


@dataclass(frozen=True)
class Benchmark:
    """`cases()` makes a list of argument tuples of the same types, small and large. `options` are njit's.

    Programs of one `family` are held out together.
    """

    name: str
    function: Any
    cases: Callable[[], Sequence[tuple[Any, ...]]]
    options: Mapping[str, Any] = field(default_factory=dict)
    family: str = ""


def compiled(
    benchmark: Benchmark, written: Any, types: Any, number: int, seen: Mapping[str, str]
) -> tuple[Any, Choice]:
    """The program under one action. No function is returned for a schedule that is refused or already `seen`."""

    def failed(error: Exception) -> None:
        raise error

    def wanted(choice: Choice) -> bool:
        return choice.applied and choice.detail not in seen

    choices: dict[Any, Choice] = {}
    pipeline = advised(Advisor(lambda state: (number, 1.0), written, choices, failed, wanted))
    function = numba.njit(benchmark.function, pipeline_class=pipeline, no_cfunc_wrapper=True, **benchmark.options)
    try:
        function.compile(types)
    except Unwanted:
        function = None
    return function, choices[types]


def code_of(function: Any) -> str:
    """Equal for equal machine code: the optimised function, without its name and its metadata."""
    (result,) = function.overloads.values()
    body = str(result.library.get_function(result.fndesc.mangled_name)).strip().partition("{\n")[2]
    return hashlib.sha256(re.sub(r", ![\w.]+ !\d+|#\d+|@[\w.\"]+|;.*", "", body).encode()).hexdigest()


def effects(function: Any, benchmark: Benchmark) -> list[Any]:
    found = []
    for arguments in benchmark.cases():
        returned = function(*arguments)
        found += [*(returned if isinstance(returned, tuple) else [returned]), *arguments]
    return [np.asarray(value) for value in found if isinstance(value, np.ndarray | np.number | int | float)]


def agree(got: Any, expected: Any, fastmath: bool) -> bool:
    if not fastmath or expected.dtype.kind != "f":
        return got.tobytes() == expected.tobytes()
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(got, expected, rtol=TOLERANCE, atol=TOLERANCE * scale, equal_nan=True)


def build(benchmark: Benchmark, written: Any, actions: Sequence[int]) -> None:
    """Compile the default and these actions, and keep those that give new code and the default's results."""
    types, fastmath = tuple(map(numba.typeof, benchmark.cases()[0])), bool(benchmark.options.get("fastmath"))
    default, choice = compiled(benchmark, written, types, 0, {})
    expected, functions, seen = effects(default, benchmark), {"default": default}, {code_of(default): "default"}
    row: dict[str, Any] = {"family": benchmark.family or benchmark.name, "state": choice.state, "seconds": {}}
    outcomes, refused = row["seconds"], False
    for number in filter(None, actions):
        name = ACTIONS[number].name
        if refused and ACTIONS[number].schedule:
            outcomes[name] = "refused"
            continue
        function, choice = compiled(benchmark, written, types, number, seen)
        if not choice.applied:
            outcomes[name], refused = "refused", True
        elif (first := seen.setdefault(choice.detail or code_of(function), name)) != name:
            outcomes[name] = first
        elif all(agree(a, b, fastmath) for a, b in zip(effects(function, benchmark), expected, strict=True)):
            functions[name] = function
        else:
            outcomes[name] = "wrong"
    BUILT[benchmark.name] = benchmark, row, functions


def measure(name: str) -> dict[str, Any]:
    """A built program's row of the table. Each action has its seconds by case and round, or else a word: the name of
    an action with the same code, "refused" or "wrong".
    """
    benchmark, row, functions = BUILT.pop(name)
    seconds: dict[str, list[list[float]]] = {action: [] for action in functions}
    for arguments in benchmark.cases():
        saved = [(array, array.copy("K")) for array in arguments if isinstance(array, np.ndarray)]
        functions["default"](*arguments)
        changed = [(array, first) for array, first in saved if not np.array_equal(array, first)]
        rounds = [[fastest(f, arguments, changed) for f in functions.values()] for _ in range(ROUNDS + 1)][1:]
        for action, times in zip(functions, zip(*rounds, strict=True), strict=True):
            seconds[action].append([float(f"{t:.4g}") for t in times])
    return row | {"seconds": seconds | row["seconds"]}


def fastest(function: Any, arguments: Sequence[Any], changed: Sequence[tuple[Any, Any]]) -> float:
    clock, times = time.perf_counter, list[float]()
    deadline = clock() + WINDOW
    while not times or clock() < deadline or (len(times) < 2 and times[0] < 4 * WINDOW):
        for array, first in changed:
            array[...] = first
        start = clock()
        function(*arguments)
        times.append(clock() - start)
    return min(times)
