"""A ranker over loop statistics, trained on many kernels before the search begins."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from toolkit.core.errors import LooplabError
from toolkit.core.task import Record
from toolkit.features import statistics
from toolkit.models.model import fit_records
from toolkit.models.ranker import Ranker

SHIPPED = Path(__file__).with_name("pretrained.txt")
# Gentler than a search's own model: a prior is judged on operators that it never saw, and must order their slow
# schedules too.
GENTLE = {"learning_rate": 0.1, "lambda_l2": 5, "feature_fraction": 0.5}


def train_prior(records: Iterable[Record], **options: Any) -> Ranker:
    """Train a `Ranker(**options)` on runs or tables of kernels, each its own ranking group."""
    usable = [record for record in records if record.trials and statistics.has_loops(record.space)]
    if not any(trial.ok for record in usable for trial in record.trials):
        raise LooplabError("No record has a successful trial of a loop schedule. Give runs or tables of kernels.")
    params = GENTLE | {"min_data_in_leaf": min(20, 1 + sum(len(record.trials) for record in usable) // 100)}
    untrained = Ranker("ranknet", rounds=200, leaves=31, params=params).set_params(**options)
    ranker = fit_records(untrained, usable, statistics.loop_statistics)
    ranker.feature_names_, ranker.feature_version_ = list(statistics.NAMES), statistics.VERSION
    return ranker


def load_prior(path: str | Path = SHIPPED) -> Ranker:
    """The ranker in this file, read once. A file made for other loop statistics is refused."""
    file = Path(path).resolve()
    if not file.is_file():
        raise LooplabError(f"There is no model at {path}. Make one with train_prior(runs).save(path).")
    return _load(file, file.stat().st_mtime_ns)


@functools.lru_cache(maxsize=8)
def _load(file: Path, modified: int) -> Ranker:
    return Ranker.load(file, names=statistics.NAMES, version=statistics.VERSION)
