"""Compares the GPT-2 example with `transformers`. It needs PyTorch, so CI doesn't run it.

    python3 gpt2_reference.py tokens > ../fixtures/distilgpt2.json
    python3 gpt2_reference.py logits path/to/gpt2 cuda wgpu pjrt

`tokens` records greedy generation from the real weights, which CI then holds the example to.
`logits` needs no download: it makes GPT-2 small from seeded weights and compares each device.
"""

import json
import subprocess
import sys
import tempfile

import numpy as np
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

PROMPTS = [
    "The meaning of life is",
    "In 1969, Apollo 11's crew  didn't know that the",
    "The naïve plan:\n\nFirst, we",
]
STEPS = 12


def tokens():
    name = "distilbert/distilgpt2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), GPT2LMHeadModel.from_pretrained(name)
    cases = []
    for text in PROMPTS:
        prompt = tokenizer(text, return_tensors="pt")
        count = prompt.input_ids.shape[1]
        ids = model.generate(**prompt, do_sample=False, max_new_tokens=STEPS)[0].tolist()
        cases.append({"text": text, "prompt": ids[:count], "tokens": ids[count:]})
    print("[\n" + ",\n".join(json.dumps(case) for case in cases) + "\n]")


def logits(example, devices):
    torch.manual_seed(0)
    model, prompt = GPT2LMHeadModel(GPT2Config()).eval(), [464, 3616, 286, 1204, 318]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        # Biases start at zero and norm weights at one, which would hide a mix-up of them.
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        model.save_pretrained(folder)
        model.double()
        for device in devices:
            command = [example, ",".join(map(str, prompt)), "--ids", "--json", "--model", folder]
            command += ["--tokens", "128", "--device", device, "--logits", f"{folder}/logits.npy"]
            report = json.loads(subprocess.check_output(command))
            expected = model(torch.tensor([prompt + report["tokens"]])).logits[
                0, len(prompt) - 1 : -1
            ]
            error = np.abs(np.load(f"{folder}/logits.npy") - expected.numpy()).max()
            speed = report["tokens_per_second"]
            print(f"{report['device']}: worst error {error:.1e}, {speed:.0f} tokens/s")
            assert error < 1e-4


if __name__ == "__main__":
    if sys.argv[1] == "tokens":
        tokens()
    else:
        logits(sys.argv[2], sys.argv[3:])
