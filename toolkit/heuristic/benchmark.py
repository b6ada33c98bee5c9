"""A program to train on, and what a worker process does with it: build it under each action, verify it, time it."""

from __future__ import annotations

import functools
import hashlib
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numba

from toolkit.heuristic.actions import ACTIONS, NAMES
from toolkit.heuristic.pipeline import Advisor, Decision, Unwanted, advised
from toolkit.measuring.arguments import Arguments, Snapshot
from toolkit.measuring.timing import Stopwatch, interleaved
from toolkit.measuring.verify import Data, Verifier, numba_seeder

ROUNDS, WINDOW = 6, 0.0005  # in each round, the fastest call within WINDOW seconds counts


@dataclass(frozen=True)
class Benchmark:
    """A program to train on. `cases()` makes argument tuples of the same types, small and large. `options` are njit's.

    Programs of one `family` are held out together.
    """

    name: str
    function: Any
    cases: Callable[[], Sequence[tuple[Any, ...]]]
    options: Mapping[str, Any] = field(default_factory=dict)
    family: str = ""


def compiled(
    benchmark: Benchmark, written: Any, types: Any, number: int, seen: Mapping[str, str]
) -> tuple[Any, Decision]:
    """The program under one action. No function is returned for a schedule that is refused or already `seen`."""

    def failed(error: Exception) -> None:
        raise error

    def wanted(choice: Decision) -> bool:
        return choice.applied and key_of(choice) not in seen

    choices: dict[Any, Decision] = {}
    example: dict[Any, Sequence[Any]] = {threading.get_ident(): benchmark.cases()[0]}
    pipeline = advised(Advisor(lambda state: (number, 1.0), written, choices, failed, wanted, example))
    function = numba.njit(benchmark.function, pipeline_class=pipeline, no_cfunc_wrapper=True, **benchmark.options)
    try:
        function.compile(types)
    except Unwanted:
        function = None
    return function, choices[types]


def key_of(choice: Decision) -> str:
    """A text that is equal for equal schedules. The ranker's are specialised to their sizes, unlike the others."""
    return choice.detail and choice.detail + (" ranked" if ACTIONS[NAMES.index(choice.action)].ranked else "")


def code_of(function: Any) -> str:
    """A digest of the optimised function without its name and metadata. Equal digests mean equal machine code."""
    (result,) = function.overloads.values()
    body = str(result.library.get_function(result.fndesc.mangled_name)).strip().partition("{\n")[2]
    return hashlib.sha256(re.sub(r", ![\w.]+ !\d+|#\d+|@[\w.\"]+|;.*", "", body).encode()).hexdigest()


def checker(default: Any, arguments: Sequence[Any], fastmath: bool) -> Callable[[Any], bool]:
    """A test of whether a function gives the default's results: the same bits, unless under fastmath."""
    copy = Arguments(Snapshot(arguments))
    verifier = Verifier(
        copy, exact=not fastmath, terms=max((array.size for array in copy.arrays), default=1), seed=numba_seeder()
    )
    case = verifier.expect(default, Data())
    sensitivity = verifier.sensitivity(case, default)
    return lambda function: verifier.check(function, case, sensitivity)[0] != "wrong"


def build(benchmark: Benchmark, written: Any, actions: Sequence[int]) -> Callable[[], dict[str, Any]]:
    """Compile the default and these actions. Returns a function that times those whose code is distinct and right."""
    types, fastmath = tuple(map(numba.typeof, benchmark.cases()[0])), bool(benchmark.options.get("fastmath"))
    default, choice = compiled(benchmark, written, types, 0, {})
    functions, seen = {"default": default}, {code_of(default): "default"}
    checks = [checker(default, arguments, fastmath) for arguments in benchmark.cases()]
    row: dict[str, Any] = {"family": benchmark.family or benchmark.name, "state": choice.state, "seconds": {}}
    outcomes, refused = row["seconds"], False
    for number in filter(None, actions):
        name = ACTIONS[number].name
        if refused and ACTIONS[number].schedule and not ACTIONS[number].ranked:
            outcomes[name] = "refused"
            continue
        function, choice = compiled(benchmark, written, types, number, seen)
        if not choice.applied:
            outcomes[name], refused = "refused", True
        elif (first := seen.setdefault(key_of(choice) or code_of(function), name)) != name:
            outcomes[name] = first
        elif all(agrees(function) for agrees in checks):
            functions[name] = function
        else:
            outcomes[name] = "wrong"
    return functools.partial(measure, benchmark, row, functions)


def measure(benchmark: Benchmark, row: dict[str, Any], functions: dict[str, Any]) -> dict[str, Any]:
    """Time a built program, and return its row of the table.

    Each action has its seconds by case and round, or else a word: "refused", "wrong", or an action with the same code.
    """
    seconds: dict[str, list[list[float]]] = {action: [] for action in functions}
    for arguments in benchmark.cases():
        timed = functools.partial(Stopwatch(arguments).fastest, seconds=WINDOW, calls=2)
        for action, times in zip(functions, interleaved(list(functions.values()), timed, ROUNDS + 1), strict=True):
            seconds[action].append([float(f"{t:.4g}") for t in times[1:]])
    return row | {"seconds": seconds | row["seconds"]}
