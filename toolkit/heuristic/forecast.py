"""What the pretrained ranker expects a function to gain from a schedule. It is a part of the policy's state."""

from __future__ import annotations

import math

import numpy as np

from toolkit.compiler.driver.program import Program
from toolkit.compiler.schedules.space import ScheduleSpace
from toolkit.compiler.target import host
from toolkit.core.space import Config
from toolkit.models.pretrained import load_prior
from toolkit.search.favourites import favourite, scorer

PER_DOUBLING = 4  # a count is a logarithm, rounded to so many parts of a doubling
INTERLEAVED = 4  # the vectors that LLVM usually gives a loop


def as_llvm_would(space: ScheduleSpace) -> Config:
    """The schedule most like numba's default: the loops in their order, with the innermost one in the lanes."""
    config = space.default
    for lead, prefix in space.prefixes.items():
        own = {name.removeprefix(prefix): values for name, values in space.knobs.items() if name.startswith(prefix)}
        plain = {name: 0 if name.startswith(("tile_", "block_")) else "no" for name in own}
        plain |= {"order": ",".join(lead.loops[: lead.band]), "rows": 1, "unroll": 1, "vectors": INTERLEAVED}
        plain |= {"vector": lead.loops[-1] if lead.vectorisable[-1] else "none"}
        config |= {prefix + name: value for name, value in plain.items() if value in own.get(name, ())}
    return config


class Forecast:
    """The ranker's `favourite` and its best `rule_of_thumb` for a program, and the `counts` that `FORECASTS` names."""

    def __init__(self, program: Program) -> None:
        self.program, self.space = program, ScheduleSpace(program.summaries, host(), forms=program.other_forms)
        space, prior = self.space, load_prior()
        self.favourite, self.rule_of_thumb = favourite(space, prior), favourite(space, prior, steps=0)
        points = space.points([as_llvm_would(space), self.favourite, self.rule_of_thumb])
        default, best, by_rule = scorer(space, prior)(points) if space.summaries else np.zeros(3)
        plan = max(space.plans(points[1:2]), key=lambda plan: plan.share[0], default=None)
        length = plan.summary.extents[plan.vector[0]] if plan and plan.vector[0] >= 0 else 1
        logarithms = default - best, default - by_rule, best, math.log2(length)
        self.counts = tuple(max(round(PER_DOUBLING * float(logarithm)), 0) for logarithm in logarithms)
