"""Makes again what Looplab ships: the datasets from the machine, and the models from the datasets."""

from __future__ import annotations

import os
import shutil
import time
from pathlib import Path

import numba

from toolkit.core.errors import LooplabError
from toolkit.experiments.fewshot import record_fewshot
from toolkit.experiments.recipes import record_group
from toolkit.heuristic import policy, recording, suite
from toolkit.heuristic.actions import EVERY, WIDTHS
from toolkit.heuristic.table import load_timings
from toolkit.heuristic.training import Training
from toolkit.loops.target import host
from toolkit.models import neural, pretrained
from toolkit.store.datasets import SUFFIX, folder, load_datasets

# What a reduced run makes again: a recording, a result from live timings, and a result from replays.
SAMPLE = ("corpus/matvec-3-float32-native.*", "results/three-loops.*", "results/transfer-hurts.*")


def record_all(group: str, seconds: float) -> bool:
    """Record what is missing of one group, or with "" of all, for about so long. Returns whether it is complete."""
    until = time.monotonic() + seconds
    others = {"fewshot": record_fewshot, "heuristic": record_heuristic}
    return record_group(group, seconds) and all(
        record(until - time.monotonic()) for name, record in others.items() if group in ("", name)
    )


def own_tables() -> list[str]:
    """The heuristic's tables that this machine can record: of its instruction set, and of its numba."""
    return [policy.SHIPPED.get(host().instructions, host().instructions.lower()), f"numba-{numba.__version__}"]


def record_heuristic(seconds: float) -> bool:
    until = time.monotonic() + seconds
    for name, programs, actions in zip(own_tables(), (suite.suite(), suite.sample()), (EVERY, WIDTHS), strict=True):
        path = folder() / "heuristic" / f"{name}{SUFFIX}"
        foreign = path.exists() and load_timings(path).about["cpu"] != host().cpu
        if not foreign and recording.record(programs, path, actions, until - time.monotonic()):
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
        for path in kept:
            (own / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, own / path.parent.name)
    os.environ["LOOPLAB_DATASETS"] = str(own.resolve())
    if reduced:
        os.environ["LOOPLAB_QUICK"] = "1"


def pretrain(output: Path | None = None) -> None:
    """Train the ranker and the policies, into the package or else into the folder `output`."""
    policies = output or policy.POLICIES
    policies.mkdir(parents=True, exist_ok=True)
    ranker = pretrained.train_prior(load_datasets("corpus"))
    ranker.save((output or pretrained.SHIPPED.parent) / pretrained.SHIPPED.name)
    for name in policy.SHIPPED.values():
        timings = load_timings(name)
        Training(timings.instructions).run(timings)[-1].save(policies / f"{name}.npz")
