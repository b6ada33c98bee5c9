"""The default cost model: LightGBM's boosted trees under a ranking or regression loss."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from toolkit.core.errors import LooplabError
from toolkit.models.losses import LOSSES, Loss, Objective, objective
from toolkit.models.metrics import pairwise_accuracy
from toolkit.models.model import group_rows
from toolkit.models.trees import Trees, main_names

FORMATS = (1, 2)  # the second adds a baseline
HEADER = "looplab="
Matrix = NDArray[np.float32]

# LightGBM's own defaults learn nothing from fewer than 40 rows, and a search has to learn from ten.
PARAMETERS: dict[str, Any] = {
    "learning_rate": 0.2,
    "min_data_in_leaf": 1,
    "min_data_in_bin": 1,
    "min_sum_hessian_in_leaf": 1e-3,
    "lambda_l2": 0.1,
    "extra_trees": True,
    "max_bin": 63,
    "feature_pre_filter": False,
    "enable_bundle": False,
    "deterministic": True,
    "force_row_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


class Ranker:
    """Learns to order configurations from their features; a lower score means faster.

    `loss` is "top_ranknet" (RankNet weighted towards the fastest trials), "ranknet", "lambdarank", squared error on
    "seconds", "log_seconds" or "throughput", or a function `(scores, seconds) -> (gradient, hessian)`. `rounds` and
    `leaves` grow with the data unless given, and `params` overrides any LightGBM parameter. It is a scikit-learn
    estimator, whose `score` is pairwise accuracy.
    """

    baseline_: int | None = None
    feature_names_: list[str] | None
    feature_version_: int | None

    def __init__(
        self,
        loss: str | Loss = "top_ranknet",
        *,
        rounds: int | None = None,
        leaves: int | None = None,
        params: Mapping[str, Any] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.loss, self.rounds, self.leaves, self.params, self.random_state = loss, rounds, leaves, params, random_state
        self._check_options()

    def _check_options(self) -> None:
        if not callable(self.loss) and self.loss not in LOSSES:
            raise LooplabError(f"There is no loss {self.loss!r}. Choose from {', '.join(LOSSES)}, or give a function.")
        for name, value, least in (("rounds", self.rounds, 1), ("leaves", self.leaves, 2)):
            if value is not None and (not isinstance(value, int | np.integer) or value < least):
                raise LooplabError(f"{name} must be a whole number of {least} or more, not {value!r}.")

    def fit(self, features: ArrayLike, seconds: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn from one row a trial. A failure's time is infinite. Times compare only within a group."""
        self._check_options()
        matrix, times = _matrix(features), np.asarray(seconds, float)
        if times.shape != (len(matrix),) or not len(matrix):
            raise LooplabError(f"fit needs trials, a time for each row: it got {len(matrix)} rows, {times.size} times.")
        times = np.where(np.isnan(times), np.inf, times)
        # Each new set of trials gets new random splits, or every round of a search would repeat the same mistakes.
        rng = np.random.default_rng(None if self.random_state is None else [self.random_state, len(times)])
        self.boost(matrix, objective(self.loss, times, group_rows(groups, len(times)), rng), rng)
        columns = getattr(features, "columns", None)
        self.feature_names_ = None if columns is None else [str(name) for name in columns]
        return self

    def boost(self, matrix: Matrix, loss: Objective, rng: np.random.Generator, baseline: int | None = None) -> None:
        """Grow the trees. With a `baseline`, their sum is added to that column."""
        rounds, leaves = (30, 8) if len(matrix) <= 600 else (100, 31)
        parameters = PARAMETERS | {"num_leaves": self.leaves or leaves, "seed": int(rng.integers(2**31))}
        parameters |= main_names(self.params or {})
        if str(parameters.get("num_class", 1)) != "1":
            raise LooplabError("A ranker gives one score to each configuration, so leave num_class out of its params.")
        rounds = parameters.pop("num_iterations", self.rounds or rounds)
        self.trees_ = Trees.boost(matrix, loss, rounds, parameters)
        self.n_features_in_, self.baseline_ = matrix.shape[1], baseline
        self.feature_names_, self.feature_version_ = None, None

    def predict(self, features: ArrayLike) -> NDArray[np.float64]:
        trees, matrix = self._fitted(), _matrix(features)
        if self.feature_version_ is not None:  # later versions of the loop statistics only add columns
            matrix = np.ascontiguousarray(matrix[:, : self.n_features_in_])
        if matrix.shape[1] != self.n_features_in_:
            raise LooplabError(
                f"This ranker was fitted on {self.n_features_in_} features and was given {matrix.shape[1]}. "
                "Use the same extractor and space for both."
            )
        return trees.predict(matrix) + (0 if self.baseline_ is None else matrix[:, self.baseline_])

    def score(self, features: ArrayLike, seconds: ArrayLike) -> float:
        return pairwise_accuracy(seconds, self.predict(features))

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of the gain of all splits."""
        gains = self.trees_.gains()
        return gains / (gains.sum() or 1)

    def _fitted(self) -> Trees:
        if not hasattr(self, "trees_"):
            raise LooplabError("This ranker has not been fitted. Call fit(features, seconds) first.")
        return self.trees_

    def save(self, path: str | Path) -> None:
        """Write LightGBM's text format, with one more line that says which features the model reads."""
        first, rest = self._fitted().text.split("\n", 1)
        about = {"format": 1, "version": self.feature_version_, "count": self.n_features_in_}
        about |= {} if self.baseline_ is None else {"format": 2, "baseline": self.baseline_}
        # LightGBM splits a header line at every "=".
        header = json.dumps(about | {"names": self.feature_names_}).replace("=", "\\u003d")
        Path(path).write_text(f"{first}\n{HEADER}{header}\n{rest}", encoding="utf-8", newline="\n")

    @classmethod
    def load(cls, path: str | Path, *, names: Sequence[str] | None = None, version: int | None = None) -> Self:
        """Read a saved ranker. One made for other features than these `names` at this `version` is refused."""
        try:
            text = Path(path).read_text(encoding="utf-8")
            first, header, rest = text.split("\n", 2)
            about = json.loads(header.removeprefix(HEADER))
            if about["format"] not in FORMATS:
                raise ValueError(f"it has format {about['format']}, and this Looplab reads up to {FORMATS[-1]}")
            if "end of trees" not in rest:
                raise ValueError("it is cut short")
            ranker = cls()
            ranker.n_features_in_, ranker.feature_names_ = about["count"], about["names"]
            ranker.feature_version_, ranker.baseline_ = about["version"], about.get("baseline")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LooplabError(f"Cannot read {path} as a ranker ({error}). Give a file from Ranker.save.") from error
        ranker.require(names, version, f"The model in {path}")
        ranker.trees_ = Trees(f"{first}\n{rest}")
        return ranker

    def require(self, names: Sequence[str] | None, version: int | None, subject: str = "This ranker") -> None:
        """Refuse to be used on other features than those that it was trained on."""
        earlier = version is not None and 0 < (self.feature_version_ or 0) < version
        names = names[: self.n_features_in_] if earlier and names is not None else names
        if version is not None and self.feature_version_ != version and not earlier:
            fault = f"was made for version {self.feature_version_} of its features, and these are version {version}"
        elif names is not None and self.feature_names_ != list(names):
            fault = "was made for features with other names"
        else:
            return
        raise LooplabError(f"{subject} {fault}. Train it again; for loop statistics, train_prior does that.")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("loss", "rounds", "leaves", "params", "random_state")}

    def set_params(self, **options: Any) -> Self:
        if unknown := options.keys() - self.get_params().keys():
            raise LooplabError(f"Ranker has no option {min(unknown)!r}. Put LightGBM's parameters in params={{...}}.")
        vars(self).update(options)
        return self

    def __sklearn_tags__(self) -> Any:  # inheriting from BaseEstimator would make every search import scikit-learn
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

        return Tags("regressor", TargetTags(True), regressor_tags=RegressorTags(), input_tags=InputTags(allow_nan=True))

    def __repr__(self) -> str:
        changed = {name: value for name, value in self.get_params().items() if value not in (None, 0, "top_ranknet")}
        shown = (f"{name}={getattr(value, '__name__', None) or repr(value)}" for name, value in changed.items())
        return f"Ranker({', '.join(shown)})"


def _matrix(features: ArrayLike) -> Matrix:
    try:
        matrix = np.ascontiguousarray(features, np.float32)
    except (TypeError, ValueError) as error:
        raise LooplabError(f"A ranker's features must be numbers, in rows of equal length: {error}") from error
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise LooplabError(f"Features must be a matrix with one row a configuration, not of shape {matrix.shape}.")
    return matrix
