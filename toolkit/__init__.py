"""Looplab: learned autotuning of plain Python loop nests.

Each public name is imported when it is first used, so that `import toolkit` loads neither numba nor LightGBM.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolkit import kernels, viz
    from toolkit.core.errors import LooplabError
    from toolkit.core.task import Task, Trial
    from toolkit.experiments.compare import compare
    from toolkit.heuristic.jit import jit
    from toolkit.measuring.objective import objective
    from toolkit.models.pretrained import train_prior
    from toolkit.models.ranker import Ranker
    from toolkit.search.annealing import Annealing
    from toolkit.search.copula import Copula
    from toolkit.search.genetic import Genetic
    from toolkit.search.guided import Guided
    from toolkit.search.random import Random
    from toolkit.search.scored import Scored
    from toolkit.store.datasets import load_dataset
    from toolkit.store.tables import load_table
    from toolkit.tuning.kernel import kernel
    from toolkit.tuning.run import Run
    from toolkit.tuning.stored import delete_run, list_runs, load_run
    from toolkit.tuning.tune import measure, suggest, tune

__version__ = "0.1.0"
__all__ = [
    "Annealing",
    "Copula",
    "Genetic",
    "Guided",
    "LooplabError",
    "Random",
    "Ranker",
    "Run",
    "Scored",
    "Task",
    "Trial",
    "compare",
    "delete_run",
    "jit",
    "kernel",
    "kernels",
    "list_runs",
    "load_dataset",
    "load_run",
    "load_table",
    "measure",
    "objective",
    "suggest",
    "train_prior",
    "tune",
    "viz",
]

_HOMES = {
    "Annealing": "search.annealing",
    "Copula": "search.copula",
    "Genetic": "search.genetic",
    "Guided": "search.guided",
    "LooplabError": "core.errors",
    "Random": "search.random",
    "Ranker": "models.ranker",
    "Run": "tuning.run",
    "Scored": "search.scored",
    "Task": "core.task",
    "Trial": "core.task",
    "compare": "experiments.compare",
    "delete_run": "tuning.stored",
    "jit": "heuristic.jit",
    "kernel": "tuning.kernel",
    "list_runs": "tuning.stored",
    "load_dataset": "store.datasets",
    "load_run": "tuning.stored",
    "load_table": "store.tables",
    "measure": "tuning.tune",
    "objective": "measuring.objective",
    "suggest": "tuning.tune",
    "train_prior": "models.pretrained",
    "tune": "tuning.tune",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'toolkit' has no attribute {name!r}")
    module = import_module(f"toolkit.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
