"""What watching and shipping cost: python benchmarks/shipping.py [watching] [start]"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import toolkit as tk

FUNCTION = """
def product(a, b, out):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            out[i, j] = 0
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]
"""
CALL = "import numpy as np; a = np.ones((100, 100)); product(a, a, out := a.copy()); assert out[0, 0] == 100"
TUNE = """
import numpy as np, toolkit as tk
from {0} import product
a = np.ones((100, 100))
tk.tune(product.task(a, a, a.copy()), trials=4, seed=0, progress=False)
assert product.status(a, a, a.copy()).tuned
tk.save_winners("{0}.json"), tk.export_kernels("{0}_export.py")
"""
DECORATORS = {"plain": "@tk.kernel", "jitted": "@tk.kernel\n@numba.njit(cache=True)"}
WAYS = {
    "in the store": "from {0} import product",
    "in a file of winners": "import toolkit as tk; tk.load_winners('{0}.json'); from {0} import product",
    "in an export": "from {0}_export import product",
}
STARTS = {"njit(cache=True)": ("from theirs import product", "unused")} | {  # each with its code and its store
    f"a {module} function {way}": (code.format(module), f"empty_{module}" if "winners" in way else f"store_{module}")
    for module in DECORATORS
    for way, code in WAYS.items()
}


@tk.kernel
def smooth(x: Any, out: Any) -> None:
    for i in range(1, len(x)):
        out[i] = 0.5 * (x[i] + out[i - 1])


def interval(ratios: list[float]) -> str:
    low, middle, high = statistics.quantiles(ratios, n=4)
    return f"{middle:.2f} (quartiles {low:.2f} to {high:.2f})"


def watching() -> None:
    """Blocks of 200 calls, watched and not by turns. Starting the watch and copying the arguments are included."""

    def block(x: Any) -> float:
        began = time.perf_counter()
        for _ in range(200):
            smooth(x, out)
        return time.perf_counter() - began

    x, out = np.ones((2, 100_000))
    each = min(block(x), block(x)) / 200 / len(x)
    for seconds in (1e-3, 1e-4, 1e-5):
        x, out = np.ones((2, round(seconds / each)))
        ratios = []
        for _ in range(11):
            plain, began = block(x), time.perf_counter()
            with tk.watch():
                block(x)
            ratios.append((time.perf_counter() - began) / plain)
        print(
            f"calls of {plain / 200 * 1e6:.0f} µs on {2 * x.nbytes / 1e6:.2g} MB, watched over not: {interval(ratios)}"
        )


def start() -> None:
    """Whole processes by turns, with bytecode and machine code cached, as they are after the first start."""
    with tempfile.TemporaryDirectory() as folder:
        for module, decorators in DECORATORS.items():
            imports = "import numba, toolkit as tk" if module == "jitted" else "import toolkit as tk"
            Path(folder, f"{module}.py").write_text(f"{imports}\n{decorators}{FUNCTION}")
        Path(folder, "theirs.py").write_text(f"import numba\n@numba.njit(cache=True){FUNCTION}")

        def seconds(code: str, home: str) -> float:
            settings = os.environ | {"LOOPLAB_HOME": str(Path(folder, home)), "PYTHONDONTWRITEBYTECODE": ""}
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], cwd=folder, env=settings, check=True)
            return time.perf_counter() - began

        for module in DECORATORS:
            seconds(TUNE.format(module), f"store_{module}")
        rounds = [{name: seconds(f"{code}; {CALL}", home) for name, (code, home) in STARTS.items()} for _ in range(10)]
    for name in STARTS:
        ratios, middle = [r[name] / r["njit(cache=True)"] for r in rounds[1:]], np.median([r[name] for r in rounds[1:]])
        print(f"{name}: {middle:.2f} s, over njit: {interval(ratios)}; the first start {rounds[0][name]:.1f} s")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("watching", "start"):
        {"watching": watching, "start": start}[part]()
