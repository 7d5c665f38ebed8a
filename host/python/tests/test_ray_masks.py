"""An actor finds the AMD card or TPU chip that Ray deals it. Ray and the hardware are mocked."""

import importlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import pytest
import registry_host as rh

ROCM = rh.BackendEntry(
    id="pjrt.rocm", kind="pjrt", vendor_id=0x1002, device_type="discrete-gpu", execution="full"
)
TPU = replace(ROCM, id="pjrt.tpu", vendor_id=0x1AE0, device_type="accelerator")


@dataclass
class Machine:
    """A registry whose library, like the real ones, numbers the devices in its mask from 0."""

    route: rh.BackendEntry
    variable: str
    cores: int = 1

    def list(self) -> rh.Report:
        visible = os.environ.get(self.variable, "0,1,2,3").split(",")
        cores = [number for number in visible for _ in range(self.cores)]
        entries = tuple(
            replace(
                self.route,
                id=f"{self.route.id}:{index}",
                device_index=index,
                device_name=f"number {number}",
                details={"attributes": {"coords": [int(number), 0, 0]}},
            )
            for index, number in enumerate(cores)
        )
        return replace(rh.Registry(default_plugins=False).list(), entries=entries, devices=())

    def select(self, selector: str) -> rh.Selection:
        return self.list().select(selector)


@pytest.fixture
def layer(monkeypatch: pytest.MonkeyPatch) -> Iterator[Any]:
    """The layer's modules, over a mock of Ray."""
    ray = MagicMock(__spec__=ModuleSpec("ray", None))
    names = "ray", "ray.actor", "ray.exceptions", "ray.util", "ray.util.scheduling_strategies"
    for name in names:
        monkeypatch.setitem(sys.modules, name, ray)
    with patch.dict(os.environ):
        parts = "actor", "nodes", "placement"
        modules = {part: importlib.import_module(f"registry_host.ray._{part}") for part in parts}
        yield SimpleNamespace(ray=ray, **modules)
    for name in [name for name in sys.modules if name.startswith("registry_host.ray")]:
        del sys.modules[name]
    delattr(rh, "ray")


def places(layer: Any, machine: Machine, selector: str, **resources: float) -> Any:
    offered = layer.placement.look(layer.placement.Wanted(machine, selector, ()))
    return layer.placement.places_on(layer.nodes.Node("", "", "", resources), offered)


def find(layer: Any, machine: Machine, place: Any, number: str) -> tuple[str, dict[str, str]]:
    """The device that an actor finds if Ray deals it `number`, and its environment then."""
    layer.ray.get_gpu_ids.return_value = [number]
    layer.ray.get_runtime_context().get_accelerator_ids.return_value = {"TPU": [number]}
    with patch.dict(os.environ):
        return layer.actor.DeviceActor(place, machine, False)._find().device_name, dict(os.environ)


@pytest.mark.parametrize("mask", ["0,1,2,3", "3,1"])
def test_each_actor_finds_its_amd_card(layer: Any, mask: str) -> None:
    os.environ["HIP_VISIBLE_DEVICES"] = mask
    machine, numbers = Machine(ROCM, "HIP_VISIBLE_DEVICES"), mask.split(",")
    dealt = places(layer, machine, "gpu", GPU=len(numbers))
    for place, number in zip(dealt, numbers, strict=True):
        assert place.options()["num_gpus"] == 1
        assert find(layer, machine, place, number)[0] == f"number {number}"

    second_only = places(layer, machine, "pjrt.rocm:1", GPU=len(numbers))[0]
    assert find(layer, machine, second_only, numbers[1])[0] == f"number {numbers[1]}"
    with pytest.raises(layer.actor.Unusable):
        find(layer, machine, second_only, numbers[0])


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("counted", [4, 0])
def test_each_tpu_chip_gets_a_process_of_its_own(layer: Any, cores: int, counted: int) -> None:
    machine = Machine(TPU, "TPU_VISIBLE_CHIPS", cores)
    for place, number in zip(places(layer, machine, "auto", TPU=counted), "0123", strict=True):
        assert place.options().get("resources") == ({"TPU": 1} if counted else None)
        name, environment = find(layer, machine, place, number if counted else "unused")
        assert name == f"number {number}"
        assert environment["TPU_CHIPS_PER_HOST_BOUNDS"] == environment["TPU_HOST_BOUNDS"] == "1,1,1"
