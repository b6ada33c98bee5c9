"""Priors: models that a guided search has before its first trial, and how their weights change as trials come in."""

from __future__ import annotations

import copy
import dataclasses
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from toolkit.core.errors import LooplabError
from toolkit.core.space import Points, Space
from toolkit.core.task import Record, Task
from toolkit.features import statistics
from toolkit.features.extractors import Extractor, WithSizes, extractor, loops_and_knobs
from toolkit.features.knobs import knob_features
from toolkit.models import pretrained as shipped
from toolkit.models.metrics import spearman
from toolkit.models.model import Model, fit_records, fresh
from toolkit.models.ranker import Ranker
from toolkit.search.history import nearness, usable
from toolkit.search.portfolio import Portfolio

FADE = 15  # after this many trials, a prior that agrees with them counts as much as the task's own model
MOST_MODELS = 6  # more records than this share one model


@dataclasses.dataclass(frozen=True)
class WeightedModel:
    """A fitted model with the extractor that feeds it, and its weight among other models."""

    model: Model
    extract: Extractor
    centre: float = 0.0
    spread: float = 1.0  # the mean and standard deviation of its scores, which make unlike models comparable
    nearness: float = 1.0  # how alike its records' sizes are to the task's
    weight: float = 1.0
    is_constant: bool = False  # whether it gave all points one score when it was standardised
    veto: float = 0.0  # an extra weight on its scores, for configurations that it predicts slower than average

    def predict(self, features: Any, count: int) -> NDArray[np.float64]:
        scores = np.asarray(self.model.predict(features), float)
        if scores.shape != (count,) or not np.isfinite(scores).all():
            raise LooplabError(f"The model must predict one finite score for each of the {count} configurations.")
        return (scores - self.centre) / self.spread

    def standardised(self, space: Space, points: Points) -> Self:
        """A copy, scaled so that these points' scores have mean 0 and standard deviation 1."""
        if not len(points):
            return self
        scores = self.predict(self.extract(space, points), len(points))
        spread = float(scores.std()) if np.ptp(scores) else 1.0
        return dataclasses.replace(self, centre=float(scores.mean()), spread=spread, is_constant=not np.ptp(scores))


def each_score(weighted_models: Sequence[WeightedModel], space: Space, points: Points) -> list[NDArray[np.float64]]:
    """Each model's standardised scores. Features that several of them read are computed once."""
    features: dict[int, Any] = {}
    if any(weighted.extract is loops_and_knobs for weighted in weighted_models):
        both = features[id(loops_and_knobs)] = loops_and_knobs(space, points)
        features[id(statistics.loop_statistics)] = both[:, : len(statistics.NAMES)]
    for weighted in weighted_models:
        if id(weighted.extract) not in features:
            features[id(weighted.extract)] = weighted.extract(space, points)
    return [weighted.predict(features[id(weighted.extract)], len(points)) for weighted in weighted_models]


def verdict(weighted_models: Sequence[WeightedModel], space: Space, points: Points) -> NDArray[np.float64]:
    """The weighted mean of the models' standardised scores, with their vetoes; zero if there are none."""
    counted = [weighted for weighted in weighted_models if weighted.weight > 0]
    if not counted or not len(points):
        return np.zeros(len(points))
    scores = np.array(each_score(counted, space, points))
    vetoes = np.array([[weighted.veto] for weighted in counted]) * np.maximum(scores, 0)
    return np.average(scores, axis=0, weights=[weighted.weight for weighted in counted]) + vetoes.sum(axis=0)


def reweighed(
    priors: Sequence[WeightedModel], space: Space, points: Points, seconds: NDArray[np.float64]
) -> list[WeightedModel]:
    """The priors with new weights, where the task's own model has weight 1.

    A weight falls as trials come in, and sooner for a prior that orders them backwards. A prior that orders them well
    keeps a veto, because the task's own model has never seen the slow configurations that the prior avoided.
    """
    weighed, count = [], len(seconds)
    for prior, scores in zip(priors, each_score(priors, space, points), strict=True):
        agreement = float(np.nan_to_num(spearman(seconds, scores))) * count / (count + 5)  # a few trials prove little
        trust = min(max(0.5 + 1.25 * agreement, 0), 1)
        part = prior.nearness / sum(other.nearness for other in priors)
        weight, veto = part * trust * FADE / count, part * 3 * max(agreement, 0)
        weighed.append(dataclasses.replace(prior, weight=weight, veto=veto))
    return weighed


def learner(
    model: Any, features: str | Extractor | None, space: Space, rng: np.random.Generator
) -> tuple[Model, Extractor]:
    """A copy of the user's model to train, and its extractor: the one asked for, its own, or the best at hand."""
    own = getattr(model, "features", None)
    chosen = own if features is None and (callable(own) or isinstance(own, str)) else features
    return fresh(Ranker() if model is None else model, rng), extractor(chosen, space)


def from_history(
    history: list[Record] | None, task: Task, model: Model, extract: Extractor
) -> tuple[list[WeightedModel], list[Record]]:
    """Models of the usable records, and those records.

    Schedules share one model, by loop statistics or the user's extractor. Each other record has a model of its own, so
    that one that misleads can be dropped alone. Without the user's extractor, it reads the knobs that the task shares.
    """
    space = task.space
    ours = extract in (knob_features, loops_and_knobs, statistics.loop_statistics)
    loops = extract is not knob_features and statistics.has_loops(space)
    is_users = not getattr(extract, "__module__", "").startswith("toolkit.") or isinstance(extract, WithSizes)
    records = [] if history is None else usable(history, space, loops=loops, any_knobs=is_users)
    schedules = [record for record in records if loops and statistics.has_loops(record.space)]
    others = [record for record in records if not (loops and statistics.has_loops(record.space))]
    by_knobs = functools.partial(knob_features, like=space)
    plans: list[tuple[Model, list[Record], Extractor]] = []
    if schedules:
        plans.append((model, schedules, statistics.loop_statistics if ours else extract))
    for some in [others] if len(others) > MOST_MODELS else [[record] for record in others]:
        plans.append((model, some, extract) if is_users else (model if ours else Ranker(), some, by_knobs))
    weighted_models = []
    for template, some, way in plans:
        if is_users:
            check_widths(way, [space, *(record.space for record in some)])
        near = max(nearness(record.sizes, task.sizes) for record in some)
        weighted_models.append(
            WeightedModel(fit_records(copy.deepcopy(template), some, way), way, nearness=near, weight=near)
        )
    return weighted_models, records


def check_widths(extract: Extractor, spaces: Sequence[Space]) -> None:
    samples = [extract(space, space.sample(1, np.random.default_rng(0))) for space in spaces]
    if len(widths := {np.shape(sample)[1:] for sample in samples if hasattr(sample, "__array__")}) > 1:
        raise LooplabError(
            f"The extractor gives {' and '.join(str(width[-1]) for width in sorted(widths))} features for the task and "
            "its history. Have it give the same columns for each, or leave out features=."
        )


def from_pretrained(pretrained: Any, space: Space, features: str | Extractor | None = None) -> list[WeightedModel]:
    """The prior that `Guided(pretrained=)` names. True means the shipped one wherever it applies.

    A prior of loop statistics says so itself. Any other model is given the search's own `features`.
    """
    if pretrained is True:
        pretrained = shipped.SHIPPED if statistics.has_loops(space) and shipped.SHIPPED.exists() else None
    if pretrained is None or pretrained is False:
        return []
    model = shipped.load_prior(pretrained) if isinstance(pretrained, str | Path) else pretrained
    if not hasattr(model, "predict"):
        raise LooplabError(f"pretrained must be True, False, a model's path or a fitted model, not {pretrained!r}.")
    if callable(own := getattr(model, "features", None)):
        return [WeightedModel(model, extractor(own, space))]
    if isinstance(model, Ranker) and model.feature_version_ is not None:
        model.require(statistics.NAMES, statistics.VERSION)
    elif features is not None or width(model) not in (None, len(statistics.FIRST_NAMES), len(statistics.NAMES)):
        return [fitted_on(model, space, [extractor(features, space), knob_features, statistics.loop_statistics])]
    if not statistics.has_loops(space):
        warnings.warn("This task has no loops for the pretrained model to read, so it starts without.", stacklevel=2)
        return []
    if width(model) == len(statistics.FIRST_NAMES):
        return [WeightedModel(model, first_statistics)]
    return [WeightedModel(*shipped.for_programs(model, space))]


def width(model: Any) -> int | None:
    return getattr(getattr(model, "regressor", model), "n_features_in_", None)


def first_statistics(space: Space, points: Points) -> Any:
    """The loop statistics as the first release had them."""
    return statistics.loop_statistics(space, points)[:, : len(statistics.FIRST_NAMES)]


def fitted_on(model: Any, space: Space, ways: list[Extractor]) -> WeightedModel:
    """The model with the first of these extractors that gives as many features as it was fitted on."""
    ways = [*ways, first_statistics] if statistics.has_loops(space) else ways[:-1]
    if width(model) is None:
        return WeightedModel(model, ways[0])
    widths = [np.shape(way(space, space.sample(2, np.random.default_rng(0))))[-1] for way in ways]
    if width(model) not in widths:
        raise LooplabError(
            f"The pretrained model was fitted on {width(model)} features, and this search has {widths[0]}. Pass the "
            "extractor that it was fitted with as features=; it must give the same number for every task."
        )
    return WeightedModel(model, ways[widths.index(width(model))])


def portfolio_of(priors: Sequence[WeightedModel], space: Any, rng: np.random.Generator) -> Portfolio | None:
    """What chooses a kernel's first trials, if its one prior predicts times and not only their order."""
    models = [getattr(prior.model, "costs", prior.model) for prior in priors]
    predicts_times = len(models) == 1 and getattr(models[0], "baseline_", None) is not None
    return Portfolio(space, models[0], rng) if predicts_times else None
