"""The order of our work and another library's."""

import cupy
import numpy as np
import torch

from .rig import N, check, device, same, slow_one, stall_cupy, stall_torch


@check
def we_wait_for_a_slow_producer() -> None:
    # The first round loads every kernel, which can wait for the whole device.
    for value in 1.0, 2.0, 3.0:
        for stream in torch.cuda.Stream(), torch.cuda.default_stream():
            x = torch.zeros(N, device="cuda")
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                stall_torch()
                x.fill_(value)
                result = device.from_dlpack(x).relu()
                assert value == 1 or not stream.query(), "the host waited for PyTorch"
            same(result, value)
        y, values = cupy.zeros(N, "float32"), cupy.asarray(np.full(N, value, "float32"))
        torch.cuda.synchronize()
        with cupy.cuda.Stream(non_blocking=True) as side:
            stall_cupy()
            y[...] = values
            result = device.from_dlpack(y).relu()
            assert value == 1 or not side.done, "the host waited for CuPy"
        same(result, value)


@check
def consumers_wait_for_our_slow_work() -> None:
    for value in 4.0, 5.0, 6.0:
        base = device.full(N, value)
        for stream in torch.cuda.Stream(), torch.cuda.default_stream():
            with torch.cuda.stream(stream):
                warm = torch.empty(N, device="cuda")
                device.wait()
                # New memory may hold an earlier round's answer, so each round has its own.
                shift = float(stream == torch.cuda.default_stream()) / 2
                late = slow_one() * base + shift
                warm.copy_(torch.from_dlpack(late))
                assert value == 4 or not device.wait(0), "the host waited for our work"
                same(warm, value + shift)
        with cupy.cuda.Stream(non_blocking=True):
            target = cupy.empty(N, "float32")
            target[...] = cupy.from_dlpack(slow_one() * base + 0.25)
            same(target, value + 0.25)


@check
def every_stream_value_orders_its_stream() -> None:
    legacy, per_thread = cupy.cuda.Stream.null, cupy.cuda.Stream.ptds
    for value, stream in (None, legacy), (1, legacy), (2, per_thread):
        torch.cuda.synchronize()
        slow_one().__dlpack__(stream=value)
        assert not stream.done, f"stream={value} holds nothing back"
    torch.cuda.synchronize()
    slow_one().__dlpack__(stream=-1)
    assert legacy.done, "stream=-1 held the default stream back"
