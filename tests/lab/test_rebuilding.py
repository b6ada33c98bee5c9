import os

import numpy as np
import pytest

import toolkit as tk
from toolkit import cli
from toolkit.heuristic.policy import Policy
from toolkit.lab import recordings
from toolkit.lab.comparison import Comparison
from toolkit.lab.datasets import folder


def test_a_fresh_recording_keeps_only_what_this_machine_cannot_make(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPLAB_DATASETS", str(folder()))
    monkeypatch.setenv("LOOPLAB_RESULTS", "")
    with pytest.raises(tk.LooplabError, match="Name a new folder"):
        recordings.start_afresh(tmp_path)
    recordings.start_afresh(tmp_path / "own")
    kept = {path.name.removesuffix(".json.gz") for path in folder().glob("*/*")}
    assert folder() == (tmp_path / "own").resolve() and {"peers", "numba-0.61.2"} <= kept
    assert not kept & {"matmul", "convergence", *recordings.own_tables()}


def test_a_reduced_recording_leaves_out_only_its_sample(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPLAB_DATASETS", str(shipped := folder()))
    monkeypatch.setenv("LOOPLAB_QUICK", "")
    monkeypatch.setenv("LOOPLAB_RESULTS", "")
    recordings.start_afresh(tmp_path / "own", reduced=True)
    missing = [path for path in shipped.glob("*/*.gz") if not (folder() / path.relative_to(shipped)).exists()]
    assert [sum(path.match(pattern) for path in missing) for pattern in recordings.SAMPLE] == [1] * len(missing)
    assert missing and os.environ["LOOPLAB_QUICK"]


def test_the_shipped_models_can_be_rebuilt(tmp_path):
    recordings.pretrain(tmp_path)
    assert (tmp_path / "pretrained.txt").stat().st_size < 3e6 and (tmp_path / "avx2.npz").stat().st_size < 20e3
    assert Policy.load(tmp_path / "avx2.npz").instructions == "AVX2"


def test_finished_runs_make_a_comparison():
    task = tk.objective(lambda x: x, knobs={"x": [1, 2, 4, 8]})
    runs = [tk.tune(task.restrict(x=values), tk.Random(), trials=2, progress=False) for values in ([1, 2], [4, 8])]
    race = Comparison.of_runs("line", {"low": runs[:1], "high": runs[1:]})
    np.testing.assert_allclose(race.summary()["share"], [1, 0.25])


@pytest.mark.parametrize("group", ["generated", "unseen"])
def test_the_command_records_one_group(group, monkeypatch, capsys):
    recorded = []
    for name in ("fewshot", "generated", "hard", "unseen", "heuristic"):
        monkeypatch.setattr(recordings, f"record_{name}", lambda seconds, name=name: not recorded.append(name))
    assert cli.main(["record", group, "--seconds", "0"]) == 0
    assert recorded == [group] and capsys.readouterr().out == "Complete.\n"
