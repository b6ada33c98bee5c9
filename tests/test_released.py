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
from toolkit.loops.loading import load_module
from toolkit.loops.target import host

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
    for kernel, arguments in examples():
        before = tk.load_run(kernel.__name__)
        if kernel.__name__ == "counted" or before.space.target.instructions == host().instructions:
            run = tk.tune(kernel.task(*arguments), tk.Random(), trials=5, name=kernel.__name__, progress=False)
            assert [trial.seconds for trial in run.trials[:4]] == [trial.seconds for trial in before.trials]
            assert len(run.trials) == 5 and run.trials[4].ok
