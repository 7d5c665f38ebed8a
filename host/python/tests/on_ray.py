"""`registry_host.ray` on a real cluster of two nodes, each with a stand-in CUDA driver.

`sound` is the head, and has two GPUs. `broken` has one, whose driver doesn't start. The stand-in
runs no kernels, so jobs that compute do so on each node's cpu. pytest collects this file only when
it is named, which keeps Ray's threads out of the other tests.
"""

import itertools
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import loopback_ray
import numpy as np
import onnx
import pytest
import ray
import registry_host as rh
from loopback_ray import LoopbackCluster, until
from numpy.typing import NDArray
from onnx_models import parsed
from registry_host.ray import (
    FleetReport,
    NodeReport,
    _batches,
    _placement,
    fleet_report,
    map_batches,
)
from registry_host.ray._nodes import Node
from stand_ins import CudaDriver

# The nodes can't import this file.
ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])

WEIGHTS = np.random.default_rng(0).standard_normal((256, 128), np.float32) / 16
# Probing CUDA alone spares the time that the other drivers take to start.
PLUGIN = Path(rh.__file__).parent / "lib/registry-host/plugins/libregistry_cuda.so"


@dataclass
class Fleet:
    cluster: LoopbackCluster
    drivers: dict[str, CudaDriver]
    registry: rh.Registry

    def add(self, name: str, gpus: int, **more: str) -> None:
        folder = self.drivers.get(name, self.drivers["sound"]).folder
        environment = {"LD_LIBRARY_PATH": str(folder)}
        self.cluster.add(name, gpus=gpus, environment=environment | more)

    def kill(self, name: str) -> None:
        self.cluster.kill(name)
        until(lambda: name not in [n["NodeName"] for n in ray.nodes() if n["Alive"]], "a death")

    def map(self, setup: Any, batches: Any, devices: str = "cpu", **more: Any) -> Any:
        return map_batches(setup, batches, devices=devices, registry=self.registry, **more)


@pytest.fixture(scope="module")
def started(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Fleet]:
    drivers = {name: CudaDriver(tmp_path_factory.mktemp(name)) for name in ("sound", "broken")}
    plugins = tmp_path_factory.mktemp("plugins")
    (plugins / PLUGIN.name).symlink_to(PLUGIN)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    with loopback_ray.running() as cluster:
        root = drivers["sound"].root
        registry = rh.Registry(plugin_dirs=[plugins], default_plugins=False, _system_root=root)
        yield Fleet(cluster, drivers, registry)


@pytest.fixture
def fleet(started: Fleet) -> Iterator[Fleet]:
    for name, gpus, script in ("sound", 2, "gpus 2"), ("broken", 1, "cuInit 803"):
        started.drivers[name].reset()
        started.drivers[name].script(script)
        if name not in started.cluster.nodes:
            started.add(name, gpus)
    yield started
    assert started.cluster.addresses() == {"127.0.0.1"}
    until(lambda: all(a["State"] == "DEAD" for a in actors()), "the job's actors ended")


def actors() -> list[dict[str, Any]]:
    return [*ray._private.state.actors().values()]


def here() -> str:
    me = ray.get_runtime_context().get_node_id()
    return str(next(node["NodeName"] for node in ray.nodes() if node["NodeID"] == me))


def batch(index: int) -> NDArray[np.float32]:
    # These, and the results, are too large for Ray to send inline.
    return np.random.default_rng(index).standard_normal((256, 256), np.float32)


def model(device: rh.Device) -> rh.Graph:
    weights = device.upload(WEIGHTS)
    return rh.Graph(lambda x: (x @ weights).softmax(-1))


def assert_right(results: list[NDArray[Any]]) -> None:
    cpu = rh.open("cpu")
    alone = model(cpu)
    for index, result in enumerate(results):
        np.testing.assert_array_equal(result, alone(cpu.upload(batch(index))).numpy())
        powers = np.exp(batch(index).astype(np.float64) @ WEIGHTS.astype(np.float64))
        np.testing.assert_allclose(result, powers / powers.sum(-1, keepdims=True), rtol=1e-4)


def until_all(count: int, results: Iterator[Any]) -> set[Any]:
    """Reads an endless job until it has given so many different results."""
    seen, deadline = set(), time.monotonic() + 120
    for result in results:
        seen.add(result)
        if len(seen) == count or time.monotonic() > deadline:
            break
    return seen


def test_the_report_names_the_broken_node_and_its_reason(fleet: Fleet) -> None:
    report = fleet_report()
    broken, sound = report.nodes
    assert (broken.name, sound.name, sound.faults) == ("broken", "sound", ())
    assert [(fault.id, fault.reason.kind) for fault in broken.faults] == [
        ("cuda", "driver-mismatch")
    ]
    assert sound.report and sound.resources["GPU"] == 2
    cards = [entry for entry in sound.report.entries if entry.kind == "cuda"]
    assert [entry.is_ready for entry in cards] == [True, True], "Ray's empty mask hid them"
    marked = [line.split() for line in str(report).splitlines() if line.startswith("!")]
    assert marked[0] == ["!", "broken", "cuda", "580.65.06", "driver-mismatch"]
    assert f"! broken: cuda: {broken.faults[0].reason}" in str(report) and len(marked) == 2
    assert FleetReport.from_json(report.to_json()) == report == pickle.loads(pickle.dumps(report))


def test_one_node_stands_out_among_a_thousand(fleet: Fleet) -> None:
    broken, sound = fleet_report(registry=fleet.registry).nodes
    assert sound.report
    entries = sound.report.entries
    older = tuple(replace(e, driver_version="<1>") if e.kind == "cuda" else e for e in entries)
    nodes = [replace(sound, name=f"n{at}") for at in range(1000)]
    nodes[400] = replace(broken, name="n400")
    nodes[500] = replace(nodes[500], report=replace(sound.report, entries=older))
    fewer = tuple(entry for entry in entries if entry.id != "cuda:1")
    nodes[600] = replace(nodes[600], report=replace(sound.report, entries=fewer))
    report = FleetReport(nodes=tuple(nodes))
    firsts = [(group[0].name, len(group)) for group in report.groups]
    assert firsts == [("n400", 1), ("n500", 1), ("n600", 1), ("n0", 997)]
    table = str(report).split("\n\n")[0].splitlines()
    assert len(table) < 30 and any("n0, n1, n2 and 994 more" in line for line in table)
    assert [line.split()[:3] for line in table if line[0] != " "] == [
        ["!", "n400", "cuda"],
        ["~", "n500", "cuda:0"],
        ["~", "n500", "cuda:1"],
        ["~", "n600", "cuda:1"],
    ]
    page = report._repr_html_()
    assert page.count("<table>") == 1 and "&lt;1&gt;" in page and "<1>" not in page
    assert 'color: #d33; font-weight: bold">driver-mismatch' in page


def test_a_node_that_lacks_the_package_or_hangs_is_a_row(fleet: Fleet, tmp_path: Path) -> None:
    (tmp_path / "registry_host.py").write_text(
        "import os, time\n"
        f"if os.path.exists({str(tmp_path / 'hang')!r}): time.sleep(600)\n"
        "raise ModuleNotFoundError(\"No module named 'registry_host'\")"
    )
    fleet.add("odd", 0, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))

    def odd(timeout: float) -> NodeReport:
        report = fleet_report(registry=fleet.registry, timeout=timeout)
        node = next(node for node in report.nodes if node.name == "odd")
        assert node.report is None and node.error and f"! odd: node: {node.error}" in str(report)
        assert node.error.is_fault == (node.error.kind != "not-installed")
        return node

    try:
        assert odd(60).faults[0].reason.kind == "not-installed"
        (tmp_path / "hang").touch()
        assert odd(1).faults[0].reason.kind == "probe-timed-out"
    finally:
        fleet.kill("odd")


def test_a_job_gives_the_single_device_answer_and_takes_few_batches_ahead(fleet: Fleet) -> None:
    results: list[NDArray[Any]] = []
    buffer = batch(0)

    def batches() -> Iterator[NDArray[Any]]:
        for index in range(40):
            assert index - len(results) < 5
            buffer[...] = batch(index)
            yield buffer

    for result in fleet.map(model, batches(), max_in_flight=5):
        results.append(result)
    assert len(results) == 40 and results[0].flags.writeable
    assert_right(results)


def test_each_actor_opens_the_gpu_that_ray_assigned(
    fleet: Fleet, caplog: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
) -> None:
    def setup(device: rh.Device) -> Callable[[int], Any]:
        facts = here(), str(ray.get_gpu_ids()[0]), device.id, device.entry.device_uid
        return lambda _: facts

    class Neighbour:
        def gpu(self) -> int:
            return int(ray.get_gpu_ids()[0])

    on_head = {"node:__internal_head__": 0.01}
    neighbour = ray.remote(num_gpus=1, num_cpus=0, resources=on_head)(Neighbour)

    def card(gpu: int) -> tuple[str, ...]:
        return "sound", str(gpu), "cuda:0", f"00000000-0000-0000-0000-{gpu + 1:012}"

    # `auto` leaves out the broken node's processor, and says what is broken.
    assert until_all(2, fleet.map(setup, itertools.count(), "auto")) == {card(0), card(1)}
    assert "broken: driver-mismatch" in caplog.text

    # A job goes ahead on the GPU that is left. Under Ray's mask its id is not the one asked for.
    neighbours = [neighbour.remote()]
    free = 1 - ray.get(neighbours[0].gpu.remote())
    fleet.drivers["sound"].forget_calls()
    assert {*fleet.map(setup, range(20), f"cuda:{free}")} == {card(free)}
    opened = fleet.drivers["sound"].calls("cuDevicePrimaryCtxRetain")
    assert {*opened} == {f"cuDevicePrimaryCtxRetain card={free}"}

    # With none left it gives up. The nodes' reports get their usual time.
    neighbours.append(neighbour.remote())
    assert ray.get(neighbours[1].gpu.remote()) == free
    monkeypatch.setattr(_batches, "plan", lambda wanted, _: _placement.plan(wanted, 60))
    with pytest.raises(TimeoutError, match="Other work may hold the GPUs"):
        next(fleet.map(setup, [0], "gpu", timeout=0.2))
    for each in neighbours:
        ray.kill(each)


def test_with_no_usable_device_the_error_names_the_reasons(fleet: Fleet) -> None:
    fleet.drivers["sound"].script("cuInit 802")
    with pytest.raises(rh.UnavailableError) as caught:
        next(fleet.map(model, [batch(0)], "gpu"))
    assert "broken: driver-mismatch" in str(caught.value)
    assert "sound: driver-not-ready" in str(caught.value)
    assert caught.value.kind == "driver-mismatch"

    # These list, and then don't open.
    fleet.drivers["sound"].script("cuInit 0 cuDevicePrimaryCtxRetain 46")
    with pytest.raises(rh.UnavailableError, match="sound: device-busy"):
        next(fleet.map(model, [batch(0)], "gpu"))


def test_which_devices_get_an_actor(fleet: Fleet) -> None:
    def places(report: rh.Report, selector: str, **resources: float) -> list[Any]:
        offered = _placement.offer(report, _placement.Wanted(fleet.registry, selector, ()))
        found = _placement.places_on(Node("", "", "", resources), offered)
        return [
            "Ray's choice" if place.reserved else _placement.identity(place.entries[0])
            for place in found
        ]

    sound = fleet_report().nodes[1].report
    assert sound and (card := sound.entry("cuda:0")) and card.device_uid
    uids = [entry.device_uid for entry in reversed(sound.entries) if entry.kind == "cuda"]
    second_route = replace(card, id="wgpu:7", kind="wgpu", api="vulkan")
    integrated = replace(second_route, id="wgpu:8", device_uid="i", pci=None, vendor_id=0x8086)
    devices = [
        replace(device, routes=(*device.routes, "wgpu:7")) if "cuda:0" in device.routes else device
        for device in sound.devices
    ]
    entries = *sound.entries, second_route, replace(integrated, device_type="integrated-gpu")
    mixed = replace(sound, entries=entries, devices=tuple(devices))
    assert places(mixed, "auto", CPU=1) == [*uids, "i"]
    assert places(mixed, "auto", GPU=1) == ["Ray's choice", "i"]
    assert places(mixed, "cuda,cpu", CPU=1, GPU=2) == ["Ray's choice"] * 2
    plain = replace(sound, entries=tuple(e for e in sound.entries if e.kind != "cuda"))
    assert places(plain, "auto", CPU=1) == places(plain, "gpu,cpu", CPU=1) == ["cpu:0"]
    assert places(plain, "auto") == places(plain, "gpu", CPU=1) == []
    assert len(places(plain, "wgpu", CPU=1)) == 1, "lavapipe, when asked for"


def test_an_exception_arrives_once_and_in_its_turn(fleet: Fleet, tmp_path: Path) -> None:
    def setup(device: rh.Device) -> Callable[[int], Any]:
        def run(index: int) -> Any:
            if index == 5:
                with (tmp_path / "tries").open("a") as tries:
                    tries.write("x")
                device.zeros((2, 3)) @ device.zeros((2, 3))
            return {"index": [device.upload(index)]}

        return run

    results = []
    with pytest.raises(rh.ShapeError, match="matmul"):
        for result in fleet.map(setup, itertools.count()):
            results.append(result["index"][0])
    assert results == [*range(5)] and isinstance(results[0], np.ndarray)
    assert (tmp_path / "tries").read_text() == "x"


def test_ray_restarts_an_actor_whose_device_is_lost(fleet: Fleet) -> None:
    script = fleet.drivers["sound"].folder / "script"
    # Ray still counts two GPUs, as it does when a card has fallen off the bus.
    fleet.drivers["sound"].script("gpus 1")
    healthy = script.read_text()

    def setup(device: rh.Device) -> Callable[[int], Any]:
        def run(index: int) -> Any:
            if index == 3 and not (lost := script.with_name("lost")).exists():
                lost.touch()
                script.write_text(healthy + "cuLaunchKernel 700\n")
            try:
                device.zeros(4).exp().numpy()
            finally:
                script.write_text(healthy)
            return index, os.getpid()

        return run

    indexes, pids = zip(*fleet.map(setup, range(6), "cuda"), strict=True)
    assert indexes == (*range(6),)
    assert len({*pids[:3]}) == len({*pids[3:]}) == 1 and pids[0] != pids[3]
    assert max(actor["NumRestarts"] for actor in actors()) == 1


def test_a_batch_that_crashes_its_actor_ends_the_job(fleet: Fleet) -> None:
    job = fleet.map(
        lambda _: lambda at: os._exit(1) if at else at, [0, 1], retries=0, max_in_flight=1
    )
    assert next(job) == 0
    with pytest.raises(ray.exceptions.ActorDiedError):
        next(job)


@pytest.mark.parametrize("devices", ["cpu", "gpu"])
def test_a_job_outlives_a_node(fleet: Fleet, tmp_path: Path, devices: str) -> None:
    # With GPUs, the survivors hold every one that is left, so no actor could be moved.
    fleet.drivers["broken"].script("cuInit 0")
    hold, held = tmp_path / "hold", tmp_path / "held"

    def setup(device: rh.Device) -> Callable[[Any], Any]:
        graph, node, calls = model(device), here(), itertools.count()

        def run(numbered: tuple[int, NDArray[Any]]) -> Any:
            index, x = numbered
            if node == "broken" and hold.exists():
                held.write_text(str(index))
                time.sleep(600)
            y = graph(device.upload(x)) if devices == "cpu" else None
            time.sleep(0.02)
            return index, y, node, (os.getpid(), next(calls)), graph.compiled_signatures

        return run

    def kill() -> None:
        until(held.exists, "the node began a batch")
        fleet.kill("broken")

    def batches() -> Iterator[tuple[int, NDArray[Any]]]:
        more = itertools.takewhile(lambda _: not killed.done(), itertools.count())
        for index, _ in enumerate(itertools.chain(more, range(10))):
            yield index, batch(index)

    results = []
    with ThreadPoolExecutor() as thread:
        killed = thread.submit(kill)
        for result in fleet.map(setup, batches(), devices):
            results.append(result)
            if result[2] == "broken":
                hold.touch()
        killed.result()
    indexes, values, nodes, calls, compiled = zip(*results, strict=True)
    cut = int(held.read_text())
    assert indexes == (*range(len(results)),) and cut < len(results) - 10
    assert "broken" in nodes[:cut] and {*nodes[cut:]} == {"sound"}
    # A second set-up in one actor would have counted from 0 again.
    assert len({*calls}) == len(calls)
    if devices == "cpu":
        assert {*compiled} == {1} and len({pid for pid, _ in calls}) == 2
        assert_right([*values])


def test_a_job_takes_a_model(fleet: Fleet, tmp_path: Path) -> None:
    text = "(float[n, 256] x) => (float[n, 128] y) { a = MatMul(x, w) y = Softmax(a) }"
    whole, split = tmp_path / "whole.onnx", tmp_path / "split.onnx"
    onnx.save(parsed(text, w=WEIGHTS), whole)
    onnx.save(parsed(text, w=WEIGHTS), split, save_as_external_data=True)
    batches = [{"x": batch(0)}, (batch(1),), batch(2)]
    jobs = [fleet.map(rh.Model(whole, "cpu"), batches), fleet.map(split, batches)]
    # The nodes get a file that has no external data from the driver.
    whole.write_bytes(b"\xff")
    for job in jobs:
        assert_right([result["y"] for result in job])
    with pytest.raises(rh.FileError, match="whole.onnx"):
        map_batches(whole, [])
    with pytest.raises(TypeError, match="pass the bytes"):
        map_batches(rh.Model(parsed(text, w=WEIGHTS).SerializeToString(), "cpu"), [])


def test_wrong_arguments_are_refused_at_once() -> None:
    wrong: list[dict[str, Any]] = [{"max_in_flight": 0}, {"retries": -1}, {"timeout": 0}]
    for keywords in wrong:
        with pytest.raises(ValueError, match=next(iter(keywords))):
            map_batches(model, [], **keywords)
    with pytest.raises((TypeError, ValueError), match="f31"):
        map_batches(model, [], dtypes=["f31"])
