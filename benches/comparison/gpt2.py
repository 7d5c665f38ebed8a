"""GPT-2 small with seeded weights, decoding greedily at batch 1 with a KV cache."""

import copy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .ours import Programs, json_from
from .torch_ops import as_cuda_graph, forbid_tf32

PROMPT = [464, 3616, 286, 1204, 318]
TOKENS = 128
RUNS = 3


class Decoder:
    """One step of the model over a cache of fixed size, with nothing in it that needs the host."""

    def __init__(self, model: Any) -> None:
        config, length = model.config, len(PROMPT) + TOKENS
        self.model, self.places = model, torch.arange(length, device="cuda")
        self.token, self.position = torch.zeros((2, 1), dtype=torch.long, device="cuda")
        head = (1, config.n_head, length, config.n_embd // config.n_head)
        self.cache = torch.zeros((config.n_layer, 2, *head), device="cuda")

    def step(self) -> None:
        body = self.model.transformer
        x = body.wte(self.token) + body.wpe(self.position)
        mask = torch.where(self.places <= self.position, 0.0, -torch.inf)[None]
        for block, cache in zip(body.h, self.cache, strict=True):
            qkv = block.attn.c_attn(block.ln_1(x)).view(3, 1, cache.shape[2], 1, -1)
            cache.index_copy_(3, self.position, qkv[1:])
            mixed = functional.scaled_dot_product_attention(qkv[0], cache[0], cache[1], mask)
            x = x + block.attn.c_proj(mixed.reshape(1, -1))
            hidden = functional.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh")
            x = x + block.mlp.c_proj(hidden)
        torch.argmax(self.model.lm_head(body.ln_f(x)), -1, out=self.token)
        self.position += 1

    def run(self, step: Callable[[], None]) -> float:
        self.position.zero_()
        for token in PROMPT:
            self.token.fill_(token)
            step()
        expected = self.model(torch.tensor([PROMPT], device="cuda")).logits[0, -1].argmax()
        if self.token.item() != expected.item():
            raise RuntimeError("the peer's step and its model predict different tokens")
        start = time.perf_counter()
        for _ in range(TOKENS):
            self.token.item()
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / TOKENS


class Model:
    def __init__(self, folder: Path) -> None:
        import transformers

        model: Any = transformers.GPT2LMHeadModel
        forbid_tf32()
        torch.manual_seed(0)
        with torch.device("cuda"), torch.no_grad():
            self.peer = model(transformers.GPT2Config())
            # Biases start at zero and norm weights at one, which would hide a mix-up of them.
            for parameter in self.peer.parameters():
                parameter += 0.02 * torch.randn_like(parameter)
        self.peer.eval().requires_grad_(False).save_pretrained(folder)
        self.folder = folder

    def peer_seconds(self) -> float:
        """For each token, with PyTorch's step replayed as a CUDA graph, as ours is."""
        with torch.inference_mode():
            decoder = Decoder(self.peer)
            step = as_cuda_graph(decoder.step)
            return statistics.median(decoder.run(step) for _ in range(RUNS))

    def _command(self, programs: Programs, device: str) -> list[str]:
        command = [programs.find("gpt2"), ",".join(map(str, PROMPT)), "--ids", "--json"]
        return [*command, f"--model={self.folder}", f"--tokens={TOKENS}", f"--device={device}"]

    def our_seconds(self, programs: Programs, device: str) -> float:
        reports = [json_from(self._command(programs, device)) for _ in range(RUNS)]
        return 1 / statistics.median(float(report["tokens_per_second"]) for report in reports)

    def our_error(self, programs: Programs, device: str) -> float:
        """The relative error of the logits behind every token, against the peer in `f64`."""
        path = self.folder / "logits.npy"
        tokens = json_from([*self._command(programs, device), f"--logits={path}"])["tokens"]
        exact = copy.deepcopy(self.peer).double()(torch.tensor([PROMPT + tokens], device="cuda"))
        expected = exact.logits[0, len(PROMPT) - 1 : -1].cpu().numpy()
        return float(np.linalg.norm(np.load(path) - expected) / np.linalg.norm(expected))
