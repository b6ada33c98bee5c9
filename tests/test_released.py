"""What earlier releases stored still opens, serves and resumes."""

import gzip
import json
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from harness import assert_same, effects, plain

import toolkit as tk
from toolkit.features.statistics import loop_statistics
from toolkit.heuristic.policy import Policy
from toolkit.heuristic.table import load_timings
from toolkit.heuristic.training import Training
from toolkit.loops.loading import load_module
from toolkit.loops.target import host
from toolkit.models.pretrained import load_prior
from toolkit.store.datasets import read_shard

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=["ac1c266"])
def release(request, home):
    """The release's folder, with its store in place as if it had been written on this CPU."""
    folder = FIXTURES / request.param
    home.mkdir()
    (home / "store.sqlite").write_bytes(gzip.decompress((folder / "store.sqlite.gz").read_bytes()))
    with closing(sqlite3.connect(home / "store.sqlite")) as sql, sql:
        for name, identity in sql.execute("SELECT name, identity FROM runs").fetchall():
            moved = json.dumps(json.loads(identity) | {"CPU": str(host())})
            sql.execute("UPDATE runs SET identity = ? WHERE name = ?", [moved, name])
    return folder


def examples():
    return runpy.run_path(str(FIXTURES / "released.py"))["examples"]().items()


def test_a_stored_winner_is_served_with_new_code_for_its_sizes(release, home):
    (product, arguments), _ = examples()
    assert product.status(*arguments).tuned and product.status(*arguments).run == "product"
    assert_same(effects(product, arguments), effects(plain(product), arguments))
    (served,) = (home / "code").glob("kernel_*.py")
    assert "fma(" in served.read_text("utf-8") and "n == 90" in served.read_text("utf-8")


def test_stored_runs_and_exports_load_and_compile(release):
    for kernel, arguments in examples():
        run = tk.load_run(kernel.__name__)
        assert len(run.trials) == 4
        assert_same(effects(run.compile(), arguments), effects(plain(kernel), arguments))
    assert [len(tk.load_table(release / name).trials) for name in ("trials.csv", "trials.json")] == [4, 4]
    a, out = np.ones((3, 3)), np.zeros((3, 3))
    load_module(gzip.decompress((release / "export.py.gz").read_bytes()).decode()).product(a, a, out, 3)
    assert (out == 1.5).all()


def test_a_stored_run_resumes(release):
    (kernel, arguments), _ = examples()
    before = tk.load_run(kernel.__name__)
    if before.space.target.instructions != host().instructions:
        pytest.skip("the run is of another kind of CPU")
    run = tk.tune(kernel.task(*arguments), tk.Random(), trials=5, name=kernel.__name__, progress=False)
    assert [trial.seconds for trial in run.trials[:4]] == [trial.seconds for trial in before.trials]
    assert len(run.trials) == 5 and run.trials[4].ok


def test_a_stored_run_of_a_loop_that_is_scheduled_now_is_kept_beside_the_new_one(release):
    _, (kernel, arguments) = examples()
    before = [trial.seconds for trial in tk.load_run("counted").trials]
    with pytest.warns(UserWarning, match="starts again"):
        run = tk.tune(kernel.task(*arguments), tk.Random(), trials=2, name="counted", progress=False)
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
