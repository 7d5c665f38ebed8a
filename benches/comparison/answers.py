"""Checks our answers, through `registry-host run` on files, against PyTorch in `f64`."""

import math
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from .ours import Programs, Shapes, json_from
from .torch_ops import OPS, random_inputs

MOST_ELEMENTS = 2**24


def tolerance(row: str) -> float:
    """A few roundings of the result's dtype. TF32 would err by about 3e-4."""
    dtype = OPS[row].dtype if row in OPS else torch.float32
    return {torch.float16: 1e-3, torch.bfloat16: 8e-3}.get(dtype, 2e-5)


def _reduced(shape: list[int]) -> list[int]:
    return [min(shape[0], max(MOST_ELEMENTS // math.prod(shape[1:]), 1)), *shape[1:]]


def error(programs: Programs, device: str, row: str, shapes: Shapes) -> float:
    """‖ours − exact‖ / ‖exact‖, with each input's first axis cut to leave MOST_ELEMENTS."""
    op = OPS[row]
    where = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = random_inputs(op, [_reduced(shape) for shape in shapes], where)
    if row == "sum":
        # A sum near zero would have no meaningful relative error.
        inputs[0] += 0.5
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        save_file({f"x{index}": tensor.cpu() for index, tensor in enumerate(inputs)}, given)
        command = [*programs.host("run", device), op.ours, f"-o{taken}"]
        command += [f"{given}:x{index}" for index in range(len(inputs))]
        json_from(command + [f"--attr={attr}" for attr in op.attrs])
        outputs = load_file(taken)
        ours = outputs[min(outputs)].to(where).double()
    exact = op.peer(*(tensor.double() for tensor in inputs)).double()
    if ours.shape != exact.shape:
        return math.inf
    if row == "argmax":
        return float(ours != exact)
    return float(torch.dist(ours, exact) / exact.square().sum().sqrt())
