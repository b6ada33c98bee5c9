# The one list of the public names. Editors and type checkers read it, and so does __init__.py.
from toolkit import kernels as kernels
from toolkit import research as research
from toolkit import viz as viz
from toolkit.core.errors import LooplabError as LooplabError
from toolkit.core.knobs import floats as floats
from toolkit.core.knobs import integers as integers
from toolkit.core.knobs import when as when
from toolkit.core.task import Task as Task
from toolkit.core.task import Trial as Trial
from toolkit.exercises.checking import check as check
from toolkit.experiments.compare import compare as compare
from toolkit.heuristic.jit import jit as jit
from toolkit.measuring.objective import objective as objective
from toolkit.models.pretrained import train_prior as train_prior
from toolkit.models.ranker import Ranker as Ranker
from toolkit.search.annealing import Annealing as Annealing
from toolkit.search.copula import Copula as Copula
from toolkit.search.genetic import Genetic as Genetic
from toolkit.search.guided import Guided as Guided
from toolkit.search.random import Random as Random
from toolkit.search.scored import Scored as Scored
from toolkit.store.datasets import load_dataset as load_dataset
from toolkit.store.tables import load_table as load_table
from toolkit.tuning.exporting import export_kernels as export_kernels
from toolkit.tuning.kernel import kernel as kernel
from toolkit.tuning.run import Run as Run
from toolkit.tuning.shipping import load_winners as load_winners
from toolkit.tuning.shipping import save_winners as save_winners
from toolkit.tuning.stored import delete_run as delete_run
from toolkit.tuning.stored import list_runs as list_runs
from toolkit.tuning.stored import load_run as load_run
from toolkit.tuning.tune import measure as measure
from toolkit.tuning.tune import tune as tune
from toolkit.tuning.watching import watch as watch

__version__: str
from toolkit.tuning.suggesting import suggest as suggest
