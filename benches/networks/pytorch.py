"""A case in PyTorch, and the seeded tensors that every library gets."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import registry_host as rh
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

from .library import Arrays, Cache, Case, Shape
from .ours import Replay


class PyTorch:
    """The position is fixed, so the angles are made ahead and the cache is sliced to its length."""

    def __init__(self, case: Case, tensors: list[Tensor]) -> None:
        self.cache, self.tensors = case.cache or Cache(0, (), 0), tensors
        if tensors:
            size, used = self.cache.shape[-1], self.cache.used
            exact = {"dtype": torch.float64, "device": tensors[0].device}
            frequencies = self.cache.theta ** -(torch.arange(0, size, 2, **exact) / size)
            places = torch.arange(used, used + case.inputs["ids"][1], **exact)
            angles = torch.outer(places, frequencies).repeat(1, 2)
            self.cos, self.sin = angles.cos().to(tensors[0]), angles.sin().to(tensors[0])

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return functional.linear(x, weight, bias)

    def conv(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
    ) -> Tensor:
        groups = int(x.shape[1]) // int(weight.shape[1])
        return functional.conv2d(x, weight, bias, stride, padding, groups=groups)

    def activate(self, x: Tensor, name: str) -> Tensor:
        result: Tensor = getattr(functional, name)(x)
        return result

    def permute(self, x: Tensor, order: Shape) -> Tensor:
        return x.permute(order)

    def embed(self, table: Tensor, ids: Tensor) -> Tensor:
        return functional.embedding(ids, table)

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, [int(scale.shape[0])], scale, bias, 1e-5)

    def rms_norm(self, x: Tensor, scale: Tensor) -> Tensor:
        return functional.rms_norm(x, [int(scale.shape[0])], scale, 1e-5)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        grouped = int(q.shape[1]) != int(k.shape[1])
        if causal and q.shape[2] < k.shape[2]:
            mask = causal_lower_right(q.shape[2], k.shape[2])
            return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=grouped)
        return functional.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=grouped
        )

    def cached_attention(self, q: Tensor, k: Tensor, v: Tensor, layer: int) -> Tensor:
        def rotated(x: Tensor) -> Tensor:
            low, high = x.chunk(2, -1)
            return x * self.cos + torch.cat((-high, low), -1) * self.sin

        used, end = self.cache.used, self.cache.used + q.shape[2]
        keys, values = self.tensors[2 * layer : 2 * layer + 2]
        keys[:, :, used:end], values[:, :, used:end] = rotated(k), v
        return self.attention(rotated(q), keys[:, :, :end], values[:, :, :end], q.shape[2] > 1)


@dataclass(frozen=True)
class Data:
    """The tensors of a case, with one or more sets of inputs."""

    case: Case
    weights: Arrays
    inputs: list[Arrays]
    cache: list[Tensor]

    @staticmethod
    def seeded(case: Case, sets: int = 1, device: str = "cuda") -> "Data":
        """Weights are scaled so that activations keep their size from layer to layer."""
        torch.manual_seed(0)

        def tensor(name: str, shape: Shape, deviation: float = 1.0) -> Tensor:
            if name == "ids":
                return torch.randint(case.weights["tokens"][0], shape, device=device).int()
            values = deviation * torch.randn(shape, device=device) + name.endswith("scale")
            return values.to(getattr(torch, case.dtype))

        def deviation(shape: Shape) -> float:
            return math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.02

        weights = {name: tensor(name, it, deviation(it)) for name, it in case.weights.items()}
        inputs = [{name: tensor(name, it) for name, it in case.inputs.items()} for _ in range(sets)]
        cache = case.cache or Cache(0, (), 0)
        return Data(
            case, weights, inputs, [tensor("", cache.shape) for _ in range(2 * cache.layers)]
        )

    def changed(self, change: Callable[[Tensor], object]) -> "Data":
        def each(arrays: Arrays) -> Arrays:
            return {name: change(it) for name, it in arrays.items()}

        cache = list(each({str(at): it for at, it in enumerate(self.cache)}).values())
        return Data(self.case, each(self.weights), list(map(each, self.inputs)), cache)

    def function(self) -> Callable[[], list[Tensor]]:
        """Runs the case in PyTorch on each set of inputs."""
        library = PyTorch(self.case, self.cache)
        return lambda: [self.case.run(library, self.weights, each) for each in self.inputs]

    def exact(self) -> Tensor:
        """The first result, computed in `f32`."""
        first = Data(self.case, self.weights, self.inputs[:1], self.cache)
        return first.changed(lambda it: it.float() if it.is_floating_point() else it).function()()[
            0
        ]

    def on(self, device: rh.Device) -> Replay:
        """Our graph, on copies of the tensors."""
        shares = device.id.startswith("cuda")
        copies = self.changed(lambda it: device.from_dlpack(it if shares else it.cpu(), copy=True))
        return Replay(self.case, copies.weights, copies.inputs, copies.cache)


def error(result: rh.Tensor, exact: Tensor) -> float:
    difference = torch.from_numpy(result.numpy()).to(exact) - exact
    return float(difference.norm() / exact.norm())
