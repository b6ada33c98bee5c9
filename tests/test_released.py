"""What earlier releases stored still opens, serves and resumes."""

import gzip
import json
import math
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from harness import assert_same, effects, jitted, oracle, plain, served

import toolkit as tk
from toolkit.compiler.source.loader import load_module
from toolkit.compiler.target import host
from toolkit.features.statistics import loop_statistics
from toolkit.heuristic.policy import Policy
from toolkit.lab.datasets import read_shard
from toolkit.lab.heuristic.table import load_timings
from toolkit.lab.heuristic.training import Training
from toolkit.models.pretrained import load_prior
from toolkit.tuning.kernel import KERNELS
from toolkit.tuning.winners import LOADED

FIXTURES = Path(__file__).parent / "fixtures"


def installed(release, home):
    """The release's folder, with its store in place as if it had been written on this CPU."""
    folder = FIXTURES / release
    home.mkdir()
    (home / "store.sqlite").write_bytes(gzip.decompress((folder / "store.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(home / "store.sqlite")) as sql, sql:
        for name, identity in sql.execute("SELECT name, identity FROM runs").fetchall():
            moved = json.dumps(json.loads(identity) | {"CPU": str(host())})
            sql.execute("UPDATE runs SET identity = ? WHERE name = ?", [moved, name])
    return folder


@pytest.fixture
def release(home):
    return installed("ac1c266", home)


@pytest.fixture(params=["as written", "under njit"])
def upgrade(request):
    """What a user does to a kernel of an earlier release: nothing, or the upgrade step."""
    return lambda kernel: jitted(kernel.py_func) if request.param == "under njit" else kernel


@pytest.fixture(autouse=True)
def any_timing(monkeypatch):
    """A winner is timed against its statements at first use, and no test may depend on how that ends."""
    monkeypatch.setattr("toolkit.tuning.candidates.GAIN", math.inf)


def assert_served(kernel, arguments, run):
    assert kernel.status(*arguments).tuned and kernel.status(*arguments).run == run
    assert_same(effects(kernel, arguments), effects(oracle(kernel), arguments))
    assert served(kernel) == {run} if kernel.hosted else "nest_" in kernel.inspect_llvm(kernel.signatures[0])


def examples():
    return runpy.run_path(str(FIXTURES / "released.py"))["examples"]().items()


def test_a_stored_winner_is_served(release, upgrade):
    (product, arguments), _ = examples()
    assert_served(upgrade(product), arguments, "product")


def test_a_stored_winner_gets_new_code_for_its_sizes(release, home):
    (product, arguments), _ = examples()
    effects(jitted(product.py_func), arguments)
    (code,) = (home / "code").glob("kernel_*.py")
    assert "fma(" in code.read_text("utf-8") and "n == 90" in code.read_text("utf-8")


def test_stored_runs_and_exports_load_and_compile(release):
    for kernel, arguments in examples():
        run = tk.load_run(kernel.__name__)
        assert len(run.trials) == 4
        assert_same(effects(run.compile(), arguments), effects(plain(kernel), arguments))
    assert [len(tk.load_table(release / name).trials) for name in ("trials.csv", "trials.json")] == [4, 4]
    a, out = np.ones((3, 3)), np.zeros((3, 3))
    load_module(gzip.decompress((release / "export.py.gz").read_bytes()).decode()).product(a, a, out, 3)
    assert (out == 1.5).all()


def test_a_stored_run_resumes(release, upgrade):
    (kernel, arguments), _ = examples()
    before = tk.load_run(kernel.__name__)
    if before.space.target.instructions != host().instructions:
        pytest.skip("the run is of another kind of CPU")
    run = tk.tune(upgrade(kernel).task(*arguments), tk.Random(), trials=5, name=kernel.__name__, progress=False)
    assert [trial.seconds for trial in run.trials[:4]] == [trial.seconds for trial in before.trials]
    assert len(run.trials) == 5 and run.trials[4].ok


def test_a_stored_run_of_a_loop_that_is_scheduled_now_is_kept_beside_the_new_one(release, upgrade):
    _, (kernel, arguments) = examples()
    before = [trial.seconds for trial in tk.load_run("counted").trials]
    with pytest.warns(UserWarning, match="starts again"):
        run = tk.tune(upgrade(kernel).task(*arguments), tk.Random(), trials=2, name="counted", progress=False)
    assert len(run.trials) == 2 and "vector" in run.space.names
    assert [trial.seconds for trial in tk.load_run("counted (with earlier knobs)").trials] == before


def test_a_stored_prior_guides_although_the_features_have_grown(release):
    table, prior = tk.load_dataset("matmul"), load_prior(release / "prior.txt")
    features = loop_statistics(table.space, table.space.points(trial.config for trial in table.trials))
    assert prior.n_features_in_ == 58 < features.shape[1]
    assert prior.predict(features[:3]).round(4).tolist() == json.loads((release / "scores.json").read_text("utf-8"))
    assert len(tk.tune(table, tk.Guided(pretrained=release / "prior.txt"), trials=6, progress=False).trials) == 6


def test_a_stored_policy_and_its_training_go_on(release):
    timings, policy = load_timings("avx512"), Policy.load(release / "training" / "policy.npz")
    assert policy.decide(timings.states).tolist() == json.loads((release / "actions.json").read_text("utf-8"))
    assert policy.decide([0] * 44 + [5] * 8) == 0  # array code, of which it knows nothing
    training = Training.load(release / "training")
    assert training.policy.decide(timings.states).tolist() == policy.decide(timings.states).tolist()
    assert training.step(timings).actions == tuple(range(8)) and len(training.log) == 4


def test_a_stored_shard_opens_and_shows_its_source(release):
    shard = read_shard(release / "shard.json.gz")
    assert len(shard.trials) == 96 and shard.compile_seconds is None
    assert np.isfinite(loop_statistics(shard.space, shard.space.listed())).all()
    assert "def tuned_nest" in shard.source(shard.trials[0].config)


# Release 86d2b70. numba refuses nearest_distances, so that has no form under njit.

SECOND = FIXTURES / "86d2b70"
WINNERS = [("matmul", False), ("matmul", True), ("nearest_distances", False), ("column_sums", False)]
LINES = {"column_sums": 5, "matmul": 18, "nearest_distances": 31}


def second_example(name, under_njit=False):
    scope = runpy.run_path(str(SECOND / "functions.py"), run_name="functions")
    kernel = scope[name]
    return jitted(kernel.py_func) if under_njit else kernel, scope["examples"]()[kernel]


@pytest.mark.parametrize("name", LINES)
def test_the_second_releases_runs_open_whole_compile_and_export(name, home, tmp_path):
    installed("86d2b70", home)
    (kernel, arguments), run = second_example(name), tk.load_run(name)
    assert [trial.ok for trial in run.trials] == [True] * 4 and run.speedup > 1 and run.schedule
    exported = runpy.run_path(str(run.export(tmp_path / "fast.py")))[name]
    for function in (run.compile(), exported):
        assert_same(effects(function, arguments), effects(oracle(kernel), arguments))


@pytest.mark.parametrize(("name", "under_njit"), WINNERS)
def test_the_second_releases_store_serves_its_winners(name, under_njit, home):
    installed("86d2b70", home)
    assert_served(*second_example(name, under_njit), name)


@pytest.mark.parametrize(("name", "under_njit"), WINNERS)
def test_the_second_releases_runs_resume(name, under_njit, home):
    installed("86d2b70", home)
    (kernel, arguments), before = second_example(name, under_njit), tk.load_run(name)
    if before.space.target.instructions != host().instructions:
        pytest.skip("the run is of another kind of CPU")
    run = tk.tune(kernel.task(*arguments), tk.Random(), trials=5, name=name, progress=False)
    assert [trial.seconds for trial in run.trials[:4]] == [trial.seconds for trial in before.trials]
    assert len(run.trials) == 5 and run.trials[4].ok


@pytest.fixture
def winners_file(tmp_path, monkeypatch):
    """No other test's kernels count as imported, and the file serves no other test."""
    others = dict(KERNELS)
    KERNELS.clear()
    monkeypatch.chdir(tmp_path)
    yield Path(shutil.copy(SECOND / "winners.json", "winners.json"))
    LOADED.clear()
    KERNELS.update(others)


@pytest.mark.parametrize(("name", "under_njit"), WINNERS)
def test_the_second_releases_file_serves_its_winners_and_is_saved_whole(name, under_njit, winners_file):
    def configs():
        return [(entry["kernel"], entry["config"]) for entry in json.loads(winners_file.read_text())["winners"]]

    before = configs()
    assert tk.load_winners(winners_file) == 3
    kernel, arguments = second_example(name, under_njit)
    assert_served(kernel, arguments, f"winners.json, line {LINES[name]}")
    tk.save_winners(winners_file)
    assert configs() == before


def test_one_disturbed_call_does_not_cost_a_winner_its_place(winners_file, monkeypatch):
    times = iter([9.0, 1.0, *[0.1, 1.0] * 9])  # the winner's and the function's, by turns
    monkeypatch.setattr("toolkit.measuring.timing.Stopwatch.fastest", lambda *_: next(times))
    tk.load_winners(winners_file)
    assert_served(*second_example("matmul", True), f"winners.json, line {LINES['matmul']}")
    assert len(list(times)) == 16


def test_the_second_releases_export_still_runs():
    module = load_module(gzip.decompress((SECOND / "export.py.gz").read_bytes()).decode())
    kernel, arguments = second_example("matmul")
    assert_same(effects(module.matmul, arguments), effects(kernel.py_func, arguments))
    assert "nest_" in module.matmul.inspect_llvm(module.matmul.signatures[0])


def test_a_winner_that_is_the_function_as_written_compiles_and_exports(home, tmp_path):
    home.mkdir()
    (home / "store.sqlite").write_bytes(gzip.decompress((SECOND / "as_written.sqlite.gz").read_bytes()))
    run, counts = tk.load_run("histogram"), np.zeros(3, np.int64)
    for function in (run.compile(), runpy.run_path(str(run.export(tmp_path / "fast.py")))["histogram"]):
        function(np.array([0, 2, 2]), counts)
    assert counts.tolist() == [2, 0, 4] and "toolkit" not in (tmp_path / "fast.py").read_text("utf-8")
