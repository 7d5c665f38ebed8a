"""The open device, the list of checks, and the tools that several subjects use."""

import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
import registry_host as rh
import torch

N = 1 << 20
SCALE = rh.CustomKernel.wgsl("""
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> factor: f32;
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < arrayLength(&y) { y[id.x] = x[id.x] * factor + 1.0; }
}""")
# Spins for about as many cycles as it is told, and then gives a 1.
SLOW = rh.CustomKernel.ptx(
    """
.version 7.0
.target sm_70
.address_size 64
.visible .entry slow(.param .u64 out, .param .u64 cycles) {
    .reg .u64 %o, %now, %end;
    .reg .pred %p;
    ld.param.u64 %o, [out];
    ld.param.u64 %end, [cycles];
    mov.u64 %now, %clock64;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %clock64;
    setp.lt.u64 %p, %now, %end;
    @%p bra again;
    st.global.u32 [%o], 0x3f800000;
    ret;
}""",
    entry="slow",
)
CYCLES = 400_000_000
device = rh.open("cuda")
checks: list[Callable[[], None]] = []


def check(function: Callable[[], None]) -> Callable[[], None]:
    checks.append(function)
    return function


def slow_one(cycles: int = CYCLES) -> rh.Tensor:
    """A 1 that takes about 0.2 s to arrive, and holds up our queue until then."""
    one: rh.Tensor = SLOW(
        device=device,
        outputs=[(1, "f32")],
        scalars=[np.int64(cycles)],
        workgroups=1,
        workgroup_size=1,
    )
    return one


def stall_torch() -> None:
    torch.cuda._sleep(CYCLES)


def stall_cupy() -> None:
    with torch.cuda.stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr)):
        stall_torch()


def same(got: Any, expected: Any) -> None:
    got = got.cpu() if isinstance(got, torch.Tensor) else got
    got = got.get() if isinstance(got, cupy.ndarray) else got
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-6, atol=1e-6)


def refused(call: Callable[[], object], words: str) -> None:
    try:
        call()
    except BufferError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no BufferError about {words!r}")


def torch_comes_down_to(allocated: int) -> bool:
    end = time.monotonic() + 2
    while torch.cuda.memory_allocated() > allocated and time.monotonic() < end:
        time.sleep(0.005)
    return bool(torch.cuda.memory_allocated() <= allocated)


def capsule_address(tensor: rh.Tensor) -> int:
    return int(cupy.from_dlpack(tensor).data.ptr)
