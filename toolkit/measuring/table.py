"""A task that replays recorded measurements."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from toolkit.core.space import Config, Space
from toolkit.core.task import Task, Trial

if TYPE_CHECKING:
    import pandas as pd


class Table(Task):
    """Recorded trials, each of another configuration. `space` must be held to their configurations."""

    width = 1

    def __init__(
        self, name: str, space: Space, trials: Sequence[Trial], sizes: Mapping[str, float] | None = None
    ) -> None:
        super().__init__(name, space, sizes)
        self.trials = list(trials)

    @cached_property
    def _by_key(self) -> dict[bytes, Trial]:
        keys = self.space.keys(self.space.points(trial.config for trial in self.trials))
        return dict(zip(keys, self.trials, strict=True))

    @property
    def optimum(self) -> float:
        """The best recorded time."""
        return min(trial.seconds for trial in self.trials)

    def identity(self) -> dict[str, Any]:
        rows = repr([(trial.config, trial.seconds) for trial in self.trials])
        return super().identity() | {"rows": hashlib.sha256(rows.encode()).hexdigest()}

    def restrict(self, **knobs: Any) -> Self:
        space = self.space.restrict(**knobs)
        return type(self)(self.name, space, [t for t in self.trials if space.offers(t.config)], self.sizes)

    def to_frame(self) -> pd.DataFrame:
        """One row a configuration: its knobs, and `seconds`, which is infinite where it failed."""
        import pandas as pd

        columns = {name: [trial.config[name] for trial in self.trials] for name in self.space.names}
        return pd.DataFrame(columns | {"seconds": [trial.seconds for trial in self.trials]})

    def measurer(self) -> Table:
        return self

    def measure(self, configs: Sequence[Config]) -> Iterator[Trial]:
        for key in self.space.keys(self.space.points(configs)):
            yield self._by_key[key]

    def close(self) -> None:
        pass
