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

    def __init__(
        self, function: Callable[..., Any], space: Space, sizes: Mapping[str, float] | None, minimize: str | None = None
    ) -> None:
        super().__init__(getattr(function, "__name__", "objective"), space, sizes)
        self.function, self.minimize = function, minimize

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"function": self.name} | ({"minimize": self.minimize} if self.minimize else {})

    def measurer(self) -> Objective:
        return self

    def measure(self, configs: Sequence[Config]) -> Iterator[Trial]:
        for config in configs:
            yield call_objective(self.function, config, self.minimize)

    def close(self) -> None:
        pass


def call_objective(function: Callable[..., Any], config: Config, minimize: str | None = None) -> Trial:
    try:
        result = function(**config)
        named = {str(name): value for name, value in result.items()} if isinstance(result, Mapping) else {}
        measures = {name: float(value) for name, value in named.items() if value is not None and math.isfinite(value)}
        cost = None if result is None or isinstance(result, Mapping) or not math.isfinite(result) else float(result)
    except Exception:
        return Trial.failed(config, "error", traceback.format_exc())
    if named:
        if minimize not in named and (minimize or len(named) > 1):
            raise LooplabError(
                f"The objective returned the measures {list(named)}. Name the one to minimise with minimize=."
            )
        cost = measures.get(minimize or next(iter(named)))
    elif minimize and cost is not None:
        raise LooplabError(f"minimize={minimize!r} needs an objective that returns a dict, and it returned {cost!r}.")
    if cost is None:
        return Trial(config, math.inf, "error", f"The measurement returned {result!r}.", measures=measures)
    return Trial(config, cost, measures=measures)


def objective(
    measure: Callable[..., Any],
    *,
    knobs: Mapping[str, Iterable[Any]],
    where: Callable[..., bool] | None = None,
    sizes: Mapping[str, float] | None = None,
    minimize: str | None = None,
) -> Task:
    """A task from any `measure(**config) -> cost`, where lower is better.

    An exception, None, NaN or infinity is a failed trial. `where(**config)` rules configurations out, and `sizes`
    tells transfer methods how this task relates to others. `measure` may return a dict of named numbers instead:
    the search lowers the one that `minimize` names, and each trial keeps them all in `measures`.
    """
    if not callable(measure):
        raise LooplabError(f"measure must be a function that takes the knobs and returns a cost, not {measure!r}.")
    if minimize is not None and not isinstance(minimize, str):
        raise LooplabError(f"minimize must be the name of one measure, such as 'seconds', not {minimize!r}.")
    return Objective(measure, Space(knobs, where), sizes, minimize)
