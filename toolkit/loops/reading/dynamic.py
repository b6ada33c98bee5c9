"""Types under NumPy's rules, where a variable has whichever type it was last given.

The example run suggests the types. It may have missed a branch, so a site trusts only those at its entry, which each
call tests, and works out the rest from its assignments.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from toolkit.loops.reading.inference import Types, bound_names, key_of, local_names, targets, uses
from toolkit.loops.reading.observe import Seen, Visits
from toolkit.loops.reading.scalars import PARTS, Unsupported, is_float, unified
from toolkit.loops.reading.scopes import Function, Held


class Widened(Exception):
    """A variable needs a wider type than it was read with, so the reading must start again."""


def observed_type(value: Any) -> Any:
    if isinstance(value, tuple):
        return numba.types.Tuple.from_types(list(map(observed_type, value)))
    try:
        if isinstance(value, Seen):
            return numba.types.Array(numba.from_dtype(value.dtype), len(value.shape), value.layout)
        return numba.typeof(value)
    except Exception:  # numba has no type for it
        return numba.types.pyobject


def is_pythons(value: Any) -> bool:
    return all(map(is_pythons, value)) if isinstance(value, tuple) else not isinstance(value, np.generic | Seen)


def observed_types(tree: ast.FunctionDef, visits: Mapping[int, Visits]) -> tuple[Types, frozenset[int]]:
    """The types that the variables had in Python, and the keys of those that held its own numbers."""
    types, weak, local = Types(), set(), local_names(tree)
    for statement in (node for node in ast.walk(tree) if isinstance(node, ast.stmt)):
        for key, names in ((key_of(statement), uses(statement)), (-key_of(statement), targets(statement))):
            variables = visits[key].variables[-1] if key in visits and visits[key].variables else {}
            for name in (name for name in names if name.id in local):
                reached = name.id in variables
                types[key_of(name)] = observed_type(variables[name.id]) if reached else numba.types.pyobject
                weak |= {key_of(name)} if reached and is_pythons(variables[name.id]) else set()
    return types, frozenset(weak)


def as_entered(function: Function, node: ast.stmt, entry: Mapping[str, Any], own: Collection[str]) -> Function:
    """The function, with the types at a site's `entry` for what one of its statements takes from outside."""
    inner = [part for part in ast.walk(node) if isinstance(part, ast.stmt)]
    updated = [s.target.id for s in inner if isinstance(s, ast.AugAssign) and isinstance(s.target, ast.Name)]
    in_place = Counter(name for name in updated if isinstance(entry.get(name), Seen))
    rebound = Counter(bound_names(node) if isinstance(node, ast.For) else ()) - in_place
    outside = entry.keys() - {*own, *rebound}
    given = {key_of(name): entry[name.id] for statement in inner for name in uses(statement) if name.id in outside}
    weak = function.weak - given.keys() | {key for key, value in given.items() if is_pythons(value)}
    return replace(function, types=function.types | {k: observed_type(v) for k, v in given.items()}, weak=weak)


def holding_both(name: str, a: Held, b: Held) -> Held:
    """Python's own number can share a variable with NumPy's float, which it would become in any arithmetic."""
    if a.kind == b.kind or (a.weak and b.weak):
        return Held(unified([a.kind, b.kind]), a.weak and b.weak)
    for weak, strong in ((a, b), (b, a)):
        if weak.weak and (strong.kind in PARTS or (is_float(strong.kind) and weak.kind not in PARTS)):
            return strong
    first, second = (
        f"{'a Python ' * one.weak}{one.kind.removesuffix('64') if one.weak else one.kind}" for one in (a, b)
    )
    raise Unsupported(f"{name} is {first} in one place and {second} in another; give it one type, or use two names")
