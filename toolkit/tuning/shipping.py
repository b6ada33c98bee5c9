"""Winners that travel with a project: saving them to a file, serving them from it, and checking that they still fit."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolkit.core.errors import LooplabError
from toolkit.loops.reading.capture import Source
from toolkit.store.code import first_time
from toolkit.store.files import locked, write_text
from toolkit.tuning import winners_file
from toolkit.tuning.importing import imported, imported_by_name
from toolkit.tuning.kernel import KERNELS, Kernel
from toolkit.tuning.serving import Choice, types_named
from toolkit.tuning.winners import LOADED, Winner, known_winners


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise LooplabError(f"Give the file's path, such as 'winners.json', not {path!r:.60}.")
    return Path(path).expanduser()


def misfit(winner: Winner) -> str | None:
    """Why a file's winner does not fit its kernel: empty if it does, and None if that kernel is not imported."""
    reasons = []
    for kernel in (kernel for kernel in list(KERNELS.values()) if kernel.address == winner.kernel):
        try:
            source = kernel.present_source(winner.types)
            reason = winner.obstacle(source, kernel.option_text(source), kernel.knobs)
            if not reason or not is_of_a_sibling(winner, source):
                reasons.append(reason)
        except LooplabError as error:
            reasons.append(str(error).rstrip("."))
    return min(reasons, key=len, default=None)


def is_of_a_sibling(winner: Winner, source: Source) -> bool:
    """Whether a winner that does not fit this source may be that of another kernel from the same factory."""
    return "<locals>" in winner.kernel and winner.result["definition"] in (None, winners_file.definition_of(source))


def own_winners(kernel: Kernel) -> Iterator[tuple[Winner, Source]]:
    """The winners that fit a kernel, each with the kernel's source. Of two for the same call, the better is last."""
    for winner in sorted(
        known_winners(kernel.py_func.__name__) + kernel._unstored, key=lambda winner: -winner.result["call_seconds"]
    ):
        with contextlib.suppress(LooplabError):
            source = kernel.present_source(winner.types)
            if not winner.obstacle(source, kernel.option_text(source), kernel.knobs):
                yield winner, source


def save_winners(path: str | os.PathLike[str]) -> Path:
    """Write the winners of all imported kernels to a small text file, as configurations and never as code.

    The file's other winners stay, such as those for another instruction set, unless their function has been edited.
    """
    path, entries = as_path(path), []
    for kernel in list(KERNELS.values()):
        entries += [(winners_file.entry_of(kernel.address, *found), found[0]) for found in own_winners(kernel)]
    loaded, tuned = ([e for e, winner in entries if bool(winner.kernel) == filed] for filed in (True, False))
    with locked(path):
        try:
            earlier = winners_file.read(path) if path.exists() and (path.is_dir() or path.stat().st_size) else []
        except LooplabError as error:
            raise LooplabError(f"Nothing was saved, so as not to lose what the file holds. {error}") from None
        if not entries and not earlier:
            raise LooplabError("No imported kernel has a winner. Import your kernels and tune them first.")
        kept = [entry for entry, place in earlier if not misfit(winners_file.winner_of(entry, place))]
        unique = {winners_file.key_of(entry): entry for entry in [*loaded, *kept, *tuned]}
        return write_text(path, winners_file.written(unique.values()))


def load_winners(path: str | os.PathLike[str]) -> int:
    """Serve the winners in a file, to kernels that are imported now or later. Returns how many it holds.

    A file that cannot be used, or a winner that no longer fits, gets a warning, and the functions run without it.
    """
    path = as_path(path)
    try:
        winners = [winners_file.winner_of(*found) for found in winners_file.read(path)]
    except LooplabError as error:
        warnings.warn(f"{error} Its winners are not used.", stacklevel=2)
        winners = []
    before = LOADED.get(key := os.path.abspath(path), [])
    LOADED[key] = winners
    for winner in winners:
        if reason := misfit(winner):
            winner.warn(reason, stacklevel=3)
    names = {winner.function for winner in [*before, *winners]} if before != winners else set()
    for kernel in [kernel for kernel in list(KERNELS.values()) if kernel.py_func.__name__ in names]:
        # Callers' disk caches are emptied once for these winners, and not at each start of the program.
        own = [winner for winner in winners if winner.function == kernel.py_func.__name__]
        if first_time(repr((kernel.address, own))) or "server" in vars(kernel):
            kernel.renew()
    return len(winners)


@dataclass(frozen=True)
class Finding:
    """What `looplab check` says of one winner. `state` is "fits", "fails" or "unchecked"."""

    place: str
    kernel: str
    state: str
    reason: str = ""


def findings(path: str, modules: Sequence[str] = ()) -> list[Finding]:
    """Import each winner's kernel, and see that the winner fits it and gives code."""
    winners = [winners_file.winner_of(*found) for found in winners_file.read(as_path(path))]
    for module in modules:
        imported(module)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*the winner of .* is not used")  # the package may load the file itself
        return [Finding(winner.name, winner.kernel, *verdict(winner)) for winner in winners]


def verdict(winner: Winner) -> tuple[str, str]:
    module, _, name = winner.kernel.partition(":")
    if "__main__" in module.split("."):
        return "unchecked", "it was defined in a notebook or a program's __main__, which cannot be imported."
    try:
        home = imported_by_name(module)
        if (reason := misfit(winner)) is None:
            if "<locals>" in name:
                return "unchecked", "it is made inside a function, and importing its module does not make it."
            with contextlib.suppress(AttributeError):
                operator.attrgetter(name)(home)
                return (
                    "fails",
                    "it is not a kernel. Put @tk.kernel on it, or name the module that makes a kernel of it.",
                )
            return "fails", f"{module} no longer has it. Delete this winner from the file."
        if reason:
            return "fails", f"{reason}."
        if (types := types_named(winner.types)) is not None and not winner.result["kept"]:
            kernels = [kernel for kernel in list(KERNELS.values()) if kernel.address == winner.kernel]
            if len(kernels) == 1:
                kernels[0].server.module(Choice(winner), types).nests()
    except Exception as error:
        return "fails", str(error) if isinstance(error, LooplabError) else f"it gives no code ({error!r})."
    return "fits", ""
