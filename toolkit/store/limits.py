"""How large a table may be. A small gzip can unpack to more than any memory holds, so sizes are checked early."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, fields

from toolkit.core.errors import LooplabError

VALUES_A_COLUMN = 1000  # the memory of a knob, in cells


@dataclass(frozen=True)
class Limits:
    """The arguments of `load_table` that bound what it reads."""

    max_megabytes: float = 256
    max_rows: float = 500_000
    max_values: float = 15_000_000
    max_depth: float = 20

    def __post_init__(self) -> None:
        for name, value in ((field.name, getattr(self, field.name)) for field in fields(self)):
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
                raise LooplabError(f"{name} must be a number above zero, not {value!r}.")

    def check(self, *, rows: float = 0, columns: int = 0, values: int = 0) -> None:
        if rows > self.max_rows:
            raise LooplabError(f"It has more than {self.max_rows:,.0f} rows. Raise max_rows= to read it anyway.")
        if max(values, columns * max(rows, VALUES_A_COLUMN)) > self.max_values:
            raise LooplabError(
                f"It has more than {self.max_values:,.0f} values or {self.max_values / VALUES_A_COLUMN:,.0f} columns. "
                "Raise max_values= to read it anyway."
            )
