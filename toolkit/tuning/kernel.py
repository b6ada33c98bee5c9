"""`@kernel`: a function that can be tuned, and that runs the best schedule known when it is called."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba.core.cpu import CPUTargetOptions
from numba.core.dispatcher import Dispatcher

from toolkit.core.errors import LooplabError
from toolkit.core.space import Space
from toolkit.loops.capture import IGNORED_OPTIONS, Source, capture, jit_options
from toolkit.loops.definitions import definition
from toolkit.loops.loading import digest, load_function
from toolkit.loops.module import as_written, generator_fingerprint
from toolkit.loops.program import Program
from toolkit.loops.runtime.linking import swapping, type_names
from toolkit.loops.target import Target, host
from toolkit.store.code import keep
from toolkit.store.database import Store, StoreError

if TYPE_CHECKING:
    from toolkit.measuring.live import KernelTask

REMEMBERED_CALLS = 1000


class Kernel:
    """A tunable function. Call it like the original, from Python or from `njit` code."""

    def __init__(
        self, function: Any, exact: bool, knobs: Mapping[str, Iterable[Any]], where: Any, options: Mapping[str, Any]
    ) -> None:
        inherited = jit_options(function) if isinstance(function, Dispatcher | Kernel) else {}
        self.py_func: Any = getattr(function, "py_func", function)
        self._tree, self._lines = definition(self.py_func)
        functools.update_wrapper(self, self.py_func, updated=())
        options = {
            "error_model": "numpy",
            **inherited,
            **{k: v for k, v in options.items() if k not in IGNORED_OPTIONS},
        }
        if unknown := [name for name in options if name != "locals" and not hasattr(CPUTargetOptions, name)]:
            raise LooplabError(
                f"{unknown[0]} is no option of a kernel. It takes exact, knobs, where and those of njit."
            )
        if exact and options.get("fastmath"):
            raise LooplabError("exact=True keeps every float as written, and fastmath lets them change. Choose one.")
        self.targetoptions, self.locals = options, options.get("locals", {})
        self.exact, self.where = exact, where
        self.knobs = self._own_knobs(Space(knobs, where).knobs)
        self._unstored: dict[str, list[tuple[dict[str, Any], str]]] = {}
        self.forget()

    def _own_knobs(self, knobs: Mapping[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
        """Each knob's values, with the parameter's default first: that is the function as written."""
        signature, ordered = inspect.signature(self.py_func), {}
        for name, values in knobs.items():
            parameter = signature.parameters.get(name)
            if parameter is None or parameter.kind is not parameter.KEYWORD_ONLY:
                raise LooplabError(f"The knob {name!r} must be a keyword-only parameter: def f(..., *, {name}=...).")
            ordered[name] = (values[0] if parameter.default is parameter.empty else parameter.default, *values)
        self._signature = signature.replace(
            parameters=[p for p in signature.parameters.values() if p.name not in knobs]
        )
        return ordered

    @functools.cached_property
    def captured(self) -> Source:
        return capture(self.py_func, self._tree, self._lines, self.targetoptions)

    def _bound(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        bound = self._signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return [*bound.args, *bound.kwargs.values()]

    def task(self, *arguments: Any, **keywords: Any) -> KernelTask:
        """A task for these arguments, which are copied and never changed."""
        from toolkit.measuring.arguments import Arguments, Snapshot
        from toolkit.measuring.live import KernelTask
        from toolkit.measuring.machine import worker_count

        try:
            values = self._bound(arguments, keywords)
        except TypeError as error:
            raise LooplabError(
                f"These arguments do not fit {self.py_func.__name__}{self._signature}: {error}."
            ) from None
        try:
            types = [numba.typeof(value) for value in values]
        except (ValueError, numba.core.errors.NumbaError) as error:
            raise LooplabError(
                f"numba cannot take one of the arguments: {error}. Pass NumPy arrays and numbers."
            ) from None
        worker_count(sum(getattr(value, "nbytes", 0) for value in values))
        snapshot, options = Snapshot(values), self.targetoptions
        examples = Arguments(snapshot).values
        program = Program(self.captured, types, options, exact=self.exact, arguments=examples, knobs=self.knobs)
        threads = numba.config.NUMBA_NUM_THREADS if options.get("parallel") else 1
        return KernelTask(self, program, snapshot, shapes_of(values), threads)

    def key(self, types: Sequence[str], target: Target) -> str:
        """All that a stored winner depends on: an edit, another CPU or another compiler gives another key."""
        source = self.captured
        parts = (source.text, source.options, self.exact, self.knobs, tuple(types), str(target))
        return digest(repr((*parts, generator_fingerprint(), numba.__version__)))

    def forget(self) -> None:
        """Look for the best schedule again at the next call."""
        self._chosen: dict[Any, Any] = {}
        self._winners: dict[str, list[tuple[dict[str, Any], str]]] = {}
        vars(self).pop("_by_types", None)

    def learn(self, key: str, result: dict[str, Any], module: str) -> None:
        """Take a run's winner into account, whether or not the store could keep it."""
        self._unstored.setdefault(key, []).append((result, module))
        self.forget()

    def _best(self, types: Sequence[Any], shapes: list[Any] | None) -> Any:
        """The fastest winner among those tuned nearest to these shapes; without shapes, among the largest."""
        key = self.key(type_names(types), host())
        if key not in self._winners:
            self._winners[key] = self._unstored.get(key, []) + stored_winners(key)

        def rank(winner: tuple[dict[str, Any], str]) -> tuple[float, float]:
            tuned = [math.log1p(size) for shape in winner[0]["shapes"] for size in shape]
            asked = [50.0] * len(tuned) if shapes is None else [math.log1p(size) for shape in shapes for size in shape]
            return sum(abs(a - b) for a, b in zip(tuned, asked, strict=False)), winner[0]["call_seconds"]

        if not self._winners[key]:
            return self.as_written
        module = min(self._winners[key], key=rank)[1]
        return load_function(module, self.captured.name, keep(module))

    @functools.cached_property
    def as_written(self) -> Any:
        """The function as plain numba compiles it, with the user's own options."""
        return load_function(as_written(self.captured, self.knobs, self.captured.options), self.captured.name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            if keywords.keys() & self.knobs.keys():
                raise LooplabError("The tuner chooses a knob's value. To fix one, tune task.restrict(knob=value).")
            arguments = tuple(self._bound(arguments, keywords))
        look = tuple([(a.dtype, a.shape, a.strides) if type(a) is np.ndarray else type(a) for a in arguments])
        function = self._chosen.get(look)
        if function is None:
            if len(self._chosen) > REMEMBERED_CALLS:
                self._chosen.clear()
            values = self._bound(arguments, {})
            function = self._chosen[look] = self._best([numba.typeof(value) for value in values], shapes_of(values))
        return function(*arguments)

    @functools.cached_property
    def _by_types(self) -> Any:
        def choose(types: Sequence[Any]) -> Any:
            best = self._best(types, None)
            return best.py_func, best._compiler.pipeline_class

        return numba.njit(self.as_written.py_func, pipeline_class=swapping(choose), **self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        return self._by_types._numba_type_

    def __repr__(self) -> str:
        return f"<kernel {self.py_func.__name__}({', '.join(self._signature.parameters)})>"


def shapes_of(values: Iterable[Any]) -> list[Any]:
    return [list(value.shape) for value in values if isinstance(value, np.ndarray)]


def stored_winners(key: str) -> list[tuple[dict[str, Any], str]]:
    try:
        with Store() as store:
            return [(run.result, run.module) for run in store.winners(key) if run.result and run.module]
    except StoreError as error:
        warnings.warn(f"{error} Stored schedules are not used.", stacklevel=2)
        return []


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

    With `exact`, floats agree bit for bit with the function as written. `knobs` are the user's own, passed as
    keyword-only parameters, and `where` rules out combinations of the knobs that it names.
    """
    if function is None:
        return functools.partial(kernel, exact=exact, knobs=knobs, where=where, **options)
    return Kernel(function, exact, knobs or {}, where, options)
