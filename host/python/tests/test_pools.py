"""The pool and the monitor."""

import os
import pickle
import signal
import threading
from typing import Any

import numpy as np
import pytest
import registry_host as rh
from onnx_models import loaded
from stand_ins import CudaDriver

BATCH = np.random.default_rng(2).standard_normal((12, 4)).astype("f4")
EXACT = BATCH.astype("f8")


def test_a_mixed_pool_gives_numpys_answer(routes: dict[str, rh.Device]) -> None:
    pool, batch = rh.DevicePool(routes.values()), routes["cpu"].upload(BATCH)
    weights, together = pool.broadcast(batch[:4]), threading.Barrier(3, timeout=60)

    def work(member: int, shard: rh.Tensor) -> rh.Tensor:
        together.wait()
        own = weights[member]
        assert own is not None
        return shard @ own

    joined = pool.map(work, batch, shard_len=4)
    np.testing.assert_allclose(joined.outputs[0], EXACT @ EXACT[:4], atol=1e-5)
    assert sorted(joined.members) == [0, 1, 2]
    squares = pool.run(rh.Graph(lambda x: x * x), batch.T, axis=1).outputs[0]
    np.testing.assert_allclose(squares, EXACT.T**2, rtol=1e-6)
    parts = pool.each(lambda member, device: device.upload(BATCH[member]))
    means = pool.all_reduce([part for part in parts if part is not None], "mean")
    for device, mean in zip(pool, means, strict=True):
        assert mean is not None and mean.device == device
        np.testing.assert_allclose(mean, EXACT[:3].mean(0), atol=1e-6)
    with pytest.raises(ZeroDivisionError):
        pool.map(lambda member, shard: shard * (member // 0), batch)


SCORES = """(float[n, 4] x, float scale, int64[n] at) => (float[n, 4] y, int64[n] back) {
    a = MatMul(x, w) y = Mul(a, scale) back = Neg(at)
}"""


def test_a_pool_runs_a_model(routes: dict[str, rh.Device], cpu: rh.Device) -> None:
    model = loaded(SCORES, cpu, w=BATCH[:4])
    inputs: dict[str, Any] = {"x": BATCH, "at": np.arange(12), "scale": 0.5}
    for members in [[*routes.values()], *([each] for each in routes.values())]:
        joined = rh.DevicePool(members).run(model, inputs, shard_len=4)
        assert [*joined.named] == ["y", "back"] and len(joined.members) == 3
        np.testing.assert_allclose(joined.named["y"], EXACT @ EXACT[:4] / 2, atol=1e-5)
        assert joined.outputs[1].tolist() == [-at for at in range(12)]
    with pytest.raises(rh.ArgumentError, match="`scale` is missing"):
        rh.DevicePool([cpu]).run(model, {"x": BATCH, "at": np.arange(12)})


def test_a_models_job_goes_on_without_a_dead_member(cpu: rh.Device) -> None:
    pool = rh.DevicePool.open(["cpu", "cpu"], isolate=True)
    model = loaded("(float[n, 4] x) => (float[n, 4] y) { y = MatMul(x, w) }", cpu, w=BATCH[:4])
    assert pool[0].worker_pid
    os.kill(pool[0].worker_pid, signal.SIGKILL)
    joined = pool.run(model, {"x": BATCH})
    assert {*joined.members} == {1} and [loss.member for loss in joined.losses] == [0]
    np.testing.assert_allclose(joined.outputs[0], EXACT @ EXACT[:4], atol=1e-5)


def test_a_pool_carries_on_without_a_member_that_dies(cpu: rh.Device) -> None:
    pool = rh.DevicePool.open(["cpu", "cpu", "cpu:9"], isolate=True)
    assert (len(pool), [each.id for each in pool.skipped]) == (2, ["cpu:9"])
    killed = threading.Event()

    def work(member: int, shard: rh.Tensor) -> rh.Tensor:
        if member == 1 and (worker := pool[1].worker_pid):
            os.kill(worker, signal.SIGKILL)
            killed.set()
        assert killed.wait(60)
        # The loss is then an exception in this function.
        return shard.device.upload((shard * 2).numpy())

    joined = pool.map(work, cpu.upload(BATCH))
    np.testing.assert_array_equal(joined.outputs[0], EXACT * 2)
    (loss,) = pickle.loads(pickle.dumps(joined.losses))
    assert (loss.member, type(loss.error), {*joined.members}) == (1, rh.DeviceLostError, {0})
    assert pool.each(lambda member, _: member) == [0, None] and len(pool.losses) == 1


def test_a_pool_opens_every_gpu(driver: CudaDriver) -> None:
    driver.script("gpus 2")
    pool = rh.DevicePool.open(registry=rh.Registry(), isolate=True)
    assert [device.id for device in pool] == ["cuda:0", "cuda:1"]


def test_the_monitor_reads_a_gpu_without_opening_it(driver: CudaDriver) -> None:
    sample = rh.Monitor("cuda", registry=rh.Registry()).sample()
    (reading,) = rh.Sample.from_dict(sample.to_dict()).devices
    assert (reading.id, reading.utilization, reading.power_watts) == ("cuda:0", 0.25, 123.5)
    assert not driver.calls("cuDevicePrimaryCtxRetain")


def test_a_sampler_keeps_a_bounded_history() -> None:
    device, monitor = rh.open("cpu"), rh.Monitor("cpu")
    monitor.track(device)
    tensor = device.zeros(1 << 18)
    with monitor.start(0.001, capacity=2) as sampler:
        first = sampler.latest()
        while sampler.history()[0].time <= first.time:
            pass
    assert len(sampler.history()) == 2
    assert sampler.latest().devices[0].pool_used == 4 * tensor.size
    with pytest.raises(rh.ArgumentError, match="has been started"):
        monitor.sample()
