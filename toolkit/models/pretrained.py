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


def train_prior(records: Iterable[Record], **options: Any) -> Ranker:
    """Train a `Ranker(**options)` on runs or tables of kernels, each its own ranking group."""
    usable = [record for record in records if record.trials and statistics.has_loops(record.space)]
    if not any(trial.ok for record in usable for trial in record.trials):
        raise LooplabError("No record has a successful trial of a loop schedule. Give runs or tables of kernels.")
    ranker = fit_records(Ranker(rounds=200, leaves=31).set_params(**options), usable, statistics.loop_statistics)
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
