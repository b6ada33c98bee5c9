"""Makes lowered nests callable from numba, and picks the scheduled function only for the types it was made for."""

from __future__ import annotations

import ast
import hashlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import binding
from numba.core import cgutils, compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from toolkit.loops.runtime.lowering import Lowering, parameters_of, results_of, signature_of
from toolkit.loops.runtime.values import KINDS


@global_compiler_lock
def compile_nest(tree: ast.FunctionDef, flags: Sequence[str], linked: bool = False) -> tuple[Any, str]:
    """Compile a nest for this CPU. Returns the code library and the function's symbol."""
    symbol = "nest_" + hashlib.sha256(repr((ast.dump(tree), flags)).encode()).hexdigest()[:24]
    codegen = cpu_target.target_context.codegen()
    library = codegen.create_library(symbol)

    def optimise() -> None:
        builder = binding.create_pass_builder(codegen._tm, binding.create_pipeline_tuning_options(speed_level=2))
        builder.getModulePassManager().run(library._final_module, builder)

    # numba optimises three times over, for the sake of reference counts that a nest does not have.
    library._optimize_functions, library._optimize_final_module = lambda module: None, optimise
    if linked:  # the library that it joins makes the machine code
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
    module = library.create_ir_module(symbol)
    Lowering(module, symbol, tree, flags)
    library.add_ir_module(module)
    library.finalize()
    return library, symbol


def numba_type(kind: str) -> Any:
    return getattr(types, kind.replace("bool", "boolean"))


def caller(tree: ast.FunctionDef, locate: Callable[[Any, Any], Any]) -> Any:
    """An intrinsic with the nest's parameters, which calls the function that `locate(context, builder)` gives."""
    parameters, results = parameters_of(tree), results_of(tree)

    def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        arguments = []
        for (_, _, axes), given, value in zip(parameters, signature.args, values, strict=True):
            if axes:
                array = context.make_array(given)(context, builder, value)
                arguments.append(builder.bitcast(array.data, cgutils.voidptr_t))
                arguments += [
                    *cgutils.unpack_tuple(builder, array.shape),
                    *cgutils.unpack_tuple(builder, array.strides),
                ]
            else:
                arguments.append(value)
        slots = [cgutils.alloca_once(builder, KINDS[kind]) for kind in results]
        succeeded = builder.call(locate(context, builder), arguments + slots)
        with cgutils.if_unlikely(builder, builder.not_(succeeded)):
            context.call_conv.return_user_exc(builder, MemoryError, ("no memory for a packed operand",))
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
    """Decorates a scheduled nest. `flags` are the liberties that LLVM may take with floats."""

    def decorate(function: Any) -> Any:
        tree = ast.parse(inspect.getsource(function)).body[0]
        assert isinstance(tree, ast.FunctionDef)

        def locate(context: Any, builder: Any) -> Any:
            library, symbol = compile_nest(tree, flags, linked=True)
            context.active_code_library.add_linking_library(library)
            return cgutils.get_or_insert_function(builder.module, signature_of(tree), symbol)

        return caller(tree, locate)

    return decorate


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
        return str(types.unliteral(given))

    return tuple(map(name, argument_types))


def swapping(choose: Callable[[Sequence[Any]], Any], base: Any = compiler.Compiler) -> Any:
    """A numba pipeline that compiles `choose(argument types)`, a function and a pipeline, in place of the function."""

    class Swapping(compiler.Compiler):
        def compile_extra(self, function: Any) -> Any:
            state = self.state
            chosen, pipeline = choose(state.args) or (function, base)
            context = (state.typingctx, state.targetctx, state.library, state.args, state.return_type)
            return (pipeline or base)(*context, state.flags, state.locals).compile_extra(chosen)

    return Swapping


def dispatching(written: Any, scheduled: Any, tuned: Sequence[str], pipeline: Any = None, **options: Any) -> Any:
    """A numba function that is `scheduled` for arguments of the `tuned` types, and `written` for all others."""

    def choose(argument_types: Sequence[Any]) -> Any:
        return (scheduled, pipeline) if type_names(argument_types) == tuple(tuned) else None

    return numba.njit(written, pipeline_class=swapping(choose), **options)
