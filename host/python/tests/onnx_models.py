"""Small models for tests, from ONNX's text form, ONNX Runtime's answers, and the command."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import registry_host as rh


def parsed(text: str, opset: int = 21, **weights: Any) -> onnx.ModelProto:
    imports = f'"" : {opset}, "com.microsoft" : 1, "own" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> main {text}")
    for name, data in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data), name))
    return model


def loaded(text: str, device: rh.Device, opset: int = 21, **weights: Any) -> rh.Model:
    return rh.Model(parsed(text, opset, **weights).SerializeToString(), device)


def peer(source: bytes | str | os.PathLike[str]) -> Any:
    """A session that runs the nodes as they are written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def assert_agree(model: rh.Model, session: Any, inputs: Mapping[str, Any], atol: float) -> None:
    results = model.run(inputs)
    for (name, found), wanted in zip(results.items(), session.run(None, inputs), strict=True):
        assert found.shape == wanted.shape, name
        np.testing.assert_allclose(found.numpy(), wanted, 1e-5, atol, err_msg=name)


def command(folder: Path, *arguments: str, device: str = "cpu") -> subprocess.CompletedProcess[str]:
    line = [sys.executable, "-m", "registry_host", *arguments, "--device", device]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True)
