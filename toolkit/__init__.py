"""Looplab: learned autotuning of plain Python loop nests.

Each public name is imported when it is first used, so that `import toolkit` loads neither numba nor LightGBM.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Annealing": "search.annealing",
    "Copula": "search.copula",
    "Genetic": "search.genetic",
    "Guided": "search.guided",
    "LooplabError": "core.errors",
    "Random": "search.random",
    "Ranker": "models.ranker",
    "compare": "experiments.compare",
    "delete_run": "tuning.stored",
    "kernel": "tuning.kernel",
    "list_runs": "tuning.stored",
    "load_dataset": "store.datasets",
    "load_run": "tuning.stored",
    "measure": "tuning.tune",
    "load_table": "store.tables",
    "objective": "measuring.objective",
    "tune": "tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name in ("kernels", "viz"):
        return import_module(f"toolkit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'toolkit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"toolkit.{_HOMES[name]}"), name)
    return globals()[name]
