"""A case as one of our graphs."""

from collections.abc import Callable, Sequence
from functools import partial

import registry_host as rh

from .library import Arrays, Cache, Case, Shape


class Ours:
    """`state` has each layer's keys and values, and `used` counts their positions."""

    def __init__(self, cache: Cache | None, state: rh.State | None, used: rh.Tensor) -> None:
        self.cache, self.state, self.used = cache, state, used

    def linear(self, x: rh.Tensor, weight: rh.Tensor, bias: rh.Tensor | None = None) -> rh.Tensor:
        product = x.matmul(weight, transpose_b=True)
        return product if bias is None else product + bias

    def conv(
        self, x: rh.Tensor, weight: rh.Tensor, bias: rh.Tensor | None, stride: int, padding: int
    ) -> rh.Tensor:
        return x.conv2d(weight, bias, stride, padding, groups=x.shape[1] // weight.shape[1])

    def activate(self, x: rh.Tensor, name: str) -> rh.Tensor:
        result: rh.Tensor = getattr(x, name)()
        return result

    def permute(self, x: rh.Tensor, order: Shape) -> rh.Tensor:
        return x.transpose(order)

    def embed(self, table: rh.Tensor, ids: rh.Tensor) -> rh.Tensor:
        return table.gather(ids)

    def layer_norm(self, x: rh.Tensor, scale: rh.Tensor, bias: rh.Tensor) -> rh.Tensor:
        return x.layer_norm(scale, bias, eps=1e-5)

    def rms_norm(self, x: rh.Tensor, scale: rh.Tensor) -> rh.Tensor:
        return x.rms_norm(scale, eps=1e-5)

    def attention(self, q: rh.Tensor, k: rh.Tensor, v: rh.Tensor, causal: bool) -> rh.Tensor:
        return q.attention(k, v, causal=causal)

    def cached_attention(self, q: rh.Tensor, k: rh.Tensor, v: rh.Tensor, layer: int) -> rh.Tensor:
        assert self.cache is not None and self.state is not None
        q, k = (it.rope(self.cache.theta, offset=self.used) for it in (q, k))
        for slot, new in enumerate((k, v), 2 * layer):
            self.state[slot] = self.state[slot].update_slice(new, axes=2, start=self.used)
        keys, values = self.state[2 * layer], self.state[2 * layer + 1]
        return q.attention(keys, values, causal=True, kv_len=self.used + q.shape[2])


class Replay:
    """The graph of a case on several sets of inputs, with the arguments of a call."""

    def __init__(
        self, case: Case, weights: Arrays, inputs: Sequence[Arrays], cache: Sequence[rh.Tensor]
    ) -> None:
        names = list(case.inputs)

        def function(
            used: rh.Tensor, *given: rh.Tensor, state: rh.State | None = None
        ) -> list[rh.Tensor]:
            library, flat = Ours(case.cache, state, used), iter(given)
            return [case.run(library, weights, {it: next(flat) for it in names}) for _ in inputs]

        self.graph, self.state = rh.Graph(function), rh.State(*cache) if cache else None
        given = [each[name] for each in inputs for name in names]
        self.device: rh.Device = given[0].device
        self.arguments = [self.device.upload(case.cache.used if case.cache else 0), *given]
        self.step: Callable[[], Sequence[rh.Tensor]] = partial(
            self.graph, *self.arguments, state=self.state
        )
