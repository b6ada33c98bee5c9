"""The configurations that a model scores best, found by hill climbing on its scores. Nothing is measured."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.compiler.schedules.space import ScheduleSpace
from toolkit.core.space import Config, Points, Space, row_keys
from toolkit.features.statistics import NAMES, loop_statistics
from toolkit.models.pretrained import for_programs
from toolkit.search.explorers import Score

CLIMBERS, POOL, STEPS = 2, 120, 2
# Climbing takes time. So it is kept for the two forms whose rules of thumb score best, if they are this close, and for
# the groups of nests that do this share of a form's work, or half as much as its heaviest nest.
CLOSE, SMALL = 0.5, 0.05
# Among thousands of candidates, the one that looks fastest is often one that the model is wrong about. So each knob
# that leaves the rules of thumb must promise this much, in powers of two of the time.
TOLL = 0.02
# What a difference in each kind of knob adds to the distance between two points. Other knobs add `OTHER_WEIGHT`.
KNOB_WEIGHTS = {"vector": 1.0, "jam": 0.4, "rows": 0.25, "vectors": 0.25, "lanes": 0.25, "order": 0.25, "form": 1.0}
OTHER_WEIGHT = 0.08
# Long code is slow to compile, and the corpus holds little of it. So a score rises with the size beyond the usual.
CODE, USUAL_CODE, CODE_PENALTY = NAMES.index("code_size"), 7.0, 0.15


def climbed(
    space: Space, score: Score, starts: Points, rng: np.random.Generator, steps: int = STEPS
) -> tuple[Points, NDArray[np.float64]]:
    """Distinct points with their scores: the starts, variations of them, and the neighbours of a few good points."""
    points, scores, seen, climbed_from = starts[:0], np.zeros(0), set[bytes](), set[int]()
    new = np.concatenate([starts, variations(space, starts, rng)]) if steps else starts
    for _ in range(max(steps, 1)):
        new = new[space.allows(new)]
        rows = {key: row for row, key in reversed([*enumerate(row_keys(new))]) if key not in seen}
        if not rows:
            break
        new, seen = new[sorted(rows.values())], seen | rows.keys()
        points, scores = np.concatenate([points, new]), np.concatenate([scores, score(new)])
        leaders = varied(space, points, scores, CLIMBERS, scores.std() / 2)
        parents = points[[row for row in leaders if row not in climbed_from]]
        mothers, fathers = points[np.argsort(scores)[rng.integers(min(len(points), 24), size=(2, 60))]]
        new = np.concatenate([space.neighbours(parents), space.mutate(space.cross(mothers, fathers, rng), rng)])
        climbed_from.update(leaders)
    return points, scores


def variations(space: Space, starts: Points, rng: np.random.Generator) -> Points:
    """The starts with other register tiles and a few other changes. A table has few such rows, and gives any."""
    if getattr(space, "recorded", False) or space.where:
        return space.sample(2 * POOL, rng)
    points = starts[rng.integers(len(starts), size=POOL)]
    chances = [0.5 if name.endswith(("rows", "vectors", "jam")) else 1.5 / len(space.names) for name in space.names]
    drawn = rng.integers(space.lengths, size=points.shape, dtype=np.int32)
    return np.where(rng.random(points.shape) < chances, drawn, points)


def varied(space: Space, points: Points, scores: NDArray[np.float64], count: int, penalty: float) -> list[int]:
    """Pick the rows of `count` points with low scores. Being like an earlier pick adds up to `penalty` to a score."""
    weights = np.array(
        [KNOB_WEIGHTS.get(name.rpartition("_")[2] if "tile_" not in name else "", OTHER_WEIGHT) for name in space.names]
    )
    likeness, picks = np.zeros(len(points)), list[int]()
    for _ in range(min(count, len(points))):
        hope = scores + penalty * likeness
        hope[picks] = np.inf
        picks.append(int(hope.argmin()))
        likeness += np.exp(-2 * ((points != points[picks[-1]]) @ weights))
    return picks


def usual_code(default_size: float) -> float:
    return max(default_size + 0.7, USUAL_CODE)


def scorer(space: ScheduleSpace, prior: Any, toll: float = 0.0) -> Score:
    """The prior's scores, with the penalties for long code and for each knob that leaves the rules of thumb."""
    (model, extract), starts = for_programs(prior, space), space.points(space.starts())

    def score(points: Points) -> NDArray[np.float64]:
        features = extract(space, both := np.concatenate([starts[:1], points]))
        sizes = (features if extract is loop_statistics else loop_statistics(space, both))[:, CODE]
        # The knobs that differ from the nearest rule of thumb. Any rule but the default counts as one more.
        changes = ((points[:, None] != starts).sum(axis=2) + (np.arange(len(starts)) > 0)).min(axis=1)
        tolls = toll * changes / max(len(space.summaries), 1)  # a knob acts on only one nest's share of the time
        penalty = CODE_PENALTY * np.maximum(sizes[1:] - usual_code(sizes[0]), 0)
        return model.predict(features)[1:] + penalty + tolls

    return score


def best_of(space: ScheduleSpace, prior: Any, steps: int) -> Config:
    """The allowed configuration that scores best, or else the default. With no `steps`, it is a rule of thumb."""
    starts = space.points(space.starts())
    points, scores = climbed(space, scorer(space, prior, TOLL), starts, np.random.default_rng(0), steps)
    return space.configs(points[[scores.argmin()]])[0] if len(points) else space.default


def leading(space: ScheduleSpace, prior: Any, configs: list[Config]) -> list[Config]:
    """The best of these configurations, and the second if it is `CLOSE`."""
    if len(configs) < 2:
        return configs
    model, extract = for_programs(prior, space)
    scores = model.predict(extract(space, space.points(configs)))
    return [configs[row] for row in np.argsort(scores, kind="stable")[:2] if scores[row] < scores.min() + CLOSE]


def favourite(space: ScheduleSpace, prior: Any, steps: int = STEPS) -> Config:
    """The best of each group of nests, in the form whose nests take the least time between them."""
    if not space.summaries:
        return space.default
    # The ranker cannot judge the products that a form leaves to the BLAS.
    forms = [form for form in space.offered_forms() if form != "blas"] or ["blas"]
    configs, groups = leading(space, prior, list(map(space.in_form, forms))), space.groups()
    best: dict[str, Config] = {}
    for config in configs:
        shares = space.expected_parts(config, 1.0)
        own = [group for group in groups if group.form == space.form_of(config) and group.space.names]
        weights = [sum(shares[nest] for nest in group.nests) for group in own]
        for group, weight in zip(own, weights, strict=True):
            if group.prefix not in best and weight >= min(SMALL, max(shares) / 2):
                best[group.prefix] = {group.prefix + k: v for k, v in best_of(group.space, prior, steps).items()}
            config |= best.get(group.prefix, {})
    allowed = [config for config in configs if not space.why_not(config)]
    return leading(space, prior, allowed)[0] if allowed else best_of(space, prior, STEPS)  # `where` may tie the groups
