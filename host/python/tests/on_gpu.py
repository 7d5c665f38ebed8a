"""Checks on a real NVIDIA GPU what no stand-in can: shared memory and stream order with PyTorch and
CuPy, their graph captures, WGSL that only a GPU runs, and forking. It needs those two, the package
and the Vulkan loader, and goes on after a failure.

    python3 host/python/backend/wheel_backend.py target/release FOLDER
    PYTHONPATH=FOLDER python3 host/python/tests/on_gpu.py

The first line makes FOLDER/registry_host from host/python/registry_host and these files:

    libregistry_host_python.so       _native.abi3.so
    registry-host                    bin/registry-host
    libregistry_{cuda,wgpu,pjrt}.so  lib/registry-host/plugins/
"""

import faulthandler
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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

device: rh.Device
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


@check
def a_torch_tensor_goes_through_wgsl_and_back_with_no_copy() -> None:
    x = torch.randn(N, device="cuda")
    device.trim()
    used = device.metrics().pool_used or 0
    ours = device.from_dlpack(x, copy=False)
    assert torch.from_dlpack(ours).data_ptr() == x.data_ptr()
    result = SCALE(ours, outputs=[ours], scalars=[3.0], overwrites_outputs=True)
    theirs = torch.from_dlpack(result)
    assert theirs.is_cuda and theirs.data_ptr() == capsule_address(result)
    same(theirs, x.cpu().numpy().astype(np.float64) * 3 + 1)
    metrics = device.metrics()
    held = (metrics.pool_used or 0) + (metrics.pool_cached or 0) - used
    assert 4 * N <= held < 8 * N, f"{held} bytes are more than the output"


@check
def less_common_wgsl_runs_on_both_routes() -> None:
    source = """
    enable subgroups;
    override width = 64;
    struct P {{ scale: f32, shift: vec3i, wide: u64 }}
    @group(0) @binding(0) var<storage> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> total: atomic<f32>;
    @group(0) @binding(2) var<storage, read_write> count: atomic<u64>;
    {space} p: P;
    fn add(to: ptr<function, f32>, value: f32) {{ *to += value; }}
    @compute @workgroup_size(width)
    fn main(@builtin(global_invocation_id) id: vec3u) {{
        var v = array(0f, 0f);
        for (var i = 0; i < 100000; i++) {{ add(&v[id.x % 2], x[i % 256]); }}
        var branch = 0f;
        {chain} {{ }}
        atomicAdd(&total, (v[id.x % 2] - 1e5 + branch) * p.scale + f32(p.shift.z));
        atomicAdd(&count, p.wide + u64(subgroupMax(1u)));
    }}"""
    chain = "".join(f"if id.x == {i} {{ branch = {i}; }} else " for i in range(300))
    for route in device, rh.open("wgpu"):
        for space in "@group(0) @binding(3) var<uniform>", "var<immediate>":
            total, count = rh.CustomKernel.wgsl(source.format(space=space, chain=chain))(
                route.full(256, 1.0),
                outputs=[((), "f32"), ((), "i64")],
                scalars=[10, 0, 0, -3.0, 2**40],
                invocations=256,
            )
            assert (total.item(), count.item()) == (10 * sum(range(256)) - 768, 256 * (2**40 + 1))


@check
def a_ptx_scalar_takes_the_declared_type() -> None:
    kernel = rh.CustomKernel.ptx(
        """
.version 7.0
.target sm_70
.address_size 64
.visible .entry sum(.param .u64 out, .param .u8 a, .param .f64 b, .param .s16 c) {
    .reg .u64 %o;
    .reg .s32 %a, %c;
    .reg .f64 %b, %sum;
    ld.param.u64 %o, [out];
    ld.param.u8 %a, [a];
    ld.param.f64 %b, [b];
    ld.param.s16 %c, [c];
    add.s32 %a, %a, %c;
    cvt.rn.f64.s32 %sum, %a;
    add.f64 %sum, %sum, %b;
    st.global.f64 [%o], %sum;
    ret;
}""",
        entry="sum",
    )
    launch: dict[str, Any] = {"outputs": [((), "f64")], "workgroups": 1, "workgroup_size": 1}
    assert kernel(device=device, scalars=[200.0, 10, -3], **launch).item() == 207


@check
def every_dtype_crosses_both_ways() -> None:
    names = "float32 float16 bfloat16 float64 int32 int64 uint8 int8 bool".split()
    for dtype in (getattr(torch, name) for name in names):
        x = (torch.arange(15, device="cuda") % 7).reshape(3, 5).to(dtype)
        back = torch.from_dlpack(device.from_dlpack(x, copy=False).T.contiguous())
        assert back.dtype == dtype and torch.equal(back, x.T), dtype
    for shape in (), (0,), (3, 0):
        x = torch.ones(shape, device="cuda")
        assert torch.equal(torch.from_dlpack(device.from_dlpack(x) + 1), x + 1), shape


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


@check
def strided_and_unaligned_views_need_no_copy() -> None:
    for dtype in torch.float32, torch.float16, torch.uint8, torch.float64:
        whole = (torch.arange(64 * 130, device="cuda") % 101).to(dtype).reshape(64, 130)
        views = [
            whole.flatten()[1:],
            whole.flatten()[3:-2],
            whole[1:, 3:],
            whole.T,
            whole[::3, 1::2],
        ]
        for view in [*views, whole[5, 7], whole[2, 1:].expand(4, 129)]:
            ours = device.from_dlpack(view, copy=False)
            assert torch.from_dlpack(ours).data_ptr() == view.data_ptr()
            same(ours + ours, view.cpu().numpy().astype(np.float64) * 2)
    view = torch.randn(1001, device="cuda")[1:]
    ours = device.from_dlpack(view, copy=False)
    same(SCALE(ours, outputs=[ours], scalars=[2.0]), view.cpu().numpy().astype(np.float64) * 2 + 1)
    halves = torch.randint(0, 3, (256 * 256 + 1,), device="cuda").half()[1:].reshape(256, 256)
    ours, exact = device.from_dlpack(halves, copy=False), halves.cpu().numpy().astype(np.float64)
    same(ours @ ours, exact @ exact)


@check
def reversed_and_odd_views_are_handled() -> None:
    values = np.arange(24, dtype="float32").reshape(4, 6)
    same(device.from_dlpack(cupy.asarray(values)[::-1, ::-2], copy=False) + 0, values[::-1, ::-2])
    backwards = device.upload(values)[::-1]
    same(torch.from_dlpack(backwards), values[::-1])
    same(torch.from_dlpack(device.upload(values)[1:, 1::2]), values[1:, 1::2])
    refused(lambda: backwards.__dlpack__(copy=False), "must be copied")
    raw = cupy.asarray(np.frombuffer(b"\0" + values.tobytes(), "uint8"))
    odd = cupy.ndarray(24, "float32", raw.data + 1)
    same(device.from_dlpack(odd, copy=True), values.ravel())
    refused(lambda: device.from_dlpack(odd, copy=False), "must be copied")


@check
def copies_are_made_on_request() -> None:
    x = torch.ones(N, device="cuda")
    ours = device.from_dlpack(x, copy=True)
    device.wait()
    x.zero_()
    torch.cuda.synchronize()
    same(ours, 1)
    copied = torch.from_dlpack(ours.__dlpack__(copy=True))
    assert copied.data_ptr() != capsule_address(ours)
    same(copied, 1)
    same(torch.from_dlpack(ours.__dlpack__(dl_device=(1, 0))), 1)
    same(device.from_dlpack(torch.ones(3).pin_memory()), 1)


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


@check
def an_isolated_device_says_that_it_must_copy() -> None:
    isolated, x = rh.open("cuda", isolate=True), torch.arange(6.0, device="cuda")
    assert device.shares_memory and not isolated.shares_memory
    refused(lambda: isolated.from_dlpack(x, copy=False), "must copy")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        ours = isolated.from_dlpack(x).relu()
        back = torch.from_dlpack(ours)
    assert [warning.category for warning in heard] == [rh.CopyWarning] * 2, heard
    same(back, np.arange(6))
    refused(lambda: ours.__dlpack__(copy=False), "must copy")
    same(isolated.from_dlpack(cupy.asarray(np.arange(6.0)), copy=True), np.arange(6))


@check
def ctrl_c_interrupts_a_wait() -> None:
    late = slow_one(5 * CYCLES)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        late.numpy()
    except KeyboardInterrupt:
        assert not device.wait(0), "the interrupt came only after the work"
    else:
        raise AssertionError("the wait went on")
    same(late, 1)


FORK = """
import os, signal, registry_host as rh
assert rh.list().entry("cuda:0").is_ready
if (child := os.fork()) == 0:
    signal.alarm(20)
    assert rh.open("cuda").upload([1.0, -2.0]).relu().tolist() == [1, 0]
    import cupy
    assert cupy.asarray([1, 2]).get().tolist() == [1, 2]
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
EXIT = """
import cupy, numpy, registry_host as rh
device = rh.open("cuda")
kept = device.from_dlpack(cupy.asarray(numpy.ones(9, "float32")))
lent = cupy.from_dlpack(kept.relu())
for _ in range(1000):
    device.from_dlpack(lent).relu()
"""
children: dict[str, subprocess.Popen[str]] = {}


def child_succeeds(script: str) -> None:
    output = children[script].communicate(timeout=25)[0]
    assert children[script].returncode == 0, f"exit {children[script].returncode}: {output}"


@check
def listing_then_forking_leaves_cuda_usable() -> None:
    child_succeeds(FORK)


@check
def a_program_exits_cleanly_with_memory_shared() -> None:
    child_succeeds(EXIT)


def main() -> int:
    global device
    faulthandler.enable()
    faulthandler.dump_traceback_later(90, exit=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for script in FORK, EXIT:
        children[script] = subprocess.Popen(
            [sys.executable, "-c", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    device = rh.open("cuda")
    print(f"{device}, torch {torch.__version__}, cupy {cupy.__version__}", flush=True)
    failed = 0
    for function in checks:
        start, verdict = time.monotonic(), "ok"
        try:
            function()
            torch.cuda.synchronize()
        except (Exception, KeyboardInterrupt):
            failed, verdict = failed + 1, "FAILED"
            print(traceback.format_exc(limit=3)[-900:])
        print(f"{verdict:6} {time.monotonic() - start:4.1f} s  {function.__name__}", flush=True)
    print(f"{len(checks) - failed} of {len(checks)} passed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
