"""A BERT encoder with seeded weights, for the benchmarks that need a whole model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import registry_host as rh

Weights = dict[str, "np.ndarray[Any, Any]"]

VOCABULARY, POSITIONS, EPS = 30522, 512, 1e-12


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int


MINILM = Config(layers=6, width=384, heads=12)


def weights(config: Config, dtype: str = "float32") -> Weights:
    """Matrices are `[inputs, outputs]`, and the three of attention are joined."""
    random, width = np.random.default_rng(0), config.width
    shapes: dict[str, tuple[int, ...]] = {
        "tokens": (VOCABULARY, width),
        "positions": (POSITIONS, width),
    }
    sizes = {"qkv": (1, 3), "mix": (1, 1), "expand": (1, 4), "contract": (4, 1)}
    for layer in range(config.layers):
        for name, (inputs, outputs) in sizes.items():
            shapes[f"{layer}.{name}.weight"] = (inputs * width, outputs * width)
            shapes[f"{layer}.{name}.bias"] = (outputs * width,)
    norms = ["norm", *(f"{layer}.norm{n}" for layer in range(config.layers) for n in (1, 2))]
    shapes |= {f"{norm}.{part}": (width,) for norm in norms for part in ("scale", "bias")}
    return {
        name: (0.02 * random.standard_normal(shape, np.float32) + name.endswith("scale")).astype(
            dtype
        )
        for name, shape in shapes.items()
    }


def graph(config: Config, w: dict[str, rh.Tensor]) -> rh.Graph:
    """From token ids `[batch, length]` to their vectors."""

    def linear(x: rh.Tensor, name: str) -> rh.Tensor:
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(x: rh.Tensor, name: str) -> rh.Tensor:
        return x.layer_norm(w[f"{name}.scale"], w[f"{name}.bias"], eps=EPS)

    def encode(ids: rh.Tensor) -> rh.Tensor:
        batch, length = ids.shape
        x = norm(w["tokens"].gather(ids) + w["positions"][:length], "norm")
        for layer in range(config.layers):
            qkv = linear(x, f"{layer}.qkv").reshape((batch, length, 3, config.heads, -1))
            qkv = qkv.transpose((2, 0, 3, 1, 4))
            mixed = qkv[0].attention(qkv[1], qkv[2]).transpose((0, 2, 1, 3)).reshape(x.shape)
            x = norm(linear(mixed, f"{layer}.mix") + x, f"{layer}.norm1")
            hidden = linear(x, f"{layer}.expand").gelu()
            x = norm(linear(hidden, f"{layer}.contract") + x, f"{layer}.norm2")
        return x

    return rh.Graph(encode)
