"""What the host reports, as typed objects. Their dicts are the command's JSON."""

import copy
import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from . import _native
from ._late import importing

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

R = TypeVar("R", bound="Record")

_PLAIN_TYPES: dict[str, Any] = {"str": str, "int": int, "float": int | float, "bool": bool}


@dataclass(frozen=True)
class Place:
    """Where a value lies in a saved record of the class `name`, for an error to say."""

    name: str
    path: str = ""

    def key(self, key: str) -> "Place":
        return Place(self.name, f"{self.path}.{key}" if self.path else key)

    def item(self, position: int) -> "Place":
        return Place(self.name, f"{self.path}[{position}]")

    def error(self, complaint: str) -> Exception:
        from ._errors import ArgumentError

        problem = f"the key `{self.path}` {complaint}" if self.path else f"the record {complaint}"
        return ArgumentError(f"{self.name}: {problem}", op=self.name, problem=problem)

    def mapping(self, value: Any) -> Mapping[str, Any]:
        if not isinstance(value, Mapping):
            raise self.error(f"must be a dict, not {type(value).__name__}")
        return value

    def require(self, record: Any, key: str) -> Any:
        if key not in self.mapping(record):
            raise self.key(key).error("is missing")
        return record[key]


@dataclass(frozen=True, kw_only=True)
class Record:
    # The fields that hold records, or sequences of them.
    _nested: ClassVar[Mapping[str, Any]] = {}

    def to_dict(self) -> dict[str, Any]:
        """The record as plain data, which `from_dict` reads."""
        return {each.name: _plain(getattr(self, each.name)) for each in dataclasses.fields(self)}

    @classmethod
    def from_dict(cls: type[R], record: Mapping[str, Any]) -> R:
        """Reads plain data, and ignores the keys that a later release has added.

        A key that is missing, or that holds the wrong kind of thing, is an `ArgumentError`.
        """
        return cls._read(record, Place(cls.__name__))

    @classmethod
    def _read(cls: type[R], record: Any, place: Place) -> R:
        record, fields = place.mapping(record), {}
        for each in dataclasses.fields(cls):
            required = each.default is each.default_factory is dataclasses.MISSING
            if required or each.name in record:
                value, inner = place.require(record, each.name), place.key(each.name)
                fields[each.name] = _typed(value, each.type, cls._nested.get(each.name), inner)
        return cls(**fields)

    @classmethod
    def from_json(cls: type[R], text: str | bytes) -> R:
        try:
            record = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except ValueError as error:
            raise Place(cls.__name__).error(f"is not JSON: {error}") from None
        return cls.from_dict(record)

    def to_json(self) -> str:
        return json.dumps(self.to_dict())


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.to_dict() if isinstance(value, Record) else copy.deepcopy(value)


def _typed(value: Any, annotation: Any, nested: type[Record] | None, place: Place) -> Any:
    """The value of a field that has this annotation, and holds `nested` records if any."""
    spelled = annotation.__name__ if annotation in (str, int, float, bool) else str(annotation)
    if value is None and spelled.endswith("None"):
        return None
    if spelled.startswith("tuple"):
        if not isinstance(value, list | tuple):
            raise place.error(f"must be a list, not {type(value).__name__}")
        kind = spelled.removeprefix("tuple[").removesuffix(", ...]")
        return tuple(_typed(item, kind, nested, place.item(at)) for at, item in enumerate(value))
    if nested is not None:
        return nested._read(value, place)
    if spelled.startswith("dict"):
        return copy.deepcopy(dict(place.mapping(value)))
    kind = spelled.removesuffix(" | None")
    if not isinstance(value, _PLAIN_TYPES.get(kind, object)):
        raise place.error(f"must be {kind}, not {type(value).__name__}")
    return value


@dataclass(frozen=True, kw_only=True)
class Reason(Record):
    """Why something can't compute, and what to do about it."""

    kind: str
    message: str
    remedy: str | None = None
    retryable: bool = False
    details: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def is_fault(self) -> bool:
        """Whether something installed is broken, as opposed to absent, masked or unwanted."""
        return _native.is_fault(self.to_json())

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True, kw_only=True)
class Source(Record):
    """Where a driver came from."""

    kind: str
    detail: str = ""


@dataclass(frozen=True, kw_only=True, repr=False)
class BackendEntry(Record):
    """One route to a device, or one backend that has none. What isn't known is `None`."""

    _nested = {"source": Source, "reason": Reason}

    id: str
    kind: str
    api: str | None = None
    transport: str | None = None
    device_index: int | None = None
    device_uid: str | None = None
    pci: str | None = None
    device_name: str | None = None
    vendor: str | None = None
    vendor_id: int | None = None
    device_id: int | None = None
    device_type: str | None = None
    mem_total: int | None = None
    mem_free: int | None = None
    mem_kind: str | None = None
    compute_class: str | None = None
    driver_version: str | None = None
    execution: str | None = None
    caps: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    own_ops: tuple[str, ...] = ()
    limits: dict[str, Any] = field(default_factory=dict, hash=False)
    details: dict[str, Any] = field(default_factory=dict, hash=False)
    warnings: tuple[str, ...] = ()
    source: Source | None = None
    plugin: str | None = None
    isolation: str | None = None
    reason: Reason | None = None

    @property
    def is_ready(self) -> bool:
        """Whether it can compute. If not, `reason` says why."""
        return self.reason is None

    def to_dict(self) -> dict[str, Any]:
        record = super().to_dict()
        reason = record.pop("reason")
        status = {"state": "unavailable", **reason} if reason else {"state": "ready"}
        return record | {"mem_kind": self.mem_kind and {"kind": self.mem_kind}, "status": status}

    @classmethod
    def _read(cls, record: Any, place: Place) -> "BackendEntry":
        status, memory = place.require(record, "status"), record.get("mem_kind")
        at_status = place.key("status")
        ready = at_status.require(status, "state") == "ready"
        memory = memory and place.key("mem_kind").require(memory, "kind")
        entry = super()._read({**record, "mem_kind": memory, "reason": None}, place)
        if ready:
            return entry
        return dataclasses.replace(entry, reason=Reason._read(status, at_status))

    def __repr__(self) -> str:
        parts = [self.id, self.device_name, str(self.reason or "ready")]
        return f"BackendEntry({', '.join(filter(None, parts))})"


@dataclass(frozen=True, kw_only=True)
class PhysicalDevice(Record):
    """One piece of hardware. `routes` are the ids of its entries, the native one first."""

    uid: str | None = None
    pci: str | None = None
    name: str | None = None
    vendor: str | None = None
    device_type: str | None = None
    mem_total: int | None = None
    mem_free: int | None = None
    routes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Selected(Record):
    """The entry that `auto` picks, and why."""

    id: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Skipped(Record):
    """Something that was passed over."""

    _nested = {"reason": Reason}

    id: str
    reason: Reason


@dataclass(frozen=True, kw_only=True)
class Selection(Record):
    """A chosen route, why it comes first, and what might have come before it."""

    _nested = {"entry": BackendEntry, "skipped": Skipped}

    entry: BackendEntry
    reason: str
    skipped: tuple[Skipped, ...] = ()


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(Record):
    """Everything that can compute on a machine, and why the rest can't."""

    _nested = {"entries": BackendEntry, "devices": PhysicalDevice, "selected": Selected}

    schema: int
    hostname: str | None = None
    discovered_at: str
    entries: tuple[BackendEntry, ...]
    devices: tuple[PhysicalDevice, ...]
    selected: Selected | None = None
    selection_error: str | None = None
    device_override: str | None = None

    def entry(self, id: str, /) -> BackendEntry | None:
        """The entry with this id."""
        return next((entry for entry in self.entries if entry.id.lower() == id.lower()), None)

    def select(self, selector: str = "auto", *, dtypes: Iterable["DTypeLike"] = ()) -> Selection:
        """What `Registry.select` would choose on the report's machine."""
        return Selection.from_json(_native.select_from(self.to_json(), selector, listed(dtypes)))

    def __repr__(self) -> str:
        return _native.listing(self.to_json())

    def _repr_html_(self) -> str:
        with importing:
            from ._notebook import report_html

        return report_html(self)


def listed(items: Iterable[Any]) -> list[Any]:
    """The items of an argument, where one string stands for itself and not for its letters."""
    return [items] if isinstance(items, str) else list(items)


@dataclass(frozen=True, kw_only=True)
class Metrics(Record):
    """The figures of a device. One that isn't known is `None`, never zero."""

    mem_total: int | None = None
    mem_used: int | None = None
    mem_free: int | None = None
    pool_used: int | None = None
    pool_cached: int | None = None
    pool_peak: int | None = None
    kernels_compiled: int | None = None
    utilization: float | None = None
    temperature_celsius: float | None = None
    power_watts: float | None = None
    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    pcie_rx_bytes_per_second: int | None = None
    pcie_tx_bytes_per_second: int | None = None


@dataclass(frozen=True, kw_only=True)
class Reading(Metrics):
    """One physical device at one moment. `error` says why it could not be read this time."""

    _nested = {"error": Reason}

    id: str
    uid: str | None = None
    name: str | None = None
    error: Reason | None = None


@dataclass(frozen=True, kw_only=True)
class Sample(Record):
    """The devices at `time`, in seconds since 1970."""

    _nested = {"devices": Reading}

    time: float
    devices: tuple[Reading, ...]
