"""Boosted trees through LightGBM's C interface.

`import lightgbm` loads scikit-learn, SciPy and pandas too, which takes a second or two of a ten-second search. The
shared library alone loads in milliseconds.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import json
import runpy
import sys
import weakref
from collections.abc import Mapping
from ctypes import byref, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from toolkit.core.errors import LooplabError
from toolkit.models.losses import Objective

FLOAT32, ROW_MAJOR, RAW_SCORE, GAIN, ALL_TREES = 0, 1, 1, 1, -1


class Trees:
    """A trained model, made from LightGBM's text format."""

    def __init__(self, text: str) -> None:
        self.text, self._handle = text, c_void_p()
        _call("BoosterLoadModelFromString", text.encode(), byref(c_int()), byref(self._handle))
        weakref.finalize(self, _call, "BoosterFree", self._handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return Trees, (self.text,)

    @classmethod
    def boost(cls, matrix: NDArray[np.float32], loss: Objective, rounds: int, parameters: Mapping[str, Any]) -> Self:
        """Add up to `rounds` trees, each fitted to the derivatives of the loss at the scores so far."""
        options = " ".join(f"{name}={_spelled(value)}" for name, value in parameters.items()) + " objective=custom"
        dataset, booster, finished = c_void_p(), c_void_p(), c_int()
        scores, derivatives = np.zeros(len(matrix)), np.empty((2, len(matrix)), np.float32)
        scores_at, derivatives_at = _at(scores), [_at(row) for row in derivatives]
        try:
            _call("DatasetCreateFromMat", *_layout(matrix), options.encode(), None, byref(dataset))
            _call("BoosterCreate", dataset, options.encode(), byref(booster))
            for _ in range(rounds if _varies(matrix) else 0):
                derivatives[0], derivatives[1] = loss(scores)
                _call("BoosterUpdateOneIterCustom", booster, *derivatives_at, byref(finished))
                _call("BoosterGetPredict", booster, 0, byref(c_int64()), scores_at)
            return cls(_text(booster))
        finally:
            _call("BoosterFree", booster)
            _call("DatasetFree", dataset)

    def predict(self, matrix: NDArray[np.float32]) -> NDArray[np.float64]:
        scores = np.zeros(len(matrix))
        if len(matrix):
            how = RAW_SCORE, 0, ALL_TREES, b"num_threads=1 verbosity=-1"
            _call("BoosterPredictForMat", self._handle, *_layout(matrix), *how, byref(c_int64()), _at(scores))
        return scores

    def gains(self) -> NDArray[np.float64]:
        """For each feature, the total gain of the splits on it."""
        count = c_int()
        _call("BoosterGetNumFeature", self._handle, byref(count))
        gains = np.zeros(count.value)
        _call("BoosterFeatureImportance", self._handle, ALL_TREES, GAIN, _at(gains))
        return gains


def main_names(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters under their main names, since LightGBM ignores an alias when the main name is given too."""
    if not parameters:
        return {}
    buffer = ctypes.create_string_buffer(1 << 16)
    _call("DumpParamAliases", c_int64(len(buffer)), byref(c_int64()), buffer)
    names = {alias: name for name, aliases in json.loads(buffer.value).items() for alias in [name, *aliases]}
    if unknown := parameters.keys() - names.keys():
        raise LooplabError(f"LightGBM has no parameter {min(unknown)!r}. Its manual lists them under Parameters.")
    return {names[alias]: value for alias, value in parameters.items()}


@functools.cache
def _library() -> ctypes.CDLL:
    spec = importlib.util.find_spec("lightgbm")
    if spec is None or spec.origin is None:
        raise LooplabError("The ranker needs LightGBM: pip install lightgbm")
    try:
        finder = runpy.run_path(str(Path(spec.origin).with_name("libpath.py")))  # the package's own search for it
        library = finder.get("_LIB") or importlib.import_module("lightgbm.basic")._LIB
    except OSError as error:
        remedy = "On macOS it needs OpenMP: brew install libomp" if sys.platform == "darwin" else "Install it again"
        raise LooplabError(f"LightGBM did not load ({error}). {remedy}, or search with tk.Genetic().") from error
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    return library


def _call(function: str, *arguments: Any) -> None:
    if getattr(_library(), f"LGBM_{function}")(*arguments):
        reason = _library().LGBM_GetLastError().decode(errors="replace").strip()
        raise LooplabError(f"LightGBM stopped: {reason}\nCheck the ranker's params, or the file that it came from.")


def _text(booster: c_void_p, room: int = 1 << 16) -> str:
    buffer, needed = ctypes.create_string_buffer(room), c_int64()
    _call("BoosterSaveModelToString", booster, 0, ALL_TREES, GAIN, c_int64(room), byref(needed), buffer)
    return buffer.value.decode() if needed.value <= room else _text(booster, needed.value)


def _varies(matrix: NDArray[np.float32]) -> bool:
    return bool((np.fmax.reduce(matrix) > np.fmin.reduce(matrix)).any())


def _layout(matrix: NDArray[np.float32]) -> tuple[Any, ...]:
    return _at(matrix), FLOAT32, *matrix.shape, ROW_MAJOR


def _at(array: NDArray[Any]) -> c_void_p:
    return c_void_p(array.ctypes.data)


def _spelled(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else str(value)
