"""The exercises of the notebooks on ranking, transfer, few-shot tuning, learned features, policies and claims."""

import numpy as np
import pandas as pd
import pytest
from grading import graded

import toolkit as tk
from toolkit.heuristic import policy
from toolkit.lab import fewshot, fewshot_race, neural
from toolkit.lab.heuristic import evaluation
from toolkit.lab.heuristic.table import load_timings
from toolkit.lab.results import load_result
from toolkit.lab.statistics import mean_interval


def test_ranking():
    wrong = {
        "logarithm": ["microseconds"],
        "tied pair": ["microseconds", "logarithm", "rounding"],
        "change of unit": "logarithm",
    }
    graded("ranking.harmless_changes", right=["logarithm", "microseconds"], wrong=wrong)
    noisy = load_result("losses-by-noise")
    means = noisy.pivot_table(["top5", "spearman"], "model", "noise")
    wrong = {"Spearman": means["spearman", "10% outliers"], "every kind": means["top5"].mean(axis=1)}
    graded("ranking.top_five", noisy, right=means["top5", "10% outliers"], wrong=wrong)


def test_operators():
    task = tk.kernels.jacobi_2d.task(*tk.kernels.jacobi_2d.example(m=100, n=100))
    best = tk.suggest(task)
    graded("operators.suggestion", task, right=best, wrong={"a dict": task.space.describe(best), "its knobs": {}})
    rows = [
        (a, b, 1.0 if a == b else {"x": 0.8, "y": 0.6, "z": 0.5}[a] - 0.4 * (b == "z")) for a in "xyz" for b in "xyz"
    ]
    pairs = pd.DataFrame(rows, columns=["source", "target", "spearman"])
    wrong = {"teacher first": ("z", "x"), "trained on y": ("y", "z"), "is the target": ("x", "y")}
    graded("operators.best_teacher", pairs, right=("x", "z"), wrong=wrong)


def test_few_shot():
    results = pd.concat(load_result(f"fewshot-{kernel}") for kernel in fewshot.SOURCES)
    shares = (results["optimum"] / results["best"]).groupby([results["trial"], results["method"]]).mean()
    lead = {trial: shares[trial, "genetic + NCS"] - shares[trial, "genetic"] for trial in (5, 10)}
    graded("few_shot.genetic_lead", results, right=lead[10], wrong={"sign": -lead[10], "trial 5": lead[5]})
    trials = {
        s: fewshot_race.to_reach(results, slack=s).query("method == 'copula'")["trial"].mean() for s in (0, 0.02, 2)
    }
    graded("few_shot.nearly_there", results, right=trials[0.02], wrong={"a slack": trials[0], "0.02": trials[2]})
    last = results.query("trial == 30").eval("written / best")
    graded("few_shot.least_speed_up", results, right=last.min(), wrong={"upside": 1 / last.max(), "mean": last.mean()})


def test_first_guess():
    shares = pd.DataFrame({"suggestion": [0.5, 0.85, 1, 1], "rule of thumb": [0.9, 0.5, 0.6, 0.7], "family": [*"abbc"]})
    wrong = {"Turn the ratio": 3, "fastest schedule": 2, "their count": 0.25}
    graded("first_guess.slower_than_the_rule", shares, right=np.int64(1), wrong=wrong)
    graded("first_guess.hardest_family", shares, right="a", wrong={"another family": "b", "one family": ["a", "b"]})
    assert tk.check("first_guess.hardest_family", ["a"], shares)


def test_learned_features():
    results = load_result("learned-0")
    marks = results.groupby(["model", "fold"])["pairwise"].mean().unstack()
    wrong = {"does best": marks.idxmax(axis=1), "a family for each": marks.idxmin(axis=0)}
    graded("learned.worst_family", results, right=marks.idxmin(axis=1).to_dict(), wrong=wrong)


@pytest.mark.skipif(not neural.available(), reason="needs the extra `neural`")
def test_a_search_with_the_tree_lstm():
    wrong = {"default model": tk.Guided(), "the searcher": neural.TreeLSTM(), "is a Ranker": tk.Guided(tk.Ranker())}
    graded("learned.tree_search", right=tk.Guided(neural.TreeLSTM()), wrong=wrong)


def test_policies():
    timings, shipped = load_timings("unseen-avx2"), policy.shipped("AVX2")
    wary = evaluation.score(timings, shipped.decide(timings.states, 30))
    wrong = {"arithmetic": wary["mean"], "too low": 0.5}
    graded("policies.careful", shipped, timings, right=wary["geometric mean"], wrong=wrong)
    timings = load_timings("avx512")
    actions = np.full(len(timings.names), timings.actions[-1])
    names = [timings.names[n] for n in np.argsort(timings.speedups[:, actions[0]])]
    wrong = {"gained most": names[-3:], "fare worse": names[20:23], "you gave 1": names[:1]}
    graded("policies.most_harmed", timings, actions, right=names[:3], wrong=wrong)


def test_claims():
    race = load_result("convergence")
    early, late = ((shares["Guided"] - shares["Random"])[:, 0] for shares in map(race.by_seed, (15, 50)))
    wrong = {"other way": mean_interval(-early), "50 trials": mean_interval(late), "3 numbers": early.mean()}
    graded("claims.early_lead", race, right=mean_interval(early), wrong=wrong)
    graded("claims.half_the_width", right=4, wrong={"√2": 2, "too high": 8})
