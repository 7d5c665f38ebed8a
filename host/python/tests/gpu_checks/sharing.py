"""Memory that is shared with PyTorch and CuPy: dtypes, views and copies."""

import warnings

import cupy
import numpy as np
import registry_host as rh
import torch

from .rig import SCALE, N, capsule_address, check, device, refused, same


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
