"""A task that replays recorded measurements."""

from __future__ import annotations

import hashlib
import html
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from toolkit.core.space import Config, Space
from toolkit.core.task import Task, Trial, measure_columns

if TYPE_CHECKING:
    import pandas as pd


class Table(Task):
    """Recorded trials, each of another configuration. `space` must be held to their configurations.

    Where they are known, `compile_seconds` and `benchmark_seconds` say how long it took to make each of the trials.
    """

    width = 1
    compile_seconds: Sequence[float] | None = None
    benchmark_seconds: Sequence[float] | None = None

    def __init__(
        self, name: str, space: Space, trials: Sequence[Trial], sizes: Mapping[str, float] | None = None
    ) -> None:
        super().__init__(name, space, sizes)
        self.trials = list(trials)

    @cached_property
    def _rows(self) -> dict[bytes, int]:
        keys = self.space.keys(self.space.points(trial.config for trial in self.trials))
        return {key: row for row, key in enumerate(keys)}

    def row(self, config: Config) -> int:
        """The place in `trials` of a configuration."""
        return self._rows[self.space.keys(self.space.points([config]))[0]]

    @property
    def has_costs(self) -> bool:
        """Whether it knows how long its trials took to make."""
        return self.compile_seconds is not None or self.benchmark_seconds is not None

    def charge(self, row: int, recorded: bool) -> float:
        """The seconds that a replay spends on a row: those `recorded` in making it, or else one run of its kernel."""
        once = max(self.trials[row].seconds, 0.0) if self.trials[row].ok else 0.0
        if not recorded:
            return once
        compiling = 0.0 if self.compile_seconds is None else self.compile_seconds[row]
        return float(compiling + (once if self.benchmark_seconds is None else self.benchmark_seconds[row]))

    @property
    def optimum(self) -> float:
        """The best recorded time."""
        return min(trial.seconds for trial in self.trials)

    def identity(self) -> dict[str, Any]:
        rows = repr([(trial.config, trial.seconds) for trial in self.trials])
        return super().identity() | {"rows": hashlib.sha256(rows.encode()).hexdigest()}

    def restrict(self, **knobs: Any) -> Self:
        space = self.space.restrict(**knobs)
        rows = [row for row, trial in enumerate(self.trials) if space.offers(trial.config)]
        smaller = type(self)(self.name, space, [self.trials[row] for row in rows], self.sizes)
        smaller.compile_seconds, smaller.benchmark_seconds = (
            None if costs is None else [costs[row] for row in rows]
            for costs in (self.compile_seconds, self.benchmark_seconds)
        )
        return smaller

    def to_frame(self) -> pd.DataFrame:
        """One row a configuration: its knobs, and `seconds`, which is infinite where it failed."""
        import pandas as pd

        columns = {name: [trial.config[name] for trial in self.trials] for name in self.space.names}
        columns["seconds"] = [trial.seconds for trial in self.trials]
        for name, values in measure_columns(self.trials).items():
            columns[f"measure_{name}" if name in columns else name] = values
        return pd.DataFrame(columns)

    def _repr_html_(self) -> str:
        heading = f"{self!r} The first of its {len(self.trials):,} rows:"
        return f"<p>{html.escape(heading)}</p>{self.to_frame().head().to_html()}"

    def measurer(self) -> Table:
        return self

    def measure(self, configs: Sequence[Config]) -> Iterator[Trial]:
        return (self.trials[self.row(config)] for config in configs)

    def close(self) -> None:
        pass
