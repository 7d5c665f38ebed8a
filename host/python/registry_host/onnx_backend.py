"""ONNX's own `Backend` interface, which its test suite and its tools use. It needs `onnx`.

A `device` is `"CPU"`, `"CUDA"` or `"CUDA:1"`, any of our selectors, or an open `Device`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import Backend, BackendRep, namedtupledict

from . import _registry
from ._errors import ArgumentError, SelectorError, UnavailableError, UnsupportedError
from ._model import ELEMENTS, Model
from ._native import Device, Tensor


@functools.cache
def _open(selector: str) -> Device:
    return _registry.open(selector.lower() if selector.isupper() else selector)


def _array(tensor: Tensor, element: str) -> NDArray[Any]:
    """A copy in the model's own type, which the tensor may hold in another."""
    array = tensor.numpy()
    if element == "bf16":
        return array.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    return array.astype(ELEMENTS.get(element, array.dtype), copy=False)


class RegistryHostRep(BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = namedtupledict("Outputs", [each.name for each in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[NDArray[Any], ...]:
        """Takes a dict of arrays, a list of them in the model's order, or the only one."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, Sequence) else [inputs]
            names = [each.name for each in self.model.inputs]
            if len(given) > len(names):
                problem = f"it takes {len(names)} inputs, not {len(given)}"
                raise ArgumentError(f"model: {problem}", op="model", problem=problem)
            inputs = dict(zip(names, given, strict=False))
        results = self.model.run(inputs)
        arrays = (_array(results[each.name], each.dtype) for each in self.model.outputs)
        outputs: tuple[NDArray[Any], ...] = self._outputs(*arrays)
        return outputs


class RegistryHostBackend(Backend):
    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str | Device = "CPU", **kwargs: Any
    ) -> RegistryHostRep:
        opened = _open(device) if isinstance(device, str) else device
        return RegistryHostRep(Model(model.SerializeToString(), opened))

    @classmethod
    def is_compatible(
        cls, model: onnx.ModelProto, device: str | Device = "CPU", **kwargs: Any
    ) -> bool:
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str | Device = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[NDArray[Any], ...]:
        helper = onnx.helper
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(data) for name, data in inputs.items()}
        takes = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(it.dtype), it.shape)
            for name, it in arrays.items()
        ]
        gives = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = 1 if node.domain else kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, takes, gives),
            opset_imports=[helper.make_opsetid(node.domain, version)],
        )
        return cls.prepare(onnx.shape_inference.infer_shapes(model), device).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            _open(device)
        except (SelectorError, UnavailableError):
            return False
        return True


prepare = RegistryHostBackend.prepare
is_compatible = RegistryHostBackend.is_compatible
run_model = RegistryHostBackend.run_model
run_node = RegistryHostBackend.run_node
supports_device = RegistryHostBackend.supports_device
