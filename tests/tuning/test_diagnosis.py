import inspect
import re

import numpy as np
import pytest

import toolkit as tk
from toolkit.core.space import Space
from toolkit.core.task import Trial
from toolkit.tuning.diagnosis import diagnose

SPACE = Space({name: range(20) for name in "abcde"})


def measured(points, score=lambda seconds, number: None):
    seconds = (1.0 + points.sum(axis=1)).tolist()
    return [
        Trial(c, s, predicted=score(s, i)) for i, (c, s) in enumerate(zip(SPACE.configs(points), seconds, strict=True))
    ]


def scattered(count):
    return SPACE.sample(count, np.random.default_rng(1))


def circling(count):
    best = np.zeros((1, 5), np.int32)
    return np.concatenate([best, SPACE.neighbours(best)])[:count]


def test_circling_the_best_is_stuck():
    found = diagnose(SPACE, measured(circling(60)))
    assert (found.verdict, found.plateau, found.diversity, found.accuracy) == ("stuck exploiting", 59, 0, None)
    assert "last 59 of its 60 trials" in str(found)


@pytest.mark.parametrize(
    ("score", "accuracy", "advice"),
    [
        (lambda seconds, number: None, None, "No model"),
        (lambda seconds, number: seconds, 1, "explore=0.1"),
        (lambda seconds, number: 0.0, 0.5, "too weak"),
        (lambda seconds, number: seconds + 1000 * (number // 30), pytest.approx(1, abs=0.05), "explore=0.1"),
    ],
)
def test_advice_to_a_wanderer_follows_the_model(score, accuracy, advice):
    found = diagnose(SPACE, measured(scattered(120), score))
    assert (found.verdict, found.accuracy) == ("wandering", accuracy)
    assert found.diversity == pytest.approx(1, abs=0.15)
    assert advice in found.advice
    assert set(re.findall(r"Guided\((\w+)=", found.advice)) <= set(inspect.signature(tk.Guided).parameters)


def test_a_mix_of_near_and_far_is_healthy():
    points = circling(80)
    points[1::4] = scattered(20)
    assert diagnose(SPACE, measured(points)).verdict == "healthy"


def test_short_failed_and_exhausted_runs():
    assert diagnose(SPACE, []).verdict == diagnose(SPACE, measured(scattered(29))).verdict == "too early"
    assert "No trial has succeeded" in str(
        diagnose(SPACE, [Trial.failed(c, "crash") for c in SPACE.configs(scattered(40))])
    )
    assert "nothing to change" in str(diagnose(Space({"x": [1]}), [Trial({"x": 1}, 1.0)]))
    assert diagnose(Space({"x": range(999)}), [Trial({"x": x}, 1.0) for x in range(40)]).diversity is None
