"""Race Looplab's searchers against Optuna's and Kernel Tuner's on recorded tables. Needs the extra `peers`.

    python benchmarks/searchers.py [table ...] [--trials 100] [--seeds 20] [--pieces N]

Every searcher gets the same seeds and the same number of distinct configurations, failures included. A peer pays
nothing for a repeat, or for a configuration that the table lacks. The result is saved after each piece, which is one
searcher on one table, and the same command carries on from there.
"""

from __future__ import annotations

import argparse
import itertools
import json
import random
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import toolkit as tk
from toolkit.core.space import Config
from toolkit.core.task import Trial
from toolkit.experiments.comparison import Comparison
from toolkit.measuring.table import Table
from toolkit.search.unseen import Unseen

DATASETS = ("matmul", "convolution", "stencil")
RESULT = Path(__file__).resolve().parents[1] / "datasets" / "results" / "peers.json.gz"


@dataclass
class Optuna:
    """The default TPE sampler. After `patience` proposals in a row that bring nothing new, it gets a random one."""

    patience: int = 10

    def start(self, task: Table, rng: np.random.Generator) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.space, self.unseen = task.space, Unseen(task.space, rng)
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=int(rng.integers(2**31))))
        kinds = optuna.distributions
        self.knobs: dict[str, Any] = {
            name: kinds.IntDistribution(0, length - 1) if ordered else kinds.CategoricalDistribution(range(length))
            for name, length, ordered in zip(
                self.space.names, self.space.lengths.tolist(), self.space.ordered, strict=True
            )
        }
        self.known: dict[bytes, float] = {}

    def ask(self, count: int) -> list[Config]:
        for attempt in range(self.patience + 1):
            if attempt == self.patience:
                if not len(fresh := self.unseen.sample(1)):
                    break
                self.study.enqueue_trial(dict(zip(self.knobs, fresh[0].tolist(), strict=True)))
            self.asked = self.study.ask(self.knobs)
            point = np.array([[self.asked.params[name] for name in self.knobs]], np.int32)
            (self.key,) = self.space.keys(point)
            if self.key not in self.known and self.space.allows(point)[0]:
                return self.space.configs(point)
            self.study.tell(self.asked, self.known.get(self.key, np.inf))
        return []

    def tell(self, trial: Trial) -> None:
        self.unseen.mark(trial.config)
        self.known[self.key] = trial.seconds
        self.study.tell(self.asked, trial.seconds)


@dataclass
class KernelTuner:
    """A strategy with its default options, restarted if it ends before the budget does.

    Kernel Tuner owns its loop, so it searches the table in its simulation mode, and its visits are then replayed.
    """

    strategy: str
    trials: int

    def start(self, task: Table, rng: np.random.Generator) -> None:
        self.space, self.visits = task.space, self._visits(task, rng)

    def _visits(self, table: Table, rng: np.random.Generator) -> Iterator[tuple[int, ...]]:
        from kernel_tuner import tune_kernel

        knobs = {f"k{i}": list(range(length)) for i, length in enumerate(table.space.lengths)}
        rows = {}
        for point, trial in zip(table.space.points(t.config for t in table.trials).tolist(), table.trials, strict=True):
            time = trial.seconds * 1e3 if trial.ok else "RuntimeFailedConfig"
            rows[",".join(map(str, point))] = dict(zip(knobs, point, strict=True)) | {"time": time}
        header = {"device_name": "table", "kernel_name": "table", "problem_size": [1], "objective": "time"}
        cache = json.dumps(header | {"tune_params_keys": list(knobs), "tune_params": knobs, "cache": rows})

        def in_table(config: dict[str, int]) -> bool:
            return ",".join(str(config[name]) for name in knobs) in rows

        seen: set[tuple[int, ...]] = set()
        for seed in rng.integers(2**31, size=100).tolist():
            random.seed(seed)
            np.random.seed(seed)
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
                Path(folder, "cache.json").write_text(cache, encoding="utf-8")
                results, _ = tune_kernel(
                    *("table", "void table() {}", 1, [], knobs),
                    lang="C",
                    restrictions=in_table,
                    cache=str(Path(folder, "cache.json")),
                    simulation_mode=True,
                    strategy=self.strategy,
                    strategy_options={"max_fevals": self.trials},
                    quiet=True,
                )
            for result in results:
                visit = tuple(int(result[name]) for name in knobs)
                if visit not in seen and ",".join(map(str, visit)) in rows:
                    seen.add(visit)
                    yield visit

    def ask(self, count: int) -> list[Config]:
        return self.space.configs(np.array(list(itertools.islice(self.visits, count)), np.int32))

    def tell(self, trial: Trial) -> None:
        pass


def entrants(trials: int) -> dict[str, Any]:
    return {
        "Guided": tk.Guided(),
        "Genetic": tk.Genetic(),
        "Annealing": tk.Annealing(),
        "Random": tk.Random(),
        "Optuna TPE": Optuna(),
        "Kernel Tuner genetic": KernelTuner("genetic_algorithm", trials),
        "Kernel Tuner annealing": KernelTuner("simulated_annealing", trials),
        "Kernel Tuner swarm": KernelTuner("pso", trials),
    }


def race(
    tables: dict[str, Table], path: Path, *, trials: int, seeds: int, pieces: int | None = None, jobs: int | None = None
) -> tuple[Comparison, int]:
    """Run up to `pieces` of the pieces that the file lacks. Returns all that is done, and how many pieces are left."""
    result, searchers = Comparison.load(path) if path.exists() else None, entrants(trials)
    if result and (result.settings["trials"], result.settings["seeds"]) != (trials, list(range(seeds))):
        raise tk.LooplabError(f"{path} was made with another budget or other seeds. Delete it, or pass --output.")
    done = {(curve.task, curve.searcher) for curve in result.curves} if result else set()
    missing = [piece for piece in itertools.product(tables, searchers) if piece not in done]
    for name, label in missing[:pieces]:
        piece = tk.compare(
            {label: searchers[label]}, {name: tables[name]}, trials=trials, seeds=seeds, jobs=jobs, progress=False
        )
        if short := [c.seed for c in piece.curves if len(c.seconds) < min(trials, len(tables[name].trials))]:
            print(f"{label} stalled before its budget on {name}, with seeds {short}.")
        piece.settings["versions"] |= {peer: version(peer) for peer in ("optuna", "kernel_tuner")}
        result = result + piece if result else piece
        result.save(path, clock=False)
        print(f"{name}, {label}: {piece.summary()['share'][0]:.3f}", flush=True)
    assert result is not None
    return result, len(missing) - len(missing[:pieces])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=DATASETS, help="names of shipped datasets, or paths of tables")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--pieces", type=int, help="stop after this many pieces")
    parser.add_argument("--jobs", type=int, help="processes; by default one a core")
    parser.add_argument("--output", type=Path, default=RESULT)
    given = parser.parse_args()
    if given.pieces is not None and given.pieces < 1:
        parser.error("--pieces must be 1 or more.")
    try:
        tables = {name: tk.load_dataset(name) if name in DATASETS else tk.load_table(name) for name in given.tables}
        result, left = race(
            tables, given.output, trials=given.trials, seeds=given.seeds, pieces=given.pieces, jobs=given.jobs
        )
    except tk.LooplabError as error:
        parser.error(str(error))
    if left:
        print(f"{left} pieces are left. Run the same command again.")
        return
    at = [max(given.trials // 2, 1), given.trials]
    for table in (result.summary(at), result.differences("Guided", at)):
        print(f"\n{table.to_string(index=False, float_format='{:.3f}'.format)}")


if __name__ == "__main__":
    main()
