"""GPT-2 small with seeded weights, decoding greedily at batch 1 with a KV cache."""

import copy
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .ours import Programs, json_from
from .torch_ops import forbid_tf32

PROMPT = [464, 3616, 286, 1204, 318]
TOKENS = 128
RUNS = 3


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

    def _peer_run(self) -> float:
        output = self.peer(torch.tensor([PROMPT], device="cuda"), use_cache=True)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(TOKENS):
            token = output.logits[:, -1:].argmax(-1)
            token.item()
            output = self.peer(token, past_key_values=output.past_key_values, use_cache=True)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / TOKENS

    def peer_seconds(self) -> float:
        """For each token, in a plain loop, which spares the peer the overhead of `generate`."""
        with torch.inference_mode():
            return statistics.median(self._peer_run() for _ in range(RUNS))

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
