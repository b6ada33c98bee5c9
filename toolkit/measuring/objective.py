"""A task made of any Python measurement."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from toolkit.core.errors import LooplabError
from toolkit.core.space import Config, Space
from toolkit.core.task import Task, Trial


class Objective(Task):
    """Calls `function(**config)` in this process, once for each configuration."""

    width = 1

    def __init__(self, function: Callable[..., Any], space: Space, sizes: Mapping[str, float] | None) -> None:
        super().__init__(getattr(function, "__name__", "objective"), space, sizes)
        self.function = function

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"function": self.name}

    def measurer(self) -> Objective:
        return self

    def measure(self, configs: Sequence[Config]) -> Iterator[Trial]:
        for config in configs:
            yield call_objective(self.function, config)

    def close(self) -> None:
        pass


def call_objective(function: Callable[..., Any], config: Config) -> Trial:
    try:
        cost = function(**config)
        if cost is None or not math.isfinite(cost):
            return Trial.failed(config, "error", f"The measurement returned {cost!r}.")
        return Trial(config, float(cost))
    except Exception:
        return Trial.failed(config, "error", traceback.format_exc())


def objective(
    measure: Callable[..., Any],
    *,
    knobs: Mapping[str, Iterable[Any]],
    where: Callable[..., bool] | None = None,
    sizes: Mapping[str, float] | None = None,
) -> Task:
    """A task from any `measure(**config) -> cost`, where lower is better.

    An exception, None, NaN or infinity is a failed trial. `where(**config)` rules configurations out, and `sizes`
    tells transfer methods how this task relates to others.
    """
    if not callable(measure):
        raise LooplabError(f"measure must be a function that takes the knobs and returns a cost, not {measure!r}.")
    return Objective(measure, Space(knobs, where), sizes)
