"""Reads a jitted helper's body in place of a call, so that its loops and branches are scheduled with the caller's."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numba
from numba import types

from toolkit.loops.reading.capture import outside_values
from toolkit.loops.reading.definitions import NoSource, definition
from toolkit.loops.reading.expressions import NOT_OUTSIDE
from toolkit.loops.reading.inference import keyed, variable_types
from toolkit.loops.reading.liveness import Liveness
from toolkit.loops.reading.operations import mapped
from toolkit.loops.reading.preparing import bound_arguments
from toolkit.loops.reading.scalars import MIXED, Unsupported, kind_of, overload, unified
from toolkit.loops.reading.scopes import Flags, Function, Scope
from toolkit.loops.reading.values import Array, Scalar, converted, flattened
from toolkit.loops.runtime import internals
from toolkit.loops.runtime.linking import numba_type
from toolkit.loops.tree import Affine, Assign, Var, assigned, cast, declared, exposed, written

if TYPE_CHECKING:
    from toolkit.loops.reading.statements import StatementReader

NO_FASTMATH = "it has a signature and no fastmath"


@dataclass(frozen=True)
class Helper:
    name: str
    tree: ast.FunctionDef
    namespace: Mapping[str, Any] = field(compare=False)
    compiled: Any  # a dispatcher, a `vectorize` function, or a plain function
    helpers: Mapping[str, ast.FunctionDef] = field(default_factory=dict, compare=False)


def inline(reader: StatementReader, node: ast.Call, stores: bool) -> Any:
    """Append the helper's statements to the reader's, and return its result. Only a bare call `stores`."""
    helper = helper_called(reader, node.func)
    if helper is None:
        return NOT_OUTSIDE
    nodes = bound_arguments(helper.tree, node)
    if helper.name in reader.calling or nodes is None or reader.rules.numpy:
        raise Unsupported(f"{helper.name} cannot be inlined: it is recursive, or has other rules than its caller")
    parameters = [parameter.arg for parameter in helper.tree.args.posonlyargs + helper.tree.args.args]

    def passed(argument: ast.expr) -> Any:
        value = reader.value(argument)
        return value if isinstance(value, Array) and value.base else reader.kept(value)  # a selection needs no copy

    values = {name: passed(argument) for name, argument in nodes.items()}
    arguments = [values[name] for name in parameters]
    if not hasattr(helper.compiled, "ufunc"):
        return read_helper(reader, helper, arguments, stores)
    chosen = overload(helper.compiled, *map(type_of, arguments))
    if not isinstance(chosen.return_type, types.Array):
        return read_helper(reader, helper, arguments, False)
    kind = kind_of(chosen.return_type.dtype)
    return mapped(reader, kind, arguments, lambda cells: read_helper(reader, helper, reader.kept(cells), False))


def helper_called(reader: StatementReader, node: ast.expr) -> Helper | None:
    function, value = reader.scope.function, reader.outside(node)
    if not isinstance(node, ast.Name):
        return None
    if value is not NOT_OUTSIDE and node.id in function.helpers:
        return Helper(node.id, function.helpers[node.id], function.namespace, value, function.helpers)
    if isinstance(seen := reader.scope.type_of(node), types.Dispatcher):
        value = seen.dispatcher
        known = [name for name in function.helpers if function.namespace[name] is value]
        if known:
            return Helper(known[0], function.helpers[known[0]], function.namespace, value, function.helpers)
    elif not (hasattr(value, "ufunc") and hasattr(value, "__wrapped__")):
        if numba.extending.is_jitted(value):
            raise Unsupported(f"{node.id} cannot be inlined, as its options are stricter than its caller's")
        return None
    plain = getattr(value, "py_func", None) or value.__wrapped__
    namespace, options = outside_values(plain), getattr(value, "targetoptions", {})
    with contextlib.suppress(NoSource):
        fixed = all(isinstance(v, ModuleType) and v.__name__ in ("math", "cmath", "numpy") for v in namespace.values())
        if fixed and not options.get("boundscheck") and not plain.__defaults__:
            return Helper(plain.__name__, definition(plain)[0], namespace, value)
    raise Unsupported(f"{node.id} cannot be inlined, as it uses globals of its own that may have changed")


def type_of(value: Any) -> Any:
    if isinstance(value, Array):
        return types.Array(numba_type(value.kind), value.ndim, value.layout)
    if isinstance(value, list):
        return types.Tuple.from_types(list(map(type_of, value)))
    if isinstance(value, types.Type):
        return value
    if isinstance(value, str):
        raise Unsupported("a helper that takes a string cannot be inlined")
    return numba_type(value.kind) if isinstance(value, Scalar) else numba.typeof(value)


@functools.lru_cache(maxsize=256)
def typed(helper: Helper, given: tuple[Any, ...]) -> tuple[ast.FunctionDef, Function]:
    tree, forced = keyed(helper.tree), getattr(helper.compiled, "locals", {})
    try:
        seen = variable_types(tree, {}, helper.namespace, given, locals=forced)
    except Exception:
        raise Unsupported(f"{helper.name} cannot be inlined for these arguments") from None
    return tree, Function(seen, Liveness(tree), helper.namespace, helper.helpers, forced)


def read_helper(reader: StatementReader, helper: Helper, arguments: Sequence[Any], stores: bool) -> Any:
    given, returns, rules = tuple(map(type_of, arguments)), None, reader.rules
    if any(isinstance(argument, Array) and argument.mask for argument in arguments):
        raise Unsupported(f"{helper.name} is given cells that a mask selects")
    signed = numba.extending.is_jitted(helper.compiled) and internals.declared(helper.compiled)
    if signed or hasattr(helper.compiled, "ufunc"):
        chosen = overload(helper.compiled, *given)
        given, returns = tuple(chosen.args), chosen.return_type
        arguments = [
            reader.kept(converted(a, kind_of(t))) if isinstance(a, Scalar) else a
            for a, t in zip(arguments, given, strict=True)
        ]
    if signed:  # it was compiled on its own, so it has none of its caller's options
        options = helper.compiled.targetoptions
        if "nnan" in rules.flags and not options.get("fastmath"):
            raise Unsupported(f"{helper.name} cannot be inlined, as {NO_FASTMATH}")
        reader.rules = replace(rules, checks=options.get("error_model", "python") == "python")
    tree, function = typed(helper, given)
    caller, scope = reader.scope, Scope(tree, function, prefix=f"{helper.name}_")
    reader.scope, reader.calling = scope, (*reader.calling, helper.name)
    with reader.block() as body:
        scope.flags.append(Flags(None, reader.flag("active")))
        for parameter, argument in zip(tree.args.posonlyargs + tree.args.args, arguments, strict=True):
            if isinstance(argument, Scalar) and parameter.arg in {*scope.assignments, *function.locals}:
                scope.assignments[parameter.arg] += 2
                reader.assign(ast.Name(parameter.arg), argument)
            else:
                scope.bindings[parameter.arg] = argument
        reader.statements([*tree.body, ast.Return(None)])
    reader.scope, reader.calling, reader.rules = caller, reader.calling[:-1], rules
    if not stores and written(tuple(body)) - declared(tuple(body)).keys():
        raise Unsupported(f"{helper.name} cannot be inlined: it both writes to an array and returns a value")
    result = None if stores else results(reader, helper.name, scope, body, returns)
    # A flag can hide that a variable is always assigned before it is read.
    early = exposed((*body, *(Assign("", part, 0) for part in flattened(result) if isinstance(part, Var))))
    own = [
        v
        for v in flattened([*scope.variables.values(), result])
        if isinstance(v, Var) and v.name in assigned(tuple(body))
    ]
    reader.out += [Assign(v.name, cast(Affine(), v.kind), reader.line) for v in own if v.name in early]
    reader.out += body
    return result


def results(reader: StatementReader, name: str, scope: Scope, body: list[Any], returns: Any) -> Any:
    """Assign what each of a helper's returns gives to the same variables, now that their common type is known."""
    rows = [value if isinstance(value, list) else [value] for _, value in scope.returns]
    if len(rows) == 1 and scope.returns[0][0] is body and any(isinstance(value, Array) for value in rows[0]):
        with reader.block() as last:
            value = reader.kept(scope.returns[0][1])
        body += last
        return value
    if len(set(map(len, rows))) != 1 or not all(isinstance(value, Scalar) for row in rows for value in row):
        raise Unsupported(f"{name} cannot be inlined: it does not always return numbers")
    if scope.pruned and len({tuple(value.kind for value in row) for row in rows}) > 1:
        raise Unsupported(f"in {name}, {MIXED}")
    kinds = [unified([value.kind for value in column]) for column in zip(*rows, strict=True)]
    kinds = (
        kinds if returns is None else list(map(kind_of, returns if isinstance(returns, types.BaseTuple) else [returns]))
    )
    variables = [reader.variable(f"{name}_result", kind) for kind in kinds]
    for (block, _), row in zip(scope.returns, rows, strict=True):
        with reader.block() as last:
            for variable, value in zip(variables, row, strict=True):
                reader.put(variable, value)
        block += last
    return variables if isinstance(scope.returns[0][1], list) else variables[0]
