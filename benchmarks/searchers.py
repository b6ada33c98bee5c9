"""Race Looplab's searchers against Bayesian optimisation, Optuna, Kernel Tuner and SMAC on recorded tables.

    python benchmarks/searchers.py [table ...] [--trials 100] [--seeds 20] [--round-starts] [--output FILE]

A tuner that is not installed is left out, with a message. Every searcher gets the same seeds and the same number of
distinct configurations, failures included. The runs are saved as they end, and the same command carries on from there.
A piece is one searcher on one table.
"""

from __future__ import annotations

import argparse
import itertools
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import toolkit as tk
from toolkit.research import SMAC, Comparison, KernelTuner, Optuna, RoundStarts, Table

DATASETS = ("matmul", "convolution", "stencil")
RESULT = Path(__file__).resolve().parents[1] / "datasets" / "results" / "peers.json.gz"
BASELINES: dict[str, Callable[[], Any]] = {
    "Genetic": tk.Genetic,
    "Annealing": tk.Annealing,
    "Random": tk.Random,
    "Bayesian": tk.Bayesian,
    "Optuna TPE": Optuna,
    "Kernel Tuner genetic": lambda: KernelTuner("genetic_algorithm"),
    "Kernel Tuner annealing": lambda: KernelTuner("simulated_annealing"),
    "Kernel Tuner swarm": lambda: KernelTuner("pso"),
    "Kernel Tuner Bayesian": lambda: KernelTuner("bayes_opt"),
    "SMAC": SMAC,
}


def entrants(round_starts: bool = False, without: tuple[str, ...] = ()) -> dict[str, Any]:
    found: dict[str, Any] = {"Guided": tk.Guided()}
    for label in (label for label in BASELINES if label not in without):
        try:
            found[label] = RoundStarts(BASELINES[label]()) if round_starts else BASELINES[label]()
        except tk.LooplabError as error:
            print(f"{label} is left out. {error}")
    return found


def race(
    searchers: dict[str, Any], tables: dict[str, Table], path: Path, pieces: int | None = None, **options: Any
) -> tuple[Comparison, int]:
    """Run up to `pieces` of the pieces that the file lacks. Returns all that is done, and how many pieces are left."""
    curves = Comparison.load(path).curves if path.exists() else ()
    done = Counter((curve.task, curve.searcher) for curve in curves)
    missing = [piece for piece in itertools.product(tables, searchers) if done[piece] < options["seeds"]]
    for name, label in missing[:pieces]:
        piece = tk.compare({label: searchers[label]}, {name: tables[name]}, resume=path, progress=False, **options)
        if piece.missing:
            raise KeyboardInterrupt
        print(f"{name}, {label}: {piece.summary()['share'][0]:.3f}", flush=True)
    if left := len(missing) - len(missing[:pieces]):
        return Comparison.load(path), left
    return tk.compare(searchers, tables, resume=path, progress=False, **options), 0


def report(result: Comparison, trials: int) -> None:
    at = [max(trials // 2, 1), trials]
    tables = {"Shares": result.summary(at), "Against Guided": result.tests("Guided", at)}
    for by in ("trials", "seconds"):
        tables[f"Mean ranks of the area score by {by}"] = result.ranks(of="area", by=by)
    for title, table in tables.items():
        print(f"\n{title}\n{table.to_string(index=False, float_format='{:.3f}'.format)}")
    print(f"\nClocks: {result.clocks}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=DATASETS, help="names of shipped datasets, or paths of tables")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--round-starts", action="store_true", help="give every baseline the starts of Guided")
    parser.add_argument("--without", nargs="+", default=(), choices=BASELINES, metavar="BASELINE")
    parser.add_argument("--pieces", type=int, help="stop after this many pieces")
    parser.add_argument("--jobs", type=int, help="processes; by default one a core")
    parser.add_argument("--output", type=Path, default=RESULT)
    given = parser.parse_args()
    if given.pieces is not None and given.pieces < 1:
        parser.error("--pieces must be 1 or more.")
    try:
        tables = {name: tk.load_table(name) if Path(name).is_file() else tk.load_dataset(name) for name in given.tables}
        searchers = entrants(given.round_starts, given.without)
        options = {"trials": given.trials, "seeds": given.seeds, "jobs": given.jobs}
        result, left = race(searchers, tables, given.output, given.pieces, **options)
    except tk.LooplabError as error:
        parser.error(str(error))
    if left:
        print(f"{left} pieces are left. Run the same command again.")
    else:
        report(result, given.trials)


if __name__ == "__main__":
    main()
