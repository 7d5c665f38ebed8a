"""The `graph_mlp` case under `jax.jit`, with products in full `f32` as ours are."""

import os
from typing import Any

import numpy as np

from .ours import Shapes
from .timing import median_seconds


def seconds(shapes: Shapes) -> float:
    # JAX reads this as it starts, and would otherwise take most of the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # It would also take our PJRT library in place of the one that it was built for.
    os.environ.pop("PJRT_NAMES_AND_LIBRARY_PATHS", None)
    import jax

    def mlp(x: Any, expand: Any, contract: Any) -> Any:
        hidden = jax.nn.gelu(jax.numpy.matmul(x, expand, precision="highest"), approximate=False)
        return jax.nn.softmax(jax.numpy.matmul(hidden, contract, precision="highest") + x)

    random = np.random.default_rng(0)
    inputs = [jax.device_put(2 * random.random(shape, np.float32) - 1) for shape in shapes]
    compiled = jax.jit(mlp)
    last = [compiled(*inputs)]

    def step() -> None:
        last[0] = compiled(*inputs)

    return median_seconds(step, lambda: last[0].block_until_ready())
