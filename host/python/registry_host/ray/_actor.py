"""The actor, which holds one device and what the job has put on it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import ray

from .._errors import DeviceLostError, UnavailableError
from .._model import Model
from .._native import Device, Graph, Tensor
from .._records import BackendEntry, Reason
from .._registry import Registry
from . import _masks
from ._placement import NVIDIA, Place, identity, log

T = TypeVar("T")
Setup = Callable[[Device], Callable[..., Any] | Model]
UNWANTED = Reason(kind="no-device", message="the actor got a device that the job didn't choose")


class Unusable(Exception):
    """The actor's device didn't open, for the Reason in `args`. It is no fault of the job's."""


class DeviceActor:
    # Ray runs this again at each restart. It does nothing that can fail, since an exception here
    # would reach the caller only as the text of the actor's death.
    def __init__(self, place: Place, registry: Registry, isolate: bool) -> None:
        self._place, self._registry, self._isolate = place, registry, isolate
        self._device: Device | None = None
        self._function: Callable[..., Any] | None = None

    def start(self) -> None:
        self._open()

    def run(self, setup: list[Any], batch: Any) -> Any:
        """`setup` holds a reference, which is fetched only for an actor's first batch."""
        device = self._open()
        try:
            if self._function is None:
                self._function = _set_up(ray.get(setup[0]), device)
            return replaced(self._function(batch), Tensor, Tensor.numpy)
        except DeviceLostError as error:
            # Only a new process is sure to get a new CUDA context. Ray restarts an actor that
            # ends in this way, and not one that calls `exit_actor`.
            log.error("this actor ends, since its device is lost: %s", error)
            os._exit(1)

    def _open(self) -> Device:
        if self._device is None:
            try:
                entry = self._find()
                cpus = max(1, int(self._place.node.resources.get("CPU", 0)))
                threads = cpus if entry.kind == "cpu" else None
                self._device = self._registry.open(entry.id, isolate=self._isolate, threads=threads)
            except UnavailableError as error:
                raise Unusable(error.reason) from None
        return self._device

    def _assigned(self) -> str | None:
        """Ray's number for this actor's device, if the others have to be hidden."""
        first = self._place.entries[0]
        if not self._place.reserved:
            return self._place.numbers[first.id] if _masks.is_tpu(first) else None
        if _masks.is_tpu(first):
            return str(ray.get_runtime_context().get_accelerator_ids()["TPU"][0])
        return str(ray.get_gpu_ids()[0])

    def _find(self) -> BackendEntry:
        entries, numbers = self._place.entries, self._place.numbers
        ids = [entry.id for entry in entries]
        assigned = self._assigned()
        for entry in entries:
            if assigned is not None and numbers.get(entry.id) == assigned:
                try:
                    return self._registry.select(_masks.hide_all_but(entry, assigned)).entry
                except UnavailableError as error:
                    raise Unusable(error.reason) from None
        if assigned is not None:
            if entries[0].vendor_id == NVIDIA:
                # Ray has set this already, unless the cluster tells it not to. The one card that
                # it leaves is number 0 to CUDA, and keeps its number on Vulkan.
                os.environ["CUDA_VISIBLE_DEVICES"] = assigned
                ids = [id.partition(":")[0] + ":0" for id in ids] + ids
            else:
                # Vulkan obeys no other maker's mask.
                card = [name for at, name in enumerate(self._place.cards) if str(at) == assigned]
                ids = [e.id for e in entries if identity(e) in card and e.id not in numbers]
        reasons = []
        for id in dict.fromkeys(ids):
            try:
                found = self._registry.select(id).entry
            except UnavailableError as error:
                reasons.append(error.reason)
            else:
                if identity(found) in map(identity, entries):
                    return found
                reasons.append(UNWANTED)
        raise Unusable(reasons[0] if reasons else UNWANTED)


def _set_up(setup: Setup, device: Device) -> Callable[[Any], Any]:
    made = setup(device)
    if isinstance(made, Graph):
        return lambda batch: made(*map(device.upload, batch if type(batch) is tuple else (batch,)))
    if isinstance(made, Model):
        return lambda batch: made.run(_by_name(made, batch))
    if not callable(made):
        kind = type(made).__name__
        raise TypeError(f"setup must return a Model, a Graph or a function, not {kind}")
    return made


def _by_name(model: Model, batch: Any) -> Mapping[str, Any]:
    """A batch is a dict of a model's inputs, a tuple of them in order, or the only one."""
    if isinstance(batch, Mapping):
        return batch
    given, names = batch if type(batch) is tuple else (batch,), [it.name for it in model.inputs]
    if len(given) != len(names):
        raise TypeError(f"the model takes {names}, but a batch has {len(given)} input(s)")
    return dict(zip(names, given, strict=True))


def replaced(value: Any, kind: type[T], change: Callable[[T], Any]) -> Any:
    """The value with each `kind` changed, also inside tuples, lists and dicts."""
    if isinstance(value, kind):
        return change(value)
    if type(value) is dict:
        return {key: replaced(item, kind, change) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(replaced(item, kind, change) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(replaced(item, kind, change) for item in value)
    return value
