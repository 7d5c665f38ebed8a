"""Loading whole files of tensors, and the bar that shows while a large file loads."""

import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import numpy as np
import onnx
import pytest
import registry_host as rh
from onnx_models import command, parsed
from safetensors.numpy import save_file

ARRAYS: dict[str, Any] = {
    "layer.weight": np.random.default_rng(0).standard_normal((3, 5), np.float32),
    "layer.half": np.array([0.5, -3], np.float16),
    "steps": np.array(7, np.int64),
    "mask": np.array([True, False]),
    "empty": np.zeros((0, 2), np.float32),
}
LARGE = 256 << 20


def sharded(folder: Path) -> Path:
    files = {name: f"part{at % 2}.safetensors" for at, name in enumerate(ARRAYS)}
    for file in {*files.values()}:
        save_file({name: ARRAYS[name] for name in files if files[name] == file}, folder / file)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 74}, "weight_map": files}))
    return index


def test_every_format_loads_by_name(device: rh.Device, tmp_path: Path) -> None:
    save_file(ARRAYS, tmp_path / "w.safetensors")
    np.savez_compressed(tmp_path / "w.npz", **ARRAYS)
    for path in (tmp_path / "w.safetensors", str(tmp_path / "w.npz"), sharded(tmp_path)):
        found = device.load(path)
        assert {*found} == {*ARRAYS}
        for name, tensor in found.items():
            assert tensor.device == device
            np.testing.assert_array_equal(tensor.numpy(), ARRAYS[name], strict=True)
    np.save(tmp_path / "table.npy", np.asfortranarray(ARRAYS["layer.weight"]))
    ((name, tensor),) = device.load(tmp_path / "table.npy").items()
    assert name == "table" and np.array_equal(tensor.numpy(), ARRAYS["layer.weight"])


def test_types_that_a_device_lacks(cpu: rh.Device, npu: rh.Device, tmp_path: Path) -> None:
    path = tmp_path / "w.safetensors"
    save_file({"half": ARRAYS["layer.half"], "short": np.array([-300], np.int16)}, path)
    found = {name: (it.dtype, it.tolist()) for name, it in cpu.load(path, "f32").items()}
    assert found == {"half": ("f32", [0.5, -3]), "short": ("i32", [-300])}
    with pytest.raises(rh.DTypeError, match="not to i32"):
        cpu.load(path, "i32")
    save_file({"half": ARRAYS["layer.half"]}, path)
    with pytest.raises(rh.DTypeError, match="half is f16, which npu:0 can't hold"):
        npu.load(path)
    assert npu.load(path, dtype="f32")["half"].tolist() == [0.5, -3]
    save_file({"huge": np.array([2**63], np.uint64)}, path)
    with pytest.raises(rh.FileError, match="huge: the value 9223372036854775808"):
        cpu.load(path)


def test_a_damaged_file_is_named(cpu: rh.Device, tmp_path: Path) -> None:
    index, shard = sharded(tmp_path), tmp_path / "part1.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    for path, words in [
        (index, "part1.safetensors: truncated"),
        (shard, "truncated"),
        (tmp_path / "absent.npz", "absent.npz"),
    ]:
        with pytest.raises(rh.FileError, match=words):
            cpu.load(path)
        inspected = command(tmp_path, "inspect", str(path))
        assert inspected.returncode == 2 and words in inspected.stderr


def test_inspect_lists_tensors_and_metadata(tmp_path: Path) -> None:
    save_file(ARRAYS, tmp_path / "w.safetensors", {"format": "np"})
    found = json.loads(command(tmp_path, "inspect", "w.safetensors", "--json").stdout)
    assert (found["metadata"], found["bytes"]) == ({"format": "np"}, 74)
    assert {"name": "layer.weight", "dtype": "f32", "shape": [3, 5], "bytes": 60} in found[
        "tensors"
    ]
    lines = [
        it.split() for it in command(tmp_path, "inspect", sharded(tmp_path).name).stdout.split("\n")
    ]
    assert ["metadata", "total_size:", "74"] in lines and ["mask", "bool", "[2]", "2", "B"] in lines


@pytest.fixture(scope="module")
def large(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with `large.npy` and `large.onnx`, whose weight is in that file."""
    folder = tmp_path_factory.mktemp("large")
    np.save(folder / "large.npy", np.broadcast_to(np.float32(0), LARGE // 4))
    offset = (folder / "large.npy").stat().st_size - LARGE
    model = parsed("(int64[1] at) => (float[1] y) { y = Gather(w, at) }")
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT)
    weight.dims.append(LARGE // 4)
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "large.npy", "offset": str(offset)}.items():
        weight.external_data.add(key=key, value=value)
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return folder


LOADS = {"large.npy": "cpu.load('large.npy')", "large.onnx": "rh.Model('large.onnx', cpu)"}


def loading(statement: str) -> list[str]:
    start = "import io, sys, registry_host as rh; cpu = rh.open('cpu'); "
    return [sys.executable, "-c", start + statement]


@pytest.mark.parametrize("name", LOADS)
def test_host_memory_holds_one_copy_and_a_pipe_gets_no_bar(large: Path, name: str) -> None:
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    line = loading(f"{peak}; kept = {LOADS[name]}; {peak}")
    done = subprocess.run(line, cwd=large, capture_output=True, text=True, check=True)
    before, after = (int(kib) << 10 for kib in done.stdout.split())
    assert 0.9 * LARGE < after - before < LARGE + (48 << 20) and done.stderr == ""


def on_terminal(folder: Path, line: list[str]) -> str:
    """What a program writes to standard error, when that is a terminal."""
    ours, theirs = pty.openpty()
    environment, written = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(
        line, cwd=folder, env=environment, stdout=DEVNULL, stderr=theirs
    ) as child:
        os.close(theirs)
        # Linux reports the end of a terminal as an error.
        with contextlib.suppress(OSError), open(ours, "rb", 0) as terminal:
            while piece := terminal.read(4096):
                written += piece
    assert child.returncode == 0, written
    return written.decode()


def test_a_terminal_gets_a_bar_for_a_large_file(large: Path) -> None:
    run = [sys.executable, "-m", "registry_host", "run", "--device", "cpu"]
    for name, line in [
        *((name, loading(statement)) for name, statement in LOADS.items()),
        ("large.onnx", [*run, "large.onnx", "[0]"]),
        ("large.npy", [*run, "max", "large.npy"]),
    ]:
        shown = on_terminal(large, line)
        assert f"loading {name} [" in shown and "/256.00 MiB" in shown and shown.endswith("\x1b[2K")
    np.save(large / "small.npy", np.ones(9))
    assert on_terminal(large, [*run, "max", "small.npy"]) == ""
    assert on_terminal(large, loading(f"sys.stderr = io.StringIO(); {LOADS['large.npy']}")) == ""
    assert command(large, "run", "large.onnx", "[0]").stderr == ""
