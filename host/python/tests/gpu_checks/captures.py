"""Our calls during another library's CUDA graph capture."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import registry_host as rh
import torch

from .rig import SCALE, N, check, device, same, slow_one


def captured(during: Callable[[], object], mode: str = "global") -> None:
    """Calls `during` in the middle of a capture, and checks that the graph then replays."""
    x, graph = torch.ones(N, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        doubled = x * 2
        during()
        # A drop is finished on a thread of ours.
        time.sleep(0.1)
        y = doubled + 1
    x.fill_(3)
    graph.replay()
    same(y, 7)


def on_another_thread(work: Callable[[], object]) -> Callable[[], object]:
    return lambda: ThreadPoolExecutor(1).submit(work).result()


@check
def drops_leave_a_graph_capture_valid() -> None:
    for mode in "global", "thread_local", "relaxed":
        imports = [device.from_dlpack(torch.ones(N, device="cuda")) for _ in range(2)]
        passed_on = [torch.from_dlpack(imports[1])]
        # These are enough to make the device wait for every stream and reuse their memory.
        exports = [torch.from_dlpack(device.full(256, 1.0)) for _ in range(300)]
        for held in imports, passed_on, exports:
            captured(held.clear, mode)


@check
def our_work_leaves_a_graph_capture_valid() -> None:
    def work() -> None:
        other = rh.open("cuda")
        x = other.upload(np.ones(8 * N, "float32"))
        same(rh.Graph(lambda x: (x * 2).sum())(x), 16 * N)
        same(SCALE(x, outputs=[x], scalars=[10]), 11)
        assert other.wait(10)
        del x
        other.trim()

    captured(work)
    captured(on_another_thread(work))


@check
def an_export_during_a_capture_is_ready_for_the_replay() -> None:
    graph, late = torch.cuda.CUDAGraph(), slow_one() * device.full(N, 4.0)
    with torch.cuda.graph(graph):
        later = slow_one() * late
        y = torch.from_dlpack(later) + 1
    graph.replay()
    same(y, 5)


@check
def an_import_during_a_capture_leaves_it_valid() -> None:
    x = torch.ones(N, device="cuda")

    def refused_import() -> None:
        try:
            device.from_dlpack(x)
        except rh.Error as error:
            assert "capture" in str(error), error
        else:
            raise AssertionError("an array was imported from a stream that runs nothing")

    captured(on_another_thread(lambda: same(device.from_dlpack(x) + 1, 2)))
    captured(refused_import)
    same(device.from_dlpack(x) + 1, 2)
