"""What a schedule must know of the machine."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
from dataclasses import dataclass
from pathlib import Path

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt,-avx512f"}


@dataclass(frozen=True)
class Target:
    """A CPU and the instructions used on it. Sizes are in bytes."""

    cpu: str
    instructions: str
    vector_bytes: int
    registers: int
    caches: tuple[int, int, int]

    @property
    def model(self) -> str:
        """LLVM's name for the CPU, such as znver5."""
        return self.cpu.rpartition("(")[2].rstrip(")")

    def __str__(self) -> str:
        return f"{self.cpu}, {self.instructions}"


@functools.cache
def host() -> Target:
    """This machine, as numba compiles for it: NUMBA_CPU_NAME and NUMBA_CPU_FEATURES narrow it."""
    from llvmlite import binding

    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if os.environ.get("NUMBA_CPU_NAME") == "generic" else binding.get_host_cpu_features().flatten()
    sets = [("avx512f", "AVX-512", 64, 32), ("avx2", "AVX2", 32, 16), ("avx", "AVX", 32, 16)]
    baseline = ("NEON", 16, 32) if platform.machine().lower() in ("arm64", "aarch64") else ("SSE2", 16, 16)
    chosen = next((entry[1:] for entry in sets if f"+{entry[0]}" in features.split(",")), baseline)
    return Target(f"{_brand()} ({binding.get_host_cpu_name()})", *chosen, _caches())


def _brand() -> str:
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text("utf-8").splitlines()
        return next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _caches() -> tuple[int, int, int]:
    """Linux says; elsewhere typical sizes serve, since they only feed the cost model."""
    sizes = {1: 32 << 10, 2: 1 << 20, 3: 32 << 20}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            level, kind, size = ((folder / name).read_text("utf-8").strip() for name in ("level", "type", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) << 10
    return sizes[1], sizes[2], sizes[3]
