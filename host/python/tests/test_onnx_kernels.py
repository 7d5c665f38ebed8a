"""Layers that a model writes as several nodes reach the cpu backend as one kernel."""

from typing import Any

import numpy as np
import pytest
import registry_host as rh
from onnx_models import assert_agree, parsed, peer

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def kernels(cpu: rh.Device, text: str, x: Any, **weights: Any) -> list[str]:
    """The kernels that a model runs, once it has agreed with ONNX Runtime."""
    source = parsed(text, **weights).SerializeToString()
    model = rh.Model(source, cpu)
    assert_agree(model, peer(source), {"x": x}, 1e-5)
    return [step.kernel for step in model.explain({"x": x}).steps]


def test_a_convolution_takes_in_its_batch_norm_and_clip(cpu: rh.Device) -> None:
    text = """(float[2, 3, 6, 7] x) => (float[2, 5, 5, 6] y) {
        sums = Conv(x, w) normal = BatchNormalization(sums, scale, shift, mean, variance)
        y = Clip(normal, least, most)
    }"""
    weights = {name: normal(5) for name in ("scale", "shift", "mean")}
    weights |= {"variance": normal(5) ** 2 + 1, "least": np.float32(0), "most": np.float32(2)}
    assert kernels(cpu, text, normal(2, 3, 6, 7), w=normal(5, 3, 2, 2), **weights) == ["conv2d"]


def test_a_quantised_layer_ends_in_one_product(cpu: rh.Device) -> None:
    text = """(float[2, 9, 24] x) => (float[2, 9, 70] y) {
        y = com.microsoft.DynamicQuantizeMatMul(x, w, scale, zero, bias)
    }"""
    # With seven bits, ONNX Runtime's AVX2 kernel doesn't saturate.
    w, zero = (RANDOM.integers(-63, 64, shape, np.int8) for shape in [(24, 70), (70,)])
    weights = {"w": w, "scale": normal(70) / 100, "zero": zero, "bias": normal(70)}
    steps = kernels(cpu, text, normal(2, 9, 24), **weights)
    assert steps[-1] == "integer_matmul" and "matmul" not in steps


@pytest.mark.parametrize(("a", "b"), [((8,), (8, 3)), ((2, 3, 8), (8,)), ((8,), (2, 8, 3))])
def test_an_integer_product_takes_vectors(cpu: rh.Device, a: Any, b: Any) -> None:
    x, w = (RANDOM.integers(0, 256, shape, np.uint8) for shape in (a, b))
    wanted = (x.astype(np.int32) - 3) @ (w.astype(np.int32) - 200)
    text = f"(uint8{[*a]} x) => (int32{[*wanted.shape]} y) {{ y = MatMulInteger(x, w, p, q) }}"
    model = rh.Model(parsed(text, w=w, p=np.uint8(3), q=np.uint8(200)).SerializeToString(), cpu)
    np.testing.assert_array_equal(model.run({"x": x})["y"].numpy(), wanted, strict=True)
