"""Many devices working on one job."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from . import _native
from ._errors import DeviceLostError
from ._model import Model
from ._native import Device, Graph, Tensor
from ._records import Skipped, listed
from ._registry import DEFAULT, Registry, open_options

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Loss:
    """A member that was lost, by its position in the pool."""

    member: int
    error: DeviceLostError


@dataclass(frozen=True, kw_only=True, eq=False)
class Joined:
    """What a job gives: its results, the member that ran each shard, and the members it lost."""

    outputs: tuple[Tensor, ...]
    members: tuple[int, ...]
    losses: tuple[Loss, ...]
    names: tuple[str, ...] = ()
    """The names of the outputs, if they are a model's."""

    @property
    def named(self) -> dict[str, Tensor]:
        """A model's outputs, as `Model.run` gives them."""
        return dict(zip(self.names, self.outputs, strict=False))


def _losses(pairs: list[tuple[int, DeviceLostError]]) -> tuple[Loss, ...]:
    return tuple(Loss(member=member, error=error) for member, error in pairs)


def _check_split(axis: int, shard_len: int | None) -> None:
    if axis < 0 or (shard_len or 0) < 0:
        raise ValueError("neither axis nor shard_len can be negative")


class DevicePool:
    """Open devices that share work. A member that is lost stays in place, and takes no more."""

    def __init__(self, devices: Iterable[Device], /) -> None:
        self._host = _native.Pool([*devices])

    @classmethod
    def open(
        cls,
        selectors: Iterable[str] | None = None,
        *,
        registry: Registry | None = None,
        isolate: bool = False,
        memory_limit: int | None = None,
        threads: int | None = None,
        deadline: float | None = None,
    ) -> "DevicePool":
        """Opens a device for each selector, or else every GPU and accelerator.

        One that is unavailable goes into `skipped`, and it is an error only if all are.
        """
        wanted = None if selectors is None else listed(selectors)
        options = open_options(isolate, memory_limit, threads, deadline)
        pool = cls.__new__(cls)
        pool._host = _native.Pool.open((registry or DEFAULT)._host, wanted, options)
        return pool

    @property
    def devices(self) -> tuple[Device, ...]:
        """The members, in order."""
        return tuple(self._host.devices())

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        """The devices that were asked for and didn't open."""
        return tuple(map(Skipped.from_dict, json.loads(self._host.skipped())))

    @property
    def losses(self) -> tuple[Loss, ...]:
        """The members that have been lost, in the order that it was noticed."""
        return _losses(self._host.losses())

    def map(
        self,
        function: Callable[..., Tensor | Sequence[Tensor]],
        /,
        *inputs: Tensor,
        axis: int = 0,
        shard_len: int | None = None,
    ) -> Joined:
        """Splits `inputs` along `axis`, calls `function(member, *shard)`, and joins the results.

        Each member has a thread, and takes the next shard when it has finished one. A shard whose
        member is lost runs again on another. Any other exception ends the job.
        """
        _check_split(axis, shard_len)
        outputs, members, losses = self._host.map(
            lambda member, shard: function(member, *shard), inputs, axis, shard_len
        )
        return Joined(outputs=tuple(outputs), members=tuple(members), losses=_losses(losses))

    @overload
    def run(
        self, graph: Graph, /, *inputs: Tensor, axis: int = 0, shard_len: int | None = None
    ) -> Joined: ...

    @overload
    def run(
        self,
        model: Model,
        inputs: "Mapping[str, Tensor | ArrayLike]",
        /,
        *,
        axis: int = 0,
        shard_len: int | None = None,
    ) -> Joined: ...

    def run(
        self, work: Graph | Model, /, *inputs: Any, axis: int = 0, shard_len: int | None = None
    ) -> Joined:
        """`map` with a graph or a model, which is compiled once for each member and shard shape.

        A model takes one dict, as `Model.run` does, and each shard gets a 0-d input whole. The
        first job copies its weights to each member, and the model keeps those copies.
        """
        if not isinstance(work, Model):
            return self.map(lambda _, *shard: work(*shard), *inputs, axis=axis, shard_len=shard_len)
        _check_split(axis, shard_len)
        if len(inputs) != 1:
            raise TypeError(f"a model takes one dict of inputs, not {len(inputs)} arguments")
        tensors = work._tensors(inputs[0])
        outputs, members, losses = self._host.run_model(work._model, tensors, axis, shard_len)
        names = tuple(each.name for each in work.outputs)
        return Joined(
            outputs=tuple(outputs), members=tuple(members), losses=_losses(losses), names=names
        )

    def each(self, function: Callable[[int, Device], T], /) -> list[T | None]:
        """Calls `function(member, device)` for all members at once. A lost one gives `None`."""
        return self._host.each(function)

    def broadcast(self, tensor: Tensor, /) -> list[Tensor | None]:
        """A copy of the tensor on each member, and `None` for one that is lost."""
        return self._host.broadcast(tensor)

    def all_reduce(
        self, parts: Iterable[Tensor], /, reduction: Literal["sum", "mean"] = "sum"
    ) -> list[Tensor | None]:
        """Combines tensors of one shape, from any devices, and gives each member the same bits."""
        return self._host.all_reduce([*parts], reduction)

    def __len__(self) -> int:
        return len(self.devices)

    def __getitem__(self, member: int) -> Device:
        return self.devices[member]

    def __iter__(self) -> Iterator[Device]:
        return iter(self.devices)

    def __repr__(self) -> str:
        return f"DevicePool({', '.join(device.id for device in self)})"
