"""A case as the ONNX file that PyTorch exports, for us and for ONNX Runtime's WebGPU provider."""

import io
import warnings
from collections.abc import Callable
from functools import partial

import registry_host as rh
import torch

from .pytorch import Data, PyTorch


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, data: Data) -> None:
        super().__init__()
        self.case, self.names = data.case, list(data.weights)
        for at, weight in enumerate(data.weights.values()):
            self.register_buffer(f"w{at}", weight)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        weights = {name: getattr(self, f"w{at}") for at, name in enumerate(self.names)}
        named = dict(zip(self.case.inputs, inputs, strict=True))
        result: torch.Tensor = self.case.run(PyTorch(self.case, []), weights, named)
        return result


def export(data: Data) -> bytes:
    file, inputs = io.BytesIO(), data.inputs[0]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Module(data),
            tuple(inputs.values()),
            file,
            input_names=list(inputs),
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()


def ours(file: bytes, data: Data, device: rh.Device) -> Callable[[], dict[str, rh.Tensor]]:
    inputs = {name: device.upload(it.cpu().numpy()) for name, it in data.inputs[0].items()}
    return partial(rh.Model(file, device).run, inputs)


def webgpu(file: bytes, data: Data) -> Callable[[], object]:
    """Its calls take and give arrays in host memory, so their time includes both copies."""
    import onnxruntime
    import onnxruntime_ep_webgpu as provider

    if not any(it.ep_name == provider.get_ep_name() for it in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    devices = [it for it in onnxruntime.get_ep_devices() if it.ep_name == provider.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    session = onnxruntime.InferenceSession(file, options)
    session.disable_fallback()
    return partial(session.run, None, {n: it.cpu().numpy() for n, it in data.inputs[0].items()})
