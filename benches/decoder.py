"""A Llama decoder of SmolLM2-135M's shape with seeded weights, for `cpu.py` and for llama.cpp."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import registry_host as rh

LAYERS, WIDTH, HIDDEN, HEADS, GROUPS, HEAD, VOCABULARY = 30, 576, 1536, 9, 3, 64, 49152
CONTEXT, EPS, THETA = 256, 1e-5, 100_000.0


def weights() -> dict[str, "np.ndarray[Any, Any]"]:
    """Matrices are `[outputs, inputs]`, and the names are GGUF's."""
    layer = {
        "attn_norm": (WIDTH,),
        "attn_q": (WIDTH, WIDTH),
        "attn_k": (GROUPS * HEAD, WIDTH),
        "attn_v": (GROUPS * HEAD, WIDTH),
        "attn_output": (WIDTH, WIDTH),
        "ffn_norm": (WIDTH,),
        "ffn_gate": (HIDDEN, WIDTH),
        "ffn_up": (HIDDEN, WIDTH),
        "ffn_down": (WIDTH, HIDDEN),
    }
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{at}.{name}": shape for at in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    return {
        name: 0.02 * random.standard_normal(shape, np.float32) + (len(shape) == 1)
        for name, shape in shapes.items()
    }


def decoding(device: rh.Device, tokens: int) -> Callable[[], None]:
    """Generates tokens greedily, with `bf16` matrices, `f32` activations and an `f16` cache."""
    w = {name: device.upload(it) for name, it in weights().items()}
    w = {name: it.cast("bf16") if len(it.shape) == 2 else it for name, it in w.items()}
    empty = np.zeros((GROUPS, CONTEXT, HEAD), np.float16)
    cache = rh.State(*(device.upload(empty) for _ in range(2 * LAYERS)))

    def linear(x: rh.Tensor, name: str) -> rh.Tensor:
        return x.matmul(w[name].cast("f32"), transpose_b=True)

    def step(token: rh.Tensor, position: rh.Tensor, *, state: rh.State) -> rh.Tensor:
        x = w["token_embd"].gather(token).cast("f32")
        for at in range(LAYERS):
            y = x.rms_norm(w[f"blk.{at}.attn_norm"], EPS)
            q, k, v = (linear(y, f"blk.{at}.attn_{it}").reshape((-1, 1, HEAD)) for it in "qkv")
            q, k = (it.rope(THETA, offset=position) for it in (q, k))
            for place, new in enumerate((k, v), 2 * at):
                state[place] = state[place].update_slice(new.cast("f16"), 1, position)
            k, v = state[2 * at].cast("f32"), state[2 * at + 1].cast("f32")
            mixed = q.attention(k, v, kv_len=position + 1).reshape((1, WIDTH))
            x = x + linear(mixed, f"blk.{at}.attn_output")
            y = x.rms_norm(w[f"blk.{at}.ffn_norm"], EPS)
            y = linear(y, f"blk.{at}.ffn_gate").silu() * linear(y, f"blk.{at}.ffn_up")
            x = x + linear(y, f"blk.{at}.ffn_down")
        return linear(x.rms_norm(w["output_norm"], EPS), "token_embd").argmax(-1)

    graph = rh.Graph(step)

    def generate() -> None:
        token = 1
        for position in range(tokens):
            inputs = (device.upload(np.array(it, np.int32)) for it in ([token], position))
            token = int(graph(*inputs, state=cache).item())

    return generate


def write_gguf(path: Path) -> None:
    """The same model for `llama-bench`, which needs no tokenizer."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(GROUPS)
    writer.add_layer_norm_rms_eps(EPS)
    writer.add_rope_freq_base(THETA)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")
    for name, array in weights().items():
        kind = gguf.GGMLQuantizationType["BF16" if array.ndim == 2 else "F32"]
        writer.add_tensor(f"{name}.weight", gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
