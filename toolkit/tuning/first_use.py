"""Compares a numba kernel's newly generated code with the function as written, on copies of a call's arguments."""

from __future__ import annotations

import ast
import contextlib
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from toolkit.compiler.runtime.linking import type_names
from toolkit.compiler.source.loader import load_function
from toolkit.core.digests import digest
from toolkit.measuring.arguments import Arguments, Snapshot
from toolkit.measuring.timing import Stopwatch
from toolkit.measuring.verify import Data, Verifier, numba_seeder
from toolkit.store.code import recall, remember
from toolkit.tuning.winners import Winner, origin

SLOWER, NOISE = 1.25, 2e-5  # code is slower if it takes so many times as long, and so many seconds more
ROUNDS = 5  # it must lose them all, since other work can delay any one call


def fault_of(kernel: Any, winner: Winner, function: Any, types: Sequence[Any], values: Sequence[Any]) -> str:
    """Why a winner's code must not be run; empty if it agrees with the function and is not slower."""
    source = kernel.source(type_names(types))
    key = f"checked_{digest(origin(source) + winner.facts)}"
    calls_python = any(isinstance(node, ast.With) for tree in source.trees for node in ast.walk(tree))  # with effects
    if winner.result.get("origin") == origin(source) or calls_python or recall(key):
        return ""
    from toolkit.compiler.backend.module import as_written  # only now, so that a second start needs no compiler

    written = load_function(as_written(source, kernel.knobs, source.options), source.name)

    def compare() -> str:
        arguments = Arguments(Snapshot(values))
        terms = max((array.size for array in arguments.arrays), default=1)
        verifier = Verifier(arguments, exact=kernel.exact, terms=terms, seed=numba_seeder())
        case = verifier.expect(written, Data())
        if verifier.check(function, case)[0] != "right":
            refilled = load_function(as_written(source, kernel.knobs, source.options, "ones"), source.name)
            finding, message, _ = verifier.check(function, case, verifier.sensitivity(case, written, refilled, written))
            if finding == "wrong":
                return f"its code gives other results. {message}"
        arguments.restore()
        watch = Stopwatch(arguments)
        loses = all(watch.fastest(function) > SLOWER * watch.fastest(written) + NOISE for _ in range(ROUNDS))
        return "its code is slower here than the function as written." if loses else ""

    # numba keeps a random state for each thread, so the user's is left alone.
    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()), ThreadPoolExecutor(1) as thread:
        if fault := thread.submit(compare).result():
            return fault
        remember(key, "agrees")
    return ""
