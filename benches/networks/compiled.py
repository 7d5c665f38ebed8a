"""`torch.compile`, replayed as a CUDA graph."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor

import torch
from comparison.timing import median_seconds
from comparison.torch_ops import as_cuda_graph, forbid_tf32

from .definitions import CASES
from .pytorch import Data

COMPILE_SECONDS = 600


def _compile_then_time(name: str, all_compiled: threading.Barrier, turn: "threading.Lock") -> float:
    try:
        forbid_tf32()
        data = Data.seeded(next(case for case in CASES if case.name == name))
        replay = as_cuda_graph(torch.compile(data.function(), dynamic=False))
        torch.cuda.synchronize()
    finally:
        all_compiled.wait(COMPILE_SECONDS)
    with turn:
        return median_seconds(replay, torch.cuda.synchronize)


def seconds(names: list[str]) -> dict[str, float | str]:
    """Compiles each case in a process of its own, then times them one at a time."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(names), context) as pool:
        barrier, turn = manager.Barrier(len(names)), manager.Lock()
        jobs = {name: pool.submit(_compile_then_time, name, barrier, turn) for name in names}
        return {
            name: repr(it.exception()) if it.exception() else it.result()
            for name, it in jobs.items()
        }
