"""Makes lowered nests callable from numba, and picks the scheduled function only for the types it was made for."""

from __future__ import annotations

import ast
import hashlib
import inspect
import operator
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from toolkit.loops.runtime.internals import core, declare, library_of, pipeline_of, supported, swapping
from toolkit.loops.runtime.lowering import Lowering, parameters_of, results_of, signature_of
from toolkit.loops.runtime.values import BYTE, KINDS


def compile_nest(tree: ast.FunctionDef, flags: Sequence[str], linked: bool = False) -> tuple[Any, str]:
    """Compile a nest for this CPU. Returns the code library and the function's symbol."""
    symbol = "nest_" + hashlib.sha256(repr((ast.dump(tree), flags)).encode()).hexdigest()[:24]
    return library_of(symbol, lambda module: Lowering(module, symbol, tree, flags), linked), symbol


def numba_type(kind: str) -> Any:
    return getattr(types, kind.replace("bool", "boolean"))


def caller(tree: ast.FunctionDef, locate: Callable[[Any, Any], Any]) -> Any:
    """An intrinsic with the nest's parameters, which calls the function that `locate(context, builder)` gives."""
    parameters, results = parameters_of(tree), results_of(tree)

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        arguments, cgutils = [], core.cgutils
        for (_, _, axes), given, value in zip(parameters, signature.args, values, strict=True):
            if axes:
                array = context.make_array(given)(context, builder, value)
                arguments.append(builder.bitcast(array.data, BYTE.as_pointer()))
                arguments += [
                    *cgutils.unpack_tuple(builder, array.shape),
                    *cgutils.unpack_tuple(builder, array.strides),
                ]
            else:
                arguments.append(value)
        slots = [cgutils.alloca_once(builder, KINDS[kind]) for kind in results]
        succeeded = builder.call(locate(context, builder), arguments + slots)
        with builder.if_then(builder.not_(succeeded), likely=False):
            context.call_conv.return_user_exc(builder, MemoryError, ("no memory for a schedule's buffer",))
        loaded = [builder.load(slot) for slot in slots]
        if len(loaded) > 1:
            return context.make_tuple(builder, signature.return_type, loaded)
        return loaded[0] if loaded else context.get_dummy_value()

    def nest(typing: Any, *given: Any) -> tuple[Any, Any]:
        kinds = [numba_type(kind) for kind in results] or [types.none]
        wanted = [seen if axes else numba_type(kind) for (_, kind, axes), seen in zip(parameters, given, strict=True)]
        return (types.Tuple(kinds) if len(kinds) > 1 else kinds[0])(*wanted), generate

    names = ["typing", *(f"argument_{number}" for number in range(len(parameters)))]
    vars(nest)["__signature__"] = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    )
    return intrinsic(nest)


def lowered(*flags: str) -> Callable[[Any], Any]:
    """Decorates a scheduled nest. `flags` are the liberties that it may take with floats."""

    def decorate(function: Any) -> Any:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        assert isinstance(tree, ast.FunctionDef)

        def locate(context: Any, builder: Any) -> Any:
            library, symbol = compile_nest(tree, flags, linked=True)
            context.active_code_library.add_linking_library(library)
            return builder.module.globals.get(symbol) or ir.Function(builder.module, signature_of(tree), symbol)

        return caller(tree, locate)

    return decorate


@intrinsic
def running_sum(typing: Any, total: Any, term: Any) -> Any:
    """`total + term`, for a sum whose terms LLVM may add in any order."""
    common = typing.resolve_function_type(operator.add, (total, term), {}).return_type
    return common(common, common), lambda context, builder, signature, values: builder.fadd(*values, flags=["reassoc"])


def type_names(argument_types: Sequence[Any]) -> tuple[str, ...]:
    """Argument types as text, without the differences that no schedule depends on."""

    def name(given: Any) -> str:
        if isinstance(given, types.Omitted):
            return name(numba.typeof(given.value))
        if isinstance(given, types.Array):
            axes = [":"] * given.ndim
            if given.layout != "A" and axes:
                axes[-1 if given.layout == "C" else 0] = "::1"
            return f"{given.dtype}[{', '.join(axes)}]"
        if isinstance(given, types.Dispatcher):
            return f"{given.dispatcher.py_func.__module__}.{given.dispatcher.py_func.__qualname__}"
        return re.sub(r"#[0-9a-f]+(?=<)", "", str(types.unliteral(given)))  # a jitclass's name holds its address

    return tuple(map(name, argument_types))


def dispatching(
    written: Any, tuned: Mapping[tuple[str, ...], Any], signatures: Sequence[Any] = (), **options: Any
) -> Any:
    """A numba function that is `written`, except for the argument types in `tuned`.

    For each of those it has another numba function, or a Python function with the pipeline that compiles it.
    """

    def choose(argument_types: Sequence[Any]) -> Any:
        chosen = tuned.get(type_names(argument_types))
        return chosen if isinstance(chosen, tuple | None) else (chosen.py_func, pipeline_of(chosen))

    if not supported():
        return numba.njit(list(signatures) or None, **options)(written)
    function = numba.njit(written, **({"pipeline_class": swapping(choose)} if tuned else {}), **options)
    vars(function)["__reduce_ex__"] = lambda protocol: written.__qualname__  # by name, or the schedule would be lost
    written.__globals__.get("__prepare__", id)(function)  # Looplab's loader has its say before anything is compiled
    declare(function, signatures)
    return function
