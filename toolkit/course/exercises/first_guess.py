"""Exercises on the errors of a cost model."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from toolkit.course.exercises.checking import exercise, numbers, require, words


@exercise
def slower_than_the_rule(answer: Any, shares: pd.DataFrame) -> str:
    """Give one whole number: the programs whose suggestion has under 0.9 of the speed of their rule of thumb."""
    ratios = shares["suggestion"] / shares["rule of thumb"]
    count, better = int((ratios < 0.9).sum()), int((1 / ratios < 0.9).sum())
    slips = {
        "That counts the programs on which the rule of thumb loses. Turn the ratio over.": better,
        "That compares the suggestion with the fastest schedule. Divide it by the rule of thumb first.": int(
            (shares["suggestion"] < 0.9).sum()
        ),
        "That is their share. Give their count.": count / len(shares),
    }
    numbers(answer, count, slips, hint="Divide one column by the other, and count the ratios under 0.9.")
    return f"The ranker loses a tenth or more on {count} programs, and the rule of thumb on {better}."


@exercise
def hardest_family(answer: Any, shares: pd.DataFrame) -> str:
    """Give one name: the family whose suggestions have the lowest geometric mean share."""
    means = np.exp(np.log(shares["suggestion"]).groupby(shares["family"]).mean())
    given = words([answer] if isinstance(answer, str) else answer, means.index)
    require(len(given) == 1, "Give the name of one family.")
    require(
        means[given[0]] < means.min() + 0.005,
        f"The suggestions for {given[0]} reach {means[given[0]]:.2f}, and another family does worse. Average the "
        "logarithms of the shares within each family.",
    )
    count = (shares["family"] == given[0]).sum()
    return f"It reaches {means[given[0]]:.2f}, though that rests on only {count} of the programs."
