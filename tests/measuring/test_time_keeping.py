"""Waiting for a quiet core or another search, and keeping a budget. Nothing here asserts a speed."""

import itertools
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

import toolkit as tk
from toolkit.measuring.deadline import Deadline
from toolkit.measuring.timing import NoiseProbe, Stopwatch


def test_a_probe_notices_a_slower_core_and_in_time_takes_it_as_usual():
    probe, readings = NoiseProbe(), iter([1.0, 1.1, 1.4, 1.4])
    probe.timer = SimpleNamespace(repeat=lambda *_: [next(readings)])
    assert [probe.undisturbed() for _ in range(3)] == [True, True, False]
    probe.last -= 200
    assert probe.undisturbed()


@pytest.mark.parametrize(("wait", "expected"), [(0, 1.4), (60, 1.0)])
def test_a_timing_goes_on_until_the_core_is_undisturbed(wait, expected, monkeypatch):
    monkeypatch.setattr("toolkit.measuring.timing.WINDOW", 0)
    readings, times = itertools.chain([False] * 3, itertools.repeat(True)), iter([1.4, 1.4, 1.3, 1.0])
    stopwatch = Stopwatch()
    stopwatch.probe, stopwatch.fastest = SimpleNamespace(undisturbed=lambda: next(readings)), lambda *_: next(times)
    assert stopwatch.steady(None, wait) == expected


def test_slow_compilation_ends_the_search_sooner_but_never_before_half_time():
    def overdue(left, **costs):
        return Deadline(time.monotonic() + left, 1000, **costs).overdue()

    assert not overdue(-5), "with no schedule yet, the search goes on"
    assert not overdue(100, nests=1) and overdue(100, nests=20)
    assert not overdue(600, nests=999)


def test_no_build_is_begun_that_would_have_to_be_cut_off():
    def stops(longest, left=200):
        return Deadline(time.monotonic() + left, 1000, nests=1, longest=longest).too_late_to_build()

    assert not stops(100) and stops(300)
    assert not stops(900, left=600)  # one bloated schedule does not forfeit the first half of the budget


def test_an_overdue_search_compiles_no_more_and_keeps_its_workers_for_the_finals():
    task = tk.kernels.matvec.task(*tk.kernels.matvec.example(m=32, n=32))
    with closing(task.measurer()) as measurer:
        assert next(measurer.measure([task.space.default])).ok
        workers = list(measurer.pool.workers)
        measurer.pool.deadline.end, measurer.pool.deadline.seconds = time.monotonic(), 1000
        assert list(measurer.measure([task.completed({"rows": 2})])) == []
        assert workers and all(worker.alive for worker in workers)


def test_a_budget_that_cannot_be_kept_is_foreseen_once():
    deadline = Deadline(time.monotonic() + 1000, 1000)
    deadline.foresee(900, "it fits")
    with pytest.warns(UserWarning, match=r"seconds=1000 may not be kept: .* a call 5e\+02 s") as said:
        deadline.note_best(1.0, 500.0)
        deadline.foresee(9000, "it has been said")
    assert len(said) == 1 and not deadline.fruitless()
    assert Deadline(time.monotonic() - 300, 1000).fruitless()
