"""Runs generated code in the test's own process, and holds it to plain numba."""

from contextlib import closing

import numba
import numpy as np

from toolkit.core.task import Trial
from toolkit.loops.loading import CompiledNest, fill, load_function, load_module, shares_of
from toolkit.loops.program import Uncompilable
from toolkit.measuring.arguments import Arguments, Snapshot
from toolkit.measuring.verify import flattened
from toolkit.tuning.run import Run
from toolkit.tuning.stored import Keeper


def function_from(text, name="kernel"):
    """A function whose source can be found, from its text."""
    return getattr(load_module("import math\nimport numba\nimport numpy as np\n" + text), name)


def candidate(task, config, general=False):
    build = task.build(config, general)
    function, nests = load_function(build.module, task.name), [CompiledNest(text, build.flags) for text in build.nests]

    def call(*arguments):
        fill(nests)
        return function(*arguments)

    return call


def finished(task, config=()):
    return load_function(task.module(dict(config)).standalone(), task.name)


def crowned(kernel, *arguments, name=None, threads=1):
    """Store the rule-of-thumb schedule as a winner, without a search. Returns its module."""
    task = kernel.task(*arguments).on(threads)
    config, key = task.space.default, kernel.key(task.program.types, task.space.target)
    result = {"winner": 0, "seconds": 1.0, "call_seconds": 1.0, "kept": False, "shapes": task.shapes}
    result |= {"schedule": task.space.describe(config), **task.winner_fields(config)}
    run = Run(task.name, task.space, task.sizes, [Trial(config, 1.0)], result=result)
    run.module = task.module(config).standalone()
    with closing(Keeper(task, name, {}, key)) as keeper:
        keeper.append(run.trials[0])
        keeper.finish(run)
    kernel.learn(key, result, run.module)
    return run.module


def plain(function):
    return numba.njit(getattr(function, "py_func", function), error_model="numpy")


def effects(function, arguments):
    copy = Arguments(Snapshot(arguments))
    results = flattened((function(*copy.values), copy.values))
    assert not copy.overran(), "it wrote outside its arrays"
    return results


def assert_same(got, expected, exact=False):
    assert [(a.shape, a.dtype) for a in got] == [(a.shape, a.dtype) for a in expected]
    narrowest = max((np.finfo(a.dtype).eps for a in expected if a.dtype.kind in "fc"), default=0)
    for mine, theirs in zip(got, expected, strict=True):
        if exact or theirs.dtype.kind not in "fc":
            np.testing.assert_array_equal(mine, theirs)
        else:
            finite = np.abs(theirs[np.isfinite(theirs)])
            typical = max(finite.mean(), 1) if finite.size else 1
            np.testing.assert_allclose(mine, theirs, rtol=300 * narrowest, atol=300 * narrowest * typical)


def outcome(function, arguments):
    """The effects of a call, with the kind of exception in place of a result."""

    def call(*values):
        try:
            with np.errstate(all="ignore"):
                return function(*values)
        except (ValueError, IndexError, ZeroDivisionError, OverflowError, TypeError) as error:
            return np.frombuffer(type(error).__name__.encode(), np.uint8)

    return effects(call, arguments)


def watched(task, config, general=False):
    """A candidate that fails if a site whose guards should hold has run as written."""
    function, sites = candidate(task, config, general), task.module(config).program.sites

    def call(*arguments):
        results = []
        shares = iter(shares_of(lambda: results.append(function(*arguments)), sum(len(s.nests) for s in sites)))
        for site in sites:
            ran, expected = [next(shares) for _ in site.nests], site.faults and not any(site.faults)
            assert any(ran) or not expected or site.checks, f"the guards of line {site.line} fell back"
        return results[0]

    return call


def assert_schedules_agree(kernel, arguments, count=3, seed=0, threads=1, may_refuse=False):
    """The rule-of-thumb schedule, each form and `count` random ones, specialised and for any size by turns."""
    try:
        task = kernel.task(*arguments).on(threads)
    except Uncompilable:
        if not may_refuse:
            raise
        return None
    if not task.program.sites:
        return task
    expected = outcome(kernel.py_func if task.program.refused else plain(kernel), arguments)
    sampled = task.space.configs(task.space.sample(count, np.random.default_rng(seed)))
    for number, config in enumerate([*map(task.space.in_form, task.space.forms), *sampled]):
        general = (number + seed) % 3 == 2
        try:
            assert_same(outcome(watched(task, config, general), arguments), expected, kernel.exact)
        except Exception as error:
            error.add_note(f"{config}\n" + "\n".join(task.build(config, general).nests))
            raise
    return task
