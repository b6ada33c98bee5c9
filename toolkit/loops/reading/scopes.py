"""What the names of a function stand for while it is read."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from toolkit.loops.reading.inference import Position, bound_names
from toolkit.loops.tree import Expr, Statement, Var


@dataclass(frozen=True)
class View:
    """An array with some of its indices given; None stands for an axis that is still open."""

    array: str
    type: Any
    indices: tuple[Expr | None, ...]


@dataclass
class Scope:
    """The names of one function: the user's own, or an inlined helper."""

    region: ast.AST
    types: Mapping[Position, Any]
    bindings: dict[str, Any] = field(default_factory=dict)  # names that stand for an index, a view or an argument
    variables: dict[str, Var] = field(default_factory=dict)
    counters: set[str] = field(default_factory=set)  # the variables of its loops
    pruned: bool = False  # whether an `if` has a constant test, whose other arm numba may never type
    prefix: str = ""
    depth: int = 0  # how many loops are around a helper's call
    returns: list[tuple[list[Statement], Any]] = field(default_factory=list)  # each with the block that it ends

    def __post_init__(self) -> None:
        self.assignments = Counter(bound_names(self.region))
