"""Holds a candidate's results to those of the function as written, on the user's data and on random data."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from toolkit.loops.loading import load_function
from toolkit.measuring.arguments import Arguments
from toolkit.measuring.messages import Setup

HINT = " If the function magnifies rounding errors, tune it with exact=True."


@dataclass
class Case:
    """Inputs, what the reference made of them, and how far each cell may be from that."""

    label: str
    contents: list[np.ndarray]
    expected: list[np.ndarray]
    slack: list[Any]
    widened: bool = False


@numba.njit
def seed_numba() -> None:
    np.random.seed(0)


def flattened(value: Any) -> list[np.ndarray]:
    if isinstance(value, tuple | list | numba.typed.List):
        return [array for part in value for array in flattened(part)]
    if isinstance(value, dict | numba.typed.Dict):
        return flattened(list(value.items()))
    plain = isinstance(value, np.ndarray | np.generic | bool | int | float | complex | str)
    return [np.asarray(value)] if plain else []


class Verifier:
    def __init__(self, setup: Setup, arguments: Arguments) -> None:
        self.setup, self.arguments, self.rng = setup, arguments, np.random.default_rng(0)
        self.reference = self.function(setup.reference)
        floats = [np.finfo(array.dtype).eps for array in arguments.arrays if array.dtype.kind in "fc"]
        self.epsilon = float(max(floats, default=0.0))
        given = self.case("your arguments", arguments.contents())
        self.written = [n for n, block in enumerate(arguments.blocks) if not np.array_equal(block, given.contents[n])]
        self.cases = [given]
        # Random indices may be out of bounds, and then only the floats are random.
        for kinds in ("fiub", "f") if setup.randomise else ():
            with contextlib.suppress(Exception):
                arguments.restore(given.contents)
                arguments.randomise(kinds, self.rng)
                self.cases.append(self.case("random data", arguments.contents()))
                break

    def function(self, text: str) -> Any:
        function = load_function(text, self.setup.name)
        function.targetoptions["nogil"] = True  # see worker.listen
        return function

    def effects(
        self, function: Callable[..., Any], contents: list[np.ndarray] | None
    ) -> tuple[list[np.ndarray], float]:
        """Everything that a call leaves behind, and the seconds that it took."""
        if contents is not None:
            self.arguments.restore(contents)
        if self.setup.seeded:
            seed_numba()
        values, start = self.arguments.values, time.perf_counter()
        returned = function(*values)
        seconds = time.perf_counter() - start
        return flattened((returned, values)), seconds

    def share(self, array: np.ndarray) -> float:
        """The relative error allowed: rounding errors in a sum of n terms grow like the root of n."""
        return max(self.epsilon, float(np.finfo(array.dtype).eps)) * (16 + 4 * self.setup.terms**0.5)

    def case(self, label: str, contents: list[np.ndarray]) -> Case:
        self.arguments.restore(contents)
        before = [array.copy() for array in flattened(self.arguments.values)]
        expected = [array.copy() for array in self.effects(self.reference, None)[0]]
        before = [None] * (len(expected) - len(before)) + before  # type: ignore[assignment]
        slack = [
            None
            if self.setup.exact or array.dtype.kind not in "fc" or np.array_equal(array, old)
            else self.share(array) * magnitude(array)
            for array, old in zip(expected, before, strict=False)
        ]
        return Case(label, contents, expected, slack)

    def check(self, function: Callable[..., Any], case: Case) -> tuple[str, float]:
        """What is wrong with a call, if anything, and its seconds."""
        got, seconds = self.effects(function, case.contents)
        if self.arguments.overran():
            return "It wrote outside its arrays.", seconds
        fault = self.difference(got, case)
        if fault and not case.widened:
            got = [array.copy() for array in got]
            self.widen(case)
            fault = self.difference(got, case)
        return fault, seconds

    def difference(self, got: list[np.ndarray], case: Case) -> str:
        if [(a.shape, a.dtype) for a in got] != [(a.shape, a.dtype) for a in case.expected]:
            return f"On {case.label}, its results have other shapes or types than those of the function as written."
        for mine, theirs, slack in zip(got, case.expected, case.slack, strict=True):
            if slack is None or slack.dtype == bool:
                right = (mine == theirs) if slack is None else (mine == theirs) | slack
            else:
                right = np.abs(mine - theirs) <= slack
            if not right.all():
                right = right | (mine == theirs) | ((mine != mine) & (theirs != theirs))
                right |= slack is not None and np.isinf(slack)
            if not right.all():
                where = tuple(map(int, np.unravel_index(np.argmin(right), right.shape)))
                found = f"On {case.label}, a result at {where} is {mine[where]}, but {theirs[where]} as written."
                return found + HINT * (not self.setup.exact)
        return ""

    def widen(self, case: Case) -> None:
        """Before the first verdict of wrong, allow for cancellation and for cells that np.empty left undefined."""
        case.widened = True
        for n, array in enumerate(case.expected):  # an output that was already right had looked like an input
            if case.slack[n] is None and array.dtype.kind in "fc" and not self.setup.exact:
                case.slack[n] = self.share(array) * magnitude(array)
        with contextlib.suppress(Exception):
            self.arguments.restore(case.contents)
            floats = [array for array in case.expected if array.dtype.kind in "fc"]
            self.arguments.perturb(max(map(self.share, floats), default=0.0), self.rng)
            moved = self.effects(self.reference, None)[0]
            for n, (other, expected, slack) in enumerate(zip(moved, case.expected, case.slack, strict=True)):
                if slack is not None:
                    # Equal terms, which the user's data may have, round the same way at every step of a sum.
                    drift = min(np.finfo(expected.dtype).eps * self.setup.terms / 4, 0.01) * (case is self.cases[0])
                    case.slack[n] = (
                        slack
                        + np.minimum(magnitude(other - expected), 1e3 * slack + self.floor)
                        + drift * magnitude(expected)
                    )
        if self.setup.refilled:
            again = self.effects(self.function(self.setup.refilled), case.contents)[0]
            for n, (other, expected, slack) in enumerate(zip(again, case.expected, case.slack, strict=True)):
                undefined = (other != expected) & ((other == other) | (expected == expected))
                case.slack[n] = undefined if slack is None else np.where(undefined, np.inf, slack)

    @functools.cached_property
    def floor(self) -> float:
        """A sum that cancels to nearly nothing still has the rounding errors of its terms."""
        inputs = [array for array in self.arguments.arrays if array.dtype.kind in "fc" and array.size]
        return max((self.share(a) * self.setup.terms * float(np.max(magnitude(a))) ** 2 for a in inputs), default=0.0)


def magnitude(array: np.ndarray) -> np.ndarray:
    """Each cell's size plus the typical one's, since a small cell may be the difference of typical ones."""
    sizes = np.nan_to_num(np.abs(array), nan=0.0, posinf=0.0)
    return np.asarray(sizes + (sizes.mean(dtype=np.float64) if sizes.size else 0.0), sizes.dtype)
