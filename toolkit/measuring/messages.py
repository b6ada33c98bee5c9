"""What a worker is told, and what it answers. Everything is text or data, so a worker never imports the user's code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from toolkit.core.task import Status
from toolkit.measuring.arguments import Snapshot


@dataclass(frozen=True)
class Reference:
    """What candidates are compared with. The texts are modules that each define the task's function."""

    module: str  # with bounds checks and strict floats
    refilled: str = ""  # the same with np.empty filled otherwise, if the function uses it
    relaxed: str = ""  # with the user's own options, if they let floats change


@dataclass(frozen=True)
class Setup:
    """One task."""

    name: str
    snapshot: Snapshot
    held: bytes  # the values that the modules refer to by token, pickled
    reference: Reference
    written: str  # the module with the user's own options
    exact: bool
    fastmath: bool
    terms: float  # in the longest sum
    may_not_end: bool  # it has a `while` loop
    unrepeatable: bool  # numba's own threads may race, or draw random numbers
    threads: int
    parallel: bool
    thorough: bool = False  # wait longer for an undisturbed core
    in_python: bool = False  # NumPy runs the reference, since numba would take long to compile it


@dataclass(frozen=True)
class Build:
    """One candidate: a module, and the nests to put in its slots. A module with a `file` is cached on disk.

    One with a `reference` of its own stands in for another build. It is verified, and not timed.
    """

    module: str
    nests: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    file: str | None = None
    reference: Reference | None = None

    @property
    def parts(self) -> set[tuple[object, ...]]:
        """What a worker has to compile for it."""
        return {(self.module, self.file), *((nest, self.flags) for nest in self.nests)}


@dataclass(frozen=True)
class Outcome:
    """A result that differs, but perhaps through no fault of the schedule, names the `stand_in` that can tell."""

    status: Status
    seconds: float = float("inf")
    message: str = ""
    stand_in: Literal["strict", "shorter"] | None = None
    parts: tuple[float, ...] = ()  # the seconds in each nest, where there are several
