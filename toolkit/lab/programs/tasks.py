"""The task that a recorded shard was measured on, made again from the shard's header."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numba

from toolkit.compiler.driver.program import Uncompilable
from toolkit.kernels import TEMPLATES
from toolkit.lab.programs.generator import Generated
from toolkit.measuring.arguments import Snapshot
from toolkit.measuring.live import KernelTask, LiveTask
from toolkit.measuring.region_task import RegionTask
from toolkit.tuning.decorator import kernel


def recorded_task(about: Mapping[str, Any]) -> LiveTask:
    """The task of a shard's template or generated program. Unlike `kernel.task`, this starts no workers.

    A generated program is under `njit`, unless it is a region or numba refuses it.
    """
    if "program" in about:
        program = Generated(**about["program"])
        function = program.function if program.region else numba.njit(program.function, error_model="numpy")
        made, values = kernel(function, fastmath=program.fastmath), program.example()
    else:
        made = TEMPLATES[about["template"]]
        values = made.example(dtype=about["dtype"], **about["sizes"])
    if not made.hosted:
        snapshot = Snapshot(values)
        with contextlib.suppress(Uncompilable):
            return KernelTask(made, made.program(made.types_of(values), values), snapshot, values, 1)
        made = kernel(made.py_func, fastmath=made.targetoptions["fastmath"])
    made.record(recording := made.new_recording(), values, {})
    return RegionTask(made, recording, values, 1)
