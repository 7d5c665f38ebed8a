"""ONNX's own node tests. Each must pass or be refused by name, and enough of them must pass."""

import random
import warnings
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
# The rounding errors in these tests' expected values are larger than their tolerance. They don't
# count as passes, and must agree to within this much.
INEXACT = {
    "test_dft_inverse": 1e-6,
    "test_dft_inverse_opset19": 1e-6,
    "test_attention_4d_causal_fp16_expanded": 2**-10,
}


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


def check(case: Any, device: rh.Device, atol: float) -> None:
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
            np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol, atol)


def passes(cases: list[Any], device: rh.Device) -> int:
    """How many pass. Any that neither passes nor is refused fails the test."""
    count, wrong = 0, []
    for case in cases:
        # These expect the very numbers that NumPy's generator gave.
        if case.name.startswith("test_bernoulli"):
            continue
        try:
            check(case, device, INEXACT.get(case.name, case.atol))
            count += case.name not in INEXACT
        except rh.UnsupportedError as error:
            assert " node `" in str(error) or "put `" in str(error), (case.name, error)
        except (AssertionError, rh.Error) as error:
            wrong.append(f"{case.name}: {error}")
    assert not wrong, "\n".join(wrong)
    return count


def test_the_node_tests_pass_on_cpu(cases: list[Any], cpu: rh.Device) -> None:
    assert passes(cases, cpu) >= 1850


@pytest.mark.parametrize("route", ["lavapipe", "pjrt.cpu"])
def test_a_sample_passes_on(route: str, cases: list[Any], routes: dict[str, rh.Device]) -> None:
    assert passes(random.Random(14).sample(cases, SAMPLE), routes[route]) >= 0.85 * SAMPLE


def test_the_backend_runs_one_node_and_knows_its_devices() -> None:
    x = np.array([[1, -2]], np.int16)
    (y,) = onnx_backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [x])
    assert y.dtype == np.int16 and y.tolist() == [[1, 2]]
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CPU:9")
