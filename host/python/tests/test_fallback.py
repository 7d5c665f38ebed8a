"""Devices that run only part of a model: what they refuse, and splitting it with a fallback."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import registry_host as rh
import small_networks as networks
from onnx_models import assert_agree, command, parsed, peer

DRAW = np.random.default_rng(5)
WEIGHTS: dict[str, Any] = {name: DRAW.standard_normal((4, 4), np.float32) for name in "uvw"}
X = DRAW.standard_normal((3, 4), np.float32)

GATED = parsed(
    """(float[n, 4] x) => (float[n, 4] y) {
        a = MatMul(x, u) gate = Sigmoid(a) b = MatMul(x, v) c = Mul(gate, b) y = MatMul(c, w)
    }""",
    **WEIGHTS,
).SerializeToString()


def refused(error: pytest.ExceptionInfo[rh.UnsupportedError]) -> list[str]:
    """What the error lists, without the reasons."""
    return [line.strip().partition(": ")[0] for line in str(error.value).splitlines()[1:]]


def regions(model: rh.Model, inputs: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """Each region's device and ops."""
    found = model.explain(inputs)
    return [
        (it.device, [op for step in found.steps[it.start : it.stop] for op in step.ops])
        for it in found.regions
    ]


def test_without_a_fallback_loading_lists_every_node(npu: rh.Device) -> None:
    with pytest.raises(rh.UnsupportedError, match="npu:0 can't run `sigmoid`") as error:
        rh.Model(GATED, npu)
    assert refused(error) == ["Sigmoid node `gate`", "Mul node `c`"]


def test_the_list_goes_on_past_a_missing_dtype_and_into_both_branches(npu: rh.Device) -> None:
    text = """(float[4, 4] x) => (float[4, 4] y) {
        at = ArgMax<keepdims = 0>(x) rows = Gather(u, at) a = MatMul(rows, v)
        top = ReduceMax<keepdims = 0>(a) is_set = Cast<to = 9>(top)
        b = If(is_set) <then_branch = g1 () => (float[4, 4] t) { t = Relu(a) },
                        else_branch = g2 () => (float[4, 4] e) { e = Tanh(a) }>
        y = Softmax(b) other = own.Mystery(x)
    }"""
    with pytest.raises(rh.UnsupportedError) as error:
        rh.Model(parsed(text, **WEIGHTS).SerializeToString(), npu)
    listed = {line.split()[0] for line in refused(error)} - {"If"}
    assert listed == {*"ArgMax Gather ReduceMax Cast Relu Tanh Softmax own.Mystery".split()}


def test_a_first_run_lists_every_node(routes: dict[str, rh.Device]) -> None:
    text = "(double[n] x) => (double[n] y) { a = Exp(x) b = Neg(a) c = Sin(b) y = Add(c, x) }"
    model = rh.Model(parsed(text).SerializeToString(), routes["lavapipe"])
    with pytest.raises(rh.UnsupportedError) as error:
        model.run({"x": [1, 2]})
    assert refused(error) == ["Exp node `a`", "Sin node `c`"]


def test_a_partial_device_runs_what_it_can_alone(npu: rh.Device) -> None:
    # It has no integers, but arithmetic on shapes needs none.
    text = """(float[n, 2, 2] x) => (float[n, 4] y) {
        n = Shape<end = 1>(x) wide = Cast<to = 7>(n) shape = Concat<axis = 0>(wide, rest)
        flat = Reshape(x, shape) t = Transpose(u) a = MatMul(flat, t) y = MatMul(a, v)
    }"""
    source = parsed(text, rest=[-1], **WEIGHTS).SerializeToString()
    assert_agree(rh.Model(source, npu), peer(source), {"x": X.reshape(3, 2, 2)}, 1e-5)
    turned = parsed("(float[3, 4] x) => (float[4, 3] y) { y = Transpose(x) }").SerializeToString()
    with pytest.raises(rh.UnsupportedError, match="the output `y`: can't run `copy`"):
        rh.Model(turned, npu).run({"x": X})


def test_a_split_model_agrees_and_says_where_and_why(npu: rh.Device, cpu: rh.Device) -> None:
    model, session = rh.Model(GATED, npu, fallback=cpu), peer(GATED)
    for x in (X, X[:1], X[:0], X):
        assert_agree(model, session, {"x": x}, 1e-5)
    assert regions(model, {"x": X}) == [
        ("npu:0", ["matmul", "matmul"]),
        ("cpu:0", ["sigmoid", "mul"]),
        ("npu:0", ["matmul"]),
    ]
    text = str(model.explain({"x": X}))
    assert "steps 0 to 1 run on npu:0\nstep 2 runs on cpu:0\n  Sigmoid node `gate`: npu:0 c" in text
    profile = model.profile({"x": X})
    assert len(profile.times) == 4 and len(profile.explanation.regions) == 3


def test_inputs_may_be_on_either_device_in_any_layout(npu: rh.Device, cpu: rh.Device) -> None:
    model, session = rh.Model(GATED, npu, fallback=cpu), peer(GATED)
    for device in (npu, cpu):
        for x, given in [(X, device.upload(X.T).T), (X[1:], device.upload(X)[1:])]:
            (y,) = model.run({"x": given}).values()
            assert y.device == npu
            np.testing.assert_allclose(y.numpy(), session.run(None, {"x": x})[0], 1e-5, 1e-5)
    with pytest.raises(rh.ArgumentError, match="the input `x` is on cpu:0"):
        model.run({"x": rh.open("cpu").upload(X)})


def test_an_operator_is_split_and_its_weights_are_folded(npu: rh.Device, cpu: rh.Device) -> None:
    text = """(int64[n] at) => (float[4, n] y, int64[n] best, float[4, 4] z, int64[n] same) {
        x = Gather(u, at) z = Neg(v) a = Gemm<transB = 1>(x, z, bias)
        best = ArgMax<axis = 1, keepdims = 0>(a)
        b = MatMul(a, w) y = Transpose(b) same = Identity(at)
    }"""
    source = parsed(text, bias=X[0], **WEIGHTS).SerializeToString()
    model, inputs = rh.Model(source, npu, fallback=cpu), {"at": np.array([2, 0, 3])}
    assert_agree(model, peer(source), inputs, 1e-5)
    assert [it.device for it in model.run(inputs).values()] == [npu, cpu, npu, cpu]
    found = regions(model, inputs)
    assert [ops for device, ops in found if device == "npu:0"] == [["matmul"], ["matmul"]]
    assert not any("neg" in ops for _, ops in found)
    assert "Gather node `x`: npu:0 has no i64" in model.explain(inputs).regions[0].reasons


def test_branches_and_loops_are_split_too(npu: rh.Device, cpu: rh.Device) -> None:
    text = """(float[n, 4] x, int64 passes) => (float[n, 4] y, float[?, n, 4] all, int64[2, ?] at) {
        a = MatMul(x, u) positive = Relu(a) at = NonZero(positive)
        y, all = Loop(passes, "", a) <
            body = g (int64 i, bool go, float[n, 4] old)
                => (bool more, float[n, 4] new, float[n, 4] seen) {
                more = Identity(go) seen = Tanh(old) new = MatMul(seen, v)
            }>
    }"""
    source = parsed(text, **WEIGHTS).SerializeToString()
    model, inputs = rh.Model(source, npu, fallback=cpu), {"x": X, "passes": np.array(3)}
    assert_agree(model, peer(source), inputs, 1e-5)
    assert [ops for device, ops in regions(model, inputs) if device == "npu:0"] == [["matmul"]] * 2
    assert "The host drives NonZero node `at`, on cpu:0." in model.explain(inputs).module


def test_a_gpu_keeps_all_that_it_can_run(routes: dict[str, rh.Device], cpu: rh.Device) -> None:
    gpu, x = routes["lavapipe"], np.array([0.5, 2.0])
    text = """(double[n] x) => (double[n] y) {
        a = Neg(x) b = Exp(a) c = Add(b, b) d = Sin(c) y = Mul(d, x)
    }"""
    model = rh.Model(parsed(text).SerializeToString(), gpu, fallback=cpu)
    np.testing.assert_allclose(model.run({"x": x})["y"].numpy(), np.sin(2 * np.exp(-x)) * x, 1e-13)
    expected = [(gpu.id, ["neg"]), ("cpu:0", ["exp", "add", "sin"]), (gpu.id, ["mul"])]
    assert regions(model, {"x": x}) == expected
    assert "Add node `c`: it is too little work" in model.explain({"x": x}).regions[1].reasons[1]
    whole = rh.Model(GATED, gpu, fallback=cpu)
    assert_agree(whole, peer(GATED), {"x": X}, 1e-5)
    assert [device for device, _ in regions(whole, {"x": X})] == [gpu.id]


def test_a_transformer_is_split_on_an_isolated_device(plugins: Path, cpu: rh.Device) -> None:
    npu = rh.Registry(plugin_dirs=[plugins]).open("npu", isolate=True)
    source = networks.vit(networks.random_weights(2), 32, width=16, heads=2, layers=2, classes=5)
    model, session = rh.Model(source, npu, fallback=cpu), peer(source)

    def check(batch: int) -> None:
        image = np.random.default_rng(batch).standard_normal((batch, 3, 32, 32), np.float32)
        assert_agree(model, session, {"image": image}, 1e-4)

    with ThreadPoolExecutor(3) as threads:
        [*threads.map(check, [1, 1, 1, *range(2, 20), 1])]
    found = regions(model, {"image": np.ones((1, 3, 32, 32), np.float32)})
    # Each layer's three projections share a region.
    assert [len(ops) for device, ops in found if device == "npu:0"] == [3, 1, 1, 1] * 2 + [1]


def test_bad_data_in_a_split_model_is_an_error(npu: rh.Device, cpu: rh.Device) -> None:
    text = "(int64[1] at) => (float[1, 4] y) { x = Gather(u, at) y = MatMul(x, v) }"
    model = rh.Model(parsed(text, **WEIGHTS).SerializeToString(), npu, fallback=cpu)
    with pytest.raises(rh.FaultError):
        model.run({"at": [9]})["y"].numpy()
    wanted = WEIGHTS["u"][1:2] @ WEIGHTS["v"]
    np.testing.assert_allclose(model.run({"at": [1]})["y"].numpy(), wanted, 1e-5, 1e-6)


def test_what_neither_device_runs_is_named(npu: rh.Device, routes: dict[str, rh.Device]) -> None:
    text = "(double[2] x) => (double[2] y) { a = Neg(x) y = Exp(a) }"
    model = rh.Model(parsed(text).SerializeToString(), npu, fallback=routes["lavapipe"])
    with pytest.raises(rh.UnsupportedError, match="Exp node `y`"):
        model.run({"x": [1, 2]})


def test_the_command_inspects_and_falls_back(tmp_path: Path, plugins: Path) -> None:
    (tmp_path / "m.onnx").write_bytes(GATED)
    np.save(tmp_path / "x.npy", X)

    def on_npu(*arguments: str) -> Any:
        return command(tmp_path, *arguments, "--plugin-dir", str(plugins), device="npu")

    inspected = on_npu("inspect", "m.onnx", "--json")
    listed = [line.partition(":")[0] for line in json.loads(inspected.stdout)["unsupported"]]
    assert (inspected.returncode, listed) == (1, ["Sigmoid node `gate`", "Mul node `c`"])
    alone = on_npu("run", "m.onnx", "x.npy")
    assert alone.returncode == 1 and all(node in alone.stderr for node in listed)
    split = on_npu("run", "m.onnx", "x.npy", "--fallback", "cpu", "--explain", "--json", "-oy.npy")
    assert [it["device"] for it in json.loads(split.stdout)["regions"]] == [
        "npu:0",
        "cpu:0",
        "npu:0",
    ]
    (wanted,) = peer(GATED).run(None, {"x": X})
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), wanted, 1e-5, 1e-5)
    timed = json.loads(on_npu("bench", "m.onnx", "--fallback", "cpu", "--json").stdout)
    assert timed["devices"][0]["seconds"] > 0
    assert on_npu("run", "m.onnx", "x.npy", "--fallback", "cpu:9").returncode == 3
    assert on_npu("run", "relu", "x.npy", "--fallback", "cpu").returncode == 2
