"""ONNX's own node tests. Each must pass or be refused by name, and enough of them must pass."""

import functools
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import pytest
import registry_host as rh
from onnx.backend.test.loader import load_model_tests
from registry_host import onnx_backend

ORDINARY = {
    getattr(onnx.TensorProto, name)
    for name in "BOOL INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64".split()
    + "FLOAT16 BFLOAT16 FLOAT DOUBLE".split()
}
SAMPLE = 100


def is_ordinary(model: Any) -> bool:
    """Whether it uses only the default domain, and tensors of the ordinary types."""
    values = [*model.graph.input, *model.graph.output]
    return all(value.type.tensor_type.elem_type in ORDINARY for value in values) and all(
        node.domain in ("", "ai.onnx") for node in model.graph.node
    )


@pytest.fixture(scope="module")
def cases() -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [case for case in load_model_tests(kind="node") if is_ordinary(case.model)]
    assert len(found) == 1987
    return sorted(found, key=lambda case: case.name)


def array(data: Any) -> Any:
    is_proto = isinstance(data, onnx.TensorProto)
    return onnx.numpy_helper.to_array(data) if is_proto else np.asarray(data)


def inverse_dft(x: Any, axis: Any = 1) -> Any:
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=int(axis))
    return np.stack([y.real, y.imag], -1)


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    powers = np.tril(np.exp(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5))
    return powers / powers.sum(-1, keepdims=True) @ v


# The rounding errors in these tests' expected values are larger than their tolerance. They don't
# count as passes, and must be nearer to the definition in `f64` than the expected values are.
INEXACT: dict[str, Callable[..., Any]] = {
    "test_dft_inverse": inverse_dft,
    "test_dft_inverse_opset19": inverse_dft,
    "test_attention_4d_causal_fp16_expanded": causal_attention,
}


def check_inexact(case: Any, device: rh.Device) -> None:
    ((inputs, (wanted,)),) = case.data_sets
    (found,) = onnx_backend.prepare(case.model, device).run([array(each) for each in inputs])
    exact = INEXACT[case.name](*(array(each).astype(float) for each in inputs))
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    assert abs(found - exact).max() <= abs(wanted - exact).max()


def check_bernoulli(case: Any, device: rh.Device) -> None:
    """These expect the very numbers that NumPy's generator gave, which ONNX doesn't ask for."""
    (((chances,), (wanted,)),) = case.data_sets
    prepared = onnx_backend.prepare(case.model, device)
    (found,), (certain,) = prepared.run([chances]), prepared.run([chances.round()])
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape) and {*found} <= {0, 1}
    # ONNX's own function for the operator gives 1 where the draw is above the chance.
    ones = chances.round() != case.name.endswith("_expanded")
    np.testing.assert_array_equal(certain, ones)


def check(case: Any, device: rh.Device) -> None:
    """Compares as ONNX's own runner does."""
    prepared = onnx_backend.prepare(case.model, device)
    for inputs, expected in case.data_sets:
        results = prepared.run([array(each) for each in inputs])
        for found, wanted in zip(results, map(array, expected), strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(found, wanted)
                continue
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol, case.atol)


def passes(cases: list[Any], device: rh.Device) -> int:
    """How many pass. Any that neither passes nor is refused fails the test."""
    count, wrong = 0, []
    for case in cases:
        try:
            if case.name.startswith("test_bernoulli"):
                check_bernoulli(case, device)
            elif case.name in INEXACT:
                check_inexact(case, device)
            else:
                check(case, device)
                count += 1
        except rh.UnsupportedError as error:
            assert " node `" in str(error) or "put `" in str(error), (case.name, error)
        except (AssertionError, rh.Error) as error:
            wrong.append(f"{case.name}: {error}")
    assert not wrong, "\n".join(wrong)
    return count


def test_the_node_tests_pass_on_cpu(cases: list[Any], cpu: rh.Device) -> None:
    assert passes(cases, cpu) >= 1850


def test_they_pass_on_a_partial_device_with_a_fallback(
    cases: list[Any], npu: rh.Device, cpu: rh.Device, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(onnx_backend, "Model", functools.partial(rh.Model, fallback=cpu))
    assert passes(cases, npu) >= 1850


@pytest.mark.parametrize("route", ["lavapipe", "pjrt.cpu"])
def test_a_sample_passes_on(route: str, cases: list[Any], routes: dict[str, rh.Device]) -> None:
    assert passes(random.Random(14).sample(cases, SAMPLE), routes[route]) >= 0.85 * SAMPLE


def test_the_backend_runs_one_node_and_knows_its_devices() -> None:
    x = np.array([[1, -2]], np.int16)
    (y,) = onnx_backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [x])
    assert y.dtype == np.int16 and y.tolist() == [[1, 2]]
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CPU:9")
