"""NumPy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .ours import Shapes
from .timing import median_seconds

# BLAS starts a thread for each CPU that the process may use, as we do. The other rows take one.
THREADED = ["matmul"]


def _softmax(x: NDArray[np.float32]) -> object:
    weights = x - x.max(axis=-1, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


OPS: dict[str, Callable[..., object]] = {
    "relu": lambda x: np.maximum(x, 0),
    "add": np.add,
    "fused": lambda a, b: a / (1 + np.exp(-a)) * b + a,
    "sum": np.sum,
    "sum_first_axis": lambda x: x.sum(axis=0),
    "argmax": np.argmax,
    "matmul": np.matmul,
    **{f"softmax_{length}": _softmax for length in (128, 4096, 131072)},
}


def seconds(row: str, shapes: Shapes) -> float:
    random = np.random.default_rng(0)
    inputs = [2 * random.random(shape, np.float32) - 1 for shape in shapes]
    return median_seconds(lambda: OPS[row](*inputs))
