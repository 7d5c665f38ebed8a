"""Kernels that only a GPU runs."""

from typing import Any

import registry_host as rh

from .rig import check, device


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
