"""Whole runs of kernels: the winner, its export, the store, the command and the cluster."""

import json
import os
import signal
import subprocess
import sys

import numba
import numpy as np
import pytest
from harness import RULES

import toolkit as tk
from toolkit.cli import main
from toolkit.compiler.target import AVX2
from toolkit.tuning.tune import Tuning

SCRIPT = """
import numba
import numpy as np
import toolkit as tk

POWER = {power}

@numba.njit
def term(a, b):
    return (a - b) ** POWER

@tk.kernel
@numba.njit
def sum(x, y):
    out = np.empty((len(x), len(y)))
    for i in range(len(x)):
        for j in range(len(y)):
            total = 0.0
            for k in range(x.shape[1]):
                total += term(x[i, k], y[j, k])
            out[i, j] = total
    return out

def example():
    return np.random.default_rng(0).random((2, 90, 40))[0], np.random.default_rng(1).random((96, 40))
"""
CALL = """
import sys, mine
x, y = mine.example()
assert abs(mine.sum(x[:50], y) - ((x[:50, None] - y) ** mine.POWER).sum(2)).max() < 1e-12
function = mine.sum.server.function(mine.sum.signatures[0], None)
print(len(function.stats.cache_hits) if function else 0, "toolkit.measuring.pool" in sys.modules)
"""
USE_EXPORT = """
import sys, numba, numpy as np
sys.modules["toolkit"] = None
from fast import sum
x, y = np.random.default_rng(0).random((2, 23, 7))
assert abs(numba.njit(lambda x, y: sum(x, y))(x, y) - ((x[:, None] - y) ** 2).sum(2)).max() < 1e-12
print("right")
"""


def python(folder, program, **environment):
    command = [sys.executable, "-B", "-c", program]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_tune_once_by_command_then_run_always(tmp_path, capsys):
    def command(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    (tmp_path / "mine.py").write_text(SCRIPT.format(power=2))
    tuned = command("tune", f"{tmp_path / 'mine.py'}:sum", "--trials", 6, "--seed", 0, "--name", "mine")
    assert (tuned["trials"], tuned["sizes"]) == (6, {"i": 90, "j": 96, "k": 40})
    assert command("show", "mine") == tuned
    assert [run["trials"] for run in command("runs")] == [6]
    assert python(tmp_path, CALL) == "1 False"  # loaded from the disk cache, with no search

    command("export", "mine", tmp_path / "fast.py")
    assert python(tmp_path, USE_EXPORT, NUMBA_CPU_NAME="generic") == "right"
    command("export", "mine", tmp_path / "trials.csv")
    assert len(tk.load_table(tmp_path / "trials.csv").trials) == 6

    if os.uname().machine == "x86_64" and tk.load_run("mine").space.target.instructions == "AVX-512":
        assert python(tmp_path, CALL, **AVX2) == "0 False"  # another CPU is not served the stored code
    (tmp_path / "mine.py").write_text(SCRIPT.format(power=3))
    assert python(tmp_path, CALL) == "0 False"  # nor is an edited function


PLAIN_CALL = """
import sys, mine
x, y = mine.example()
assert abs(mine.sum(x[:50], y) - ((x[:50, None] - y) ** mine.POWER).sum(2)).max() < 1e-12
versions = [version for gate in mine.sum.host.gates for own in gate.versions for version in own]
print(any(version.code and version.winner for version in versions), mine.sum.status(x, y).tuned)
"""


def test_a_plain_function_is_tuned_by_command_served_and_exported(tmp_path, capsys):
    script = SCRIPT.replace("@numba.njit\n", "")
    (tmp_path / "mine.py").write_text(script.format(power=2))
    assert main(["tune", f"{tmp_path / 'mine.py'}:sum", "--trials", "6", "--name", "mine", "--json"]) == 0
    tuned = json.loads(capsys.readouterr().out)
    assert (tuned["trials"], tuned["sizes"]) == (6, {"i": 90, "j": 96, "k": 40})
    assert python(tmp_path, PLAIN_CALL) == "True True"
    assert main(["export", "mine", str(tmp_path / "fast.py")]) == 0
    from_python = USE_EXPORT.replace("numba.njit(lambda x, y: sum(x, y))", "sum")
    assert python(tmp_path, from_python, NUMBA_CPU_NAME="generic") == "right"
    (tmp_path / "mine.py").write_text(script.format(power=3))
    python(tmp_path, PLAIN_CALL)  # it asserts that the result is that of the new power


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tune", "nothing"], "one of the templates"),
        (["tune", "matmul", "m=big"], "m=768 n=768 k=768"),
        (["tune", "absent.py:f"], "no Python file"),
        (["tune", "matmul", "m=4", "--trials", "0"], "above zero"),
        (["show", "absent"], "absent"),
    ],
)
def test_the_command_reports_errors_with_exit_code_one(words, message, capsys):
    assert main(words) == 1
    assert message in capsys.readouterr().err


def blocked(x, out, *, block=4):
    for start in range(0, len(x), block):
        for i in range(start, min(start + block, len(x))):
            out[i] = np.exp(x[i])


@pytest.mark.parametrize("rules", RULES)
def test_own_knobs_join_the_space_and_the_kernel_runs_its_winner(rules):
    kernel = RULES[rules](blocked, knobs={"block": [16, 64, 256]}, where=lambda block: block > 16)
    x, out = np.linspace(0, 1, 4000), np.zeros(4000)
    task = kernel.task(x, out)
    run = tk.tune(task, trials=5, seed=0, name="blocked", progress=False)
    assert {trial.config["block"] for trial in run.trials} <= {64, 256} and all(trial.ok for trial in run.trials)
    assert "Your knobs: block=" in run.schedule and run.speedup >= 1
    for call in (kernel, run.compile(), tk.load_run("blocked").compile(), numba.njit(lambda x, out: kernel(x, out))):
        out[:] = 0
        call(x, out)
        np.testing.assert_allclose(out, np.exp(x), rtol=1e-14)
    assert kernel.status(x, out).tuned != run.result["kept"]
    with pytest.raises(tk.LooplabError, match=r"another task.*sizes"):
        tk.tune(kernel.task(x[:9], out), name="blocked", progress=False)
    assert (task.space.names == ("block",)) == kernel.hosted  # a plain loop over a knob's blocks keeps its order
    resumed = tk.tune(task, tk.Guided(history=[tk.load_run("blocked")]), trials=7, name="blocked", progress=False)
    assert resumed.trials[:5] == run.trials and len(resumed.trials) == (2 if kernel.hosted else 7)


def test_a_stopped_run_keeps_its_trials_and_still_compiles():
    a, b, out = tk.kernels.matmul.example(m=20, n=20, k=20)
    tuning = Tuning(tk.kernels.matmul.task(a, b, out), tk.Random(), trials=100, seed=0)
    for _ in tuning:
        tuning.stop()
    assert tuning.run.stopped == "stopped" and 1 <= len(tk.load_run(tuning.run.name).trials) <= 16
    tuning.run.compile()(a, b, out)
    np.testing.assert_allclose(out, a @ b, rtol=1e-5)


def test_a_cluster_measures_every_trial_though_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    a, b, out = tk.kernels.matmul.example(m=24, n=32, k=16)
    with (
        distributed.LocalCluster(**options, scheduler_kwargs={"dashboard": False}, silence_logs=50) as cluster,
        distributed.Client(cluster) as client,
    ):
        tuning = Tuning(tk.kernels.matmul.task(a, b, out), tk.Random(), trials=10, seed=0, client=client)
        for number, _ in enumerate(tuning):
            if number == 0:
                (busy,) = tuning.measurer.pool.addresses  # both workers are on one host, so one is a spare
                os.kill(client.run(os.getpid, workers=[busy])[busy], signal.SIGTERM)
        assert tuning.measurer.pool.addresses != [busy]
    assert [trial.status for trial in tuning.run.trials] == ["ok"] * 10
    tuning.run.compile()(a, b, out)
    np.testing.assert_allclose(out, a @ b, rtol=1e-5)


def test_unlike_cpus_are_not_mixed(monkeypatch):
    from toolkit.compiler.target import Target
    from toolkit.measuring import cluster

    old, new = (Target(name, "AVX2", 32, 16, (1, 2, 3)) for name in ("old", "new"))
    hosts = {"a1": ("a", old), "a2": ("a", old), "a3": ("a", old), "b": ("b", new), "c": ("c", new)}
    monkeypatch.setattr(cluster, "survey", lambda client: hosts)
    with pytest.warns(UserWarning, match="workers with old, AVX2 are left out"):
        assert cluster.common_target(None) == new


def test_a_suggestion_is_never_one_that_the_constraint_forbids():
    @tk.kernel(knobs={"block": [4, 16]}, where=lambda block: block >= 16)
    @numba.njit
    def squares(x, out, *, block=16):
        for start in range(0, len(x), block):
            for i in range(start, min(start + block, len(x))):
                out[i] = x[i] * x[i]

    task = squares.task(np.ones(3000), np.empty(3000))
    assert tk.suggest(task)["block"] == 16
    with pytest.raises(tk.LooplabError, match="Loosen `where`"):
        tk.suggest(task.restrict(block=4))
