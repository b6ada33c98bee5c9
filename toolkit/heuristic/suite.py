"""The programs that the shipped policies learn from: each family of `families.py` in four variants."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from toolkit.heuristic.benchmark import Benchmark
from toolkit.heuristic.families import FAMILIES, Family, Indices

TRIPS = (3, 40, 8, 100)  # the length `k` that a family's variants differ in


def cases(family: Family, dtype: str, layout: str, trips: int) -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)

    def argument(shape: Any) -> Any:
        if isinstance(shape, Indices):
            return rng.integers(0, shape.below, shape.shape, np.int32)
        if not isinstance(shape, tuple):
            return np.dtype(dtype).type(shape)
        wider = (*shape[:-1], shape[-1] * (2 if layout == "strided" else 1))
        array = rng.random(wider, dtype) + 0.5 if "float" in dtype else rng.integers(0, 100, wider, dtype)  # type: ignore
        return array[..., ::2] if layout == "strided" else np.asarray(array, order="F" if layout == "F" else "C")

    return [tuple(map(argument, family.shapes(n, trips))) for n in family.sizes(trips)]


def variants(number: int, family: Family) -> list[Benchmark]:
    """Type, float rules, layout and trip count rotate from family to family, so that none stands in for another."""
    found = []
    for variant in range(4):
        dtype, trips = family.dtypes[(variant // 2 + number) % 2], TRIPS[(variant + number // 2) % 4]
        fast, flat = variant % 2 == 0, all(len(s) == 1 for s in family.shapes(9, 9) if type(s) is tuple)
        layout = "C" if variant != number // 3 % 4 else "strided" if flat or number % 3 == 0 else "F"
        options = {"fastmath": fast} | ({"error_model": "numpy"} if variant in (0, 2, 3) else {})
        name = family.function.__name__
        label = f"{name}-{dtype}-{'fast' if fast else 'exact'}-{layout}-{trips}"
        make = functools.partial(cases, family, dtype, layout, trips)
        found.append(Benchmark(label, family.function, make, options, name))
    return found


def suite() -> list[Benchmark]:
    return [benchmark for number, family in enumerate(FAMILIES) for benchmark in variants(number, family)]


def sample(count: int = 40) -> list[Benchmark]:
    """One program from each of so many families, spread evenly over the suite."""
    numbers = np.linspace(0, len(FAMILIES) - 1, count).round().astype(int).tolist()
    return [variants(number, FAMILIES[number])[place % 4] for place, number in enumerate(numbers)]
