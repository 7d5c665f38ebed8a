"""How long shared memory lasts."""

import gc
import time

import registry_host as rh
import torch

from .rig import N, check, device, same, slow_one, stall_torch, torch_comes_down_to


@check
def an_import_outlives_its_names_until_our_work_is_done() -> None:
    same(slow_one(1) * device.from_dlpack(torch.ones(N, device="cuda")), 1)
    for _ in range(2):
        time.sleep(0.05)
        gc.collect()
        torch.cuda.synchronize()
        before = torch.cuda.memory_allocated()
        x = torch.full((N,), 7.0, device="cuda")
        ours = device.from_dlpack(x)
        result = slow_one() * ours
        del x, ours
        assert torch.cuda.memory_allocated() > before, "it was given back with work queued"
        scribble = torch.full((N,), -1.0, device="cuda")
        same(result, 7)
        del scribble
        assert torch_comes_down_to(before), "it was never given back"


@check
def an_export_is_not_reused_or_updated_under_its_consumer() -> None:
    def bump(*, state: rh.State) -> None:
        state[0] = state[0] + 1

    graph = rh.Graph(bump)
    for value in 8.0, 9.0:
        state, dropped = rh.State(device.full(N, value)), device.full(N, value)
        with torch.cuda.stream(torch.cuda.Stream()):
            seen = [torch.empty(N, device="cuda") for _ in range(2)]
            views = [torch.from_dlpack(state[0]), torch.from_dlpack(dropped)]
            stall_torch()
            seen[0].copy_(views[0])
            seen[1].copy_(views[1])
            del views, dropped
            graph(state=state)
            scribbles = [device.full(N, -1.0) for _ in range(4)]
            same(seen[0], value)
            same(seen[1], value)
        same(state[0], value + 1)
        same(scribbles[0], -1)


@check
def memory_that_was_shared_waits_for_a_stream_that_we_never_saw() -> None:
    for passed_on in False, True, False, True:
        ours = (
            device.from_dlpack(torch.ones(N, device="cuda")) if passed_on else device.full(N, 1.0)
        )
        theirs, side = torch.from_dlpack(ours), torch.cuda.Stream()
        device.trim()
        torch.cuda.synchronize()
        before = torch.cuda.memory_allocated()
        with torch.cuda.stream(side):
            stall_torch()
        del ours, theirs
        if passed_on:
            assert torch_comes_down_to(before - 4 * N), "it was never given back"
        else:
            device.trim()
        assert side.query(), "it was given up while another stream was at work"


@check
def an_export_outlives_its_device() -> None:
    other = rh.open("cuda")
    theirs = torch.from_dlpack(other.full(N, 2.0))
    del other
    gc.collect()
    same(theirs + 1, 3)
