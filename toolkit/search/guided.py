"""Guided search: let a cost model choose what is worth measuring."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolkit.core.errors import LooplabError
from toolkit.core.space import Config, Points
from toolkit.core.task import Record, Task, Trial
from toolkit.features.extractors import Extractor, feature_names
from toolkit.features.statistics import has_loops
from toolkit.models.model import CONSTANT, Model
from toolkit.search.explorers import EXPLORERS, Explorer, evolution, round_first
from toolkit.search.history import as_records, best_carried_over
from toolkit.search.options import describe, share, whole
from toolkit.search.portfolio import Portfolio
from toolkit.search.prior import WeightedModel, from_history, from_pretrained, learner, portfolio_of, reweighed, verdict
from toolkit.search.process import Process, log_improvement, normal_scores
from toolkit.search.unseen import Unseen

DARING = 15  # at explore=1, the mean bonus of a point far from all trials, in standard deviations of the scores
MOST_ROWS = 300  # the model trains on the fastest trials and a sample of the rest, so a round's cost stops growing
PARENTS = 16
CONSTANT_FITS = 3  # in a row, before a warning
# The model's weight in a blended score, by whether the task has loops. The Gaussian process has the rest.
TREES_ON_KNOBS, TREES_ON_LOOPS = 0.3, 0.7
ONE_BY_ONE = 100  # up to this trial, the Gaussian process is updated with each result before the next pick


class Guided:
    """Works in rounds of six steps: generate candidates, predict, select, measure, add the results, retrain.

    model: a cost model or a scikit-learn regressor, which is copied; `Ranker()` by default.
    features: "knobs", "loops" or a function `(space, points) -> features`; by default all that the task has.
    process: whether a Gaussian process over the knobs predicts beside the model. It never does beside a prior.
    history: runs or tables to learn from before the first trial.
    pretrained: a prior over loop statistics: True for the shipped one, a path, or a fitted model.
    explorer: how candidates are generated: "neighbours", "evolution" or "annealing".
    explore: from 0, which measures the model's favourites only, to 1, which goes wherever least is known.
    batch: trials a round, at first; rounds grow longer as trials add up.
    starts: trials before the first model. They are random, or a pretrained prior chooses them together.
    candidates: how many a round scores.
    first: configurations to measure before anything else.

    During and after a search, `fitted` is the latest model of its trials (None before the first), `extract` and
    `feature_names` say what that reads, and `priors` are the other models with their present weights.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        features: str | Extractor | None = None,
        process: bool = True,
        history: Iterable[Record] | None = None,
        pretrained: Any = None,
        explorer: str | Explorer = "neighbours",
        explore: float = 0.2,
        batch: int = 3,
        starts: int = 10,
        candidates: int = 800,
        first: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        if not callable(explorer) and explorer not in list(EXPLORERS):
            raise LooplabError(f"There is no explorer {explorer!r}. Choose from {', '.join(EXPLORERS)}.")
        self.model, self.features, self.explorer, self.process = model, features, explorer, process
        self.history, self.pretrained = as_records(history), pretrained
        self.explore, self.batch = share("explore", explore), whole("batch", batch)
        self.starts, self.candidates = whole("starts", starts), whole("candidates", candidates, least=10)
        self.first = [first] if isinstance(first, Mapping) else list(first)
        self.fitted: Model | None = None

    def start(self, task: Task, rng: np.random.Generator) -> None:
        space = self.space = task.space
        self.rng, self.unseen, self.queue = rng, Unseen(space, rng), space.points(self.first)
        self.learner, self.extract = learner(self.model, self.features, space, rng)
        self.fitted, self._constant_fits = None, 0
        self.points: list[Points] = []
        self.seconds: list[float] = []
        self._predicted: dict[bytes, float] = {}
        self.weighted_models: list[WeightedModel] = []
        self.priors, self._records = from_history(self.history, task, self.learner, self.extract)
        self._informed, self._fitted_at, self._asked = False, 0, list[Config]()
        self.portfolio: Portfolio | None = None
        if not len(self.queue) or self.pretrained is not True:  # the shipped ranker can wait for the first trials
            self.inform()

    def inform(self) -> None:
        """Load the priors and the history's best configurations."""
        space, priors = self.space, self.priors + from_pretrained(self.pretrained, self.space, self.features)
        self.hints, self._informed = best_carried_over(self._records, space, self.rng), True
        self.yardstick = self.unseen.sample(200) if priors else space.points([])
        self.weighted_models = self.priors = [prior.standardised(space, self.yardstick) for prior in priors]
        if len(self.seconds) < self.starts:
            self.portfolio = portfolio_of(priors, space, self.rng)

    def ask(self, count: int) -> list[Config]:
        """Step 4: hand out this round's picks to be measured."""
        configs = self.unseen.take(self.queue, count)
        if not configs and not self._informed:
            self.inform()
        if len(configs) < count and self.portfolio and max(len(self._asked), len(self.seconds)) < self.starts:
            configs += self.opening(self.portfolio, configs, count - len(configs))
        if len(configs) < count and self._informed:
            batch = 1 if self.blended and len(self.seconds) < ONE_BY_ONE else self.round_length
            self.queue = self.plan(count * math.ceil(batch / count) - len(configs))
            configs += self.unseen.take(self.queue, count - len(configs))
        self._asked += configs if len(self._asked) < self.starts else []
        return configs

    def opening(self, portfolio: Portfolio, chosen: list[Config], count: int) -> list[Config]:
        """The first picks, which a prior makes before there are enough trials for a model of their own."""
        known, seconds = self.training_set()
        asked, told = self.space.points([*self._asked, *chosen]), set(self.space.keys(known))
        waiting = asked[np.array([key not in told for key in self.space.keys(asked)], bool)]
        return self.unseen.take(portfolio.picks(known, seconds, waiting, self.unseen, count), count)

    def tell(self, trial: Trial) -> None:
        """Step 5: add the result."""
        self.points.append(self.unseen.mark(trial.config))
        self.seconds.append(trial.seconds)

    def plan(self, count: int) -> Points:
        """One round's picks."""
        known, seconds = self.training_set()
        self.known, self.measured = known, normal_scores(seconds) if len(seconds) else seconds
        if not self.blended or self.fitted is None or len(self.seconds) >= self._fitted_at + self.round_length:
            self.retrain(known, seconds)
        size, choosy = max(self.candidates // 4, count), self.blended and self.fitted is not None
        pool = self.unseen.sample(size * (2 if choosy else 1))
        if choosy:  # keep the half with more powers of two
            pool = round_first(self.space, pool, self.rng)[: max(len(pool) // 2, count)]
        if not self.weighted_models or not len(pool):
            return round_first(self.space, pool, self.rng)[:count]
        return self.select(self.generate(known, pool), count)

    def generate(self, known: Points, pool: Points) -> Points:
        """Step 1: candidates around the fastest trials, beside a random pool and the history's bests."""
        explorer = EXPLORERS[self.explorer] if isinstance(self.explorer, str) else self.explorer
        if self.fitted is None:  # only the priors know anything yet, so climb their scores
            known = np.concatenate([known, self.hints, pool])
            known, explorer = known[np.argsort(self._worth(known), kind="stable")], evolution
        found = explorer(self.space, known[:PARENTS], self._worth, self.candidates * 3 // 4, self.rng)
        return self.rng.permutation(self.unseen.among(np.concatenate([pool, self.hints, found])))

    def scores(self, points: Points, process: Process | None = None) -> NDArray[np.float64]:
        """Step 2: predict, with the latest model and either the priors or the process. Lower means faster."""
        scores = verdict(self.weighted_models, self.space, points)
        if not self.blended or not self.weighted_models:
            return scores
        trees = TREES_ON_LOOPS if has_loops(self.space) else TREES_ON_KNOBS
        return trees * scores + (1 - trees) * (process or Process(self.space, self.known, points)).mean(self.measured)

    @property
    def round_length(self) -> int:
        return self.batch * (1 + len(self.seconds) // 150)

    @property
    def blended(self) -> bool:
        """Whether the Gaussian process contributes to the scores."""
        return self.process and not self.priors

    @property
    def feature_names(self) -> list[str] | None:
        return feature_names(self.extract, self.space)

    def select(self, candidates: Points, count: int) -> Points:
        """Step 3: pick the best scores, with a bonus for the uncertainty of each."""
        process, picks = Process(self.space, self.known, candidates), list[int]()
        scores = self.scores(candidates, process)
        explore = self.explore * (min(len(self.known) / 20, 1) if self.priors else 1)  # trust a prior at first
        for _ in range(min(count, len(candidates))):
            if picks:
                process.add(picks[-1])
            if self.blended:
                hope = log_improvement(self.measured[0] - scores, 3 * explore * process.doubt())
            else:  # these scores have no scale for an expected improvement, so each pick gets a random bonus
                hope = DARING * explore * self.rng.exponential() * process.doubt() - scores
            hope[picks] = -np.inf
            picks.append(int(hope.argmax()))
        self._predicted.update(zip(self.space.keys(candidates[picks]), scores[picks].tolist(), strict=True))
        return candidates[picks]

    def retrain(self, known: Points, seconds: NDArray[np.float64]) -> None:
        """Step 6: fit a model to this task's trials, and weigh each prior by how well it ordered them."""
        if len(known) < (3 if self.priors else self.starts) or seconds[0] == seconds[-1]:
            return
        self.learner.fit(self.extract(self.space, known), seconds)
        self.fitted, self.priors = self.learner, reweighed(self.priors, self.space, known, seconds)
        own = WeightedModel(self.fitted, self.extract).standardised(self.space, np.concatenate([known, self.yardstick]))
        self._constant_fits = self._constant_fits + 1 if own.is_constant else 0
        if self._constant_fits == CONSTANT_FITS:
            warnings.warn(CONSTANT.format(repr(self)), stacklevel=2)
        self.weighted_models, self._fitted_at = [own, *self.priors], len(self.seconds)

    def training_set(self) -> tuple[Points, NDArray[np.float64]]:
        """Measured points and their times, the fastest first."""
        rows = np.argsort(self.seconds, kind="stable")
        if len(rows) > MOST_ROWS:
            dropped = self.rng.choice(np.arange(MOST_ROWS // 2, len(rows)), len(rows) - MOST_ROWS, replace=False)
            rows = np.delete(rows, dropped)
        points = np.array([self.points[row] for row in rows], np.int32).reshape(len(rows), len(self.space.names))
        return points, np.array(self.seconds)[rows]

    def _worth(self, points: Points) -> NDArray[np.float64]:
        worth, allowed = np.full(len(points), np.inf), self.space.allows(points)
        worth[allowed] = verdict(self.weighted_models, self.space, points[allowed])
        return worth

    def predicted(self, config: Config) -> float | None:
        return self._predicted.get(self.space.keys(self.space.points([config]))[0])

    def __repr__(self) -> str:
        return describe(self)
