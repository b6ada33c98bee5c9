"""Turns generated source into running code: whole modules, and single nests that are swapped into a driver."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import hashlib
import linecache
import sys
import types
from collections.abc import Sequence
from typing import Any

from toolkit.loops.runtime.linking import caller, compile_nest
from toolkit.loops.runtime.lowering import signature_of
from toolkit.loops.runtime.values import LONG

UNFROZEN = "# This kernel may also need modules of your own, which can change, so its code is not cached."
SLOTS = (ctypes.c_void_p * 512)()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def load_module(text: str, file: str | None = None) -> Any:
    """Run generated source as a module. Only one that lies in a real `file` can use numba's disk cache."""
    name = f"looplab_kernel_{digest(f'{file}{text}')}"
    if name not in sys.modules:
        module, file = types.ModuleType(name), file or f"<{name}>"
        module.__file__ = file
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        sys.modules[name] = module
        try:
            exec(compile(text, file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_function(text: str, name: str, file: str | None = None) -> Any:
    """The numba function that a generated module defines."""
    function = getattr(load_module(text, file), name)
    if file and UNFROZEN not in text and function.stats.cache_path is None:
        with contextlib.suppress(RuntimeError):  # numba found no folder that it may write to
            function.enable_caching()
    return function


def function_tree(text: str) -> ast.FunctionDef:
    tree = ast.parse(text).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree


def slot(number: int, header: str) -> Any:
    """Calls whichever nest `fill` last put in this slot, so that numba compiles the code around it only once."""
    tree = function_tree(header)

    def locate(context: Any, builder: Any) -> Any:
        address = ctypes.addressof(SLOTS) + number * ctypes.sizeof(ctypes.c_void_p)
        return builder.load(builder.inttoptr(LONG(address), signature_of(tree).as_pointer().as_pointer()))

    return caller(tree, locate)


class CompiledNest:
    def __init__(self, text: str, flags: Sequence[str]) -> None:
        self.library, symbol = compile_nest(function_tree(text), flags)
        self.address = self.library.get_pointer_to_function(symbol)


def fill(nests: Sequence[CompiledNest]) -> None:
    SLOTS[: len(nests)] = [nest.address for nest in nests]
