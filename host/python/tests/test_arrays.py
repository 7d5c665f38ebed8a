"""NumPy arrays going in and out, directly and by DLPack."""

import sys
from typing import Any

import numpy as np
import pytest
import registry_host as rh
from stand_ins import Producer, look_into

BLOCK = np.arange(60, dtype="f4").reshape(3, 4, 5)
UNALIGNED = np.frombuffer(b"\0" + BLOCK.tobytes(), "f4", offset=1)
LAYOUTS: dict[str, Any] = {
    "packed": BLOCK,
    "fortran": np.asfortranarray(BLOCK),
    "permuted": BLOCK.transpose(1, 2, 0),
    "stepped": BLOCK[1:, ::2, 1::3],
    "reversed": BLOCK[::-1, :, ::-2],
    "broadcast": np.broadcast_to(BLOCK[0, 0], (2, 5)),
    "0-d": np.array(3, "f4"),
    "empty": BLOCK[:, :0],
    "unaligned": UNALIGNED,
}
ONLY_NUMPYS = {
    "big-endian": BLOCK.astype(">f4"),
    "field": np.array([(1, 2.0), (3, 4.0)], "u1,f4")["f1"],
    "scalar": np.float32(2),
}
# These tests choose to copy.
pytestmark = pytest.mark.filterwarnings("ignore::registry_host.CopyWarning")


@pytest.mark.parametrize("layout", LAYOUTS | ONLY_NUMPYS)
def test_any_layout_goes_in(device: rh.Device, layout: str) -> None:
    array: Any = (LAYOUTS | ONLY_NUMPYS)[layout]
    np.testing.assert_array_equal(device.upload(array).numpy(), array.astype("f4"), strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_crosses_by_dlpack(device: rh.Device, layout: str) -> None:
    array: Any = LAYOUTS[layout]
    np.testing.assert_array_equal(np.from_dlpack(device.from_dlpack(array).T), array.T, strict=True)


@pytest.mark.parametrize(
    "name", "float32 float16 float64 int32 int64 uint32 uint8 int8 bool".split()
)
def test_a_dtype_is_kept(device: rh.Device, name: str) -> None:
    array = (np.arange(7) % 3).astype(name)
    for tensor in device.upload(array), device.from_dlpack(array):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        np.testing.assert_array_equal(np.from_dlpack(tensor), array, strict=True)


def test_bf16_comes_back_as_f32_and_crosses_as_itself(device: rh.Device, cpu: rh.Device) -> None:
    tensor = device.upload(np.array([1.0, 1 + 2**-7, 1 + 2**-9]), "bf16")
    for each in tensor, cpu.from_dlpack(tensor), cpu.upload(tensor):
        assert (each.dtype, each.numpy().dtype.name) == ("bf16", "float32")
        assert each.tolist() == [1, 1 + 2**-7, 1]


def test_only_pythons_own_numbers_get_32_bits(cpu: rh.Device) -> None:
    data: list[Any] = [[[1.5, 2]], (1, 2), 3, [True], [], [np.arange(2.0)], np.float64(1)]
    dtypes = [cpu.upload(each).dtype for each in data]
    assert dtypes == ["f32", "i32", "i32", "bool", "f32", "f64", "f64"]
    assert cpu.upload([2**40 + 1], np.int64).item() == 2**40 + 1
    assert cpu.upload(np.array([-3], "i2"), "i32").tolist() == [-3]
    assert cpu.full((1, 2), 7, "u8").tolist() == [[7, 7]]


@pytest.mark.parametrize(
    ("data", "dtype", "words"),
    [
        (np.zeros(2, "i2"), None, "can't hold int16: pass `dtype`"),
        (np.zeros(2, "c8"), "f32", "real numbers"),
        (["1"], None, "real numbers"),
        (None, None, "real numbers"),
        ([2**31], None, "don't fit i32"),
        ([2**63 + 5, 0], None, "9223372036854775813 don't fit i32"),
        ([[2**63 + 5], [-1]], "i64", "9223372036854775813 don't fit i64"),
        ([-(2**63) - 1, 0.5], "i64", "-9223372036854775809 don't fit i64"),
        ([np.uint64(2**63), -1], None, "don't fit i64"),
        (range(2**63, 2**63 + 2), None, "don't fit i32"),
        (10**30, None, "don't fit i32"),
        ([10**400, 1.0], "f64", "don't fit f64"),
        ([np.inf, np.nan, -1e40], None, "-1e.40 don't fit f32"),
        (np.array([70000], "i4"), "f16", "70000 don't fit f16"),
        (np.array([65520], "f4"), "f16", "don't fit f16"),
        (np.array([3.4e38], "f4"), "bf16", "don't fit bf16"),
        ([-1], "u8", "don't fit u8"),
        ([np.nan], "i32", "don't fit i32"),
        (np.ma.masked_equal([1.0, 2.0], 1), None, "no mask"),  # type: ignore[no-untyped-call]
    ],
)
def test_what_a_tensor_cant_hold_is_refused(
    cpu: rh.Device, data: Any, dtype: Any, words: str
) -> None:
    with pytest.raises(rh.DTypeError, match=words):
        cpu.upload(data, dtype)


@pytest.mark.filterwarnings("error")
def test_what_fits_is_converted_exactly_or_rounded(cpu: rh.Device) -> None:
    assert cpu.upload([2**62 + 1, 0.5], "i64").tolist() == [2**62 + 1, 0]
    mixed: list[Any] = [np.uint64(2**62 + 1), -1]
    assert cpu.upload(mixed).tolist() == [2**62 + 1, -1]
    assert cpu.upload([10**30, 0.5]).tolist() == [np.float32(1e30), 0.5]
    assert cpu.upload([2**63 + 5, 0], "f64").tolist() == [2.0**63, 0]
    assert cpu.upload([65519.0, -np.inf, 1e-30], "f16").tolist() == [65504, -np.inf, 0]
    assert np.isnan(cpu.upload(np.nan, "bf16").item())


def test_arrays_and_tensors_share_nothing(cpu: rh.Device) -> None:
    array = np.ones(3, "f4")
    references = sys.getrefcount(array)
    tensors = [cpu.upload(array), cpu.from_dlpack(array)]
    assert sys.getrefcount(array) == references
    array[:] = 2
    np.asarray(tensors[0])[:] = 3
    assert [tensor.tolist() for tensor in tensors] == [[1, 1, 1]] * 2


@pytest.mark.filterwarnings("error")
def test_a_device_that_cant_share_says_that_it_must_copy(routes: dict[str, rh.Device]) -> None:
    isolated = rh.open("cpu", isolate=True)
    causes = {isolated: "isolated", routes["lavapipe"]: "wgpu", routes["pjrt.cpu"]: "pjrt"}
    for device, cause in causes.items():
        tensor, words = device.from_dlpack(BLOCK, copy=True), f"must copy, as .*{cause}"
        assert not device.shares_memory
        with pytest.raises(BufferError, match=words):
            device.from_dlpack(BLOCK, copy=False)
        with pytest.raises(BufferError, match=words):
            np.from_dlpack(tensor, copy=False)
        with pytest.raises(BufferError, match=words):
            tensor.__dlpack__(dl_device=(2, 0))
        with pytest.warns(rh.CopyWarning, match=words):
            np.from_dlpack(tensor)
        np.testing.assert_array_equal(np.from_dlpack(tensor, copy=True), BLOCK)
    with pytest.warns(rh.CopyWarning, match="isolated"):
        isolated.from_dlpack(BLOCK)
    np.from_dlpack(routes["cpu"].from_dlpack(BLOCK))


def test_a_host_export_is_flagged_as_a_copy(cpu: rh.Device) -> None:
    capsule = cpu.zeros(3).__dlpack__(max_version=(1, 3))
    managed = look_into(capsule, versioned=True)
    assert ([*managed.version], managed.flags, managed.tensor.data % 256) == ([1, 0], 2, 0)


def test_a_gpus_array_reaches_other_devices_through_the_host(cpu: rh.Device) -> None:
    producer = Producer(BLOCK.ctypes.data, [60])
    with pytest.warns(rh.CopyWarning):
        assert cpu.from_dlpack(producer).tolist() == [*range(60)]
    assert producer.asked == [{"max_version": (1, 0), "dl_device": (1, 0), "copy": True}]
    assert producer.released.is_set()
    with pytest.raises(BufferError, match="move the array to the host first"):
        cpu.from_dlpack(Producer(BLOCK.ctypes.data, [60], major=0))


def test_old_producers_work_and_strange_ones_are_refused(cpu: rh.Device) -> None:
    address = BLOCK.ctypes.data
    old = Producer(address, [2], place=(1, 0), byte_offset=8, major=0)
    assert cpu.from_dlpack(old).tolist() == [2, 3]
    for words, producer in {
        "not version 1": Producer(address, [2], place=(1, 0), major=2),
        "no valid shape": Producer(address, [-2], place=(1, 0)),
    }.items():
        with pytest.raises(BufferError, match=words):
            cpu.from_dlpack(producer)
        assert producer.released.is_set()
    with pytest.raises(BufferError, match="complex64"):
        cpu.from_dlpack(np.zeros(2, "c8"))
    with pytest.raises(TypeError, match="list has no"):
        cpu.from_dlpack([1.0])  # type: ignore[arg-type]
