"""Users' WGSL: the corpus of tests/wgsl, binding by name, and the cpu backend's interpreter."""

import os
import subprocess
import sys
from collections import namedtuple
from dataclasses import make_dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest
import registry_host as rh
from numpy.testing import assert_array_equal

CORPUS = Path(__file__).parents[3] / "tests/wgsl"
STEP = rh.CustomKernel.wgsl("""
    struct Params { dt: f32, count: u32, wind: vec2f }
    override width: u32 = 8;
    override damped = false;
    @group(0) @binding(0) var<uniform> params: Params;
    @group(0) @binding(1) var<storage, read_write> places: array<vec3f>;
    @group(0) @binding(2) var<storage> kinds: array<u32>;
    @compute @workgroup_size(width) fn main(@builtin(global_invocation_id) id: vec3u) {
        if id.x < params.count && !damped {
            places[id.x] += vec3(params.wind, f32(kinds[id.x])) * params.dt;
        }
    }""")
PARAMS = {"dt": 0.5, "count": 2, "wind": [2, 4]}


def run_corpus(*arguments: str, **environment: str) -> None:
    command = [sys.executable, "-B", str(CORPUS / "run.py"), *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, env=os.environ | environment
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


def step(device: rh.Device, changes: dict[str, Any], **keywords: Any) -> Any:
    given = {"params": PARAMS, "places": ((2, 4), "f32"), "kinds": [6, 8]} | changes
    given = {name: value for name, value in given.items() if value is not None}
    return STEP.run(given, device=device, **keywords)["places"].numpy()[:, :3]


def test_the_corpus_gives_its_references_on_lavapipe_and_random_kernels_agree(
    routes: dict[str, rh.Device],
) -> None:
    run_corpus(routes["lavapipe"].id, "--seeds", "32")


def test_the_corpus_gives_its_references_on_cpu_with_each_instruction_set(cpu: rh.Device) -> None:
    best = cpu.entry.details["instructions"]
    for name in {best, "baseline", "avx2" if best.startswith("avx") else best}:
        run_corpus("cpu", REGISTRY_HOST_CPU_INSTRUCTIONS=name)


def test_a_variable_takes_members_numbers_bytes_records_or_a_tensor(cpu: rh.Device) -> None:
    record = np.array((0.5, 2, (2, 4)), [("dt", "f4"), ("count", "u4"), ("wind", "f4", 2)])
    forms = [
        PARAMS,
        [0.5, 2, [2, 4]],
        namedtuple("P", "count dt wind")(2, 0.5, namedtuple("V", "y x")(4, 2)),
        make_dataclass("P", ["wind", "count", "dt"])(range(2, 5, 2), 2, 0.5),
        np.array([0.5, 2, 2, 4]),
        record,
        record.tobytes(),
        record.reshape(1).view(np.uint32),
        cpu.upload(record.reshape(1).view(np.uint32)),
        PARAMS | {"count": cpu.upload(2), "wind": cpu.upload([2.0, 4.0], "f32")},
    ]
    for params in forms:
        assert_array_equal(step(cpu, {"params": params}), [[1, 2, 3], [1, 2, 4]], str(params))
    assert_array_equal(step(cpu, {"places": [[1, 1, 1], [0, 0, 9]]}), [[2, 3, 4], [1, 2, 13]])


def test_the_array_that_ends_a_struct_takes_a_tensor_or_zeros(cpu: rh.Device) -> None:
    kernel = rh.CustomKernel.wgsl("""
        struct Particle { place: vec2f, kind: u32, age: f32 }
        struct Wrapped { items: array<Particle> }
        struct Counted { scale: f32, items: array<vec2f> }
        @group(0) @binding(0) var<storage> given: Counted;
        @group(0) @binding(1) var<storage, read_write> made: Wrapped;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
            made.items[id.x].place += given.items[id.x] * given.scale;
        }""")
    items, ones = cpu.upload([[1, 2], [3, 4]], "f32"), cpu.upload(np.ones((2, 4), np.float32))
    for given, made, expected in [
        (items, ((2, 4), "f32"), [[10, 20, 0, 0], [30, 40, 0, 0]]),
        (items, ones, [[11, 21, 1, 1], [31, 41, 1, 1]]),
        (((2, 2), "f32"), ones, np.ones((2, 4))),
    ]:
        written = kernel.run({"given": {"scale": 10, "items": given}, "made.items": made})
        assert_array_equal(written["made"].numpy(), expected)
    with pytest.raises(rh.ArgumentError, match=r"`given.items` .* is f32 \[3\]"):
        kernel.run({"given": {"scale": 1, "items": cpu.zeros(3)}, "made": ones})


def test_a_member_is_converted_and_named_as_the_kernel_declares_it(cpu: rh.Device) -> None:
    kernel = rh.CustomKernel.wgsl("""
        struct Pair { a: f32, b: u32 }
        struct Appended { count: atomic<u32>, items: array<Pair> }
        struct Wrapped { items: array<f32> }
        @group(0) @binding(0) var<storage> given: Wrapped;
        @group(0) @binding(1) var<storage, read_write> made: Appended;
        @compute @workgroup_size(1) fn main() {
            made.items[1].b += u32(made.items[1].a + given.items[0]) + atomicAdd(&made.count, 1u);
        }""")

    def run(items: Any, dtype: str) -> Any:
        given = make_dataclass("W", ["items", ("UNIT", ClassVar[int], 1)])(cpu.upload([5], dtype))
        bound = {"given": given, "made.count": 0, "made.items": items}
        return kernel.run(bound, workgroups=1)["made"].numpy()[[0, 4]]

    for dtype in "f32", "u32", "i32", "f16":
        assert_array_equal(run(((2, 2), "u32"), dtype), [1, 5])
    assert_array_equal(
        run(np.array([(0, 0), (100, 20)], [("b", "u4"), ("a", "f8")]), "f32"), [1, 125]
    )
    with pytest.raises(rh.ArgumentError, match="8 bytes for each element, but its zeros take 12"):
        run((3, "u32"), "f32")


def test_a_loop_that_waits_for_a_value_ends_in_a_small_workgroup_on_lavapipe(
    routes: dict[str, rh.Device],
) -> None:
    for x, y in (1, 1), (12, 1), (3, 3):
        kernel = rh.CustomKernel.wgsl(f"""
            @group(0) @binding(0) var<storage, read_write> y: array<u32>;
            @compute @workgroup_size({x}, {y}) fn main(@builtin(local_invocation_index) i: u32) {{
                while y[i] < 3 {{ y[i] += 1; }}
            }}""")
        written = kernel.run({"y": (x * y, "u32")}, workgroups=1, device=routes["lavapipe"])
        assert_array_equal(written["y"].numpy(), np.full(x * y, 3))


def test_an_entry_point_runs_beside_one_that_passes_a_buffer_and_samples(cpu: rh.Device) -> None:
    kernel = rh.CustomKernel.wgsl("""
        @group(0) @binding(0) var<storage, read_write> y: array<f32>;
        @group(0) @binding(1) var image: texture_2d<f32>;
        @group(0) @binding(2) var how: sampler;
        @group(0) @binding(3) var canvas: texture_storage_2d<r32float, write>;
        fn paint(from_: ptr<storage, f32, read_write>) {
            let at = textureDimensions(image, 1) / 2;
            let sampled = textureSampleGrad(image, how, vec2(*from_), vec2(0.5), vec2(0.25));
            textureStore(canvas, at, sampled + textureLoad(image, at, 0));
        }
        @compute @workgroup_size(1) fn painted() { paint(&y[1]); }
        @compute @workgroup_size(1) fn plain() { y[0] = 7; }""")
    assert kernel.run({"y": cpu.zeros(1)}, entry="plain")["y"].numpy() == [7]
    with pytest.raises(rh.ArgumentError, match="`image` is a texture"):
        kernel.run({"y": cpu.zeros(1)}, entry="painted")


@pytest.mark.parametrize("route", ["cpu", "lavapipe"])
def test_a_mistake_names_the_variable_and_what_it_needs(
    routes: dict[str, rh.Device], route: str
) -> None:
    device = routes[route]
    looped: list[Any] = []
    looped.append(looped)
    mistakes: list[tuple[dict[str, Any], dict[str, Any], str]] = [
        ({"place": 1}, {}, "no variable `place`, only params, places, kinds"),
        ({"width": 1}, {}, "`width` is an override"),
        ({"kinds": None}, {}, "`kinds` is a var<storage, read> of array<u32>, and needs a tensor"),
        ({"params": None}, {}, r"`params` .* \(dt: f32, count: u32, wind: vec2<f32>\)"),
        ({"params": {"dt": 1, "count": 1}}, {}, "`params.wind` needs a value: it is vec2<f32>"),
        ({"params": PARAMS | {"gust": 1}}, {}, "no member `gust`, only dt, count, wind"),
        ({"params": PARAMS | {"count": -1}}, {}, "-1 doesn't fit `params.count`"),
        ({"params": PARAMS | {"wind": [1, 2, 3]}}, {}, "`params.wind` .* needs 2 numbers, not 3"),
        ({"params": PARAMS | {"dt": "1"}}, {}, "`params.dt` takes .* not str"),
        ({"params": PARAMS | {"count": device.upload(1.5)}}, {}, "`params.count` is u32, but"),
        ({"params": bytes(8)}, {}, "`params` is Params, which takes 16 bytes"),
        ({"params": device.zeros(4)}, {}, "`params` .* give its members by name"),
        ({"params": looped}, {}, "`params` nests too deeply"),
        ({"places": ((2, 4), "i32")}, {}, "`places` .* `cast` it to f32"),
        ({"places": ((4, 3), "f32")}, {}, "`places` .* 12 bytes of numbers, and takes 16"),
        ({"places": (15, "f32")}, {}, "`places` .* with its padding"),
        ({"places": np.zeros(4, [("p", "f4", 3)])}, {}, "`places` take 12 bytes each"),
        ({"params": np.zeros((), [("dt", "f8"), ("count", "u8")])}, {}, "8 bytes of `dt` at 0"),
        ({"params.dt": 1}, {}, "`params.dt` is given twice"),
        ({"places": (0, "f32")}, {}, "`places` .* at least 16 bytes"),
        ({"params": PARAMS | {"wind": {"x": 1, "z": 2}}}, {}, "`params.wind` .* by name are x, y"),
        ({"places": (2, np.dtype([("p", "f4", 4)]))}, {}, "zeros for `places` need a tensor's"),
        ({"kinds": np.ones(8, bool)}, {}, "`kinds` .* is bool .* `cast` it to u32"),
        ({"kinds": np.array([1, 2])}, {}, "`kinds` .* is i64"),
        ({"kinds": rh.open("cpu").zeros(2)}, {}, "`kinds` is on cpu:0"),
        ({"kinds": [1, 2, 3]}, {}, "give `invocations`.* `kinds` has 3 .* `places` has 2"),
        ({}, {"overrides": {"height": 1}}, "no override `height`, only width, damped"),
        ({}, {"overrides": {"width": 1.5}}, "1.5 doesn't fit `width`"),
        ({}, {"overrides": {"damped": 2}}, "`damped` must be true or false"),
        ({}, {"overrides": {"width": 2048}}, "2048 invocations; the device allows 1024"),
        ({}, {"entry": "other"}, "no entry point `other`, only main"),
        ({}, {"invocations": 1, "workgroups": 1}, "either `workgroups` or `invocations`"),
    ]
    for changes, keywords, words in mistakes:
        with pytest.raises(rh.ArgumentError, match=words):
            step(device, changes, **keywords)
    needy = rh.CustomKernel.wgsl((CORPUS / "named/overrides.wgsl").read_text())
    with pytest.raises(rh.ArgumentError, match="`width` has no default"):
        needy.run({"values": device.zeros(4)}, invocations=4)


@pytest.mark.parametrize("route", ["cpu", "lavapipe"])
def test_every_compile_error_has_its_line(routes: dict[str, rh.Device], route: str) -> None:
    output = "@group(0) @binding(0) var<storage, read_write> y: array<u32>;\n"
    entry = "@compute @workgroup_size(1) fn main() "
    sources = [
        (f"{entry}{{\ny[0] = 1.5; }}", 3),
        (f"{entry}{{\ny[0] = 1u", 3),
        (f"\n{entry}-> u32 {{ y[0] = 1; return 1u; }}", 3),
        (f"\n{output.replace('y:', 'z:')}{entry}{{ y[0] = z[0]; }}", 3),
        ("\n@compute @workgroup_size(1) fn main(@builtin(position) p: vec4f) { y[0] = 1; }", 3),
        (f"{entry}{{\ny[0] = u32(frexp(f16(y[0])).fract); }}", 3),
        (f"fn f() -> u32 {{ loop {{ break; }} }}\n{entry}{{ y[0] = f(); }}", 2),
        (f"override n = 0u;\n{entry}{{ y[0] = 1u / n; }}", 2),
    ]
    for source, line in sources:
        with pytest.raises(rh.CompileError) as raised:
            rh.CustomKernel.wgsl("enable f16; " + output + source).run(
                {"y": routes[route].zeros(1)}
            )
        assert raised.value.line == line, raised.value
    cooperative = f"""enable wgpu_cooperative_matrix; {output.replace("u32", "f32")}
        @group(0) @binding(1) var<uniform> n: u32;
        {entry}{{ coopStore(coop_mat16x16<f32, C>(), &y[n * n + n], n); }}"""
    with pytest.raises(rh.CompileError, match="a feature that this device lacks") as raised:
        rh.CustomKernel.wgsl(cooperative).run({"y": routes[route].zeros(512), "n": 1})
    assert raised.value.line in (3, 4), raised.value


def test_the_interface_is_the_same_from_an_isolated_device(cpu: rh.Device) -> None:
    source = (CORPUS / "named/entry_points.wgsl").read_text()
    direct = rh.CustomKernel.wgsl(source).interface(cpu)
    assert rh.CustomKernel.wgsl(source).interface(rh.open("cpu", isolate=True)) == direct
    last = direct["entry_points"][2]
    assert (last["uses"], last["writes"]) == (["values", "totals"], ["values"])


def test_a_graph_updates_its_state_where_it_lies(cpu: rh.Device) -> None:
    kinds = cpu.upload([6, 8], "u32")

    def advance(*, state: rh.State) -> None:
        for _ in range(2):
            state[0] = STEP.run({"params": PARAMS, "places": state[0], "kinds": kinds})["places"]

    graph, state = rh.Graph(advance), rh.State(cpu.zeros((2, 4)))
    for _ in range(3):
        graph(state=state)
    assert_array_equal(state[0].numpy()[:, :3], [[6, 12, 18], [6, 12, 24]])
    assert graph.compile(state=state) == 2, "a copy would be a third dispatch"


def test_a_workgroup_can_wait_for_an_earlier_one_on_cpu() -> None:
    kernel = rh.CustomKernel.wgsl((CORPUS / "named/chained.wgsl").read_text())
    for threads in 1, 3:
        device = rh.open("cpu", threads=threads)
        chain = kernel.run({"chain": (2001, "u32")}, device=device)["chain"].numpy()
        assert_array_equal(chain[1:], 1 + np.arange(2000).cumsum())


def test_threads_share_a_grid_and_no_index_leaves_its_buffer() -> None:
    kernel = rh.CustomKernel.wgsl("""
        @group(0) @binding(0) var<storage> x: array<vec2u>;
        @group(0) @binding(1) var<storage, read_write> y: array<u32>;
        @group(0) @binding(2) var<storage, read_write> count: atomic<u32>;
        var<workgroup> seen: array<atomic<u32>, 2>;
        @compute @workgroup_size(5, 3) fn main(@builtin(global_invocation_id) id: vec3u) {
            let i = (id.z * 93 + id.y) * 205 + id.x;
            y[i] = x[i - 40].y + x[0x20000000u + i].x + x[0xfffffff0u].x + atomicLoad(&seen[0]);
            workgroupBarrier();
            atomicAdd(&count, 1u + 0 * atomicAdd(&seen[0], 1u));
        }""")
    total = 205 * 93 * 7
    x = np.arange(2 * (total - 100), dtype=np.uint32).reshape(-1, 2)
    given = {"x": x, "y": (total - 7, "u32"), "count": 0}
    written = kernel.run(given, invocations=(205, 93, 7), device=rh.open("cpu", threads=4))
    assert_array_equal(written["y"].numpy(), np.pad(x[:, 1], (40, 53)))
    assert written["count"].numpy() == [total]
