"""This machine's roofs: how fast it can do arithmetic at best, and how fast it can load from each level of memory."""

from __future__ import annotations

import ctypes
import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from llvmlite import ir
from numba.core.cgutils import for_range
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from toolkit.core.errors import LooplabError
from toolkit.loops.runtime.values import LONG
from toolkit.loops.target import host
from toolkit.measuring.machine import turn
from toolkit.measuring.timing import Stopwatch

PAGE = 4096
LOADS = 8  # in one step of the loop that reads
WINDOW = 0.05  # seconds for each roof; the fastest call counts
MOST_BYTES = 512 << 20


@dataclass(frozen=True)
class Peaks:
    """`gflops` is for fused multiply-adds of `dtype`; the others are GB/s of loads."""

    dtype: str
    gflops: float
    l1: float
    l2: float
    memory: float


@functools.cache
def measure_peaks(dtype: str = "float32", threads: int = 1) -> Peaks:
    """Takes about half a second, once in a process."""
    if dtype not in ("float32", "float64"):
        raise LooplabError(f"Peaks are measured for 'float32' or 'float64', not {dtype!r}.")
    target = host()
    (l1, l2, l3), lanes = target.caches, target.vector_bytes // np.dtype(dtype).itemsize
    chains = target.registers * 3 // 4  # independent sums, enough to hide an instruction's latency
    with turn(), ThreadPoolExecutor(threads) as pool:
        library = _compiled(dtype, lanes, chains)

        def rate(name: str, size: int, steps: int, rounds: int) -> float:
            """Billions of steps a second, each thread on a buffer of its own."""
            function = _LOOP(library.get_pointer_to_function(name))
            buffers = [np.ones((size + PAGE) // np.dtype(dtype).itemsize, dtype) for _ in range(threads)]
            starts = [buffer.ctypes.data + -buffer.ctypes.data % PAGE for buffer in buffers]

            def once() -> None:
                list(pool.map(lambda start: function(start, steps, rounds), starts))

            return threads * steps * rounds / Stopwatch().fastest(once, WINDOW, calls=3) / 1e9

        def bandwidth(size: int) -> float:
            step = LOADS * target.vector_bytes
            return step * rate("read", size, size // step, max(MOST_BYTES // size // 2, 1))

        beyond = min(max(4 * l3, 64 << 20), MOST_BYTES, psutil.virtual_memory().available // 8) // threads
        gflops = 2 * lanes * chains * rate("multiply", PAGE, 1000, 1000)
        return Peaks(dtype, gflops, bandwidth(l1 // 2), bandwidth(l2 // 2), bandwidth(beyond))


_LOOP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


@global_compiler_lock
def _compiled(dtype: str, lanes: int, chains: int) -> Any:
    """Two functions of (buffer, steps, rounds), in explicit vectors so that LLVM can neither narrow nor drop them."""
    library = cpu_target.target_context.codegen().create_library("peaks")
    module = library.create_ir_module("peaks")
    vector = ir.VectorType(ir.FloatType() if dtype == "float32" else ir.DoubleType(), lanes)
    for name in ("multiply", "read"):
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [vector.as_pointer(), LONG, LONG]), name)
        builder, (buffer, steps, rounds) = ir.IRBuilder(function.append_basic_block()), function.args
        sums = [builder.alloca(vector) for _ in range(chains if name == "multiply" else LOADS)]
        for number, total in enumerate(sums):
            builder.store(vector([float(number)] * lanes), total)
        with for_range(builder, rounds), for_range(builder, steps) as loop:
            for number, total in enumerate(sums):
                if name == "multiply":
                    term = builder.fmul(builder.load(total), vector([-0.3] * lanes), flags=["contract"])
                    builder.store(builder.fadd(term, vector([1.0] * lanes), flags=["contract"]), total)
                else:
                    place = builder.add(builder.mul(loop.index, LONG(LOADS)), LONG(number))
                    builder.store(builder.fadd(builder.load(total), builder.load(builder.gep(buffer, [place]))), total)
        builder.store(functools.reduce(builder.fadd, map(builder.load, sums)), buffer)
        builder.ret_void()
    library.add_ir_module(module)
    library.finalize()
    return library
