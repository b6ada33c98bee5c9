"""TVM's side of benchmarks/tvm_race.py. It runs in TVM's own environment, and prints one line of JSON.

python tvm_side.py KERNEL SHAPES_AS_JSON TRIALS OUR_EXPORT.py ...
"""

import importlib
import importlib.util
import json
import statistics
import sys
import tempfile
import time
import timeit
from typing import Any

import numpy as np
import tvm
from tvm import te
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms


def definition(kernel: str, shapes: list[list[int]]) -> Any:
    first, second = te.placeholder(shapes[0], name="first"), te.placeholder(shapes[1], name="second")
    if kernel == "matmul":
        k = te.reduce_axis((0, shapes[0][1]))
        out = te.compute(shapes[2], lambda i, j: te.sum(first[i, k] * second[k, j], axis=k))
    else:
        c, r, s = axes = [te.reduce_axis((0, extent)) for extent in shapes[1][1:]]
        out = te.compute(
            shapes[2], lambda n, f, y, x: te.sum(first[n, c, y + r, x + s] * second[f, c, r, s], axis=axes)
        )
    return te.create_prim_func([first, second, out])


def build(module: Any, target: Any, params: Any) -> Any:
    """Spares TVM the half minute a batch in which its default builder imports intrinsics for GPUs."""
    return tvm.driver.build(
        tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module), target=target
    )


def tuned(function: Any, trials: int) -> tuple[Any, list[tuple[float, float]]]:
    """The finished kernel, and the wall time and TVM's own timing of each trial."""
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu(), "num-cores": 1})
    importlib.import_module("tvm.s_tir.tensor_intrin")  # slow, and not counted against TVM
    started, curve = time.perf_counter(), list[tuple[float, float]]()

    @derived_object
    class Curve(ms.measure_callback.PyMeasureCallback):
        def apply(self, scheduler: Any, task: Any, candidates: Any, built: Any, results: Any) -> None:
            timings = [min(map(float, result.run_secs)) for result in results if result.run_secs]
            curve.extend((time.perf_counter() - started, seconds) for seconds in timings)

    with tempfile.TemporaryDirectory() as folder:
        database = ms.tune_tir(
            function,
            target,
            folder,
            max_trials_global=trials,
            num_trials_per_iter=32,
            num_tuning_cores=2,
            seed=0,
            builder=ms.builder.LocalBuilder(max_workers=2, f_build=build),
            measure_callbacks=[*ms.measure_callback.MeasureCallback.create("default"), Curve()],
        )
        return build(ms.tir_integration.compile_tir(database, function, target).mod, target, None), curve


def exported(path: str, name: str) -> Any:
    specification: Any = importlib.util.spec_from_file_location(f"export_{len(sys.modules)}", path)
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return getattr(module, name)


def main(kernel: str, shapes_text: str, trials: str, *exports: str) -> None:
    shapes = json.loads(shapes_text)
    theirs, curve = tuned(definition(kernel, shapes), int(trials))
    tensors = [tvm.runtime.tensor(np.random.default_rng(0).random(shape, np.float32)) for shape in shapes]
    arrays = [tensor.numpy() for tensor in tensors]
    calls = [lambda: theirs(*tensors), *(lambda f=exported(path, kernel): f(*arrays) for path in exports)]  # noqa: B008
    for call in calls:
        call()
        np.testing.assert_allclose(
            arrays[2] if call is not calls[0] else tensors[2].numpy(), tensors[2].numpy(), rtol=1e-3
        )
    rounds = [[min(timeit.repeat(call, number=1, repeat=5)) for call in calls] for _ in range(9)]
    finished = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(json.dumps({"version": tvm.__version__, "curve": curve, "tvm": finished[0], "ours": finished[1:]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
