"""What a worker is told, and what it answers. Everything is text or data, so a worker never imports the user's code."""

from __future__ import annotations

from dataclasses import dataclass

from toolkit.core.task import Status
from toolkit.measuring.arguments import Snapshot


@dataclass(frozen=True)
class Setup:
    """One task. The texts are modules that each define the function `name`."""

    name: str
    types: tuple[str, ...]
    snapshot: Snapshot
    reference: str  # with bounds checks and strict floats
    refilled: str  # the same with np.empty filled otherwise, if the function uses it
    written: str  # with the user's own options
    exact: bool
    terms: float  # in the longest sum
    randomise: bool
    seeded: bool
    threads: int
    thorough: bool = False  # wait longer for a calm core


@dataclass(frozen=True)
class Build:
    """One candidate: a module, and the nests to put in its slots. A module with a `file` is cached on disk."""

    module: str
    nests: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    file: str | None = None


@dataclass(frozen=True)
class Outcome:
    status: Status
    seconds: float = float("inf")
    message: str = ""
