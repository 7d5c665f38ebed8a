"""Times BERT-base as one graph, beside the same model in PyTorch replayed as a CUDA graph.

    python3 benches/bert.py [--device SELECTOR]...

It needs `registry_host`, PyTorch and an NVIDIA card. The peer uses cuBLAS and its fused attention,
with TF32 off. The error is ours against the peer in `f32`.
"""

import argparse
from functools import partial

import encoder
import numpy as np
import registry_host as rh
import torch
from comparison.timing import median_seconds
from comparison.torch_ops import as_cuda_graph, forbid_tf32
from torch.nn import functional

CONFIG = encoder.BERT_BASE
CASES = [("float32", (32, 128)), ("float32", (1, 16)), ("float16", (32, 128)), ("float16", (1, 16))]


def peer(w: dict[str, torch.Tensor], ids: torch.Tensor) -> torch.Tensor:
    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        scale, bias = w[f"{name}.scale"], w[f"{name}.bias"]
        return functional.layer_norm(x, scale.shape, scale, bias, encoder.EPS)

    batch, length = ids.shape
    x = norm(functional.embedding(ids, w["tokens"]) + w["positions"][:length], "norm")
    for layer in range(CONFIG.layers):
        qkv = linear(x, f"{layer}.qkv").view(batch, length, 3, CONFIG.heads, -1)
        mixed = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        x = norm(linear(mixed.transpose(1, 2).flatten(2), f"{layer}.mix") + x, f"{layer}.norm1")
        hidden = functional.gelu(linear(x, f"{layer}.expand"))
        x = norm(linear(hidden, f"{layer}.contract") + x, f"{layer}.norm2")
    return x


def for_peer(weights: encoder.Weights) -> dict[str, torch.Tensor]:
    """PyTorch keeps a matrix as `[outputs, inputs]`."""
    turned = {name: it.T if name.endswith("weight") else it for name, it in weights.items()}
    return {name: torch.from_numpy(it).cuda().contiguous() for name, it in turned.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", action="append", metavar="SELECTOR")
    devices = [rh.Registry().open(it) for it in parser.parse_args().device or ["cuda"]]
    forbid_tf32()
    exact = encoder.weights(CONFIG)
    print("device, dtype, batch and length, our time, PyTorch's, its time over ours, error")
    for dtype, shape in CASES:
        weights = {name: it.astype(dtype) for name, it in exact.items()}
        ids = np.random.default_rng(1).integers(encoder.VOCABULARY, size=shape, dtype=np.int32)
        on_peer = torch.from_numpy(ids).cuda()
        expected = peer(for_peer(exact), on_peer).cpu().numpy()
        replay = as_cuda_graph(partial(peer, for_peer(weights), on_peer))
        theirs = median_seconds(replay, torch.cuda.synchronize)
        for device in devices:
            graph = encoder.graph(CONFIG, {name: device.upload(it) for name, it in weights.items()})
            step = partial(graph, device.upload(ids))
            ours = median_seconds(step, device.wait)
            error = np.linalg.norm(step().numpy() - expected) / np.linalg.norm(expected)
            times = f"{1e3 * ours:7.3f} ms {1e3 * theirs:7.3f} ms {theirs / ours:5.2f}"
            print(f"{device.id:8} {dtype} {shape!s:10} {times} {error:.0e}")


if __name__ == "__main__":
    main()
