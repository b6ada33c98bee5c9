"""Reads a jitted helper's body in place of a call, so that its loops and branches are scheduled with the nest."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numba

from toolkit.loops.reading.expressions import MIXED, Unsupported, unified
from toolkit.loops.reading.inference import variable_types
from toolkit.loops.reading.scopes import Scope, View
from toolkit.loops.runtime.linking import numba_type
from toolkit.loops.tree import Assign, Expr, Store, Var, cast, walk


def inline(reader: Any, name: str, nodes: Sequence[ast.expr], stores: bool) -> Any:
    """Append the helper's statements to the reader's, and return its result. Only a bare call `stores`."""
    tree, arguments = reader.helpers[name], [reader.kept(reader.value(node)) for node in nodes]
    parameters = [parameter.arg for parameter in tree.args.posonlyargs + tree.args.args]
    if name in reader.calling or len(parameters) != len(arguments):
        raise Unsupported(f"{name} cannot be inlined: it is recursive, or omits arguments")
    given = [
        a.type.copy(ndim=a.indices.count(None), layout="A") if isinstance(a, View) else numba_type(a.kind)
        for a in arguments
    ]
    try:
        seen = variable_types(tree, reader.namespace, given, everywhere=True)
    except numba.NumbaError:
        raise Unsupported(f"{name} cannot be inlined for these arguments") from None
    caller, scope = reader.scope, Scope(tree, seen, prefix=f"{name}_", depth=len(reader.loops))
    reader.scope = scope
    reader.calling.append(name)
    with reader.nested() as body:
        for parameter, argument in zip(parameters, arguments, strict=True):
            if parameter in scope.assignments:
                scope.assignments[parameter] += 1
                reader.assign(ast.Name(parameter), argument)
            else:
                scope.bindings[parameter] = argument
        reader.statements([*tree.body, ast.Return(None)])
    reader.calling.pop()
    reader.scope = caller
    if not stores and any(isinstance(statement, Store) for statement, _ in walk(tuple(body))):
        raise Unsupported(f"{name} cannot be inlined: it both writes to an array and returns a value")
    result = None if stores else results(reader, name, scope)
    reader.out += body
    return result


def results(reader: Any, name: str, scope: Scope) -> Any:
    """Assign what each of a helper's returns gives to the same variables, now that their common type is known."""
    rows = [value if isinstance(value, list) else [value] for _, value in scope.returns]
    if len(set(map(len, rows))) != 1 or not all(isinstance(value, Expr) for row in rows for value in row):
        raise Unsupported(f"{name} cannot be inlined: it does not always return numbers")
    if scope.pruned and len({tuple(value.kind for value in row) for row in rows}) > 1:
        raise Unsupported(f"in {name}, {MIXED}")
    kinds = [unified([value.kind for value in column]) for column in zip(*rows, strict=True)]
    variables = [Var(kind, reader.names.fresh(f"{name}_result")) for kind in kinds]
    for (block, _), row in zip(scope.returns, rows, strict=True):
        block += [Assign(v.name, cast(value, v.kind), reader.line) for v, value in zip(variables, row, strict=True)]
    return variables if isinstance(scope.returns[0][1], list) else variables[0]
