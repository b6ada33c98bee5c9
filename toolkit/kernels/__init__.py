"""The templates: functions in NumPy, or in loops under `njit`, that are treated as a user's own would be.

Each is an ordinary kernel that can also make its own arguments: `matmul.example(m=512, n=512, k=512)`.
"""

from typing import Any

from toolkit.kernels.algebra import batched_matmul, distances, matmul, matvec, syr2k, three_mm, transpose
from toolkit.kernels.layers import column_sums, convolution, depthwise, row_sums, softmax
from toolkit.kernels.physics import heat_3d, jacobi_2d, nbody
from toolkit.kernels.pipelines import attention, blur, diffusion, layer_norm
from toolkit.kernels.template import Template

TEMPLATES: dict[str, Any] = {name: value for name, value in sorted(vars().items()) if isinstance(value, Template)}

__all__ = [
    "TEMPLATES", "attention", "batched_matmul", "blur", "column_sums", "convolution", "depthwise", "diffusion",
    "distances", "heat_3d", "jacobi_2d", "layer_norm", "matmul", "matvec", "nbody", "row_sums", "softmax", "syr2k",
    "three_mm", "transpose",
]  # fmt: skip
