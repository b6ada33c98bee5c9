"""`@kernel`: a function that can be tuned, and that runs the best schedule known when it is called."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import types as python_types
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numba
import numpy as np

from toolkit.core.errors import LooplabError
from toolkit.core.space import Space
from toolkit.loops.loading import HELD, digest, folded, load_function
from toolkit.loops.reading.capture import IGNORED_OPTIONS, Source, capture, jit_options, outside_values
from toolkit.loops.reading.definitions import NoSource, definition
from toolkit.loops.reading.frozen import with_values
from toolkit.loops.runtime import internals
from toolkit.loops.runtime.linking import type_names
from toolkit.loops.target import Target
from toolkit.tuning.callers import called_by, outdate_callers
from toolkit.tuning.serving import Server
from toolkit.tuning.status import Status, status
from toolkit.tuning.winners import FORMAT, Winner, described, origin

if TYPE_CHECKING:  # the compiler is imported where it is used, so that a stored winner starts without it
    from toolkit.loops.program import Program
    from toolkit.measuring.live import KernelTask

KERNELS: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()  # all of this process, by token
WATCHES: list[Callable[..., Any]] = []  # while a block is watched, the last of these makes each call
UNPICKLED: list[Kernel] = []  # kept, so that each job of a process pool does not compile its kernel again


class Kernel:
    """A tunable function. Call it like the original, from Python or from `njit` code."""

    def __init__(
        self,
        function: Any,
        exact: bool,
        knobs: Mapping[str, Iterable[Any]],
        where: Any,
        options: Mapping[str, Any],
        signatures: Sequence[Any] = (),
    ) -> None:
        jitted = numba.extending.is_jitted(function)
        inherited = jit_options(function) if jitted or isinstance(function, Kernel) else {}
        self.py_func: Any = getattr(function, "py_func", function)
        if not inspect.isfunction(self.py_func):
            raise LooplabError(
                f"A kernel must be a function written with `def`, or numba's njit of one; {function!r:.60} is not. For "
                "a vectorize or guvectorize function, write its loop in a function of arrays and make that the kernel."
            )
        functools.update_wrapper(self, self.py_func, updated=())
        self._cache = options.get("cache", jitted and function.stats.cache_path is not None)
        options = {
            "error_model": "numpy",
            **inherited,
            **{k: v for k, v in options.items() if k not in IGNORED_OPTIONS},
        }
        if unknown := [name for name in options if not internals.is_option(name)]:
            raise LooplabError(
                f"{unknown[0]} is no option of a kernel. It takes exact, knobs, where and those of njit."
            )
        if exact and options.get("fastmath"):
            raise LooplabError("exact=True keeps every float as written, and fastmath lets them change. Choose one.")
        self.targetoptions, self.locals = options, options.get("locals", {})
        held_to = internals.declared(function) if jitted else getattr(function, "declared_signatures", ())
        self.declared_signatures = list(signatures or held_to)
        self.exact, self.where = exact, where
        if conditional := list((own := Space(knobs, where)).conditions):
            raise LooplabError(f"A kernel's knob {conditional[0]!r} cannot have a condition. Use where= instead.")
        self.knobs = self._own_knobs(own.knobs)
        self._definition: Any  # taken now, as a notebook's cell may change
        try:
            self._definition = definition(self.py_func)
        except NoSource as error:
            self._definition = error
        self._sources: dict[tuple[str, ...] | None, Source] = {}
        self._unstored: list[Winner] = []
        self._token = uuid.uuid4().hex
        KERNELS[self._token] = self
        # numba freezes the globals when it compiles: at once where there are signatures, or perhaps already.
        frozen = outside_values(self.py_func) if self.declared_signatures else {}
        frozen |= internals.frozen_values(function) if jitted else {}
        self._frozen = {name: value for name, value in frozen.items() if name != self.py_func.__name__} or None
        if self.declared_signatures:
            with contextlib.suppress(LooplabError):
                self.source(None)

    def _own_knobs(self, knobs: Mapping[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
        """Each knob's values, with the parameter's default first: that is the function as written."""
        signature, ordered = inspect.signature(self.py_func, follow_wrapped=False), {}
        for name, values in knobs.items():
            parameter = signature.parameters.get(name)
            if parameter is None or parameter.kind is not parameter.KEYWORD_ONLY:
                raise LooplabError(f"The knob {name!r} must be a keyword-only parameter: def f(..., *, {name}=...).")
            ordered[name] = (values[0] if parameter.default is parameter.empty else parameter.default, *values)
        self._signature = signature.replace(
            parameters=[p for p in signature.parameters.values() if p.name not in knobs]
        )
        self.parameters = list(self._signature.parameters)
        return ordered

    def source(self, types: tuple[str, ...] | None) -> Source:
        """The function with its globals as they were at its first use with these types, as numba freezes them."""
        types = None if self.declared_signatures or None in self._sources else types
        if types not in self._sources:
            self._sources[types] = self._captured()
        return self._sources[types]

    def present_source(self, types: tuple[str, ...] | None = None) -> Source:
        """The source as it was frozen, if it was. Asking for it freezes nothing."""
        return self._sources.get(types) or next(iter(self._sources.values()), None) or self._captured()

    def _captured(self) -> Source:
        if isinstance(self._definition, NoSource):
            raise self._definition
        function = self.py_func if self._frozen is None else with_values(self.py_func, self._frozen)
        tree, lines = self._definition
        return capture(function, tree, lines, self.targetoptions, self.declared_signatures)

    @property
    def address(self) -> str:
        """`module:function`, where a script is named as it would be imported."""
        scope, module = self.py_func.__globals__, self.py_func.__module__
        if module in ("__main__", "__mp_main__") and "__file__" in scope:
            module = scope["__spec__"].name if scope.get("__spec__") else Path(scope["__file__"]).stem
        return f"{module}:{self.py_func.__qualname__}"

    def frozen_values(self) -> dict[str, Any]:
        return next((source.values for source in self._sources.values()), None) or outside_values(self.py_func)

    def option_text(self, source: Source) -> str:
        return f"{source.options}, exact={self.exact}"

    def bound(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """The value of each parameter, in order."""
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            name = self.py_func.__name__
            raise LooplabError(f"These arguments do not fit {name}{self._signature}: {error}.") from None
        bound.apply_defaults()
        return [*bound.args, *bound.kwargs.values()]

    def types_of(self, values: Sequence[Any]) -> Sequence[Any]:
        """The types that numba compiles for: those of the values, or of the signature that they fit best."""
        try:
            types = [numba.typeof(value) for value in folded(self.py_func, values)]
        except (ValueError, numba.NumbaError) as error:
            raise LooplabError(
                f"numba cannot take one of the arguments: {error}. Pass NumPy arrays and numbers."
            ) from None
        if not self.declared_signatures:
            return types
        offered = [numba.types.none(*internals.parsed_signature(given)[0]) for given in self.declared_signatures]
        if best := internals.typing_context().resolve_overload(self.py_func, offered, types, {}):
            return best.args
        raise LooplabError(
            f"No signature of {self.py_func.__name__} takes ({', '.join(type_names(types))}). Pass what they name."
        )

    def program(self, types: Sequence[Any], examples: Sequence[Any]) -> Program:
        from toolkit.loops.program import Program

        source = self.server.with_winners(self.source(type_names(types)))
        return Program(source, types, self.targetoptions, exact=self.exact, arguments=examples, knobs=self.knobs)

    def task(self, *arguments: Any, **keywords: Any) -> KernelTask:
        """A task for these arguments, which are copied and never changed."""
        from toolkit.loops.analysis.pranges import races
        from toolkit.measuring.arguments import Arguments, Snapshot
        from toolkit.measuring.live import KernelTask
        from toolkit.measuring.machine import worker_count
        from toolkit.measuring.pool import warm

        if fault := internals.changed() or (numba.config.DISABLE_JIT and "NUMBA_DISABLE_JIT is set. Unset it."):
            raise LooplabError(f"Nothing can be tuned, because {fault}")
        parallel = self.targetoptions.get("parallel")
        warm(threads := numba.config.NUMBA_NUM_THREADS if parallel else 1)
        values = self.bound(arguments, keywords)
        types = self.types_of(values)
        worker_count(sum(getattr(value, "nbytes", 0) for value in values))
        snapshot = Snapshot(values)
        program = self.program(types, folded(self.py_func, Arguments(snapshot).values))
        for race in races(program) if parallel else ():
            warnings.warn(race, stacklevel=2)
        shapes = [list(value.shape) for value in values if isinstance(value, np.ndarray)]
        task = KernelTask(self, program, snapshot, shapes, threads)
        task.described = described(self.parameters, folded(self.py_func, values), bool(program.refused))
        return task

    def status(self, *arguments: Any, **keywords: Any) -> Status:
        """What this call would run. `.tuned` is true only if scheduled code runs, and it prints as a sentence."""
        return status(self, self.bound(arguments, keywords))

    def key(self, types: Sequence[str], target: Target) -> str:
        """Equal for the runs of one function, for one argument types, on one kind of CPU."""
        source = self.source(tuple(types))
        return digest(repr((source.meaning, self.option_text(source), self.knobs, tuple(types), str(target))))

    def winner_fields(self, task: KernelTask, config: Mapping[str, Any]) -> dict[str, Any]:
        source = task.program.source
        fields = {"format": FORMAT, "meaning": source.meaning, "origin": origin(source), "arguments": task.described}
        return fields | {"config": dict(config), "task": task.identity() | {"source": ""}}

    def learn(self, key: str, result: dict[str, Any], module: str) -> None:
        """Take a run's winner into account, whether or not the store could keep it."""
        self._unstored.insert(0, Winner(result.get("name", "unstored"), result["task"], result, module))
        self.renew()

    def renew(self) -> None:
        """Have this kernel and its callers take up a new winner."""
        for kernel in list(KERNELS.values()):
            if kernel is self or any(self in source.kernels.values() for source in kernel._sources.values()):
                kernel.forget()
        outdate_callers(self)

    def forget(self) -> None:
        """Look for the best schedule again at the next call."""
        vars(self).pop("server", None)

    @functools.cached_property
    def server(self) -> Server:
        return Server(self, self._unstored)

    @functools.cached_property
    def as_written(self) -> Any:
        """The function as plain numba compiles it, with the user's own options."""
        from toolkit.loops.writing.module import as_written

        source = next(iter(self._sources.values()), None) or self.source(())
        return load_function(as_written(source, self.knobs, source.options), source.name)

    def plain_dispatcher(self) -> Any:
        """numba's own dispatcher, with nothing compiled yet."""
        function = self.py_func  # numba's cache would not notice a new winner of a kernel that this one calls
        cache = self._cache and not any(
            isinstance(value, Kernel) and value is not self for value in called_by(function)
        )
        if function.__code__.co_kwonlyargcount:  # numba's support of these is partial
            from toolkit.loops.writing.module import as_written

            source = self.server.with_winners(self.source(None))
            written = load_function(as_written(source, self.knobs, source.options, declared=False), source.name)
            function, cache = getattr(written, "py_func", written), False
        elif self._frozen is not None:
            function = with_values(function, self._frozen)
        if internals.changed() and self.declared_signatures:
            return numba.njit(self.declared_signatures, **self.targetoptions)(function)
        made = numba.njit(function, cache=cache, **self.targetoptions)
        if made is not function:
            made.kernel = self
        return made

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords and not self.knobs.keys().isdisjoint(keywords):
            raise LooplabError("The tuner chooses a knob's value. To fix one, tune task.restrict(knob=value).")
        if WATCHES:
            return WATCHES[-1](self, arguments, keywords)
        try:
            return self.server.call(*arguments, **keywords)
        except numba.NumbaError as error:
            function = self.server.instead(self.bound(arguments, keywords), error)
        return function(*arguments, **keywords)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else python_types.MethodType(self, instance)

    @property
    def _numba_type_(self) -> Any:
        return self.server.dispatcher(None)._numba_type_

    @property
    def signatures(self) -> list[Any]:
        """The argument types that have been compiled."""
        dispatchers = [self.server.dispatcher(None), *self.server.dispatchers.values()]
        return list(dict.fromkeys(types for dispatcher in dispatchers for types in dispatcher.signatures))

    def __getattr__(self, name: str) -> Any:
        """The rest of a numba dispatcher's interface."""
        if name.startswith("_") or "_token" not in vars(self):
            raise AttributeError(name)
        if not name.startswith(("inspect_", "parallel_diagnostics", "get_metadata")):
            if not hasattr(type(numba.njit(lambda: None)), name) and name not in ("overloads", "typingctx"):
                raise AttributeError(f"A kernel has no attribute {name!r}.")
            return getattr(self.server.dispatcher(None), name)
        twin = self.plain_dispatcher()  # numba cannot inspect code that came from the disk
        internals.borrow(twin, lambda types: self.server.function(types, None, cached=False))
        for types in self.signatures:
            twin.compile(types)
        return getattr(twin, name)

    def recompile(self) -> None:
        """Read the function's globals again at the next call, as numba's `recompile` does."""
        internals.drop_disk_cache(self.server.dispatcher(None))
        self._sources, self._frozen = {}, None
        self.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, as numba pickles a function, and with the winners: the other process may not see the store."""

        class Pickler(numba.cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if not isinstance(value, Kernel):
                    return super().reducer_override(value)
                return object.__new__, (type(value),), value._state(), None, None, Kernel._restore

        Pickler(stream := io.BytesIO()).dump(self)
        return unpickled, (self._token, len(self._unstored), stream.getvalue())

    def _state(self) -> dict[str, Any]:
        sources = {}
        with contextlib.suppress(LooplabError):  # the other process may not find the helpers' text
            sources = {None: next(iter(self._sources.values()), None) or self.source(())}
        for winner in self.server.winners:
            winner.text()
        kept = {name: value for name, value in vars(self).items() if name not in ("server", "as_written")}
        return kept | {"_sources": sources, "_unstored": self.server.winners, "_cache": False}

    def _restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for source in self._sources.values():
            HELD.update(source.held | HELD)

    def __repr__(self) -> str:
        return f"<kernel {self.py_func.__name__}({', '.join(self.parameters)})>"


def unpickled(token: str, learned: int, data: bytes) -> Kernel:
    known = KERNELS.get(token)
    if known is None or len(known._unstored) < learned:
        known = KERNELS[token] = numba.cloudpickle.loads(data)
        UNPICKLED[:] = [*UNPICKLED[-127:], known]
    return known


def kernel(
    function: Any = None,
    /,
    *,
    exact: bool = False,
    knobs: Mapping[str, Iterable[Any]] | None = None,
    where: Callable[..., bool] | None = None,
    **options: Any,
) -> Any:
    """Make a function tunable: `@kernel`, or `@kernel(...)` with these arguments and those of `numba.njit`.

    The first may be a signature or a list of them, as for `njit`. With `exact`, floats agree bit for bit with the
    function as written. `knobs` are the user's own, passed as keyword-only parameters, and `where` rules out
    combinations of the knobs that it names.
    """
    if callable(function) and not isinstance(function, numba.types.Type):
        return Kernel(function, exact, knobs or {}, where, options)
    signatures = function if isinstance(function, list) else [] if function is None else [function]
    try:
        for signature in signatures:
            internals.changed() or internals.parsed_signature(signature)
    except Exception as error:
        raise LooplabError(f"{signature!r} is no signature ({error}). Write it as in 'float64(float64[:])'.") from None
    return lambda decorated: Kernel(decorated, exact, knobs or {}, where, options, signatures)
