"""`%tune` and `%%tune`. `import toolkit` registers them, so this module imports nothing heavy until they are used."""

from __future__ import annotations

import ast
import inspect
import re
import warnings
from typing import Any

from toolkit.core.errors import LooplabError

USAGE = "Write `%tune [-s SECONDS] statement`, or `%%tune [-s SECONDS]` on the first line of a cell."
CALLED = "_looplab_called"


def register(shell: Any) -> None:
    from IPython.core.magic import needs_local_scope, no_var_expand

    @no_var_expand
    @needs_local_scope
    def tune(line: str, cell: str | None = None, local_ns: Any = None) -> Any:
        """Run a statement or a cell once, and tune the kernels that it called, for 20 seconds or those of `-s`.

        %tune [-s SECONDS] statement
        %%tune [-s SECONDS]

        If the statement is one call of a plain or njit function, that function is tuned as if it were a kernel.
        """
        return watch_and_tune(shell, line, cell, shell.user_ns if local_ns is None else local_ns)

    shell.register_magic_function(tune, "line_cell")


def parsed(line: str, cell: str | None) -> tuple[float, str]:
    """The budget and the code."""
    option = re.match(r"\s*(?:-s\s*|--seconds[\s=]+)(\d+\.?\d*|\.\d+)(\s+|$)", line)
    statement = line[option.end() if option else 0 :].strip()
    code = "\n".join(filter(None, [statement, cell]))
    if statement.startswith("-") or not code.strip() or (option and not float(option[1])):
        raise LooplabError(f"{USAGE} SECONDS is a number above zero.")
    return float(option[1]) if option else 20, code


def watch_and_tune(shell: Any, line: str, cell: str | None, scope: dict[str, Any]) -> Any:
    from toolkit.tuning.watching import NO_KERNEL, watch

    seconds, code = parsed(line, cell)
    code = shell.transform_cell(code)
    file = shell.compile.cache(code)  # so that a kernel defined in the cell has a source
    tree, stand_in = ast.parse(code, file), StandIn()
    match tree.body:
        case [ast.Expr(ast.Call() as call) | ast.Assign(value=ast.Call() as call)]:
            call.func = ast.copy_location(ast.Call(ast.Name(CALLED, ast.Load()), [call.func], []), call.func)
    shell.user_ns[CALLED] = stand_in.calling
    try:
        with warnings.catch_warnings(), watch() as calls:
            warnings.filterwarnings("ignore", NO_KERNEL[:20])
            exec(shell.compile(ast.fix_missing_locations(tree), file, "exec"), shell.user_ns, scope)
    except BaseException:
        if calls.tallies.rows():
            shell.user_ns["_calls"] = calls
            print("The calls so far are kept in _calls, and _calls.tune() tunes them.")
        raise
    finally:
        shell.user_ns.pop(CALLED, None)
    if not calls.tallies.rows():
        raise LooplabError(f"There is nothing to tune. {stand_in.refusal or NO_KERNEL}")
    gains = calls.tune(seconds)
    if name := stand_in.name:
        print(f"{name} is not a kernel, so it is unchanged. `{name} = tk.kernel({name})` makes it run the winner.")
    return gains


class StandIn:
    """Makes a kernel of the function that a statement calls, unless that is Python code which calls kernels."""

    name = refusal = ""

    def calling(self, function: Any) -> Any:
        import numba

        from toolkit.tuning.kernel import kernel

        jitted = numba.extending.is_jitted(function)
        if not jitted and (not inspect.isfunction(function) or reaches_a_kernel(function)):
            return function

        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                made = kernel(function)
                made.cut if made.hosted else made.task(*arguments, **keywords)
            except LooplabError as error:  # it may still call kernels, through an object that it is given
                self.refusal = str(error)
                return function(*arguments, **keywords)
            self.name = function.__name__
            return made(*arguments, **keywords)

        return call


def reaches_a_kernel(function: Any) -> bool:
    from toolkit.loops.reading.capture import is_users
    from toolkit.tuning.callers import called_by
    from toolkit.tuning.kernel import Kernel

    reached = [function]
    for caller in reached:
        for value in called_by(caller):
            if isinstance(value, Kernel):
                return True
            if inspect.isfunction(value) and is_users(value.__module__ or "") and value not in reached:
                reached.append(value)
    return False
