"""Each case as PyTorch spells it, and as `registry-host run` does."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .ours import Shapes
from .targets import AWKWARD_MATMULS


@dataclass(frozen=True)
class Op:
    ours: str
    peer: Callable[..., Tensor]
    attrs: tuple[str, ...] = ()
    dtype: torch.dtype = torch.float32


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, 1e-5)


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, list(weight.shape), weight, 1e-5)


_ROWS = [
    Op("softmax", lambda x: x.softmax(-1)),
    Op("layer_norm", _layer_norm),
    Op("rms_norm", _rms_norm),
]

OPS: dict[str, Op] = {
    "relu": Op("relu", torch.relu),
    "launch": Op("relu", torch.relu),
    "gelu": Op("gelu", functional.gelu),
    "add": Op("add", torch.add),
    "fused": Op("map", lambda a, b: functional.silu(a) * b + a, ("expr=silu(a)*b+a",)),
    "sum": Op("sum", torch.sum),
    "sum_first_axis": Op("sum", lambda x: x.sum(0), ("axes=0",)),
    "argmax": Op("argmax", torch.argmax),
    "transpose": Op("transpose", lambda x: x.t().contiguous()),
    **{f"{op.ours}_{length}": op for op in _ROWS for length in (128, 4096)},
    **{f"softmax_{length}": _ROWS[0] for length in (50257, 151936)},
    **dict.fromkeys(["matvec", "matmul", *AWKWARD_MATMULS], Op("matmul", torch.matmul)),
    "matmul_f16": Op("matmul", torch.matmul, dtype=torch.float16),
    "matmul_bf16": Op("matmul", torch.matmul, dtype=torch.bfloat16),
    "attention": Op("attention", functional.scaled_dot_product_attention),
    "conv2d": Op("conv2d", lambda x, w: functional.conv2d(x, w, padding=1), ("padding=1",)),
    "eigh": Op("eigh", lambda a: torch.linalg.eigh(a)[0]),
}


def random_inputs(op: Op, shapes: Shapes, device: str) -> list[Tensor]:
    """Uniform in -1 to 1, as ours are."""
    return [torch.empty(shape, device=device).uniform_(-1, 1).to(op.dtype) for shape in shapes]


def forbid_tf32() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


def as_cuda_graph(work: Callable[[], object]) -> Callable[[], None]:
    """Captures `work` after three runs of it, and gives the function that replays it."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    with torch.cuda.graph(graph):
        work()

    def replay(_tensors_of: object = work) -> None:
        graph.replay()

    return replay
