"""Copies of a kernel's arguments that keep their layout, their alignment and their overlap."""

from __future__ import annotations

import ctypes
import io
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np
from numpy.lib.array_utils import byte_bounds

from toolkit.core.errors import LooplabError

PAGE = 4096
CANARY = 0xA5  # fills a page on either side of each copy


class Snapshot:
    """Arguments frozen as bytes. Arrays that share memory share one of the `blocks`."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        arrays: list[np.ndarray] = []

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                if not isinstance(value, np.ndarray) or value.dtype.hasobject:
                    return None
                arrays.append(value)
                return len(arrays) - 1

        stream = io.BytesIO()
        try:
            Pickler(stream).dump(tuple(arguments))
        except Exception as error:
            raise LooplabError(
                f"An argument cannot be copied to a worker ({error}). Pass arrays and numbers."
            ) from None
        self.skeleton = stream.getvalue()
        spans: list[list[int]] = []
        for low, high in sorted(byte_bounds(array) for array in arrays if array.size):
            if spans and low < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], high)
            else:
                spans.append([low, high])
        self.blocks = [(low % PAGE, bytes((ctypes.c_char * (high - low)).from_address(low))) for low, high in spans]
        self.views = []
        for array in arrays:
            start = array.__array_interface__["data"][0]
            block = next((n for n, (low, high) in enumerate(spans) if low <= start < high and array.size), None)
            place = None if block is None else (block, start - spans[block][0])
            self.views.append((place, array.shape, array.dtype, array.strides, array.flags.writeable))

    @property
    def nbytes(self) -> int:
        return sum(len(data) for _, data in self.blocks)


class Arguments:
    """A live copy of a snapshot: `values` to call a function with, and the `arrays` among them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.padded, self.blocks, self.arrays = snapshot, [], [], []
        for alignment, data in snapshot.blocks:
            padded = np.full(len(data) + 3 * PAGE, CANARY, np.uint8)
            start = PAGE + (alignment - padded.ctypes.data) % PAGE
            padded[start : start + len(data)] = np.frombuffer(data, np.uint8)
            self.padded += [padded[:start], padded[start + len(data) :]]
            self.blocks.append(padded[start : start + len(data)])
        for place, shape, dtype, strides, writeable in snapshot.views:
            array = (
                np.ndarray(shape, dtype, self.blocks[place[0]], place[1], strides) if place else np.empty(shape, dtype)
            )
            array.flags.writeable = writeable
            self.arrays.append(array)
        self.rebuild()

    def rebuild(self) -> None:
        arrays = self.arrays

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> np.ndarray:
                return arrays[number]

        self.values: tuple[Any, ...] = Unpickler(io.BytesIO(self.snapshot.skeleton)).load()

    def contents(self) -> list[np.ndarray]:
        return [block.copy() for block in self.blocks]

    def restore(self, contents: Sequence[np.ndarray], only: Sequence[int] | None = None) -> None:
        for number in range(len(self.blocks)) if only is None else only:
            self.blocks[number][:] = contents[number]
        self.rebuild()

    def overran(self) -> bool:
        """Whether something has written outside the arrays."""
        spoiled = any((margin != CANARY).any() for margin in self.padded)
        for margin in self.padded if spoiled else ():
            margin[:] = CANARY
        return spoiled

    def randomise(self, kinds: str, rng: np.random.Generator) -> None:
        """Fill the arrays of these dtype kinds with random values in the range that each had."""
        for array in (array for array in self.arrays if array.dtype.kind in kinds and array.size):
            finite = array[np.isfinite(array)]
            low, high = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
            if array.dtype.kind == "f":
                low, high = (low, high) if 1e-30 < high - low < 1e30 else (0.25, 1.25)
                self.overwrite(array, low + (high - low) * rng.random(array.shape))
            else:
                low, high = (low, high) if low < high else (0, 1 if array.dtype.kind == "b" else 3)
                self.overwrite(array, rng.integers(low, high, array.shape, array.dtype, endpoint=True))

    def perturb(self, share: float, rng: np.random.Generator) -> None:
        """Raise every float by about this share of its size, so that a sum moves by that share of its terms' sizes."""
        for array in (array for array in self.arrays if array.dtype.kind in "fc"):
            self.overwrite(array, array + share * np.abs(array) * rng.uniform(0, 2, array.shape))

    def overwrite(self, array: np.ndarray, values: Any) -> None:
        view = array.view()
        view.flags.writeable = True
        view[...] = values
