"""IR tokens, loop trees, the networks that read them, and the few-shot experiment."""

import copy
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import toolkit as tk
from toolkit.compiler.schedules.space import ScheduleSpace
from toolkit.features import tree
from toolkit.features.tokens import WINDOW, ir_tokens, tokenise
from toolkit.lab import fewshot, neural
from toolkit.lab.datasets import write_json
from toolkit.lab.fewshot_race import Afterwards, to_reach
from toolkit.lab.results import load_result
from toolkit.measuring.messages import Build
from toolkit.models.metrics import pairwise_accuracy
from toolkit.models.model import fit_records
from toolkit.search.reuse import Reuse
from toolkit.search.scored import RankerScorer, Scored

needs_extra = pytest.mark.skipif(not neural.available(), reason="needs the extra neural")

IR = """
define void @sum(ptr %x) {
entry:
  br label %rows
rows:                                  ; preds = %entry, %"row done"
  %i = phi i64 [ 0, %entry ], [ %next, %"row done" ]
  br label %cells
"row done":
  %next = add i64 %i, 1
  %last = icmp eq i64 %next, 100
  br i1 %last, label %exit, label %rows
cells:
  %p = getelementptr float, ptr %x, i64 %i
  %v = tail call <16 x float> @llvm.masked.load.v16f32.p0(ptr %p, <16 x i1> %mask)
  %total = fadd reassoc <16 x float> %v, splat (float 2.5)
  br i1 %more, label %cells, label %"row done"
exit:
  ret void
}

define i32 @wrapper() {
  ret i32 0
}
"""
HOT = ("loop:2", "masked.load:16xfloat", "fadd:16xfloat", "br")


def configs_and_seconds(record):
    return [trial.config for trial in record.trials], [trial.seconds for trial in record.trials]


def test_tokens_put_the_deepest_loop_first_and_forget_names_and_constants():
    outer = ("loop:1", "phi:i64", "br", "add:i64", "icmp:i64:7", "br")
    assert tokenise(IR) == (*HOT, *outer, "loop:0", "br", "ret")
    assert tokenise(
        IR.replace("cells", "b7").replace("%v", "%.9").replace("2.5", "4.0").replace("100", "90")
    ) == tokenise(IR)
    assert tokenise("") == ()


def test_ir_longer_than_the_window_keeps_the_hottest_loop_of_each_function():
    assert tokenise(IR, window=4) == HOT
    assert tokenise(IR + IR, window=8) == HOT + HOT
    assert len(tokenise(IR.replace("  %total =", "  %t = fmul float %v, %v\n" * 2000 + "  %total ="))) == WINDOW


def test_a_candidate_is_compiled_once_for_its_tokens_and_its_trial(monkeypatch):
    task = tk.kernels.matvec.task(*tk.kernels.matvec.example(m=24, n=40))
    lanes = task.space.default["lanes"]
    configs = [task.completed({"vector": "j", "rows": rows}) for rows in (1, 2, 3)]
    with closing(task.measurer()) as measurer:
        sequences = ir_tokens(task, configs[:2])
        assert all(f"fadd:{lanes}xfloat" in sequence for sequence in sequences) and sequences[0] != sequences[1]
        built = [set(worker.built) for worker in measurer.pool.workers]
        assert all(trial.ok for trial in measurer.measure(configs[1::-1]))
        since = set().union(*(w.built - before for w, before in zip(measurer.pool.workers, built, strict=True)))
        assert since == Build(measurer.pool.setup.reference.module).parts
        measurer.stop.set()
        assert ir_tokens(task, configs)[:2] == sequences  # a stopped search gets no error
    monkeypatch.setattr(task, "inspect", None)
    assert ir_tokens(task, configs[:2]) == sequences


def test_tokens_that_cannot_be_had_are_refused():
    with pytest.raises(tk.LooplabError, match="has no IR"):
        ir_tokens(tk.objective(lambda x: x, knobs={"x": [1, 2]}), [{"x": 1}])
    source = tk.load_dataset("fewshot/depthwise-12")
    with pytest.raises(tk.LooplabError, match="its own trials only"):
        ir_tokens(source, source.space.configs(source.space.neighbours(source.space.listed())))
    source.about["token_version"] = 0
    with pytest.raises(tk.LooplabError, match="Record it again"):
        ir_tokens(source, [])


def test_a_tree_follows_its_schedule():
    recorded = tk.load_dataset("corpus/matmul-1-float32-native").space
    space = ScheduleSpace(recorded.summaries, recorded.target)
    config = space.default | {"order": "j,i", "lanes": 16, "vectors": 2, "rows": 4, "tile_k": 64, "pack_a": "no"}
    (trees,) = tree.loop_trees(space, space.points([config]))
    assert tree.show(trees).splitlines() == [
        "0: nest",
        "  7: loop of 8 steps, used by 10, 12, 14",
        "    8: loop of 16 steps, used by 14, 16",
        "      15: copy, used by 14",
        "      9: loop of 128 steps, used by 12, 16",
        "        10: loop of 64 steps, used by 12, 14",
        "          11: statement, used by 16",
        "            12: read, used by 11",
        "            14: read, used by 11",
        "        16: write",
    ]
    with pytest.raises(tk.LooplabError, match="no loop tree"):
        tree.loop_trees(tk.objective(lambda x: x, knobs={"x": [1]}).space, np.zeros((1, 1), np.int32))


def test_without_the_extra_a_network_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    for name in ("NCS", "TreeLSTM", "GraphNetwork"):
        with pytest.raises(tk.LooplabError, match=r'pip install "\.\[neural\]"'):
            getattr(neural, name)


@needs_extra
@pytest.mark.parametrize("name", ["TreeLSTM", "GraphNetwork"])
def test_a_tree_network_learns_saves_and_guides(name, tmp_path):
    from toolkit.lab.neural import training

    kind, (*history, unseen) = getattr(neural, name), fewshot.sources("syr2k")
    model = fit_records(kind(epochs=15), history, kind.features)
    configs, seconds = configs_and_seconds(unseen)
    trees = model.features(unseen.space, unseen.space.points(configs))
    scores = model.predict(trees)
    assert pairwise_accuracy(seconds, scores) > 0.7
    assert model.predict(trees[5:8]) == pytest.approx(scores[5:8], abs=1e-5) and not len(model.predict([]))

    model.save(tmp_path / "weights")
    assert (kind.load(tmp_path / "weights").predict(trees) == scores).all()
    with pytest.raises(tk.LooplabError, match=f"it is a {name}"):
        neural.NCS.load(tmp_path / "weights")

    compiled = training._step._cache_size(), training._apply._cache_size()
    task, guided = fewshot.target("depthwise", 20), tk.Guided(kind(epochs=2), pretrained=model, candidates=100)
    assert len(tk.tune(task, guided, trials=12, seed=0, progress=False).trials) == 12
    assert isinstance(guided.fitted, kind)
    assert RankerScorer([unseen], model=kind(epochs=1))(unseen, configs).shape == (len(configs),)
    assert (training._step._cache_size(), training._apply._cache_size()) == compiled


@needs_extra
def test_ncs_votes_for_the_fast_at_a_new_size(tmp_path):
    ncs, task = neural.NCS(epochs=8).fit(fewshot.sources("syr2k")), fewshot.target("syr2k", 112)
    configs, seconds = configs_and_seconds(task)
    votes = -ncs(task, configs)
    assert {0, 4} <= set(votes) <= set(range(6))
    assert np.median(np.array(seconds)[votes >= 3]) < 0.7 * np.median(seconds)
    assert ncs.votes([(), ("unheard of",) * 2 * WINDOW])[0] == 0

    run = tk.tune(task, Scored(tk.Random(), ncs), trials=8, seed=0, progress=False)
    assert np.median([trial.seconds for trial in run.trials]) < 0.8 * np.median(seconds)

    soft = copy.copy(ncs)
    soft.soft = True
    soft.save(tmp_path / "ncs.npz")
    assert (neural.NCS.load(tmp_path / "ncs.npz")(task, configs[:40]) == soft(task, configs[:40])).all()
    with pytest.raises(tk.LooplabError, match=r"as \(task, run\)"):
        neural.NCS().fit([run])
    adapted = neural.NCS(epochs=1).fit([(task, run)], start=ncs)
    assert len(adapted.voters) == 5 and adapted.vocabulary == ncs.vocabulary
    assert np.median(np.array(seconds)[-adapted(task, configs) >= 3]) < 0.7 * np.median(seconds)  # it has not forgotten


@needs_extra
def test_networks_refuse_bad_input(tmp_path):
    np.savez(tmp_path / "objects.npz", header=np.array([{}], object))
    (tmp_path / "text").write_text("not weights")
    refused = {
        "not been fitted": [lambda: neural.TreeLSTM().predict([]), lambda: neural.NCS().votes([])],
        "reads loop trees": [lambda: neural.GraphNetwork().fit(np.zeros((2, 3)), [1, 2])],
        "needs trials": [lambda: neural.TreeLSTM().fit([], [])],
        "nothing to learn": [lambda: neural.NCS().fit([])],
        "epochs must": [lambda: neural.NCS(epochs=0)],
        "does not hold": [lambda n=n: neural.TreeLSTM.load(tmp_path / n) for n in ("objects.npz", "text", "absent")],
    }
    for message, calls in refused.items():
        for call in calls:
            with pytest.raises(tk.LooplabError, match=message):
                call()


def test_a_recording_resumes_with_tokens_for_every_row(tmp_path, monkeypatch):
    assert fewshot.record_fewshot(0)
    monkeypatch.setenv("LOOPLAB_DATASETS", str(tmp_path))
    assert not fewshot.record_fewshot(0)
    family = fewshot.Family("transpose", (8, 12), lambda n: {"m": n, "n": n}, {"rows": [1, 2], "vector": ["i"]})
    monkeypatch.setattr(fewshot, "FAMILIES", {"tiny": family})
    write_json(tmp_path / "fewshot" / "tiny-8.json.gz", fewshot.whole_space("tiny", 8)())
    assert not fewshot.record_fewshot(0)
    write_json(tmp_path / "fewshot" / "tiny-12.json.gz", fewshot.whole_space("tiny", 12)())
    assert fewshot.record_fewshot(0)
    shard, template = fewshot.target("tiny", 12), tk.kernels.transpose
    assert len(shard.trials) == len(shard.about["costs"]) == 2 and shard.about["written_seconds"] > 0
    configs = configs_and_seconds(shard)[0]
    recorded = ir_tokens(shard, configs)
    assert all(recorded) and recorded == ir_tokens(template.task(*template.example(m=12, n=12)), configs)


def test_reuse_and_reordering_afterwards():
    history, task = fewshot.sources("syr2k"), fewshot.target("syr2k", 240)
    run = tk.tune(task, Reuse(history), trials=50, seed=0, progress=False)
    nearest_best = min(history[2].trials, key=lambda trial: trial.seconds).config
    assert len(run.trials) == 50 and run.trials[0].seconds == tk.measure(task, nearest_best).seconds
    ordered = Afterwards(run.trials[:9], lambda task, configs: [-n for n in range(len(configs))])
    assert tk.tune(task, ordered, trials=20, progress=False).best.seconds == min(t.seconds for t in run.trials[:9])


def test_savings_are_counted_against_the_copula_and_a_miss_is_charged_in_full():
    curves = {"copula": {1: 3, 8: 2, 10: 2}, "early": {3: 1, 10: 1}, "never": {1: 2.1, 10: 2.1, 20: 1}}
    rows = [("k", 1, 0, method, trial, best) for method, curve in curves.items() for trial, best in curve.items()]
    results = pd.DataFrame(rows, columns=["kernel", "n", "seed", "method", "trial", "best"])
    ends = to_reach(results, budget=10)
    assert ends["saved"].tolist() == [0, 0.5, -0.2] and ends["reached"].tolist() == [True, True, False]
    assert to_reach(results, budget=10, slack=0.1)["trial"].tolist() == [8, 3, 1]


def test_every_recorded_search_had_the_same_budget():
    results = pd.concat(load_result(f"fewshot-{kernel}") for kernel in fewshot.SOURCES)
    last = results.groupby(["kernel", "n", "seed", "method"]).last()
    assert len(last) == 39 * 10 * 14
    for (family, n), short in last[last["trial"] < 30].groupby(["kernel", "n"]):  # these measured the whole space
        assert len(fewshot.target(family, n).trials) < 30 and (short["best"] == short["optimum"]).all()
