"""What a call of a kernel would run, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numba
import numpy as np

from toolkit.loops.loading import folded
from toolkit.loops.runtime import internals

if TYPE_CHECKING:
    from toolkit.tuning.kernel import Kernel


@dataclass(frozen=True, repr=False)
class Status:
    """`tuned` is true only if scheduled code runs. `run` names the run that found it."""

    tuned: bool
    sentence: str
    run: str | None = None

    def __repr__(self) -> str:
        return self.sentence


def status(kernel: Kernel, values: Sequence[Any]) -> Status:
    from toolkit.measuring.arguments import Arguments, Snapshot

    name = kernel.py_func.__name__
    if numba.config.DISABLE_JIT:
        return Status(False, f"{name} runs as plain Python, because NUMBA_DISABLE_JIT is set.")
    if fault := internals.changed():
        return Status(False, f"{name} runs as written, because {fault}")
    server, types = kernel.server, kernel.types_of(values)
    shapes = tuple(value.shape for value in values if isinstance(value, np.ndarray))
    choice = server.choice(types, server.nearest(shapes))
    if choice.winner is None:
        return Status(False, f"{name} runs as written, because {choice.reason}")
    run, title, tuned = choice.winner.name, choice.winner.title, choice.winner.shapes
    if server.function(types, server.nearest(shapes)) is None:
        return Status(False, f"{name} runs as written, because {title} gives no code now. Tune it again.")
    program = server.module(choice, types).program
    faults = program.faults(folded(kernel.py_func, Arguments(Snapshot(values)).values))
    causes = " ".join(f"On line {program.sites[n].line}, {fault}." for n, fault in faults.items())
    if faults and len(faults) == len(program.sites):
        return Status(False, f"{name} runs as written, because {title} does not fit this call. {causes}", run)
    sentence = f"{name} runs {'the winner of ' * (not choice.winner.kernel)}{title}{' on one thread' * choice.serial}"
    sentence += "." if tuned == shapes else f", which was tuned for the shapes {', '.join(map(str, tuned))}."
    return Status(True, sentence + f" Part of it runs as written. {causes}" * bool(faults), run)
