"""A case without a cache in JAX, which is the peer of the pjrt route."""

import os
from collections.abc import Callable
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
from jax import Array

from .library import Shape
from .pytorch import Data


class Jax:
    def linear(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        return x @ weight.T if bias is None else x @ weight.T + bias

    def conv(self, x: Array, weight: Array, bias: Array | None, stride: int, padding: int) -> Array:
        groups, sides = x.shape[1] // weight.shape[1], [(padding, padding)] * 2
        y = jax.lax.conv_general_dilated(x, weight, [stride] * 2, sides, feature_group_count=groups)
        return y if bias is None else y + bias[:, None, None]

    def activate(self, x: Array, name: str) -> Array:
        result: Array = jax.nn.gelu(x, False) if name == "gelu" else getattr(jax.nn, name)(x)
        return result

    def permute(self, x: Array, order: Shape) -> Array:
        return x.transpose(order)

    def embed(self, table: Array, ids: Array) -> Array:
        return table[ids]

    def layer_norm(self, x: Array, scale: Array, bias: Array) -> Array:
        wide = x.astype("float32")
        return self.rms_norm(wide - wide.mean(-1, keepdims=True), scale).astype(x.dtype) + bias

    def rms_norm(self, x: Array, scale: Array) -> Array:
        wide = x.astype("float32")
        return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + 1e-5) * scale).astype(
            x.dtype
        )

    def attention(self, q: Array, k: Array, v: Array, causal: bool) -> Array:
        q, k, v = (it.swapaxes(1, 2) for it in (q, k, v))
        return jax.nn.dot_product_attention(q, k, v, is_causal=causal).swapaxes(1, 2)

    def cached_attention(self, q: Array, k: Array, v: Array, layer: int) -> Array:
        raise NotImplementedError("no model with a cache is compared with JAX")


def step_and_wait(data: Data) -> tuple[Callable[[], object], Callable[[], object]]:
    jax.config.update("jax_default_matmul_precision", "highest")
    arrays = data.changed(lambda it: jax.numpy.asarray(it.cpu().numpy()))
    function = jax.jit(lambda weights, inputs: data.case.run(Jax(), weights, inputs))
    last: list[Any] = [None]

    def step() -> None:
        last[0] = function(arrays.weights, arrays.inputs[0])

    return step, lambda: last[0].block_until_ready()
