"""The calls that DLPack makes on cuda, on a stand-in driver. `on_gpu.py` proves their effect."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
import registry_host as rh
from stand_ins import CudaDriver, Producer, look_into

VALUES = np.arange(64, dtype="f4")
PATIENCE = 60


@pytest.fixture
def cuda(driver: CudaDriver) -> Iterator[rh.Device]:
    driver.load()
    yield rh.Registry().open("cuda")
    driver.script("busy 0")


def address_of(tensor: rh.Tensor) -> int:
    capsule = tensor.__dlpack__(stream=-1)
    return int(look_into(capsule).tensor.data)


@pytest.mark.parametrize("major", [0, 1])
def test_an_import_is_read_in_place_after_its_producers_work(
    cuda: rh.Device, driver: CudaDriver, major: int
) -> None:
    owner = cuda.upload(VALUES)
    producer = Producer(address_of(owner), [8, 8], major=major)
    driver.forget_calls()
    tensor = cuda.from_dlpack(producer, copy=False)
    assert not driver.calls("cuMem", "cuLaunch", "cuStreamSynchronize", "cuCtxSynchronize")
    tensor.relu()
    assert f" {address_of(owner):x} " in driver.calls("cuLaunchKernel")[0]
    assert tensor.tolist() == VALUES.reshape(8, 8).tolist()
    # Our own stream is the only one that an export need not hold back.
    tensor.__dlpack__(stream=producer.asked[0]["stream"])
    assert not driver.calls("cuStreamWaitEvent")


def test_unaligned_and_strided_imports_are_not_copied(cuda: rh.Device, driver: CudaDriver) -> None:
    owner = cuda.upload(VALUES)
    start = address_of(owner)
    for producer in Producer(start + 20, [6]), Producer(start, [6], byte_offset=20):
        tensor = cuda.from_dlpack(producer, copy=False)
        assert (address_of(tensor), tensor.tolist()) == (start + 20, [5, 6, 7, 8, 9, 10])
    driver.forget_calls()
    tensor.relu()
    assert f" {start + 16:x} " in driver.calls("cuLaunchKernel")[0]
    # The second is how CuPy spells the first.
    for down in -20, (2**64 - 80) // 4:
        strided = cuda.from_dlpack(Producer(start + 4 * 41, [3, 4], [down, 2]), copy=False)
        assert [strided[row, 3].item() for row in range(3)] == [47, 27, 7]


def test_elements_at_an_odd_address_are_copied(cuda: rh.Device) -> None:
    owner = cuda.upload(np.frombuffer(b"\0" + VALUES.tobytes(), "u1"))
    with pytest.raises(BufferError, match="must be copied"):
        cuda.from_dlpack(Producer(address_of(owner) + 1, [64]), copy=False)
    with pytest.warns(rh.CopyWarning, match="odd address"):
        assert cuda.from_dlpack(Producer(address_of(owner) + 1, [64])).tolist() == [*VALUES]


def test_memory_that_is_not_the_devices_is_refused(cuda: rh.Device, driver: CudaDriver) -> None:
    owner = cuda.upload(VALUES)
    for producer in Producer(VALUES.ctypes.data, [64]), Producer(address_of(owner), [1 << 40]):
        with pytest.raises(rh.DeviceError, match="not an address of CUDA memory"):
            cuda.from_dlpack(producer)
        assert producer.released.is_set()
    with pytest.raises(BufferError, match="another device"):
        cuda.from_dlpack(Producer(address_of(owner), [64], place=(2, 1)), copy=False)
    driver.script("owner 1")
    with pytest.raises(rh.DeviceError, match="is on CUDA device 1, not on 0"):
        cuda.from_dlpack(Producer(address_of(owner), [64]))


def test_an_import_is_given_back_after_the_work_that_reads_it(
    cuda: rh.Device, driver: CudaDriver
) -> None:
    owner = cuda.upload(VALUES)
    producer = Producer(address_of(owner), [64])
    view = cuda.from_dlpack(producer)[1:]
    cuda.wait()
    assert not producer.released.wait(0.05)
    driver.script("busy 1")
    view.relu()
    del view
    assert not producer.released.wait(0.05)
    driver.script("busy 0")
    assert producer.released.wait(PATIENCE)


@pytest.mark.parametrize(("stream", "held"), [(None, 1), (1, 1), (2, 2), (4096, 4096), (-1, None)])
def test_an_export_holds_back_the_consumers_stream(
    cuda: rh.Device, driver: CudaDriver, stream: int | None, held: int | None
) -> None:
    tensor = cuda.upload(VALUES).relu()
    driver.forget_calls()
    for copy in False, True:
        tensor.__dlpack__(stream=stream, copy=copy)
    # `behind` counts the work that was queued after the event, as a copy made too late would be.
    waits = [f"cuStreamWaitEvent stream={held} behind=0"] if held else []
    calls = driver.calls("cuStreamWaitEvent", "cuLaunch", "cuStreamSynchronize", "cuEventSync")
    assert [call.split(" 1,")[0] for call in calls] == [*waits, "cuLaunchKernel", *waits]


@pytest.mark.parametrize("stream", [0, -2, 2**64])
def test_a_value_that_is_no_stream_is_refused(cuda: rh.Device, stream: int) -> None:
    with pytest.raises(ValueError, match="stream is None"):
        cuda.upload(VALUES).__dlpack__(stream=stream)


def test_an_export_describes_the_view_where_it_lies(cuda: rh.Device) -> None:
    whole = cuda.upload(VALUES.reshape(8, 8))
    assert cuda.shares_memory and whole.__dlpack_device__() == (2, 0)

    def seen(tensor: rh.Tensor, **keywords: Any) -> tuple[Any, ...]:
        capsule = tensor.__dlpack__(max_version=(1, 0), **keywords)
        managed = look_into(capsule, versioned=True)
        array = managed.tensor
        assert (array.code, array.bits, array.lanes, array.byte_offset) == (2, 32, 1, 0)
        offset = array.data - address_of(whole)
        where = offset if 0 <= offset < 256 else "elsewhere"
        return where, array.device[0], array.shape[:2], array.strides[:2], managed.flags

    assert seen(whole[1:, 1::2].T, copy=False, dl_device=(2, 0)) == (36, 2, [4, 7], [2, 8], 0)
    assert seen(whole, copy=True) == ("elsewhere", 2, [8, 8], [8, 1], 2)
    assert seen(whole[::-1]) == ("elsewhere", 2, [8, 8], [8, 1], 2)
    assert np.from_dlpack(whole, device="cpu").ravel().tolist() == [*VALUES]
    for keywords in {"dl_device": (2, 1)}, {"dl_device": (1, 0), "copy": False}:
        with pytest.raises(BufferError):
            seen(whole, **keywords)
    with pytest.raises(BufferError, match="reversed"):
        seen(whole[::-1], copy=False)


def test_exported_memory_is_reused_only_after_every_stream_is_idle(
    cuda: rh.Device, driver: CudaDriver
) -> None:
    capsule = cuda.upload(VALUES).__dlpack__()
    address = look_into(capsule).tensor.data
    assert cuda.metrics().pool_used
    del capsule
    assert cuda.metrics().pool_used == 0
    assert address_of(cuda.upload(VALUES)) != address
    driver.forget_calls()
    cuda.trim()
    # Freeing one byte is the wait for every stream.
    assert driver.calls("cuMemAlloc_", "cuMemFree_")[:3] == [
        "cuMemAlloc_v2 1",
        "cuMemFree_v2",
        "cuMemFree_v2",
    ]


def test_a_graph_never_updates_shared_memory_in_place(cuda: rh.Device) -> None:
    def double(*, state: rh.State) -> None:
        state[0] = state[0] + state[0]

    owner = cuda.upload(VALUES)
    graph, lent = rh.Graph(double), rh.State(cuda.upload(VALUES))
    for state in lent, rh.State(cuda.from_dlpack(Producer(address_of(owner), [64]))):
        # The consumer has let go by now, but its work may still be queued.
        before = address_of(state[0])
        graph(state=state)
        assert address_of(state[0]) != before


def test_a_number_costs_no_launch_and_its_value_no_new_kernel(
    cuda: rh.Device, driver: CudaDriver
) -> None:
    x = cuda.upload(VALUES)
    driver.forget_calls()
    for factor in 2.0, 3.0, 2.0:
        assert (factor * x).shape == x.shape
    launches = driver.calls("cuLaunchKernel")
    assert ["40000000" in launch for launch in launches] == [True, False, True]
    assert len(driver.calls("cuModuleLoad")) == 1


def test_a_read_only_import_is_exported_as_read_only(cuda: rh.Device) -> None:
    def flags(tensor: rh.Tensor, **keywords: Any) -> int:
        capsule = tensor.__dlpack__(max_version=(1, 0), **keywords)
        return int(look_into(capsule, versioned=True).flags)

    owner, other = cuda.upload(VALUES), cuda.upload(VALUES)
    start = address_of(owner)
    producer = Producer(start, [8, 8])
    producer.managed.flags = 1
    tensor = cuda.from_dlpack(producer)
    assert [flags(tensor), flags(tensor[7, 7]), flags(tensor.T)] == [1, 1, 1]
    assert [flags(tensor.relu()), flags(tensor, copy=True)] == [0, 2]
    assert flags(cuda.from_dlpack(Producer(address_of(other), [64]))) == 0
    # A legacy capsule has no flags, so it gets a copy.
    assert address_of(tensor) != start
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__(copy=False)
