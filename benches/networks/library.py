"""What a model needs of a library, and what a case is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

Array = Any
Arrays = dict[str, Array]
Shape = tuple[int, ...]


class Library(Protocol):
    """Each op as that library's users would write it. Arrays have `+`, `*`, `@` and `reshape`."""

    def linear(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        """`weight` is `[outputs, inputs]`."""

    def conv(self, x: Array, weight: Array, bias: Array | None, stride: int, padding: int) -> Array:
        """The groups follow from the shapes."""

    def activate(self, x: Array, name: str) -> Array: ...
    def permute(self, x: Array, order: Shape) -> Array: ...
    def embed(self, table: Array, ids: Array) -> Array: ...
    def layer_norm(self, x: Array, scale: Array, bias: Array) -> Array: ...
    def rms_norm(self, x: Array, scale: Array) -> Array: ...
    def attention(self, q: Array, k: Array, v: Array, causal: bool) -> Array: ...

    def cached_attention(self, q: Array, k: Array, v: Array, layer: int) -> Array:
        """Rotates `q` and `k`, appends `k` and `v` to the layer's cache, and attends causally."""


@dataclass(frozen=True)
class Cache:
    """Keys and values of this shape for each layer, of which `used` positions are filled."""

    layers: int
    shape: Shape
    used: int
    theta: float = 500_000.0


@dataclass(frozen=True)
class Case:
    """`run` takes a library, the weights and the inputs. An input named `ids` holds token ids."""

    name: str
    dtype: str
    weights: dict[str, Shape]
    inputs: dict[str, Shape]
    run: Callable[[Library, Arrays, Arrays], Array]
    # The least that PyTorch's time over ours should be, for each route.
    targets: dict[str, float] = field(default_factory=dict)
    cache: Cache | None = None
