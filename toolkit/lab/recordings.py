"""Makes again what Looplab ships: the datasets from the machine, and the models from the datasets."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from toolkit.compiler.target import host
from toolkit.core.errors import LooplabError
from toolkit.heuristic import policy
from toolkit.heuristic.actions import CHIEF
from toolkit.heuristic.benchmark import Benchmark
from toolkit.lab import corpus, neural
from toolkit.lab.datasets import SUFFIX, folder, load_datasets
from toolkit.lab.fewshot import record_fewshot
from toolkit.lab.hard import record_hard
from toolkit.lab.heuristic import recording, suite
from toolkit.lab.heuristic.evaluation import cautious
from toolkit.lab.heuristic.table import load_timings
from toolkit.lab.recipes import record_group
from toolkit.models import pretrained

# What a reduced run makes again: a recording, a result from live timings, and a result from replays.
SAMPLE = ("corpus/matvec-3-float32-native.*", "results/three-loops.*", "results/transfer-hurts.*")


def record_all(group: str, seconds: float) -> bool:
    """Record what is missing of one group, or with "" of all, for about so long. Returns whether it is complete."""
    until = time.monotonic() + seconds
    others = {
        "fewshot": record_fewshot,
        "generated": record_generated,
        "hard": record_hard,
        "unseen": record_unseen,
        "heuristic": record_heuristic,
    }
    return record_group(group, seconds) and all(
        record(until - time.monotonic()) for name, record in others.items() if group in ("", name)
    )


def record_generated(seconds: float) -> bool:
    return bool(os.environ.get("LOOPLAB_QUICK")) or corpus.record_corpus(seconds)


def record_unseen(seconds: float) -> bool:
    return bool(os.environ.get("LOOPLAB_QUICK")) or corpus.record_unseen(seconds)


def own_tables() -> dict[str, tuple[Callable[[], list[Benchmark]], Sequence[int]]]:
    """The heuristic's tables that this machine can record, with their programs and actions."""
    name = host().instructions.lower().replace("-", "")
    tables: dict[str, Any] = {f"generated-{name}": (suite.suite, CHIEF)}
    return tables | {f"unseen-{name}": (lambda: suite.suite(suite.TEST), CHIEF)}


def record_heuristic(seconds: float) -> bool:
    if os.environ.get("LOOPLAB_QUICK"):
        return True
    until = time.monotonic() + seconds
    for name, (programs, actions) in own_tables().items():
        path = folder() / "heuristic" / f"{name}{SUFFIX}"
        foreign = path.exists() and load_timings(path).about["cpu"] != host().cpu
        if not foreign and recording.record(programs(), path, actions, until - time.monotonic()):
            return False
    return True


def start_afresh(own: Path, reduced: bool = False) -> None:
    """From now on use the datasets in this folder. A new one gets only what cannot be made here.

    If `reduced`, it gets all but `SAMPLE`, and the notebooks run with their short budgets.
    """
    shipped = folder()
    if own.exists() and not (own / "heuristic").is_dir():
        raise LooplabError(f"{own} exists, and is no recording to resume. Name a new folder.")
    if not own.exists():
        kept = [*shipped.glob("results/tvm-*"), *shipped.glob("results/peers.*")]  # these need other programs
        kept += [path for path in shipped.glob("heuristic/*") if path.name.removesuffix(SUFFIX) not in own_tables()]
        if not neural.available():
            kept += [*shipped.glob("results/fewshot-*"), *shipped.glob("results/learned-*")]
        if reduced:
            kept = [path for path in shipped.glob(f"*/*{SUFFIX}") if not any(map(path.match, SAMPLE))]
        for path in [*kept, shipped / "results" / "keys.json"]:
            (own / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, own / path.parent.name)
    os.environ.update(LOOPLAB_DATASETS=str(own.resolve()), LOOPLAB_RESULTS="record")
    if reduced:
        os.environ["LOOPLAB_QUICK"] = "1"


def pretrain(output: Path | None = None) -> None:
    """Train the ranker and the policy, into the package or else into the folder `output`."""
    policies = output or policy.POLICIES
    policies.mkdir(parents=True, exist_ok=True)
    if not (programs := load_datasets(corpus.GROUP)):
        raise LooplabError("The corpus is in the checkout, and not in the wheel. Run this there, or record it first.")
    ranker = pretrained.train_prior([*programs, *load_datasets("corpus")])
    ranker.save((output or pretrained.SHIPPED.parent) / pretrained.SHIPPED.name)
    for name in policy.SHIPPED.values():
        cautious(load_timings(f"generated-{name}")).save(policies / f"{name}.npz")
