"""Feeding batches to the actors, and giving their results in order.

Ray restarts an actor that dies, and runs its calls again. It may not move one to another node:
every device there has an actor already, so the restart would wait for ever for a free GPU, and its
batches with it. Ray therefore fails the calls of an actor whose node is gone, and they are simply
made again on another.
"""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import ray
from ray.exceptions import (
    ActorUnschedulableError,
    ObjectLostError,
    RayActorError,
    RayError,
    RayTaskError,
)

from .._errors import UnavailableError
from .._model import Model
from .._records import Reason, Report, listed
from .._registry import DEFAULT, Registry
from ._actor import DeviceActor, Setup, Unusable, replaced
from ._models import ModelSetup, ModelSource
from ._nodes import Node, check_timeout, one_line
from ._placement import Place, Wanted, log, plan, unavailable

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

# An actor works on one batch while Ray fetches its next.
CALLS_PER_ACTOR = 2
BATCHES_PER_ACTOR = 4


def map_batches(
    setup: Setup | ModelSource,
    batches: Iterable[Any],
    /,
    *,
    devices: str = "auto",
    dtypes: Iterable[DTypeLike] = (),
    registry: Registry | None = None,
    isolate: bool = False,
    max_in_flight: int | None = None,
    retries: int = 3,
    timeout: float = 60.0,
) -> Generator[Any, None, None]:
    """Runs each batch on one of the cluster's devices, and yields the results in order.

    Each device that meets the selector `devices` and has `dtypes` gets an actor. That calls
    `setup(device)` once, and keeps what it returns. A `Graph` is called with each batch uploaded,
    and any other function with the batch as it is. Tensors in a result come back as arrays.

    In place of `setup` it takes a `Model`, or a model's path or bytes, and `setup` may return a
    `Model`. A batch is then a dict of its inputs, a tuple of them or the only one, and a result is
    a dict. The file is sent to the nodes, unless it has external data: they must then see its path.

    At most `max_in_flight` batches have been taken and not yet yielded: by default four for each
    actor. Ray restarts an actor `retries` times, so a batch may run more than once. `timeout` is
    how many seconds to wait for the nodes' reports, and again for an actor to start.

    The job starts at the first `next`. Its actors end when the generator ends or is closed.
    """
    if isinstance(setup, Model | str | os.PathLike | bytes):
        setup = ModelSetup.of(setup, registry or DEFAULT)
    if not callable(setup):
        kind = type(setup).__name__
        raise TypeError(f"setup must be a function of a device, or a model, not {kind}")
    if max_in_flight is not None:
        _check_count("max_in_flight", max_in_flight, 1)
    _check_count("retries", retries, 0)
    check_timeout(timeout)
    wanted = Wanted(registry or DEFAULT, devices, tuple(listed(dtypes)))
    _check_dtypes(wanted)
    return _Job(wanted, iter(batches), max_in_flight, retries, timeout).run(setup, isolate)


def _check_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, int) or count < least:
        raise ValueError(f"{name} must be an integer of {least} or more, not {count!r}")


def _check_dtypes(wanted: Wanted) -> None:
    """Has the host read them here, so that a misspelling isn't blamed on every node."""
    try:
        Report(schema=1, discovered_at="", entries=(), devices=()).select(dtypes=wanted.dtypes)
    except UnavailableError:
        pass


@dataclass(eq=False)
class _Actor:
    node: Node
    handle: Any


@dataclass(eq=False)
class _Batch:
    data: Any = None
    failures: int = 0
    done: bool = False
    result: Any = None
    error: Exception | None = None


class _Job:
    def __init__(
        self, wanted: Wanted, source: Iterator[Any], limit: int | None, retries: int, timeout: float
    ) -> None:
        self.wanted, self.limit, self.retries, self.timeout = wanted, limit, retries, timeout
        self.source: Iterator[Any] | None = source
        self.actors: list[_Actor] = []
        self.started: set[_Actor] = set()
        self.gone: dict[_Actor, Reason] = {}
        # An actor is here once for each call that it has room for.
        self.free: deque[_Actor] = deque()
        self.taken: deque[_Batch] = deque()
        self.unsent: deque[_Batch] = deque()
        # A call without a batch is an actor's start.
        self.calls: dict[Any, tuple[_Actor, _Batch | None]] = {}

    def run(self, setup: Setup, isolate: bool) -> Generator[Any, None, None]:
        places = plan(self.wanted, self.timeout)
        try:
            self.start(places, setup, isolate)
            while self.take():
                self.send()
                self.collect(block=not self.taken[0].done)
                self.send()
                if self.taken[0].done:
                    batch = self.taken.popleft()
                    if batch.error is not None:
                        raise batch.error
                    yield batch.result
        finally:
            if ray.is_initialized():
                # Ray would otherwise announce that it retries them.
                for call in self.calls:
                    ray.cancel(call)
                for actor in self.actors:
                    ray.kill(actor.handle)

    def start(self, places: list[Place], setup: Setup, isolate: bool) -> None:
        # The weights that it captures are stored once, and copied once to each node. In a list,
        # the reference reaches the actor as it is.
        self.setup = [ray.put(setup)]
        # The restarts bound the retries of a call, and an exception is never retried.
        actor_class = ray.remote(max_restarts=self.retries, max_task_retries=-1)(DeviceActor)
        for place in places:
            placed = actor_class.options(**place.options())
            handle = placed.remote(place, self.wanted.registry, isolate)
            actor = _Actor(place.node, handle)
            self.actors.append(actor)
            self.calls[actor.handle.start.remote()] = actor, None
        self.deadline = time.monotonic() + self.timeout

    def take(self) -> bool:
        """Takes batches up to the limit, and says whether any is still to be yielded."""
        limit = self.limit or BATCHES_PER_ACTOR * max(1, len(self.started))
        while self.source is not None and len(self.taken) < limit:
            try:
                data = next(self.source)
                # This copy outlasts any other node, and a source that reuses its buffer.
                batch = _Batch(data if isinstance(data, ray.ObjectRef) else ray.put(data))
            except StopIteration:
                self.source = None
            except Exception as error:
                self.source = None
                self.taken.append(_Batch(done=True, error=error))
            else:
                self.taken.append(batch)
                self.unsent.append(batch)
                self.send()
        return bool(self.taken)

    def send(self) -> None:
        while self.unsent and self.free:
            if (actor := self.free.popleft()) in self.started:
                batch = self.unsent.popleft()
                self.calls[actor.handle.run.remote(self.setup, batch.data)] = actor, batch

    def collect(self, *, block: bool) -> None:
        if block:
            if not self.calls:
                reasons = [(actor.node, reason) for actor, reason in self.gone.items()]
                raise unavailable(self.wanted, reasons)
            patience = None if self.started else max(0, self.deadline - time.monotonic())
            if not ray.wait([*self.calls], timeout=patience)[0]:
                raise TimeoutError(
                    f"Ray started no actor within {self.timeout:g} s. Other work may hold the "
                    "GPUs: see `ray status`, or raise the timeout."
                )
        # Each wait costs as much as there are calls, so one serves many results of a large job.
        elif len(self.calls) > 64 or not self.calls:
            return
        for call in ray.wait([*self.calls], num_returns=len(self.calls), timeout=0)[0]:
            self.finish(call, *self.calls.pop(call))

    def finish(self, call: Any, actor: _Actor, batch: _Batch | None) -> None:
        try:
            result = ray.get(call)
        except RayError as error:
            self.fail(actor, batch, error)
            return
        if batch is None:
            self.started.add(actor)
            self.free.extend([actor] * CALLS_PER_ACTOR)
        else:
            # Ray's arrays are read-only, and would pin its store for as long as they are kept.
            batch.result, batch.done = replaced(result, np.ndarray, lambda a: a.copy()), True
            self.free.append(actor)

    def fail(self, actor: _Actor, batch: _Batch | None, error: Exception) -> None:
        cause = error.cause if isinstance(error, RayTaskError) else None
        died = cause is None and isinstance(error, RayActorError | ActorUnschedulableError)
        if isinstance(cause, Unusable):
            self.retire(actor, cause.args[0])
        elif died or batch is None:
            text = one_line(cause or error)
            self.retire(actor, Reason(kind="probe-failed", message=text, details={"code": None}))
        else:
            self.free.append(actor)
        if batch is None:
            return
        # A batch that crashes its actors must not go on to crash them all.
        blameless = isinstance(cause, Unusable) or isinstance(error, ActorUnschedulableError)
        batch.failures += not blameless
        lost = died or (cause is None and isinstance(error, ObjectLostError))
        if blameless or (lost and batch.failures <= self.retries):
            self.unsent.appendleft(batch)
        else:
            batch.error, batch.done = error, True

    def retire(self, actor: _Actor, reason: Reason) -> None:
        if actor not in self.gone:
            log.warning("the job goes without an actor on %s: %s", actor.node.name, reason)
            self.gone[actor] = reason
        if actor in self.started:
            self.started.remove(actor)
            self.deadline = time.monotonic() + self.timeout
