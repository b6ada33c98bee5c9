"""Guided search: let a cost model choose what is worth measuring."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.core.errors import LooplabError
from toolkit.core.space import Config, Points
from toolkit.core.task import Record, Task, Trial
from toolkit.features import statistics
from toolkit.features.extractors import Extractor, extractor, feature_names
from toolkit.features.knobs import knob_features
from toolkit.models.model import Model, fresh
from toolkit.models.ranker import Ranker
from toolkit.search.explorers import EXPLORERS, Explorer, evolution
from toolkit.search.history import as_records, carry_over, fastest, filled, usable
from toolkit.search.options import describe, share, whole
from toolkit.search.prior import Prior, from_history, from_pretrained, trust
from toolkit.search.unseen import Unseen

MOST_ROWS = 400  # the model trains on no more trials than this, so a round's cost stops growing


class Guided:
    """Works in rounds: generate candidates, predict, select, measure, add the results, retrain."""

    def __init__(
        self,
        model: Any = None,
        *,
        features: str | Extractor | None = None,
        history: Iterable[Record] | None = None,
        pretrained: Any = None,
        explorer: str | Explorer = "neighbours",
        explore: float = 0.2,
        batch: int = 3,
        starts: int = 10,
        candidates: int = 1000,
        first: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        if not callable(explorer) and explorer not in list(EXPLORERS):
            raise LooplabError(f"There is no explorer {explorer!r}. Choose from {', '.join(EXPLORERS)}.")
        self.model, self.features, self.explorer = model, features, explorer
        self.history, self.pretrained = as_records(history), pretrained
        self.explore, self.batch = share("explore", explore), whole("batch", batch)
        self.starts, self.candidates = whole("starts", starts), whole("candidates", candidates, least=10)
        self.first = [first] if isinstance(first, Mapping) else list(first)

    def start(self, task: Task, rng: np.random.Generator) -> None:
        self.space, self.rng, self.unseen = task.space, rng, Unseen(task.space, rng)
        self.learner = fresh(Ranker() if self.model is None else self.model, rng)
        own = getattr(self.learner, "features", None)
        self.extract = extractor(own if self.features is None else self.features, self.space)
        self.feature_names = feature_names(self.extract, self.space)
        self.fitted: Model | None = None
        self.points: list[Points] = []
        self.seconds: list[float] = []
        self.queue = self.space.points(self.first)
        self._predicted: dict[bytes, float] = {}
        self.priors, self.hints = from_pretrained(self.pretrained, self.space), self.queue[:0]
        if self.history is not None:
            loops = self.extract is not knob_features and statistics.has_loops(self.space)
            records = usable(self.history, self.space, loops=loops)
            self.priors += from_history(
                records, self.space, Ranker() if self.model is None else self.model, self.extract, rng
            )
            bests = [carry_over(fastest(record, 5), record.space, self.space) for record in records]
            self.hints = filled(np.concatenate([self.hints, *bests]), self.space, rng)
        self.weights = [1.0] * len(self.priors)
        self.yardstick = self.unseen.sample(200 if self.priors else 0)
        self.spreads = [self._spread(p) for p in self.priors]

    def _spread(self, prior: Prior) -> float:
        return float(np.std(prior.model.predict(prior.extract(self.space, self.yardstick)))) or 1.0

    def ask(self, count: int) -> list[Config]:
        configs = self.unseen.take(self.queue, count)
        if len(configs) < count:
            self.queue = self.plan(count - len(configs) + count * ((self.batch - 1) // count))
            configs += self.unseen.take(self.queue, count - len(configs))
        return configs

    def plan(self, count: int) -> Points:
        self.retrain()
        if self.fitted is None and not self.priors:
            return self.unseen.sample(count)
        pool = self.unseen.sample(self.candidates // 4)
        if not len(pool):
            return pool
        candidates = self.generate(pool)
        scores = self.scores(candidates)
        return self.select(candidates, scores, pool, count)

    def generate(self, pool: Points) -> Points:
        explorer = EXPLORERS[self.explorer] if isinstance(self.explorer, str) else self.explorer
        if self.seconds:
            parents = np.array(self.points)[np.argsort(self.seconds, kind="stable")[:16]]
        else:
            parents = np.concatenate([self.hints, pool])
            parents, explorer = parents[np.argsort(self._worth(parents))[:16]], evolution
        found = explorer(self.space, parents, self._worth, self.candidates - len(pool), self.rng)
        return self.unseen.among(np.concatenate([pool, self.hints, found]))

    def select(self, candidates: Points, scores: NDArray[np.float64], pool: Points, count: int) -> Points:
        order = np.lexsort((self.rng.random(len(scores)), scores))
        picks = order[:count]
        wild = np.flatnonzero(self.rng.random(len(picks)) < self.explore) if self.seconds else []
        eligible = np.argsort(scores[: len(pool)])[: 1 + len(pool) // (5 if self.priors else 1)]
        picks = np.concatenate([picks[: len(picks) - len(wild)], self.rng.choice(eligible, len(wild))])
        self._predicted.update(zip(self.space.keys(candidates[picks]), scores[picks].tolist(), strict=True))
        return self.unseen.among(candidates[np.concatenate([picks, order[:count]])])[:count]

    def tell(self, trial: Trial) -> None:
        self.points.append(self.unseen.mark(trial.config))
        self.seconds.append(trial.seconds)

    def retrain(self) -> None:
        if len(self.seconds) < (3 if self.priors else self.starts) or len(set(self.seconds)) < 2:
            return
        order = np.argsort(self.seconds, kind="stable")
        rows = np.concatenate([order[: MOST_ROWS // 2], self.rng.permutation(order[MOST_ROWS // 2 :])])[:MOST_ROWS]
        points, seconds = np.array(self.points)[rows], np.array(self.seconds)[rows]
        if isinstance(self.learner, Ranker):
            self.learner.random_state = int(self.rng.integers(2**31))
        self.learner.fit(self.extract(self.space, points), seconds)
        self.fitted = self.learner
        if self.priors:
            self.spread = self._spread(Prior(self.learner, self.extract))
            self.weights = [trust(seconds, p.model.predict(p.extract(self.space, points))) for p in self.priors]

    def scores(self, points: Points) -> NDArray[np.float64]:
        total = np.zeros(len(points))
        if self.fitted is not None:
            total += self.fitted.predict(self.extract(self.space, points)) / (self.spread if self.priors else 1)
        for prior, weight, spread in zip(self.priors, self.weights, self.spreads, strict=True):
            total += weight / spread * prior.model.predict(prior.extract(self.space, points))
        return total

    def _worth(self, points: Points) -> NDArray[np.float64]:
        worth, allowed = np.full(len(points), np.inf), self.space.allows(points)
        if allowed.any():
            worth[allowed] = self.scores(points[allowed])
        return worth

    def predicted(self, config: Config) -> float | None:
        return self._predicted.get(self.space.keys(self.space.points([config]))[0])

    def __repr__(self) -> str:
        return describe(self)
