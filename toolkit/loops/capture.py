"""Captures a function as text, with the values and helpers that it uses, so that any process can rebuild it."""

from __future__ import annotations

import ast
import base64
import builtins
import copy
import enum
import math
import symtable
import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target

from toolkit.core.errors import LooplabError
from toolkit.loops.definitions import definition
from toolkit.loops.loading import UNFROZEN
from toolkit.loops.tree import Names

LIBRARIES = {"numpy", "numba", "scipy", *sys.stdlib_module_names} - {"__main__"}
IGNORED_OPTIONS = {"nopython", "cache"}


@dataclass(frozen=True)
class Source:
    """A function without decorators or annotations, and the lines that define every name that it needs."""

    tree: ast.FunctionDef
    lines: dict[int, str]
    preamble: str
    helpers: dict[str, ast.FunctionDef]
    options: str  # njit's keyword arguments, as text
    checked: str  # the same for the reference, which checks bounds and keeps the order of floats
    taken: frozenset[str]
    numba: str  # the name under which the preamble imports numba

    @property
    def name(self) -> str:
        return self.tree.name

    @property
    def text(self) -> str:
        return f"{self.preamble}\n\n\n{ast.unparse(self.tree)}\n"


def jit_options(dispatcher: Any) -> dict[str, Any]:
    options = {k: v for k, v in dispatcher.targetoptions.items() if k not in IGNORED_OPTIONS and v is not None}
    return options | ({"locals": dispatcher.locals} if dispatcher.locals else {})


def capture(function: Any, tree: ast.FunctionDef, lines: dict[int, str], options: Mapping[str, Any]) -> Source:
    """Freeze the function's globals, closure values and jitted helpers as they are now, as numba does."""
    captor = Captor(tree)
    main = captor.closed(function, tree)
    strict = {name: value for name, value in options.items() if name in ("error_model", "locals")}
    keywords = captor.keywords(options), captor.keywords(strict | {"boundscheck": True})
    preamble = "\n".join([*sorted(set(captor.imports)), *[""] * bool(captor.definitions), *captor.definitions]).rstrip()
    return Source(main, lines, preamble, captor.helpers, *keywords, frozenset(captor.names.taken), captor.numba)


def identifiers(tree: ast.AST) -> set[str]:
    return {getattr(n, field) for n in ast.walk(tree) for field in ("id", "arg", "name") if getattr(n, field, None)}


class Captor:
    def __init__(self, tree: ast.FunctionDef) -> None:
        self.names = Names({tree.name, *dir(builtins)})
        self.local_names = identifiers(tree) - self.free_names(tree)
        self.imports: list[str] = []
        self.definitions: list[str] = []
        self.helpers: dict[str, ast.FunctionDef] = {}
        self.known: dict[tuple[str, int], tuple[str, Any]] = {}
        self.numba = self.define("numba", numba)

    def free_names(self, tree: ast.FunctionDef) -> set[str]:
        tables, free = symtable.symtable(ast.unparse(tree), "kernel", "exec").get_children(), set()
        while tables:
            table = tables.pop()
            free |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
            tables += table.get_children()
        return free

    def closed(self, function: Any, tree: ast.FunctionDef) -> ast.FunctionDef:
        """A copy of the tree in which every outside name is one that the preamble defines."""
        tree, free, captor = copy.deepcopy(tree), self.free_names(tree), self
        self.local_names |= identifiers(tree) - free
        scope = dict(function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():
                scope[name] = cell.cell_contents

        def outside(node: ast.expr) -> tuple[Any] | None:
            """The value of a name, or of an attribute of one of the user's own modules."""
            if isinstance(node, ast.Name):
                return (scope[node.id],) if node.id in free and node.id in scope else None
            owner = outside(node.value) if isinstance(node, ast.Attribute) else None
            ours = owner and isinstance(owner[0], types.ModuleType) and owner[0].__name__.split(".")[0] not in LIBRARIES
            return (getattr(owner[0], node.attr),) if ours and hasattr(owner[0], node.attr) else None  # type: ignore

        class Closing(ast.NodeTransformer):
            def visit(self, node: Any) -> Any:
                if value := isinstance(node, ast.Name | ast.Attribute) and outside(node):
                    name = captor.define(node.id if isinstance(node, ast.Name) else node.attr, value[0])
                    return ast.copy_location(ast.Name(name, ast.Load()), node)
                return self.generic_visit(node)

        def default(value: Any) -> ast.expr:
            return ast.parse(self.literal(value), mode="eval").body

        tree.body = [Closing().visit(statement) for statement in tree.body]
        tree.args.defaults = [default(value) for value in function.__defaults__ or ()]
        given = function.__kwdefaults__ or {}
        tree.args.kw_defaults = [default(given[a.arg]) if a.arg in given else None for a in tree.args.kwonlyargs]
        self.names.taken |= self.local_names
        return tree

    def define(self, wanted: str, value: Any) -> str:
        key = (wanted, id(value))
        if key in self.known and self.known[key][0] not in self.local_names:
            return self.known[key][0]
        self.names.taken |= self.local_names
        name = self.names.fresh(wanted)
        self.known[key] = name, value  # holding the value keeps its id from being reused
        if isinstance(value, types.ModuleType):
            self.imports.append(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
            self.imports += [UNFROZEN] * (value.__name__.split(".")[0] not in LIBRARIES)
        elif hasattr(value, "py_func") and (isinstance(value, Dispatcher) or hasattr(value, "task")):
            fixed = [] if getattr(value, "_can_compile", True) else [self.literal(value.nopython_signatures)]
            arguments = ", ".join(filter(None, [*fixed, self.keywords(jit_options(value))]))
            own_rules = value.locals or value.targetoptions.get("boundscheck") or getattr(value, "exact", False)
            self.helper(name, value.py_func, f"njit({arguments})", inline=not fixed and not own_rules)
        elif isinstance(value, types.FunctionType) and value.__module__.split(".")[0] not in LIBRARIES:
            self.plain_function(name, value)
        else:
            self.definitions.append(f"{name} = {self.literal(value)}")
        return name

    def helper(self, name: str, function: Any, decorator: str, inline: bool) -> None:
        tree = self.closed(function, definition(function)[0])
        tree.name = name
        self.definitions.append(f"\n@{self.numba}.{decorator}\n{ast.unparse(tree)}\n\n")
        if inline:
            self.helpers[name] = tree

    def plain_function(self, name: str, function: Any) -> None:
        cpu_target.typing_context.refresh()
        try:
            template = cpu_target.typing_context.resolve_value_type(function).templates[0]
        except (ValueError, AttributeError, numba.core.errors.NumbaError):
            raise LooplabError(
                f"{function.__name__} is a plain Python function, which numba cannot call. Decorate it with njit."
            ) from None
        if "register_jitable" in repr(getattr(template, "_overload_func", "")):
            self.helper(name, function, "extending.register_jitable", inline=True)
        elif function.__module__ != "__main__" and "<locals>" not in function.__qualname__:
            self.definitions.append(f"{name} = {self.literal(function)}")
        else:
            raise LooplabError(f"Workers cannot see the @overload of {function.__name__}. Move both to a module.")

    def keywords(self, options: Mapping[str, Any]) -> str:
        return ", ".join(f"{name}={self.literal(value)}" for name, value in sorted(options.items()))

    def literal(self, value: Any) -> str:
        """Source text that rebuilds a value exactly."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, str, bytes):
            return repr(value)
        if kind in (tuple, list, set) and (value or kind is not set):
            parts = [self.literal(part) for part in (sorted(value) if kind is set else value)]
            opening, closing = "[]" if kind is list else "{}" if kind is set else ("(", "," * (len(parts) == 1) + ")")
            return opening + ", ".join(parts) + closing
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return f"{self.define('np', np)}.{value.dtype.name}({self.literal(value.item())})"
        if kind is np.ndarray and value.dtype.kind in "biuf" and 0 < value.size <= 256 and value.flags.c_contiguous:
            return f"{self.define('np', np)}.array({self.literal(value.tolist())}, '{value.dtype.name}')"
        name = getattr(value, "__name__", "")
        for module in (getattr(value, "__module__", None), "numpy", "numpy.random", "random"):
            if module and module != "__main__" and getattr(sys.modules.get(module), name, None) is value:
                return f"{self.define(module.rpartition('.')[2], sys.modules[module])}.{name}"
        self.imports += [UNFROZEN] * (not isinstance(value, np.ndarray | np.generic | np.dtype | complex))
        try:
            encoded = base64.b85encode(numba.cloudpickle.dumps(value))
        except Exception as error:
            shown = value.name if isinstance(value, enum.Enum) else kind.__name__
            raise LooplabError(f"The kernel uses a {shown} that cannot be sent to a worker: {error}") from None
        return f"{self.numba}.cloudpickle.loads({self.define('base64', base64)}.b85decode({encoded!r}))"
