"""Random programs in the styles that people write, on which the ranker and `tk.jit` are trained."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from toolkit.compiler.source.loader import load_module
from toolkit.lab.programs.draft import Draft, indented, shape_of
from toolkit.lab.programs.families import FAMILIES
from toolkit.lab.programs.regions import REGIONS

LEAST_WORK, MOST_WORK, MOST_CELLS = 1e4, 6e7, 2e6
LARGE = 0.03  # the share of programs that are several times larger than these limits, and so outgrow every cache


@dataclass(frozen=True)
class Generated:
    """A function's source, and for each array its shape, type, layout, and the limit if it holds indices.

    It is plain data, so a recording keeps it whatever becomes of the generator. A `region` is never given to numba.
    """

    name: str
    family: str
    source: str
    dtype: str
    fastmath: bool
    arrays: list[dict[str, Any]]
    region: bool = False

    @property
    def function(self) -> Any:
        return load_module(f"import numpy as np\n\n\n{self.source}").program

    def example(self) -> tuple[Any, ...]:
        rng, number = np.random.default_rng(0), np.dtype(self.dtype).type
        scalars = (3, 40) if "int" in self.dtype else (0.6, 1.1)
        return *(filled(rng, **array) for array in self.arrays), *map(number, scalars)


def filled(rng: np.random.Generator, shape: list[int], dtype: str, layout: str, below: int, rising: bool) -> Any:
    wider = (*shape[:-1], shape[-1] * (2 if layout == "strided" else 1))
    array = (rng.integers(0, below or 100, wider) if "int" in dtype else rng.random(wider) + 0.5).astype(dtype)
    array = array[..., ::2] if layout == "strided" else np.asarray(array, order="F" if layout == "F" else "C")
    if rising:
        array[:] = np.sort(rng.integers(0, (shape[0] - 1) * below, shape[0]))
    return array


def generate(seed: int, work: float | None = None, *, region: bool = False) -> Generated:
    """The same program for the same seed. Its sizes are drawn too, unless `work` asks for so many operations.

    With `region`, it is a run of NumPy statements like those that scripts have.
    """
    rng = np.random.default_rng(seed)
    families = {family: (weight, 1.0, 0.0) for family, weight in REGIONS.items()} if region else FAMILIES
    weights = np.array([weight for weight, _, _ in families.values()])
    family = list(families)[rng.choice(len(weights), p=weights / weights.sum())]
    in_numpy, whole = (rng.random() < share for share in families[family][1:])
    draft = Draft(rng, in_numpy, whole and not in_numpy)
    body = family(draft)
    if any("@" in line for line in body):  # the BLAS takes contiguous arrays
        draft.arguments = {name: replace(argument, layout="C") for name, argument in draft.arguments.items()}
    source = "\n".join([f"def program({', '.join(draft.arguments)}, c, d):", *indented(body), ""])
    fastmath, drawn = draft.chance(0.5), MOST_WORK * (LEAST_WORK / MOST_WORK) ** rng.random() ** 1.3
    fastmath, drawn = (False, (drawn * MOST_WORK) ** 0.5 / 2) if region else (fastmath, drawn)  # only hot ones matter
    drawn, cells = (5 * MOST_WORK, 8 * MOST_CELLS) if draft.chance(LARGE) else (drawn, 0)
    work, cells = (work, 0) if work else (drawn, cells)
    lengths = draft.lengths(work, cells or MOST_CELLS * (work / MOST_WORK) ** 0.65, rng)
    arrays = [
        {"shape": list(shape_of(a, lengths)), "dtype": a.dtype, "layout": a.layout}
        | {"below": lengths.get(a.below, 0), "rising": a.rising}
        for a in draft.arguments.values()
    ]
    return Generated(f"{family.__name__}-{seed}", family.__name__, source, draft.dtype, fastmath, arrays, region)
