"""Computes the policy's input: the counts that come from numba's typed IR, and need no sizes.

"Hot" loops are the most deeply nested ones. Operations and accesses are counted inside them.
"""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any

from numba import types

from toolkit.compiler.runtime.internals import core
from toolkit.heuristic.policy import COUNTS, State

analysis, ir = core.analysis, core.ir

OPERATIONS = {
    "additions": "add sub iadd isub neg abs fabs",
    "multiplications": "mul imul pow",
    "divisions": "truediv itruediv floordiv ifloordiv mod imod",
    "bit operations": "and_ or_ xor iand ior ixor lshift rshift ilshift irshift invert",
    "comparisons": "lt le gt ge eq ne",
    "minima and maxima": "min max",
    "roots": "sqrt",
    "library calls": "exp log sin cos tan tanh atan2 arctan2 erf log1p expm1 log2 log10 hypot",
}
KINDS = {name: kind for kind, names in OPERATIONS.items() for name in names.split()}
REDUCTIONS = ("sum", "mean", "var", "std", "min", "max", "argmin", "argmax", "norm", "any", "all")
ON_ARRAYS = dict.fromkeys(REDUCTIONS, "array reductions") | dict.fromkeys(("dot", "matmul"), "matrix products")
ON_ARRAYS |= dict.fromkeys(("where", "maximum", "minimum", "absolute", "clip"), "array operators")
DATA = -1  # in `follows`, marks a value that was read from an array or carried from an earlier step


class Counting:
    """Walks numba's IR of one function, and counts its loops, operations and array accesses."""

    def __init__(self, function_ir: Any, typemap: Any) -> None:
        self.blocks, self.types = function_ir.blocks, typemap
        self.graph = analysis.compute_cfg_from_blocks(self.blocks)
        self.loops = self.graph.loops()
        outermost_first = sorted(self.loops.values(), key=lambda loop: -len(loop.body))
        self.around = {label: [loop.header for loop in outermost_first if label in loop.body] for label in self.blocks}
        self.depth = max(map(len, self.around.values()))
        self.statements = [(label, s) for label in self.graph.topo_order() for s in self.blocks[label].body]
        self.values = {s.target.name: s.value for _, s in self.statements if isinstance(s, ir.Assign)}
        self.follows: dict[str, set[int]] = {}  # for each variable, the loops whose steps change it
        self.counts = Counter[str]()
        self.cells: dict[tuple[int, str], set[tuple[bool, Any]]] = {}

    def state(self, fastmath: bool, raises: bool) -> State:
        counts = self.counts
        for label, statement in self.statements:
            self.statement(label, statement)
        for header, loop in self.loops.items():
            self.loop(header, loop)
        for used in self.cells.values():
            counts["recurrences"] += any(writes for writes, _ in used) and len({index for _, index in used}) > 1
        sums = counts["carried floats"] + counts["fixed stores"]
        counts.update({"depth": self.depth, "fastmath": fastmath, "ordered sums": 0 if fastmath else sums})
        counts["raising divisions"] = counts["raising divisions"] if raises else 0
        return tuple(int(counts[name]) for name in COUNTS)

    def origin(self, variable: Any) -> Any:
        """The expression, argument or constant behind a variable."""
        for _ in self.values:
            if not isinstance(variable, ir.Var):
                break
            variable = self.values.get(variable.name)
        return variable

    def spelled(self, variable: Any, depth: int = 3) -> Any:
        """A value that is equal for two indices that are computed alike."""
        value = self.origin(variable)
        if depth and getattr(value, "op", "") in ("binop", "build_tuple"):
            return value.op == "binop" and value.fn, *(self.spelled(part, depth - 1) for part in value.list_vars())
        return value.value if isinstance(value, ir.Const) and isinstance(value.value, int) else id(value)

    def followed(self, *variables: Any) -> set[int]:
        return set().union(*(self.follows.get(variable.name, ()) for variable in variables))

    def loop(self, header: int, loop: Any) -> None:
        counts, hot = self.counts, len(self.around[header]) == self.depth
        steps = list(self.blocks[header].find_exprs("iternext"))
        bounds = self.followed(*(step.value for step in steps))
        counts.update({"loops": 1, "hot loops": hot})
        targets = [target for label in loop.body - {header} for target, _ in self.graph.successors(label)]
        counts["early exits"] += sum(target not in loop.body for target in targets)
        counts["while loops"] += not steps
        counts["bounds from data"] += DATA in bounds or not steps
        counts["triangular loops"] += bool(bounds) and DATA not in bounds

    def statement(self, label: int, statement: Any) -> None:
        counts, around = self.counts, self.around[label]
        hot = len(around) == self.depth > 0
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            counts["array stores"] += isinstance(self.types[statement.value.name], types.Array)
            self.access(statement.target, getattr(statement, "index_var", statement.index), around, writes=True)
        counts["branches"] += hot and isinstance(statement, ir.Branch) and label != around[-1]
        if not isinstance(statement, ir.Assign):
            return
        name, value, kind = statement.target.name, statement.value, self.types.get(statement.target.name)
        op = value.op if isinstance(value, ir.Expr) else ""
        inputs = value.list_vars() if op else ([value] if isinstance(value, ir.Var) else [])
        follows = self.follows[name] = self.followed(*(v for v in inputs if isinstance(v, ir.Var)))
        if op == "iternext" and around:
            self.follows[name] = {around[-1]}
            if isinstance(self.types[value.value.name], types.ArrayIterator):
                counts["contiguous loads"] += hot
                self.follows[name].add(DATA)
        elif op == "phi" and label in self.loops and isinstance(kind, types.Number):
            follows |= {label, DATA}
            counts["carried integers" if isinstance(kind, types.Integer) else "carried floats"] += hot
            counts["carried by outer loops"] += not hot
        elif op in ("getitem", "static_getitem") and isinstance(self.types[value.value.name], types.Array):
            if not isinstance(kind, types.Array):
                self.access(value.value, value.index if op == "getitem" else value.index_var, around, writes=False)
                follows.add(DATA)
            counts["array slices"] += isinstance(kind, types.Array)
        elif op == "getattr" and value.attr in ("shape", "size"):
            follows.clear()
        elif op in ("binop", "inplace_binop", "unary", "call"):
            self.operation(value, kind, follows, around)

    def operation(self, value: Any, kind: Any, follows: set[int], around: list[int]) -> None:
        counts, hot = self.counts, len(around) == self.depth > 0
        called = self.types[value.func.name] if value.op == "call" else None
        function = getattr(called, "typing_key", None) if value.op == "call" else value.fn
        what = KINDS.get(getattr(function, "__name__", ""))
        given = (kind, getattr(called, "this", None), *(self.types[v.name] for v in value.list_vars()))
        if function is len:
            follows.clear()
        elif axes := [t.ndim for t in given if isinstance(t, types.Array)]:
            counts["array operations in loops"] += bool(around)
            counts["array axes"] = max(counts["array axes"], *axes)
            name = str(getattr(function, "__name__", function)).rpartition(".")[2]
            if sort := ON_ARRAYS.get(name, "array operators" if what else None):
                counts[sort] += 1
            counts["array functions"] += what in ("roots", "library calls")
        elif isinstance(called, types.Dispatcher):
            counts["helper calls"] += bool(around)
        elif function is range:
            counts["constant loops"] += all(isinstance(self.origin(bound), ir.Const) for bound in value.args)
        elif what and around:
            constant = "binop" in value.op and isinstance(self.origin(value.rhs), ir.Const)
            counts["raising divisions"] += what == "divisions" and not constant
            on_data = DATA in follows or isinstance(kind, types.Float) or function in (operator.mod, operator.floordiv)
            counts["operations around" if not hot else what if on_data else "index operations"] += 1
            counts["float64 operations"] += hot and kind == types.float64
            counts["integer operations"] += hot and on_data and isinstance(kind, types.Integer)

    def access(self, array: Any, index: Any, around: list[int], writes: bool) -> None:
        counts, kind = self.counts, self.types[array.name]
        if not around or not isinstance(kind, types.Array):
            return
        if len(around) < self.depth:
            counts["accesses around"] += 1
            return
        made = self.origin(index)
        parts = (
            made.items if getattr(made, "op", "") == "build_tuple" else ([index] if isinstance(index, ir.Var) else [])
        )
        axes = [self.followed(array), *map(self.followed, parts[:: -1 if kind.layout == "F" else 1])]
        unit, others = (axes[-1], axes[:-1]) if kind.layout != "A" else (set(), axes)
        strided, (*outer, inner) = set().union(*others), around
        moving = unit | strided
        kinds = {"fixed": inner not in moving, "indexed": DATA in moving, "strided": inner in strided}
        pattern = next((name for name, holds in kinds.items() if holds), "contiguous")
        counts[f"{pattern} {'stores' if writes else 'loads'}"] += 1
        counts["contiguous in an outer loop"] += any(loop in unit - strided for loop in outer)
        counts["reused by an outer loop"] += inner in moving and any(loop not in moving for loop in outer)
        counts["of unknown layout"] += kind.layout == "A"
        bits = getattr(kind.dtype, "bitwidth", 8)
        counts["of 1 or 2 bytes" if bits < 32 else "of 4 bytes" if bits == 32 else "of 8 bytes"] += 1
        self.cells.setdefault((inner, str(self.spelled(array))), set()).add((writes, self.spelled(index)))


def read_state(function_ir: Any, typemap: Any, flags: Any) -> State:
    """The counts of a function that has been typed and is still in SSA form."""
    return Counting(function_ir, typemap).state(bool(flags.fastmath), flags.error_model == "python")
