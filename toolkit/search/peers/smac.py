"""SMAC as a searcher."""

from __future__ import annotations

import logging
import math
import shutil
import tempfile
import warnings
import weakref
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from toolkit.core.errors import LooplabError
from toolkit.models.losses import finite
from toolkit.search.peers.peer import Answer, Peer, Positions

FACADES = {"forest": "HyperparameterOptimizationFacade", "process": "BlackBoxFacade"}


class SMAC(Peer):
    """SMAC with its random "forest" or its Gaussian "process". `options` go to that facade.

    A failure is told as twice the slowest time so far, since SMAC's models need finite costs.
    """

    package = "smac"

    def __init__(self, model: str = "forest", **options: Any) -> None:
        super().__init__()
        if model not in list(FACADES):
            raise LooplabError(f"SMAC's model must be 'forest' or 'process', not {model!r}.")
        self.model, self.options = model, options

    def begin(self, rng: np.random.Generator) -> Any:
        import smac
        from ConfigSpace import Categorical, ConfigurationSpace, Integer

        seed, folder = int(rng.integers(2**31)), tempfile.mkdtemp(prefix="looplab-smac-")
        space = ConfigurationSpace(seed=seed)
        for name, (length, ordered) in self.knobs.items():
            space.add(Integer(name, (0, length - 1)) if ordered else Categorical(name, list(range(length))))
        scenario = smac.Scenario(space, "run", Path(folder), deterministic=True, n_trials=self.trials, seed=seed)
        logging.getLogger("smac").setLevel(logging.ERROR)  # what it was told for free makes it warn of its budget
        with warnings.catch_warnings(action="ignore"):
            facade = getattr(smac, FACADES[self.model])(scenario, None, **{"logging_level": False} | self.options)
        weakref.finalize(facade, shutil.rmtree, folder, ignore_errors=True)
        return facade

    def propose(self) -> tuple[Positions, Answer] | None:
        from smac.main.exceptions import ConfigurationSpaceExhaustedException

        try:
            # Its forest would start a pool of threads for every prediction, which takes most of its time.
            with warnings.catch_warnings(action="ignore"), joblib.parallel_config(backend="sequential"):
                asked = self.tuner.ask()
        except (StopIteration, ConfigurationSpaceExhaustedException):
            return None
        return tuple(int(asked.config[name]) for name in self.knobs), lambda seconds: self._tell(asked, seconds)

    def add(self, positions: Positions, seconds: float) -> None:
        from ConfigSpace import Configuration
        from smac.runhistory import TrialInfo

        values = dict(zip(self.knobs, positions, strict=True))
        self._tell(TrialInfo(Configuration(self.tuner.scenario.configspace, values), seed=0), seconds)

    def _tell(self, asked: Any, seconds: float) -> None:
        from smac.runhistory import TrialValue

        cost = seconds if seconds < math.inf else finite(np.array([*self.known.values(), seconds]))[-1]
        self.tuner.tell(asked, TrialValue(float(cost)), save=False)

    def __repr__(self) -> str:
        return self._call(self.model, self.options)
