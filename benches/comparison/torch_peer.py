"""PyTorch on the GPU, eager and compiled."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch

from .ours import Shapes
from .timing import median_seconds
from .torch_ops import OPS, forbid_tf32, random_inputs

COMPILE_SECONDS = 600


def _step(row: str, shapes: Shapes) -> Callable[[], object]:
    if row in OPS:
        inputs = random_inputs(OPS[row], shapes, "cuda")
        return lambda: OPS[row].peer(*inputs)
    there = torch.rand(shapes[0], device="cuda")
    here = there.cpu().pin_memory() if row.endswith("pinned") else there.cpu()
    if row == "round_trip":
        return lambda: here.cuda().relu().cpu()
    return here.cuda if row.startswith("upload") else lambda: here.copy_(there)


def eager(row: str, shapes: Shapes) -> float:
    forbid_tf32()
    return median_seconds(_step(row, shapes), torch.cuda.synchronize)


def _compile_then_time(
    row: str, shapes: Shapes, all_compiled: threading.Barrier, turn: "threading.Lock"
) -> float:
    try:
        function = torch.compile(OPS[row].peer, dynamic=False)
        inputs = random_inputs(OPS[row], shapes, "cuda")
        function(*inputs)
        torch.cuda.synchronize()
    finally:
        all_compiled.wait(COMPILE_SECONDS)
    with turn:
        return median_seconds(lambda: function(*inputs), torch.cuda.synchronize)


def compiled(cases: dict[str, Shapes]) -> dict[str, float]:
    """Compiles each case in a process of its own, then times them one at a time."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        barrier, turn = manager.Barrier(len(cases)), manager.Lock()
        times = {
            row: pool.submit(_compile_then_time, row, shapes, barrier, turn)
            for row, shapes in cases.items()
        }
        return {row: time.result() for row, time in times.items()}
