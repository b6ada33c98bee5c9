import itertools
import runpy
from pathlib import Path

import pandas as pd
import pytest

import toolkit as tk

pytest.importorskip("optuna")
pytest.importorskip("kernel_tuner")


def test_the_race_resumes_and_gives_every_peer_its_whole_budget(tmp_path):
    race = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "searchers.py"))["race"]
    rows = [(a, b, None if a == 3 else a + len(b)) for a, b in itertools.product(range(12), ["i", "ij", "ijk"])][2:]
    tables = {"small": tk.load_table(pd.DataFrame(rows, columns=["a", "order", "seconds"]))}
    options = {"trials": 15, "seeds": 1, "jobs": 1}
    assert race(tables, tmp_path / "peers.json", pieces=5, **options)[1] == 3
    resumed, left = race(tables, tmp_path / "peers.json", **options)
    assert (left, [len(curve.seconds) for curve in resumed.curves]) == (0, [15] * 8)
    race(tables, tmp_path / "again.json", **options)
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "peers.json").read_bytes()
