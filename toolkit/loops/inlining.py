"""Reads a jitted helper's body in place of a call, so that its loops and branches are scheduled with the nest."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numba

from toolkit.loops.expressions import Unsupported, numba_type, unified
from toolkit.loops.inference import variable_types
from toolkit.loops.scopes import Scope, View
from toolkit.loops.tree import Assign, Expr, Var, cast


def inline(reader: Any, name: str, nodes: Sequence[ast.expr], stores: bool) -> Any:
    """Append the helper's statements to the reader's, and return its result. Only a bare call `stores`."""
    tree, arguments = reader.helpers[name], [reader.kept(reader.value(node)) for node in nodes]
    parameters = [parameter.arg for parameter in tree.args.posonlyargs + tree.args.args]
    writes = any(isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store) for n in ast.walk(tree))
    if name in reader.calling or len(parameters) != len(arguments) or (writes and not stores):
        raise Unsupported(f"{name} cannot be inlined: it is recursive, omits arguments, or both writes and returns")
    given = [
        a.type.copy(ndim=a.indices.count(None), layout="A") if isinstance(a, View) else numba_type(a.kind)
        for a in arguments
    ]
    try:
        seen = variable_types(tree, reader.namespace, given, everywhere=True)
    except numba.core.errors.NumbaError:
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
    result = None if stores else results(reader, name, scope)
    reader.out += body
    return result


def results(reader: Any, name: str, scope: Scope) -> Any:
    """Assign what each of a helper's returns gives to the same variables, now that their common type is known."""
    rows = [value if isinstance(value, list) else [value] for _, value in scope.returns]
    if len(set(map(len, rows))) != 1 or not all(isinstance(value, Expr) for row in rows for value in row):
        raise Unsupported(f"{name} cannot be inlined: it does not always return numbers")
    kinds = [unified([value.kind for value in column]) for column in zip(*rows, strict=True)]
    variables = [Var(kind, reader.names.fresh(f"{name}_result")) for kind in kinds]
    for (block, _), row in zip(scope.returns, rows, strict=True):
        block += [Assign(v.name, cast(value, v.kind), reader.line) for v, value in zip(variables, row, strict=True)]
    return variables if isinstance(scope.returns[0][1], list) else variables[0]
