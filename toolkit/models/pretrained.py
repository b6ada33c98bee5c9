"""A ranker over loop statistics, trained on many kernels before the search begins."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.core.errors import LooplabError
from toolkit.core.task import Record
from toolkit.features import statistics
from toolkit.features.extractors import Extractor, extractor
from toolkit.models.model import fit_records, fresh
from toolkit.models.nest_costs import ESTIMATE, Examples, Summed
from toolkit.models.ranker import Ranker

SHIPPED = Path(__file__).with_name("pretrained.txt")
# Gentler than a search's own model: a prior is judged on programs that it never saw, and must order their slow
# schedules too.
GENTLE = {"learning_rate": 0.1, "lambda_l2": 5, "feature_fraction": 0.5}
ROUNDS, LEAVES = 350, 31  # at most; more trees are no better, and a suggestion has to wait for them


def train_prior(records: Iterable[Record], model: Any = None, **options: Any) -> Any:
    """Train a prior on runs or tables of kernels: a `Ranker(**options)`, or else a copy of `model`.

    Unless it is given a `loss`, the ranker learns each nest's cost, so that it can compare a program's forms too.
    """
    usable = [record for record in records if record.trials and statistics.has_loops(record.space)]
    if not any(trial.ok for record in usable for trial in record.trials):
        raise LooplabError("No record has a successful trial of a loop schedule. Give runs or tables of kernels.")
    if model is not None:
        own = getattr(model, "features", None)
        extract = extractor(own, usable[0].space) if callable(own) else statistics.loop_statistics
        return fit_records(fresh(model, np.random.default_rng(0)), usable, extract)
    rows = sum(len(record.trials) for record in usable)
    params = GENTLE | {"min_data_in_leaf": min(20, 1 + rows // 100)}
    rounds, leaves = (ROUNDS, LEAVES) if rows > 10_000 else (200, 31)
    ranker = Ranker("ranknet", rounds=rounds, leaves=leaves, params=params).set_params(**options)
    if "loss" in options:
        fit_records(ranker, usable, statistics.loop_statistics)
    else:
        examples = Examples.of(usable)
        ranker.boost(examples.features, examples.objective(), np.random.default_rng(ranker.random_state), ESTIMATE)
    ranker.feature_names_, ranker.feature_version_ = list(statistics.NAMES), statistics.VERSION
    return ranker


def for_programs(prior: Any, space: Any) -> tuple[Any, Extractor]:
    """A fitted prior as the model of a space, with the extractor that feeds it."""
    if getattr(prior, "baseline_", None) is not None and len(space.nests) > 1:
        prior = Summed(prior)
    own = getattr(prior, "features", None)
    return prior, extractor(own, space) if callable(own) else statistics.loop_statistics


def load_prior(path: str | Path = SHIPPED) -> Ranker:
    """The ranker in this file, read once. A file made for other loop statistics is refused."""
    file = Path(path).resolve()
    if not file.is_file():
        raise LooplabError(f"There is no model at {path}. Make one with train_prior(runs).save(path).")
    return _load(file, file.stat().st_mtime_ns)


@functools.lru_cache(maxsize=8)
def _load(file: Path, modified: int) -> Ranker:
    return Ranker.load(file, names=statistics.NAMES, version=statistics.VERSION)
