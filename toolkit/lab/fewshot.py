"""The families of tasks for few-shot transfer: one template at six sizes, with a small space that is measured whole.

They were chosen so that the best schedule should move with the size. Every row is kept with the tokens of its IR.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.compiler.schedules.space import ScheduleSpace
from toolkit.core.errors import LooplabError
from toolkit.lab.batches import in_batches
from toolkit.lab.datasets import SUFFIX, Dataset, folder, load_dataset, write_json
from toolkit.lab.recipes import LANES
from toolkit.lab.recorder import Everything
from toolkit.lab.timing_sheets import Sheet
from toolkit.measuring.process import Failure

WIDTH = 2  # configurations asked for at once, as by a live search on two cores


@dataclass(frozen=True)
class Family:
    """`shape(n)` gives the template's sizes. The first, third and fifth `n` are sources, and the others targets.

    `knobs` are those that vary. The others leave the loops as they are written.
    """

    template: str
    lengths: tuple[int, ...]
    shape: Callable[[int], dict[str, int]]
    knobs: dict[str, list[Any]]


BOTH, WIDTHS = ["no", "panel"], [LANES // 2, LANES]
FAMILIES = {
    # Shapes that turn from tall to wide
    "narrow_matmul": Family(
        "matmul", (2, 5, 12, 24, 64, 200), lambda n: {"m": 24_000 // n, "n": n, "k": 64},
        {"vector": ["i", "j", "k"], "vectors": [1, 2, 3], "rows": [1, 4, 6, 12], "pack_a": BOTH, "pack_b": BOTH},
    ),
    "distances": Family(
        "distances", (2, 3, 8, 32, 96, 512), lambda n: dict.fromkeys("mn", round((2e6 / n) ** 0.5)) | {"d": n},
        {"vector": ["j", "k"], "vectors": [1, 2, 4], "rows": [1, 2, 3, 6], "unroll": [1, 4], "pack_y": BOTH,
         "order": ["i,j", "j,i"]},
    ),
    "row_sums": Family(
        "row_sums", (3, 5, 12, 32, 100, 1000), lambda n: {"m": 100_000 // n, "n": n},
        {"vector": ["i", "j"], "lanes": WIDTHS, "vectors": [1, 2, 3, 4], "rows": [1, 2, 4, 8], "unroll": [1, 4, 16]},
    ),
    "column_sums": Family(
        "column_sums", (4, 12, 40, 128, 500, 4096), lambda n: {"m": 400_000 // n, "n": n},
        {"vector": ["i", "j"], "lanes": WIDTHS, "vectors": [1, 2, 3, 5, 8], "rows": [1, 4], "unroll": [1, 4],
         "tile_order": ["i,j"], "tile_i": [8, 32, 0]},
    ),
    "batched_matmul": Family(
        "batched_matmul", (3, 4, 8, 12, 20, 32), lambda n: {"batch": 20_000 // n**2} | dict.fromkeys("mnk", n),
        {"vector": ["p", "j", "k"], "lanes": WIDTHS, "vectors": [1, 2, 3, 4], "jam": ["i"], "rows": [1, 2, 3, 4, 5, 8],
         "unroll": [1, 4]},
    ),
    "depthwise": Family(
        "depthwise", (4, 7, 12, 20, 56, 128), lambda n: {"channels": 50_000 // n**2, "size": n},
        {"vector": ["c", "x"], "lanes": WIDTHS, "vectors": [1, 2, 3, 4], "jam": ["y"], "rows": [1, 2, 4, 7],
         "unroll": [1, 9]},
    ),
    "convolution": Family(
        "convolution", (4, 7, 10, 16, 28, 48), lambda n: {"channels": 8, "filters": max(1200 // n // 8, 4), "size": n},
        {"vector": ["f", "x"], "vectors": [1, 2, 3], "jam": ["f", "y", "x"], "rows": [1, 2, 4, 7],
         "pack_weights": BOTH},
    ),
    "deep_matmul": Family(
        "matmul", (2, 3, 6, 16, 24, 64), lambda n: {"m": n, "n": n, "k": 300_000 // n**2},
        {"vector": ["j", "k"], "lanes": WIDTHS, "vectors": [1, 2, 3], "rows": [1, 2, 3, 4, 6], "unroll": [1, 4],
         "pack_b": BOTH},
    ),
    "narrow_stencil": Family(
        "jacobi_2d", (4, 6, 10, 18, 26, 130), lambda n: {"m": 30_000 // n, "n": n},
        {"vector": ["i", "j"], "lanes": WIDTHS, "vectors": [1, 2, 3, 4], "rows": [1, 2, 4, 8], "order": ["i,j", "j,i"]},
    ),
    "narrow_transpose": Family(
        "transpose", (2, 3, 4, 8, 24, 128), lambda n: {"m": 40_000 // n, "n": n},
        {"order": ["i,j", "j,i"], "vector": ["i", "j"], "lanes": WIDTHS, "vectors": [1, 2, 4], "rows": [1, 2, 3, 4, 8]},
    ),
    # Lengths around a power of two
    "transpose": Family(
        "transpose", (256, 260, 500, 512, 1000, 1024), lambda n: {"m": n, "n": n},
        {"order": ["i,j", "j,i"], "vector": ["i", "j"], "vectors": [1, 2], "rows": [1, 8], "tile_i": [16, 64, 0],
         "tile_j": [16, 0]},
    ),
    # Sizes that cross the levels of the cache
    "square_matmul": Family(
        "matmul", (16, 40, 72, 128, 200, 512), lambda n: dict.fromkeys("mnk", n),
        {"order": ["i,j", "j,i"], "vector": ["j"], "vectors": [1, 2, 3, 4, 5], "rows": [2, 3, 4, 6], "pack_a": BOTH,
         "pack_b": BOTH},
    ),
    "syr2k": Family(
        "syr2k", (48, 64, 80, 112, 160, 240), lambda n: {"n": n, "m": 3 * n // 4},
        {"vector": ["j", "k"], "lanes": WIDTHS, "vectors": [1, 2], "rows": [1, 2, 4, 6], "unroll": [1, 2],
         "pack_b": BOTH, "pack_a_2": BOTH},
    ),
}  # fmt: skip
SOURCES = {name: family.lengths[::2] for name, family in FAMILIES.items()}
TARGETS = {name: family.lengths[1::2] for name, family in FAMILIES.items()}


def whole_space(name: str, n: int) -> Callable[[], dict[str, Any]]:
    """In a worker: compile one size's schedules. Returns the function that times them."""
    family = FAMILIES[name]
    sheet = Sheet({"template": family.template, "sizes": family.shape(n), "dtype": "float32"}, with_tokens=True)

    def values(knob: str, offered: tuple[Any, ...]) -> list[Any]:
        as_written = LANES if knob == "lanes" else 0 if 0 in offered else offered[0]
        return [value for value in family.knobs.get(knob, ()) if value in offered] or [as_written]

    sheet.task = sheet.task.restrict(**{knob: values(knob, own) for knob, own in sheet.task.space.knobs.items()})
    everything = Everything()
    everything.start(sheet.task, np.random.default_rng(0))
    for config in everything.left:
        sheet.add(config)
    written = sheet.as_written()
    return lambda: sheet.timed() | {"written_seconds": sheet.way.fastest(written, 0.002, 3)}


def record_fewshot(seconds: float = math.inf) -> bool:
    """Record what is missing of `datasets/fewshot`, for about so long. Returns whether it is complete."""
    until, place = time.monotonic() + seconds, folder() / "fewshot"
    jobs = {f"{name}-{n}{SUFFIX}": (name, n) for name, family in FAMILIES.items() for n in family.lengths}
    missing = {file: job for file, job in jobs.items() if not (place / file).exists()}
    for batch in in_batches(whole_space, missing) if seconds > 0 else ():
        for file, shard in batch.items():
            if isinstance(shard, Failure):
                raise LooplabError(f"{file} could not be recorded: {shard.message}")
            write_json(place / file, shard)
            del missing[file]
        if time.monotonic() > until:
            break
    return not missing


def sources(family: str) -> list[Dataset]:
    return [load_dataset(f"fewshot/{family}-{n}") for n in SOURCES[family]]


def target(family: str, n: int) -> Dataset:
    """A target size as a task. Like the live one, it takes any of the configurations that give the same loops."""
    dataset = load_dataset(f"fewshot/{family}-{n}")
    dataset.space = ScheduleSpace.from_json(dataset.space.to_json(), dataset.space.knobs)
    dataset.width = WIDTH
    return dataset
