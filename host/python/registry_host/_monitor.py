"""Watching devices."""

from __future__ import annotations

import json

from . import _native
from ._records import Sample
from ._registry import DEFAULT, Registry


class Monitor:
    """Reads the memory, load, temperature and power of the physical devices that a selector names.

    It opens no device. Each is read in a worker, so a driver that fails gives a reading's `error`.
    """

    def __init__(self, selector: str = "all", *, registry: Registry | None = None) -> None:
        self._host = _native.Monitor((registry or DEFAULT)._host, selector)

    def track(self, device: _native.Device, /) -> None:
        """Adds what only an open device knows, such as its pool's use. It isn't kept open."""
        self._host.track(device)

    def sample(self) -> Sample:
        """Reads every device now."""
        return Sample.from_json(self._host.sample())

    def start(self, interval: float = 1.0, *, capacity: int = 600) -> Sampler:
        """Hands the monitor to a thread, which samples now and then every `interval` seconds."""
        if not (interval > 0 and capacity > 0):
            raise ValueError("the interval and the capacity must be more than 0")
        return Sampler(self._host.start(interval, capacity))


class Sampler:
    """What `Monitor.start` gives. It samples until it is closed or dropped."""

    def __init__(self, host: _native.Sampler) -> None:
        self._host: _native.Sampler | None = host
        self._kept: list[Sample] = []

    def history(self) -> list[Sample]:
        """The last `capacity` samples, oldest first. There is at least one."""
        if (host := self._host) is None:
            return [*self._kept]
        return [Sample.from_dict(sample) for sample in json.loads(host.history())]

    def latest(self) -> Sample:
        """The newest sample."""
        host = self._host
        return self._kept[-1] if host is None else Sample.from_json(host.latest())

    def close(self) -> None:
        """Stops sampling. The history stays."""
        self._kept, self._host = self.history(), None

    def __enter__(self) -> Sampler:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
