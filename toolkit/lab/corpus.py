"""Records the corpus of generated programs in rounds. A ranker trained on the earlier rounds guides each round."""

from __future__ import annotations

import dataclasses
import functools
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.compiler.schedules.space import Group
from toolkit.compiler.target import host
from toolkit.core.errors import LooplabError
from toolkit.core.space import Points
from toolkit.features.statistics import loop_statistics
from toolkit.lab.batches import in_batches
from toolkit.lab.datasets import FORMAT, SUFFIX, folder, load_datasets, read_json, write_json
from toolkit.lab.programs.generator import Generated, generate
from toolkit.lab.timing_sheets import Sheet
from toolkit.measuring.process import Failure
from toolkit.models.pretrained import SHIPPED, load_prior, train_prior
from toolkit.search.favourites import CODE, TOLL, climbed, scorer, usual_code, variations, varied
from toolkit.search.unseen import Unseen

GROUP, UNSEEN = "generated", "unseen"
ROUNDS = (  # the seeds of their programs
    *(range(250), range(250, 550), range(550, 800), range(800, 1130)),
    *(range(1130, 1224), range(30_000, 30_050), range(1224, 1360)),
)
FIRST_REGION, LONG_ROUND = ROUNDS[4].start, 5
UNSEEN_SEEDS = range(31_000, 31_040)  # no model learns from these, and no setting is chosen on them
SIMILARITY_PENALTY = 0.175  # added to the score (a log2 of time) of a point that is just like an earlier pick
PART = 48  # the programs that every CPU records; each of the others is recorded by one


@dataclasses.dataclass(frozen=True)
class Effort:
    """The trials for a program with one group of nests, and the shares that are random and the ranker's favourites.

    The rest are changes to the fastest so far, in so many generations.
    """

    trials: int
    random: float
    favoured: float
    generations: int


SHORT, LONG = Effort(40, 0.3, 0.45, 3), Effort(100, 0.2, 0.3, 6)


def program_of(seed: int) -> Generated:
    """From the fifth round on, three programs in five are regions."""
    return generate(seed, region=seed >= FIRST_REGION and seed % 5 < 3)


def trials_of(seed: int, prior: str, effort: Effort = SHORT) -> Callable[[], dict[str, Any]]:
    """In a worker: choose, compile and verify one program's schedules. Returns the function that times them."""
    program, rng = program_of(seed), np.random.default_rng(seed)
    about = {"template": program.family, "dtype": program.dtype, "program": dataclasses.asdict(program)}
    sheet = Sheet(about, with_tokens=effort == SHORT)
    space = sheet.task.space
    tunable = (group for group in reversed(space.groups()) if group.nests and group.space.names)
    groups = list({group.prefix: group for group in tunable}.values())
    if not groups:
        raise LooplabError("it has no schedules")
    unseen, weights = Unseen(space, rng), [math.sqrt(group.space.summaries[0].work) for group in groups]
    for config in unseen.take(space.points(map(space.in_form, space.forms)), len(space.forms)):
        sheet.add(config)
    for group, weight in zip(groups, weights, strict=True):
        count = round(effort.trials * len(groups) ** 0.25 * weight / sum(weights))
        explore(sheet, group, dataclasses.replace(effort, trials=count), load_prior(prior), unseen)
    return sheet.timed


def explore(sheet: Sheet, group: Group, effort: Effort, prior: Any, unseen: Unseen) -> None:
    """Add schedules of one group of nests, while the other groups keep their defaults."""
    own, rng, base = group.space, unseen.rng, sheet.task.space.in_form(group.form)
    tried, count = list[tuple[float, Points]](), effort.trials

    def affordable(points: Points) -> Points:
        points = points[own.allows(points)]
        return points[loop_statistics(own, points)[:, CODE] < usual + rng.exponential(0.6, len(points))]

    def add(points: Points, most: int) -> None:
        configs = (base | {group.prefix + name: value for name, value in c.items()} for c in own.configs(points))
        for config in unseen.take(unseen.space.points(configs), max(min(most, count - len(tried)), 0)):
            (point,) = own.points([{name: config[group.prefix + name] for name in own.names}])
            tried.append((sheet.roughly(sheet.add(config)), point))

    starts = own.points(own.starts())
    usual = usual_code(loop_statistics(own, starts[:1])[0, CODE])
    score = scorer(own, prior, TOLL * rng.exponential())
    points, scores = climbed(own, score, starts, rng, steps=3)
    add(affordable(starts), len(starts))
    add(points[varied(own, points, scores, count, SIMILARITY_PENALTY)], round(effort.favoured * count))
    add(affordable(own.sample(8 * count, rng)), round(effort.random * count / 3))
    add(affordable(variations(own, starts, rng)), round(effort.random * count * 2 / 3))
    for left in range(effort.generations, 0, -1) if tried else ():
        parents = np.array([point for _, point in sorted(tried, key=lambda pair: pair[0])[:3]])
        near = np.concatenate([own.mutate(own.mutate(parents.repeat(30, axis=0), rng), rng), own.neighbours(parents)])
        if len(near := affordable(near)):
            hopes = score(near)
            near = near[np.argsort(hopes - 0.5 * hopes.std() * rng.gumbel(size=len(near)))]
            add(near, math.ceil((count - len(tried)) / left))


def machine() -> str:
    """The CPU and the instructions in use, as they stand in the files' names."""
    return f"{host().model}-{host().instructions}".lower().replace("avx-", "avx")


def seeds_in(content: Any) -> set[int]:
    return {int(name.rpartition("-")[2]) for name in (*content["shards"], *content["left out"])}


def record_round(
    group: str, number: int, seeds: Sequence[int], prior: Callable[[], str], until: float, effort: Effort = SHORT
) -> bool:
    path = folder() / group / f"{machine()}-{number}{SUFFIX}"
    content: Any = read_json(path) if path.exists() else {"format": FORMAT, "shards": {}, "left out": {}}
    done = seeds_in(content)
    for other in path.parent.glob(f"*-{number}{SUFFIX}"):
        done |= seeds_in(read_json(other)) - set(range(PART))
    jobs = {program_of(seed).name: (seed, prior(), effort) for seed in seeds if seed not in done}
    for batch in in_batches(trials_of, jobs):
        for name, shard in batch.items():
            failed = isinstance(shard, Failure)
            content["left out" if failed else "shards"][name] = shard.message[:200] if failed else shard
            del jobs[name]
        write_json(path, content)
        print(f"{group}, round {number}: {len(seeds) - len(jobs)} of {len(seeds)} programs", flush=True)
        if time.monotonic() > until:
            break
    return not jobs


def record_unseen(seconds: float = math.inf) -> bool:
    """Record the long searches that a first guess is held against. Returns whether they are complete."""
    return record_round(UNSEEN, 0, UNSEEN_SEEDS, lambda: str(SHIPPED), time.monotonic() + seconds, LONG)


def record_corpus(seconds: float = math.inf) -> bool:
    """Record what the corpus lacks, for about so long. Returns whether it is complete."""
    until = time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as scratch:

        @functools.cache
        def prior(number: int) -> str:
            if not number:
                return str(SHIPPED)
            earlier = load_datasets(GROUP, f"*-[0-{number - 1}]")
            train_prior(earlier, rounds=150, leaves=31).save(path := Path(scratch, f"{number}.txt"))
            return str(path)

        return all(
            record_round(GROUP, n, seeds, functools.partial(prior, n), until, LONG if n == LONG_ROUND else SHORT)
            for n, seeds in enumerate(ROUNDS)
        )
