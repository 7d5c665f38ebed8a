"""Model files: external data, and damaged files, which get an error that says what is wrong."""

import contextlib
import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
import registry_host as rh
from onnx_models import parsed

ADD = "(float[4] x) => (float[4] y) { y = Add(x, w) }"
W = np.array([1, 2, 3, 4], np.float32)


def adds(source: Path | bytes, device: rh.Device) -> bool:
    return bool((rh.Model(source, device).run({"x": W})["y"].numpy() == 2 * W).all())


def external(path: Path, **entries: object) -> Path:
    model = parsed(ADD, w=W)
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_past_4_gib(tmp_path: Path, cpu: rh.Device) -> None:
    with (tmp_path / "data").open("wb") as sparse:
        sparse.seek(2**32 + 3)
        sparse.write(W.tobytes())
    assert adds(external(tmp_path / "m.onnx", location="data", offset=2**32 + 3, length=16), cpu)


def test_a_file_may_be_larger_than_2_gib(tmp_path: Path, cpu: rh.Device) -> None:
    with (tmp_path / "m.onnx").open("wb") as sparse:
        # The model's `doc_string` comes first, and has 2^32 bytes.
        sparse.write(b"\x32\x80\x80\x80\x80\x10")
        sparse.seek(2**32, os.SEEK_CUR)
        sparse.write(parsed(ADD, w=W).SerializeToString())
    assert adds(tmp_path / "m.onnx", cpu)


def test_external_data_comes_only_from_the_models_folder(tmp_path: Path, cpu: rh.Device) -> None:
    folder, outside = tmp_path / "model", tmp_path / "outside"
    folder.mkdir()
    outside.write_bytes(W.tobytes())
    (folder / "short").write_bytes(W.tobytes()[:12])
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    for location, words in [
        ("../outside", "outside the model's folder"),
        (outside, "outside the model's folder"),
        ("link", "leads outside"),
        ("up/outside", "leads outside"),
        ("pipe", "not a regular file"),
        ("absent", "can't be read"),
        ("short", "has 12 bytes, too few"),
    ]:
        with pytest.raises(rh.FileError, match=f"`w`.*{words}"):
            rh.Model(external(folder / "m.onnx", location=location), cpu)
    with pytest.raises(rh.FileError, match="open the model by its path"):
        rh.Model((folder / "m.onnx").read_bytes(), cpu)


def test_a_download_cache_may_link_both_files(tmp_path: Path, cpu: rh.Device) -> None:
    model = external(tmp_path / "blobs/1", location="data")
    (tmp_path / "blobs/2").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to(model)
    (tmp_path / "snapshot/data").symlink_to("../blobs/2")
    assert adds(tmp_path / "snapshot/m.onnx", cpu)


@pytest.mark.parametrize("dtype", "float32 float64 float16 int8 uint16 int64 uint64 bool".split())
def test_weights_may_be_in_their_typed_fields(cpu: rh.Device, dtype: str) -> None:
    values = np.arange(-50, 50).astype(dtype)
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model = parsed("() => (double[100] y) { y = Cast<to = 11>(w) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", code, [100], values))
    found = rh.Model(model.SerializeToString(), cpu).run({})["y"].numpy()
    assert found.tolist() == values.astype(float).tolist()


def test_nodes_may_be_out_of_order(cpu: rh.Device) -> None:
    text = "(float[4] x) => (float[4] y) { y = Add(a, w) a = Identity(x) }"
    assert adds(parsed(text, w=W).SerializeToString(), cpu)


def test_every_truncation_is_refused(cpu: rh.Device) -> None:
    model = parsed(ADD, w=W)
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(rh.FileError, match="not a whole ONNX model"):
            rh.Model(whole[:length], cpu)


def test_changed_bytes_give_an_answer_or_an_error(cpu: rh.Device) -> None:
    text = """(float[1, 1, 4] x) => (float[?] y) {
        a = Conv<pads = [1, 1], strides = [1], group = 1>(x, w)
        b = MaxPool<kernel_shape = [2]>(a) s = Shape<start = 1>(b) c = Reshape(b, s)
        d, e = Split<axis = 1, num_outputs = 2>(c) y = Concat<axis = -1>(e, d)
    }"""
    whole, choose = parsed(text, w=W.reshape(1, 1, 4)).SerializeToString(), random.Random(3)
    answers = 0
    for _ in range(2000):
        damaged = bytearray(whole)
        damaged[choose.randrange(len(whole))] = choose.choice([0, 1, 2, choose.randrange(256)])
        with contextlib.suppress(rh.Error):
            answers += len(rh.Model(damaged, cpu).run({"x": W.reshape(1, 1, 4)}))
    assert 0 < answers < 2000


@pytest.mark.parametrize("dims", [[5], [2**40], [2**62, 2**62], [-4], [1] * 13])
def test_a_lying_shape_is_refused(cpu: rh.Device, dims: list[int]) -> None:
    model = parsed(ADD, w=W)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(rh.FileError, match="the tensor `w`"):
        rh.Model(model.SerializeToString(), cpu)


def function(name: str, body: str) -> str:
    return f'<domain: "own", opset_import: ["" : 21, "own" : 1]> {name} (x) => (y) {{ {body} }}'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{ y = Add(x, a) a = Relu(y) }", "has a cycle"),
        ("{ y = Add(x, a) }", "nothing makes `a`"),
        ("{ a = Relu(x) }", "nothing makes the output `y`"),
        ("{ y = Relu(x) y = Neg(x) }", "`y` is made twice"),
        ("{ y = own.F(x) }" + function("F", "y = own.F(x)"), "calls itself"),
        (
            "{ y = own.F0(x) }"
            + "".join(
                function(f"F{at}", f"a = own.F{at + 1}(x) y = own.F{at + 1}(a)") for at in range(30)
            )
            + function("F30", "y = Relu(x)"),
            "more than 1048576 nodes",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_graph_is_refused(cpu: rh.Device, text: str, words: str) -> None:
    with pytest.raises(rh.FileError, match=words):
        rh.Model(parsed(f"(float[4] x) => (float[4] y) {text}").SerializeToString(), cpu)


def test_subgraphs_may_nest_only_so_deep(cpu: rh.Device) -> None:
    def field(number: int, body: bytes) -> bytes:
        assert len(body) < 2**21
        length = [len(body) & 127 | 128, len(body) >> 7 & 127 | 128, len(body) >> 14]
        return bytes([number << 3 | 2, *length]) + body

    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(rh.FileError, match="nest more than 32 deep"):
        rh.Model(field(7, graph), cpu)
